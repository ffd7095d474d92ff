//! Runs loop nests of elementwise work and reductions, in cache and on all cores.
//!
//! The caller describes its work as [`Nest`]s over numbered buffers, and [`FusedKernel::new`] takes it from there:
//!
//! 1. `merge` joins nests that visit the same elements, so that values pass in registers.
//! 2. `layout` picks each nest's vector axis and loop order.
//! 3. `schedule` groups nests into phases, which run a block of rows at a time, so that values pass in cache.
//! 4. `tiled` cuts a nest's share of a block into tiles, and packs strided operands.
//! 5. A tile `program` does the arithmetic: as machine code from `jit` where there is AVX-512 or AVX2, or else in
//!    `interpret`.
//!
//! Matrix products use the same parts: a [`StreamedProduct`] computes its matrix in registers, and a [`BoxKernel`] runs
//! on results as they are finished.

mod affine;
mod boxes;
mod calls;
mod cluster;
mod interpret;
#[cfg(target_arch = "x86_64")]
mod jit;
mod kernel;
mod layout;
mod memory;
mod merge;
mod nest;
mod ports;
mod product;
mod program;
mod schedule;
#[cfg(test)]
mod tests;
mod tile;
mod tiled;

pub use affine::{Affine, Shift};
pub use boxes::BoxKernel;
pub use calls::{Start, TileCall, TileOperand};
pub use kernel::FusedKernel;
pub use layout::cost;
pub use merge::merge;
pub use nest::{Buffer, Dims, Home, Id, Nest, Sink, Term};
pub use product::StreamedProduct;
pub use tile::identity;
