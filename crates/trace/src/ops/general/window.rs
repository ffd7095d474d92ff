//! The general ops over sliding windows.

use anyhow::Result;
use smallvec::smallvec;
use tenzr_ir::{Comparison, DType, Monoid, Node, Op, Pad, Padding, Shape, Slice, Type, Value, Window, infer};

use super::reduce::{check_fold, is_identity, started};
use super::{Dimensions, combine, each, map, monoids, scatter};
use crate::expr::{Closed, Expr, Tracing, trace};
use crate::ops::{self, broadcast_to, ravel, reshape};
use crate::transform::control::{associative_scan, scan_with};
use crate::transform::term::{Term, term};
use crate::transform::{Purpose, linearize};

/// A window of more elements than this is folded in a loop.
const UNROLLED: usize = 16;

/// Pooling's own derivative takes a few nodes for each step along each axis of a window, up to this many steps.
const POOLED_STEPS: usize = 512;

/// The shape of the positions that the window takes.
fn positions(shape: &[usize], size: &[usize], window: &Window) -> Result<Shape> {
    Type::new(DType::I64, size).validate()?;
    let op = Op::ReduceWindow { monoid: Monoid::Max, size: size.into(), window: Box::new(window.clone()) };
    Ok(infer(&op, &[&Type::new(DType::I8, shape)])?.remove(0).shape)
}

/// The axis and whether the direction is reversed, if each window is a prefix along one axis.
fn as_prefixes(shape: &[usize], size: &[usize], window: &Window) -> Option<(usize, bool)> {
    let steps = [&window.strides, &window.base_dilation, &window.window_dilation];
    let mut long = (0..shape.len()).filter(|&axis| size[axis] != 1 || window.padding[axis] != (0, 0));
    let (axis, None) = (long.next()?, long.next()) else { return None };
    let (edges, reach) = (window.padding[axis], shape[axis] as i64 - 1);
    let whole = size[axis] == shape[axis] && (edges == (reach, 0) || edges == (0, reach));
    (whole && steps.into_iter().flatten().all(|&step| step == 1)).then_some((axis, edges.0 == 0))
}

/// The array with the window's padding and holes filled in.
fn padded(x: &Expr, fill: &Expr, window: &Window) -> Result<Expr> {
    let pad =
        Pad { edges: window.padding.clone(), interior: window.base_dilation.iter().map(|n| n - 1).collect() };
    Expr::apply(Op::Pad(Box::new(pad)), [x.clone(), fill.clone()])
}

/// Folds each window of `xs` from the scalars `initial`, which also fill the padding.
pub fn reduce_window(
    xs: &[Expr],
    initial: &[Expr],
    size: &[usize],
    window: &Window,
    body: &Closed,
) -> Result<Vec<Expr>> {
    check_fold(xs, initial, body)?;
    let shape = positions(xs[0].shape(), size, window)?;
    let prefixes = as_prefixes(xs[0].shape(), size, window);
    let starts_elsewhere = |(&monoid, x): (&Monoid, &Expr)| {
        matches!(monoid, Monoid::Sum | Monoid::Prod) && !is_identity(monoid, x)
    };
    // Pooling would need a padded copy and another pass for such a start, where a few steps fuse into one.
    let is_short = size.iter().product::<usize>() <= UNROLLED && prefixes.is_none();
    let in_steps = |monoids: &Vec<Monoid>| {
        is_short && !xs[0].dtype().is_narrow_float() && monoids.iter().zip(initial).any(starts_elsewhere)
    };
    if let Some(monoids) = monoids(body).filter(|monoids| !in_steps(monoids)) {
        let one = |((x, initial), monoid): ((&Expr, _), _)| {
            let pool = |window| Op::ReduceWindow { monoid, size: size.into(), window: Box::new(window) };
            let folded = if starts_elsewhere((&monoid, initial)) {
                let padding: Padding = smallvec![(0, 0); size.len()];
                let bare = Window { padding, base_dilation: smallvec![1; size.len()], ..window.clone() };
                term(&padded(x, initial, window)?).apply(pool(bare), &[])
            } else if let Some((axis, reverse)) = prefixes {
                term(x).apply(Op::Cumulative { monoid, axis, reverse }, &[])
            } else if size.is_empty() {
                term(x)
            } else {
                term(x).apply(pool(window.clone()), &[])
            };
            started(folded, monoid, initial).get()
        };
        return xs.iter().zip(initial).zip(monoids).map(one).collect();
    }
    let Some((axis, reverse)) = prefixes else {
        return fold(xs, initial, (size, window, &shape), |state, next| combine(body, state, next));
    };
    let flip = |xs: &[Expr]| each(xs, |x| ops::reverse(x, &[axis][..usize::from(reverse)]));
    let join = &mut |a: &[Expr], b: &[Expr]| if reverse { combine(body, b, a) } else { combine(body, a, b) };
    let scanned = flip(&associative_scan(&flip(xs)?, axis, join)?)?;
    combine(body, &each(initial, |x| broadcast_to(x, &shape))?, &scanned)
}

