//! The batching rule of each primitive.

use std::sync::Arc;

use anyhow::Result;

use super::{Batched, Lanes, all, unbound};
use crate::expr::{Expr, scope};
use crate::ops;
use crate::transform::term::{Like, Term, term};
use tenzr_ir::{Axes, Conv, Dot, Graph, Linalg, Monoid, Node, Op, Shape, Sharding, Slice, Window};

fn shifted(axes: &[usize]) -> Axes {
    axes.iter().map(|axis| axis + 1).collect()
}

pub(super) fn prepend(first: usize, rest: &[usize]) -> Shape {
    std::iter::once(first).chain(rest.iter().copied()).collect()
}

fn dot(dot: &Dot, [(a, a_batched), (b, b_batched)]: [&Batched; 2]) -> Term {
    let (mut dot, batches) = (dot.clone(), dot.batch[0].len());
    let left = dot.free(0, a.rank() - usize::from(*a_batched)).len();
    for side in (0..2).filter(|&side| [*a_batched, *b_batched][side]) {
        (dot.batch[side], dot.contract[side]) = (shifted(&dot.batch[side]), shifted(&dot.contract[side]));
    }
    let product = |a: &Expr, b: &Expr, dot: Dot| term(a).apply(Op::Dot(Box::new(dot)), &[term(b)]);
    match (a_batched, b_batched) {
        (true, true) => {
            dot.batch.iter_mut().for_each(|axes| axes.insert(0, 0));
            product(a, b, dot)
        }
        (true, false) => product(a, b, dot).move_axis(batches, 0),
        // A matrix times each vector is the vectors times its transpose, which has the lanes first already.
        _ if dot.free(1, b.rank()).len() == 1 => {
            dot.batch.reverse();
            dot.contract.reverse();
            product(b, a, dot).move_axis(batches, 0)
        }
        _ => product(a, b, dot).move_axis(batches + left, 0),
    }
}

impl Lanes {
    /// Folds the lanes into the batch, the output features, or further groups.
    fn conv(&self, conv: &Conv, input: &Batched, kernel: &Batched) -> Term {
        let mut conv = conv.clone();
        let features = || self.widen(kernel).merge_axis(0, conv.kernel[0]);
        let (x, w, result_axis) = if !kernel.1 && conv.batch_groups == 1 {
            (term(&input.0).merge_axis(0, conv.input[0]), term(&kernel.0), conv.output[0])
        } else if !input.1 && conv.batch_groups * conv.feature_groups == 1 {
            (term(&input.0), features(), conv.output[1])
        } else {
            let (w, by_batch) = (features(), conv.batch_groups > 1);
            *(if by_batch { &mut conv.batch_groups } else { &mut conv.feature_groups }) *= self.size;
            (self.widen(input).merge_axis(0, conv.input[usize::from(!by_batch)]), w, conv.output[1])
        };
        x.apply(Op::Conv(Box::new(conv)), &[w]).split_axis(result_axis, self.size).move_axis(result_axis, 0)
    }

    /// An op that is the same for each element along the last axis of its second input takes the lanes there.
    fn along_columns(&self, op: &Op, shared: &Expr, columns: &Expr) -> Term {
        let last = columns.rank() - 2;
        let result = term(shared).apply(op.clone(), &[term(columns).merge_axis(0, last)]);
        result.split_axis(last, self.size).move_axis(last, 0)
    }

