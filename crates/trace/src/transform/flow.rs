//! Which values a property of the inputs reaches, such as having a tangent or being batched.

use super::custom::{Role, role};
use tenzr_ir::{Graph, Node, Op, Type, Value};

/// Whether a result of this op and type can have the property when an input has it.
pub type Carries = fn(&Op, &Type) -> bool;

fn merge(marks: &mut [bool], more: &[bool]) -> bool {
    marks
        .iter_mut()
        .zip(more)
        .fold(false, |grew, (mark, &new)| (new && !std::mem::replace(mark, true)) | grew)
}

/// The marks of a graph's outputs.
pub fn outputs(graph: &Graph, inputs: &[bool], carries: Carries) -> Vec<bool> {
    let mut marks = inputs.to_vec();
    for node in graph.nodes() {
        let inputs: Vec<bool> = node.inputs.iter().map(|v| marks[v.index()]).collect();
        marks.extend(results(graph, node, &inputs, carries));
    }
    graph.outputs.iter().map(|v| marks[v.index()]).collect()
}

/// The marks of a loop body's inputs and outputs, once every carry that is ever marked is so in both.
pub fn around_loop(
    body: &Graph,
    inputs: &[bool],
    state: std::ops::Range<usize>,
    carries: Carries,
) -> (Vec<bool>, Vec<bool>) {
    let mut inputs = inputs.to_vec();
    loop {
        let mut outputs = outputs(body, &inputs, carries);
        if !merge(&mut inputs[state.clone()], &outputs) {
            merge(&mut outputs, &inputs[state]);
            return (inputs, outputs);
        }
    }
}

/// The input of a branch or loop that its result `i` always is, if there is one.
pub fn forwarded(node: &Node, i: usize) -> Option<usize> {
    let stays = |body: &Graph, input: usize| (source(body, i) == Some(input)).then_some(input);
    match &node.op {
        Op::Cond(branches) => {
            let first = source(&branches[0], i)?;
            branches[1..].iter().all(|branch| source(branch, i) == Some(first)).then_some(first + 1)
        }
        Op::While { body, consts, .. } => stays(body, consts + i),
        Op::Scan(scan) if i < scan.carries => stays(&scan.body, scan.consts + i),
        _ => None,
    }
}

/// The input of a graph that its output `i` always is, if there is one.
fn source(graph: &Graph, i: usize) -> Option<usize> {
    let mut value: Value = graph.outputs[i];
    while value.index() >= graph.num_inputs() {
        let nodes = graph.nodes();
        let node = &nodes[nodes.partition_point(|node| node.result().index() <= value.index()) - 1];
        value = node.inputs[forwarded(node, value.index() - node.result().index())?];
    }
    Some(value.index())
}

/// Whether the op, or one within it, draws entropy. Each lane then has its own.
pub fn draws(op: &Op) -> bool {
    let is_draw = |op: &Op| matches!(op, Op::Entropy(_));
    op.has_effects() && (is_draw(op) || op.regions().iter().any(|region| region.contains(&is_draw)))
}

/// The marks of a node's results.
pub fn results(graph: &Graph, node: &Node, inputs: &[bool], carries: Carries) -> Vec<bool> {
    let count = node.results().len();
    // A lane's position differs between lanes, though none of its inputs does.
    let is_source = |op: &Op| matches!(role(op), Some(Role::LaneIndex(_)));
    let has_source = || is_source(&node.op) || node.op.regions().iter().any(|r| r.contains(&is_source));
    if !inputs.contains(&true) && !has_source() && !draws(&node.op) {
        return vec![false; count];
    }
    let mut marks = match &node.op {
        Op::Cond(branches) => {
            let mut marks = vec![inputs[0]; count];
            for branch in branches {
                merge(&mut marks, &outputs(branch, &inputs[1..], carries));
            }
            marks
        }
        Op::While { cond, body, consts } => {
            let (inputs, marks) = around_loop(body, inputs, *consts..inputs.len(), carries);
            if outputs(cond, &inputs, carries)[0] { vec![true; count] } else { marks }
        }
        Op::Scan(scan) => around_loop(&scan.body, inputs, scan.consts..scan.consts + scan.carries, carries).1,
        Op::Checkpoint(body) | Op::Native { body, .. } => outputs(body, inputs, carries),
        Op::Barrier => inputs.to_vec(),
        op => node.results().map(|v| carries(op, graph.ty(v))).collect(),
    };
    for (i, mark) in marks.iter_mut().enumerate() {
        *mark = forwarded(node, i).map_or(*mark, |input| inputs[input]);
    }
    marks
}