/// Steps through the elements of all windows at once, in row-major order. `shape` is that of their positions.
fn fold(
    xs: &[Expr],
    initial: &[Expr],
    (size, window, shape): (&[usize], &Window, &[usize]),
    step: impl Fn(&[Expr], &[Expr]) -> Result<Vec<Expr>>,
) -> Result<Vec<Expr>> {
    let state = each(initial, |x| broadcast_to(x, shape))?;
    if shape.contains(&0) {
        return Ok(state);
    }
    let xs = xs.iter().zip(initial).map(|(x, fill)| padded(x, fill, window)).collect::<Result<Vec<_>>>()?;
    let extent: Shape = shape.iter().zip(&window.strides).map(|(n, stride)| (n - 1) * stride + 1).collect();
    let strided =
        Slice { start: smallvec![0; shape.len()], limit: extent.clone(), step: window.strides.clone() };
    let visit = |state: &[Expr], element: &Expr| {
        let start = |axis: usize| {
            let inner: usize = size[axis + 1..].iter().product();
            let along = (term(element) / inner as i64).binary(tenzr_ir::Binary::Rem, size[axis] as i64);
            along * window.window_dilation[axis] as i64
        };
        let starts: Vec<Term> = (0..size.len()).map(start).collect();
        let read = |x: &Expr| term(x).apply(Op::DynamicSlice(extent.clone()), &starts).get();
        step(state, &each(&xs, |x| ops::slice(&read(x)?, strided.clone()))?)
    };
    let (count, index) = (size.iter().product(), Type::scalar(DType::I64));
    if count <= UNROLLED {
        return (0..count)
            .try_fold(state, |state, element| visit(&state, &ops::full(&index, element as i64)?));
    }
    let elements = ops::iota(DType::I64, &[count], 0)?;
    scan_with(&state, &[elements], (count, false), |state, element| visit(state, &element[0]))
}

/// The extreme that a selecting body keeps, if it is `>=` or `<=`.
fn extreme(select: &Closed) -> Option<Monoid> {
    let [Node { op: Op::Compare(op), inputs, .. }] = select.graph.nodes() else { return None };
    let plain =
        select.captures.is_empty() && select.graph.num_inputs() == 2 && inputs[..] == [Value(0), Value(1)];
    match op {
        Comparison::Ge if plain => Some(Monoid::Max),
        Comparison::Le if plain => Some(Monoid::Min),
        _ => None,
    }
}

/// Combines each element of `source` into an array of `initial`, at the element of `x` that its window selects.
/// `select` says whether to keep the first of two elements. Padding is never selected.
pub fn select_and_scatter(
    [x, source, initial]: [&Expr; 3],
    size: &[usize],
    window: &Window,
    select: &Closed,
    body: &Closed,
) -> Result<Expr> {
    check_fold(std::slice::from_ref(source), std::slice::from_ref(initial), body)?;
    let shape = positions(x.shape(), size, window)?;
    require!(
        shape[..] == *source.shape(),
        Value,
        "the source must have the shape {}",
        ops::show_shape(&shape)
    );
    let decides = matches!(&select.graph.output_types()[..], [ty] if ty.dtype == DType::Bool);
    require!(decides, Type, "the selecting body must return one boolean");
    if let (Some(monoid), Some([Monoid::Sum])) = (extreme(select), monoids(body).as_deref())
        && x.dtype().is_float()
        && x.dtype() == source.dtype()
        && window.padding.iter().all(|&edges| edges == (0, 0))
        && size.iter().sum::<usize>() <= POOLED_STEPS
    {
        let op = Op::ReduceWindow { monoid, size: size.into(), window: Box::new(window.clone()) };
        let pool = trace(Tracing::Region, &[x.ty().clone()], |x| Ok(vec![Expr::apply(op, x.to_vec())?]))?;
        let (_, derivative) = linearize(&pool.graph, std::slice::from_ref(x), &[true], Purpose::Transpose)?;
        let spread =
            derivative.pull_back(&derivative.map.captures, &[Some(source.clone())], &[x.ty().clone()])?;
        return started(term(&spread[0]), Monoid::Sum, initial).get();
    }

    // Each element goes with its row-major position, which is -1 in the padding.
    let places = reshape(&ops::iota(DType::I64, &[x.ty().size()], 0)?, x.shape())?;
    let none = [ops::zeros(&x.ty().with_shape(&[]))?, ops::full(&Type::scalar(DType::I64), -1)?];
    let chosen = fold(&[x.clone(), places], &none, (size, window, &shape), |best, next| {
        let stays = term(&map(select, &[best[0].clone(), next[0].clone()], &shape)?[0]);
        let stays = (stays & term(&best[1]).is(Comparison::Ge, 0)) | term(&next[1]).is(Comparison::Lt, 0);
        best.iter().zip(next).map(|(best, next)| term(best).when(&stays, term(next)).get()).collect()
    })?;
    let dims =
        Dimensions { collapsed: smallvec![0], starts: smallvec![0], vector: 1, ..Dimensions::default() };
    let base = [broadcast_to(initial, &[x.ty().size()])?];
    reshape(&scatter(&base, &ravel(&chosen[1])?, &[ravel(source)?], &dims, false, body)?[0], x.shape())
}
