//! What every kernel builds on: element types, the thread pool, scratch memory, instruction sets and math functions.

pub mod interrupt;
mod isa;
pub mod math;
pub mod memory;
mod mode;
mod placement;
pub mod pool;
mod scratch;
pub mod strides;
mod types;

pub use isa::{arch, dispatch, vectorized};
pub use mode::FloatMode;
pub use scratch::{OutOfMemory, Scratch};
pub use types::{Lane, Monoid};
