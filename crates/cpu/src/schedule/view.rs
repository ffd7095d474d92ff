//! Arrays as a place and strides. The ops that only rearrange elements change a view, and move nothing.

use tenzr_ir::{DType, Op, Shape, Strides, Tensor, Type};
use tenzr_simd::strides;

use super::buffers::Place;

#[derive(Clone, Debug)]
pub struct View {
    /// Where the first element lies.
    pub place: Place,
    pub dtype: DType,
    pub shape: Shape,
    /// In elements.
    pub strides: Strides,
}

impl View {
    pub fn dense(place: Place, ty: &Type) -> View {
        let (shape, strides) = (Shape::from_slice(&ty.shape), Tensor::dense_strides(&ty.shape));
        View { place, dtype: ty.dtype, shape, strides }
    }

    pub fn ty(&self) -> Type {
        Type::new(self.dtype, &self.shape)
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.size() * self.dtype.size()
    }

    /// The bytes between neighbours along an axis.
    pub fn pitch(&self, axis: usize) -> isize {
        self.strides[axis] * self.dtype.size() as isize
    }

    pub fn is_dense(&self) -> bool {
        strides::is_dense(&self.shape, &self.strides)
    }

    /// The bytes from the first element to the one at a row-major position.
    pub fn offset_of(&self, mut position: usize) -> isize {
        (0..self.shape.len()).rev().fold(0, |offset, axis| {
            let index = position % self.shape[axis];
            position /= self.shape[axis];
            offset + index as isize * self.pitch(axis)
        })
    }

    /// The block of this shape that starts at the same element.
    pub fn block(&self, shape: &[usize]) -> View {
        View { shape: Shape::from_slice(shape), ..self.clone() }
    }

    /// The same view, `count` steps along an axis.
    pub fn shifted(mut self, axis: usize, count: usize) -> View {
        self.place.offset += count as isize * self.pitch(axis);
        self
    }

    /// The result of an op that is not empty, if strides can describe it.
    pub fn through(&self, op: &Op, result: &Type) -> Option<View> {
        let mut view = View { dtype: result.dtype, ..self.block(&result.shape) };
        match op {
            Op::Reshape(_) if self.is_dense() => view.strides = Tensor::dense_strides(&result.shape),
            Op::Reshape(_) => {
                view.strides.resize(result.rank(), 0);
                strides::reshape(&self.shape, &self.strides, &result.shape, &mut view.strides)?;
            }
            Op::Transpose(axes) => view.strides = axes.iter().map(|&axis| self.strides[axis]).collect(),
            Op::Broadcast { axes, .. } => {
                view.strides = Strides::from_elem(0, result.rank());
                for (from, &to) in axes.iter().enumerate().filter(|&(from, _)| self.shape[from] > 1) {
                    view.strides[to] = self.strides[from];
                }
            }
            Op::Reverse(axes) => {
                for &axis in axes {
                    view = view.shifted(axis, self.shape[axis] - 1);
                    view.strides[axis] *= -1;
                }
            }
            Op::Slice(slice) => {
                for axis in 0..result.rank() {
                    view = view.shifted(axis, slice.start[axis]);
                    // A step past the end of its axis is never taken, and may be too large to multiply.
                    view.strides[axis] *= if result.shape[axis] > 1 { slice.step[axis] as isize } else { 1 };
                }
            }
            _ => return None,
        }
        Some(view)
    }
}
