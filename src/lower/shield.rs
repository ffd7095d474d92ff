//! Hides from the plugin the patterns that it would rewrite in ways that change a NaN, an infinity or a zero's sign.
//!
//! Every plugin drops `x + 0` as it reads a module. XLA's algebraic simplifier does much more, such as
//! `log(exp(x))` to `x` and `x / 3` to a product. The runtime turns it off on the CPU; other back ends need it.

use smallvec::SmallVec;

use super::accelerator::unsigned;
use super::builder::{Builder, Val};
use crate::ir::{Binary, Graph, Node, Op, Scalar, Unary, Value};

/// Whether the simplifier has a rule for `outer` of a result of `inner`.
fn combine(outer: &Op, inner: &Op) -> bool {
    use {Binary::*, Op::Binary as B, Op::Unary as U, Unary::*};
    matches!(
        (outer, inner),
        (B(Div), B(Div | Pow) | U(Exp | Sqrt | Rsqrt) | Op::Convert { .. })
            | (B(Mul), U(Exp | Abs | Rsqrt) | Op::Convert { .. } | Op::Select)
            | (B(Pow), B(Pow) | U(Exp))
            | (U(Log), B(Pow) | U(Exp | Sqrt | Rsqrt))
            | (U(Sqrt | Rsqrt | Abs), B(Mul | Div | Pow))
            | (U(Abs), B(Max) | Op::Select)
    )
}

/// The passes merge views of one kind, so few stand in a row. The limit keeps lowering linear.
const MOST_VIEWS: usize = 8;

/// The array that `value` is a view of, and the views, last first. The simplifier moves them out of its way.
fn origin(graph: &Graph, mut value: Value) -> (Value, SmallVec<[&Op; 2]>) {
    let mut views = SmallVec::new();
    while let Some(node) = graph.producer(value).filter(|_| views.len() < MOST_VIEWS)
        && node.op.is_rearrangement()
    {
        views.push(&node.op);
        value = node.inputs[0];
    }
    (value, views)
}

impl<'c> Builder<'c> {
    /// The node's input as the plugin should see it. `values` are the graph's values so far.
    pub fn shielded(&'c self, graph: &Graph, node: &Node, input: Value, values: &[Val<'c>]) -> Val<'c> {
        let x = values[input.index()];
        let simplifies = self.form.is_accelerated();
        let exposed = match node.op {
            Op::Binary(Binary::Add | Binary::Sub) => true,
            Op::Binary(Binary::Mul | Binary::Div | Binary::Pow) | Op::Unary(_) => simplifies,
            _ => false,
        };
        if !self.form.xla || !exposed || !x.dtype().is_float() || self.emulates(x.dtype()) {
            return x;
        }
        let (root, views) = origin(graph, input);
        match graph.producer(root).map(|node| &node.op) {
            Some(Op::Constant { value, .. }) if simplifies || value.get(0) == Scalar::Float(0.0) => {
                let hidden = self.apply(Op::Barrier, &[values[root.index()]]);
                views.iter().rfold(hidden, |x, &op| self.apply(op.clone(), &[x]))
            }
            Some(inner) if simplifies && combine(&node.op, inner) => {
                // Unlike a barrier on the array, this leaves the ops in one fused loop.
                let bits = x.bitcast(unsigned(x.dtype()));
                let zero = self.apply(Op::Barrier, &[self.scalar(bits.dtype(), 0)]);
                (bits ^ zero.broadcast(&x.shape(), &[])).bitcast(x.dtype())
            }
            _ => x,
        }
    }
}