    pub(super) fn node(&self, graph: &Graph, node: &Node, inputs: &[Batched]) -> Result<Vec<Batched>> {
        let (n, op) = (self.size, &node.op);
        let one = |result: Term| Ok(vec![(result.get()?, true)]);
        if let Some(result) = self.collective(graph, node, inputs)? {
            return Ok(vec![result]);
        }
        // The op that does the same with the lanes in front of every input.
        let wide = match op {
            Op::Constant { .. } | Op::Iota { .. } => unreachable!("it has no inputs"),
            Op::AxisSum(name) if self.is_named(name) => {
                require!(
                    self.live.is_none() || graph.ty(node.result()).size() == 0,
                    Value,
                    "psum over {name} is inside a branch or loop that only some lanes take"
                );
                return Ok(vec![(self.widen(&inputs[0]).reduce(Monoid::Sum, &[0]).get()?, false)]);
            }
            Op::AxisSum(name) if !scope::is_tracing() => return Err(unbound(name)),
            Op::Barrier => {
                let held = Expr::apply_all(Op::Barrier, inputs.iter().map(|(x, _)| x.clone()))?;
                return Ok(held.into_iter().zip(inputs).map(|(x, (_, batched))| (x, *batched)).collect());
            }
            _ if n == 0 => {
                let empty = |v| ops::zeros(&graph.ty(v).with_shape(&prepend(0, &graph.ty(v).shape)));
                return all(node.results().map(empty).collect::<Result<Vec<_>>>(), true);
            }
            Op::SearchSorted { .. } | Op::Linalg(Linalg::TriangularSolve { .. }) if !inputs[0].1 => {
                return one(self.along_columns(op, &inputs[0].0, &inputs[1].0));
            }
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Fma
            | Op::Convert { .. }
            | Op::Bitcast(_)
            | Op::TopK(_)
            | Op::SearchSorted { .. }
            | Op::Fft { .. }
            | Op::Threefry
            | Op::Linalg(_)
            | Op::StopGradient
            | Op::AxisSum(_)
            | Op::Check(_) => op.clone(),
            Op::Broadcast { shape, axes } => {
                Op::Broadcast { shape: prepend(n, shape), axes: prepend(0, &shifted(axes)) }
            }
            Op::Entropy(shape) => Op::Entropy(prepend(n, shape)),
            Op::Reshape(shape) => Op::Reshape(prepend(n, shape)),
            Op::Transpose(order) => Op::Transpose(prepend(0, &shifted(order))),
            Op::Reverse(axes) => Op::Reverse(shifted(axes)),
            Op::Slice(slice) => Op::Slice(Box::new(Slice {
                start: prepend(0, &slice.start),
                limit: prepend(n, &slice.limit),
                step: prepend(1, &slice.step),
            })),
            Op::Pad(pad) => {
                let mut pad = pad.clone();
                pad.edges.insert(0, (0, 0));
                pad.interior.insert(0, 0);
                let (x, (fill, fills)) = (self.widen(&inputs[0]), &inputs[1]);
                if !fills {
                    return one(x.apply(Op::Pad(pad), &[term(fill)]));
                }
                let with_zeros = |x: Term| {
                    x.apply(Op::Pad(pad.clone()), &[x.then(|x| ops::zeros(&x.ty().with_shape(&[])))])
                };
                let (padded, inside) = (with_zeros(x.clone()), with_zeros(0.like(&x.positions(0)).equals(0)));
                return one(padded.when(&inside, term(fill).place(padded.shape(), &[0])));
            }
            Op::Concat(axis) => Op::Concat(axis + 1),
            Op::Reduce { monoid, axes } => Op::Reduce { monoid: *monoid, axes: shifted(axes) },
            &Op::ArgReduce { max, axis } => Op::ArgReduce { max, axis: axis + 1 },
            &Op::Cumulative { monoid, axis, reverse } => Op::Cumulative { monoid, axis: axis + 1, reverse },
            &Op::Sort { axis, keys } => Op::Sort { axis: axis + 1, keys },
            Op::ReduceWindow { monoid, size, window } => {
                let window = Window {
                    strides: prepend(1, &window.strides),
                    padding: std::iter::once((0, 0)).chain(window.padding.iter().copied()).collect(),
                    base_dilation: prepend(1, &window.base_dilation),
                    window_dilation: prepend(1, &window.window_dilation),
                };
                Op::ReduceWindow { monoid: *monoid, size: prepend(1, size), window: Box::new(window) }
            }
            Op::Shard(sharding) => {
                let axes = [&[Vec::new()], &sharding.axes[..]].concat();
                Op::Shard(Arc::new(Sharding { axes, ..(**sharding).clone() }))
            }
            Op::Dot(attributes) => return one(dot(attributes, [&inputs[0], &inputs[1]])),
            Op::Conv(conv) => return one(self.conv(conv, &inputs[0], &inputs[1])),
            Op::DynamicSlice(size) => return one(self.dynamic_slice(size, inputs)),
            Op::DynamicUpdateSlice => return one(self.dynamic_update_slice(inputs)),
            Op::Gather(at) => return one(self.gather(at, &inputs[0], &inputs[1..])),
            Op::Scatter { indexing, combine } => return one(self.scatter(indexing, *combine, inputs)),
            Op::Cond(branches) => return self.cond(graph, node, branches, inputs),
            Op::While { cond, body, consts } => return self.while_loop(cond, body, *consts, inputs),
            Op::Scan(scan) => return self.scan(scan, inputs),
            Op::Checkpoint(body) | Op::Native { body, .. } => return self.checkpoint(body, inputs),
            Op::Custom { body, rule } => return all(self.custom(body, rule, inputs), true),
            Op::Transposable { rule, residuals, results } => {
                return all(self.transposable(rule, *residuals, results, inputs), true);
            }
            Op::Callback { .. } => return all(self.callback(op, inputs), true),
        };
        all(Expr::apply_all(wide, self.widen_all(inputs)?), true)
    }
}
