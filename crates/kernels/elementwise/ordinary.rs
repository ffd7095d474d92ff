//! Complex functions of numbers that are far from overflow and from the special values, as formulas that vectorise.
//!
//! Each gives its result, and whether the number is one for which that is right.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::{Complex, Complex64 as C};
use tenzr_simd::math;
use tenzr_simd::vectorized;

const BLOCK: usize = 32;

/// Applies `formula` to each number, and `exact` to those for which that is not right.
#[inline(always)]
pub fn apply<T: Pod + Into<f64>>(
    inputs: &[&[u8]],
    out: &mut [u8],
    narrow: impl Fn(C) -> Complex<T>,
    formula: impl Fn(f64, f64) -> (f64, f64, bool),
    exact: impl Fn(C) -> C,
) {
    let (input, out) = (cast_slice::<u8, Complex<T>>(inputs[0]), cast_slice_mut::<u8, Complex<T>>(out));
    vectorized(
        #[inline(always)]
        || {
            let (mut re, mut im, mut is_right) = ([0.0; BLOCK], [0.0; BLOCK], [0u64; BLOCK]);
            for (input, out) in input.chunks(BLOCK).zip(out.chunks_mut(BLOCK)) {
                for (i, z) in input.iter().enumerate() {
                    let result = formula(z.re.into(), z.im.into());
                    (re[i], im[i], is_right[i]) = (result.0, result.1, result.2.into());
                }
                for (out, (&re, &im)) in out.iter_mut().zip(re.iter().zip(&im)) {
                    *out = narrow(C::new(re, im));
                }
                if is_right[..input.len()].iter().fold(1, |all, is_right| all & is_right) == 0 {
                    for ((z, out), _) in
                        input.iter().zip(out).zip(is_right).filter(|(_, is_right)| *is_right == 0)
                    {
                        *out = narrow(exact(C::new(z.re.into(), z.im.into())));
                    }
                }
            }
        },
    )
}

/// Whether the squares of the parts neither overflow nor both vanish.
#[inline(always)]
fn is_moderate(x: f64, y: f64) -> bool {
    let size = x.abs() + y.abs();
    (size > 1e-100) & (size < 1e100)
}

/// Whether the square of `exp(x)` is finite, and `y` is an angle that the formulas take.
#[inline(always)]
fn is_near(x: f64, y: f64) -> bool {
    (x.abs() < 300.0) & (y.abs() < 1e6)
}

#[inline(always)]
pub fn sqrt(x: f64, y: f64) -> (f64, f64, bool) {
    let large = (0.5 * (x.abs() + x.mul_add(x, y * y).sqrt())).sqrt();
    let small = y.abs() / (large + large);
    let (re, im) = if x > 0.0 {
        (large, small)
    } else if x == 0.0 {
        (large, large)
    } else {
        (small, large)
    };
    (re, im.copysign(y), is_moderate(x, y))
}

#[inline(always)]
pub fn log(x: f64, y: f64) -> (f64, f64, bool) {
    // Near the unit circle, what the square of the magnitude loses to rounding is much of the result.
    let (first, second) = (x * x, y * y);
    let (square, (large, small)) =
        (first + second, if first > second { (first, second) } else { (second, first) });
    let lost = ((large - square) + small) + (x.mul_add(x, -first) + y.mul_add(y, -second));
    let is_right = is_moderate(x, y) & ((square - 1.0).abs() > 1e-14);
    (0.5 * (math::log(square) + lost / square), math::atan2(y, x), is_right)
}

#[inline(always)]
pub fn exp(x: f64, y: f64) -> (f64, f64, bool) {
    (math::exp(x) * math::cos(y), math::exp(x) * math::sin(y), is_near(x, y))
}

#[inline(always)]
pub fn sinh(x: f64, y: f64) -> (f64, f64, bool) {
    (math::sinh(x) * math::cos(y), math::cosh(x) * math::sin(y), is_near(x, y))
}

#[inline(always)]
pub fn cosh(x: f64, y: f64) -> (f64, f64, bool) {
    (math::cosh(x) * math::cos(y), math::sinh(x) * math::sin(y), is_near(x, y))
}

#[inline(always)]
pub fn tanh(x: f64, y: f64) -> (f64, f64, bool) {
    let (rise, run) = (math::sinh(x), math::cos(y));
    let scale = rise.mul_add(rise, run * run);
    // Far out, the real part must be exactly one.
    (rise * math::cosh(x) / scale, math::sin(y) * run / scale, is_near(x, y) & (x.abs() < 10.0))
}

#[inline(always)]
pub fn sin(x: f64, y: f64) -> (f64, f64, bool) {
    let (im, re, is_right) = sinh(y, x);
    (re, im, is_right)
}

#[inline(always)]
pub fn cos(x: f64, y: f64) -> (f64, f64, bool) {
    cosh(-y, x)
}

#[inline(always)]
pub fn tan(x: f64, y: f64) -> (f64, f64, bool) {
    let (im, re, is_right) = tanh(y, x);
    (re, im, is_right)
}
