//! Immutable arrays in host memory, as strided views of shared storage.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::any::Any;
use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tenzr_arrange::View;
use tenzr_simd::{memory, strides};

use super::memory::memory_limit;
use super::types::{copied, filled};
use super::{DType, Scalar, Shape, Type, pick};

/// Steps between neighbours along each axis, in elements. They may be zero or negative.
pub type Strides = SmallVec<[isize; 4]>;

/// A Rust type that is the element of a dtype. Booleans are stored as the bytes 0 and 1.
pub trait Element: bytemuck::Pod + Send + Sync {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($ty:ty => $dtype:ident),+) => { $(impl Element for $ty { const DTYPE: DType = DType::$dtype; })+ };
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);
elements!(num_complex::Complex32 => C64, num_complex::Complex64 => C128);

enum Owner {
    Ours(Layout),
    Foreign {
        #[expect(dead_code, reason = "held to keep the memory alive")]
        keeper: Box<dyn Any + Send + Sync>,
        shared: bool,
    },
}

/// A block of host memory, ours or borrowed.
pub struct Storage {
    start: NonNull<u8>,
    len: usize,
    owner: Owner,
}

// SAFETY: the bytes are written only through `&mut Storage`, and the owner is `Send + Sync`.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

impl Storage {
    fn allocate(len: usize, zeroed: bool) -> Result<Storage> {
        // The system would promise any amount, and end the process when it is touched.
        let fits = len < 1 << 24 || len <= memory_limit();
        require!(
            fits,
            Memory,
            "cannot allocate {len} bytes for an array: there are {} in all",
            memory_limit()
        );
        // PJRT shares only 64-byte aligned memory. Small blocks are cheaper to copy than to align.
        let layout = Layout::from_size_align(len.max(1), if len < 256 { 16 } else { 64 })?;
        // SAFETY: the layout's size is not zero.
        let start =
            if zeroed { NonNull::new(unsafe { alloc_zeroed(layout) }) } else { memory::allocate(layout) };
        let Some(start) = start else { fail!(Memory, "cannot allocate {len} bytes for an array") };
        Ok(Storage { start, len, owner: Owner::Ours(layout) })
    }

    /// Borrows memory that nobody writes, for as long as `owner` lives.
    ///
    /// # Safety
    /// `len` bytes at `start` must stay readable until `owner` drops, and be aligned for their elements.
    pub unsafe fn foreign(start: NonNull<u8>, len: usize, owner: Box<dyn Any + Send + Sync>) -> Storage {
        Storage { start, len, owner: Owner::Foreign { keeper: owner, shared: false } }
    }

    /// Borrows memory that its owner may write between our operations. Work that reads it is never deferred.
    ///
    /// # Safety
    /// As for [`Storage::foreign`].
    pub unsafe fn shared(start: NonNull<u8>, len: usize, owner: Box<dyn Any + Send + Sync>) -> Storage {
        Storage { start, len, owner: Owner::Foreign { keeper: owner, shared: true } }
    }

