//! Finds a binary search where it is a loop over the bounds of all queries at once, as JAX's `searchsorted` is.

use anyhow::Result;
use tenzr_ir::{Binary, Comparison, DType, Graph, Monoid, Op, Scalar, Tensor, Value};
use tenzr_trace::expr::{Closed, Expr, Tracing, replay, trace};
use tenzr_trace::ops::{self, general::producer};
use tenzr_trace::transform::control::cond;
use tenzr_trace::transform::term::{Term, term};

use super::elementwise::cast;
use super::known::exact;

/// A longer body is not worth a look.
const MOST_NODES: usize = 128;

/// A body that halves `low..high` by comparing `probes` with `keys`.
pub struct Search {
    /// The body, simplified.
    graph: Graph,
    /// The positions of the two bounds among the carries.
    pub bounds: [usize; 2],
    /// The elements of `table` in the middle of each range.
    middle: Value,
    table: Value,
    /// An elementwise function of `middle` alone.
    keys: Value,
    /// It is the same at every step.
    probes: Value,
    /// Whether a probe goes on to the right of an equal key.
    right: bool,
}

fn inputs_of<const N: usize>(graph: &Graph, value: Value, op: Op) -> Option<[Value; N]> {
    graph.producer(value).filter(|node| node.op == op)?.inputs[..].try_into().ok()
}

/// The scalar literal of which each element is a copy.
fn uniform(graph: &Graph, value: Value) -> Option<&Tensor> {
    let node = graph.producer(value)?;
    match &node.op {
        Op::Broadcast { axes, .. } if axes.is_empty() => uniform(graph, node.inputs[0]),
        Op::Constant { value, .. } if value.size() == 1 => Some(value),
        _ => None,
    }
}

/// Whether an array is known to hold only this number.
fn holds_only(x: &Expr, number: usize) -> bool {
    let mut x = x.clone();
    while let Some((op, mut inputs)) = producer(&x) {
        match op {
            Op::Broadcast { .. } => x = inputs.remove(0),
            Op::Constant { value, .. } => {
                return value.size() == 1 && value.get(0) == Scalar::Int(number as i128);
            }
            _ => break,
        }
    }
    false
}

impl Search {
    /// The search that `steps` steps of the body complete, if they do. The other carry must be a counter.
    pub fn of(body: &Closed, initial: &[Expr], counter: usize, steps: usize) -> Option<Search> {
        let is_short = body.graph.nodes().len() <= MOST_NODES && !body.graph.has_effects();
        let others: Vec<usize> = (0..initial.len()).filter(|&i| i != counter).collect();
        let &[a, b] = &others[..] else { return None };
        let bounds = if holds_only(&initial[a], 0) { [a, b] } else { [b, a] };
        (is_short && initial[a].dtype().is_integer() && holds_only(&initial[bounds[0]], 0)).then_some(())?;
        let (graph, consts) = (tenzr_passes::optimize(&body.graph).ok()?, body.captures.len());
        let [low, high] = bounds.map(|i| Value((consts + i) as u32));

        let [goes_left, stays, mid] = inputs_of(&graph, graph.outputs[bounds[0]], Op::Select)?;
        (stays == low && inputs_of(&graph, graph.outputs[bounds[1]], Op::Select)? == [goes_left, mid, high])
            .then_some(())?;
        let [base, half] = inputs_of(&graph, mid, Op::Binary(Binary::Add))?;
        let halved = |op: Binary, by: i128| {
            let [width, amount] = inputs_of(&graph, half, Op::Binary(op))?;
            (exact(uniform(&graph, amount)?)? == by).then_some(width)
        };
        let width = halved(Binary::Shr, 1).or_else(|| halved(Binary::Div, 2))?;
        (base == low && inputs_of(&graph, width, Op::Binary(Binary::Sub))? == [high, low]).then_some(())?;

        let test = graph.producer(goes_left)?;
        let (&Op::Compare(op @ (Comparison::Lt | Comparison::Le)), &[probes, keys]) =
            (&test.op, &test.inputs[..])
        else {
            return None;
        };
        let read = graph.nodes().iter().find(|node| matches!(node.op, Op::Gather(_)))?;
        let (&[table, index], middle) = (&read.inputs[..], read.result()) else { return None };
        let &[n] = &graph.ty(table).shape[..] else { return None };
        let widened = inputs_of(&graph, index, Op::Convert { dtype: DType::I64, weak: false });
        (table.index() < consts && (index == mid || widened == Some([mid]))).then_some(())?;

        // For each value, whether it is the same at every step, and whether it depends on `middle` alone.
        let mut kinds: Vec<[bool; 2]> = graph.inputs().map(|value| [value.index() < consts, false]).collect();
        for node in graph.nodes() {
            let all = |kind: usize| node.inputs.iter().all(|value| kinds[value.index()][kind]);
            let is_leaf = |value| value == middle || uniform(&graph, value).is_some();
            let kind = [all(0), node.results().any(is_leaf) || (node.op.is_elementwise() && all(1))];
            kinds.extend(node.results().map(|_| kind));
        }
        let completes = n > 0 && steps > n.ilog2() as usize && holds_only(&initial[bounds[1]], n);
        // Finding out that the table is sorted must cost less than the loop.
        let pays = graph.ty(mid).size().saturating_mul(steps) >= n;
        let right = op == Comparison::Lt;
        (completes && pays && kinds[probes.index()][0] && kinds[keys.index()][1]).then_some(Search {
            graph,
            bounds,
            middle,
            table,
            keys,
            probes,
            right,
        })
    }

