//! Writes the searches for an extreme and for a failed lane as reductions, so that their arrays need not be stored.

use rustc_hash::FxHashSet;

use super::support::lane;
use super::writer::Writer;
use tenzr_ir::{Binary, Comparison, DType, Graph, Monoid, Node, Op, Shape, Value, other_axes};

/// Up to this many elements, a second pass takes less time than a call of the search kernel.
const FEW: usize = 256;

/// With this many rows, both passes run on a few rows at a time.
const MANY_ROWS: usize = 8;

/// Up to this many elements, the second pass finds an array in cache.
const CACHED: usize = 1 << 15;

/// An axis of at most this length is written out, so that both passes are one.
const SHORT: usize = 8;

/// The most nodes that are computed again to report a failed check.
const MOST_REPEATED: usize = 32;

pub fn is_worth_expanding(graph: &Graph, node: &Node, uses: &[u32]) -> bool {
    let Some(&x) = node.inputs.first() else { return false };
    let ty = graph.ty(x);
    match node.op {
        Op::Check(_) => ty.size() > 1,
        Op::ArgReduce { axis, .. }
            if lane(ty.dtype).is_some() && ty.size() > 0 && ty.shape[axis] < 1 << 31 =>
        {
            let computed = graph.producer(x).is_some_and(|node| node.op.is_elementwise());
            let has_rows = ty.shape[..axis].iter().product::<usize>() >= MANY_ROWS;
            ty.size() <= FEW
                || ty.shape[axis] <= SHORT
                || (computed && (ty.size() <= CACHED || (has_rows && uses[x.index()] == 1)))
        }
        _ => false,
    }
}

impl Writer<'_> {
    /// The least position that holds the extreme. If there is a NaN, that is the extreme.
    pub fn position_of_extreme(&mut self, max: bool, axis: usize, x: Value) -> Value {
        let (ty, axes) = (self.graph.ty(x).clone(), Shape::from_slice(&[axis]));
        let monoid = if max { Monoid::Max } else { Monoid::Min };
        let extreme = self.op(Op::Reduce { monoid, axes: axes.clone() }, &[x]);
        let spread = Op::Broadcast { shape: ty.shape.clone(), axes: other_axes(ty.rank(), &axes) };
        let spread = self.op(spread, &[extreme]);
        let mut holds = self.op(Op::Compare(Comparison::Eq), &[x, spread]);
        if ty.dtype.is_float() {
            let is_nan = self.op(Op::Compare(Comparison::Ne), &[x, x]);
            holds = self.binary(Binary::Or, holds, is_nan);
        }
        let positions = self.op(Op::Iota { dtype: DType::I32, shape: ty.shape.clone(), axis }, &[]);
        let never = self.like(positions, i64::from(i32::MAX));
        let candidates = self.select(holds, positions, never);
        let first = self.op(Op::Reduce { monoid: Monoid::Min, axes }, &[candidates]);
        self.convert(first, DType::I64)
    }

    /// Checks whether any lane failed. Only then does a branch compute the lanes again, to find the first.
    pub fn check(&mut self, check: &Op, lanes: [Value; 2]) {
        let ty = self.graph.ty(lanes[0]).clone();
        let (mut report, operands) = self.graph.subgraph(&self.cheap_producers(lanes), &lanes);
        let mut pass = Graph::new(report.input_types().iter().cloned());
        pass.outputs = vec![Writer { graph: &mut pass, loc: self.loc }.scalar(DType::I64, 0i64)];

        let [failed, details] = [report.outputs[0], report.outputs[1]];
        let mut w = Writer { graph: &mut report, loc: self.loc };
        let [failed, details] =
            [failed, details].map(|x| w.op(Op::Reshape(Shape::from_slice(&[ty.size()])), &[x]));
        let first = w.op(Op::ArgReduce { max: true, axis: 0 }, &[failed]);
        let detail = w.op(Op::DynamicSlice(Shape::from_slice(&[1])), &[details, first]);
        report.outputs = vec![w.op(Op::Reshape(Shape::new()), &[detail])];

        let any = self.op(Op::Reduce { monoid: Monoid::Max, axes: (0..ty.rank()).collect() }, &lanes[..1]);
        let inputs: Vec<Value> = [self.convert(any, DType::I64)].into_iter().chain(operands).collect();
        let detail = self.op(Op::Cond(vec![pass.into(), report.into()]), &inputs);
        self.graph.push_typed(check.clone(), &[any, detail], [], self.loc);
    }

    /// The ascending positions of the nearest elementwise nodes, broadcasts and constants that lead to `values`.
    fn cheap_producers(&self, values: [Value; 2]) -> Vec<usize> {
        let (mut seen, mut positions, mut queue) = (FxHashSet::default(), Vec::new(), values.to_vec());
        let mut next = 0;
        while let Some(&value) = queue.get(next).filter(|_| positions.len() < MOST_REPEATED) {
            next += 1;
            let Some(position) = self.graph.position(value).filter(|&position| seen.insert(position)) else {
                continue;
            };
            let node = &self.graph.nodes()[position];
            let is_free = match &node.op {
                Op::Constant { value, .. } => value.size() == 1,
                op => matches!(op, Op::Broadcast { .. } | Op::Reshape(_) | Op::Iota { .. }),
            };
            // Floats and scalars are cheaper to keep than to compute twice.
            let integers = node.inputs.iter().all(|&input| !self.graph.ty(input).dtype.is_inexact());
            if is_free || (node.op.is_elementwise() && integers && self.graph.ty(value).size() > 1) {
                positions.push(position);
                queue.extend(&node.inputs);
            }
        }
        positions.sort_unstable();
        positions
    }
}
