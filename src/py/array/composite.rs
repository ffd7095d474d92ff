//! Makes functions that are composed in Python cheap on small arrays.
//!
//! Once a call has repeated, its ops are traced and from then on run as one schedule, with no module and no cache.
//! Anything unusual takes the plain call. The two agree bit for bit, except in the order of floating sums.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenzr_cpu::Executable;

use super::{Any, Array};
use crate::expr::{self, Expr, Marks, Tracing, scope};
use crate::ir::{DType, Monoid, Node, Op, Tensor, Type, cost};
use crate::py::dtype::{dtype_object, to_dtype};
use crate::py::error::{Fallible, raise};
use crate::{eager, ops};

/// The most elements of an argument. On more, the ops' own work outweighs their overhead.
const ELEMENTS: usize = 4096;
/// The most work of a planned call, which holds the GIL.
const BUDGET: f64 = 1e6;
/// Planning costs a few plain calls, so it waits for this many.
const WARM_UP: u32 = 4;
/// The most signatures that one function remembers, and the most parts in one.
const SIGNATURES: usize = 128;
const PARTS: usize = 32;

/// One argument, or one item of a tuple or list, as far as it decides which ops are recorded.
#[derive(PartialEq, Eq, Hash)]
enum Part {
    Array(Type),
    None,
    Bool(bool),
    Int(i64),
    Float(u64),
    Text(String),
    DType(DType),
    Tuple(usize),
    List(usize),
}

#[derive(Default)]
struct Call {
    signature: SmallVec<[Part; 8]>,
    arrays: SmallVec<[Expr; 4]>,
}

impl Call {
    /// None if the argument rules a plan out. Arrays count only at the top level.
    fn read(&mut self, value: &Any<'_>, is_top: bool) -> Option<()> {
        let part = if let Ok(array) = value.cast_exact::<Array>() {
            let x = array.get().expr().ok().filter(|_| is_top && !array.get().is_numpy_scalar)?;
            let is_plain = x.ty().size() <= ELEMENTS && !x.marks().has(Marks::HEAVY | Marks::PLACED);
            self.arrays.push(Some(x).filter(|x| is_plain && !x.is_traced())?);
            Part::Array(self.arrays.last()?.ty().clone())
        } else if value.is_none() {
            Part::None
        } else if value.is_exact_instance_of::<PyInt>() {
            Part::Int(value.extract().ok()?)
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            Part::Bool(flag.is_true())
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            Part::Float(float.value().to_bits())
        } else if let Ok(text) = value.cast_exact::<PyString>() {
            Part::Text(text.to_str().ok()?.to_owned())
        } else if let Ok(tuple) = value.cast::<PyTuple>() {
            self.push(Part::Tuple(tuple.len()))?;
            return tuple.iter_borrowed().try_for_each(|item| self.read(&item, false));
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.push(Part::List(list.len()))?;
            return list.iter().try_for_each(|item| self.read(&item, false));
        } else if value.get_type().is(dtype_object(value.py(), DType::Bool).get_type()) {
            Part::DType(to_dtype(value).ok()?)
        } else {
            return None;
        };
        self.push(part)
    }

    fn push(&mut self, part: Part) -> Option<()> {
        self.signature.push(part);
        (self.signature.len() <= PARTS).then_some(())
    }

    fn of(args: &Bound<'_, PyTuple>, kwargs: &Bound<'_, PyDict>) -> Option<Call> {
        let mut call = Call::default();
        call.signature.extend([Part::DType(ops::default_float()), Part::Tuple(args.len())]);
        args.iter_borrowed().try_for_each(|value| call.read(&value, true))?;
        kwargs.iter().try_for_each(|(name, value)| call.read(&name, false).and(call.read(&value, true)))?;
        Some(call)
    }
}

/// How the function returns its arrays.
#[derive(Clone, Copy)]
enum Packing {
    Bare,
    Tuple,
    List,
}

struct Shortcut {
    executable: Executable,
    results: Vec<Type>,
    packing: Packing,
}

#[derive(Clone)]
enum Entry {
    Seen(u32),
    Planned(Arc<Shortcut>),
    Unsuited,
}

/// A pure function of arrays and plain values, which reads no other state.
#[pyclass(frozen, module = "tenzr._core")]
pub struct Composite {
    function: Py<PyAny>,
    /// Whether it is planned from the first call on, which lets it sum floats and still repeat its bits.
    sums: bool,
    entries: Mutex<FxHashMap<Vec<Part>, Entry>>,
}

