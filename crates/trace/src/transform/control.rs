//! Records control flow. What a body closes over becomes further inputs of the primitive.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::term::term;
use super::types;
use crate::expr::{Closed, Expr, Tracing, interpret, trace};
use crate::ops;
use tenzr_ir::error::{Error, ErrorKind};
use tenzr_ir::{Comparison, DType, Graph, Op, Pad, Region, Scalar, Scan, Tensor, Type, Value};

fn apply(op: Op, inputs: &[&[Expr]]) -> Result<Vec<Expr>> {
    Ok(Expr::apply_all(op, inputs.concat())?.into_vec())
}

/// Makes all the functions take the same captures, which it returns.
pub(super) fn share_captures(functions: &[&Closed]) -> (Vec<Expr>, Vec<Region>) {
    let (mut captures, mut positions) = (Vec::new(), FxHashMap::default());
    for capture in functions.iter().flat_map(|function| &function.captures) {
        positions.entry(capture.id()).or_insert_with(|| {
            captures.push(capture.clone());
            Value(captures.len() as u32 - 1)
        });
    }
    let widen = |Closed { graph, captures: own }: &Closed| {
        let params = &graph.input_types()[own.len()..];
        let mut wide = Graph::new(types(&captures).into_iter().chain(params.iter().cloned()));
        let added = (captures.len() - own.len()) as u32;
        let moved =
            |v: &Value| own.get(v.index()).map_or(Value(v.0 + added), |capture| positions[&capture.id()]);
        for node in graph.nodes() {
            let inputs: Vec<Value> = node.inputs.iter().map(moved).collect();
            wide.push_typed(node.op.clone(), &inputs, node.results().map(|v| graph.ty(v).clone()), node.loc);
        }
        wide.outputs = graph.outputs.iter().map(moved).collect();
        Region::from(wide)
    };
    let regions = functions.iter().map(|function| widen(function)).collect();
    (captures, regions)
}

/// Records a function that takes nothing but its captures.
pub(super) fn thunk(f: impl FnOnce() -> Result<Vec<Expr>>) -> Result<Closed> {
    trace(Tracing::Region, &[], |_| f())
}

/// Runs the branch that the int64 `index` picks, or the last if it is out of range.
pub fn cond(index: &Expr, branches: &[Closed], operands: &[Expr]) -> Result<Vec<Expr>> {
    let (captures, regions) = share_captures(&branches.iter().collect::<Vec<_>>());
    apply(Op::Cond(regions), &[std::slice::from_ref(index), &captures, operands])
}

pub fn while_loop(cond: &Closed, body: &Closed, initial: &[Expr]) -> Result<Vec<Expr>> {
    let (captures, regions) = share_captures(&[cond, body]);
    let op = Op::While { cond: regions[0].clone(), body: regions[1].clone(), consts: captures.len() };
    apply(op, &[&captures, initial])
}

/// Runs `body` on the carries and each row of `xs`. Returns the last carries, then the stacked other outputs.
pub fn scan(body: Closed, initial: &[Expr], xs: &[Expr], length: usize, reverse: bool) -> Result<Vec<Expr>> {
    let scan =
        Scan { body: body.graph, consts: body.captures.len(), carries: initial.len(), length, reverse };
    apply(Op::Scan(Box::new(scan)), &[&body.captures, initial, xs])
}

/// As [`scan`], with a body that gets the carries and the rows.
pub fn scan_with(
    initial: &[Expr],
    xs: &[Expr],
    (length, reverse): (usize, bool),
    body: impl FnOnce(&[Expr], &[Expr]) -> Result<Vec<Expr>>,
) -> Result<Vec<Expr>> {
    let rows = xs.iter().map(|x| x.ty().with_shape(&x.shape()[1..]));
    let params: Vec<Type> = types(initial).into_iter().chain(rows).collect();
    // An array that the body gives twice is stacked once.
    let (mut places, mut firsts) = (Vec::new(), FxHashMap::default());
    let body = trace(Tracing::Region, &params, |params| {
        let mut results = body(&params[..initial.len()], &params[initial.len()..])?;
        for y in results.split_off(initial.len()) {
            places.push(*firsts.entry(y.id()).or_insert_with(|| {
                results.push(y);
                results.len() - 1
            }));
        }
        Ok(results)
    })?;
    let results = scan(body, initial, xs, length, reverse)?;
    Ok((0..initial.len()).chain(places).map(|i| results[i].clone()).collect())
}

/// As [`while_loop`], with functions of the carries.
pub(super) fn while_with(
    initial: &[Expr],
    cond: impl FnOnce(&[Expr]) -> Result<Vec<Expr>>,
    body: impl FnOnce(&[Expr]) -> Result<Vec<Expr>>,
) -> Result<Vec<Expr>> {
    let params = types(initial);
    while_loop(&trace(Tracing::Region, &params, cond)?, &trace(Tracing::Region, &params, body)?, initial)
}

