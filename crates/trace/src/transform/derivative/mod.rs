//! The derivative of every primitive that holds no region, as a linear function of its inputs' tangents.

mod elementwise;
mod linalg;
mod selection;

use anyhow::Result;

use super::term::{Term, sum, term, terms};
use super::{Tangent, instantiate, present, spread};
use crate::expr::Expr;
use crate::ops;
use tenzr_ir::{Binary, DType, Linalg, Monoid, Op, Type, Unary};

/// Whether a result of this op and type can have a tangent.
pub fn differentiable(op: &Op, result: &Type) -> bool {
    let steps = matches!(
        op,
        Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round) | Op::StopGradient | Op::Bitcast(_)
    );
    result.dtype.is_inexact() && !steps && (*op != Op::Unary(Unary::Sign) || result.dtype.is_complex())
}

pub fn not_linear(op: &Op) -> anyhow::Error {
    let name = op.name();
    error!(Type, "a custom derivative rule must be linear in its tangents, but it applies {name} to one")
}

/// The positions of the inputs in which the op is linear, all at once.
fn linear_inputs(op: &Op, count: usize) -> Option<std::ops::Range<usize>> {
    Some(match op {
        Op::Unary(Unary::Neg | Unary::Real | Unary::Imag | Unary::Conj)
        | Op::Binary(Binary::Complex)
        | Op::Convert { .. }
        | Op::Broadcast { .. }
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Reverse(_)
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Concat(_)
        | Op::Reduce { monoid: Monoid::Sum, .. }
        | Op::Cumulative { monoid: Monoid::Sum, .. }
        | Op::ReduceWindow { monoid: Monoid::Sum, .. }
        | Op::Fft { .. }
        | Op::AxisSum(_)
        | Op::Shard(_) => 0..count,
        Op::Select => 1..3,
        Op::DynamicSlice(_) | Op::Gather(_) => 0..1,
        Op::DynamicUpdateSlice | Op::Scatter { combine: None | Some(Monoid::Sum), .. } => 0..2,
        Op::Transposable { residuals, .. } => *residuals..count,
        _ => return None,
    })
}

/// Applies the op with the inputs at `positions` replaced by their tangents.
fn substitute(
    op: &Op,
    xs: &[Expr],
    ts: &[Tangent],
    positions: std::ops::Range<usize>,
) -> Result<Vec<Tangent>> {
    let mut inputs = xs.to_vec();
    for i in positions {
        inputs[i] = instantiate(ts[i].clone(), xs[i].ty())?;
    }
    Ok(Expr::apply_all(op.clone(), inputs)?
        .into_iter()
        .map(|t| t.dtype().is_inexact().then_some(t))
        .collect())
}

fn single(tangent: Option<Term>) -> Result<Vec<Tangent>> {
    Ok(vec![tangent.map(Term::get).transpose()?])
}

/// The tangents of an op that must be linear in the inputs that have one.
pub fn of_linear(op: &Op, xs: &[Expr], ts: &[Tangent]) -> Result<Vec<Tangent>> {
    use Binary::{Div, GuardedDiv, GuardedMul, Mul};
    match (op, ts) {
        (Op::Binary(Mul | GuardedMul | Div | GuardedDiv) | Op::Dot(_) | Op::Conv(_), [Some(_), None]) => {
            substitute(op, xs, ts, 0..1)
        }
        (
            Op::Binary(Mul | GuardedMul)
            | Op::Dot(_)
            | Op::Conv(_)
            | Op::Linalg(Linalg::TriangularSolve { .. }),
            [None, Some(_)],
        ) => substitute(op, xs, ts, 1..2),
        (Op::Binary(Binary::Add | Binary::Sub) | Op::Barrier, _) => tangents(op, xs, &xs[..1], ts),
        _ => match linear_inputs(op, xs.len()) {
            Some(positions) if ts[..positions.start].iter().all(Option::is_none) => {
                substitute(op, xs, ts, positions)
            }
            _ => Err(not_linear(op)),
        },
    }
}

/// Whether the op's rule has steps that a narrow float would round, or could not hold.
fn needs_width(op: &Op) -> bool {
    match op {
        Op::Unary(op) => !matches!(op, Unary::Abs | Unary::Exp | Unary::Log),
        Op::Binary(op) => !matches!(op, Binary::Add | Binary::Sub | Binary::Mul | Binary::Max | Binary::Min),
        op => matches!(op, Op::Reduce { .. } | Op::Scatter { .. }),
    }
}

