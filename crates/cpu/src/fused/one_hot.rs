//! Rewrites a gather or scatter of one element in each row as a comparison with the column, which fuses.
//!
//! A cross-entropy loss then never stores its log-probabilities, nor its gradient a matrix of zeros.

use super::support::lane;
use super::writer::Writer;
use tenzr_ir::{Binary, Comparison, DType, Graph, Monoid, Node, Op, Scalar, Shape, Value, other_axes, pick};

/// `(length, inner)` if the element at each row-major position `p` is `p / inner % length`.
fn counting(graph: &Graph, mut value: Value) -> Option<(usize, usize)> {
    let mut spread: Option<(&[usize], usize)> = None;
    // A few views at most lie between an index and its iota.
    for _ in 0..4 {
        let node = graph.producer(value)?;
        match &node.op {
            Op::Iota { shape, axis, .. } => {
                let (whole, axis) = spread.unwrap_or((shape, *axis));
                return (graph.ty(value).size() == whole[axis] || spread.is_none())
                    .then(|| (whole[axis], whole[axis + 1..].iter().product()));
            }
            Op::Reshape(_) => {}
            Op::Broadcast { shape, axes } if spread.is_none() => {
                let source = graph.ty(node.inputs[0]);
                spread = Some((shape, axes[source.shape.iter().position(|&n| n == source.size() && n > 1)?]));
            }
            _ => return None,
        }
        value = node.inputs[0];
    }
    None
}

/// The one axis whose index is free, if the other `indices` go through all the rows of `shape` in order.
fn free_axis(graph: &Graph, shape: &[usize], indices: &[Value]) -> Option<usize> {
    let goes_through = |free: usize| {
        let rows = other_axes(shape.len(), &[free]);
        let lengths = pick(shape, &rows);
        let counts = |(i, &axis): (usize, &usize)| {
            counting(graph, indices[axis]) == Some((lengths[i], lengths[i + 1..].iter().product()))
        };
        graph.ty(indices[0]).size() == lengths.iter().product::<usize>()
            && rows.iter().enumerate().all(counts)
    };
    (0..shape.len()).rfind(|&free| {
        shape.len() > 1 && indices.len() == shape.len() && shape[free] < 1 << 30 && goes_through(free)
    })
}

/// The free axis of a gather or scatter that is worth rewriting: one whose array would not be stored otherwise.
pub fn candidate(graph: &Graph, node: &Node, uses: &[u32]) -> Option<usize> {
    let x = *node.inputs.first()?;
    let (source, ty) = (&graph.producer(x)?.op, graph.ty(x));
    let computed = source.is_elementwise() && uses[x.index()] == 1;
    let indices = match node.op {
        Op::Gather(_) if computed => &node.inputs[1..],
        Op::Scatter { .. } if computed || matches!(source, Op::Broadcast { .. }) => &node.inputs[2..],
        _ => return None,
    };
    lane(ty.dtype).and_then(|_| free_axis(graph, &ty.shape, indices))
}

impl Writer<'_> {
    /// Repeats a value for each row along the rows of `shape`.
    fn spread(&mut self, x: Value, shape: &Shape, axis: usize) -> Value {
        let axes = other_axes(shape.len(), &[axis]);
        let rows = self.op(Op::Reshape(pick(shape, &axes)), &[x]);
        self.op(Op::Broadcast { shape: shape.clone(), axes }, &[rows])
    }

    /// Whether each element is the one that its row's index names, after clamping the index to `bounds`.
    fn hits(&mut self, mut index: Value, bounds: [i64; 2], shape: &Shape, axis: usize) -> Value {
        let own = self.graph.ty(index).shape.clone();
        for (op, bound) in [Binary::Max, Binary::Min].into_iter().zip(bounds) {
            let bound = self.full(DType::I64, bound, &own);
            index = self.op(Op::Binary(op), &[index, bound]);
        }
        let narrow = self.convert(index, DType::I32);
        let sides = [
            self.spread(narrow, shape, axis),
            self.op(Op::Iota { dtype: DType::I32, shape: shape.clone(), axis }, &[]),
        ];
        self.op(Op::Compare(Comparison::Eq), &sides)
    }

    /// Rewrites a gather or scatter whose index along `axis` is the free one.
    pub fn one_hot(&mut self, op: &Op, inputs: &[Value], axis: usize) -> Value {
        let (x, ty) = (inputs[0], self.graph.ty(inputs[0]).clone());
        let (index, length) = (inputs[inputs.len() - ty.rank() + axis], ty.shape[axis] as i64);
        if let Op::Scatter { combine, .. } = op {
            let (hits, mut updated) =
                (self.hits(index, [-1, length], &ty.shape, axis), self.spread(inputs[1], &ty.shape, axis));
            if let Some(monoid) = combine {
                updated = self.op(Op::Binary((*monoid).into()), &[x, updated]);
            }
            return self.op(Op::Select, &[hits, updated, x]);
        }
        // Unlike a sum, a maximum keeps a negative zero.
        let hits = self.hits(index, [0, length - 1], &ty.shape, axis);
        let lowest = self.full(ty.dtype, Scalar::identity(Monoid::Max, ty.dtype), &ty.shape);
        let masked = self.op(Op::Select, &[hits, x, lowest]);
        let picked = self.op(Op::Reduce { monoid: Monoid::Max, axes: Shape::from_slice(&[axis]) }, &[masked]);
        self.op(Op::Reshape(self.graph.ty(index).shape.clone()), &[picked])
    }
}
