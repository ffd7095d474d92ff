//! Buffers: host tensors, with a byte for each element of under 8 bits.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use tenzr_ir::{DType, MAX_RANK, Shape, Storage, Strides, Tensor, Type};
use tenzr_pjrt::Element;
use tenzr_pjrt::sys::{self, Handle};

use crate::client::Device;
use crate::table::{READY, Table, answer, give, object, release, span};

/// The row-major order of any rank is a tail of this.
static DESCENDING: [i64; MAX_RANK] = {
    let (mut axes, mut i) = ([0; MAX_RANK], 0);
    while i < MAX_RANK {
        axes[i] = (MAX_RANK - 1 - i) as i64;
        i += 1;
    }
    axes
};

/// A `PJRT_Buffer`.
pub struct Buffer(pub(crate) Contents);

pub(crate) enum Contents {
    /// An argument or a result of one call, with any strides, which nothing can delete or donate.
    Lent(Tensor),
    Owned(Box<Owned>),
}

pub(crate) struct Owned {
    ty: Type,
    device: usize,
    state: Mutex<State>,
}

struct State {
    /// None once it is deleted or donated.
    tensor: Option<Tensor>,
    /// One for each external reference, which keeps the memory from being freed or overwritten.
    references: Vec<Arc<Storage>>,
}

fn deleted() -> anyhow::Error {
    error!(Value, "the buffer has been deleted or donated")
}

impl Owned {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tensor(&self) -> Result<Tensor> {
        self.state().tensor.clone().ok_or_else(deleted)
    }

    pub fn take(&self) -> Result<Tensor> {
        self.state().tensor.take().ok_or_else(deleted)
    }

    fn pointer(&self) -> Result<*mut u8> {
        Ok(self.state().tensor.as_ref().ok_or_else(deleted)?.bytes().as_ptr().cast_mut())
    }

    fn dimensions(&self) -> (*const i64, usize) {
        span(bytemuck::cast_slice(&self.ty.shape))
    }

    /// The same values on a device. Nothing writes memory that two buffers share, so that is not copied.
    fn copy_to(&self, device: &Device) -> Result<Handle> {
        Ok(give(Buffer::new(self.tensor()?, device.id)))
    }

    fn add_reference(&self) -> Result<()> {
        let State { tensor, references } = &mut *self.state();
        references.push(tensor.as_ref().ok_or_else(deleted)?.storage().clone());
        Ok(())
    }

    fn drop_reference(&self) -> Result<()> {
        let reference = self.state().references.pop();
        reference.map(drop).ok_or_else(|| error!(Value, "the buffer has no external reference"))
    }
}

impl Buffer {
    /// A buffer that owns a tensor, and may be donated. Only a dense one may reach a client.
    #[inline]
    pub fn new(tensor: Tensor, device: usize) -> Buffer {
        let ty = tensor.ty();
        let state = Mutex::new(State { tensor: Some(tensor), references: Vec::new() });
        Buffer(Contents::Owned(Box::new(Owned { ty, device, state })))
    }

    /// A buffer that is only for passing to a run, and cheaper than [`Buffer::new`].
    #[inline]
    pub fn lent(tensor: Tensor) -> Buffer {
        Buffer(Contents::Lent(tensor))
    }

