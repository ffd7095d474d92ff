//! Writes a product as a multiplication and a sum, which fuse with its producers and with its siblings.
//!
//! That suits a product that uses each element of its larger operand only a few times. It gains nothing from
//! register blocking, and its time goes to memory or to the call.

use super::writer::Writer;
use tenzr_eval::elementwise::table;
use tenzr_ir::{Axes, Binary, DType, Dot, Graph, MAX_RANK, Monoid, Node, Op, Shape, Value, other_axes, pick};

/// Up to this many multiplications, a call of the product kernels takes longer than the arithmetic.
const LITTLE_WORK: usize = 8192;

/// The most elements of a matrix that multiplies many short rows, and the least number of those.
const TINY: usize = 16;
const MANY_ROWS: usize = 64;

/// Along rows of at most this length, generated code beats the product kernels.
const SHORT_ROW: usize = 64;

/// It does so too on this many rows of a matrix that stays in cache.
const FEW_ROWS: usize = 32;
const CACHED_BYTES: usize = 256 << 10;

/// A matrix of this size leaves a core's cache between two passes.
const LARGE_BYTES: usize = 1 << 20;

/// Whether each node is a product that is better fused.
pub fn worth_expanding(graph: &Graph) -> Vec<bool> {
    let uses = graph.use_counts();
    let suits = |node: &Node| {
        let Op::Dot(dot) = &node.op else { return false };
        let [left, right] = [0, 1].map(|side| graph.ty(node.inputs[side]));
        let count = |shape: &[usize], axes: &[usize]| pick(shape, axes).iter().product::<usize>();
        let (batch, terms) = (count(&left.shape, &dot.batch[0]), count(&left.shape, &dot.contract[0]));
        let [m, n] = [(left, 0), (right, 1)].map(|(ty, side)| count(&ty.shape, &dot.free(side, ty.rank())));
        let larger = node.inputs[usize::from(n > m)];
        let is_plain = table::lane(left.dtype).is_some() && left.dtype != DType::Bool;
        if !is_plain || left.size().min(right.size()) == 0 || left.rank() + right.rank() > MAX_RANK {
            return false;
        }
        // The product kernels convert narrow floats as they read them.
        let computes = |op: &Op| op.is_elementwise() && !matches!(op, Op::Convert { .. });
        let saves_a_pass = match uses[larger.index()] {
            1 => graph.producer(larger).is_some_and(|producer| computes(&producer.op)),
            _ => graph.ty(larger).bytes() >= LARGE_BYTES && !left.dtype.is_narrow_float(),
        };
        let has_short_rows = graph.ty(larger).shape.last() <= Some(&SHORT_ROW);
        let has_few_rows = matches!(graph.ty(larger).shape[..], [..=FEW_ROWS, _])
            && graph.ty(larger).bytes() <= CACHED_BYTES
            && !left.dtype.is_narrow_float();
        match (m.min(n), m.max(n)) {
            (1, 1) => true,
            (1, _)
                if graph.ty(larger).size() <= LITTLE_WORK
                    || (batch == 1 && (saves_a_pass || has_short_rows || has_few_rows)) =>
            {
                true
            }
            (few, many) => terms == 1 || (batch == 1 && few * terms <= TINY && many >= MANY_ROWS),
        }
    };
    graph.nodes().iter().map(suits).collect()
}

impl Writer<'_> {
    /// The terms keep the larger operand's order of axes, so that passes over one matrix have the same loops.
    pub fn product(&mut self, dot: &Dot, operands: [Value; 2]) -> Value {
        let types = operands.map(|x| self.graph.ty(x).clone());
        let free = [0, 1].map(|side| dot.free(side, types[side].rank()));
        let large = usize::from(types[1].size() > types[0].size());
        let small = 1 - large;

        // Where each operand's axes lie among those of the terms. The left's own axes come before the right's.
        let (first, spare) = if large == 0 { (0, types[0].rank()) } else { (free[0].len(), 0) };
        let mut places = [0, 1].map(|side| (first..first + types[side].rank()).collect::<Axes>());
        for shared in [&dot.batch, &dot.contract] {
            shared[small]
                .iter()
                .zip(&shared[large])
                .for_each(|(&own, &other)| places[small][own] = first + other);
        }
        free[small].iter().zip(spare..).for_each(|(&own, place)| places[small][own] = place);
        let mut shape = Shape::from_elem(0, types[large].rank() + free[small].len());
        for (ty, places) in types.iter().zip(&places) {
            places.iter().zip(&ty.shape).for_each(|(&place, &n)| shape[place] = n);
        }

        let dtype = types[0].dtype;
        let factors = [0, 1].map(|side| {
            let mut order: Axes = (0..types[side].rank()).collect();
            order.sort_by_key(|&axis| places[side][axis]);
            let wide = self.convert(operands[side], if dtype.is_narrow_float() { DType::F32 } else { dtype });
            let (axes, sorted) = (pick(&places[side], &order), self.transpose(wide, order));
            if axes.len() == shape.len() {
                sorted
            } else {
                self.op(Op::Broadcast { shape: shape.clone(), axes }, &[sorted])
            }
        });
        let mut axes = pick(&places[0], &dot.contract[0]);
        axes.sort_unstable();
        let kept = other_axes(shape.len(), &axes);
        let terms = self.binary(Binary::Mul, factors[0], factors[1]);
        let sums = self.op(Op::Reduce { monoid: Monoid::Sum, axes }, &[terms]);
        let wanted = [(0, &dot.batch[0]), (0, &free[0]), (1, &free[1])];
        let wanted = wanted.into_iter().flat_map(|(side, axes)| pick(&places[side], axes));
        let result =
            self.transpose(sums, wanted.map(|place| kept.partition_point(|&axis| axis < place)).collect());
        self.convert(result, dtype)
    }
}
