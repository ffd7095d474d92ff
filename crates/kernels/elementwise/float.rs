//! The routines for f32 and f64.

use bytemuck::{cast_slice, cast_slice_mut};
use tenzr_simd::math::{self, Real};
use tenzr_simd::vectorized;

use crate::{Func, Routine, gamma};

/// Lists, once, the functions that are formulas over [`Real`].
macro_rules! formulas {
    ($($one:ident $unary:path),+; $($two:ident $binary:path),+) => {
        /// Applies `func`, if it is a formula over [`Real`]. A unary one ignores `y`.
        /// `Sin`, `Cos` and `Tan` are wrong where [`math::is_far_angle`].
        pub fn formula<R: Real>(func: Func, x: R, y: R) -> Option<R> {
            match func {
                $(Func::$one => Some($unary(x)),)+
                $(Func::$two => Some($binary(x, y)),)+
                _ => None,
            }
        }

        fn by_formula<R: Real + bytemuck::Pod>(func: Func) -> Option<Routine> {
            match func {
                $(Func::$one => Some(simd!(|x: R| $unary(x))),)+
                $(Func::$two => Some(simd!(|x, y: R| $binary(x, y))),)+
                _ => None,
            }
        }
    };
}

formulas! {
    Neg R::neg, Abs R::abs, Sign math::sign, Floor R::floor, Sqrt R::sqrt, Rsqrt math::rsqrt, Cbrt math::cbrt,
    Exp math::exp, Expm1 math::expm1, Log math::log, Log1p math::log1p, Logistic math::logistic,
    Sin math::sin, Cos math::cos, Tan math::tan, Asin math::asin, Acos math::acos, Atan math::atan,
    Sinh math::sinh, Cosh math::cosh, Tanh math::tanh, Asinh math::asinh, Acosh math::acosh, Atanh math::atanh,
    Erf math::erf, Erfc math::erfc, ErfInv math::erf_inv, Lgamma math::lgamma, Digamma math::digamma;
    Add R::add, Sub R::sub, Mul R::mul, Div R::div, Pow math::pow, Atan2 math::atan2
}

/// Runs the formula for an angle's function, and then redoes the angles that are too large for it: with the formula
/// for f64, `wide`, where that reaches, and else with `exact`.
fn angular<R: Real<Mask = bool> + bytemuck::Pod + Into<f64>>(
    func: Func,
    wide: impl Fn(f64) -> f64,
    exact: fn(R) -> R,
    inputs: &[&[u8]],
    out: &mut [u8],
) {
    by_formula::<R>(func).expect("the function has a formula")(inputs, out);
    let (angles, out): (&[R], &mut [R]) = (cast_slice(inputs[0]), cast_slice_mut(out));
    let is_beyond = |x: R| math::is_far_angle::<f64>(x.into());
    let any_beyond = vectorized(
        #[inline(always)]
        || {
            if !angles.iter().fold(false, |any, &x| any | math::is_far_angle(x)) {
                return false;
            }
            if !R::DOUBLE {
                for (y, &x) in out.iter_mut().zip(angles) {
                    *y = R::select(math::is_far_angle(x), R::of(wide(x.into())), *y);
                }
            }
            angles.iter().fold(false, |any, &x| any | is_beyond(x))
        },
    );
    if any_beyond {
        out.iter_mut().zip(angles).filter(|(_, x)| is_beyond(**x)).for_each(|(y, &x)| *y = exact(x));
    }
}

fn fma<R: Real + bytemuck::Pod>(inputs: &[&[u8]], out: &mut [u8]) {
    let out: &mut [R] = cast_slice_mut(out);
    let [a, b, c]: [&[R]; 3] = [0, 1, 2].map(|i| cast_slice(inputs[i]));
    vectorized(
        #[inline(always)]
        || {
            for (((out, &a), &b), &c) in out.iter_mut().zip(a).zip(b).zip(c) {
                *out = a.fma(b, c);
            }
        },
    )
}

