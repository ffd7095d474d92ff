//! Rewrites of single products, before kernels are chosen.

use anyhow::Result;

use super::outline::copy_node;
use super::product::{is_worthwhile, terms};
use super::taps;
use tenzr_eval::dense::sum_dtype;
use tenzr_ir::{Binary, DType, Graph, Monoid, Node, Op, Value};

/// A product that is computed in another type, and brought back through `steps`.
fn converted(
    graph: &mut Graph,
    node: &Node,
    inputs: [Value; 2],
    sum: DType,
    steps: &[DType],
) -> Result<Value> {
    let mut push = |op, inputs: &[Value]| graph.push(op, inputs, node.loc).map(|results| results[0]);
    let convert = |dtype| Op::Convert { dtype, weak: false };
    let wide = [push(convert(sum), &inputs[..1])?, push(convert(sum), &inputs[1..])?];
    let product = push(node.op.clone(), &wide)?;
    steps.iter().try_fold(product, |value, &dtype| push(convert(dtype), &[value]))
}

/// Spells out that a product of a narrow type is summed in 32 bits. The kernels widen their operands as they
/// read them, and the rounding then fuses with what follows.
fn widen(graph: &mut Graph, node: &Node, inputs: [Value; 2]) -> Result<Value> {
    let dtype = graph.ty(inputs[0]).dtype;
    converted(graph, node, inputs, sum_dtype(dtype), &[dtype])
}

/// The bytes that a value is, or that it was widened from with no change.
fn as_bytes(graph: &Graph, value: Value) -> Option<Value> {
    let source = match graph.producer(value) {
        Some(Node { op: Op::Convert { dtype: DType::I32, .. }, inputs, .. }) => inputs[0],
        _ => value,
    };
    matches!(graph.ty(source).dtype, DType::I8 | DType::U8).then_some(source)
}

/// Whether a node is many small products of bytes, such as a depthwise convolution. Only floats have kernels for
/// those, and float32 holds a sum of up to 256 such terms exactly.
fn suits_floats(graph: &Graph, node: &Node) -> bool {
    let result = graph.ty(node.result());
    let (entries, is_small) = match &node.op {
        Op::Dot(dot) => {
            let entries = result.shape[..dot.batch[0].len()].iter().product();
            (entries, result.size() <= 256 * entries)
        }
        Op::Conv(conv) => (conv.feature_groups, result.shape[conv.output[1]] < 16 * conv.feature_groups),
        _ => return false,
    };
    entries >= 4
        && is_small
        && terms(graph, node) <= 256
        && node.inputs.iter().all(|&input| as_bytes(graph, input).is_some())
}

fn through_floats(graph: &mut Graph, node: &Node, inputs: [Value; 2]) -> Result<Value> {
    let (dtype, bytes) =
        (graph.ty(inputs[0]).dtype, inputs.map(|input| as_bytes(graph, input).unwrap_or(input)));
    converted(graph, node, bytes, DType::F32, &[DType::I32, dtype][..1 + usize::from(dtype != DType::I32)])
}

/// Whether a node multiplies many small matrices by a short vector each. Their rows fill no vector, and the
/// matrices are too large for the kernel that shuffles whole ones.
fn has_short_rows(graph: &Graph, node: &Node) -> bool {
    let Op::Dot(dot) = &node.op else { return false };
    let [matrices, vectors] = [0, 1].map(|side| graph.ty(node.inputs[side]));
    let Some((&terms, batch)) = vectors.shape.split_last() else { return false };
    let entries: usize = batch.iter().product();
    dot.batch.iter().all(|axes| axes.iter().copied().eq(0..batch.len()))
        && dot.contract[0][..] == [matrices.rank().wrapping_sub(1)]
        && matches!(matrices.dtype, DType::F32 | DType::F64)
        && terms <= 8
        && entries >= 64
        && matrices.bytes() > 128 * entries
}

/// Makes those a product and a sum, which a fused region runs along the batch.
fn spell_out(graph: &mut Graph, node: &Node, [matrices, vectors]: [Value; 2]) -> Result<Value> {
    let (shape, batch) = (graph.ty(matrices).shape.clone(), graph.ty(vectors).rank() - 1);
    let last = shape.len() - 1;
    let mut push = |op, inputs: &[Value]| graph.push(op, inputs, node.loc).map(|results| results[0]);
    let spread = push(Op::Broadcast { shape, axes: (0..batch).chain([last]).collect() }, &[vectors])?;
    let terms = push(Op::Binary(Binary::Mul), &[matrices, spread])?;
    push(Op::Reduce { monoid: Monoid::Sum, axes: [last].into_iter().collect() }, &[terms])
}

pub fn products(graph: Graph) -> Result<Graph> {
    type Rewrite = fn(&mut Graph, &Node, [Value; 2]) -> Result<Value>;
    let rewrite = |node: &Node| -> Option<Rewrite> {
        if is_worthwhile(&graph, node) && suits_floats(&graph, node) {
            return Some(through_floats);
        }
        if is_worthwhile(&graph, node) && graph.ty(node.result()).dtype.bits() < 32 {
            return Some(widen);
        }
        if taps::are_few(&graph, node) {
            return Some(taps::spell_out);
        }
        has_short_rows(&graph, node).then_some(spell_out)
    };
    if graph.nodes().iter().all(|node| rewrite(node).is_none()) {
        return Ok(graph);
    }
    let mut result = Graph::new(graph.input_types().iter().cloned());
    let mut names: Vec<Value> = result.inputs().collect();
    for node in graph.nodes() {
        let name = |value: Value| names[value.index()];
        match rewrite(node) {
            Some(rewrite) => {
                names.push(rewrite(&mut result, node, [0, 1].map(|side| name(node.inputs[side])))?)
            }
            None => names.extend(copy_node(&mut result, &graph, node, name)),
        }
    }
    result.outputs = graph.outputs.iter().map(|v| names[v.index()]).collect();
    // A product that has changed its type may suit another rewrite now.
    products(result)
}
