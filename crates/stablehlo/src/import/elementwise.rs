//! Elementwise ops. Most are primitives as they stand; the rest take dtypes that the primitives do not.

use anyhow::Result;
use tenzr_ir::{Axes, Binary, Comparison, DType, Kind, Op, Scalar, Type, Unary};
use tenzr_trace::expr::{Expr, Exprs};
use tenzr_trace::ops::{self, general::producer};
use tenzr_trace::transform::term::{Like, Term, term};

use super::{Importer, Inst, bits, known, layout, rules};

pub fn cast(x: &Term, dtype: DType) -> Term {
    x.cast(&Type::scalar(dtype))
}

pub fn unary(op: Unary, x: &Expr) -> Result<Expr> {
    if op.accepts(x.dtype()) {
        return Expr::apply(Op::Unary(op), [x.clone()]);
    }
    let x = term(x);
    match (op, x.dtype().kind()) {
        (Unary::Real | Unary::Conj, Kind::Float) | (Unary::Abs, Kind::Unsigned) => x,
        (Unary::Imag, Kind::Float) => 0.0.like(&x),
        (Unary::Sign, Kind::Unsigned) => x.binary(Binary::Min, 1),
        (Unary::Logistic, Kind::Complex) => 1.0 / &((-x).unary(Unary::Exp) + 1.0),
        (Unary::Cbrt, Kind::Complex) => x.binary(Binary::Pow, 1.0 / 3.0),
        _ => x.unary(op),
    }
    .get()
}

pub fn binary(op: Binary, [a, b]: &[Expr; 2]) -> Result<Expr> {
    if let Some((op, x)) = spelled_out(op, a, b) {
        return Expr::apply(op, [x]);
    }
    // Vector units cannot divide integers, and JAX halves its ranges in this way.
    if (op, a.dtype().kind()) == (Binary::Div, Kind::Unsigned)
        && let Some(Scalar::Int(divisor)) = number(b).filter(|_| a.ty() == b.ty())
        && divisor.count_ones() == 1
    {
        return term(a).binary(Binary::Shr, i64::from(divisor.trailing_zeros())).get();
    }
    if op.accepts(a.dtype()) || a.ty() != b.ty() {
        return Expr::apply(Op::Binary(op), [a.clone(), b.clone()]);
    }
    let (a, b) = (term(a), term(b));
    match (op, a.dtype().kind()) {
        (Binary::Add, Kind::Bool) => a | b,
        (Binary::Mul, Kind::Bool) => a & b,
        (Binary::Max, Kind::Complex) => a.when(&lexicographic(Comparison::Ge, &a, &b), b),
        (Binary::Min, Kind::Complex) => a.when(&lexicographic(Comparison::Le, &a, &b), b),
        (Binary::Pow, Kind::Signed | Kind::Unsigned) => integer_power(a, &b),
        (Binary::Atan2, Kind::Complex) => {
            let i = a.then(|a| ops::full(a.ty(), Scalar::Complex(0.0, 1.0)));
            let turn = (&b + &i * &a) / (&a * &a + &b * &b).unary(Unary::Sqrt);
            -i * turn.unary(Unary::Log)
        }
        _ => a.binary(op, b),
    }
    .get()
}

/// The number that a literal holds, or a broadcast of one.
fn number(x: &Expr) -> Option<Scalar> {
    match producer(x)? {
        (Op::Broadcast { .. }, inputs) if inputs[0].rank() == 0 => number(&inputs[0]),
        (Op::Constant { value, .. }, _) if value.size() == 1 => Some(value.get(0)),
        (Op::Convert { dtype, .. }, inputs) => {
            let (Op::Constant { value, .. }, _) = producer(&inputs[0])? else { return None };
            let (whole, (least, greatest)) = (known::exact(&value)?, dtype.integer_range()?);
            (least..=greatest).contains(&whole).then_some(Scalar::Int(whole))
        }
        _ => None,
    }
}

fn operand_of(op: Unary, x: &Expr) -> Option<Expr> {
    producer(x).filter(|(own, _)| *own == Op::Unary(op)).map(|(_, mut inputs)| inputs.remove(0))
}

/// The one primitive, and its input, that a binary op ends a formula for.
fn spelled_out(op: Binary, a: &Expr, b: &Expr) -> Option<(Op, Expr)> {
    if !matches!(op, Binary::Div | Binary::Complex) || !a.dtype().is_float() || a.ty() != b.ty() {
        return None;
    }
    let is = |x: &Expr, value: f64| matches!(number(x), Some(Scalar::Float(own)) if own.to_bits() == value.to_bits());
    if op == Binary::Div {
        let (Op::Binary(Binary::Add), sum) = is(a, 1.0).then(|| producer(b))?? else { return None };
        let power = &sum[1 - sum.iter().position(|x| is(x, 1.0))?];
        return Some((Op::Unary(Unary::Logistic), operand_of(Unary::Neg, &operand_of(Unary::Exp, power)?)?));
    }
    if is(b, 0.0) && !a.dtype().is_narrow_float() {
        return Some((Op::Convert { dtype: a.dtype().complex(), weak: false }, a.clone()));
    }
    let (z, same) = (operand_of(Unary::Real, a)?, operand_of(Unary::Imag, &operand_of(Unary::Neg, b)?)?);
    (z.id() == same.id()).then_some((Op::Unary(Unary::Conj), z))
}

