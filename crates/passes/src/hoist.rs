//! Moves the work that is the same at every step out of a loop.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::rewriter::Rewriter;
use tenzr_ir::{Graph, Node, Op, Region, Shape, Value, Values};

/// A result that is larger than its inputs leaves a loop only up to this size, since it then stays in memory.
const GROWN_ELEMENTS: usize = 1 << 16;

/// Whether the op costs less to repeat, as part of what uses it, than to store.
fn is_cheap(op: &Op) -> bool {
    matches!(op, Op::Constant { .. } | Op::Iota { .. } | Op::Broadcast { .. })
}

/// Whether running the node once before the loop is as good as running it at each step, even if there is none.
fn can_leave(graph: &Graph, node: &Node) -> bool {
    let stored = |&v: &Value| match graph.producer(v) {
        Some(source) if is_cheap(&source.op) => 0,
        _ => graph.ty(v).size(),
    };
    let read = node.inputs.iter().map(stored).fold(GROWN_ELEMENTS, usize::saturating_add);
    let pinned = |op: &Op| matches!(op, Op::While { .. } | Op::Barrier);
    let stays =
        node.op.has_effects() || pinned(&node.op) || node.op.regions().iter().any(|r| r.contains(&pinned));
    is_cheap(&node.op) || (!stays && node.results().all(|v| graph.ty(v).size() <= read))
}

/// For each value, whether it is a large array on its way from a narrow type into a product that stays in the loop.
/// The product's kernel does that work as it reads, faster than it could read the wide array.
fn dequantising(graph: &Graph, fixed: &[Option<Value>]) -> Vec<bool> {
    use tenzr_ir::Binary::*;
    let mut varies: Vec<bool> = fixed.iter().map(Option::is_none).collect();
    for node in graph.nodes() {
        let any = node.inputs.iter().any(|v| varies[v.index()]);
        varies.extend(node.results().map(|_| any));
    }
    let (mut feeds, mut stays) = (vec![false; varies.len()], vec![false; varies.len()]);
    for node in graph.nodes().iter().rev().filter(|node| node.results().len() == 1) {
        let (result, ty) = (node.result().index(), graph.ty(node.result()));
        let moves = tenzr_eval::is_view(&node.op) || matches!(node.op, Op::Concat(_) | Op::Gather(_));
        let is_quick = match node.op {
            Op::Binary(op) => {
                matches!(op, Add | Sub | Mul | Div | Rem | Min | Max | And | Or | Xor | Shl | Shr)
            }
            Op::Unary(op) => matches!(op, tenzr_ir::Unary::Neg | tenzr_ir::Unary::Not),
            ref op => op.is_elementwise(),
        };
        let is_link = feeds[result] && (moves || is_quick) && ty.size() > GROWN_ELEMENTS / 4;
        let widens =
            matches!(node.op, Op::Convert { .. }) && graph.ty(node.inputs[0]).dtype.size() < ty.dtype.size();
        stays[result] = is_link && (stays[result] || widens);
        for input in
            node.inputs.iter().filter(|_| is_link || (varies[result] && matches!(node.op, Op::Dot(_))))
        {
            (feeds[input.index()], stays[input.index()]) = (true, stays[input.index()] || stays[result]);
        }
    }
    stays
}