    #[inline]
    pub fn handle(&self) -> Handle {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// Destroys a result of a run, and gives its tensor.
    ///
    /// # Safety
    /// The handle must be a buffer that the plugin made and that nothing else owns.
    #[inline]
    pub unsafe fn into_tensor(handle: Handle) -> Result<Tensor> {
        // SAFETY: passed on to the caller.
        match unsafe { Box::from_raw(handle.cast::<Buffer>()) }.0 {
            Contents::Lent(tensor) => Ok(tensor),
            Contents::Owned(owned) => {
                owned.state.into_inner().unwrap_or_else(PoisonError::into_inner).tensor.ok_or_else(deleted)
            }
        }
    }

    #[inline]
    pub(crate) fn matches(&self, ty: &Type) -> bool {
        match &self.0 {
            Contents::Lent(tensor) => tensor.dtype() == ty.dtype && tensor.shape().iter().eq(&ty.shape),
            Contents::Owned(owned) => owned.ty.matches(ty),
        }
    }

    pub(crate) fn ty(&self) -> Type {
        match &self.0 {
            Contents::Lent(tensor) => tensor.ty(),
            Contents::Owned(owned) => owned.ty.clone(),
        }
    }
}

// The functions below are unsafe for one reason: their pointers must be valid as the header describes.

unsafe fn owned<'a>(handle: Handle) -> Result<&'a Owned> {
    // SAFETY: passed on to the caller.
    match &unsafe { object::<Buffer>(handle) }?.0 {
        Contents::Owned(owned) => Ok(owned),
        Contents::Lent(_) => fail!(Value, "the buffer is only lent"),
    }
}

/// The device that a call names, by itself or by its memory.
unsafe fn target(device: Handle, memory: Handle) -> Result<usize> {
    // SAFETY: passed on to the caller.
    Ok(unsafe { object::<Device>(if memory.is_null() { device } else { memory }) }?.id)
}

unsafe fn array_type(element: i32, dims: *const i64, rank: usize) -> Result<Type> {
    if Element(element) == Element::TOKEN {
        return Ok(Type::new(DType::Bool, &[0]));
    }
    let Some(dtype) = Element(element).dtype() else { fail!(Value, "there is no element type {element}") };
    // SAFETY: passed on to the caller.
    let dims = unsafe { sys::slice(dims, rank) };
    let shape = dims.iter().map(|&n| usize::try_from(n)).collect::<Result<Shape, _>>();
    let ty = Type::new(dtype, &shape.map_err(|_| error!(Value, "the dimensions {dims:?} are negative"))?);
    ty.validate().map(|()| ty)
}

/// The axes from major to minor that a layout asks for, unless it is null.
unsafe fn axis_order(layout: Handle, ty: &Type) -> Result<Option<Shape>> {
    const TILED: i32 = 0;
    // SAFETY: passed on to the caller. The strided form starts with a list and its length too.
    let Some(layout) = (unsafe { layout.cast::<sys::Buffer_MemoryLayout>().as_ref() }) else {
        return Ok(None);
    };
    // SAFETY: as above.
    let list = unsafe { sys::slice(layout.tiled.minor_to_major, layout.tiled.minor_to_major_size) };
    if layout.r#type != TILED {
        let dense =
            Tensor::dense_strides(&ty.shape).into_iter().map(|n| (n * ty.dtype.size() as isize) as i64);
        require!(dense.eq(list.iter().copied()), NotImplemented, "a strided layout must be row-major");
        return Ok(None);
    }
    let order: Shape = list.iter().rev().map(|&axis| axis as usize).collect();
    let whole = order.len() == ty.rank() && (0..ty.rank()).all(|axis| order.contains(&axis));
    require!(whole || ty.size() == 0, Value, "the layout {list:?} does not fit {ty}");
    require!(layout.tiled.num_tiles == 0, NotImplemented, "a layout cannot have tiles");
    Ok(Some(order).filter(|order| whole && !order.is_sorted()))
}

unsafe fn require_row_major(layout: Handle, ty: &Type) -> Result<()> {
    // SAFETY: passed on to the caller.
    require!(unsafe { axis_order(layout, ty) }?.is_none(), NotImplemented, "buffers are always row-major");
    Ok(())
}

