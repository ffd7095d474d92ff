//! Kernels that the host evaluator runs: sorts, scans, searches, gathers, scatters, decompositions and FFTs.
//!
//! A kernel's body is one such op, after whatever the kernel gets for free: the views that feed it, and the
//! [`patterns`] that surround indexing. Or else it is a [`pipeline`] of other kernels.

mod outline;
mod patterns;
mod pipeline;
mod runner;

pub use outline::select;
pub use pipeline::{RowWise, join_pipelines};
pub use runner::{aliases, prepare};
