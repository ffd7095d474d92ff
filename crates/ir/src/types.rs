//! Array types.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::DType;

pub type Shape = SmallVec<[usize; 4]>;
pub type Axes = SmallVec<[usize; 4]>;

/// The most dimensions that an array may have, as in NumPy.
pub const MAX_RANK: usize = 64;

/// The most bytes that a type may describe. Far above any memory, and low enough that offsets never overflow.
const MAX_BYTES: usize = 1 << 60;

/// The static type of an array. A weak one came from Python scalars and yields in promotion.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    pub dtype: DType,
    pub shape: Shape,
    pub weak: bool,
}

/// A copy of a short list. `SmallVec` would clone it element by element, and eager ops clone several.
#[inline]
pub(crate) fn copied<T: Copy>(list: &SmallVec<[T; 4]>) -> SmallVec<[T; 4]> {
    // SAFETY: a list that has not spilled owns no memory, and its elements are `Copy`.
    if list.spilled() { list.clone() } else { unsafe { std::ptr::read(list) } }
}

#[inline]
pub(crate) fn filled<T: Copy>(value: T, len: usize) -> SmallVec<[T; 4]> {
    if len <= 4 { SmallVec::from_buf_and_len([value; 4], len) } else { SmallVec::from_elem(value, len) }
}

impl Clone for Type {
    #[inline]
    fn clone(&self) -> Type {
        Type { shape: copied(&self.shape), ..*self }
    }
}

impl Type {
    pub fn new(dtype: DType, shape: &[usize]) -> Type {
        Type { dtype, shape: Shape::from_slice(shape), weak: false }
    }

    pub fn scalar(dtype: DType) -> Type {
        Type::new(dtype, &[])
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that a dense host array of this type takes.
    pub fn bytes(&self) -> usize {
        self.size() * self.dtype.size()
    }

    pub fn with_shape(&self, shape: &[usize]) -> Type {
        Type { dtype: self.dtype, shape: Shape::from_slice(shape), weak: self.weak }
    }

    /// The same shape with another dtype, not weak.
    pub fn with_dtype(&self, dtype: DType) -> Type {
        Type::new(dtype, &self.shape)
    }

    pub fn with_weak(&self, weak: bool) -> Type {
        Type { weak, ..self.with_shape(&self.shape) }
    }

    /// Whether dtype and shape agree, whatever the weak flags.
    pub fn matches(&self, other: &Type) -> bool {
        self.dtype == other.dtype && self.shape == other.shape
    }

    /// Refuses a type whose rank or size is past the limits.
    pub fn validate(&self) -> Result<()> {
        let rank = self.rank();
        require!(rank <= MAX_RANK, Value, "an array may have {MAX_RANK} dimensions, but this one has {rank}");
        let bytes = self.shape.iter().try_fold(self.dtype.size(), |n, &d| n.checked_mul(d.max(1)));
        require!(bytes.is_some_and(|n| n <= MAX_BYTES), Value, "an array of type {self} is too large");
        Ok(())
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dims: Vec<String> = self.shape.iter().map(usize::to_string).collect();
        write!(f, "{}{}[{}]", if self.weak { "~" } else { "" }, self.dtype.short_name(), dims.join(","))
    }
}

/// The axes below `rank` that are not in `axes`, in order.
pub fn other_axes(rank: usize, axes: &[usize]) -> Axes {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

/// The entries of `values` at `axes`.
pub fn pick(values: &[usize], axes: &[usize]) -> Shape {
    axes.iter().map(|&axis| values[axis]).collect()
}
