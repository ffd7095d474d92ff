//! Transforms, control flow and raw primitives, on flat lists of arrays. Python adds the pytrees.

mod control;
mod custom;
mod general;
mod primitives;
mod roles;

use pyo3::prelude::*;

use super::array::{Array, to_expr};
use super::error::{Fallible, Raised};
use super::jit::trace_body;
use super::loc;
use crate::expr::{Closed, Expr, Tracing, scope, trace, trace_values};
use crate::ir::Type;
use crate::transform::{self, Lanes, Linear, Purpose, Tangent};
use crate::{eager, ops};

type Values<'py> = Vec<Bound<'py, PyAny>>;
type Arrays<'py> = Vec<Bound<'py, Array>>;

fn read(values: &[Bound<'_, PyAny>]) -> Fallible<Vec<Expr>> {
    values.iter().map(to_expr).collect()
}

/// Reads the arguments of a call from the user's code.
fn enter(py: Python<'_>, values: &[Bound<'_, PyAny>]) -> Fallible<Vec<Expr>> {
    loc::enter(py);
    read(values)
}

/// Hands results to the user. Stacked Python scalars take the dtype of any new array.
fn wrap(py: Python<'_>, results: impl IntoIterator<Item = Expr>) -> Fallible<Arrays<'_>> {
    let settled = |x: Expr| {
        if x.ty().weak && x.rank() > 0 {
            ops::convert(&x, ops::settled_dtype(&x.ty().with_shape(&[])))
        } else {
            Ok(x)
        }
    };
    let results = results.into_iter().map(settled).collect::<anyhow::Result<Vec<_>>>()?;
    eager::settle_all(&results)?;
    results.into_iter().map(|result| Array::wrap(py, result)).collect()
}

/// Calls a Python function from a list of arrays to a list of array-likes.
fn invoke(function: &Bound<'_, PyAny>, args: &[Expr]) -> anyhow::Result<Vec<Expr>> {
    let call = || -> Fallible<Vec<Expr>> {
        let args =
            args.iter().map(|arg| Array::wrap(function.py(), arg.clone())).collect::<Fallible<Vec<_>>>()?;
        read(&function.call1((args,))?.extract::<Values<'_>>()?)
    };
    Ok(call()?)
}

/// A tangent or cotangent for a value of type `ty`. None stands for zero, and integers have none.
fn tangent(value: &Bound<'_, PyAny>, ty: &Type) -> Fallible<Tangent> {
    if value.is_none() || !ty.dtype.is_inexact() {
        return Ok(None);
    }
    let tangent = to_expr(value)?;
    let fits = tangent.shape() == &ty.shape[..];
    fits.then_some(())
        .ok_or_else(|| error!(Value, "a derivative of type {} does not fit {ty}", tangent.ty()))?;
    Ok(Some(ops::cast(&tangent, ty.dtype, ty.weak)?))
}

fn tangents(values: &[Bound<'_, PyAny>], types: &[Type]) -> Fallible<Vec<Tangent>> {
    values.iter().zip(types).map(|(value, ty)| tangent(value, ty)).collect()
}

fn instantiate(tangents: impl IntoIterator<Item = Tangent>, types: &[Type]) -> anyhow::Result<Vec<Expr>> {
    tangents.into_iter().zip(types).map(|(tangent, ty)| transform::instantiate(tangent, ty)).collect()
}

/// A recorded function.
#[pyclass(frozen, module = "tenzr._core")]
struct Traced(Closed);

impl Traced {
    fn params(&self) -> &[Type] {
        &self.0.graph.input_types()[self.0.captures.len()..]
    }

    /// One entry for each input of the graph.
    fn with_captures<T: Clone>(&self, each: T, params: impl IntoIterator<Item = T>) -> Vec<T> {
        std::iter::repeat_n(each, self.0.captures.len()).chain(params).collect()
    }
}

#[pymethods]
impl Traced {
    /// Records `function` on stand-ins whose values it may read, if those of `args` are known.
    #[staticmethod]
    fn on_values(function: &Bound<'_, PyAny>, args: Values<'_>) -> Fallible<Traced> {
        Ok(Traced(trace_values(&enter(function.py(), &args)?, |params| invoke(function, params))?))
    }

    /// Records `function` on the types of `whole`, then of one row of each of `rows`.
    #[staticmethod]
    fn on_types(
        function: &Bound<'_, PyAny>,
        whole: Values<'_>,
        rows: Values<'_>,
        region: bool,
    ) -> Fallible<Traced> {
        let mut types: Vec<Type> = enter(function.py(), &whole)?.iter().map(|x| x.ty().clone()).collect();
        types.extend(read(&rows)?.iter().map(|x| x.ty().with_shape(&x.shape()[1..])));
        let stage = if region { Tracing::Region } else { Tracing::Transform };
        Ok(Traced(trace(stage, &types, |params| invoke(function, params))?))
    }

    /// [`Traced::on_types`] for a function that stands for many steps or lanes of the construct `name`. `objects`
    /// are the user's function, and what else it is given.
    #[staticmethod]
    fn repeated<'py>(
        function: &Bound<'py, PyAny>,
        whole: Values<'py>,
        rows: Values<'py>,
        name: &str,
        objects: Values<'py>,
    ) -> Fallible<Traced> {
        let record = || Ok(Traced::on_types(function, whole.clone(), rows.clone(), name != "vmap")?.0);
        Ok(Traced(trace_body(function.py(), name, &objects, record)?))
    }

    /// The outputs, then their tangents.
    fn jvp<'py>(&self, py: Python<'py>, args: Values<'py>, directions: Values<'py>) -> Fallible<Arrays<'py>> {
        let directions = self.with_captures(None, tangents(&directions, self.params())?);
        let (outputs, found) = transform::jvp(&self.0.graph, &self.0.inputs(&read(&args)?), &directions)?;
        wrap(py, [outputs, instantiate(found, &self.0.graph.output_types())?].concat())
    }

    /// The outputs, and the derivative at `args` with its residuals. It can be either applied or transposed.
    fn linearize<'py>(
        &self,
        py: Python<'py>,
        args: Values<'py>,
        transposed: bool,
    ) -> Fallible<(Arrays<'py>, Derivative, Arrays<'py>)> {
        let (outputs, mut derivative) = self.derive(&args, transposed)?;
        let outputs = wrap(py, outputs)?;
        let residuals = derivative.linear.map.captures.drain(..).map(|residual| Array::wrap(py, residual));
        let residuals = residuals.collect::<Fallible<_>>()?;
        Ok((outputs, derivative, residuals))
    }

    /// The outputs, then the gradient of the first of them.
    fn gradient<'py>(&self, py: Python<'py>, args: Values<'py>) -> Fallible<Arrays<'py>> {
        let (outputs, derivative) = self.derive(&args, true)?;
        let mut seeds = vec![None; outputs.len()];
        seeds[0] = Some(ops::full(outputs[0].ty(), 1)?);
        wrap(
            py,
            [outputs, derivative.linear.pull_back(&derivative.linear.map.captures, &seeds, self.params())?]
                .concat(),
        )
    }

    /// Applies the transpose of a linear function.
    fn transpose<'py>(&self, py: Python<'py>, cotangents: Values<'py>) -> Fallible<Arrays<'py>> {
        let cotangents = tangents(&cotangents, &self.0.graph.output_types())?;
        wrap(py, transform::custom::transpose_function(&self.0, &cotangents)?)
    }

    /// The outputs for `args` with lanes along axis 0, and which have lanes too; at least the `wanted` ones.
    fn batch<'py>(
        &self,
        py: Python<'py>,
        args: Values<'py>,
        size: usize,
        name: Option<&str>,
        wanted: Vec<bool>,
    ) -> Fallible<(Arrays<'py>, Vec<bool>)> {
        let lanes = Lanes::new(size, name.map(Into::into));
        let inputs =
            self.0.inputs(&read(&args)?).into_iter().zip(self.with_captures(false, vec![true; args.len()]));
        let mut outputs = transform::batch(&self.0.graph, inputs.collect(), &lanes)?;
        for (output, _) in outputs.iter_mut().zip(wanted).filter(|(_, wanted)| *wanted) {
            *output = (lanes.widen_all(std::slice::from_ref(output))?.remove(0), true);
        }
        let (outputs, batched): (Vec<Expr>, Vec<bool>) = outputs.into_iter().unzip();
        Ok((wrap(py, outputs)?, batched))
    }
}