/// Wraps as multiplication does. A negative power rounds toward zero.
fn integer_power(base: Term, exponent: &Term) -> Term {
    let (one, signed) = (1.like(&base), base.dtype().kind() == Kind::Signed);
    let (mut result, mut square) = (one.clone(), base.clone());
    let (low, high) = ops::value_range(exponent);
    for bit in 0..=high.max(1).ilog2() {
        let is_clear = (exponent.binary(Binary::Shr, i64::from(bit)) & 1).equals(0);
        result = result.when(&is_clear, &result * &square);
        square = &square * &square;
    }
    if !signed || low >= 0 {
        return result;
    }
    let inverse = one.when(&(exponent & 1).equals(0), &base).when(&base.unary(Unary::Abs).equals(1), 0);
    inverse.when(&exponent.is(Comparison::Lt, 0), result)
}

/// Orders complex numbers by their real parts, and then by their imaginary parts.
fn lexicographic(op: Comparison, a: &Term, b: &Term) -> Term {
    let by = |part, op| a.unary(part).is(op, b.unary(part));
    by(Unary::Imag, op).when(&by(Unary::Real, Comparison::Eq), by(Unary::Real, op))
}

pub fn direction(inst: &Inst) -> Result<Comparison> {
    let name = inst.text("comparison_direction");
    let found = Comparison::ALL.iter().copied().find(|op| op.name().eq_ignore_ascii_case(name));
    found.ok_or_else(|| inst.unknown("comparison_direction"))
}

pub fn compare(inst: &Inst) -> Result<Expr> {
    let (op, [a, b]) = (direction(inst)?, inst.terms()?);
    if a.dtype().is_float() && a.dtype() == b.dtype() && inst.text("compare_type") == "TOTALORDER" {
        return bits::total_order(&a).is(op, bits::total_order(&b)).get();
    }
    if op.accepts(a.dtype()) { a.is(op, b) } else { lexicographic(op, &a, &b) }.get()
}

/// A scalar stands for an array of this shape.
fn spread(x: &Expr, shape: &[usize]) -> Result<Expr> {
    if x.rank() == 0 { ops::broadcast_in(x, shape, &[]) } else { Ok(x.clone()) }
}

pub fn select(inst: &Inst) -> Result<Expr> {
    let [predicate, a, b] = inst.operands()?;
    Expr::apply(Op::Select, [spread(predicate, a.shape())?, a.clone(), b.clone()])
}

pub fn clamp(inst: &Inst) -> Result<Expr> {
    let [low, x, high] = inst.operands()?;
    let raised = binary(Binary::Max, &[x.clone(), spread(low, x.shape())?])?;
    binary(Binary::Min, &[raised, spread(high, x.shape())?])
}

pub fn convert(inst: &Inst) -> Result<Expr> {
    let ([x], dtype) = (inst.terms()?, inst.dtype(0)?);
    // A product of narrow floats accumulates in float32 by itself.
    if dtype.is_narrow_float()
        && x.dtype() == DType::F32
        && let Some((op @ (Op::Dot(_) | Op::Conv(_)), inputs)) = producer(&x)
        && let Some(narrow) = inputs.iter().map(|wide| widened_from(dtype, wide)).collect::<Option<Exprs>>()
    {
        return Expr::apply(op, narrow);
    }
    cast(&if dtype == DType::Bool { x.real() } else { x }, dtype).get()
}

fn widened_from(dtype: DType, x: &Expr) -> Option<Expr> {
    let (Op::Convert { .. }, mut inputs) = producer(x)? else { return None };
    inputs.pop().filter(|narrow| narrow.dtype() == dtype)
}

/// Ties go away from zero.
pub fn round_away(inst: &Inst) -> Result<Expr> {
    let [x] = inst.terms()?;
    let wide = cast(&x, x.dtype().wide());
    let size = wide.unary(Unary::Abs);
    let below = size.unary(Unary::Floor);
    let rounded = (&below + 1.0).when(&(size - &below).is(Comparison::Ge, 0.5), below);
    cast(&(wide.unary(Unary::Sign) * rounded), x.dtype()).get()
}

impl<'a> Importer<'a> {
    /// CHLO's `broadcast_` ops: as NumPy broadcasts, unless `broadcast_dimensions` places the operand of lower rank.
    pub fn broadcasting(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let name =
            inst.op.name.strip_prefix("chlo.broadcast_").filter(|name| !name.starts_with("broadcast_"));
        let Some(rule) = name.and_then(|name| rules::stablehlo(name).or_else(|| rules::chlo(name))) else {
            fail!(NotImplemented, "this operation is not supported")
        };
        let (rank, places) =
            (inst.inputs.iter().map(Expr::rank).max().unwrap_or(0), inst.sizes("broadcast_dimensions")?);
        let lift = |x: &Expr| {
            let axes: Axes = if x.rank() < rank && !places.is_empty() {
                places.clone()
            } else {
                (rank - x.rank()..rank).collect()
            };
            let size =
                |axis| axes.iter().zip(x.shape()).find(|(own, _)| **own == axis).map_or(1, |(_, n)| *n);
            layout::place(x, &(0..rank).map(size).collect::<Axes>(), &axes)
        };
        let lifted = inst.inputs.iter().map(lift).collect::<Result<Exprs>>()?;
        let shape =
            ops::broadcast_shapes("the operands", &lifted.iter().map(Expr::shape).collect::<Vec<_>>())?;
        let inputs = lifted.iter().map(|x| ops::broadcast_to(x, &shape)).collect::<Result<_>>()?;
        rule.record(self, &Inst { op: inst.op, inputs, results: inst.results.clone() })
    }
}