    /// The last bounds. If the keys turn out not to be sorted, they are those that `by_steps` gives.
    pub fn record(
        mut self,
        inputs: &[Expr],
        by_steps: impl FnOnce() -> Result<Vec<Expr>>,
    ) -> Result<Vec<Expr>> {
        let table = &inputs[self.table.index()];
        let (keys, n) = (term(&self.keys_of(table)?), table.shape()[0]);
        let ty = self.graph.ty(self.graph.outputs[self.bounds[0]]).clone();
        self.graph.outputs = vec![self.probes];
        let probes = term(&replay(&self.graph, inputs)?[0]).reshape(&[ty.size()]);
        let all = |x: Term| x.reduce(Monoid::Min, &[0]);
        let sorted =
            all(keys.slice(0, 0, n - 1).is(Comparison::Le, keys.slice(0, 1, n))) & all(keys.equals(&keys));
        let at_once = trace(Tracing::Region, &[], |_| {
            let high = keys.apply(Op::SearchSorted { right: self.right }, &[probes]).reshape(&ty.shape);
            let low = (&high - 1).binary(Binary::Max, 0);
            [low, high].iter().map(|bound| cast(bound, ty.dtype).get()).collect()
        })?;
        let branches = [trace(Tracing::Region, &[], |_| by_steps())?, at_once];
        cond(&cast(&sorted, DType::I64).get()?, &branches, &[])
    }

    /// The key of each element of the table.
    fn keys_of(&self, table: &Expr) -> Result<Expr> {
        let mut values: Vec<Option<Expr>> = vec![None; self.graph.num_inputs()];
        for node in self.graph.nodes() {
            let inputs: Option<Vec<Expr>> =
                node.inputs.iter().map(|value| values[value.index()].clone()).collect();
            let value = match (node.results().next(), inputs) {
                (Some(result), _) if result == self.middle => Some(table.clone()),
                (Some(result), _) if let Some(literal) = uniform(&self.graph, result) => {
                    let scalar = Expr::constant(literal.reshape(&[])?, false);
                    Some(ops::broadcast_in(&scalar, table.shape(), &[])?)
                }
                (_, Some(inputs)) if node.op.is_elementwise() => Some(Expr::apply(node.op.clone(), inputs)?),
                _ => None,
            };
            values.extend(node.results().map(|_| value.clone()));
        }
        Ok(values.swap_remove(self.keys.index()).expect("the keys depend on the table alone"))
    }
}