impl Traced {
    fn derive(&self, args: &[Bound<'_, PyAny>], transposed: bool) -> Fallible<(Vec<Expr>, Derivative)> {
        let active = self.with_captures(false, self.params().iter().map(|ty| ty.dtype.is_inexact()));
        let (outputs, linear) =
            transform::linearize(&self.0.graph, &self.0.inputs(&read(args)?), &active, purpose(transposed))?;
        Ok((
            outputs,
            Derivative { linear, inputs: self.params().to_vec(), outputs: self.0.graph.output_types() },
        ))
    }
}

fn purpose(transposed: bool) -> Purpose {
    if transposed { Purpose::Transpose } else { Purpose::Apply }
}

/// A function's derivative at a point.
#[pyclass(frozen, module = "tenzr._core")]
struct Derivative {
    linear: Linear,
    inputs: Vec<Type>,
    outputs: Vec<Type>,
}

#[pymethods]
impl Derivative {
    fn apply<'py>(
        &self,
        py: Python<'py>,
        residuals: Values<'py>,
        directions: Values<'py>,
    ) -> Fallible<Arrays<'py>> {
        let active: Vec<bool> = self.inputs.iter().map(|ty| ty.dtype.is_inexact()).collect();
        let found =
            self.linear.apply(&enter(py, &residuals)?, &tangents(&directions, &self.inputs)?, &active)?;
        wrap(py, instantiate(found, &self.outputs)?)
    }

    fn transpose<'py>(
        &self,
        py: Python<'py>,
        residuals: Values<'py>,
        cotangents: Values<'py>,
    ) -> Fallible<Arrays<'py>> {
        let mut cotangents = tangents(&cotangents, &self.outputs)?;
        cotangents.resize(self.outputs.len(), None);
        wrap(py, self.linear.pull_back(&enter(py, &residuals)?, &cotangents, &self.inputs)?)
    }
}

