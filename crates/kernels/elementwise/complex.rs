//! The routines for complex numbers. Past arithmetic they compute in doubles, with the C library for all that
//! [`ordinary`] has no formula for.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::{Complex, Complex64 as C};

use crate::{Func, Routine, ordinary};

// SAFETY: these are pure functions of C99. On x86-64 and AArch64, `double complex` is passed as a struct of two.
unsafe extern "C" {
    safe fn csqrt(z: C) -> C;
    safe fn cexp(z: C) -> C;
    safe fn clog(z: C) -> C;
    safe fn csin(z: C) -> C;
    safe fn ccos(z: C) -> C;
    safe fn ctan(z: C) -> C;
    safe fn casin(z: C) -> C;
    safe fn cacos(z: C) -> C;
    safe fn catan(z: C) -> C;
    safe fn csinh(z: C) -> C;
    safe fn ccosh(z: C) -> C;
    safe fn ctanh(z: C) -> C;
    safe fn casinh(z: C) -> C;
    safe fn cacosh(z: C) -> C;
    safe fn catanh(z: C) -> C;
    safe fn cpow(z: C, w: C) -> C;
}

/// Smith's division, which avoids needless overflow.
fn divide(a: C, b: C) -> C {
    if b == C::ZERO {
        C::new(a.re / 0.0, a.im / 0.0)
    } else if b.re.abs() >= b.im.abs() {
        let ratio = b.im / b.re;
        C::new(a.re + a.im * ratio, a.im - a.re * ratio) / (b.re + b.im * ratio)
    } else {
        let ratio = b.re / b.im;
        C::new(a.re * ratio + a.im, a.im * ratio - a.re) / (b.im + b.re * ratio)
    }
}

fn sign(z: C) -> C {
    match z.norm() {
        0.0 => z,
        _ if z.is_nan() => C::new(f64::NAN, f64::NAN),
        f64::INFINITY if z.is_finite() => z * 0.5 / (z * 0.5).norm(),
        f64::INFINITY if z.im.is_finite() => C::new(z.re.signum(), 0.0),
        f64::INFINITY if z.re.is_finite() => C::new(0.0, z.im.signum()),
        size => z / size,
    }
}

fn expm1(z: C) -> C {
    if z.re.abs() < 1.0 && z.im.is_finite() {
        let half = (z.im * 0.5).sin();
        // Adding zero makes `expm1(-0 + 0i)` a positive zero.
        C::new(z.re.exp_m1() * z.im.cos() - 2.0 * half * half + 0.0, z.re.exp() * z.im.sin())
    } else {
        cexp(z) - 1.0
    }
}

fn log1p(z: C) -> C {
    if z.re.abs() < 0.5 && z.im.abs() < 0.5 {
        C::new(0.5 * z.re.mul_add(2.0 + z.re, z.im * z.im).ln_1p(), z.im.atan2(1.0 + z.re))
    } else {
        clog(z + 1.0)
    }
}

/// As in NumPy, small whole powers are products.
fn is_product(w: C) -> bool {
    w.im == 0.0 && w.re.abs() < 100.0 && f64::from(w.re as i32) == w.re
}

fn pow(z: C, w: C) -> C {
    if w == C::ZERO {
        C::ONE
    } else if z == C::ZERO {
        if w.re > 0.0 { C::ZERO } else { C::new(f64::NAN, f64::NAN) }
    } else if is_product(w) {
        let power = z.powu(w.re.abs() as u32);
        if w.re < 0.0 { divide(C::ONE, power) } else { power }
    } else {
        cpow(z, w)
    }
}

