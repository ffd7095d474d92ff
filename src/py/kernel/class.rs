//! The `Kernel` class.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;
use pyo3::exceptions::PyTypeError;
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};

use super::lowered::{Lowered, picture};
use super::variant::Variant;
use crate::expr::{Expr, Exprs};
use crate::ir::print::joined;
use crate::ir::{Kind, Type};
use crate::py::error::{Fallible, raise};
use crate::py::jit::{ShapeDtypeStruct, argument, describe};
use crate::py::tree::{Objects, Structure};
use crate::saved::{self, Function, Module};
use crate::{eager, ops};

/// The most shapes that a polymorphic module remembers. Their executables stay in the caches for longer.
const MAX_SPECIALISATIONS: usize = 64;

type Variants = Arc<[Arc<Variant>]>;
type Keywords<'a, 'py> = &'a Bound<'py, PyDict>;

/// A compiled function. It checks the dtype and shape of every argument, and can be saved to a file.
///
/// It may have several signatures, and then picks one by its arguments.
#[pyclass(frozen, dict, weakref, module = "tenzr")]
pub struct Kernel {
    variants: Mutex<Variants>,
    /// The first of them, which a call can try without the lock.
    first: Option<Arc<Variant>>,
    /// A module with dynamic dimensions, which gives a variant for each call that has none yet.
    polymorphic: Option<Module>,
    /// Lowers the source function for a call, if the kernel has that function.
    lower: Option<Py<PyAny>>,
    /// Whether a call that fits no signature adds one.
    grows: bool,
}

/// How well arguments suit a signature, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    /// Only weak flags differ.
    Close,
    /// A Python scalar has to take another dtype.
    Converted,
}

fn fit(given: &Type, wanted: &Type) -> Option<Fit> {
    let kind = |ty: &Type| ty.dtype.kind().max(if ty.dtype.is_integer() { Kind::Signed } else { Kind::Bool });
    if given.matches(wanted) {
        return Some(if given.weak == wanted.weak { Fit::Exact } else { Fit::Close });
    }
    (given.weak && given.shape == wanted.shape && kind(given) <= kind(wanted)).then_some(Fit::Converted)
}

fn to_expr(value: &Bound<'_, PyAny>) -> Fallible<Expr> {
    match argument(value)? {
        Some(array) => Ok(array),
        None => raise!(Type, "expected an array, but got a {}", value.get_type().name()?),
    }
}

/// A call's arrays. Importing one copies it, so that is not repeated for each signature.
#[derive(Default)]
struct Arguments<'py> {
    leaves: Objects<'py>,
    arrays: Exprs,
}

impl<'py> Arguments<'py> {
    fn read(&mut self, leaves: Objects<'py>) -> Fallible<()> {
        if leaves.len() != self.leaves.len() || leaves.iter().zip(&self.leaves).any(|(a, b)| !a.is(b)) {
            self.arrays = leaves.iter().map(to_expr).collect::<Fallible<_>>()?;
            self.leaves = leaves;
        }
        Ok(())
    }

    fn fit(&self, function: &Function) -> Option<Fit> {
        let mut pairs = self.arrays.iter().zip(function.inputs());
        let worst = pairs.try_fold(Fit::Exact, |worst, (x, ty)| Some(worst.max(fit(x.ty(), ty)?)));
        worst.filter(|_| self.arrays.len() == function.inputs().len())
    }
}

impl Kernel {
    pub fn of(variants: Vec<Arc<Variant>>) -> Kernel {
        Kernel {
            first: variants.first().cloned(),
            polymorphic: None,
            variants: Mutex::new(variants.into()),
            lower: None,
            grows: false,
        }
    }

    fn from_module(module: Module) -> anyhow::Result<Kernel> {
        match module.is_polymorphic()? {
            true => Ok(Kernel { polymorphic: Some(module), ..Kernel::of(Vec::new()) }),
            false => Ok(saved::Kernel::from(module.specialise(None)?).into()),
        }
    }