impl Rewriter {
    /// Computes here what the regions compute from their `fixed` inputs alone. Gives the loop's new constants,
    /// and regions that take those and then the inputs that are not fixed.
    pub fn hoist<const N: usize>(
        &mut self,
        regions: [&Graph; N],
        fixed: &[Option<Value>],
    ) -> Result<(Vec<Value>, [Region; N])> {
        let (loc, mut consts, mut positions) = (self.loc, Vec::new(), FxHashMap::default());
        let mut outside = Vec::with_capacity(N);
        for graph in regions {
            let (mut values, stays) = (fixed.to_vec(), dequantising(graph, fixed));
            let mut checks = FxHashMap::default();
            for node in graph.nodes() {
                match node.inputs.iter().map(|v| values[v.index()]).collect::<Option<Values>>() {
                    Some(inputs) if can_leave(graph, node) && !node.results().any(|v| stays[v.index()]) => {
                        // A region is simplified already, and doing it again at each level would be quadratic.
                        let results = match node.op.regions().is_empty() {
                            true => self.copy(graph, node, &inputs)?,
                            false => self.keep_inferred(node.op.clone(), &inputs)?,
                        };
                        values.extend(results.into_iter().map(Some));
                    }
                    Some(inputs) if matches!(node.op, Op::Check(_)) && self.ty(inputs[0]).size() > 1 => {
                        self.loc = node.loc;
                        checks.insert(&node.inputs[..], self.first_failure(&inputs)?);
                    }
                    _ => values.extend(node.results().map(|_| None)),
                }
            }
            // Every fixed value is passed in. Pruning removes those that the loop does not use.
            let verdicts = graph.nodes().iter().filter_map(|node| checks.get(&node.inputs[..])).flatten();
            for &value in values.iter().flatten().chain(verdicts) {
                positions.entry(value).or_insert_with(|| {
                    consts.push(value);
                    Value(consts.len() as u32 - 1)
                });
            }
            outside.push((values, checks));
        }
        self.loc = loc;
        let rebuilt = std::array::from_fn(|i| {
            let passed = |v: Value| outside[i].0[v.index()].map(|outer| positions[&outer]);
            let verdict =
                |lanes: &[Value]| outside[i].1.get(lanes).map(|outer| outer.map(|outer| positions[&outer]));
            self.remainder(regions[i], &consts, passed, verdict).into()
        });
        Ok((consts, rebuilt))
    }

    /// The first lane of a check that fails, or else one that passes. The loop then checks only that, as it did all.
    fn first_failure(&mut self, lanes: &[Value]) -> Result<[Value; 2]> {
        let flat = Op::Reshape(Shape::from_slice(&[self.ty(lanes[0]).size()]));
        let [failed, details] = [self.add(flat.clone(), &lanes[..1])?, self.add(flat, &lanes[1..])?];
        let first = self.add(Op::ArgReduce { max: true, axis: 0 }, &[failed])?;
        let mut pick = |x: Value| {
            let lane = self.add(Op::DynamicSlice(Shape::from_slice(&[1])), &[x, first])?;
            self.add(Op::Reshape(Shape::new()), &[lane])
        };
        Ok([pick(failed)?, pick(details)?])
    }

    /// The region without the nodes whose results are `passed` in as constants. A check may have its `verdict` so.
    fn remainder(
        &self,
        graph: &Graph,
        consts: &[Value],
        passed: impl Fn(Value) -> Option<Value>,
        verdict: impl Fn(&[Value]) -> Option<[Value; 2]>,
    ) -> Graph {
        let varying = graph.inputs().filter(|&v| passed(v).is_none()).map(|v| graph.ty(v));
        let mut rest = Graph::new(consts.iter().map(|&v| self.ty(v)).chain(varying).cloned());
        let mut own = (consts.len() as u32..).map(Value);
        let mut values: Vec<Value> =
            graph.inputs().filter_map(|v| passed(v).or_else(|| own.next())).collect();
        for node in graph.nodes() {
            let moved = node.results().len() > 0 && passed(node.result()).is_some();
            if moved && !is_cheap(&node.op) {
                values.extend(node.results().filter_map(&passed));
            } else if let Op::Check(_) = node.op
                && let Some(lane) = verdict(&node.inputs)
            {
                rest.push_typed(node.op.clone(), &lane, [], node.loc);
            } else {
                let inputs: Values = node.inputs.iter().map(|v| values[v.index()]).collect();
                let types = node.results().map(|v| graph.ty(v).clone());
                values.extend(rest.push_typed(node.op.clone(), &inputs, types, node.loc).results());
            }
        }
        rest.outputs = graph.outputs.iter().map(|v| values[v.index()]).collect();
        rest
    }
}
