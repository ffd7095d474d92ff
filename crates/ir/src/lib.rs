//! The immutable program representation: types, primitives, graphs, and their rules.

#[macro_use]
pub mod error;

pub mod cost;
mod digest;
mod dtype;
mod elementwise;
mod graph;
mod infer;
mod loc;
mod memory;
mod op;
pub mod print;
pub mod range;
mod rebuild;
mod scalar;
mod sharding;
mod tensor;
mod types;

pub use digest::Digest;
pub use dtype::{DType, Kind};
pub use elementwise::{Binary, Comparison, Unary};
pub use graph::{Graph, Node, Region, Value, Values};
pub use infer::{Types, infer};
pub use loc::{Loc, Site, Tag};
pub use memory::{available_memory, memory_limit};
pub use op::*;
pub use rebuild::Rebuild;
pub use scalar::{Format, Scalar, Specials, narrow};
pub use tensor::{Element, Storage, Strides, Tensor};
pub use tenzr_arrange::threefry;
pub use types::{Axes, MAX_RANK, Shape, Type, other_axes, pick};

/// Whether `TENZR_VERIFY` asks for the checks of tenzr's own work, which tests run with: the graph's and
/// Cranelift's verifiers, and poison in memory that no value holds.
pub fn verifying() -> bool {
    static ON: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var_os("TENZR_VERIFY").is_some_and(|value| !value.is_empty()));
    cfg!(test) || *ON
}