    fn all(&self) -> Variants {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn only(&self) -> Fallible<Arc<Function>> {
        match &self.all()[..] {
            [only] => Ok(only.function.clone()),
            [] => raise!(Value, "this kernel has dynamic dimensions, and no signature until it is called"),
            all => raise!(Value, "this kernel has {} signatures; ask one of its `variants`", all.len()),
        }
    }

    /// The kernel as the Rust API and the command line know it.
    pub fn standalone(&self, py: Python<'_>) -> Fallible<saved::Kernel> {
        let functions = self
            .all()
            .iter()
            .map(|variant| variant.storable(py).map(Arc::new))
            .collect::<PyResult<Vec<_>>>()?;
        Ok(saved::Kernel::new(functions)?)
    }

    /// The variant that best suits a call, and the arguments in its types.
    fn choose<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<Keywords<'_, 'py>>,
    ) -> Fallible<Option<(Arc<Variant>, Arguments<'py>)>> {
        let (variants, mut arguments, mut best) = (self.all(), Arguments::default(), None);
        for variant in variants.iter() {
            match variant.leaves(args, kwargs).and_then(|leaves| arguments.read(leaves)) {
                Err(why) if why.0.is_instance_of::<PyTypeError>(args.py()) => continue,
                outcome => outcome?,
            }
            match arguments.fit(&variant.function) {
                Some(Fit::Exact) => return Ok(Some((variant.clone(), arguments))),
                Some(fit) if best.is_none_or(|(better, _)| fit < better) => best = Some((fit, variant)),
                _ => {}
            }
        }
        let Some((_, variant)) = best else { return Ok(None) };
        arguments.read(variant.leaves(args, kwargs)?)?;
        for (x, ty) in arguments.arrays.iter_mut().zip(variant.function.inputs()) {
            *x = ops::coerce(x, ty.dtype, ty.weak)?;
            eager::settle(x)?;
        }
        Ok(Some((variant.clone(), arguments)))
    }

    fn refusal(
        &self,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<Keywords<'_, '_>>,
    ) -> Fallible<anyhow::Error> {
        let (py, variants) = (args.py(), self.all());
        if self.polymorphic.is_some() {
            return Ok(error!(Type, "a module with dynamic dimensions takes its arguments by position"));
        }
        let problem = |only: &Function| {
            let mut arguments = Arguments::default();
            if let Err(why) = variants[0].leaves(args, kwargs).and_then(|leaves| arguments.read(leaves)) {
                return why.0.value(py).to_string();
            }
            let seen = |(i, x): (usize, &Expr)| {
                only.inputs().get(i).filter(|ty| fit(x.ty(), ty).is_some()).unwrap_or(x.ty()).clone()
            };
            only.mismatch(&arguments.arrays.iter().enumerate().map(seen).collect::<Vec<_>>())
                .unwrap_or_default()
        };
        let (leaves, _) = Structure::flatten(&(args, kwargs).into_pyobject(py)?.into_any(), None)?;
        let shown = |leaf| to_expr(leaf).map_or_else(|_| describe(leaf), |x| x.ty().to_string());
        let given = joined(&leaves.iter().map(shown).collect::<Vec<_>>()).to_string();
        let functions: Vec<_> = variants.iter().map(|variant| variant.function.clone()).collect();
        Ok(saved::refusal(&functions, &given, problem))
    }
}

impl From<saved::Kernel> for Kernel {
    fn from(kernel: saved::Kernel) -> Kernel {
        Kernel::of(
            kernel.variants().iter().map(|function| Arc::new(Variant::loaded(function.clone()))).collect(),
        )
    }
}

