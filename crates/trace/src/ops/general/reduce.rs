//! The general reduction.

use anyhow::Result;
use tenzr_ir::{Axes, Monoid, Op, Scalar, Tensor, other_axes, pick};

use super::{are_distinct, check_combiner, combine, each, monoids, producer};
use crate::expr::{Closed, Expr};
use crate::ops::{broadcast_to, reshape, show_shape, slice_axis, transpose};
use crate::transform::term::{Term, term};

/// Folds `xs` along `axes`, from the scalars `initial`. `body` must be associative; it need not commute.
pub fn reduce(xs: &[Expr], initial: &[Expr], axes: &[usize], body: &Closed) -> Result<Vec<Expr>> {
    check_fold(xs, initial, body)?;
    let whole = xs[0].shape();
    require!(
        are_distinct(axes, whole.len()),
        Value,
        "cannot reduce {} over {}",
        xs[0].ty(),
        show_shape(axes)
    );
    let kept = other_axes(whole.len(), axes);
    let (axes, shape): (Axes, _) = (other_axes(whole.len(), &kept), pick(whole, &kept));
    let mut count: usize = pick(whole, &axes).iter().product();
    if let Some(monoids) = monoids(body) {
        let one = |((x, initial), monoid)| started(term(x).reduce(monoid, &axes), monoid, initial).get();
        return xs.iter().zip(initial).zip(monoids).map(one).collect();
    }
    let initial = each(initial, |x| broadcast_to(x, &shape))?;
    if count == 0 {
        return Ok(initial);
    }
    // A tree over neighbours, which keeps the elements in order.
    let (order, rows) = ([&axes[..], &kept].concat(), [&[count], &shape[..]].concat());
    let mut xs = each(xs, |x| reshape(&transpose(x, &order)?, &rows))?;
    while count > 1 {
        let take = |start, limit| each(&xs, |x| slice_axis(x, 0, start, limit, 2));
        let mut pairs = combine(body, &take(0, count - 1)?, &take(1, count)?)?;
        if count % 2 == 1 {
            for (pairs, last) in pairs.iter_mut().zip(take(count - 1, count)?) {
                *pairs = Expr::apply(Op::Concat(0), [pairs.clone(), last])?;
            }
        }
        (xs, count) = (pairs, count.div_ceil(2));
    }
    combine(body, &initial, &each(&xs, |x| reshape(x, &shape))?)
}

pub(super) fn check_fold(xs: &[Expr], initial: &[Expr], body: &Closed) -> Result<()> {
    check_combiner(body, xs)?;
    check_combiner(body, initial)?;
    require!(initial[0].rank() == 0, Value, "an initial value must be a scalar, not {}", initial[0].ty());
    Ok(())
}

pub(super) fn is_identity(monoid: Monoid, x: &Expr) -> bool {
    let identity = || Tensor::scalar(x.dtype(), Scalar::identity(monoid, x.dtype())).get(0);
    matches!(producer(x), Some((Op::Constant { value, .. }, _)) if value.get(0) == identity())
}

/// A fold that began at the identity, as if it had begun at `initial`.
pub(super) fn started(folded: Term, monoid: Monoid, initial: &Expr) -> Term {
    match is_identity(monoid, initial) {
        true => folded,
        false => term(initial).place(folded.shape(), &[]).binary(monoid.into(), folded),
    }
}
