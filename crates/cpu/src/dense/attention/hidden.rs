//! Proves, row by row, that the columns which a mask hides have no effect, so that a block can leave them out.
//!
//! In those columns `where` gives the same fill throughout a row, and so does most of what follows. That can
//! be computed once per row, and must come to zero wherever it is summed or stored. It does not for a row
//! that is fully masked or holds a NaN; such a block is computed again at its full width.

use smallvec::smallvec;

use super::recipe::{BlockGraph, Feed};
use tenzr_ir::{Binary, Comparison, DType, Graph, Loc, Monoid, Node, Op, Scalar, Tensor, Unary, Value};
use tenzr_passes::prune;

/// What a value holds in a row's hidden columns.
#[derive(Clone, Copy)]
enum Hidden {
    /// The same in all of them: this value, which has an element per row. If it `fades`, it is a multiple of
    /// an exponential and expected to be zero.
    Same {
        value: Value,
        fades: bool,
    },
    Zero,
    /// Anything finite.
    Finite,
    Unknown,
}

use Hidden::{Finite, Same, Unknown, Zero};

struct Proof {
    graph: Graph,
    rows: usize,
    /// The gate, and its value in the hidden columns.
    gate: (Value, bool),
    /// What each value holds there; none for values with no columns.
    hidden: Vec<Option<Hidden>>,
    conditions: Vec<Value>,
    /// Whether it relies on the products in those columns being finite.
    needs_finite: bool,
}

/// Gives a stage one more result: for each row, whether leaving out hidden columns changed nothing. The
/// answer says whether that also needs the stage's products to be far from overflow; it is none if nothing
/// can be proved.
pub fn certify(stage: &mut BlockGraph, rows: usize, hides: bool) -> Option<bool> {
    let gate = Value(stage.feeds.iter().position(|feed| matches!(feed, Feed::Gate))? as u32);
    let (graph, hidden, conditions) = (stage.graph.clone(), Vec::new(), Vec::new());
    let mut proof = Proof { graph, rows, gate: (gate, hides), hidden, conditions, needs_finite: false };
    for (input, feed) in stage.graph.inputs().zip(&stage.feeds) {
        let is_finite = matches!(feed, Feed::Product(_)) || !stage.graph.ty(input).dtype.is_inexact();
        proof.hidden.push(stage.has_columns[input.index()].then_some(if is_finite {
            Finite
        } else {
            Unknown
        }));
    }
    for node in stage.graph.nodes() {
        let hidden = match (&node.op, stage.has_columns[node.result().index()]) {
            (&Op::Reduce { monoid, .. }, _) => proof.reduce(monoid, node).map(|()| None)?,
            (_, true) => Some(proof.follow(node)?),
            (_, false) => None,
        };
        proof.hidden.push(hidden);
    }
    for output in &stage.graph.outputs {
        proof.hidden[output.index()].map_or(Some(()), |hidden| proof.require_zero(hidden))?;
    }
    let (first, others) = proof.conditions.split_first().map(|(first, others)| (*first, others.to_vec()))?;
    let all =
        others.into_iter().try_fold(first, |all, next| proof.push(Op::Binary(Binary::And), &[all, next]))?;
    proof.graph.outputs.push(all);
    stage.graph = prune(&proof.graph);
    Some(proof.needs_finite)
}

impl Proof {
    fn push(&mut self, op: Op, inputs: &[Value]) -> Option<Value> {
        Some(self.graph.push(op, inputs, Loc::default()).ok()?[0])
    }

    /// A scalar, or a value with an element per row, as the second.
    fn per_row(&mut self, value: Value) -> Option<Value> {
        let spread = Op::Broadcast { shape: smallvec![self.rows], axes: smallvec![] };
        if self.graph.ty(value).rank() == 1 { Some(value) } else { self.push(spread, &[value]) }
    }

    fn constant(&mut self, dtype: DType, value: Scalar) -> Option<Value> {
        let scalar =
            self.push(Op::Constant { value: Tensor::scalar(dtype, value).into(), weak: false }, &[])?;
        self.per_row(scalar)
    }

    fn require(&mut self, op: Op, inputs: &[Value]) -> Option<()> {
        self.push(op, inputs).map(|holds| self.conditions.push(holds))
    }

    fn compare_with_zero(&mut self, comparison: Comparison, value: Value) -> Option<()> {
        let zero = self.constant(self.graph.ty(value).dtype, Scalar::Int(0))?;
        self.require(Op::Compare(comparison), &[value, zero])
    }