/// [`tangents`] of an op with one narrow result, computed in float32 and rounded once.
fn in_float32(op: &Op, xs: &[Expr], y: &Expr, ts: &[Tangent]) -> Result<Vec<Tangent>> {
    let widen = |x: &Expr| match x.dtype().is_narrow_float() {
        true => ops::cast(x, DType::F32, x.ty().weak),
        false => Ok(x.clone()),
    };
    let xs = xs.iter().map(widen).collect::<Result<Vec<_>>>()?;
    let ts = ts.iter().map(|t| t.as_ref().map(widen).transpose()).collect::<Result<Vec<_>>>()?;
    // A slope may need digits that the narrow result has lost. A maximum loses none.
    let wide = if op.is_elementwise() { Expr::apply(op.clone(), xs.iter().cloned())? } else { widen(y)? };
    single(tangents(op, &xs, &[wide], &ts)?.remove(0).map(|t| term(&t).cast(y.ty())))
}

/// The tangents of the results `ys`, of which some must be [`differentiable`]. Some input has a tangent.
pub fn tangents(op: &Op, xs: &[Expr], ys: &[Expr], ts: &[Tangent]) -> Result<Vec<Tangent>> {
    if let Some(positions) = linear_inputs(op, xs.len()) {
        return substitute(op, xs, ts, positions);
    }
    if needs_width(op) && ys[0].dtype().is_narrow_float() {
        return in_float32(op, xs, &ys[0], ts);
    }
    let (x, y) = (|i: usize| term(&xs[i]), term(&ys[0]));
    let t = |i: usize| ts[i].as_ref().map(term);
    let moved = |positions: Term, axis: usize| -> Result<Vec<Tangent>> {
        ts.iter()
            .map(|t| t.as_ref().map(|t| term(t).take_along(axis, &positions).get()).transpose())
            .collect()
    };
    match op {
        Op::Unary(op) => single(t(0).and_then(|t| elementwise::unary(*op, &x(0), &y, t))),
        Op::Binary(op) => single(elementwise::binary(*op, &x(0), &x(1), &y, t(0), t(1))?),
        Op::Fma => {
            let product = sum(t(0).map(|t| t * x(1)), t(1).map(|t| t * x(0)));
            single(sum(product, t(2)))
        }
        Op::Dot(_) | Op::Conv(_) => single(sum(
            t(0).map(|t| t.apply(op.clone(), &[x(1)])),
            t(1).map(|t| x(0).apply(op.clone(), &[t])),
        )),
        Op::Reduce { monoid, axes } => selection::reduce(*monoid, axes, xs, &y, ts),
        Op::Cumulative { monoid, axis, reverse } => {
            selection::cumulative(*monoid, *axis, *reverse, xs, &y, ts)
        }
        Op::ReduceWindow { monoid, size, window } => selection::window(*monoid, size, window, xs, &y, ts),
        Op::Scatter { indexing, combine } => {
            let product = *combine == Some(Monoid::Prod);
            let rule = if product { selection::scatter_product } else { selection::scatter_extreme };
            single(rule(indexing, &terms(xs), &y, t(0), t(1)))
        }
        Op::Sort { axis, keys } => {
            let positions = x(0).positions(*axis).get()?;
            let sorted = Expr::apply_all(op.clone(), [&xs[..*keys], &[positions]].concat())?;
            moved(term(&sorted[*keys]), *axis)
        }
        Op::TopK(_) => Ok([moved(term(&ys[1]), y.rank() - 1)?, vec![None]].concat()),
        Op::Linalg(op) => linalg::tangents(*op, &terms(xs), &terms(ys), t(0), ts.get(1).and_then(|_| t(1))),
        Op::Barrier => {
            let held = Expr::apply_all(Op::Barrier, ts.iter().flatten().cloned())?;
            Ok(spread(&mut held.into_iter(), &present(ts)))
        }
        Op::Callback { .. } => fail!(
            Type,
            "cannot differentiate the callback at {}; wrap it in tenzr.custom_jvp or tenzr.custom_vjp, or pass its \
             arguments through plax.stop_gradient",
            y.loc()
        ),
        Op::Constant { .. }
        | Op::Iota { .. }
        | Op::Compare(_)
        | Op::Bitcast(_)
        | Op::ArgReduce { .. }
        | Op::SearchSorted { .. }
        | Op::Threefry
        | Op::Entropy(_)
        | Op::StopGradient
        | Op::Check(_) => Ok(vec![None; ys.len()]),
        Op::Select
        | Op::Convert { .. }
        | Op::Broadcast { .. }
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Reverse(_)
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Concat(_)
        | Op::DynamicSlice(_)
        | Op::DynamicUpdateSlice
        | Op::Gather(_)
        | Op::Fft { .. }
        | Op::Transposable { .. }
        | Op::AxisSum(_)
        | Op::Shard(_) => unreachable!("{} is linear", op.name()),
        Op::Cond(_)
        | Op::While { .. }
        | Op::Scan(_)
        | Op::Checkpoint(_)
        | Op::Custom { .. }
        | Op::Native { .. } => {
            unreachable!("each mode differentiates {} itself", op.name())
        }
    }
}