#[pymethods]
impl Kernel {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<Keywords<'_, 'py>>,
    ) -> Fallible<Bound<'py, PyAny>> {
        if kwargs.is_none()
            && let Some(first) = &self.first
            && let Some(arrays) = first.exact(args.as_slice())
        {
            return first.call(args, args.as_slice(), arrays);
        }
        let mut chosen = self.choose(args, kwargs)?;
        if chosen.is_none() && self.grows {
            self.add(args, kwargs)?;
            chosen = self.choose(args, kwargs)?;
        }
        if let (None, Some(module), None) =
            (&chosen, &self.polymorphic, kwargs.filter(|named| !named.is_empty()))
        {
            let mut arguments = Arguments::default();
            arguments.read(args.iter().collect())?;
            let types: Vec<Type> = arguments.arrays.iter().map(|x| x.ty().with_weak(false)).collect();
            let variant = Arc::new(Variant::loaded(Arc::new(module.specialise(Some(&types))?)));
            let mut variants = self.variants.lock().unwrap_or_else(PoisonError::into_inner);
            let kept = &variants[variants.len().saturating_sub(MAX_SPECIALISATIONS - 1)..];
            *variants = kept.iter().chain([&variant]).cloned().collect();
            chosen = Some((variant, arguments));
        }
        match chosen {
            Some((variant, Arguments { leaves, arrays })) => variant.call(args, &leaves, arrays),
            None => Err(self.refusal(args, kwargs)?.into()),
        }
    }

    /// Compiles one more signature, for these arguments or `ShapeDtypeStruct`s. It needs the source function,
    /// which only `@tenzr.kernel` keeps.
    #[pyo3(signature = (*args, **kwargs))]
    fn add(&self, args: &Bound<'_, PyTuple>, kwargs: Option<Keywords<'_, '_>>) -> Fallible<()> {
        let Some(lower) = &self.lower else {
            raise!(
                Value,
                "this kernel has no source function; compile the signature anew, and save it with merge=True"
            )
        };
        let added = lower.bind(args.py()).call(args, kwargs)?.cast::<Lowered>()?.get().compile()?.all();
        let mut variants = self.variants.lock().unwrap_or_else(PoisonError::into_inner);
        if !variants.iter().any(|known| known.is_flat_twin(&added[0])) {
            *variants = [&variants[..], &added[..]].concat().into();
        }
        Ok(())
    }

    /// Writes one `.tzk` file, all or nothing. With `merge`, the other signatures that the file has stay in it.
    #[pyo3(signature = (path, *, merge=false))]
    fn save(&self, py: Python<'_>, path: PathBuf, merge: bool) -> Fallible<()> {
        let kernel = self.standalone(py)?;
        Ok(crate::runtime::blocking(|| if merge { kernel.merge_into(path) } else { kernel.save(path) })?)
    }

    /// Stores the kernel with the arguments of one call.
    #[pyo3(signature = (path, args, kwargs))]
    fn _capture(
        &self,
        path: PathBuf,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<Keywords<'_, '_>>,
    ) -> Fallible<()> {
        let Some((variant, arguments)) = self.choose(args, kwargs)? else {
            return Err(self.refusal(args, kwargs)?.into());
        };
        let mut function = variant.storable(args.py())?;
        function.example = Some(arguments.arrays.iter().map(eager::host).collect::<anyhow::Result<_>>()?);
        Ok(saved::Kernel::from(function).save(path)?)
    }

    /// Repeats the call that `tenzr.debug.capture` stored in this kernel's file.
    fn replay<'py>(&self, py: Python<'py>) -> Fallible<Bound<'py, PyAny>> {
        let variants = self.all();
        let Some((variant, example)) = variants.iter().find_map(|v| Some((v, v.function.example.as_ref()?)))
        else {
            raise!(Value, "this kernel holds no captured call")
        };
        let arguments = example.iter().map(|tensor| Expr::leaf(tensor.ty(), tensor.clone().into())).collect();
        variant.call(&PyTuple::empty(py), &[], arguments)
    }

    /// The program's text at a stage, as for `Lowered.as_text`. By default it is what the device runs: "tuned" on
    /// the CPU, and "hlo" elsewhere.
    #[pyo3(signature = (stage=None, *, debug_info=false))]
    fn as_text(&self, stage: Option<&str>, debug_info: bool) -> Fallible<String> {
        let function = self.only()?;
        Ok(function.show(stage.map_or_else(|| function.final_stage(), str::parse)?, debug_info)?)
    }

    /// The name of the function or file that it was made from.
    #[getter]
    fn name(&self) -> String {
        let name = self.first.as_ref().map(|first| &first.function.name);
        name.or(self.polymorphic.as_ref().map(|module| &module.name)).cloned().unwrap_or_default()
    }

    /// Its name, and the types of its arguments and results: one line for each variant.
    #[getter]
    fn signature(&self) -> String {
        self.all().iter().map(|variant| variant.function.to_string()).collect::<Vec<_>>().join("\n")
    }

    /// A kernel for each of its signatures.
    #[getter]
    fn variants(&self) -> Vec<Kernel> {
        self.all().iter().map(|variant| Kernel::of(vec![variant.clone()])).collect()
    }

    /// The shape and dtype of each array that it takes.
    #[getter]
    fn input_types(&self) -> Fallible<Vec<ShapeDtypeStruct>> {
        Ok(self.only()?.inputs().iter().cloned().map(ShapeDtypeStruct).collect())
    }

    /// The shape and dtype of each array that it returns.
    #[getter]
    fn output_types(&self) -> Fallible<Vec<ShapeDtypeStruct>> {
        Ok(self.only()?.outputs().iter().cloned().map(ShapeDtypeStruct).collect())
    }

    /// The arithmetic operations of one call. A `while` counts as one step, and a branch as its dearest.
    #[getter]
    fn flops(&self) -> Fallible<f64> {
        Ok(self.only()?.flops()?)
    }

    /// The bytes of its "arguments", "results", "temporaries" and "code" on each device.
    #[getter]
    fn memory<'py>(&self, py: Python<'py>) -> Fallible<Bound<'py, PyDict>> {
        let stats = self.only()?.compile()?.0.stats()?;
        let rows = [
            ("arguments", stats.argument_bytes),
            ("results", stats.output_bytes),
            ("temporaries", stats.temp_bytes),
            ("code", stats.code_bytes),
        ];
        Ok(rows.into_py_dict(py)?)
    }

    /// The seconds that each stage took when this process compiled or loaded the executable.
    #[getter]
    fn timings<'py>(&self, py: Python<'py>) -> Fallible<Bound<'py, PyDict>> {
        let timings = self.only()?.compile()?.0.timings();
        Ok(timings.into_iter().map(|(stage, time)| (stage, time.as_secs_f64())).into_py_dict(py)?)
    }

    fn __repr__(&self) -> String {
        if self.polymorphic.is_some() {
            return format!("<Kernel {} with dynamic dimensions>", self.name());
        }
        format!("<Kernel {}>", self.signature().replace('\n', "\n        "))
    }

    #[pyo3(signature = (include=None, exclude=None))]
    fn _repr_mimebundle_<'py>(
        &self,
        py: Python<'py>,
        include: Option<Py<PyAny>>,
        exclude: Option<Py<PyAny>>,
    ) -> Fallible<Bound<'py, PyAny>> {
        _ = (include, exclude);
        match self.all().first() {
            Some(first) => picture(py, &first.function),
            None => Ok(PyDict::new(py).into_any()),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.lower)
    }
}

