//! A fused multiply-add from other ops, for narrow floats and for compilers that lack one.

use anyhow::Result;
use tenzr_ir::Comparison::{Ge, Gt, Lt, Ne};
use tenzr_ir::{Binary, DType, Op, Type, Unary};

use crate::expr::Expr;
use crate::transform::term::{Like, Term, term};

/// `a * b + c`, rounded once.
pub fn fma_without_instruction(xs: [&Expr; 3]) -> Result<Expr> {
    let ty = xs[0].ty();
    require!(
        ty.dtype.is_float() && xs.iter().all(|x| x.ty().matches(ty)),
        Type,
        "it needs floats of one type"
    );
    let [a, b, c] = xs.map(|x| term(x).cast(&Type::scalar(DType::F64)));
    // The product of two narrower floats is exact in float64.
    let rounded = if ty.dtype == DType::F64 { fma_float64(&a, &b, &c) } else { sum_to_odd(&(a * b), &c) };
    rounded.cast(ty).get()
}

fn bitcast(x: &Term, dtype: DType) -> Term {
    x.apply(Op::Bitcast(dtype), &[])
}

/// A sum and its rounding error (Knuth).
fn two_sum(a: &Term, b: &Term) -> (Term, Term) {
    let sum = a + b;
    let part = &sum - a;
    let error = (a - (&sum - &part)) + (b - &part);
    (sum, error)
}

/// A float64 sum that has its last bit set if it is inexact, so that rounding it again does no harm.
fn sum_to_odd(a: &Term, b: &Term) -> Term {
    let (sum, error) = two_sum(a, b);
    let bits = bitcast(&sum, DType::I64);
    let shrinks = bits.binary(Binary::Xor, bitcast(&error, DType::I64)).binary(Binary::Shr, 63);
    bitcast(&((bits + shrinks) | 1), DType::F64).when(&error.unary(Unary::Abs).is(Gt, 0.0), sum)
}

/// Boldo and Melquiond's method, on operands that are scaled so that no step leaves the normal range.
fn fma_float64(a: &Term, b: &Term, c: &Term) -> Term {
    let (size, power) = (|x: &Term| x.unary(Unary::Abs), |n: i32| 2f64.powi(n));
    let (plain, first) = (a * b, size(a).is(Ge, size(b)));
    let (large, small) = (a.when(&first, b), b.when(&first, a));
    let reach = size(&plain).binary(Binary::Max, size(c));
    let (high, low) =
        (size(&plain).is(Gt, power(900)) | size(&large).is(Gt, power(1000)), reach.is(Lt, power(-700)));
    let scale = power(-8).like(a).when(&size(&plain).is(Gt, power(900)), power(600).like(a).when(&low, 1.0));
    // A huge factor moves some of its size to the other, unless the whole sum is scaled down.
    let shift = power(-8).like(a).when(&high, 1.0);
    let (x, y) = (&large * &shift, small * (&scale / &shift));
    let z = c.when(&(size(c).is(Lt, power(-900)) & scale.is(Lt, 1.0)), c * &scale);

    let halves = |x: &Term| {
        let top = bitcast(&((bitcast(x, DType::I64) + (1 << 26)) & (-1 << 27)), DType::F64);
        (x - &top, top)
    };
    let ((x0, x1), (y0, y1), product) = (halves(&x), halves(&y), &x * &y);
    let rest = &x1 * &y1 - &product + &x1 * &y0 + &x0 * &y1 + x0 * y0;
    let (sum, error) = two_sum(&z, &product);
    let tail = sum_to_odd(&error, &rest);
    let nearest = &sum + &tail;
    // Scaling back rounds a subnormal result again. That errs only from a tie, which what was lost then breaks.
    let (result, lost) = (&nearest / &scale, two_sum(&sum, &tail).1);
    let excess = &nearest - &result * &scale;
    let is_wrong =
        low & size(&excess).equals(power(600 - 1075)) & (excess.unary(Unary::Sign) * lost).is(Gt, 0.0);
    let result = ((nearest + excess) / scale).when(&is_wrong, result);

    let is_finite = |x: &Term| x.unary(Unary::IsFinite);
    let special = c.when(&(is_finite(a) & is_finite(b) & !is_finite(c)), plain + c);
    // Adding zero would lose the sign of a product that underflows.
    let result = result.when(&c.is(Ne, 0.0), a * b);
    result.when(&(result.equals(&result) & a.is(Ne, 0.0) & b.is(Ne, 0.0)), special)
}
