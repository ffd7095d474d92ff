//! Decides whether pending work is worth compiling.

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::eval;
use crate::ir::{Graph, Op, Value, cost, memory_limit};
use crate::runtime;

/// The most nodes that loops may run on the host, about a millisecond's worth.
pub const FUEL: usize = 1 << 12;

/// An array of this many elements no longer stays in cache from one op to the next.
const LARGE: usize = 1 << 18;

/// Compiling pays once fusion would spare this many elements of large intermediates.
const SPARED: usize = 1 << 19;

/// An op of this much work may take a second. Compiled, it can be interrupted.
const LONG: f64 = 4e9;

/// What running a graph on the host would take, with its loops unrolled.
#[derive(Default)]
struct Cost {
    /// The nodes that run inside loops.
    steps: usize,
    /// The elements of the large elementwise results that fusion would not store.
    spared: usize,
    /// The bytes of the largest array that an op reads or writes in full.
    largest: usize,
}

impl Cost {
    /// Adds `times` runs of the graph.
    fn add(&mut self, graph: &Graph, times: usize) {
        // Whether a value feeds an op that could be fused with the one that makes it.
        let mut fusable = vec![false; graph.num_values()];
        let outputs: FxHashSet<Value> = graph.outputs.iter().copied().collect();
        for node in graph.nodes().iter().rev() {
            let is_map = node.op == Op::Threefry || (node.op.is_elementwise() && !eval::is_view(&node.op));
            let fused = node.results().any(|value| fusable[value.index()] && !outputs.contains(&value));
            if is_map
                || matches!(node.op, Op::Reduce { .. } | Op::Dot(_))
                || (fused && eval::is_view(&node.op))
            {
                node.inputs.iter().for_each(|value| fusable[value.index()] = true);
            }
            let size = node.results().map(|value| graph.ty(value).size()).max().unwrap_or(0);
            if !eval::is_view(&node.op) && !matches!(node.op, Op::Gather(_)) {
                let touched = node.results().chain(node.inputs.iter().copied());
                self.largest = touched.fold(self.largest, |most, value| most.max(graph.ty(value).bytes()));
            }
            if times > 1 {
                self.steps = self.steps.saturating_add(times.saturating_mul(1 + size / 1024));
            }
            match &node.op {
                _ if is_map && fused && size >= LARGE => {
                    self.spared = self.spared.saturating_add(size.saturating_mul(times))
                }
                Op::Scan(scan) => self.add(&scan.body, times.saturating_mul(scan.length)),
                // Its length is not known, so the host tries it on fuel, unless each step is costly already.
                Op::While { cond, body, .. } => {
                    [cond, body].iter().for_each(|r| self.add(r, times.saturating_mul(8)))
                }
                op => op.regions().iter().for_each(|region| self.add(region, times)),
            }
        }
    }
}

/// Whether the host evaluator should run the graph. Work on an array that memory could not hold is refused.
pub fn suits_host(graph: &Graph) -> Result<bool> {
    let mut cost = Cost::default();
    cost.add(graph, 1);
    if cost.largest >= 4 * LARGE {
        if !runtime::prefers_host() {
            return Ok(false);
        }
        let (largest, limit) = (cost.largest, memory_limit());
        require!(
            largest <= limit,
            Memory,
            "an array would take {largest} bytes, but there are {limit} in all"
        );
    }
    // A loop that runs out of fuel starts again, which must not repeat a callback.
    let restarts = graph.contains(&|op| matches!(op, Op::While { .. }))
        && graph.contains(&|op| matches!(op, Op::Callback { .. }));
    let sharded = graph.contains(&|op| matches!(op, Op::Shard(_)));
    let long =
        graph.nodes().iter().any(|node| node.op.regions().is_empty() && cost::node_work(graph, node) > LONG);
    Ok(!long && cost.steps <= FUEL && cost.spared < SPARED && !restarts && !sharded)
}
