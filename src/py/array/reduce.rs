//! NumPy's reductions and cumulative functions.
#![expect(clippy::too_many_arguments, reason = "the signatures are NumPy's")]

use pyo3::prelude::*;

use super::operand::{beside, to_array, to_expr};
use super::{Any, Made, args, export, record};
use crate::expr::Expr;
use crate::ir::{DType, Monoid};
use crate::ops;
use crate::py::error::{Fallible, raise};

type Given<'a, 'py> = Option<&'a Any<'py>>;

/// Reads the arguments that all reductions share, and restores the reduced axes if `keepdims` is true.
fn reduction<'py>(
    a: &Any<'py>,
    [axis, out, keepdims, mask]: [Given<'_, 'py>; 4],
    reduce: impl FnOnce(&Expr, &[usize], Option<&Expr>) -> Fallible<Expr>,
) -> Made<'py> {
    record(a.py(), || {
        args::refuse_out(out)?;
        let (x, mask) = (to_array(a)?, mask.map(to_expr).transpose()?);
        let axes = args::axes_or_all(axis, x.rank())?;
        let result = reduce(&x, &axes, mask.as_ref())?;
        Ok(if keepdims.map_or(Ok(false), |keep| keep.is_truthy())? {
            ops::expand_dims(&result, &axes)?
        } else {
            result
        })
    })
}

fn fold(
    monoid: Monoid,
    x: Expr,
    axes: &[usize],
    mask: Option<&Expr>,
    initial: Given<'_, '_>,
) -> Fallible<Expr> {
    let x = mask.map_or_else(|| Ok(x.clone()), |mask| ops::masked(monoid, &x, mask))?;
    let result = ops::reduce(monoid, &x, axes)?;
    let Some(initial) = initial else { return Ok(result) };
    Ok(ops::binary(monoid.into(), &ops::coerce(&beside(&x, initial)?, x.dtype(), x.ty().weak)?, &result)?)
}

macro_rules! totals {
    ($($(#[doc = $doc:literal])+ $name:ident $monoid:ident)+) => {$(
        $(#[doc = $doc])+
        ///
        /// Narrow floats accumulate in float32.
        ///
        /// Args:
        ///     a: The array.
        ///     axis: The axis or axes to reduce, by default all.
        ///     dtype: The dtype to compute in, and of the result.
        ///     out: Must be None, as arrays are immutable.
        ///     keepdims: Whether the reduced axes stay, with size 1.
        ///     initial: One more term or factor.
        ///     where: True for the elements that count.
        ///     promote_integers: Whether integers widen to 64 bits if no `dtype` is given.
        ///
        /// Example:
        ///     >>> x = tnp.array([[1, 2], [3, 4]])
        ///     >>> tnp.sum(x, axis=0).tolist(), tnp.prod(x, where=x > 2).item()
        ///     ([4, 6], 12)
        #[pyfunction]
        #[pyo3(
            signature = (a, axis=None, dtype=None, out=None, keepdims=None, initial=None, r#where=None, promote_integers=true),
            text_signature = "(a, axis=None, dtype=None, out=None, keepdims=False, initial=None, where=None, promote_integers=True)"
        )]
        fn $name<'py>(
            a: &Any<'py>, axis: Option<&Any<'py>>, dtype: Option<&Any<'py>>, out: Option<&Any<'py>>,
            keepdims: Option<&Any<'py>>, initial: Option<&Any<'py>>, r#where: Option<&Any<'py>>,
            promote_integers: bool,
        ) -> Made<'py> {
            reduction(a, [axis, out, keepdims, r#where], |x, axes, mask| {
                let own = (!promote_integers && x.dtype().is_integer()).then(|| x.dtype());
                fold(Monoid::$monoid, ops::terms(x, args::dtype(dtype)?.or(own))?, axes, mask, initial)
            })
        }
    )+};
}

totals! {
    /// The sum over the given axes, or over all.
    sum Sum
    /// The product over the given axes, or over all.
    prod Prod
}

