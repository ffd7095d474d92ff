//! Spells out ops that regions cannot hold as ops that they can, where fusing them pays.

use rustc_hash::FxHashMap;

use super::writer::Writer;
use super::{lookup, one_hot, products, searches};
use tenzr_ir::{Graph, Op, Rebuild, Value, Values};

/// Rewrites short products that touch `least` elements or more.
/// It runs after attention is found, and before the other products become kernels.
pub fn expand_products(graph: Graph, least: usize) -> Graph {
    let mut chosen = products::worth_expanding(&graph);
    for (chosen, node) in chosen.iter_mut().zip(graph.nodes()).filter(|(chosen, _)| **chosen) {
        *chosen =
            node.inputs.iter().copied().chain(node.results()).any(|value| graph.ty(value).size() >= least);
    }
    expand_chosen_products(graph, &chosen)
}

/// Rewrites every product, for a compiled loop that writes them out.
pub fn expand_all_products(graph: &Graph) -> Graph {
    let chosen: Vec<bool> = graph.nodes().iter().map(|node| matches!(node.op, Op::Dot(_))).collect();
    expand_chosen_products(graph.clone(), &chosen)
}

fn expand_chosen_products(graph: Graph, chosen: &[bool]) -> Graph {
    rewrite(graph, chosen, |w, _, op, inputs| match op {
        Op::Dot(dot) => Some(w.product(dot, [inputs[0], inputs[1]])),
        _ => unreachable!("only products are chosen"),
    })
}

/// Rewrites checks of arrays, the positions of extremes, gathers from narrow or computed tables, and gathers and
/// scatters of one element in each row. It runs before the kernels that would take those are chosen.
pub fn expand(graph: Graph) -> Graph {
    let uses = graph.use_counts();
    let free_axes: Vec<_> =
        graph.nodes().iter().map(|node| one_hot::candidate(&graph, node, &uses)).collect();
    let nodes = graph.nodes().iter().zip(&free_axes);
    let mut chosen: Vec<bool> = nodes
        .map(|(node, axis)| {
            axis.is_some()
                || searches::is_worth_expanding(&graph, node, &uses)
                || lookup::is_worth_widening(&graph, node, &uses)
                || lookup::is_worth_hastening(&graph, node, &uses)
        })
        .collect();
    // A conversion widens the table for the gather before it.
    for (position, node) in
        graph.nodes().iter().enumerate().filter(|(_, node)| matches!(node.op, Op::Convert { .. }))
    {
        if let Some(gather) = graph.position(node.inputs[0]).filter(|_| chosen[position]) {
            chosen[gather] = free_axes[gather].is_some();
        }
    }
    let hastened: Vec<bool> =
        graph.nodes().iter().map(|node| lookup::is_worth_hastening(&graph, node, &uses)).collect();
    let searches = graph
        .nodes()
        .iter()
        .zip(&chosen)
        .any(|(node, &chosen)| chosen && matches!(node.op, Op::ArgReduce { .. }));
    let graph = rewrite(graph, &chosen, |w, position, op, inputs| match *op {
        Op::Check(_) => {
            w.check(op, [inputs[0], inputs[1]]);
            None
        }
        Op::Convert { .. } => Some(w.converted_gather(op, inputs[0])),
        Op::ArgReduce { max, axis } => Some(w.position_of_extreme(max, axis, inputs[0])),
        _ => Some(match free_axes[position] {
            Some(axis) => w.one_hot(op, inputs, axis),
            None if hastened[position] => w.hastened_gather(op, inputs),
            None => w.widened_gather(op, inputs),
        }),
    });
    // What a rewritten gather leaves unused would count as a reader.
    let graph = if chosen.contains(&true) { tenzr_passes::prune(&graph) } else { graph };
    if searches { share_reductions(graph) } else { graph }
}

/// Keeps one of each set of equal reductions. A program that wants an extreme's position often wants its value too.
fn share_reductions(graph: Graph) -> Graph {
    let (mut rebuild, mut firsts) = (Rebuild::new(&graph, graph.inputs()), FxHashMap::default());
    for node in graph.nodes() {
        let first = matches!(node.op, Op::Reduce { .. })
            .then(|| *firsts.entry((&node.op, node.inputs[0])).or_insert(node.result()));
        match first.filter(|&first| first != node.result()) {
            Some(first) => {
                let shared = rebuild.names(&[first]);
                rebuild.bind(node.results(), shared);
            }
            None => rebuild.copy(node),
        }
    }
    rebuild.finish(&graph.outputs)
}

/// Replaces each chosen node by what `write` makes of its position, its op and its new inputs.
fn rewrite(
    graph: Graph,
    chosen: &[bool],
    write: impl Fn(&mut Writer, usize, &Op, &Values) -> Option<Value>,
) -> Graph {
    if !chosen.contains(&true) {
        return graph;
    }
    let mut rebuild = Rebuild::new(&graph, graph.inputs());
    for (position, node) in graph.nodes().iter().enumerate() {
        if chosen[position] {
            let inputs = rebuild.names(&node.inputs);
            let result =
                write(&mut Writer { graph: &mut rebuild.new, loc: node.loc }, position, &node.op, &inputs);
            rebuild.bind(node.results(), result);
        } else {
            rebuild.copy(node);
        }
    }
    rebuild.finish(&graph.outputs)
}
