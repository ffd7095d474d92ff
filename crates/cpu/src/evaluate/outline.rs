//! Cuts chosen nodes out as kernels.

use rustc_hash::FxHashSet;
use tenzr_eval as eval;
use tenzr_ir::{Graph, Kernel, Node, Op, Rebuild, Value, Values};

use super::patterns::{raw_indices, sparse_product};

/// The most views that one kernel repeats. A longer chain is cut, so that copies of it stay linear in number.
const MOST_VIEWS: usize = 8;

/// The most indices and updates of a tiny op.
const TINY: usize = 512;

fn takes(graph: &Graph, node: &Node, in_loop: bool) -> bool {
    let is_ours = match &node.op {
        Op::Sort { .. } | Op::TopK(_) | Op::Linalg(_) | Op::Fft { .. } | Op::Scatter { .. } => true,
        Op::SearchSorted { .. } | Op::Cumulative { .. } | Op::ArgReduce { .. } => true,
        Op::Gather(_) => !crate::fused::is_supported(graph, node),
        _ => false,
    };
    let types = || node.inputs.iter().map(|&value| graph.ty(value)).collect::<Vec<_>>();
    // Outside a loop nothing is written out, but a tiny op does better without a kernel around it.
    let is_tiny = || types().iter().skip(1).all(|ty| ty.size() <= TINY);
    is_ours
        && !(crate::loops::is_written_out(&node.op, &types(), graph.ty(node.result()))
            && (in_loop || is_tiny()))
}

/// Wraps the ops that these kernels take in `Op::Native`, in this graph but not in its regions.
pub fn select(graph: Graph, in_loop: bool) -> Graph {
    if !graph.nodes().iter().any(|node| takes(&graph, node, in_loop)) {
        return graph;
    }
    let (uses, mut rebuild) = (graph.use_counts(), Rebuild::new(&graph, graph.inputs()));
    for node in graph.nodes() {
        if !takes(&graph, node, in_loop) {
            rebuild.copy(node);
            continue;
        }
        let is_sort = matches!(node.op, Op::Sort { .. });
        let results: Values = node.results().filter(|value| !is_sort || uses[value.index()] > 0).collect();
        let (body, inputs) = outline(&graph, node, &results, &uses);
        rebuild.push(Op::Native { kernel: Kernel::Evaluate, body: body.into() }, &inputs, &results, node.loc);
    }
    tenzr_passes::prune(&rebuild.finish(&graph.outputs))
}

/// The values from which a kernel computes `node`, which may lie behind a pattern.
fn operands(graph: &Graph, node: &Node, uses: &[u32]) -> Vec<Value> {
    let indices = |node, indexing| raw_indices(graph, node, indexing).into_iter().map(|index| index.values);
    match &node.op {
        Op::Gather(indexing) => [node.inputs[0]].into_iter().chain(indices(node, indexing)).collect(),
        Op::Scatter { indexing, .. } => {
            let used = |value: Value, times: u32| uses[value.index()] == times;
            let product = sparse_product(graph, node)
                .filter(|p| used(node.inputs[1], 1) && used(p.gather.result(), 1 + u32::from(p.guarded)));
            let mut operands = vec![node.inputs[0]];
            match product {
                Some(p) => operands.extend(
                    p.scale.into_iter().chain([p.gather.inputs[0]]).chain(indices(p.gather, p.indexing)),
                ),
                None => operands.push(node.inputs[1]),
            }
            operands.extend(indices(node, indexing));
            operands
        }
        _ => node.inputs.to_vec(),
    }
}

/// The body that computes `results` of `node`, and the values that it takes.
fn outline(graph: &Graph, node: &Node, results: &[Value], uses: &[u32]) -> (Graph, Values) {
    let operands = operands(graph, node, uses);
    let mut inside = FxHashSet::default();
    let (mut pending, boundary) = (node.inputs.to_vec(), operands.iter().collect::<FxHashSet<_>>());
    while let Some(value) = pending.pop() {
        if let Some(position) =
            graph.position(value).filter(|&p| !boundary.contains(&value) && inside.insert(p))
        {
            pending.extend_from_slice(&graph.nodes()[position].inputs);
        }
    }
    let target = node.inputs.first().filter(|_| eval::is_update(&node.op));
    for operand in &operands {
        let chain = views_behind(graph, *operand);
        let mut nodes = chain.iter().map(|&position| &graph.nodes()[position]);
        // An update works in its target's buffer, which it must be given whole and not also read.
        let blocks_update = match target {
            Some(target) if target == operand => !nodes.any(|node| matches!(node.op, Op::Broadcast { .. })),
            Some(target) => nodes.any(|node| node.inputs.contains(target)),
            None => false,
        };
        if !blocks_update {
            inside.extend(chain);
        }
    }
    let mut positions: Vec<usize> = inside.into_iter().chain(graph.position(node.result())).collect();
    positions.sort_unstable();
    graph.subgraph(&positions, results)
}

/// The positions of the nodes, from the last back, that make `value` without touching memory.
fn views_behind(graph: &Graph, mut value: Value) -> Vec<usize> {
    let mut chain = Vec::new();
    while let Some(position) = graph.position(value).filter(|_| chain.len() < MOST_VIEWS) {
        let node = &graph.nodes()[position];
        match &node.op {
            Op::Iota { .. } => chain.push(position),
            Op::Constant { value, .. } if value.size() == 1 => chain.push(position),
            op if eval::is_view(op) => {
                chain.push(position);
                value = node.inputs[0];
                continue;
            }
            _ => {}
        }
        break;
    }
    chain
}
