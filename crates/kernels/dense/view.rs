//! Where the elements of an array lie in a buffer.

use tenzr_simd::strides;

/// An array's place in a buffer, in elements. Strides may be zero or negative.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub start: isize,
}

impl View {
    /// A whole buffer, in row-major order.
    pub fn dense(shape: &[usize]) -> View {
        let mut strides = vec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
        }
        View { shape: shape.to_vec(), strides, start: 0 }
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// Where an element lies.
    #[inline]
    pub(crate) fn offset(&self, index: &[usize]) -> isize {
        index.iter().zip(&self.strides).fold(self.start, |at, (&i, stride)| at + i as isize * stride)
    }

    /// Whether all of a view that has elements lies in a buffer of `len`.
    pub(crate) fn fits(&self, len: usize) -> bool {
        let reaches = self.shape.iter().zip(&self.strides).map(|(&n, stride)| (n as isize - 1) * stride);
        let (low, high) =
            reaches.fold((self.start, self.start), |(low, high), r| (low + r.min(0), high + r.max(0)));
        low >= 0 && (high as usize) < len
    }

    /// The view whose axis `i` is this one's axis `axes[i]`.
    pub fn pick(&self, axes: &[usize]) -> View {
        View {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            start: self.start,
        }
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<View> {
        let mut result = View { start: self.start, ..View::dense(shape) };
        if self.size() > 0 {
            strides::reshape(&self.shape, &self.strides, shape, &mut result.strides)?;
        }
        Some(result)
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_dense(&self) -> bool {
        strides::is_dense(&self.shape, &self.strides)
    }
}
