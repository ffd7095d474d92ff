//! Merges and removes the ops that move elements.

use smallvec::smallvec;

use super::rewriter::{Replaced, Rewriter};
use tenzr_ir::*;

/// A slice looks for its source among at most this many joined parts, which keeps the pass linear.
const SEARCHED_PARTS: usize = 32;

/// The axes whose size is not 1.
fn long_axes(shape: &[usize]) -> Axes {
    (0..shape.len()).filter(|&axis| shape[axis] != 1).collect()
}

impl Rewriter {
    pub fn rearrange(&mut self, op: &Op, inputs: &[Value], ty: &Type) -> Replaced {
        let Some(&x) = inputs.first() else { return Ok(None) };
        let same_shape = self.ty(x).shape == ty.shape;
        if op.is_selection()
            && let Some(scalar) = self.uniform(x)
        {
            return Ok(Some(self.spread(scalar, &ty.shape)));
        }
        let (op, inputs): (Op, Values) = match op {
            Op::Broadcast { .. } | Op::Reshape(_) | Op::Slice(_) | Op::DynamicSlice(_) | Op::Concat(_)
                if same_shape =>
            {
                return Ok(Some(x));
            }
            Op::Reverse(axes) if axes.iter().all(|&axis| ty.shape[axis] == 1) => return Ok(Some(x)),
            Op::Pad(pad) if same_shape && pad.edges.iter().all(|&edge| edge == (0, 0)) => return Ok(Some(x)),
            Op::DynamicUpdateSlice if self.ty(inputs[1]).shape == ty.shape => return Ok(Some(inputs[1])),
            Op::Cumulative { axis, .. } if ty.shape[*axis] == 1 => return Ok(Some(x)),
            // A float sum starts from 0.0, which a lone -0.0 would show, and a complex product from 1.
            Op::Reduce { monoid, .. }
                if self.ty(x).size() == ty.size()
                    && (!ty.dtype.is_inexact() || matches!(monoid, Monoid::Max | Monoid::Min)) =>
            {
                (Op::Reshape(ty.shape.clone()), smallvec![x])
            }
            _ => match self.merged(op, inputs, ty) {
                Some(simpler) => simpler,
                None => return Ok(None),
            },
        };
        self.add(op, &inputs).map(Some)
    }

    /// A simpler op that gives the same, often by skipping the op before it.
    fn merged(&self, op: &Op, inputs: &[Value], ty: &Type) -> Option<(Op, Values)> {
        let (x, shape) = (inputs[0], &self.ty(inputs[0]).shape);
        let reshape = || Op::Reshape(ty.shape.clone());
        let broadcast = |axes| Op::Broadcast { shape: ty.shape.clone(), axes };
        let (op, operand) = match (op, self.source(x)) {
            (Op::Dot(dot), _) => return self.without_transposes(dot, inputs),
            (Op::Broadcast { .. }, _) if self.ty(x).size() == ty.size() => (reshape(), x),
            (Op::Transpose(order), _) if order.iter().filter(|&&axis| shape[axis] != 1).is_sorted() => {
                (reshape(), x)
            }
            (Op::Reshape(_), Some((Op::Reshape(_), &[inner]))) => (reshape(), inner),
            (Op::Transpose(outer), Some((Op::Transpose(first), &[inner]))) => {
                (Op::Transpose(pick(first, outer)), inner)
            }
            (Op::Broadcast { axes, .. }, Some((Op::Broadcast { axes: first, .. }, &[inner]))) => {
                (broadcast(pick(axes, first)), inner)
            }
            // A reshape that only adds axes of size 1 is a broadcast too.
            (Op::Broadcast { axes, .. }, Some((Op::Reshape(_), &[inner])))
                if pick(shape, &long_axes(shape)) == self.ty(inner).shape =>
            {
                (broadcast(pick(axes, &long_axes(shape))), inner)
            }
            (Op::Slice(outer), Some((Op::Slice(first), &[inner]))) => {
                (Op::Slice(Box::new(composed(first, outer, &ty.shape))), inner)
            }
            (Op::Slice(slice), Some((Op::Concat(axis), parts))) => self.within_part(slice, *axis, parts)?,
            (Op::DynamicSlice(size), _) => {
                let known = |axis: usize| match self.number(inputs[1 + axis])? {
                    Scalar::Int(start) => Some(start.clamp(0, (shape[axis] - size[axis]) as i128) as usize),
                    _ => None,
                };
                let start: Shape = (0..size.len()).map(known).collect::<Option<_>>()?;
                let limit = start.iter().zip(size).map(|(start, n)| start + n).collect();
                (Op::Slice(Box::new(Slice { start, limit, step: smallvec![1; size.len()] })), x)
            }
            _ => return None,
        };
        Some((op, smallvec![operand]))
    }

    /// The slice as one of a single part, if it lies in one.
    fn within_part(&self, slice: &Slice, axis: usize, parts: &[Value]) -> Option<(Op, Value)> {
        let mut slice = slice.clone();
        for &part in parts.iter().take(SEARCHED_PARTS) {
            let length = self.ty(part).shape[axis];
            if slice.limit[axis] <= length {
                return Some((Op::Slice(Box::new(slice)), part));
            }
            slice.start[axis] = slice.start[axis].checked_sub(length)?;
            slice.limit[axis] -= length;
        }
        None
    }

    /// A product that reads a transposed operand where it lies, if the result's axes stay in order.
    fn without_transposes(&self, dot: &Dot, inputs: &[Value]) -> Option<(Op, Values)> {
        (0..2).find_map(|side| {
            let (Op::Transpose(order), &[inner]) = self.source(inputs[side])? else { return None };
            pick(order, &dot.free(side, order.len())).is_sorted().then(|| {
                let (mut dot, mut inputs) = (dot.clone(), Values::from_slice(inputs));
                dot.batch[side] = pick(order, &dot.batch[side]);
                dot.contract[side] = pick(order, &dot.contract[side]);
                inputs[side] = inner;
                (Op::Dot(Box::new(dot)), inputs)
            })
        })
    }
}

/// `outer` of `first` as one slice, whose result has this shape and is not empty.
fn composed(first: &Slice, outer: &Slice, shape: &[usize]) -> Slice {
    let mut slice = first.clone();
    for (axis, &n) in shape.iter().enumerate() {
        slice.start[axis] += outer.start[axis] * first.step[axis];
        slice.step[axis] = if n == 1 { 1 } else { first.step[axis] * outer.step[axis] };
        slice.limit[axis] = slice.start[axis] + (n - 1) * slice.step[axis] + 1;
    }
    slice
}