macro_rules! extremes {
    ($($(#[doc = $doc:literal])+ $name:ident $monoid:ident)+) => {$(
        $(#[doc = $doc])+
        ///
        /// Args:
        ///     a: The array.
        ///     axis: The axis or axes to reduce, by default all.
        ///     out: Must be None, as arrays are immutable.
        ///     keepdims: Whether the reduced axes stay, with size 1.
        ///     initial: One more element, which an empty axis needs.
        ///     where: True for the elements that count. It needs `initial`.
        ///
        /// Example:
        ///     >>> x = tnp.array([[1, 2], [3, 4]])
        ///     >>> tnp.max(x, axis=0).tolist(), tnp.min(x, initial=9, where=x > 2).item()
        ///     ([3, 4], 3)
        #[pyfunction]
        #[pyo3(
            signature = (a, axis=None, out=None, keepdims=None, initial=None, r#where=None),
            text_signature = "(a, axis=None, out=None, keepdims=False, initial=None, where=None)"
        )]
        fn $name<'py>(
            a: &Any<'py>, axis: Option<&Any<'py>>, out: Option<&Any<'py>>, keepdims: Option<&Any<'py>>,
            initial: Option<&Any<'py>>, r#where: Option<&Any<'py>>,
        ) -> Made<'py> {
            reduction(a, [axis, out, keepdims, r#where], |x, axes, mask| match (initial, mask) {
                (None, None) => Ok(ops::extreme(Monoid::$monoid, x, axes)?),
                (None, Some(_)) => raise!(Value, "{} needs initial= with where=", stringify!($name)),
                _ => fold(Monoid::$monoid, x.clone(), axes, mask, initial),
            })
        }
    )+};
}

extremes! {
    /// The greatest element over the given axes, or over all; NaN if any is.
    max Max
    /// The least element over the given axes, or over all; NaN if any is.
    min Min
}

macro_rules! tests {
    ($($(#[doc = $doc:literal])+ $name:ident $monoid:ident)+) => {$(
        $(#[doc = $doc])+
        #[pyfunction]
        #[pyo3(
            signature = (a, axis=None, out=None, keepdims=None, *, r#where=None),
            text_signature = "(a, axis=None, out=None, keepdims=False, *, where=None)"
        )]
        fn $name<'py>(
            a: &Any<'py>, axis: Option<&Any<'py>>, out: Option<&Any<'py>>, keepdims: Option<&Any<'py>>,
            r#where: Option<&Any<'py>>,
        ) -> Made<'py> {
            reduction(a, [axis, out, keepdims, r#where], |x, axes, mask| {
                fold(Monoid::$monoid, ops::convert(x, DType::Bool)?, axes, mask, None)
            })
        }
    )+};
}

tests! {
    /// Whether some element is true or nonzero, over the given axes or over all.
    any Max
    /// Whether every element is true or nonzero, over the given axes or over all.
    all Min
}

/// Computes a statistic in `dtype`, if one is given.
fn in_dtype(
    x: &Expr,
    dtype: Given<'_, '_>,
    compute: impl FnOnce(&Expr) -> anyhow::Result<Expr>,
) -> Fallible<Expr> {
    let Some(dtype) = args::dtype(dtype)? else { return Ok(compute(x)?) };
    let working = match (dtype.is_inexact(), x.dtype().is_complex()) {
        (true, false) => dtype,
        (true, true) => dtype.complex(),
        (false, _) => DType::F64,
    };
    Ok(ops::convert(&compute(&ops::convert(x, working)?)?, dtype)?)
}

/// The mean over the given axes, or over all. Integers give the default float.
///
/// Args:
///     a: The array.
///     axis: The axis or axes to reduce, by default all.
///     dtype: The dtype to compute in, and of the result.
///     out: Must be None, as arrays are immutable.
///     keepdims: Whether the reduced axes stay, with size 1.
///     where: True for the elements that count.
///
/// Example:
///     >>> x = tnp.array([[1, 2], [3, 4]])
///     >>> tnp.mean(x, axis=1, keepdims=True).tolist()
///     [[1.5], [3.5]]
#[pyfunction]
#[pyo3(
    signature = (a, axis=None, dtype=None, out=None, keepdims=None, *, r#where=None),
    text_signature = "(a, axis=None, dtype=None, out=None, keepdims=False, *, where=None)"
)]
fn mean<'py>(
    a: &Any<'py>,
    axis: Option<&Any<'py>>,
    dtype: Option<&Any<'py>>,
    out: Option<&Any<'py>>,
    keepdims: Option<&Any<'py>>,
    r#where: Option<&Any<'py>>,
) -> Made<'py> {
    reduction(a, [axis, out, keepdims, r#where], |x, axes, mask| {
        in_dtype(x, dtype, |x| ops::mean_where(x, axes, mask))
    })
}

