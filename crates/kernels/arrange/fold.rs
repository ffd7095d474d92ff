//! The associative operations of scans and scatters.

use std::marker::PhantomData;

use num_complex::{Complex32, Complex64};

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

/// The instance of a generic function for a [`Monoid`] and a [`Lane`] of 32 bits or more.
macro_rules! instance {
    ($function:ident, $combine:expr, $number:expr) => {{
        use num_complex::{Complex32, Complex64};
        use tenzr_simd::{Lane::*, Monoid};
        use $crate::fold::{Max, Min, Prod, Sum};
        match ($combine, $number) {
            (Monoid::Sum, I32 | U32) => $function::<Sum<i32>>,
            (Monoid::Sum, I64 | U64) => $function::<Sum<i64>>,
            (Monoid::Sum, F32) => $function::<Sum<f32>>,
            (Monoid::Sum, F64) => $function::<Sum<f64>>,
            (Monoid::Sum, C64) => $function::<Sum<Complex32>>,
            (Monoid::Sum, C128) => $function::<Sum<Complex64>>,
            (Monoid::Prod, I32 | U32) => $function::<Prod<i32>>,
            (Monoid::Prod, I64 | U64) => $function::<Prod<i64>>,
            (Monoid::Prod, F32) => $function::<Prod<f32>>,
            (Monoid::Prod, F64) => $function::<Prod<f64>>,
            (Monoid::Prod, C64) => $function::<Prod<Complex32>>,
            (Monoid::Prod, C128) => $function::<Prod<Complex64>>,
            (Monoid::Max, I32) => $function::<Max<i32>>,
            (Monoid::Max, I64) => $function::<Max<i64>>,
            (Monoid::Max, U32) => $function::<Max<u32>>,
            (Monoid::Max, U64) => $function::<Max<u64>>,
            (Monoid::Max, F32) => $function::<Max<f32>>,
            (Monoid::Max, F64) => $function::<Max<f64>>,
            (Monoid::Min, I32) => $function::<Min<i32>>,
            (Monoid::Min, I64) => $function::<Min<i64>>,
            (Monoid::Min, U32) => $function::<Min<u32>>,
            (Monoid::Min, U64) => $function::<Min<u64>>,
            (Monoid::Min, F32) => $function::<Min<f32>>,
            (Monoid::Min, F64) => $function::<Min<f64>>,
            other => panic!("there is no fold for {other:?}"),
        }
    }};
}
pub(crate) use instance;
