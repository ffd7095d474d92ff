//! Branches and loops. A weak result or carry yields to the type that it meets.

use anyhow::Result;
use pyo3::prelude::*;

use super::{Arrays, Traced, Values, enter, invoke, read, wrap};
use crate::expr::{Closed, Expr, Tracing, trace};
use crate::ir::{DType, Graph, Loc, Op, Type};
use crate::ops;
use crate::py::error::Fallible;
use crate::py::jit::trace_body;
use crate::transform::{control, custom};

/// The type that both can take, if they differ only as far as weakness allows.
fn common(a: &Type, b: &Type) -> Option<Type> {
    let (dtype, weak) = ops::promote_types(&[a, b]).ok()?;
    let fits = [a, b].iter().all(|ty| ty.weak || ty.dtype == dtype);
    (fits && a.shape == b.shape).then(|| Type { weak, ..a.with_dtype(dtype) })
}

fn coerce(values: &[Expr], types: &[Type]) -> Result<Vec<Expr>> {
    let mut values = values.to_vec();
    for (value, ty) in values.iter_mut().zip(types) {
        *value = ops::coerce(value, ty.dtype, ty.weak)?;
    }
    Ok(values)
}

/// The function with its first results converted to `types`.
fn returning(function: &Traced, types: &[Type]) -> Result<Closed> {
    if function.0.graph.output_types().starts_with(types) {
        return Ok(function.0.clone());
    }
    trace(Tracing::Region, function.params(), |params| coerce(&function.0.call(params)?, types))
}

/// The line at which an output's values cease to be of `dtype`: that of the last conversion from it on their way,
/// or else the line that made them.
fn converting_line(graph: &Graph, output: usize, dtype: DType) -> Option<Loc> {
    let (wide, mut needed) = (graph.ty(graph.outputs[output]).dtype, vec![false; graph.num_values()]);
    needed[graph.outputs[output].index()] = true;
    let mut made = None;
    for node in graph.nodes().iter().rev() {
        if !node.results().any(|value| needed[value.index()]) {
            continue;
        }
        if matches!(node.op, Op::Convert { .. }) && graph.ty(node.inputs[0]).dtype == dtype {
            made = Some(node.loc);
            break;
        }
        made = made.or(Some(node.loc));
        node.inputs.iter().for_each(|&value| needed[value.index()] |= graph.ty(value).dtype == wide);
    }
    made.filter(|&line| line != Loc::UNKNOWN)
}

/// Joins `types` with the function's first results. `refuse` raises, given a position, the two types and the line
/// that gave the result its dtype.
fn join(types: &mut [Type], function: &Traced, refuse: &Bound<'_, PyAny>) -> PyResult<()> {
    for (i, (ty, result)) in types.iter_mut().zip(function.0.graph.output_types()).enumerate() {
        match common(ty, &result) {
            Some(common) => *ty = common,
            None => {
                let line =
                    converting_line(&function.0.graph, i, ty.dtype).filter(|_| ty.dtype != result.dtype);
                let [before, after] = [&*ty, &result].map(|ty| ty.with_weak(false).to_string());
                refuse.call1((i, before, after, line.map(|line| line.to_string())))?;
            }
        }
    }
    Ok(())
}

#[pyfunction]
fn cond<'py>(
    index: Bound<'py, PyAny>,
    branches: Vec<Bound<'py, Traced>>,
    refuse: &Bound<'py, PyAny>,
) -> Fallible<Arrays<'py>> {
    let index = ops::convert(&enter(refuse.py(), &[index])?[0], DType::I64)?;
    let mut types = branches[0].get().0.graph.output_types();
    branches.iter().try_for_each(|branch| join(&mut types, branch.get(), refuse))?;
    let branches =
        branches.iter().map(|branch| returning(branch.get(), &types)).collect::<Result<Vec<_>>>()?;
    wrap(refuse.py(), control::cond(&index, &branches, &[])?)
}

/// Traces a loop's body until the carries' types settle. Returns it with the initial carries in those types.
/// `name` and `objects` are as for [`Traced::repeated`].
#[pyfunction]
fn loop_body<'py>(
    body: &Bound<'py, PyAny>,
    initial: Values<'py>,
    rows: Values<'py>,
    refuse: &Bound<'py, PyAny>,
    name: &str,
    objects: Values<'py>,
) -> Fallible<(Traced, Arrays<'py>)> {
    let initial = enter(body.py(), &initial)?;
    let rows: Vec<Type> = read(&rows)?.iter().map(|x| x.ty().with_shape(&x.shape()[1..])).collect();
    let mut types: Vec<Type> = initial.iter().map(|x| x.ty().clone()).collect();
    // Each round moves some type up the promotion lattice, so this ends.
    loop {
        let record = || trace(Tracing::Region, &[&types[..], &rows].concat(), |params| invoke(body, params));
        let traced = Traced(trace_body(body.py(), name, &objects, record)?);
        join(&mut types, &traced, refuse)?;
        if traced.params().starts_with(&types) {
            return Ok((Traced(returning(&traced, &types)?), wrap(body.py(), coerce(&initial, &types)?)?));
        }
    }
}

#[pyfunction]
fn scan<'py>(
    py: Python<'py>,
    body: &Traced,
    initial: Values<'py>,
    xs: Values<'py>,
    length: usize,
    reverse: bool,
) -> Fallible<Arrays<'py>> {
    wrap(py, control::scan(body.0.clone(), &enter(py, &initial)?, &read(&xs)?, length, reverse)?)
}

#[pyfunction]
fn while_loop<'py>(
    py: Python<'py>,
    test: &Traced,
    body: &Traced,
    initial: Values<'py>,
    max_steps: Option<usize>,
) -> Fallible<Arrays<'py>> {
    let initial = enter(py, &initial)?;
    let Some(max_steps) = max_steps else {
        return wrap(py, control::while_loop(&test.0, &body.0, &initial)?);
    };
    let bounded = |as_scan| {
        trace(Tracing::Region, body.params(), |state| {
            control::bounded_loop(&test.0, &body.0, state, max_steps, as_scan)
        })
    };
    wrap(py, custom::with_stand_in(&bounded(false)?, &bounded(true)?, &initial)?)
}

#[pyfunction]
fn checkpoint<'py>(py: Python<'py>, body: &Traced) -> Fallible<Arrays<'py>> {
    wrap(py, control::checkpoint(body.0.clone(), &[])?)
}

/// `combine` takes the earlier elements and then the later ones, in one list.
#[pyfunction]
fn associative_scan<'py>(combine: &Bound<'py, PyAny>, xs: Values<'py>, axis: usize) -> Fallible<Arrays<'py>> {
    let combine_lists = &mut |a: &[Expr], b: &[Expr]| invoke(combine, &[a, b].concat());
    wrap(combine.py(), control::associative_scan(&enter(combine.py(), &xs)?, axis, combine_lists)?)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(cond, module)?)?;
    module.add_function(wrap_pyfunction!(loop_body, module)?)?;
    module.add_function(wrap_pyfunction!(scan, module)?)?;
    module.add_function(wrap_pyfunction!(while_loop, module)?)?;
    module.add_function(wrap_pyfunction!(checkpoint, module)?)?;
    module.add_function(wrap_pyfunction!(associative_scan, module)?)
}