/// Copies whatever the semantics allow, so that a later change to the host's array cannot reach the buffer.
unsafe fn upload(args: &sys::Client_BufferFromHostBuffer) -> Result<Tensor> {
    // SAFETY: passed on to the caller.
    let (ty, given) = unsafe {
        let ty = array_type(args.r#type, args.dims, args.num_dims)?;
        require_row_major(args.device_layout, &ty)?;
        (ty, sys::slice(args.byte_strides, args.num_byte_strides))
    };
    let (width, Some(first)) =
        (ty.dtype.size(), NonNull::new(args.data.cast_mut()).filter(|_| ty.size() > 0))
    else {
        require!(ty.size() == 0, Value, "the host's data is null");
        return Tensor::zeros(ty.dtype, &ty.shape);
    };
    require!(given.is_empty() || given.len() == ty.rank(), Value, "the strides do not fit {ty}");
    let mut strides: Strides = match given {
        [] => Tensor::dense_strides(&ty.shape).iter().map(|step| step * width as isize).collect(),
        _ => given.iter().map(|&step| step as isize).collect(),
    };
    let reaches = ty.shape.iter().zip(&strides).map(|(&n, step)| (n as isize - 1) * step);
    let (low, high) = reaches.fold((0, 0), |(low, high), reach| (low + reach.min(0), high + reach.max(0)));
    // An array whose elements are not aligned is read as bytes, along one more axis.
    let aligned = first.addr().get() % width == 0 && strides.iter().all(|step| step % width as isize == 0);
    let (dtype, mut shape) = (if aligned { ty.dtype } else { DType::U8 }, ty.shape.clone());
    strides.iter_mut().for_each(|step| *step /= dtype.size() as isize);
    if !aligned {
        shape.push(width);
        strides.push(1);
    }
    // SAFETY: the strides reach these bytes, and the view ends with this call.
    let storage = unsafe { Storage::foreign(first.offset(low), (high - low) as usize + width, Box::new(())) };
    let view = Tensor::over(Arc::new(storage), dtype, shape, strides, -low as usize / dtype.size());
    Tensor::build(ty.dtype, &ty.shape, |out| {
        view.copy_to(out);
        clear_spare_bits(ty.dtype, out);
    })
}

/// Makes another's bytes hold booleans and elements of under 8 bits as our kernels expect them.
pub fn clear_spare_bits(dtype: DType, bytes: &mut [u8]) {
    match dtype {
        DType::Bool => bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
        _ if dtype.bits() < 8 => bytes.iter_mut().for_each(|byte| *byte &= (1 << dtype.bits()) - 1),
        _ => {}
    }
}

/// Tells the owner of viewed memory when nothing reads it any more.
struct Loan(Option<unsafe extern "C" fn(Handle, Handle)>, Handle, Handle);

// SAFETY: the header lets any thread make the call.
unsafe impl Send for Loan {}
// SAFETY: nothing reads it through a shared reference.
unsafe impl Sync for Loan {}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: this is the client's callback with its own arguments, called once.
        self.0.inspect(|done| unsafe { done(self.1, self.2) });
    }
}

unsafe fn view(args: &sys::Client_CreateViewOfDeviceBuffer) -> Result<Tensor> {
    // SAFETY: passed on to the caller.
    let ty = unsafe { array_type(args.element_type, args.dims, args.num_dims) }?;
    // SAFETY: as above.
    unsafe { require_row_major(args.layout, &ty) }?;
    require!(ty.dtype.bits() >= 8, NotImplemented, "an array of {} cannot be viewed", ty.dtype);
    let start = NonNull::new(args.device_buffer_ptr).or((ty.size() == 0).then(NonNull::dangling));
    let Some(start) = start.filter(|start| ty.size() == 0 || start.addr().get() % ty.dtype.size() == 0)
    else {
        fail!(Value, "the memory is null, or is not aligned for {}", ty.dtype)
    };
    let loan = Loan(args.on_delete_callback, args.device_buffer_ptr.cast(), args.on_delete_callback_arg);
    // SAFETY: the client keeps the array there until the loan ends.
    let storage = unsafe { Storage::shared(start, ty.bytes(), Box::new(loan)) };
    let strides = Tensor::dense_strides(&ty.shape);
    Ok(Tensor::over(Arc::new(storage), ty.dtype, ty.shape, strides, 0))
}

unsafe fn download(args: &mut sys::Buffer_ToHostBuffer) -> Result<()> {
    // SAFETY: passed on to the caller.
    let buffer = unsafe { owned(args.src) }?;
    let bytes = buffer.ty.bytes();
    args.event = READY;
    if args.dst.is_null() {
        args.dst_size = bytes;
        return Ok(());
    }
    require!(bytes <= args.dst_size, Value, "{} takes {bytes} bytes, not {}", buffer.ty, args.dst_size);
    let mut tensor = buffer.tensor()?;
    // SAFETY: as above.
    if let Some(order) = unsafe { axis_order(args.host_layout.cast(), &buffer.ty) }? {
        tensor = tensor.transpose(&order).dense()?;
    }
    // SAFETY: the destination has that much room.
    unsafe { args.dst.copy_from(tensor.bytes().as_ptr(), bytes) };
    Ok(())
}