/// Compiles StableHLO text or bytecode. `host(sends, channel, count)` gives the function for each transfer.
#[pyfunction]
pub fn compile_module(module: &[u8], host: Option<Py<PyAny>>) -> Fallible<Kernel> {
    let mut module = Module::parse("main", module)?;
    if let Some(host) = host {
        module.host = Some(Box::new(move |transfer, results| {
            let function =
                Python::attach(|py| host.call1(py, (transfer.sends, transfer.channel, results.len())))?;
            Ok(crate::py::jit::effects::host_function(function, results.to_vec()))
        }));
    }
    Ok(Kernel::from_module(module)?)
}

/// Loads a kernel file, or with `any`, compiles the file if it is StableHLO.
#[pyfunction]
pub fn open_kernel(path: PathBuf, any: bool) -> Fallible<Kernel> {
    if any && !saved::is_kernel_file(&path) {
        return Ok(Kernel::from_module(Module::open(&path)?).with_context(|| path.display().to_string())?);
    }
    Ok(crate::runtime::blocking(|| saved::Kernel::load(path))?.into())
}

/// One kernel with the signatures of all, which gets any further ones from `lower`.
#[pyfunction]
pub fn join_kernels(kernels: Vec<Bound<'_, Kernel>>, lower: Py<PyAny>, grows: bool) -> Fallible<Kernel> {
    let variants: Vec<_> = kernels.iter().flat_map(|kernel| kernel.get().all().to_vec()).collect();
    if variants.is_empty() {
        raise!(Value, "a kernel needs at least one signature");
    }
    Ok(Kernel { lower: Some(lower), grows, ..Kernel::of(variants) })
}
