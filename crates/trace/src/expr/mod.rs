//! Live arrays: reference-counted nodes that record how each value is computed.
//!
//! Eager mode, tracing and the transforms all build these. [`extract`] turns them into a graph, and
//! [`replay`] turns a graph back into them. Nothing here computes a value.

mod extract;
mod lineage;
mod node;
mod replay;
pub mod scope;
mod state;

pub use extract::{Closed, Cut, Extraction, extract};
pub use lineage::Marks;
pub use node::{Expr, Exprs};
pub use replay::{interpret, replay};
pub use scope::{Tracing, trace, trace_values};
pub use state::{Data, Resident, Source, State};