macro_rules! spreads {
    ($($(#[doc = $doc:literal])+ $name:ident $python:literal $root:literal)+) => {$(
        $(#[doc = $doc])+
        ///
        /// Args:
        ///     a: The array.
        ///     axis: The axis or axes to reduce, by default all.
        ///     dtype: The dtype to compute in, and of the result.
        ///     out: Must be None, as arrays are immutable.
        ///     ddof: The squared deviations are divided by their number less this.
        ///     keepdims: Whether the reduced axes stay, with size 1.
        ///     where: True for the elements that count.
        ///     mean: A mean to take the deviations from, with the reduced axes kept.
        ///     correction: Another name for `ddof`.
        ///
        /// Example:
        ///     >>> x = tnp.array([[1, 2], [3, 4]])
        ///     >>> tnp.var(x, axis=0, ddof=1).tolist(), tnp.std(x, axis=0).tolist()
        ///     ([2.0, 2.0], [1.0, 1.0])
        #[pyfunction]
        #[pyo3(
            name = $python,
            signature = (a, axis=None, dtype=None, out=None, ddof=0.0, keepdims=None, *, r#where=None, mean=None, correction=None),
            text_signature = "(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False, *, where=None, mean=None, correction=None)"
        )]
        fn $name<'py>(
            a: &Any<'py>, axis: Option<&Any<'py>>, dtype: Option<&Any<'py>>, out: Option<&Any<'py>>, ddof: f64,
            keepdims: Option<&Any<'py>>, r#where: Option<&Any<'py>>, mean: Option<&Any<'py>>,
            correction: Option<f64>,
        ) -> Made<'py> {
            reduction(a, [axis, out, keepdims, r#where], |x, axes, mask| {
                let mean = mean.map(to_expr).transpose()?;
                in_dtype(x, dtype, |x| {
                    require!(ddof == 0.0 || correction.is_none(), Value, "give ddof or correction, not both");
                    ops::spread(x, axes, [mask, mean.as_ref()], correction.unwrap_or(ddof), $root)
                })
            })
        }
    )+};
}

spreads! {
    /// The variance over the given axes, or over all.
    variance "var" false
    /// The standard deviation over the given axes, or over all.
    deviation "std" true
}

macro_rules! positions {
    ($($(#[doc = $doc:literal])+ $name:ident $max:literal)+) => {$(
        $(#[doc = $doc])+
        #[pyfunction]
        #[pyo3(signature = (a, axis=None, out=None, keepdims=None), text_signature = "(a, axis=None, out=None, keepdims=False)")]
        fn $name<'py>(
            a: &Any<'py>, axis: Option<&Any<'py>>, out: Option<&Any<'py>>, keepdims: Option<&Any<'py>>,
        ) -> Made<'py> {
            reduction(a, [axis, out, keepdims, None], |x, axes, _| match (axis, axes) {
                (None, _) => Ok(ops::arg_extreme($max, &ops::ravel(x)?, 0)?),
                (_, &[axis]) => Ok(ops::arg_extreme($max, x, axis)?),
                _ => raise!(Type, "{} takes one axis", stringify!($name)),
            })
        }
    )+};
}

positions! {
    /// The position of the first greatest element, or first NaN, along an axis or in the flattened array.
    argmax true
    /// The position of the first least element, or first NaN, along an axis or in the flattened array.
    argmin false
}

macro_rules! scans {
    ($($(#[doc = $doc:literal])+ $name:ident $monoid:ident)+) => {$(
        $(#[doc = $doc])+
        #[pyfunction]
        #[pyo3(signature = (a, axis=None, dtype=None, out=None))]
        fn $name<'py>(a: &Any<'py>, axis: Option<i64>, dtype: Option<&Any<'py>>, out: Option<&Any<'py>>) -> Made<'py> {
            record(a.py(), || {
                args::refuse_out(out)?;
                let x = ops::terms(&to_array(a)?, args::dtype(dtype)?)?;
                let x = if axis.is_none() || x.rank() == 0 { ops::ravel(&x)? } else { x };
                Ok(ops::cumulative(Monoid::$monoid, &x, args::axis(a.py(), axis.unwrap_or(0), x.rank())?, false)?)
            })
        }
    )+};
}

scans! {
    /// The running sum along an axis, or of the flattened array. Integers widen to 64 bits unless `dtype` is given.
    cumsum Sum
    /// The running product along an axis, or of the flattened array. Integers widen to 64 bits unless `dtype` is given.
    cumprod Prod
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    export!(module; sum prod max min any all mean variance deviation argmax argmin cumsum cumprod);
    Ok(())
}
