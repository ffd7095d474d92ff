//! Sees the ops around a product that only move elements as strides, so that they need not run.

use tenzr_dense::View;

use super::outline::Users;
use tenzr_eval::dense::nest;
use tenzr_ir::{DType, Graph, Node, Op, Value};

/// The most ops that are followed, which keeps the search linear in the graph.
const LONGEST: usize = 16;

/// A value as a view of a dense one.
#[derive(Clone)]
pub struct Placed {
    pub base: Value,
    pub view: View,
}

impl Placed {
    pub fn dense(graph: &Graph, base: Value) -> Placed {
        Placed { base, view: View::dense(&graph.ty(base).shape) }
    }
}

/// The view of a node's result, given that of its input.
fn through(graph: &Graph, node: &Node, input: &View) -> Option<View> {
    let shape = &graph.ty(node.result()).shape;
    let mut view = View { shape: shape.to_vec(), ..input.clone() };
    match &node.op {
        Op::Transpose(axes) => view = input.pick(axes),
        Op::Reshape(_) => view = input.reshape(shape)?,
        Op::Slice(slice) => {
            for (axis, stride) in view.strides.iter_mut().enumerate() {
                view.start += slice.start[axis] as isize * *stride;
                *stride *= if shape[axis] > 1 { slice.step[axis] as isize } else { 1 };
            }
        }
        Op::Reverse(axes) => {
            for &axis in axes {
                view.start += (shape[axis] as isize - 1) * view.strides[axis];
                view.strides[axis] *= -1;
            }
        }
        Op::Broadcast { axes, .. } => {
            view.strides = vec![0; shape.len()];
            for (from, &to) in axes.iter().enumerate().filter(|&(from, _)| input.shape[from] > 1) {
                view.strides[to] = input.strides[from];
            }
        }
        _ => {}
    }
    Some(view)
}

fn operand(graph: &Graph, value: Value, broadcasts: bool, integers: bool) -> Placed {
    let is_view = |node: &&Node| match node.op {
        Op::Transpose(_) | Op::Reshape(_) | Op::Slice(_) | Op::Reverse(_) => true,
        Op::Broadcast { .. } => broadcasts,
        Op::Convert { dtype: DType::F32, .. } => {
            matches!(graph.ty(node.inputs[0]).dtype, DType::BF16 | DType::F16)
        }
        Op::Convert { dtype: DType::I32 | DType::U32, .. } => {
            integers && matches!(graph.ty(node.inputs[0]).dtype, DType::I8 | DType::U8 | DType::I16)
        }
        _ => false,
    };
    let maker = |value| graph.producer(value).filter(is_view);
    let chain: Vec<&Node> =
        std::iter::successors(maker(value), |node| maker(node.inputs[0])).take(LONGEST).collect();
    let first = Placed::dense(graph, chain.last().map_or(value, |node| node.inputs[0]));
    chain.iter().rev().fold(first, |placed, node| match through(graph, node, &placed.view) {
        Some(view) => Placed { view, ..placed },
        // A reshape that strides cannot express starts again from its input, which is then stored.
        None => Placed { base: node.inputs[0], ..Placed::dense(graph, node.result()) },
    })
}

/// Both operands of a `Dot` or `Conv`.
pub fn operands(graph: &Graph, node: &Node) -> [Placed; 2] {
    let sides =
        |broadcasts, integers| [0, 1].map(|side| operand(graph, node.inputs[side], broadcasts, integers));
    // The kernels take narrow integers only in twos.
    let both = |broadcasts| {
        let placed = sides(broadcasts, true);
        let [a, b] = placed.each_ref().map(|placed| graph.ty(placed.base).dtype);
        if a.is_integer() && (a.bits() < 32) != (b.bits() < 32) { sides(broadcasts, false) } else { placed }
    };
    let Op::Dot(dot) = &node.op else { return both(false) };
    let [a, b] = both(true);
    let out = View::dense(&graph.ty(node.result()).shape);
    // Results along which neither operand moves leave the kernels nothing to fill their vectors with.
    let repeats =
        nest(dot, [&a.view, &b.view, &out]).loops.iter().any(|l| l.len > 1 && l.steps[..2] == [0, 0]);
    if repeats { both(false) } else { [a, b] }
}

/// A result as a view of what its only users transpose it into. `stored` says which values are worth writing.
pub fn result(graph: &Graph, users: &Users, value: Value, stored: impl Fn(Value) -> bool) -> Placed {
    let next =
        |value| users.only(graph, value).filter(|node| matches!(node.op, Op::Transpose(_) | Op::Reshape(_)));
    let chain: Vec<&Node> =
        std::iter::successors(next(value), |node| next(node.result())).take(LONGEST).collect();
    let undo = |view: View, node: &&Node| match &node.op {
        Op::Transpose(axes) => {
            let mut inverse = vec![0; axes.len()];
            axes.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
            Some(view.pick(&inverse))
        }
        _ => view.reshape(&graph.ty(node.inputs[0]).shape),
    };
    let mut ends = (0..chain.len()).rev().filter(|&end| matches!(chain[end].op, Op::Transpose(_)));
    let placed = ends.find_map(|end| {
        let Placed { base, view } = Placed::dense(graph, Some(chain[end].result()).filter(|&v| stored(v))?);
        Some(Placed { base, view: chain[..=end].iter().rev().try_fold(view, undo)? })
    });
    placed.unwrap_or_else(|| Placed::dense(graph, value))
}
