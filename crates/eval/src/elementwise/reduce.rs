//! Reductions over any axes.

use anyhow::Result;
use tenzr_elementwise::{Reducer, reducer};
use tenzr_simd::pool;

use super::table::{binary, lane};
use super::widen::{narrow, widen};
use tenzr_ir::{Axes, Monoid, Scalar, Tensor, other_axes, pick};

/// The elements that one thread takes at a time. It is fixed, so the order of a sum is too.
const SHARE: usize = 1 << 16;

/// Runs a `Reduce`. Narrow floats accumulate in float32.
pub fn reduce(monoid: Monoid, axes: &[usize], x: &Tensor) -> Result<Tensor> {
    let kept = other_axes(x.shape().len(), axes);
    let (dtype, shape) = (x.dtype(), pick(x.shape(), &kept));
    if x.size() == 0 {
        let identity = Scalar::identity(monoid, dtype);
        return Tensor::build(dtype, &shape, |out| {
            out.chunks_mut(dtype.size()).for_each(|y| identity.write(dtype, y))
        });
    }
    let length: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
    let (x, inner) = grouped(widen(x)?, axes, &kept)?;
    let Some(reducer) = lane(x.dtype()).and_then(|lane| reducer(binary(monoid.into()), lane)) else {
        fail!(Type, "{} cannot take {dtype}", monoid.name())
    };
    narrow(middle_axis(reducer, &x, &shape, length, inner)?, dtype)
}

/// A dense array with the reduced axes side by side, and the number of elements in the axes after them.
fn grouped(x: Tensor, axes: &[usize], kept: &[usize]) -> Result<(Tensor, usize)> {
    // Reduced axes go in memory order and where the layout has them, which often spares a copy.
    let reach = |axis: &usize| x.strides()[*axis].unsigned_abs();
    let least = axes.iter().filter(|&&axis| x.shape()[axis] > 1).map(reach).min().unwrap_or(0);
    let before = kept.iter().take_while(|axis| x.shape()[**axis] == 1 || reach(axis) >= least).count();
    let inner = kept[before..].iter().map(|&axis| x.shape()[axis]).product();
    let mut order: Axes = kept[..before].iter().chain(axes).chain(&kept[before..]).copied().collect();
    order[before..before + axes.len()].sort_by_key(|axis| std::cmp::Reverse(reach(axis)));
    if order.is_sorted() && x.is_dense() {
        return Ok((x, inner));
    }
    let strides = order.iter().map(|&axis| x.strides()[axis]).collect();
    Ok((x.view(pick(x.shape(), &order), strides, 0).dense()?, inner))
}

fn middle_axis(reducer: Reducer, x: &Tensor, shape: &[usize], length: usize, inner: usize) -> Result<Tensor> {
    let (dtype, bytes) = (x.dtype(), x.bytes());
    let row = inner * dtype.size();
    if x.size() <= SHARE {
        return Tensor::build(dtype, shape, |out| reducer(bytes, out, length, inner));
    }
    let block = (SHARE / inner).max(64);
    if length < 2 * block {
        let group = SHARE.div_ceil(length * inner) * row;
        return Tensor::build(dtype, shape, |out| {
            pool::for_chunks(out, group, |index, out| {
                reducer(&bytes[index * group * length..][..out.len() * length], out, length, inner);
            });
        });
    }
    let blocks = length.div_ceil(block);
    let partial = Tensor::build(dtype, &[x.size() / length * blocks], |out| {
        pool::for_chunks(out, row, |index, out| {
            let start = index % blocks * block;
            let rows = block.min(length - start);
            reducer(&bytes[(index / blocks * length + start) * row..][..rows * row], out, rows, inner);
        });
    })?;
    middle_axis(reducer, &partial, shape, blocks, inner)
}
