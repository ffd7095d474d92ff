//! Views, and ops that move elements without looking at them.

use anyhow::Result;
use tenzr_arrange::{Layout, copy_into, split};
use tenzr_simd::pool::Disjoint;

use super::dense_as;
use tenzr_ir::{DType, Pad, Shape, Strides, Tensor};

pub fn iota(dtype: DType, shape: &[usize], axis: usize) -> Result<Tensor> {
    let len = if shape.contains(&0) { 0 } else { shape[axis] };
    let line = Tensor::build(DType::I64, &[len], |out| {
        split::rows(bytemuck::cast_slice_mut(out), 1, 8, &|first, out: &mut [i64]| {
            out.iter_mut().zip(first as i64..).for_each(|(out, i)| *out = i)
        })
    })?;
    Ok(dense_as(&line, dtype)?.broadcast(shape, &[axis]))
}

pub fn reverse(x: &Tensor, axes: &[usize]) -> Tensor {
    let (mut strides, mut shift) = (Strides::from_slice(x.strides()), 0);
    for &axis in axes {
        shift += (x.shape()[axis] as isize - 1) * strides[axis];
        strides[axis] = -strides[axis];
    }
    x.view(Shape::from_slice(x.shape()), strides, shift)
}

fn position(start: &[usize], strides: &[isize]) -> isize {
    start.iter().zip(strides).map(|(&i, &stride)| i as isize * stride).sum()
}

/// Strides `step` times as long. A step past the end of its axis is never taken, and may be too large to multiply.
fn stepped(strides: &[isize], step: &[usize], shape: &[usize]) -> Strides {
    (0..shape.len()).map(|i| if shape[i] > 1 { strides[i] * step[i] as isize } else { strides[i] }).collect()
}

pub fn slice(x: &Tensor, start: &[usize], step: &[usize], shape: &[usize]) -> Tensor {
    x.view(Shape::from_slice(shape), stepped(x.strides(), step, shape), position(start, x.strides()))
}

/// The nearest starts at which a block of `size` fits in `shape`.
fn clamped(starts: &[Tensor], size: &[usize], shape: &[usize]) -> Shape {
    (0..shape.len())
        .map(|i| (starts[i].elements::<i64>()[0].max(0) as usize).min(shape[i] - size[i]))
        .collect()
}

pub fn dynamic_slice(x: &Tensor, starts: &[Tensor], size: &[usize]) -> Tensor {
    let shift = position(&clamped(starts, size, x.shape()), x.strides());
    x.view(Shape::from_slice(size), Strides::from_slice(x.strides()), shift)
}

/// Copies `part` into a dense array of `shape`, from the index `start` on.
fn place(part: &Tensor, start: &[usize], shape: &[usize], out: &mut [u8]) {
    let strides = Tensor::dense_strides(shape);
    let offset = position(start, &strides) as usize;
    copy_into(part.as_view(), out, Layout { offset, shape: part.shape(), strides: &strides });
}

pub fn update_slice(update: &Tensor, starts: &[Tensor], shape: &[usize], target: &mut [u8]) {
    place(update, &clamped(starts, update.shape(), shape), shape, target);
}

pub fn concat(axis: usize, parts: &[Tensor], shape: &[usize], out: &mut [u8]) {
    let (strides, mut offset) = (Tensor::dense_strides(shape), 0);
    for part in parts {
        copy_into(part.as_view(), out, Layout { offset, shape: part.shape(), strides: &strides });
        offset += part.shape()[axis] * strides[axis] as usize;
    }
}

pub fn pad(pad: &Pad, x: &Tensor, fill: &Tensor, shape: &[usize], out: &mut [u8]) {
    let step: Shape = pad.interior.iter().map(|gap| gap.saturating_add(1)).collect();
    // Along each axis: the first element of `x` that is not trimmed, how many stay, and where the first lands.
    let (mut first, mut kept, mut landing) = (Shape::new(), Shape::new(), Shape::new());
    for (i, &(low, _)) in pad.edges.iter().enumerate() {
        let (low, step) = (i128::from(low), step[i] as i128);
        let before = |place: i128| ((place - low + step - 1).div_euclid(step)).clamp(0, x.shape()[i] as i128);
        first.push(before(0) as usize);
        kept.push((before(shape[i] as i128) - before(0)) as usize);
        landing.push((low + before(0) * step) as usize);
    }
    if kept.contains(&0) || step.iter().any(|&step| step > 1) {
        fill.broadcast(shape, &[]).copy_to(out);
    } else {
        let (mut start, mut size) = (Shape::from_elem(0, shape.len()), Shape::from_slice(shape));
        for i in 0..shape.len() {
            for (from, to) in [(0, landing[i]), (landing[i] + kept[i], shape[i])] {
                (start[i], size[i]) = (from, to - from);
                place(&fill.broadcast(&size, &[]), &start, shape, out);
            }
            (start[i], size[i]) = (landing[i], kept[i]);
        }
    }
    if !kept.contains(&0) {
        let dense = Tensor::dense_strides(shape);
        let to = Layout {
            offset: position(&landing, &dense) as usize,
            shape: &kept,
            strides: &stepped(&dense, &step, &kept),
        };
        copy_into(slice(x, &first, &Shape::from_elem(1, shape.len()), &kept).as_view(), out, to);
    }
}

pub fn threefry(inputs: &[Tensor], outputs: &mut [&mut [u8]]) -> Result<()> {
    let compact =
        |x: &Tensor| match x.shape().iter().zip(x.strides()).all(|(&n, &stride)| n == 1 || stride == 0) {
            true => Ok(x.view(Shape::new(), Strides::new(), 0)),
            false => x.dense(),
        };
    let inputs = [compact(&inputs[0])?, compact(&inputs[1])?, compact(&inputs[2])?, compact(&inputs[3])?];
    let [first, second] = outputs else { unreachable!("threefry has two results") };
    let second = Disjoint::new(bytemuck::cast_slice_mut::<u8, u32>(second));
    split::rows(bytemuck::cast_slice_mut(first), 1, 16, &|start, first| {
        let words = inputs.each_ref().map(|x| match x.elements::<u32>() {
            one @ [_] => one,
            all => &all[start..start + first.len()],
        });
        // SAFETY: tasks have the same parts of the second result as of the first, which do not overlap.
        let second = unsafe { second.range(start, first.len()) };
        tenzr_arrange::threefry::encrypt(words, [first, second]);
    });
    Ok(())
}
