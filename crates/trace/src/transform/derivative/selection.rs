//! Derivatives of the products, maxima and minima over axes, prefixes, windows and scattered positions.

use anyhow::Result;

use super::single;
use crate::expr::{Expr, Tracing, trace};
use crate::ops;
use crate::transform::control::{associative_scan, pad_axis};
use crate::transform::term::{Like, Term, sum, term};
use crate::transform::{Tangent, jvp};
use tenzr_ir::{Comparison, DType, Indexing, Monoid, Op, Scalar, Type, Window, other_axes};

/// The tangent of another way to compute the op from its one input.
fn through(xs: &[Expr], ts: &[Tangent], f: impl FnOnce(Term) -> Result<Expr>) -> Result<Vec<Tangent>> {
    let function = trace(Tracing::Region, &[xs[0].ty().clone()], |params| Ok(vec![f(term(&params[0]))?]))?;
    Ok(jvp(&function.graph, xs, ts)?.1)
}

/// A type in which counting is exact.
fn counter() -> Type {
    Type::scalar(DType::I32)
}

pub fn reduce(monoid: Monoid, axes: &[usize], xs: &[Expr], y: &Term, ts: &[Tangent]) -> Result<Vec<Tangent>> {
    let x = term(&xs[0]);
    if x.ty().size() == 0 {
        return single(None);
    }
    if monoid != Monoid::Prod {
        // Ties share the tangent equally.
        let winners = x.equals(y.repeat(x.shape(), axes));
        let count = winners.cast(&counter()).reduce(Monoid::Sum, axes).cast(y.ty());
        return single(ts[0].as_ref().map(|t| term(t).when(&winners, 0.0).reduce(Monoid::Sum, axes) / count));
    }
    // A tree of products needs no division, so zeros are right at every order.
    through(xs, ts, |x| {
        let mut n = x.ty().size() / y.ty().size();
        let order = [axes, &other_axes(x.rank(), axes)].concat();
        let mut x = x.then(|x| ops::transpose(x, &order)).reshape(&[&[n], y.shape()].concat());
        while n > 1 {
            let half = n / 2;
            let pairs = x.slice(0, 0, half) * x.slice(0, half, 2 * half);
            x = if n == 2 * half { pairs } else { pairs.apply(Op::Concat(0), &[x.slice(0, n - 1, n)]) };
            n -= half;
        }
        x.reshape(y.shape()).get()
    })
}

pub fn cumulative(
    monoid: Monoid,
    axis: usize,
    reverse: bool,
    xs: &[Expr],
    y: &Term,
    ts: &[Tangent],
) -> Result<Vec<Tangent>> {
    if monoid != Monoid::Prod {
        // Each result comes from the latest position that held the running extreme.
        let (latest, none) =
            if reverse { (Monoid::Min, y.shape()[axis] as i64 - 1) } else { (Monoid::Max, 0) };
        let records = y.positions(axis).when(&term(&xs[0]).equals(y), none);
        let sources = records.apply(Op::Cumulative { monoid: latest, axis, reverse }, &[]);
        return single(ts[0].as_ref().map(|t| term(t).take_along(axis, &sources)));
    }
    let flip = |x: Term| if reverse { x.apply(Op::Reverse([axis][..].into()), &[]) } else { x };
    through(xs, ts, |x| {
        let multiply = &mut |a: &[Expr], b: &[Expr]| Ok(vec![(term(&a[0]) * term(&b[0])).get()?]);
        flip(term(&associative_scan(&[flip(x).get()?], axis, multiply)?[0])).get()
    })
}

/// Folds one axis at a time, the last first, so that the first extreme in row-major order gets the tangent.
pub fn window(
    monoid: Monoid,
    size: &[usize],
    window: &Window,
    xs: &[Expr],
    y: &Term,
    ts: &[Tangent],
) -> Result<Vec<Tangent>> {
    if y.ty().size() == 0 || size.contains(&0) {
        return single(None);
    }
    let combine = |best: Term, next: Term| match monoid {
        Monoid::Max => best.when(&best.is(Comparison::Ge, &next), next),
        Monoid::Min => best.when(&best.is(Comparison::Le, &next), next),
        Monoid::Sum | Monoid::Prod => best.binary(monoid.into(), next),
    };
    through(xs, ts, |mut x| {
        for axis in (0..y.rank()).rev() {
            let (count, stride, spacing) =
                (y.shape()[axis], window.strides[axis], window.window_dilation[axis]);
            let (edges, holes) = (window.padding[axis], window.base_dilation[axis] - 1);
            if (edges, holes) != ((0, 0), 0) {
                x = x.then(|x| pad_axis(x, axis, edges, holes, Scalar::identity(monoid, x.dtype())));
            }
            let tap = |i: usize| match stride == size[axis] && spacing == 1 {
                // Windows that tile the axis are a reshape, whose cotangent is one concatenation.
                true => x
                    .slice(axis, 0, count * stride)
                    .split_axis(axis, count)
                    .slice(axis + 1, i, i + 1)
                    .merge_axis(axis, axis),
                false => x.then(|x| {
                    ops::slice_axis(x, axis, i * spacing, i * spacing + (count - 1) * stride + 1, stride)
                }),
            };
            x = (1..size[axis]).map(tap).fold(tap(0), combine);
        }
        x.get()
    })
}

/// `inputs` are the operand, the updates and the indices. Ties share the tangent equally.
pub fn scatter_extreme(
    at: &Indexing,
    inputs: &[Term],
    y: &Term,
    tx: Option<Term>,
    tu: Option<Term>,
) -> Option<Term> {
    let (x, updates, indices) = (&inputs[0], &inputs[1], &inputs[2..]);
    let add = |base: Term, updates: Term| base.scatter(at, Some(Monoid::Sum), updates, indices);
    let (kept, won) = (x.equals(y), updates.equals(y.gather(at, indices)));
    let count = add(kept.cast(&counter()), won.cast(&counter())).cast(y.ty());
    let total = sum(tx.map(|t| t.when(&kept, 0.0)), tu.map(|t| add(0.0.like(y), t.when(&won, 0.0))));
    total.map(|total| total / count)
}

/// Each update's tangent is scaled by the product of all other factors at its position.
pub fn scatter_product(
    at: &Indexing,
    inputs: &[Term],
    y: &Term,
    tx: Option<Term>,
    tu: Option<Term>,
) -> Option<Term> {
    let (x, updates, indices) = (&inputs[0], &inputs[1], &inputs[2..]);
    let fold = |base: Term, monoid, updates: Term| base.scatter(at, Some(monoid), updates, indices);
    let from_updates = tu.map(|t| {
        let zero = updates.equals(0.0);
        let others = |values: Term| {
            fold(0.0.like(y).cast(values.ty()), Monoid::Sum, values.clone()).gather(at, indices) - values
        };
        let nonzero = updates.unless(&zero, 1.0);
        let rest = fold(x.clone(), Monoid::Prod, nonzero.clone()).gather(at, indices) / nonzero;
        // A lone other zero stays a factor, which keeps the second derivative.
        let zeros = others(zero.cast(&counter()));
        let factor =
            others(updates.when(&zero, 0.0)).when(&zeros.equals(1), 0.0).unless(&zeros.equals(0), 1.0);
        fold(0.0.like(y), Monoid::Sum, t * (rest * factor))
    });
    sum(tx.map(|t| t * fold(1.0.like(y), Monoid::Prod, updates.clone())), from_updates)
}