    fn require_zero(&mut self, hidden: Hidden) -> Option<()> {
        match hidden {
            Same { value, .. } => self.compare_with_zero(Comparison::Eq, value),
            Zero => Some(()),
            Finite | Unknown => None,
        }
    }

    fn require_finite(&mut self, hidden: Hidden) -> Option<()> {
        match hidden {
            Same { value, .. } if self.graph.ty(value).dtype.is_inexact() => {
                self.require(Op::Unary(Unary::IsFinite), &[value])
            }
            Same { .. } | Zero | Finite => Some(()),
            Unknown => None,
        }
    }

    fn reduce(&mut self, monoid: Monoid, node: &Node) -> Option<()> {
        match (monoid, self.hidden[node.inputs[0].index()]?) {
            (Monoid::Sum, hidden) => self.require_zero(hidden),
            (Monoid::Max, Same { value, .. }) => {
                self.require(Op::Compare(Comparison::Le), &[value, node.result()])
            }
            (Monoid::Min, Same { value, .. }) => {
                self.require(Op::Compare(Comparison::Ge), &[value, node.result()])
            }
            _ => None,
        }
    }

    /// Whether a value is the gate, or the gate repeated for each row.
    fn is_gate(&self, value: Value) -> bool {
        let spread = self.graph.producer(value).filter(|node| matches!(node.op, Op::Broadcast { .. }));
        spread.map_or(value, |node| node.inputs[0]) == self.gate.0
    }

    /// What a node's result holds in the hidden columns.
    fn follow(&mut self, node: &Node) -> Option<Hidden> {
        if let Op::Broadcast { .. } = node.op {
            let known = self.hidden[node.inputs[0].index()];
            return known.or_else(|| Some(Same { value: self.per_row(node.inputs[0])?, fades: false }));
        }
        let inputs: Vec<Hidden> =
            node.inputs.iter().map(|v| self.hidden[v.index()]).collect::<Option<_>>()?;
        if node.op == Op::Select && self.is_gate(node.inputs[0]) {
            return Some(inputs[if self.gate.1 { 1 } else { 2 }]);
        }
        let fades = |hidden: &Hidden| matches!(hidden, Same { fades: true, .. } | Zero);
        let same =
            inputs.iter().map(|hidden| if let Same { value, .. } = hidden { Some(*value) } else { None });
        if let Some(values) = same.collect::<Option<Vec<Value>>>() {
            let fades = match node.op {
                Op::Unary(Unary::Exp) => true,
                Op::Unary(Unary::Neg) | Op::Convert { .. } | Op::Binary(Binary::Div) => fades(&inputs[0]),
                Op::Binary(Binary::Mul) | Op::Select => inputs.iter().any(fades),
                _ => false,
            };
            return Some(Same { value: self.push(node.op.clone(), &values)?, fades });
        }
        let dtype = self.graph.ty(node.result()).dtype;
        match (&node.op, &inputs[..]) {
            (Op::Binary(Binary::Mul), &[zero, other] | &[other, zero]) if fades(&zero) => {
                self.needs_finite |= matches!(other, Finite);
                self.require_zero(zero).and(self.require_finite(other)).map(|()| Zero)
            }
            (Op::Binary(Binary::Add | Binary::Sub), &[a, b]) | (Op::Select, &[_, a, b])
                if [a, b].iter().any(fades) && ![a, b].iter().any(|x| matches!(x, Finite | Unknown)) =>
            {
                self.require_zero(a).and(self.require_zero(b)).map(|()| Zero)
            }
            // Which of two finite values is chosen does not matter.
            (Op::Select, &[Unknown, a, b]) if ![a, b].iter().any(|x| matches!(x, Unknown)) => {
                self.require_finite(a).and(self.require_finite(b)).map(|()| Finite)
            }
            (_, inputs) if inputs.iter().any(|hidden| matches!(hidden, Unknown)) => Some(Unknown),
            (Op::Binary(Binary::Div), &[dividend, divisor @ Same { value, .. }]) => self
                .require_finite(divisor)
                .and(self.compare_with_zero(Comparison::Ne, value))
                .map(|()| dividend),
            (Op::Unary(Unary::Neg), &[input]) | (Op::Convert { .. }, &[input @ Zero]) => Some(input),
            // Float16 and the like are too easily overflowed.
            _ if !matches!(dtype, DType::BF16 | DType::F32 | DType::F64) => Some(Unknown),
            (
                Op::Binary(Binary::Add | Binary::Sub | Binary::Mul) | Op::Select | Op::Convert { .. },
                inputs,
            ) => inputs.iter().try_for_each(|&input| self.require_finite(input)).map(|()| Finite),
            _ => Some(Unknown),
        }
    }
}
