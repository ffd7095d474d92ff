//! From a graph to StableHLO. The only user of melior.
//!
//! The [`portable`] form is plain StableHLO, with composites for what that lacks. Our own plugin is given nearly
//! the same. The [`executed`] form for any other plugin is shaped for XLA: it reports failed checks as a result,
//! emulates dtypes, and guards against rewrites that change results.

mod accelerator;
mod builder;
mod composite;
mod control;
mod corrections;
mod donation;
mod effects;
mod elementwise;
mod formula;
mod indexing;
mod linalg;
mod module;
mod narrow;
mod primitive;
mod products;
mod reduce;
mod sharding;
mod shield;
mod sort;
mod support;
mod symbols;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

pub use effects::sites;
pub use support::needs_host;

use crate::ir::{DType, Graph, Op, Sharding, Tensor};
use crate::passes;

/// What the plugin can run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target {
    /// Whether it is our own CPU plugin. If so, only `donated` matters.
    pub own: bool,
    pub cpu: bool,
    /// The inputs whose buffers the program may reuse.
    pub donated: Vec<usize>,
    /// The device assignment. With more than one device, the program is partitioned over them.
    pub devices: Vec<usize>,
    /// The inputs' layouts. One that is missing is replicated.
    pub in_shardings: Vec<Option<Arc<Sharding>>>,
    /// The outputs' layouts. One that is missing is left to the partitioner.
    pub out_shardings: Vec<Option<Arc<Sharding>>>,
}

impl Target {
    fn is_partitioned(&self) -> bool {
        !self.own && self.devices.len() > 1
    }
}

/// The dtype in which programs for XLA hold `dtype`. Those of under 16 bits that are not
/// bool or int8 travel as their bit patterns, so that host and device bytes agree.
pub fn storage(dtype: DType) -> DType {
    if dtype.size() == 1 && !matches!(dtype, DType::Bool | DType::I8) { DType::U8 } else { dtype }
}

/// Runs the passes and lowers what a plugin compiles, as MLIR text. `main` takes the graph's inputs and returns
/// its outputs.
///
/// For our own plugin, a callback's `index` is its position in [`sites`]. For any other, the graph must hold
/// nothing that [`needs_host`], and if it has checks, `main` also returns an `i64[2]`: the first failed site or -1,
/// and its detail. Sites count in the graph as it is given, whatever the passes remove.
pub fn executed(graph: &Graph, target: &Target) -> Result<Vec<u8>> {
    let form = builder::Form { target, xla: !target.own, locations: target.own };
    let numbered = effects::numbered(graph, form.xla)?;
    let graph = numbered.as_ref().unwrap_or(graph);
    let emulated = if form.xla { support::without_fma(graph)? } else { None };
    let program = passes::optimize(emulated.as_ref().unwrap_or(graph))?;
    support::require(&program, form)?;
    let has_status = form.xla && graph.has_effects() && graph.contains(&|op| matches!(op, Op::Check(_)));
    Ok(module::print(&program, form, "main", &[], has_status)?.into_bytes())
}

/// The time that each stage of a compile took, by name.
pub type Timings = Vec<(&'static str, Duration)>;

/// What to put in a portable module besides the graph.
#[derive(Clone, Copy, Debug, Default)]
pub struct Portable<'a> {
    /// The module's name.
    pub name: &'a str,
    /// The values of the graph's first inputs, which become constants.
    pub captures: &'a [Tensor],
    /// Whether ops carry their source lines.
    pub locations: bool,
}

/// Lowers plain StableHLO whose `main` has the function's own arguments and results.
///
/// Checks do nothing in other compilers, so there an index out of range is clamped in a read and dropped in a write.
pub fn portable(graph: &Graph, options: Portable<'_>) -> Result<String> {
    let program = passes::optimize(support::without_fma(graph)?.as_ref().unwrap_or(graph))?;
    let target = Target { devices: sharding::devices(&program), ..Target::default() };
    let form = builder::Form { target: &target, xla: false, locations: options.locations };
    support::require(&program, form)?;
    module::print(&program, form, options.name, options.captures, false)
}