/// Takes ordinary powers as `exp(w * log(z))`, a block at a time, and leaves the others to [`pow`].
fn powers<Z: Pod>(inputs: &[&[u8]], out: &mut [u8], widen: impl Fn(Z) -> C, narrow: impl Fn(C) -> Z) {
    const BLOCK: usize = 32;
    let [log, exp] = [Func::Log, Func::Exp].map(|func| double(func).expect("it is in the table"));
    let [bases, exponents] = [0, 1].map(|i| cast_slice::<u8, Z>(inputs[i]).chunks(BLOCK));
    for ((out, bases), exponents) in cast_slice_mut::<u8, Z>(out).chunks_mut(BLOCK).zip(bases).zip(exponents)
    {
        let pairs = || bases.iter().zip(exponents).map(|(&z, &w)| (widen(z), widen(w)));
        let [mut values, mut logs] = [[C::ZERO; BLOCK]; 2];
        let (values, logs) = (&mut values[..out.len()], &mut logs[..out.len()]);
        if !pairs().all(|(_, w)| is_product(w)) {
            values.iter_mut().zip(pairs()).for_each(|(value, (z, _))| *value = z);
            log(&[cast_slice(values)], cast_slice_mut(logs));
            logs.iter_mut().zip(pairs()).for_each(|(log, (_, w))| *log *= w);
            exp(&[cast_slice(logs)], cast_slice_mut(values));
        }
        for (i, (out, (z, w))) in out.iter_mut().zip(pairs()).enumerate() {
            *out = narrow(if logs[i].is_finite() && !is_product(w) { values[i] } else { pow(z, w) });
        }
    }
}

macro_rules! table {
    ($name:ident, $part:ident, $($func:ident $function:ident),+; $($quick:ident $formula:ident $exact:ident),+) => {
        pub fn $name(func: Func) -> Option<Routine> {
            type Z = Complex<$part>;
            fn widen(z: Z) -> C {
                C::new(z.re.into(), z.im.into())
            }
            fn narrow(z: C) -> Z {
                Z::new(z.re as $part, z.im as $part)
            }
            Some(match func {
                Func::Neg | Func::Add | Func::Sub => return crate::float::$name(func),
                Func::Mul => simd!(|z, w: Z| z * w),
                Func::Div => scalar!(|z, w: Z| narrow(divide(widen(z), widen(w)))),
                Func::GuardedMul => simd!(|z, w: Z| if z == Z::ZERO { Z::ZERO } else { z * w }),
                Func::GuardedDiv => {
                    scalar!(|z, w: Z| if z == Z::ZERO { Z::ZERO } else { narrow(divide(widen(z), widen(w))) })
                }
                Func::Pow => |inputs, out| powers(inputs, out, widen, narrow),
                Func::Eq => scalar!(|z, w: Z| u8::from(z == w)),
                Func::Ne => scalar!(|z, w: Z| u8::from(z != w)),
                Func::Abs => scalar!(|z: Z| z.norm()),
                Func::Real => scalar!(|z: Z| z.re),
                Func::Imag => scalar!(|z: Z| z.im),
                Func::Conj => scalar!(|z: Z| z.conj()),
                Func::Rsqrt => scalar!(|z: Z| narrow(divide(C::ONE, csqrt(widen(z))))),
                $(Func::$func => scalar!(|z: Z| narrow($function(widen(z)))),)+
                $(Func::$quick => |inputs, out| {
                    ordinary::apply(inputs, out, narrow, #[inline(always)] |x, y| ordinary::$formula(x, y), |z| $exact(z))
                },)+
                _ => return None,
            })
        }
    };
}

macro_rules! tables {
    ($($functions:tt)+) => {
        table!(single, f32, $($functions)+);
        table!(double, f64, $($functions)+);
    };
}

tables! {
    Sign sign, Expm1 expm1, Log1p log1p, Asin casin, Acos cacos, Atan catan, Asinh casinh, Acosh cacosh, Atanh catanh;
    Sqrt sqrt csqrt, Exp exp cexp, Log log clog, Sin sin csin, Cos cos ccos, Tan tan ctan,
    Sinh sinh csinh, Cosh cosh ccosh, Tanh tanh ctanh
}
