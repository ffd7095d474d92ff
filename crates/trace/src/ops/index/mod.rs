//! NumPy's indexing, for reading and for functional updates.
//!
//! An index splits into a window, which slices and scalar indices cut out, and index arrays, which gather
//! from that window or scatter into it.

mod plan;
mod window;

use anyhow::Result;

pub use self::plan::{Index, IndexMode, Outside, nonzero};
use self::plan::{Position, Subscript, safe_index};
use self::window::{Span, Window};
use super::reduce::monoid_for;
use super::*;
use crate::expr::{Expr, Exprs};
use tenzr_ir::{DType, Kind, Monoid, Op, Scalar, Shape};

/// What a read out of range gives in the mode `Fill` by default, as in JAX.
fn default_fill(dtype: DType) -> Scalar {
    match (dtype.kind(), dtype.integer_range()) {
        (Kind::Signed, Some((least, _))) => Scalar::Int(least),
        (_, Some((_, greatest))) => Scalar::Int(greatest),
        (Kind::Bool, _) => Scalar::Bool(true),
        _ => Scalar::Float(f64::NAN),
    }
}

/// `x[index]`. `fill` is the value of reads out of range in the mode `Fill`.
pub fn get(x: &Expr, index: &[Index], mode: IndexMode, fill: Option<&Expr>) -> Result<Expr> {
    let Subscript { window, view, arrays, shape } = Subscript::new(x.shape(), index, mode)?;
    let view = reshape(&window.read(x)?, &view)?;
    let Some(arrays) = arrays else { return Ok(view) };
    let gathered = match view.ty().size() {
        0 => zeros(&x.ty().with_shape(&shape))?,
        _ => Expr::apply(Op::Gather(arrays.indexing.clone()), std::iter::once(view).chain(arrays.indices))?,
    };
    let Some(valid) = arrays.valid else { return Ok(gathered) };
    let axes: Shape = (arrays.indexing.at..arrays.indexing.at + valid.rank()).collect();
    let fill = match fill {
        Some(fill) => coerce(fill, x.dtype(), x.ty().weak)?,
        None => literal_like(x, default_fill(x.dtype())),
    };
    select(&broadcast_in(&valid, &shape, &axes)?, &gathered, &broadcast_to(&fill, &shape)?)
}

/// Converts the values of an update to the dtype of `x`. Only an overwrite may drop fractions, as in NumPy.
fn update_values(x: &Expr, values: &Expr, combine: Option<Monoid>) -> Result<Expr> {
    let (from, to) = (values.dtype(), x.dtype());
    let loses = (from.is_complex() && !to.is_complex())
        || (combine.is_some() && from.is_inexact() && !to.is_inexact());
    require!(!loses, Type, "cannot update an array of {to} with values of {from}; convert one of them");
    coerce(values, to, x.ty().weak)
}

/// Broadcasts the values of an update. They may have more axes than the target, if those have size 1.
fn spread_values(values: &Expr, shape: &[usize]) -> Result<Expr> {
    let (extra, rest) = values.shape().split_at(values.rank().saturating_sub(shape.len()));
    if extra.iter().all(|&n| n == 1) {
        broadcast_to(&reshape(values, rest)?, shape)
    } else {
        broadcast_to(values, shape)
    }
}

fn combined(old: impl FnOnce() -> Result<Expr>, values: Expr, combine: Option<Monoid>) -> Result<Expr> {
    match combine {
        Some(monoid) => binary(monoid.into(), &old()?, &values),
        None => Ok(values),
    }
}

/// A copy of `x` in which `values` overwrite `x[index]`, or combine with it once for each time it is indexed.
pub fn update(
    x: &Expr,
    index: &[Index],
    values: &Expr,
    combine: Option<Monoid>,
    mode: IndexMode,
) -> Result<Expr> {
    let Subscript { window, view, arrays, shape } = Subscript::new(x.shape(), index, mode)?;
    let values = spread_values(&update_values(x, values, combine)?, &shape)?;
    if shape.contains(&0) || x.ty().size() == 0 {
        return Ok(x.clone());
    }
    let contents = match arrays {
        Some(arrays) => {
            let combine = combine.map(|monoid| monoid_for(monoid, x.dtype()));
            let inputs = [reshape(&window.read(x)?, &view)?, values].into_iter().chain(arrays.indices);
            reshape(
                &Expr::apply(Op::Scatter { indexing: arrays.indexing, combine }, inputs)?,
                &window.shape(),
            )?
        }
        None => combined(|| window.read(x), reshape(&values, &window.shape())?, combine)?,
    };
    window.write(x, &contents)
}

