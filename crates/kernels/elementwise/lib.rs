//! Elementwise and reduction routines over slices: one table for the host evaluator and for fused regions.

#[macro_use]
mod apply;
mod complex;
mod convert;
mod float;
mod gamma;
mod integer;
mod ordinary;
mod reduce;

pub use float::{formula, remainder};
pub use reduce::{Reducer, reducer};
pub use tenzr_simd::Lane;

/// Fills the output from dense inputs of the same length. All are aligned for their elements, and not empty.
pub type Routine = fn(&[&[u8]], &mut [u8]);

/// A function of one to three elements, with the meaning of the primitive of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub enum Func {
    Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Rsqrt, Cbrt, Exp, Expm1, Log, Log1p,
    Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
    Logistic, Erf, Erfc, ErfInv, Lgamma, Digamma, Not, Popcount, Clz, IsFinite, Real, Imag, Conj,
    Add, Sub, Mul, Div, Rem, Pow, Max, Min, Atan2, NextAfter, Polygamma, And, Or, Xor, Shl, Shr, Complex,
    LogisticSlope, GuardedMul, GuardedDiv,
    Eq, Ne, Lt, Le, Gt, Ge,
    /// Rotates the bits of a `U32` to the left.
    Rotate,
    /// `(predicate, on_true, on_false)`.
    Select,
    /// `(a, b, c)` to `a * b + c`, rounded once.
    Fma,
    Convert(Lane),
}

/// The routine for `func` where its last input is of type `lane`, if it takes that type. The 16-bit floats only
/// convert, to and from `F32`.
pub fn routine(func: Func, lane: Lane) -> Option<Routine> {
    match (func, lane) {
        (Func::Convert(to), _) => convert::routine(lane, to),
        (Func::Select, _) => Some(select(lane.size())),
        (_, Lane::F32) => float::single(func),
        (_, Lane::F64) => float::double(func),
        (_, Lane::C64) => complex::single(func),
        (_, Lane::C128) => complex::double(func),
        _ => integer::routine(func, lane),
    }
}

/// The routine for [`Func::Select`] on elements of `size` bytes.
pub fn select(size: usize) -> Routine {
    match size {
        1 => apply::select::<u8>,
        2 => apply::select::<u16>,
        4 => apply::select::<u32>,
        // Complex numbers are aligned only for their parts.
        8 => |inputs, out| match inputs[1..].iter().all(|x| x.as_ptr().cast::<u64>().is_aligned()) {
            true if out.as_ptr().cast::<u64>().is_aligned() => apply::select::<u64>(inputs, out),
            _ => apply::select::<[u32; 2]>(inputs, out),
        },
        _ => apply::select::<[u64; 2]>,
    }
}
