//! The work on one tile of rows and columns. Along a row, every operand is constant or has a short stride.

use smallvec::SmallVec;
use tenzr_elementwise::{Func, Lane};

use crate::interpret::Interpreter;
use crate::nest::Id;
use crate::product::SumTile;

/// An operand of one call: the address of its first element, and the bytes from one row to the next.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Slot {
    pub at: *mut u8,
    pub step: isize,
}

/// Where in a tile a value changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Varies {
    Never,
    ByRow,
    ByColumn,
}

/// What is known of a port when the program is built.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub varies: Varies,
    /// Whether every row is the same memory.
    pub repeats: bool,
    /// The elements from one column to the next, if it varies by column. Above one, offsets lie within a period.
    pub period: usize,
    /// Whether its stores may go around the cache. The thread must then fence before others read them.
    pub streams: bool,
    /// Whether the program both reads and writes its buffer.
    pub rewritten: bool,
    /// Whether a fold down columns stores its results there, instead of joining what is there. The row is whole, and
    /// has at most [`FRESH`] columns.
    pub fresh: bool,
}

/// One value or effect. Ports number the slots.
#[derive(Clone, Debug)]
pub enum Step {
    Constant(u64),
    /// The slot's address read as an integer, plus `step` for each column.
    Index {
        port: usize,
        step: isize,
    },
    /// Reads at `offset` bytes from the slot.
    Load {
        port: usize,
        offset: i32,
    },
    /// Reads the element at `position` from the slot, after clamping that to `0..=last`.
    Lookup {
        port: usize,
        position: Id,
        last: u32,
    },
    Apply(Func, SmallVec<[Id; 3]>),
    Bitcast(Id),
    Store {
        port: usize,
        offset: i32,
        value: Id,
    },
    /// Asks for memory to be brought into cache. It need not exist.
    Prefetch {
        port: usize,
    },
    /// Writes the reduction of each row.
    FoldRow {
        port: usize,
        value: Id,
        func: Func,
    },
    /// Joins every row into the one row that the slot holds.
    FoldColumns {
        port: usize,
        value: Id,
        func: Func,
    },
}

impl Step {
    pub fn inputs(&self) -> &[Id] {
        match self {
            Step::Constant(_) | Step::Index { .. } | Step::Load { .. } | Step::Prefetch { .. } => &[],
            Step::Apply(_, inputs) => inputs,
            Step::Bitcast(value)
            | Step::Lookup { position: value, .. }
            | Step::Store { value, .. }
            | Step::FoldRow { value, .. }
            | Step::FoldColumns { value, .. } => std::slice::from_ref(value),
        }
    }
}

/// A row of fewer columns is joined by `FoldColumns` only into scratch memory that is padded to whole vectors.
pub const NARROW: usize = 128;

/// The most columns whose running results stay in registers on every processor.
pub const FRESH: usize = 64;

#[derive(Debug)]
pub struct Program {
    pub steps: Vec<(Step, Lane)>,
    pub ports: Vec<Operand>,
    /// The most rows and columns that a tile has.
    pub rows: usize,
    pub columns: usize,
    /// Whether every tile has that many columns.
    pub whole_rows: bool,
    /// Whether a store may overwrite what a load has read.
    pub in_place: bool,
}

/// The elements in a vector of generated code, if this processor has that.
pub fn generated_lanes() -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    return crate::jit::builder().map(|builder| builder.lanes());
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// A program that can be called.
pub enum TileKernel {
    #[cfg(target_arch = "x86_64")]
    Machine(crate::jit::Code),
    Interpreted(Interpreter),
}

impl TileKernel {
    pub fn new(program: Program) -> TileKernel {
        #[cfg(target_arch = "x86_64")]
        if let Some(code) = crate::jit::compile(&program) {
            return TileKernel::Machine(code);
        }
        TileKernel::Interpreted(Interpreter::new(program))
    }

    /// None where there is no generated code. Its `rows` and `columns` are the turns of its two loops.
    pub fn summing(_tile: &SumTile) -> Option<TileKernel> {
        #[cfg(target_arch = "x86_64")]
        return crate::jit::compile_sums(_tile).map(TileKernel::Machine);
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    /// The bytes of scratch memory that a call needs.
    pub fn scratch(&self) -> usize {
        match self {
            #[cfg(target_arch = "x86_64")]
            TileKernel::Machine(code) => code.frame(),
            TileKernel::Interpreted(interpreter) => interpreter.scratch(),
        }
    }

    /// The address of its machine code, if it has any.
    pub fn entry(&self) -> Option<*const ()> {
        match self {
            #[cfg(target_arch = "x86_64")]
            TileKernel::Machine(code) => Some(code.entry()),
            TileKernel::Interpreted(_) => None,
        }
    }

    /// Runs a tile that is not empty, and leaves `slots` unspecified.
    ///
    /// # Safety
    /// Each slot must be valid for what the program does with it over the tile. `scratch` must be aligned to 64 bytes.
    #[inline]
    pub unsafe fn run(&self, slots: &mut [Slot], rows: usize, columns: usize, scratch: *mut u8) {
        // SAFETY: both have this function's contract.
        unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                TileKernel::Machine(code) => code.run(slots, rows, columns, scratch),
                TileKernel::Interpreted(interpreter) => interpreter.run(slots, rows, columns, scratch),
            }
        }
    }
}
