//! The error function, its complement and its inverse.

use std::f64::consts::LN_2;

use super::coefficients::{ERF_FAR, ERF_INV_FAR, ERF_INV_NEAR, ERF_NEAR, ERFC};
use super::exponential::{exp_reduced, log_plus, product, reduce};
use super::{Real, either, polynomial, rounder};

#[inline(always)]
pub fn erf<R: Real>(x: R) -> R {
    let (a, one) = (x.abs(), R::of(1.0));
    let near = polynomial(a * a, ERF_NEAR).fma(a, a);
    let log2_erfc = polynomial(a.at_most(either(4.0, 6.0)) - one, ERF_FAR);
    let n = (log2_erfc + rounder()) - rounder();
    let far = one - exp_reduced((log2_erfc - n) * R::of(LN_2)).scale(n);
    R::select(a.below(one), near, far).copysign(x)
}

#[inline(always)]
pub fn erfc<R: Real>(x: R) -> R {
    let (a, two) = (x.abs().at_most(either(10.1, 27.3)), R::of(2.0));
    let inverse = R::of(1.0) / (a + two);
    let scaled = polynomial(a.fma(inverse, R::of(-0.5)), ERFC) * inverse;
    let (square, square_low) = product(a, a);
    let (r, n) = reduce(-square);
    let tail = (exp_reduced(r - square_low) * scaled).scale(n);
    let tail = R::select(a.below(either(2e-8, 4e-17)), R::of(1.0), tail);
    R::select(x.has_sign(), two - tail, tail)
}

#[inline(always)]
fn erf_inv_parts<R: Real>(x: R) -> [R; 3] {
    let one = R::of(1.0);
    // In f32, XLA rounds the square. That costs accuracy near one, but random normals then agree with JAX's.
    let room = if R::DOUBLE { (-x).fma(x, one) } else { one - x * x };
    let w = -log_plus(room, None);
    [room, w, polynomial(w - R::of(3.125), ERF_INV_NEAR)]
}

/// [`erf_inv`] for half the work, and where that is not right: within a thousandth of one, and beyond.
#[inline(always)]
pub fn erf_inv_near<R: Real>(x: R) -> (R, R::Mask) {
    (x * erf_inv_parts(x)[2], !x.abs().below(R::of(0.999)))
}

#[inline(always)]
pub fn erf_inv<R: Real>(x: R) -> R {
    let [room, w, near] = erf_inv_parts(x);
    let far = polynomial(w.sqrt() - either(3.25, 4.25), ERF_INV_FAR);
    let edge = R::select(room.equals(R::of(0.0)), R::of(f64::INFINITY), R::of(f64::NAN));
    x * R::select(R::of(0.0).below(room), R::select(w.below(R::of(6.25)), near, far), edge)
}