/// C's `fmod`, and whether the quotient is small enough for that result to be right.
#[inline(always)]
pub fn remainder<R: Real>(x: R, y: R) -> (R, R::Mask) {
    let (a, b) = (x.abs(), y.abs());
    // The rounded quotient is at most one too large, and either way the difference is exact.
    let quotient = (a / b).floor();
    let rest = (-quotient).fma(b, a);
    let exact = quotient.below(R::of(if R::DOUBLE { 4e15 } else { 8e6 })) & math::is_finite(b);
    (R::select(rest.below(R::of(0.0)), rest + b, rest).copysign(x), exact)
}

/// `max` and `min` that keep NaNs, and order the zeros.
pub trait Extremes {
    fn greater(self, other: Self) -> Self;
    fn lesser(self, other: Self) -> Self;
}

macro_rules! table {
    ($name:ident, $ty:ident) => {
        impl Extremes for $ty {
            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                // The two differ only for unordered values, or for zeros of both signs.
                let bits = self.at_least(other).to_bits() & other.at_least(self).to_bits();
                if self.is_nan() | other.is_nan() { Self::NAN } else { Self::from_bits(bits) }
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                let bits = self.at_most(other).to_bits() | other.at_most(self).to_bits();
                if self.is_nan() | other.is_nan() { Self::NAN } else { Self::from_bits(bits) }
            }
        }

        pub fn $name(func: Func) -> Option<Routine> {
            Some(match func {
                Func::Sin => |inputs, out| angular(Func::Sin, math::sin, $ty::sin, inputs, out),
                Func::Cos => |inputs, out| angular(Func::Cos, math::cos, $ty::cos, inputs, out),
                Func::Tan => |inputs, out| angular(Func::Tan, math::tan, $ty::tan, inputs, out),
                Func::Ceil => simd!(|x: $ty| x.ceil()),
                Func::Round => simd!(|x: $ty| x.round_ties_even()),
                Func::IsFinite => simd!(|x: $ty| u8::from(math::is_finite(x))),
                Func::Max => simd!(|x, y: $ty| x.greater(y)),
                Func::Min => simd!(|x, y: $ty| x.lesser(y)),
                Func::LogisticSlope => simd!(|x: $ty| {
                    let small = math::exp(-x.abs());
                    small / ((small + 1.0) * (small + 1.0))
                }),
                Func::GuardedMul => simd!(|x, y: $ty| if x == 0.0 { 0.0 } else { x * y }),
                Func::GuardedDiv => simd!(|x, y: $ty| if x == 0.0 { 0.0 } else { x / y }),
                Func::Rem => |inputs, out| {
                    simd!(|x, y: $ty| match remainder(x, y) {
                        (rest, true) => rest,
                        (_, false) => $ty::NAN,
                    })(inputs, out);
                    let pairs = cast_slice::<u8, $ty>(inputs[0]).iter().zip(cast_slice::<u8, $ty>(inputs[1]));
                    let unsettled = cast_slice_mut::<u8, $ty>(out)
                        .iter_mut()
                        .zip(pairs)
                        .filter(|(rest, _)| rest.is_nan());
                    unsettled.for_each(|(rest, (x, y))| *rest = x % y);
                },
                Func::Fma => fma::<$ty>,
                Func::NextAfter => simd!(|x, y: $ty| {
                    let step = if (x < y) == (x > 0.0) { 1 } else { !0 };
                    let next = $ty::from_bits(x.to_bits().wrapping_add(step));
                    let next = if x == 0.0 { $ty::from_bits(1).copysign(y) } else { next };
                    if x.is_nan() | y.is_nan() {
                        x + y
                    } else if x == y {
                        y
                    } else {
                        next
                    }
                }),
                Func::Polygamma => scalar!(|n, x: $ty| gamma::polygamma(n.into(), x.into()) as $ty),
                Func::Complex => scalar!(|re, im: $ty| [re, im]),
                _ => match by_formula::<$ty>(func) {
                    Some(routine) => routine,
                    None => comparisons!(func, $ty),
                },
            })
        }
    };
}

table!(single, f32);
table!(double, f64);
