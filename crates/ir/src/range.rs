//! Bounds on integers and booleans, which show that an index is in range and needs no check.

use crate::{Binary, Comparison, DType, Monoid, Op, Scalar, Tensor, Type, Unary};

/// The least and the greatest of some integers.
pub type Range = (i128, i128);

/// Larger arrays are read for their bounds only if a vector routine can do it.
const SCANNED_ELEMENTS: usize = 1024;

/// The bounds that the dtype alone gives. Those of an inexact one mean nothing.
pub fn whole(dtype: DType) -> Range {
    dtype.integer_range().unwrap_or((0, 1))
}

/// The bounds if the dtype holds them. Past it a value has wrapped, and could be anything.
pub fn within(range: Option<Range>, dtype: DType) -> Range {
    let whole = whole(dtype);
    range.filter(|range| whole.0 <= range.0 && range.1 <= whole.1).unwrap_or(whole)
}

pub fn exactly(value: Scalar) -> Option<Range> {
    match value {
        Scalar::Bool(b) => Some((b.into(), b.into())),
        Scalar::Int(i) => Some((i, i)),
        Scalar::Float(_) | Scalar::Complex(..) => None,
    }
}

/// The bounds of known values, if they are quick to find.
pub fn of_values(values: &Tensor) -> Option<Range> {
    match values.dtype() {
        DType::I32 | DType::I64 if values.size() > 16 && values.is_dense() => {
            let (low, high) = tenzr_arrange::index_range(values.bytes(), values.dtype().size());
            Some((low.into(), high.into()))
        }
        _ if values.size() <= SCANNED_ELEMENTS => {
            (0..values.size()).filter_map(|i| exactly(values.get(i))).reduce(union)
        }
        _ => None,
    }
}

/// The bounds of an op's result number `result`, of this dtype. `range` is asked only for the inputs that matter.
pub fn of_result(
    op: &Op,
    result: usize,
    dtype: DType,
    inputs: &[&Type],
    mut range: impl FnMut(usize) -> Range,
) -> Range {
    let mut of = |i: usize| (!inputs[i].dtype.is_inexact()).then(|| range(i));
    let below = |n: usize| Some((0, (n as i128 - 1).max(0)));
    let boolean = dtype == DType::Bool;
    let mut derive = || match op {
        _ if dtype.is_inexact() => None,
        Op::Constant { value, .. } => of_values(value),
        Op::Iota { shape, axis, .. } => below(shape[*axis]),
        Op::ArgReduce { axis, .. } => below(inputs[0].shape[*axis]),
        Op::TopK(_) if result == 1 => below(*inputs[0].shape.last()?),
        Op::SearchSorted { .. } => below(inputs[0].shape.last()? + 1),
        Op::Sort { .. } | Op::Barrier => of(result),
        // With no elements, a reduction gives its identity.
        Op::Reduce { monoid: Monoid::Max | Monoid::Min, .. } if inputs[0].size() > 0 => of(0),
        Op::Convert { .. } | Op::StopGradient | Op::Shard(_) => of(0),
        _ if op.is_selection() => of(0),
        Op::Concat(_) | Op::Pad(_) => (0..inputs.len()).filter_map(&mut of).reduce(union),
        Op::Select => Some(union(of(1)?, of(2)?)),
        Op::Compare(op) => Some(compared(*op, of(0)?, of(1)?)),
        Op::Unary(Unary::Not) if boolean => of(0).map(|(low, high)| (1 - high, 1 - low)),
        Op::Unary(Unary::Neg) => of(0).map(|(low, high)| (-high, -low)),
        Op::Binary(Binary::And) if boolean => combined(Binary::Min, of(0)?, of(1)?),
        Op::Binary(Binary::Or) if boolean => combined(Binary::Max, of(0)?, of(1)?),
        Op::Binary(op) => combined(*op, of(0)?, of(1)?),
        _ => None,
    };
    within(derive(), dtype)
}

fn union(a: Range, b: Range) -> Range {
    (a.0.min(b.0), a.1.max(b.1))
}

fn compared(op: Comparison, a: Range, b: Range) -> Range {
    let (always, ever) = match op {
        Comparison::Lt => (a.1 < b.0, a.0 < b.1),
        Comparison::Le => (a.1 <= b.0, a.0 <= b.1),
        Comparison::Eq => (a.0 == a.1 && a == b, a.0 <= b.1 && b.0 <= a.1),
        Comparison::Ne => (a.1 < b.0 || b.1 < a.0, a.0 != a.1 || a != b),
        Comparison::Gt => return compared(Comparison::Lt, b, a),
        Comparison::Ge => return compared(Comparison::Le, b, a),
    };
    (always.into(), ever.into())
}

/// Bounds on the result of an op, as if integers did not wrap.
fn combined(op: Binary, a: Range, b: Range) -> Option<Range> {
    Some(match op {
        Binary::Add => (a.0 + b.0, a.1 + b.1),
        Binary::Sub => (a.0 - b.1, a.1 - b.0),
        Binary::Mul => {
            let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| a.saturating_mul(b));
            (corners.into_iter().min()?, corners.into_iter().max()?)
        }
        Binary::Max => (a.0.max(b.0), a.1.max(b.1)),
        Binary::Min => (a.0.min(b.0), a.1.min(b.1)),
        Binary::Div if a.0 >= 0 && b.0 > 0 => (a.0 / b.1, a.1 / b.0),
        Binary::Rem if b.0 > 0 => (a.0.clamp(1 - b.1, 0), a.1.clamp(0, b.1 - 1)),
        Binary::And if b.0 >= 0 => (0, b.1),
        Binary::And | Binary::Shr if a.0 >= 0 => (0, a.1),
        _ => return None,
    })
}
