//! The associative operations of scans and scatters.

use std::marker::PhantomData;

use num_complex::{Complex32, Complex64};

/// An element type that can be combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    I32,
    I64,
    U32,
    U64,
    F32,
    F64,
    C64,
    C128,
}

/// Integers wrap. `Max` and `Min` keep NaNs, put `-0.0` below `0.0`, and take no complex numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Sum,
    Prod,
    Max,
    Min,
}

/// An operation on one element type.
pub(crate) trait Fold: 'static {
    type Item: bytemuck::Pod + Send + Sync;
    /// What a running result is kept in. Float32 sums are kept in doubles.
    type Total: Copy + Send + Sync + 'static;
    const IDENTITY: Self::Total;
    /// Whether regrouping changes no more than the rounding. Partial products could overflow.
    const REGROUPS: bool;

    fn widen(item: Self::Item) -> Self::Total;
    fn narrow(total: Self::Total) -> Self::Item;
    fn join(a: Self::Total, b: Self::Total) -> Self::Total;
    fn merge(a: Self::Item, b: Self::Item) -> Self::Item;
}

pub(crate) struct Sum<T>(PhantomData<T>);
pub(crate) struct Prod<T>(PhantomData<T>);
pub(crate) struct Max<T>(PhantomData<T>);
pub(crate) struct Min<T>(PhantomData<T>);

macro_rules! folds {
    ($($name:ident<$($item:ident $(as $total:ident)?),+>, $identity:tt, $regroups:expr, |$a:ident, $b:ident| $join:expr;)+) => {$($(
        impl Fold for $name<$item> {
            type Item = $item;
            type Total = folds!(@total $item $(, $total)?);
            const IDENTITY: Self::Total = folds!(@identity $identity, Self::Total);
            const REGROUPS: bool = $regroups;

            #[inline(always)]
            fn widen(item: $item) -> Self::Total {
                item as Self::Total
            }

            #[inline(always)]
            fn narrow(total: Self::Total) -> $item {
                total as $item
            }

            #[inline(always)]
            fn join($a: Self::Total, $b: Self::Total) -> Self::Total {
                $join
            }

            #[inline(always)]
            fn merge($a: $item, $b: $item) -> $item {
                $join
            }
        }
    )+)+};
    (@total $item:ty) => { $item };
    (@total $item:ty, $total:ty) => { $total };
    (@identity ($value:expr), $total:ty) => { $value };
    (@identity $name:ident, $total:ty) => { <$total>::$name };
}

/// `$a` or `$b`, whichever wins `$beats`, with no branch on that. The two orders differ only for a NaN, or for zeros,
/// whose signs `$tie` joins.
macro_rules! extreme {
    ($a:ident, $b:ident, $beats:tt, $tie:tt) => {{
        let (first, second) = (if $a $beats $b { $a } else { $b }, if $b $beats $a { $b } else { $a });
        let joined = bytemuck::cast(first.to_bits() $tie second.to_bits());
        if $a.is_nan() | $b.is_nan() { $a + $b } else { joined }
    }};
}

folds! {
    Sum<i32, i64>, (0), true, |a, b| a.wrapping_add(b);
    Prod<i32, i64>, (1), true, |a, b| a.wrapping_mul(b);
    Max<i32, i64, u32, u64>, MIN, true, |a, b| a.max(b);
    Min<i32, i64, u32, u64>, MAX, true, |a, b| a.min(b);
    Sum<f32 as f64, f64>, (-0.0), true, |a, b| a + b;
    Prod<f32, f64>, (1.0), false, |a, b| a * b;
    Max<f32, f64>, NEG_INFINITY, true, |a, b| extreme!(a, b, >, &);
    Min<f32, f64>, INFINITY, true, |a, b| extreme!(a, b, <, |);
}

macro_rules! complex_folds {
    ($($name:ident<$item:ident>, $identity:expr, $op:tt;)+) => {$(
        impl Fold for $name<$item> {
            type Item = $item;
            type Total = Complex64;
            const IDENTITY: Complex64 = $identity;
            const REGROUPS: bool = false;

            fn widen(item: $item) -> Complex64 {
                Complex64::new(item.re.into(), item.im.into())
            }

            fn narrow(total: Complex64) -> $item {
                $item::new(total.re as _, total.im as _)
            }

            fn join(a: Complex64, b: Complex64) -> Complex64 {
                a $op b
            }

            fn merge(a: $item, b: $item) -> $item {
                a $op b
            }
        }
    )+};
}

complex_folds! {
    Sum<Complex32>, Complex64::new(-0.0, -0.0), +;
    Sum<Complex64>, Complex64::new(-0.0, -0.0), +;
    Prod<Complex32>, Complex64::new(1.0, 0.0), *;
    Prod<Complex64>, Complex64::new(1.0, 0.0), *;
}

/// The instance of a generic function for a [`Combine`] and a [`Number`].
macro_rules! instance {
    ($function:ident, $combine:expr, $number:expr) => {{
        use num_complex::{Complex32, Complex64};
        use $crate::fold::{Combine, Max, Min, Number::*, Prod, Sum};
        match ($combine, $number) {
            (Combine::Sum, I32 | U32) => $function::<Sum<i32>>,
            (Combine::Sum, I64 | U64) => $function::<Sum<i64>>,
            (Combine::Sum, F32) => $function::<Sum<f32>>,
            (Combine::Sum, F64) => $function::<Sum<f64>>,
            (Combine::Sum, C64) => $function::<Sum<Complex32>>,
            (Combine::Sum, C128) => $function::<Sum<Complex64>>,
            (Combine::Prod, I32 | U32) => $function::<Prod<i32>>,
            (Combine::Prod, I64 | U64) => $function::<Prod<i64>>,
            (Combine::Prod, F32) => $function::<Prod<f32>>,
            (Combine::Prod, F64) => $function::<Prod<f64>>,
            (Combine::Prod, C64) => $function::<Prod<Complex32>>,
            (Combine::Prod, C128) => $function::<Prod<Complex64>>,
            (Combine::Max, I32) => $function::<Max<i32>>,
            (Combine::Max, I64) => $function::<Max<i64>>,
            (Combine::Max, U32) => $function::<Max<u32>>,
            (Combine::Max, U64) => $function::<Max<u64>>,
            (Combine::Max, F32) => $function::<Max<f32>>,
            (Combine::Max, F64) => $function::<Max<f64>>,
            (Combine::Min, I32) => $function::<Min<i32>>,
            (Combine::Min, I64) => $function::<Min<i64>>,
            (Combine::Min, U32) => $function::<Min<u32>>,
            (Combine::Min, U64) => $function::<Min<u64>>,
            (Combine::Min, F32) => $function::<Min<f32>>,
            (Combine::Min, F64) => $function::<Min<f64>>,
            (Combine::Max | Combine::Min, C64 | C128) => panic!("complex numbers have no order"),
        }
    }};
}
pub(crate) use instance;
