//! Checks and callbacks, which reach the host from compiled code.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyList;

use super::types::ShapeDtypeStruct;
use crate::error::{Error, ErrorKind};
use crate::expr::Expr;
use crate::ir::{DETAIL, DType, Handle, HostFunction, Op, Tensor, Type};
use crate::py::array::{Array, to_expr};
use crate::py::error::{Fallible, raise};
use crate::py::{exchange, loc};
use crate::{eager, ops};

/// Runs the effects that were just recorded, if no trace is open to take them.
fn settle() -> Fallible<()> {
    Ok(eager::settle_all(&[])?)
}

/// Raises `CheckError` with the message where `failed` holds.
#[pyfunction]
pub fn record_check(failed: &Bound<'_, PyAny>, message: &str) -> Fallible<()> {
    loc::enter(failed.py());
    let error = Error { kind: ErrorKind::Check, message: message.replace(DETAIL, "\u{fffd}") };
    ops::check(&to_expr(failed)?, None, error)?;
    settle()
}

/// Calls `function` with a list of read-only NumPy arrays, and takes arrays of these types from its result.
fn call_back(function: &Bound<'_, PyAny>, inputs: &[Tensor], types: &[Type]) -> Fallible<Vec<Tensor>> {
    let py = function.py();
    let arrays = inputs.iter().map(|input| exchange::to_numpy(py, input)).collect::<Fallible<Vec<_>>>()?;
    let results = function.call1((arrays,))?.cast_into::<PyList>()?;
    let mut tensors = Vec::new();
    for (result, expected) in results.iter().zip(types) {
        match exchange::import(&result)? {
            Some(tensor) if tensor.ty().matches(expected) => tensors.push(tensor),
            other => {
                let got = other.map_or_else(|| "no array".into(), |tensor| tensor.ty().to_string());
                raise!(Type, "a callback returned {got} where {expected} was declared");
            }
        }
    }
    Ok(tensors)
}

/// A Python function from a list of arrays to a list of arrays of these types, as compiled code calls it.
pub fn host_function(function: Py<PyAny>, types: Vec<Type>) -> HostFunction {
    Box::new(move |inputs| Ok(Python::attach(|py| call_back(function.bind(py), inputs, &types))?))
}

/// Records a call of `function`, from a list of arrays to a list of arrays of the given types.
#[pyfunction]
pub fn record_callback<'py>(
    function: Bound<'py, PyAny>,
    arrays: Vec<Bound<'py, PyAny>>,
    results: Vec<Bound<'py, ShapeDtypeStruct>>,
) -> Fallible<Vec<Bound<'py, Array>>> {
    let py = function.py();
    loc::enter(py);
    let results: Vec<Type> = results.iter().map(|result| result.get().0.with_weak(false)).collect();
    let host = host_function(function.unbind(), results.clone());
    let live = Expr::constant(Tensor::scalar(DType::Bool, true), false);
    let inputs = [Ok(live)].into_iter().chain(arrays.iter().map(to_expr)).collect::<Fallible<Vec<Expr>>>()?;
    let nodes = Expr::apply_all(Op::Callback { function: Handle(Arc::new(host)), results }, inputs)?;
    settle()?;
    nodes.into_iter().map(|node| Array::wrap(py, node)).collect()
}

/// Turns the search for NaNs on or off for this thread, and returns what it was.
#[pyfunction]
pub fn watch_nans(on: bool) -> bool {
    eager::watch_nans(on)
}