impl Composite {
    fn entries(&self) -> MutexGuard<'_, FxHashMap<Vec<Part>, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls the function with `params` in place of the arrays, and unpacks what it returns.
    fn record<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
        params: &[Expr],
    ) -> Fallible<(Vec<Expr>, Packing)> {
        let (py, mut params) = (args.py(), params.iter());
        let mut swap = |value: Any<'py>| match value.is_exact_instance_of::<Array>().then(|| params.next()) {
            Some(Some(param)) => Array::wrap(py, param.clone()).map(Bound::into_any),
            _ => Ok(value),
        };
        let args = PyTuple::new(py, args.iter().map(&mut swap).collect::<Fallible<Vec<_>>>()?)?;
        let named = PyDict::new(py);
        for (name, value) in kwargs {
            named.set_item(name, swap(value)?)?;
        }
        let result = self.function.bind(py).call(args, Some(&named))?;
        let packing = match result.cast_exact::<Array>() {
            Ok(array) => return Ok((vec![array.get().expr()?], Packing::Bare)),
            Err(_) if result.is_exact_instance_of::<PyTuple>() => Packing::Tuple,
            Err(_) if result.is_exact_instance_of::<PyList>() => Packing::List,
            Err(_) => raise!(Type, "the result is no array, tuple or list"),
        };
        let arrays = result.try_iter()?.map(|item| item?.cast_exact::<Array>()?.get().expr());
        Ok((arrays.collect::<Fallible<_>>()?, packing))
    }

    fn plan<'py>(
        &self,
        call: &Call,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> Fallible<Entry> {
        let types: Vec<Type> = call.arrays.iter().map(|x| x.ty().clone()).collect();
        let mut packing = Packing::Bare;
        let closed = expr::trace(Tracing::Jit, &types, |params| {
            let results;
            (results, packing) = self.record(args, kwargs, params)?;
            Ok(results)
        })?;
        let depends_on_order = |node: &Node| {
            matches!(
                node.op,
                Op::Reduce { monoid: Monoid::Sum | Monoid::Prod, .. } | Op::Dot(_) | Op::Conv(_)
            ) && closed.graph.ty(node.result()).dtype.is_inexact()
        };
        let graph = &closed.graph;
        let is_suited = closed.captures.is_empty()
            && (self.sums || !graph.nodes().iter().any(depends_on_order))
            && cost::work(graph) <= BUDGET
            && !graph.contains(&|op| match op {
                Op::Custom { body, .. } => {
                    body.contains(&|op| matches!(op, Op::Reduce { .. } | Op::Dot(_) | Op::Conv(_)))
                }
                _ => matches!(op, Op::Callback { .. }) || !op.regions().is_empty(),
            });
        if !is_suited {
            return Ok(Entry::Unsuited);
        }
        let executable = Executable::compile(graph, &Default::default())?;
        Ok(Entry::Planned(Arc::new(Shortcut { executable, results: graph.output_types(), packing })))
    }

    /// None if the plain call is to be made, which also reports whatever is wrong.
    fn shortcut<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> Fallible<Option<Any<'py>>> {
        let py = args.py();
        let is_eager = !scope::is_tracing() && !eager::watching_nans();
        let Some(call) = is_eager.then(|| Call::of(args, kwargs)).flatten() else { return Ok(None) };
        let entry = self.entries().get(&call.signature[..]).cloned();
        let next = match entry.unwrap_or(Entry::Seen(0)) {
            Entry::Planned(plan) => return plan.run(py, &call.arrays),
            Entry::Unsuited => return Ok(None),
            Entry::Seen(calls) if calls < WARM_UP && !self.sums => Entry::Seen(calls + 1),
            Entry::Seen(_) => match self.plan(&call, args, kwargs) {
                Err(error) if error.0.is_instance_of::<pyo3::exceptions::PyException>(py) => Entry::Unsuited,
                planned => planned?,
            },
        };
        let mut entries = self.entries();
        if entries.len() >= SIGNATURES {
            entries.clear();
        }
        entries.insert(call.signature.into_vec(), next.clone());
        drop(entries);
        if let Entry::Planned(plan) = next { plan.run(py, &call.arrays) } else { Ok(None) }
    }
}

impl Shortcut {
    fn run<'py>(&self, py: Python<'py>, arrays: &[Expr]) -> Fallible<Option<Any<'py>>> {
        eager::eval(arrays)?;
        let tensors = arrays.iter().map(eager::host).collect::<anyhow::Result<SmallVec<[_; 3]>>>()?;
        let inputs: SmallVec<[&Tensor; 4]> = tensors.iter().collect();
        let no_callbacks = |_| unreachable!("a plan has no callbacks");
        // A plan is shared by many lines, so the plain call must say where a check failed.
        let Ok(outputs) = self.executable.run(&inputs, &mut [], &no_callbacks) else { return Ok(None) };
        let wrap = |(tensor, ty): (Tensor, &Type)| Array::wrap(py, Expr::leaf(ty.clone(), tensor.into()));
        let mut results =
            outputs.into_iter().zip(&self.results).map(wrap).collect::<Fallible<SmallVec<[_; 2]>>>()?;
        Ok(match self.packing {
            Packing::Bare => results.pop().map(Bound::into_any),
            Packing::Tuple => Some(PyTuple::new(py, results)?.into_any()),
            Packing::List => Some(PyList::new(py, results)?.into_any()),
        })
    }
}

#[pymethods]
impl Composite {
    #[new]
    fn new(function: Py<PyAny>, sums: bool) -> Composite {
        Composite { function, sums, entries: Mutex::default() }
    }

    /// `function(*args, **kwargs)`.
    fn call<'py>(&self, args: &Bound<'py, PyTuple>, kwargs: &Bound<'py, PyDict>) -> Fallible<Any<'py>> {
        match self.shortcut(args, kwargs)? {
            Some(result) => Ok(result),
            None => Ok(self.function.bind(args.py()).call(args, Some(kwargs))?),
        }
    }
}
