//! Compiles tile programs to AVX-512 or AVX2 code, in tens of microseconds.
//!
//! `lower`, `arithmetic` and `convert` turn steps into the `uop`s of a loop over vectors of columns, `formula` does so for the
//! math functions, `order` interleaves them, `allocate` gives them registers, and `emit` wraps them in loops with the
//! help of `assemble`.
//! Every value has the bits that the slice routines give; only the order within a reduction differs.

mod allocate;
mod arithmetic;
mod assemble;
mod avx2;
mod avx2_integers;
mod convert;
mod emit;
mod fold;
mod formula;
mod interleave;
mod lookup;
mod lower;
mod opcodes;
mod order;
mod product;
mod range;
mod tables;
mod uop;

use std::slice::{from_raw_parts, from_raw_parts_mut};

use memmap2::{Mmap, MmapMut};
use pulp::Arch;
use tenzr_elementwise::Routine;

use crate::layout::LANES;
use crate::product::SumTile;
use crate::program::{Program, Slot};
use lower::Lowered;
use uop::Builder;

/// The bytes of one vector of operands for a [`Callee`].
const OPERAND: usize = LANES * 8;

/// A slice routine that generated code calls on one vector, for what has no instructions of its own.
#[derive(Clone, Copy)]
pub struct Callee {
    routine: Routine,
    /// The bytes of an input and of the result.
    bytes: [usize; 2],
    /// The offset in the frame of the two inputs and then the result.
    area: usize,
}

/// Generated code calls this, with a frame that holds the callee's inputs.
unsafe extern "sysv64" fn call(callee: &Callee, frame: *mut u8) {
    let [input, result] = callee.bytes;
    // SAFETY: the frame has an area of three operands for each callee. A unary routine ignores the second.
    unsafe {
        let area = frame.add(callee.area);
        let inputs = [from_raw_parts(area, input), from_raw_parts(area.add(OPERAND), input)];
        (callee.routine)(&inputs, from_raw_parts_mut(area.add(2 * OPERAND), result));
    }
}

/// A compiled program.
pub struct Code {
    memory: Mmap,
    entry: usize,
    frame: usize,
    /// The code holds their addresses.
    _callees: Box<[Callee]>,
}

/// The code, the position of its entry, and the bytes of its frame.
type Emitted = (Vec<u8>, usize, usize);

/// An empty builder for this processor, unless that lacks the instructions.
pub fn builder() -> Option<Builder> {
    match tenzr_simd::arch() {
        Arch::V4(_) => Some(Builder::new(false)),
        Arch::V3(_) if is_x86_feature_detected!("f16c") => Some(Builder::new(true)),
        _ => None,
    }
}

/// Compiles a program, unless the processor lacks the instructions or the system forbids executable memory.
pub fn compile(program: &Program) -> Option<Code> {
    Code::new(lower::lower(program, builder()?.avx2), |lowered, callees| {
        emit::emit(program, lowered, callees)
    })
}

/// As [`compile`], for a streamed product.
pub fn compile_sums(tile: &SumTile) -> Option<Code> {
    Code::new(product::lower(tile, builder()?), |lowered, callees| product::emit(tile, lowered, callees))
}

impl Code {
    fn new(mut lowered: Lowered, emit: impl FnOnce(&Lowered, &[Callee]) -> Emitted) -> Option<Code> {
        let callees = std::mem::take(&mut lowered.builder.callees).into_boxed_slice();
        let (bytes, entry, frame) = emit(&lowered, &callees);
        let mut memory = MmapMut::map_anon(bytes.len()).ok()?;
        memory.copy_from_slice(&bytes);
        Some(Code { memory: memory.make_exec().ok()?, entry, frame, _callees: callees })
    }

    /// The bytes of scratch memory that a call needs.
    pub fn frame(&self) -> usize {
        self.frame
    }

    pub fn entry(&self) -> *const () {
        self.memory[self.entry..].as_ptr().cast()
    }

    /// # Safety
    /// As for [`crate::program::TileKernel::run`].
    #[inline]
    pub unsafe fn run(&self, slots: &mut [Slot], rows: usize, columns: usize, frame: *mut u8) {
        type Entry = unsafe extern "sysv64" fn(*mut Slot, usize, usize, *mut u8);
        // SAFETY: `emit` put a function of this type at `entry`, and the caller vouches for its arguments.
        unsafe {
            let entry = std::mem::transmute::<*const (), Entry>(self.entry());
            entry(slots.as_mut_ptr(), rows, columns, frame);
        }
    }
}
