//! Functions of floats that are no primitives.

use std::f64::consts::{LOG2_E, PI};

use anyhow::Result;
use tenzr_ir::Comparison::{Le, Lt};
use tenzr_ir::{Binary, DType, Kind, Op, Unary};
use tenzr_trace::expr::Expr;
use tenzr_trace::ops::general;
use tenzr_trace::transform::term::{Like, Term, term};

use super::Inst;
use super::bits::as_integer;
use super::elementwise::cast;

/// Computes a function of real floats of one type in float64.
fn in_float64<const N: usize>(inst: &Inst, f: impl FnOnce([Term; N]) -> Term) -> Result<Expr> {
    let xs = inst.terms::<N>()?;
    let dtype = xs[0].dtype();
    require!(
        dtype.is_float() && xs.iter().all(|x| x.ty() == xs[0].ty()),
        Value,
        "it needs floats of one type"
    );
    cast(&f(xs.map(|x| cast(&x, DType::F64))), dtype).get()
}

pub fn exp2(inst: &Inst) -> Result<Expr> {
    let [x] = inst.terms()?;
    2.0.like(&x).binary(Binary::Pow, x).get()
}

/// Exact at powers of two.
pub fn log2(inst: &Inst) -> Result<Expr> {
    let [given] = inst.terms()?;
    let x = cast(&given, given.dtype().wide());
    let mut result = x.unary(Unary::Log) * LOG2_E;
    if let Some(format) = x.dtype().format().filter(|_| x.dtype().is_float()) {
        // Only a subnormal power of two has a bit in its mantissa, and that bit stands alone.
        let bits = as_integer(&x, Kind::Unsigned);
        let is_power = (&bits & (&bits - 1) & ((1 << format.mantissa_bits) - 1)).equals(0)
            & ((&bits & ((1 << format.mantissa_bits) - 1)).equals(0) | x.is(Lt, format.smallest_normal()));
        result = result.unary(Unary::Round).when(&is_power, &result);
    }
    cast(&result, given.dtype()).get()
}

pub fn fma(inst: &Inst) -> Result<Expr> {
    let [a, b, c] = inst.operands()?;
    if !a.dtype().is_narrow_float() {
        return Expr::apply(Op::Fma, [a, b, c].map(Expr::clone));
    }
    // Rounding works on bits, which have no derivative, so the float32 result carries that.
    let detached = |x: &Expr| term(x).apply(Op::StopGradient, &[]);
    let exact = term(&general::fma_without_instruction([a, b, c])?);
    let [a, b, c] = [a, b, c].map(|x| cast(&term(x), DType::F32));
    let near = a.apply(Op::Fma, &[b, c]).get()?;
    let zero = (detached(&near) - term(&near)).when(&term(&near).unary(Unary::IsFinite), 0.0);
    cast(&(cast(&detached(&exact.clone().get()?), DType::F32) - zero), exact.dtype()).get()
}

/// `exp(-|x|) I1(x)`, by its power series near zero and by its asymptotic series beyond.
pub fn bessel_i1e(inst: &Inst) -> Result<Expr> {
    const LIMIT: f64 = 20.0;
    in_float64(inst, |[x]| {
        let size = x.unary(Unary::Abs);
        let nested = |terms: u32, step: &Term, ratio: fn(f64) -> f64| {
            (1..=terms).rev().fold(1.0.like(step), |sum, k| sum * step * ratio(k.into()) + 1.0)
        };
        let (near, far) = (size.binary(Binary::Min, LIMIT), size.binary(Binary::Max, LIMIT));
        let series = nested(36, &(&near * &near), |k| 0.25 / (k * (k + 1.0))) * &near * 0.5;
        let tail = nested(26, &(1.0 / &far), |k| ((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k));
        let tail = tail * far.unary(Unary::Rsqrt) / (2.0 * PI).sqrt();
        x.unary(Unary::Sign) * (series * (-near).unary(Unary::Exp)).when(&size.is(Le, LIMIT), tail)
    })
}

/// Hurwitz's zeta function, by the Euler-Maclaurin formula.
pub fn zeta(inst: &Inst) -> Result<Expr> {
    const DIRECT: u32 = 16;
    /// The Bernoulli numbers of even index, from the second.
    const BERNOULLI: [f64; 9] = [
        1. / 6.,
        -1. / 30.,
        1. / 42.,
        -1. / 30.,
        5. / 66.,
        -691. / 2730.,
        7. / 6.,
        -3617. / 510.,
        43867. / 798.,
    ];
    in_float64(inst, |[s, q]| {
        let power = |k: u32| (&q + f64::from(k)).binary(Binary::Pow, -s.clone());
        let (a, last) = (&q + f64::from(DIRECT), power(DIRECT));
        let (mut tail, mut factor) = (&a / (&s - 1.0) + 0.5, &s / (&a * 2.0));
        for (bernoulli, k) in BERNOULLI.into_iter().zip((2..).step_by(2).map(f64::from)) {
            tail = tail + &factor * bernoulli;
            factor = factor * (&s + (k - 1.0)) * (&s + k) / (&a * &a * ((k + 1.0) * (k + 2.0)));
        }
        let sum =
            (0..DIRECT).rev().fold((&last * tail).unless(&last.equals(0.0), 0.0), |sum, k| sum + power(k));
        let is_whole = |x: &Term| x.equals(x.unary(Unary::Floor));
        let at_pole = f64::INFINITY.like(&s).when(&is_whole(&(&s * 0.5)), f64::NAN);
        sum.unless(&(q.is(Le, 0.0) & is_whole(&q)), at_pole)
            .unless(&(s.is(Lt, 1.0) | (q.is(Le, 0.0) & !is_whole(&s))), f64::NAN)
            .unless(&s.equals(1.0), f64::INFINITY)
    })
}
