//! Kernels that feed one another row by row run a block of rows at a time, so that what passes between them stays
//! in cache: a gather into a fused region, say, or a region into an argmax.
//!
//! The body of a pipeline is those kernels, as `Op::Native` nodes.

mod rows;
mod run;
mod segments;

pub use rows::RowWise;
use rustc_hash::FxHashMap;

use crate::Runner;
use tenzr_ir::{Graph, Kernel, Node, Op, Rebuild, Value, Values};

/// A smaller intermediate stays in cache anyway.
const LEAST_BYTES: usize = 1 << 21;

/// The bytes of a block of the largest intermediate.
const BLOCK_BYTES: usize = 1 << 17;

const MOST_MEMBERS: usize = 8;

fn row_wise(node: &Node) -> Option<RowWise<'_>> {
    let Op::Native { kernel: kernel @ (Kernel::Evaluate | Kernel::Fused), body } = &node.op else {
        return None;
    };
    RowWise::new(body).filter(|_| crate::aliases(*kernel, body).is_empty())
}

/// The positions of the kernels that run as one with the node at `last`, in order.
fn members(graph: &Graph, last: usize, uses: &[u32]) -> Vec<usize> {
    let (mut found, mut next) = (vec![last], 0);
    while let Some(node) = found.get(next).map(|&position| &graph.nodes()[position]) {
        next += 1;
        let worth = |value: Value| {
            let ty = graph.ty(value);
            uses[value.index()] == 1 && ty.bytes() >= LEAST_BYTES && ty.bytes() / ty.shape[0] <= BLOCK_BYTES
        };
        if !node.inputs.iter().any(|&value| worth(value)) {
            continue;
        }
        let (consumer, summed) = (row_wise(node), segments::row_sum(node).map(|(_, updates)| updates));
        for (i, &value) in node.inputs.iter().enumerate() {
            let joins = |producer: &Node| producer.results().len() == 1 && row_wise(producer).is_some();
            if worth(value)
                && (summed == Some(i) || consumer.as_ref().is_some_and(|cutter| cutter.cuts_input(i)))
                && found.len() < MOST_MEMBERS
            {
                found.extend(graph.position(value).filter(|&position| joins(&graph.nodes()[position])));
            }
        }
    }
    found.sort_unstable();
    found
}

/// Joins kernels into pipelines.
pub fn join_pipelines(graph: Graph) -> Graph {
    let uses = graph.use_counts();
    let (mut pipelines, mut absorbed) = (FxHashMap::default(), vec![false; graph.nodes().len()]);
    for (position, node) in graph.nodes().iter().enumerate().rev() {
        if !absorbed[position] && matches!(node.op, Op::Native { .. }) {
            let members = members(&graph, position, &uses);
            if let Some((_, earlier @ [_, ..])) = members.split_last() {
                earlier.iter().for_each(|&member| absorbed[member] = true);
                pipelines.insert(position, members);
            }
        }
    }
    if pipelines.is_empty() {
        return graph;
    }
    let mut rebuild = Rebuild::new(&graph, graph.inputs());
    for (position, node) in graph.nodes().iter().enumerate().filter(|(position, _)| !absorbed[*position]) {
        let Some(members) = pipelines.get(&position) else {
            rebuild.copy(node);
            continue;
        };
        let results: Values = node.results().collect();
        let (body, inputs) = graph.subgraph(members, &results);
        rebuild.push(Op::Native { kernel: Kernel::Evaluate, body: body.into() }, &inputs, &results, node.loc);
    }
    rebuild.finish(&graph.outputs)
}

/// None unless the body is a pipeline.
pub fn prepare(body: &Graph) -> Option<Box<dyn Runner>> {
    segments::prepare(body).or_else(|| run::prepare(body))
}
