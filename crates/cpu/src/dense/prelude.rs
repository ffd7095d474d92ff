//! Takes work on small arrays, such as a batch norm's scale, out of the region that reads a product.
//!
//! That work would be a loop nest of its own, and an epilogue has only one.

use tenzr_ir::{Graph, Kernel, Node, Op, Rebuild, Value};

/// An array is small if the product is this many times as large.
const SMALLER: usize = 16;

/// The two parts of a region's body, each with the values of that body that it takes.
struct Parts {
    prelude: (Graph, Vec<Value>),
    /// The values that the prelude gives.
    given: Vec<Value>,
    rest: (Graph, Vec<Value>),
}

/// Copies the nodes that compute `results` from the body's inputs and from `given`.
fn part(body: &Graph, given: &[Value], results: &[Value]) -> (Graph, Vec<Value>) {
    let (mut needed, mut positions) = (vec![false; body.num_values()], Vec::new());
    results.iter().for_each(|value| needed[value.index()] = true);
    for (position, node) in body.nodes().iter().enumerate().rev() {
        if needed[node.result().index()] && !given.contains(&node.result()) {
            node.inputs.iter().for_each(|value| needed[value.index()] = true);
            positions.push(position);
        }
    }
    positions.reverse();
    let (graph, inputs) = body.subgraph(&positions, results);
    (graph, inputs.into_vec())
}

fn split(body: &Graph, size: usize) -> Option<Parts> {
    let is_plain = |node: &Node| {
        node.op.is_elementwise() || tenzr_eval::is_view(&node.op) || matches!(node.op, Op::Constant { .. })
    };
    body.nodes().iter().all(|node| is_plain(node) && node.results().count() == 1).then_some(())?;
    // Whether each value and all that it is made of are small, and whether it is then worth storing.
    let mut small: Vec<bool> = body.inputs().map(|value| body.ty(value).size() <= size / SMALLER).collect();
    let (mut computed, mut given) = (vec![false; small.len()], Vec::new());
    for node in body.nodes() {
        let is_small = body.ty(node.result()).size() <= size / SMALLER
            && node.inputs.iter().all(|value| small[value.index()]);
        let is_computed = node.op.is_elementwise() || node.inputs.iter().any(|value| computed[value.index()]);
        given.extend(node.inputs.iter().filter(|value| !is_small && computed[value.index()]));
        small.push(is_small);
        computed.push(is_small && is_computed);
    }
    given.sort_unstable_by_key(|value: &Value| value.index());
    given.dedup();
    (1..=SMALLER).contains(&given.len()).then(|| Parts {
        prelude: part(body, &[], &given),
        rest: part(body, &given, &body.outputs),
        given,
    })
}

/// Splits the elementwise regions that read the result of a node that `is_product`.
pub fn hoist(graph: Graph, is_product: impl Fn(&Graph, &Node) -> bool) -> Graph {
    let parts = |node: &Node| {
        let Op::Native { kernel: Kernel::Fused, body } = &node.op else { return None };
        let reads = |value: &&Value| graph.producer(**value).is_some_and(|maker| is_product(&graph, maker));
        let size = graph.ty(*node.inputs.iter().find(reads)?).size();
        node.results().all(|value| graph.ty(value).size() == size).then(|| split(body, size))?
    };
    let mut rebuild = Rebuild::new(&graph, graph.inputs());
    for node in graph.nodes() {
        let Some(Parts { prelude, given, rest }) = parts(node) else {
            rebuild.copy(node);
            continue;
        };
        // The body's inputs come first among its values.
        let (inputs, mut made) = (rebuild.names(&node.inputs), Vec::new());
        for (body, taken) in [prelude, rest] {
            let name = |value: &Value| {
                given.iter().position(|own| own == value).map_or_else(|| inputs[value.index()], |i| made[i])
            };
            let (taken, types): (Vec<Value>, _) = (taken.iter().map(name).collect(), body.output_types());
            let op = Op::Native { kernel: Kernel::Fused, body: body.into() };
            made = rebuild.new.push_typed(op, &taken, types, node.loc).results().collect();
        }
        rebuild.bind(node.results(), made);
    }
    rebuild.finish(&graph.outputs)
}
