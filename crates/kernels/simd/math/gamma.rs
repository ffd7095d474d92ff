//! The logarithm of the gamma function, and its derivative.

use std::f64::consts::PI;

use super::coefficients::{DIGAMMA_FAR, DIGAMMA_NEAR, LGAMMA_FAR, LGAMMA_NEAR};
use super::exponential::log_plus;
use super::{Real, polynomial, sin, tan};

/// Where an argument lies. One below `-1/2` is reflected, and one below `3.5` is taken in steps of one to near 2.
struct Place<R: Real> {
    is_reflected: R::Mask,
    z: R,
    /// `z` less the nearest whole number.
    offset: R,
    is_near: R::Mask,
    /// Whether the steps go up, and whether they are two.
    rises: R::Mask,
    is_double: R::Mask,
    /// Whether there is none.
    stays: R::Mask,
    /// The product of what the steps pass, or `z` if it is not near.
    passed: R,
}

#[inline(always)]
fn place<R: Real>(x: R) -> Place<R> {
    let (one, half) = (R::of(1.0), R::of(0.5));
    let is_reflected = x.below(-half);
    let z = R::select(is_reflected, -x, x);
    let fraction = z.abs() - z.abs().floor();
    let offset = R::select(half.below(fraction), fraction - one, fraction).flip(z);
    let whole = z - offset;
    let (is_near, rises, is_double) = (whole.below(R::of(4.0)), whole.below(R::of(2.0)), whole.below(one));
    let passed = R::select(is_double, z * (z + one), R::select(is_near & !rises, z - one, z));
    Place { is_reflected, z, offset, is_near, rises, is_double, stays: whole.equals(R::of(2.0)), passed }
}

#[inline(always)]
pub fn lgamma<R: Real>(x: R) -> R {
    /// Half the logarithm of two pi, less a half.
    const STIRLING: f64 = 0.418_938_533_204_672_7;
    let Place { is_reflected, z, offset, is_near, rises, stays, passed, .. } = place(x);
    let (log, inverse) = (log_plus(passed, None), R::of(1.0) / z);
    let steps = R::select(stays, R::of(0.0), R::select(rises, -log, log));
    let near = polynomial(offset, LGAMMA_NEAR).fma(offset, steps);
    let rest = polynomial(inverse * inverse, LGAMMA_FAR).fma(inverse, R::of(STIRLING));
    let direct = R::select(is_near, near, (z - R::of(0.5)).fma(log - R::of(1.0), rest));
    let turn = sin(offset * R::of(PI)) * R::of(1.0 / PI);
    // The largest numbers are all poles, and an infinity has no offset.
    let is_pole = !R::of(0.0).below(offset.abs());
    let reflected = R::select(is_pole, R::of(f64::INFINITY), -log_plus(turn * z, None) - direct);
    R::select(is_reflected, reflected, direct)
}

#[inline(always)]
pub fn digamma<R: Real>(x: R) -> R {
    let (Place { is_reflected, z, offset, is_near, rises, is_double, stays, passed }, one) =
        (place(x), R::of(1.0));
    let inverse = R::select(is_double, z + z + one, one) / passed;
    let near =
        polynomial(offset, DIGAMMA_NEAR) + R::select(stays, R::of(0.0), R::select(rises, -inverse, inverse));
    let rest = polynomial(inverse * inverse, DIGAMMA_FAR).fma(inverse, R::of(-0.5));
    let direct = R::select(is_near, near, rest.fma(inverse, log_plus(z, None)));
    let reflected = direct + (one / z + R::of(PI) / tan(offset * R::of(PI)));
    R::select(is_reflected, R::select(offset.equals(R::of(0.0)), R::of(f64::NAN), reflected), direct)
}
