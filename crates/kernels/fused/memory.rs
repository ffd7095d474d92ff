//! Where a nest's operands lie when it runs.

use crate::affine::Affine;

/// Where a buffer starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    /// One of the inputs, or after them of the outputs.
    Argument(usize),
    /// Among the temporaries of all threads, and `pitch` further on for each task.
    Shared { offset: usize, pitch: usize },
    /// In the thread's own memory, which holds only the current block's rows, of `pitch` bytes each.
    Local { offset: usize, pitch: usize },
    /// At zero: the address is a loop index.
    Index,
}

/// An operand's address at the first point of its nest.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub base: Base,
    pub offset: isize,
    /// For each shift, where its scalar lies, its greatest value and its bytes.
    pub shifts: Box<[(Base, i64, isize)]>,
}

impl Origin {
    /// The start of a position among elements of `size` bytes.
    pub fn new(own: Base, at: &Affine, size: usize, base: &dyn Fn(usize) -> Base) -> Origin {
        let shifts = at.shifts.iter().map(|s| (base(s.buffer), s.most as i64, s.stride * size as isize));
        Origin { base: own, offset: at.offset * size as isize, shifts: shifts.collect() }
    }
}

/// The memory of one block of one task.
#[derive(Clone, Copy)]
pub struct Memory {
    pub arguments: *const *mut u8,
    pub shared: *mut u8,
    pub locals: *mut u8,
    pub scratch: *mut u8,
    pub task: usize,
    pub first_row: usize,
}

// SAFETY: it holds only addresses, and those who follow them keep their writes apart.
unsafe impl Sync for Memory {}

impl Memory {
    /// # Safety
    /// It must hold the buffers for which `base` was planned.
    #[inline(always)]
    unsafe fn start(&self, base: Base) -> *mut u8 {
        if let Base::Argument(index) = base {
            // SAFETY: the caller's promise.
            return unsafe { *self.arguments.add(index) };
        }
        match base {
            Base::Shared { offset, pitch } => self.shared.wrapping_add(offset + self.task * pitch),
            Base::Local { offset, pitch } => {
                self.locals.wrapping_add(offset).wrapping_sub(self.first_row * pitch)
            }
            Base::Argument(_) | Base::Index => std::ptr::null_mut(),
        }
    }

    /// # Safety
    /// It must hold the buffers for which `origin` was planned, and the scalars of its shifts must be written.
    #[inline(always)]
    pub unsafe fn locate(&self, origin: &Origin) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            let mut offset = origin.offset;
            for &(scalar, most, bytes) in &origin.shifts {
                offset += self.start(scalar).cast::<i64>().read().min(most).max(0) as isize * bytes;
            }
            self.start(origin.base).wrapping_offset(offset)
        }
    }
}