    /// Whether its owner may write it.
    #[inline]
    pub fn is_shared(&self) -> bool {
        matches!(self.owner, Owner::Foreign { shared: true, .. })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: every constructor makes `len` bytes readable for the life of `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Owner::Ours(layout) = self.owner {
            // SAFETY: `allocate` got this block with this layout.
            unsafe { dealloc(self.start.as_ptr(), layout) }
        }
    }
}

/// A host array. Equality and hashing go by dtype, shape and bits.
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    strides: Strides,
    offset: usize,
    storage: Arc<Storage>,
}

impl Clone for Tensor {
    #[inline]
    fn clone(&self) -> Tensor {
        Tensor {
            shape: copied(&self.shape),
            strides: copied(&self.strides),
            storage: self.storage.clone(),
            ..*self
        }
    }
}

impl Tensor {
    /// The strides of a dense row-major array.
    #[inline]
    pub fn dense_strides(shape: &[usize]) -> Strides {
        let mut strides = filled(1, shape.len());
        let mut step = 1isize;
        for (stride, &n) in strides.iter_mut().zip(shape).rev() {
            *stride = step;
            step = step.wrapping_mul(n as isize);
        }
        strides
    }

    #[inline]
    fn allocate(dtype: DType, shape: &[usize], zeroed: bool) -> Result<Tensor> {
        let bytes = shape.iter().fold(dtype.size(), |bytes, &n| bytes.saturating_mul(n));
        if !(1..1 << 32).contains(&bytes) || shape.len() > 4 {
            Type::new(dtype, shape).validate()?;
        }
        let storage = Arc::new(Storage::allocate(bytes, zeroed)?);
        let mut own = filled(0, shape.len());
        own.iter_mut().zip(shape).for_each(|(own, &n)| *own = n);
        Ok(Tensor { dtype, shape: own, strides: Tensor::dense_strides(shape), offset: 0, storage })
    }

    /// A dense array whose bytes are all zero.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Tensor::allocate(dtype, shape, true)
    }

    /// A dense array filled by `fill`, which finds arbitrary bytes and should write them all.
    pub fn build(dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [u8])) -> Result<Tensor> {
        let tensor = Tensor::allocate(dtype, shape, false)?;
        // SAFETY: the block is new, so nothing else can see it.
        fill(unsafe { std::slice::from_raw_parts_mut(tensor.storage.start.as_ptr(), tensor.storage.len) });
        Ok(tensor)
    }

    /// A copy of dense row-major bytes.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        let ty = Type::new(dtype, shape);
        ty.validate()?;
        require!(bytes.len() == ty.bytes(), Value, "{ty} takes {} bytes, not {}", ty.bytes(), bytes.len());
        Tensor::build(dtype, shape, |out| out.copy_from_slice(bytes))
    }

    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Tensor> {
        Tensor::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    pub fn scalar(dtype: DType, value: impl Into<Scalar>) -> Tensor {
        Tensor::build(dtype, &[], |out| value.into().write(dtype, out)).expect("a scalar fits in memory")
    }

    /// A view of `storage` whose first element is `offset` elements in.
    pub fn over(
        storage: Arc<Storage>,
        dtype: DType,
        shape: Shape,
        strides: Strides,
        offset: usize,
    ) -> Tensor {
        assert_eq!(shape.len(), strides.len());
        if shape.contains(&0) {
            return Tensor { dtype, shape, strides, offset: 0, storage };
        }
        let (low, high) =
            shape.iter().zip(&strides).fold((offset as isize, offset as isize), |(low, high), (&n, &s)| {
                let reach = (n as isize - 1) * s;
                (low + reach.min(0), high + reach.max(0))
            });
        assert!(
            low >= 0 && (high as usize + 1) * dtype.size() <= storage.len,
            "a view must lie in its storage"
        );
        Tensor { dtype, shape, strides, offset, storage }
    }

    /// Another view of the same storage, whose first element is `shift` elements from this one's.
    pub fn view(&self, shape: Shape, strides: Strides, shift: isize) -> Tensor {
        Tensor::over(self.storage.clone(), self.dtype, shape, strides, self.offset.wrapping_add_signed(shift))
    }

    /// The same bits as another dtype of the same size.
    pub fn with_dtype(&self, dtype: DType) -> Tensor {
        assert_eq!(dtype.size(), self.dtype.size());
        Tensor { dtype, ..self.clone() }
    }

    /// A view whose axis `i` is axis `permutation[i]`.
    pub fn transpose(&self, permutation: &[usize]) -> Tensor {
        self.view(pick(&self.shape, permutation), permutation.iter().map(|&a| self.strides[a]).collect(), 0)
    }

    /// A view in which axis `i` becomes axis `axes[i]` of `shape`, and elements repeat along the rest.
    pub fn broadcast(&self, shape: &[usize], axes: &[usize]) -> Tensor {
        let mut strides = filled(0, shape.len());
        for (i, &axis) in axes.iter().enumerate().filter(|&(i, _)| self.shape[i] != 1) {
            strides[axis] = self.strides[i];
        }
        self.view(Shape::from_slice(shape), strides, 0)
    }

    /// The same elements in another shape, copied only if no strides can describe that.
    pub fn reshape(&self, shape: &[usize]) -> Result<Tensor> {
        assert_eq!(self.size(), shape.iter().product::<usize>());
        match self.strides_as(shape) {
            Some(strides) => Ok(self.view(Shape::from_slice(shape), strides, 0)),
            None => self.copy()?.reshape(shape),
        }
    }

    fn strides_as(&self, shape: &[usize]) -> Option<Strides> {
        let mut strides = Tensor::dense_strides(shape);
        if !self.is_dense() {
            strides::reshape(&self.shape, &self.strides, shape, &mut strides)?;
        }
        Some(strides)
    }

    /// The array as the kernels take it.
    #[inline]
    pub fn as_view(&self) -> View<'_> {
        let layout =
            tenzr_arrange::Layout { offset: self.offset, shape: &self.shape, strides: &self.strides };
        View { bytes: self.storage.bytes(), width: self.dtype.size(), layout }
    }

    /// Whether another library may write its memory.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.storage.is_shared()
    }

    /// Whether some axis repeats the same memory.
    #[inline]
    pub fn is_broadcast(&self) -> bool {
        self.shape.iter().zip(&self.strides).any(|(&n, &stride)| n > 1 && stride == 0)
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The position of the first element in the storage, in elements.
    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    #[inline]
    pub fn ty(&self) -> Type {
        Type { dtype: self.dtype, shape: copied(&self.shape), weak: false }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements lie in row-major order with no gaps.
    #[inline]
    pub fn is_dense(&self) -> bool {
        strides::is_dense(&self.shape, &self.strides)
    }

    #[inline]
    fn span(&self) -> std::ops::Range<usize> {
        self.offset * self.dtype.size()..(self.offset + self.size()) * self.dtype.size()
    }

    /// The bytes of a dense array. Call [`Tensor::dense`] first.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        assert!(self.is_dense(), "only a dense array has its bytes in order");
        &self.storage.bytes()[self.span()]
    }

    /// The elements of a dense array, read as `T`.
    pub fn elements<T: bytemuck::Pod>(&self) -> &[T] {
        if self.size() == 0 { &[] } else { bytemuck::cast_slice(self.bytes()) }
    }

    /// The bytes for writing in place, if the array is dense and nothing else can see them.
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        let span = self.is_dense().then(|| self.span())?;
        let storage = Arc::get_mut(&mut self.storage).filter(|s| matches!(s.owner, Owner::Ours(_)))?;
        // SAFETY: we allocated the block, and hold the only reference to it.
        Some(&mut unsafe { std::slice::from_raw_parts_mut(storage.start.as_ptr(), storage.len) }[span])
    }

    /// The same values in row-major order, copied only if they are not so already.
    pub fn dense(&self) -> Result<Tensor> {
        if self.is_dense() { Ok(self.clone()) } else { self.copy() }
    }

    /// A dense copy that shares nothing.
    pub fn copy(&self) -> Result<Tensor> {
        Tensor::build(self.dtype, &self.shape, |out| self.copy_to(out))
    }

    /// Writes the elements in row-major order.
    pub fn copy_to(&self, out: &mut [u8]) {
        if out.len() <= 4096 && self.is_dense() {
            out.copy_from_slice(self.bytes());
        } else {
            tenzr_arrange::copy(self.as_view(), out);
        }
    }

    fn ordered_bytes(&self) -> Cow<'_, [u8]> {
        if self.is_dense() {
            return self.bytes().into();
        }
        let mut bytes = vec![0; self.size() * self.dtype.size()];
        self.copy_to(&mut bytes);
        bytes.into()
    }

    fn element_bytes(&self, mut index: usize) -> &[u8] {
        let mut position = self.offset as isize;
        for (&n, &stride) in self.shape.iter().zip(&self.strides).rev() {
            position += (index % n) as isize * stride;
            index /= n;
        }
        &self.storage.bytes()[position as usize * self.dtype.size()..][..self.dtype.size()]
    }

    /// The element at a row-major position.
    pub fn get(&self, index: usize) -> Scalar {
        Scalar::read(self.dtype, self.element_bytes(index))
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.ty())?;
        f.debug_list().entries((0..self.size().min(16)).map(|i| self.get(i))).finish()
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        self.dtype == other.dtype
            && self.shape == other.shape
            && self.ordered_bytes() == other.ordered_bytes()
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape).hash(state);
        state.write(&self.ordered_bytes());
    }
}

impl Serialize for Tensor {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let dense = self.dense().map_err(serde::ser::Error::custom)?;
        (self.dtype, &self.shape, serde_bytes::Bytes::new(dense.bytes())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tensor {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Tensor, D::Error> {
        let (dtype, shape, bytes) = <(DType, Shape, serde_bytes::ByteBuf)>::deserialize(deserializer)?;
        Tensor::from_bytes(dtype, &shape, &bytes).map_err(serde::de::Error::custom)
    }
}
