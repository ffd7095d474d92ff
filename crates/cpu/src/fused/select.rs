//! Replaces groups of nodes by fused kernels.

use rustc_hash::FxHashSet;

use super::group::{Groups, groups};
use super::roles::Role;
use tenzr_eval::is_view;
use tenzr_ir::{Graph, Kernel, Node, Op, Rebuild, Value};

/// What becomes of a unit.
enum Piece {
    Node(usize),
    Region { body: Graph, inputs: Vec<Value>, outputs: Vec<Value>, last: usize },
}

/// Wraps the ops that these kernels take in `Op::Native`, in this graph but not in its regions, if they touch at
/// least `least` elements of some array.
pub fn select_above(graph: Graph, least: usize) -> Graph {
    let (groups, nodes) = (groups(&graph, least), graph.nodes());

    let is_region = |unit: &Vec<usize>| {
        groups.roles[unit[0]].is_member() && (unit.len() > 1 || !is_copy(&graph, &nodes[unit[0]]))
    };
    if !groups.units.iter().any(is_region) {
        return graph;
    }

    // Going backward finds which results each region must store.
    let mut needed = vec![false; graph.num_values()];
    let need = |needed: &mut [bool], values: &[Value]| {
        let mut stack = values.to_vec();
        while let Some(value) = stack.pop() {
            if !std::mem::replace(&mut needed[value.index()], true) {
                stack.extend(free_node(&graph, &groups, value).into_iter().flat_map(|node| &node.inputs));
            }
        }
    };
    need(&mut needed, &graph.outputs);
    let mut pieces = Vec::new();
    for unit in groups.units.iter().rev() {
        if is_region(unit) {
            let results = unit.iter().flat_map(|&position| nodes[position].results());
            let outputs: Vec<Value> = results.filter(|value| needed[value.index()]).collect();
            if !outputs.is_empty() {
                let (body, inputs) = outline(&graph, &groups, unit, &outputs);
                need(&mut needed, &inputs);
                pieces.push(Piece::Region { body, inputs, outputs, last: unit[unit.len() - 1] });
            }
            continue;
        }
        for &position in unit.iter().rev() {
            if nodes[position].op.has_effects()
                || nodes[position].results().any(|value| needed[value.index()])
            {
                need(&mut needed, &nodes[position].inputs);
                pieces.push(Piece::Node(position));
            }
        }
    }

    let mut copy = Rebuild::new(&graph, graph.inputs());
    for piece in pieces.into_iter().rev() {
        match piece {
            Piece::Node(position) => copy.copy(&nodes[position]),
            Piece::Region { body, inputs, outputs, last } => {
                copy.push(
                    Op::Native { kernel: Kernel::Fused, body: body.into() },
                    &inputs,
                    &outputs,
                    nodes[last].loc,
                );
            }
        }
    }
    copy.finish(&graph.outputs)
}

/// Whether the node only moves data, in a way that the schedule's copies do as well as a region would.
fn is_copy(graph: &Graph, node: &Node) -> bool {
    /// A region puts rows of at most this length together in registers, if there are many.
    const SHORT_ROW: usize = 16;
    const MANY_ROWS: usize = 256;
    let shape = &graph.ty(node.result()).shape;
    let size = graph.ty(node.result()).size();
    let has_short_rows = || shape.last().is_some_and(|&last| last <= SHORT_ROW && size >= MANY_ROWS * last);
    match &node.op {
        Op::Concat(axis) => axis + 1 < shape.len() || !has_short_rows(),
        Op::Pad(pad) => pad.edges.last() == Some(&(0, 0)) || !has_short_rows(),
        op => is_view(op) || *op == Op::DynamicUpdateSlice,
    }
}

fn free_node<'a>(graph: &'a Graph, groups: &Groups, value: Value) -> Option<&'a Node> {
    graph
        .position(value)
        .filter(|&position| groups.roles[position] == Role::Free)
        .map(|position| &graph.nodes()[position])
}

/// The body that computes `outputs` with the nodes of `unit` and those that it may copy, and the values that it takes.
fn outline(graph: &Graph, groups: &Groups, unit: &[usize], outputs: &[Value]) -> (Graph, Vec<Value>) {
    let inside = |&position: &usize| {
        groups.roles[position] == Role::Free
            || groups.repeatable[position]
            || unit.binary_search(&position).is_ok()
    };
    // A window's target must be in memory, however cheap it is.
    let windows = unit.iter().filter(|&&position| groups.roles[position] == Role::Window);
    let targets: Vec<Value> = windows.map(|&position| graph.nodes()[position].inputs[0]).collect();
    let (mut seen, mut stack) = (FxHashSet::default(), outputs.to_vec());
    let (mut positions, mut inputs) = (Vec::new(), Vec::new());
    while let Some(value) = stack.pop() {
        match graph.position(value).filter(|position| inside(position) && !targets.contains(&value)) {
            _ if !seen.insert(value) => {}
            Some(position) => {
                positions.push(position);
                stack.extend(&graph.nodes()[position].inputs);
            }
            None => inputs.push(value),
        }
    }
    positions.sort_unstable();
    positions.dedup();
    // Free nodes come where they are first used, so that equal regions get equal bodies.
    let mut copy = Rebuild::new(graph, inputs.iter().copied());
    for position in positions.into_iter().filter(|&position| groups.roles[position] != Role::Free) {
        copy.copy(&graph.nodes()[position]);
    }
    (copy.finish(outputs), inputs)
}