unsafe fn download_part(args: &mut sys::Buffer_CopyRawToHost) -> Result<()> {
    // SAFETY: passed on to the caller.
    let tensor = unsafe { owned(args.buffer) }?.tensor()?;
    let part =
        tensor.bytes().get(args.offset as usize..).and_then(|rest| rest.get(..args.transfer_size as usize));
    let Some(part) = part else { fail!(Value, "the range lies outside the buffer") };
    // SAFETY: the destination has that much room.
    unsafe { args.dst.copy_from(part.as_ptr(), part.len()) };
    args.event = READY;
    Ok(())
}

pub fn register(table: &mut Table) {
    // SAFETY: the header has the client pass our own live handles, and lists of the lengths that it states.
    unsafe {
        answer! { table, a:
            Client_BufferFromHostBuffer => (a.buffer, a.done_with_host_buffer) =
                (give(Buffer::new(upload(a)?, target(a.device, a.memory)?)), READY);
            Client_CreateViewOfDeviceBuffer => {
                let device = target(a.device, a.memory)?;
                a.buffer = give(Buffer::new(view(a)?, device));
            };
            Client_CreateUninitializedBuffer => {
                let ty = array_type(a.shape_element_type, a.shape_dims, a.shape_num_dims)?;
                require_row_major(a.shape_layout, &ty)?;
                a.buffer = give(Buffer::new(Tensor::zeros(ty.dtype, &ty.shape)?, target(a.device, a.memory)?));
            };
            Buffer_Destroy => release::<Buffer>(a.buffer);
            Buffer_Delete => _ = owned(a.buffer)?.take();
            Buffer_IsDeleted => a.is_deleted = owned(a.buffer)?.state().tensor.is_none();
            Buffer_ElementType => a.r#type = Element::exact(owned(a.buffer)?.ty.dtype).0;
            Buffer_Dimensions => (a.dims, a.num_dims) = owned(a.buffer)?.dimensions();
            Buffer_UnpaddedDimensions => (a.unpadded_dims, a.num_dims) = owned(a.buffer)?.dimensions();
            Buffer_DynamicDimensionIndices => (a.dynamic_dim_indices, a.num_dynamic_dims) = span(&[]);
            Buffer_GetMemoryLayout => {
                a.layout = sys::Buffer_MemoryLayout::default();
                (a.layout.tiled.minor_to_major, a.layout.tiled.minor_to_major_size) =
                    span(&DESCENDING[MAX_RANK - owned(a.buffer)?.ty.rank()..]);
            };
            Buffer_OnDeviceSizeInBytes => a.on_device_size_in_bytes = owned(a.buffer)?.ty.bytes();
            Buffer_Device => a.device = Device::handle(owned(a.buffer)?.device);
            Buffer_Memory => a.memory = Device::handle(owned(a.buffer)?.device);
            Buffer_IsOnCpu => a.is_on_cpu = true;
            Buffer_ReadyEvent => a.event = owned(a.buffer)?.pointer().map(|_| READY)?;
            Buffer_CopyToDevice => a.dst_buffer = owned(a.buffer)?.copy_to(object(a.dst_device)?)?;
            Buffer_CopyToMemory => a.dst_buffer = owned(a.buffer)?.copy_to(object(a.dst_memory)?)?;
            Buffer_ToHostBuffer => download(a)?;
            Buffer_CopyRawToHost => download_part(a)?;
            Buffer_UnsafePointer => a.buffer_pointer = owned(a.buffer)?.pointer()?.expose_provenance();
            Buffer_OpaqueDeviceMemoryDataPointer => a.device_memory_ptr = owned(a.buffer)?.pointer()?;
            Buffer_IncreaseExternalReferenceCount => owned(a.buffer)?.add_reference()?;
            Buffer_DecreaseExternalReferenceCount => owned(a.buffer)?.drop_reference()?;
        }
    }
}
