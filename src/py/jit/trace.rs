//! One traced call: its graph, and how to put a result together.

use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::call::Call;
use super::key::same_value;
use super::numbers::{CLASS_NAME, Facts, Numbers};
use super::types::Leaf;
use crate::expr::{self, Closed, Expr, Tracing, scope};
use crate::py::array::Array;
use crate::py::error::{Fallible, Raised, raise};
use crate::py::loc;
use crate::py::tree::{Order, Structure, inverse, permuted};

/// The result of a function, without its arrays.
pub struct Outline {
    pub structure: Structure,
    /// The static leaves, with a gap for each array.
    pub statics: Vec<Option<Py<PyAny>>>,
    /// For each of a kernel's arrays, the gap that it fills; none if they come in order.
    pub order: Option<Vec<usize>>,
}

impl Outline {
    /// Takes a result apart.
    fn of(result: &Bound<'_, PyAny>) -> Fallible<(Outline, Vec<Expr>)> {
        let (leaves, structure) = Structure::flatten_in(Order::Inserted, result, None)?;
        let (mut statics, mut nodes) = (Vec::with_capacity(leaves.len()), Vec::with_capacity(leaves.len()));
        for (index, value) in leaves.into_iter().enumerate() {
            match Leaf::read(&value, true)? {
                Leaf::Array(node) | Leaf::NumPyScalar(node) | Leaf::Number(node) => {
                    nodes.push(node);
                    statics.push(None);
                }
                Leaf::Static | Leaf::Typed(_) => statics.push(Some(value.unbind())),
                Leaf::Abstract(_) | Leaf::Unsupported => raise!(
                    Type,
                    "a traced function must return arrays or pytrees of them, but `result{}` is of type {}",
                    structure.path(result.py(), 0, structure.leaf_position(index).unwrap_or_default())?,
                    value.get_type().name()?
                ),
            }
        }
        Ok((Outline { structure, statics, order: None }, nodes))
    }

    /// The result, with what `make` gives for each array.
    pub fn fill<'py, T>(
        &self,
        py: Python<'py>,
        arrays: impl IntoIterator<Item = T>,
        make: impl Fn(T) -> Fallible<Bound<'py, PyAny>>,
    ) -> Fallible<Bound<'py, PyAny>> {
        let mut arrays = arrays.into_iter();
        let mut leaves = self.statics.iter().map(|value| match value {
            Some(value) => Ok(value.bind(py).clone()),
            None => make(arrays.next().expect("the graph has an output for each array")),
        });
        if self.structure.nodes.len() == 1
            && let Some(only) = leaves.next()
        {
            return only;
        }
        self.structure.unflatten(py, leaves.collect::<Fallible<_>>()?)
    }

    pub fn wrap<'py>(
        &self,
        py: Python<'py>,
        nodes: impl IntoIterator<Item = Expr>,
    ) -> Fallible<Bound<'py, PyAny>> {
        let wrap = |node| Ok(Array::wrap(py, node)?.into_any());
        match &self.order {
            None => self.fill(py, nodes, wrap),
            Some(order) => self.fill(py, permuted(&Vec::from_iter(nodes), &inverse(order)), wrap),
        }
    }

    /// Gives the arrays the order that `tree.leaves` gives them, which is the one that other tools expect.
    pub fn sort(&mut self, py: Python<'_>) -> PyResult<()> {
        let mut count = 0..;
        let gaps: Vec<_> =
            self.statics.iter().map(|value| value.is_none().then(|| count.next()).flatten()).collect();
        let order = self.structure.sorted_leaves(py)?.into_iter().filter_map(|leaf| gaps[leaf]).collect();
        self.order = Some(order).filter(|order: &Vec<usize>| !order.is_sorted());
        Ok(())
    }

    /// Takes one item for each gap, and gives them in the order of the kernel's arrays.
    pub fn arranged<T: Clone>(&self, items: Vec<T>) -> Vec<T> {
        match &self.order {
            Some(order) => permuted(&items, order),
            None => items,
        }
    }

    /// Whether both have the same static values. Functions, which each trace may make anew, do not count.
    pub fn has_statics_of(&self, py: Python<'_>, other: &Outline) -> bool {
        let differ = |(a, b): (&Py<PyAny>, &Py<PyAny>)| {
            !a.bind(py).is_callable() && !same_value(a.bind(py), b.bind(py)).unwrap_or(true)
        };
        self.statics.len() == other.statics.len()
            && !self.statics.iter().flatten().zip(other.statics.iter().flatten()).any(differ)
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.statics.iter().try_for_each(|value| visit.call(value))?;
        self.structure.traverse(visit)
    }
}

pub struct Traced {
    pub closed: Closed,
    pub outline: Outline,
    /// The older arrays whose values the function used, by id.
    pub forced: FxHashMap<usize, Expr>,
    pub facts: Facts,
}

/// Records `function` on arrays of the call's types. Its ops get the caller's named scope only when they are used.
pub fn trace<'py>(function: &Bound<'py, PyAny>, call: &Call<'_, 'py>) -> Fallible<Traced> {
    let scope = crate::ir::Loc::set_scope(None);
    let traced = tenzr_cpu::profile::stage("trace", || record(function, call));
    crate::ir::Loc::set_scope(scope);
    traced
}

fn record<'py>(function: &Bound<'py, PyAny>, call: &Call<'_, 'py>) -> Fallible<Traced> {
    let (py, mut numbers) = (call.py, Numbers::start());
    loop {
        loc::enter(py);
        let mut rest: Option<(Outline, _)> = None;
        let closed = expr::trace(Tracing::Jit, &call.types(), |inputs| {
            let (outline, nodes) = Outline::of(&call.apply(function, inputs, &numbers)?)?;
            rest = Some((outline, scope::take_forced()));
            Ok(nodes)
        })
        .map_err(Raised::from);
        let error = closed.as_ref().err().map(|raised| &raised.0);
        // Code that takes only real numbers, as `json` does, names the class that it got instead.
        let is_refused = match (error, &rest) {
            (Some(error), _) => {
                let text = error.to_string();
                let names_class =
                    [" type int ", " type float ", " type bool "].iter().any(|name| text.contains(name));
                text.contains(CLASS_NAME) || (names_class && error.is_instance_of::<PyTypeError>(py))
            }
            (None, rest) => rest
                .iter()
                .flat_map(|(outline, _)| outline.statics.iter().flatten())
                .any(|value| value.extract::<&str>(py).is_ok_and(|text| text.contains(CLASS_NAME))),
        };
        let may_repeat = error.is_none_or(|error| error.is_instance_of::<PyException>(py));
        if !(may_repeat && numbers.give_up(is_refused.then_some(call))) {
            let closed = closed?;
            let (outline, forced) = rest.expect("the trace ran the function");
            return Ok(Traced { closed, outline, forced, facts: numbers.facts(py) });
        }
    }
}