/// [`update`] where a mask over the leading axes holds, with the same values for each such place.
/// The number of places plays no part, so the mask may be traced.
pub fn update_where(x: &Expr, mask: &Expr, values: &Expr, combine: Option<Monoid>) -> Result<Expr> {
    require!(x.shape().starts_with(mask.shape()), Index, "the mask {} does not match {}", mask.ty(), x.ty());
    let values = spread_values(&update_values(x, values, combine)?, &x.shape()[mask.rank()..])?;
    let mask = broadcast_in(mask, x.shape(), &(0..mask.rank()).collect::<Shape>())?;
    match combine {
        // Combining with the identity would turn `-0.0` into `0.0`, so choose after combining.
        Some(_) => select(&mask, &combined(|| Ok(x.clone()), values, combine)?, x),
        None => select(&mask, &values, x),
    }
}

/// `x[:, .., indices]` along one axis.
pub fn take(x: &Expr, indices: &Expr, axis: usize, mode: IndexMode, fill: Option<&Expr>) -> Result<Expr> {
    let mut index = vec![Index::ALL; axis];
    index.push(Index::Array(indices.clone()));
    get(x, &index, mode, fill)
}

/// Positions on an axis of `size`, as int64 counted from the start, checked or clipped.
pub fn checked_index(indices: &Expr, size: usize, mode: IndexMode) -> Result<Expr> {
    require!(mode.outside != Outside::Fill, Value, "positions have no fill value; use mode=\"clip\"");
    Ok(safe_index(indices, Position { axis: 0, size, extent: 1 }, mode)?.0)
}

fn checked_window(name: &str, x: &Expr, starts: &[Expr], size: &[usize], mode: IndexMode) -> Result<Exprs> {
    require!(
        starts.len() == x.rank(),
        Value,
        "{name} of {} needs a start per axis, not {}",
        x.ty(),
        starts.len()
    );
    let fits = size.len() == x.rank() && size.iter().zip(x.shape()).all(|(size, n)| size <= n);
    require!(fits, Value, "{name}: a slice of shape {} does not fit in {}", show_shape(size), x.ty());
    require!(mode.outside != Outside::Fill, Value, "{name} takes no mode but \"clip\"");
    let start = |(axis, start): (usize, &Expr)| {
        require!(start.rank() == 0, Type, "{name}: a start must be a scalar, not {}", start.ty());
        Ok(safe_index(start, Position { axis, size: x.shape()[axis], extent: size[axis] }, mode)?.0)
    };
    starts.iter().enumerate().map(start).collect()
}

/// `size` elements along each axis from `starts`, which count from the end if negative. Bounds are checked.
pub fn dynamic_slice(x: &Expr, starts: &[Expr], size: &[usize]) -> Result<Expr> {
    dynamic_slice_with(x, starts, size, IndexMode::default())
}

pub fn dynamic_slice_with(x: &Expr, starts: &[Expr], size: &[usize], mode: IndexMode) -> Result<Expr> {
    window_at(checked_window("dynamic_slice", x, starts, size, mode)?, size).read(x)
}

pub fn dynamic_update_slice(x: &Expr, update: &Expr, starts: &[Expr]) -> Result<Expr> {
    dynamic_update_slice_with(x, update, starts, IndexMode::default())
}

pub fn dynamic_update_slice_with(x: &Expr, update: &Expr, starts: &[Expr], mode: IndexMode) -> Result<Expr> {
    let starts = checked_window("dynamic_update_slice", x, starts, update.shape(), mode)?;
    window_at(starts, update.shape()).write(x, &update_values(x, update, None)?)
}

fn window_at(starts: Exprs, size: &[usize]) -> Window {
    Window(starts.into_iter().zip(size).map(|(start, &len)| Span::moving(start, len)).collect())
}