/// A loop that raises if it has not ended after `max_steps`. `as_scan` makes it always take that many steps,
/// the spare ones idle, which reverse mode needs.
pub fn bounded_loop(
    test: &Closed,
    body: &Closed,
    initial: &[Expr],
    max_steps: usize,
    as_scan: bool,
) -> Result<Vec<Expr>> {
    // The state is whether to go on, then the carries.
    let tested = |carries: Vec<Expr>| Ok([test.call(&carries)?, carries].concat());
    let (start, step) = (tested(initial.to_vec())?, |state: &[Expr]| tested(body.call(&state[1..])?));
    let mut state = if as_scan {
        scan_with(&start, &[], (max_steps, false), |state, _| {
            let branches = [thunk(|| Ok(state.to_vec()))?, thunk(|| step(state))?];
            cond(&ops::convert(&state[0], DType::I64)?, &branches, &[])
        })?
    } else {
        let counted = [vec![ops::zeros(&Type::scalar(DType::I64))?], start].concat();
        while_with(
            &counted,
            |state| Ok(vec![(term(&state[0]).is(Comparison::Lt, max_steps as i64) & term(&state[1])).get()?]),
            |state| Ok([vec![(term(&state[0]) + 1).get()?], step(&state[1..])?].concat()),
        )?
        .split_off(1)
    };
    let message =
        format!("while_loop had not ended after max_steps={max_steps}; raise it, or end the loop sooner");
    ops::check(&state.remove(0), None, Error { kind: ErrorKind::Value, message })?;
    Ok(state)
}

pub fn checkpoint(body: Closed, args: &[Expr]) -> Result<Vec<Expr>> {
    apply(Op::Checkpoint(body.graph), &[&body.captures, args])
}

/// The graph for a second run: without the checks and prints that the first run has made.
pub(super) fn silenced(graph: &Region) -> Result<Region> {
    if !graph.has_effects() {
        return Ok(graph.clone());
    }
    let record = |inputs: &[Expr]| {
        interpret(graph, inputs.to_vec(), |node, inputs| {
            if node.results().len() == 0 {
                return Ok(Vec::new());
            }
            require!(
                !matches!(node.op, Op::Entropy(_)),
                NotImplemented,
                "this derivative would run `stablehlo.rng` again, and get other numbers; draw them outside the \
                 checkpoint or while_loop, or use `rng_bit_generator`"
            );
            let mut op = node.op.clone();
            for region in op.regions_mut() {
                *region = silenced(region)?;
            }
            apply(op, &[&inputs])
        })
    };
    Ok(trace(Tracing::Region, graph.input_types(), record)?.graph)
}

/// Pads one axis with `fill`: before, after and between its elements.
pub(super) fn pad_axis(
    x: &Expr,
    axis: usize,
    edges: (i64, i64),
    interior: usize,
    fill: Scalar,
) -> Result<Expr> {
    let mut pad = Pad { edges: vec![(0, 0); x.rank()].into(), interior: vec![0; x.rank()].into() };
    (pad.edges[axis], pad.interior[axis]) = (edges, interior);
    let fill = Expr::constant(Tensor::scalar(x.dtype(), fill), x.ty().weak);
    Expr::apply(Op::Pad(Box::new(pad)), [x.clone(), fill])
}

/// The elements of `even` and `odd` in turn. `even` has as many as `odd`, or one more.
fn interleave(even: &Expr, odd: &Expr, axis: usize) -> Result<Expr> {
    let pairs = odd.shape()[axis];
    let column = |x: &Expr| term(x).slice(axis, 0, pairs).split_axis(axis, pairs).get();
    let woven = term(&ops::concat(&[column(even)?, column(odd)?], axis + 1)?).merge_axis(axis, axis).get()?;
    match even.shape()[axis] > pairs {
        true => ops::concat(&[woven, ops::slice_axis(even, axis, pairs, pairs + 1, 1)?], axis),
        false => Ok(woven),
    }
}

/// What [`associative_scan`] folds with: earlier elements, later elements, to their combinations.
pub type Combine<'a> = dyn FnMut(&[Expr], &[Expr]) -> Result<Vec<Expr>> + 'a;

/// All prefix combinations along `axis`, in logarithmic depth and linear work.
pub fn associative_scan(xs: &[Expr], axis: usize, combine: &mut Combine<'_>) -> Result<Vec<Expr>> {
    let n = xs.first().map_or(0, |x| x.shape()[axis]);
    if n < 2 {
        return Ok(xs.to_vec());
    }
    let take = |xs: &[Expr], start, limit, step| -> Result<Vec<Expr>> {
        xs.iter().map(|x| ops::slice_axis(x, axis, start, limit, step)).collect()
    };
    let pairs = combine(&take(xs, 0, n - 1, 2)?, &take(xs, 1, n, 2)?)?;
    let odd = associative_scan(&pairs, axis, combine)?;
    let mut even = take(xs, 0, 1, 1)?;
    if n > 2 {
        let later = combine(&take(&odd, 0, (n - 1) / 2, 1)?, &take(xs, 2, n, 2)?)?;
        for (first, later) in even.iter_mut().zip(later) {
            *first = ops::concat(&[first.clone(), later], axis)?;
        }
    }
    even.iter().zip(&odd).map(|(even, odd)| interleave(even, odd, axis)).collect()
}
