//! Describes small work as plain calls of generated code, for a caller that generates code itself.

use crate::memory::{Base, Origin};

/// What an address counts from.
#[derive(Clone, Copy)]
pub enum Start {
    /// One of the inputs, or after them of the outputs.
    Argument(usize),
    Scratch,
    Zero,
}

/// An operand's first element, and the bytes from one row to the next.
pub struct TileOperand {
    pub at: (Start, isize),
    /// For each `I64` that moves it: where that lies, the greatest value to which it is clamped from zero on, and the
    /// bytes of a step.
    pub shifts: Vec<((Start, isize), usize, isize)>,
    pub step: isize,
}

/// A call of `extern "sysv64" fn(slots, rows, columns, frame)`, where `slots` points at the address and the step of
/// each operand, and may be overwritten. Steps are read only if there are several rows.
pub struct TileCall {
    /// It is valid while the kernel lives.
    pub entry: *const (),
    pub operands: Vec<TileOperand>,
    pub shape: [usize; 2],
    /// The offset of the frame in scratch memory.
    pub frame: usize,
}

impl TileOperand {
    /// The operand of a phase with one block, whose own temporaries lie so many bytes into scratch memory.
    pub(crate) fn new(origin: &Origin, step: isize, locals: usize) -> TileOperand {
        let place = |base: Base, more: isize| match base {
            Base::Argument(index) => (Start::Argument(index), more),
            Base::Shared { offset, .. } => (Start::Scratch, offset as isize + more),
            Base::Local { offset, .. } => (Start::Scratch, (locals + offset) as isize + more),
            Base::Index => (Start::Zero, more),
        };
        let shifts = origin.shifts.iter().map(|&(base, most, bytes)| (place(base, 0), most as usize, bytes));
        TileOperand { at: place(origin.base, origin.offset), shifts: shifts.collect(), step }
    }
}
