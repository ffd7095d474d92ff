//! What every kernel builds on: the thread pool, the choice of instruction set, and math functions.

pub mod interrupt;
mod isa;
pub mod math;
pub mod memory;
mod mode;
mod placement;
pub mod pool;
pub mod strides;

pub use isa::{arch, dispatch, vectorized};
pub use mode::FloatMode;