#[pyfunction]
fn is_tracing() -> bool {
    scope::is_tracing()
}

/// Whether the array depends on the inputs of a trace.
#[pyfunction]
fn is_traced(array: &Array) -> bool {
    array.expr().is_ok_and(|expr| expr.is_traced())
}

/// Whether a value is inexact, complex and weak.
#[pyfunction]
fn traits(value: &Bound<'_, PyAny>) -> Fallible<(bool, bool, bool)> {
    let value = to_expr(value)?;
    Ok((value.dtype().is_inexact(), value.dtype().is_complex(), value.ty().weak))
}

/// The type as messages show it.
#[pyfunction]
fn type_text(value: &Bound<'_, PyAny>) -> Result<String, Raised> {
    Ok(to_expr(value)?.ty().with_weak(false).to_string())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Traced>()?;
    module.add_class::<Derivative>()?;
    module.add_function(wrap_pyfunction!(is_tracing, module)?)?;
    module.add_function(wrap_pyfunction!(is_traced, module)?)?;
    module.add_function(wrap_pyfunction!(traits, module)?)?;
    module.add_function(wrap_pyfunction!(type_text, module)?)?;
    control::register(module)?;
    custom::register(module)?;
    general::register(module)?;
    roles::register(module)?;
    primitives::register(module)
}
