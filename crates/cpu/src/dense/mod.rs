//! Matrix products, convolutions and attention.

mod attention;
mod computed;
mod epilogue;
mod outline;
mod prelude;
mod producers;
mod product;
mod rewrite;
mod taps;
mod views;

use anyhow::Result;
pub use epilogue::join as join_epilogues;

use super::{Runner, evaluate};
use tenzr_ir::{Graph, Kernel, Op, Region};

/// Wraps the ops that these kernels take in `Op::Native`, in this graph but not in its regions.
/// Products of arrays of fewer than `least` elements are not fused.
pub fn select(graph: Graph, least: usize) -> Result<Graph> {
    let graph = producers::take_rows_first(graph)?;
    if !graph.nodes().iter().any(|node| matches!(node.op, Op::Dot(_) | Op::Conv(_) | Op::ReduceWindow { .. }))
    {
        return Ok(graph);
    }
    let graph = rewrite::products(graph)?;
    let cuts = attention::find(&graph);
    let graph = outline::apply(graph, cuts);
    let cuts = product::find(&graph, true);
    let graph = crate::fused::expand_products(outline::apply(graph, cuts), least);
    let cuts = product::find(&graph, false);
    Ok(outline::apply(graph, cuts))
}

pub fn prepare(kernel: Kernel, body: &Region) -> Result<Box<dyn Runner>> {
    let runner = if kernel == Kernel::Attention { attention::prepare(body) } else { product::prepare(body)? };
    // A stored program may hold any body, and the evaluator runs them all.
    runner.map_or_else(|| evaluate::prepare(body), Ok)
}
