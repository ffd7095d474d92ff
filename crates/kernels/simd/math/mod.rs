//! Math functions without branches or tables, so that loops over them vectorise.
//!
//! They are written once, over [`Real`], for slice routines and generated code alike. Special values follow C99,
//! and subnormals are kept. The error bounds are in docs/numerics.md.

mod circular;
mod coefficients;
mod exponential;
mod gamma;
mod gaussian;
mod real;

pub use circular::{acos, asin, atan, atan2, cos, is_far_angle, sin, tan};
pub use exponential::{acosh, asinh, atanh, cbrt, cosh, exp, expm1, log, log1p, logistic, pow, sinh, tanh};
pub use gamma::{digamma, lgamma};
pub use gaussian::{erf, erf_inv, erf_inv_near, erfc};
pub use real::Real;

/// A constant that differs between f32 and f64.
#[inline(always)]
fn either<R: Real>(single: f64, double: f64) -> R {
    R::of(if R::DOUBLE { double } else { single })
}

/// What rounding `value` to `R` leaves out, given what rounding to f64 did.
#[inline(always)]
fn remainder<R: Real>(value: f64, beyond: f64) -> R {
    either(value - f64::from(value as f32), beyond)
}

/// Adding this rounds a small number to a whole one, which then shows in the sum's low bits.
#[inline(always)]
fn rounder<R: Real>() -> R {
    either(12_582_912.0, 6_755_399_441_055_744.0)
}

#[inline(always)]
fn polynomial<R: Real>(x: R, tables: [&[f64]; 2]) -> R {
    let table = tables[usize::from(R::DOUBLE)];
    let mut sum = R::of(table[table.len() - 1]);
    for &coefficient in table[..table.len() - 1].iter().rev() {
        sum = sum.fma(x, R::of(coefficient));
    }
    sum
}

/// `1 / sqrt(x)`.
#[inline(always)]
pub fn rsqrt<R: Real>(x: R) -> R {
    R::of(1.0) / x.sqrt()
}

/// One with the sign of `x`; zeros and NaNs stay as they are.
#[inline(always)]
pub fn sign<R: Real>(x: R) -> R {
    R::select(R::of(0.0).below(x.abs()), R::of(1.0).copysign(x), x)
}

#[inline(always)]
pub fn is_finite<R: Real>(x: R) -> R::Mask {
    x.abs().below(R::of(f64::INFINITY))
}
