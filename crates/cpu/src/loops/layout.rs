//! Transposes a tall, thin matrix once, if a loop only multiplies vectors by it, as a regression does its data.
//! Vectors then lie along its long axis, where they are full and need no sum across their lanes for each short row.

use tenzr_ir::{Axes, DType, Graph, Node, Op, Rebuild, Type, Value, Values};

/// The longest rows that gain, and the least number of them for each of their elements.
const SHORT_ROW: usize = 32;
const TALL: usize = 4;

/// Each thread reads all of a transposed matrix, so it must fit a core's cache.
const MOST_BYTES: usize = 256 << 10;

/// The least steps of a scan that repay the copy.
const LEAST_STEPS: usize = 4;

fn suits(ty: &Type) -> bool {
    let is_thin = matches!(ty.shape[..], [rows, 2..=SHORT_ROW] if rows >= SHORT_ROW.max(TALL * ty.shape[1]));
    is_thin && matches!(ty.dtype, DType::F32 | DType::F64) && ty.bytes() <= MOST_BYTES
}

/// The inputs of a loop that stay the same, which are also the first of its regions.
fn consts(node: &Node) -> &[Value] {
    match &node.op {
        Op::While { consts, .. } => &node.inputs[..*consts],
        Op::Scan(scan) => &node.inputs[..scan.consts],
        _ => &[],
    }
}

/// For each of a node's inputs, whether it would as well take the transpose: as the matrix in a product with a
/// vector, or as a constant that a loop uses only so.
fn takes_transposes(graph: &Graph, node: &Node) -> Vec<bool> {
    let mut takes: Vec<bool> = node.inputs.iter().map(|&input| suits(graph.ty(input))).collect();
    if let Op::Dot(dot) = &node.op {
        let is_vector =
            |side: usize| graph.ty(node.inputs[side]).rank() == 1 && dot.contract[side].len() == 1;
        return vec![takes[0] && is_vector(1), takes[1] && is_vector(0)];
    }
    let count = consts(node).len();
    takes[count..].fill(false);
    for region in node.op.regions().iter().filter(|_| count > 0) {
        let (own, among) = (&mut takes[..count], |value: &Value| value.index() < count);
        region.outputs.iter().filter(|value| among(value)).for_each(|value| own[value.index()] = false);
        for user in region.nodes() {
            if user.inputs.iter().any(|value| among(value) && own[value.index()]) {
                let uses = user.inputs.iter().zip(takes_transposes(region, user));
                uses.filter(|(value, _)| among(value)).for_each(|(value, takes)| own[value.index()] &= takes);
            }
        }
    }
    takes
}

/// The op that does the same when the `flipped` inputs are transposed.
fn on_transposes(op: &Op, flipped: &[bool]) -> Op {
    let mut op = op.clone();
    if let Op::Dot(dot) = &mut op {
        (0..2).filter(|&side| flipped[side]).for_each(|side| dot.contract[side][0] ^= 1);
    }
    for region in op.regions_mut().into_iter().filter(|_| flipped.contains(&true)) {
        let is_flipped = |value: Value| value.index() < region.num_inputs() && flipped[value.index()];
        let input = |value: Value| match region.ty(value) {
            ty if is_flipped(value) => ty.with_shape(&[ty.shape[1], ty.shape[0]]),
            ty => ty.clone(),
        };
        let mut new = Graph::new(region.inputs().map(input));
        for node in region.nodes() {
            let flipped: Vec<bool> = node.inputs.iter().map(|&value| is_flipped(value)).collect();
            let types = node.results().map(|value| region.ty(value).clone());
            new.push_typed(on_transposes(&node.op, &flipped), &node.inputs, types, node.loc);
        }
        new.outputs = region.outputs.clone();
        *region = new.into();
    }
    op
}

/// Rewrites the loops of this graph, with those within them that share their matrices.
pub fn transpose_matrices(graph: Graph) -> Graph {
    let chosen = |node: &Node| {
        let is_short = matches!(&node.op, Op::Scan(scan) if scan.length < LEAST_STEPS);
        let may = !is_short && consts(node).iter().any(|&value| suits(graph.ty(value)));
        may.then(|| takes_transposes(&graph, node)).filter(|flipped| flipped.contains(&true))
    };
    let chosen: Vec<Option<Vec<bool>>> = graph.nodes().iter().map(chosen).collect();
    if chosen.iter().all(Option::is_none) {
        return graph;
    }
    let mut rebuild = Rebuild::new(&graph, graph.inputs());
    for (node, flipped) in graph.nodes().iter().zip(chosen) {
        let Some(flipped) = flipped else {
            rebuild.copy(node);
            continue;
        };
        let (mut inputs, new): (Values, _) = (rebuild.names(&node.inputs), &mut rebuild.new);
        for (input, _) in inputs.iter_mut().zip(&flipped).filter(|(_, flipped)| **flipped) {
            let ty = new.ty(*input).with_shape(&[new.ty(*input).shape[1], new.ty(*input).shape[0]]);
            *input =
                new.push_typed(Op::Transpose(Axes::from_slice(&[1, 0])), &[*input], [ty], node.loc).result();
        }
        let types = node.results().map(|value| graph.ty(value).clone());
        let results: Values =
            new.push_typed(on_transposes(&node.op, &flipped), &inputs, types, node.loc).results().collect();
        rebuild.bind(node.results(), results);
    }
    rebuild.finish(&graph.outputs)
}
