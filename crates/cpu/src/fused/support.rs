//! Which ops a fused region can hold.

use tenzr_elementwise::Lane;

use super::complex;
use tenzr_eval::elementwise::table;
use tenzr_eval::is_view;
use tenzr_ir::{Binary, DType, Graph, MAX_RANK, Node, Op, Scalar, Shape, Value};

/// A gather of longer runs of neighbours is faster as copies of those, unless it has only a few elements in all.
const LONGEST_RUN: usize = 8;
const FEW: usize = 256;

/// The most nests into which the holes of a padded array may cut a loop.
const MOST_PHASES: usize = 64;

/// The element type of a real dtype that regions take.
pub fn lane(dtype: DType) -> Option<Lane> {
    table::lane(dtype).filter(|_| !dtype.is_complex())
}

/// Whether the node is a gather that is best done element by element.
pub fn suits_lookups(graph: &Graph, node: &Node) -> bool {
    let Op::Gather(indexing) = &node.op else { return false };
    let x = graph.ty(node.inputs[0]);
    let run: usize = x.shape[indexing.axes[indexing.axes.len() - 1] + 1..].iter().product();
    (run <= LONGEST_RUN || graph.ty(node.result()).size() < FEW) && x.size() < 1 << 30
}

/// Whether a region can hold the node.
pub fn is_supported(graph: &Graph, node: &Node) -> bool {
    let input = || graph.ty(node.inputs[0]).dtype;
    let takes = match &node.op {
        Op::Constant { value, .. } => value.size() == 1,
        // Going through float32 would round these twice.
        Op::Iota { dtype, shape, axis } => !dtype.is_narrow_float() || shape[*axis] <= 1 << 24,
        Op::Convert { dtype, .. } => {
            !dtype.is_narrow_float() || input() == DType::F64 || input().bits() <= 32
        }
        Op::Binary(Binary::NextAfter) => !input().is_narrow_float(),
        Op::Pad(pad) => {
            pad.interior.iter().fold(1, |n: usize, &holes| n.saturating_mul(holes.saturating_add(1)))
                <= MOST_PHASES
        }
        Op::DynamicUpdateSlice => graph.ty(node.result()).rank() < MAX_RANK,
        Op::Gather(_) => suits_lookups(graph, node) && input().bits() >= 32,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Fma | Op::Threefry => true,
        Op::Concat(_) | Op::Reduce { .. } => true,
        op => is_view(op),
    };
    let fits = |value: Value| table::lane(graph.ty(value).dtype).is_some() && graph.ty(value).size() > 0;
    takes
        && node.inputs.iter().copied().chain(node.results()).all(fits)
        && (!complex::is_complex(graph, node) || complex::splits(graph, node))
}

/// Roughly the instructions that the op takes for a vector of results.
pub fn cost(op: &Op) -> usize {
    match op {
        Op::Threefry => 80,
        Op::Gather(_) => 24,
        Op::Constant { .. } => 0,
        op if is_view(op) => 0,
        op => table::func(op).map_or(1, tenzr_fused::cost),
    }
}

/// How often each value is used, also as an output. A use like the second of `x * x` does not count.
pub fn uses(graph: &Graph) -> Vec<u32> {
    let mut uses = graph.use_counts();
    let repeats =
        graph.nodes().iter().flat_map(|node| node.inputs.windows(2)).filter(|pair| pair[0] == pair[1]);
    repeats.for_each(|pair| uses[pair[0].index()] -= 1);
    uses
}

/// A node's inputs, without those that repeat the one before.
pub fn distinct_inputs(node: &Node) -> impl Iterator<Item = Value> {
    node.inputs.chunk_by(|a, b| a == b).map(|run| run[0])
}

/// A start of a slice or an update, clamped to `most`, if that is a constant.
pub fn fixed_start(graph: &Graph, start: Value, most: usize) -> Option<usize> {
    match &graph.producer(start).map(|node| &node.op) {
        _ if most == 0 => Some(0),
        Some(Op::Constant { value, .. }) => match value.get(0) {
            Scalar::Int(start) => Some(start.clamp(0, most as i128) as usize),
            _ => None,
        },
        _ => None,
    }
}

/// Where a `DynamicUpdateSlice` writes, if that is constant.
pub fn update_starts(graph: &Graph, node: &Node) -> Option<Shape> {
    let (x, update) = (graph.ty(node.inputs[0]), graph.ty(node.inputs[1]));
    (0..x.rank())
        .map(|axis| fixed_start(graph, node.inputs[2 + axis], x.shape[axis] - update.shape[axis]))
        .collect()
}

/// Whether the node is an update whose place is known only at run time.
pub fn is_moving_update(graph: &Graph, node: &Node) -> bool {
    node.op == Op::DynamicUpdateSlice && update_starts(graph, node).is_none()
}

/// Whether the node is an update that is best done in place: a moving one, or one of a small part.
pub fn is_window(graph: &Graph, node: &Node) -> bool {
    let is_small = || 2 * graph.ty(node.inputs[1]).size() < graph.ty(node.inputs[0]).size();
    is_moving_update(graph, node) || (node.op == Op::DynamicUpdateSlice && is_small())
}

/// The results of a body that it makes by writing only a window of an input. Nothing in it reads them.
pub fn windows(body: &Graph) -> Vec<Value> {
    let (uses, mut taken) = (body.use_counts(), vec![false; body.num_inputs()]);
    let mut updates: Vec<&Node> = body.outputs.iter().filter_map(|&value| body.producer(value)).collect();
    updates.retain(|node| is_window(body, node) && uses[node.result().index()] == 1);
    // Of two updates of one input, the one that has no other way comes first.
    updates.sort_by_key(|node| !is_moving_update(body, node));
    updates.retain(|node| {
        taken.get_mut(node.inputs[0].index()).is_some_and(|taken| !std::mem::replace(taken, true))
    });
    updates.into_iter().map(Node::result).collect()
}
