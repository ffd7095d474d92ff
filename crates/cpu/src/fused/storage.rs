//! Decides which values of a region go to memory. The others are computed again wherever they are used.

use super::support::{cost, distinct_inputs, uses};
use tenzr_eval::is_view;
use tenzr_ir::{Comparison, Graph, Node, Op, Value, pick};

/// Computing a value that costs no more than this is as cheap as storing and loading it.
const CHEAP: usize = 6;

/// The most ops that are inlined one inside another. It bounds the translation's recursion.
const MOST_DEPTH: usize = 100;

/// An axis of at most this length is written out, in a reduction or as the last of a loop.
const SHORT: usize = 8;

/// The most rows whose sum is written out, and the most elements that they may have in all.
const STACKED: usize = 32;
const CACHED: usize = 1 << 16;

/// What is known of a value that is computed in place.
#[derive(Clone, Copy)]
struct Inlined {
    cost: usize,
    depth: usize,
    /// The most elements of one array that it reads, through reductions that are written out.
    terms: usize,
    /// Whether it reads only arrays much smaller than itself.
    compact: bool,
}

/// The loops, and the positions in them, at which a value is needed.
#[derive(Clone, Copy, PartialEq)]
enum Demand {
    None,
    One(Value),
    Many,
}

impl Demand {
    fn add(&mut self, other: Demand) {
        *self = match (*self, other) {
            (Demand::None, demand) | (demand, Demand::None) => demand,
            (a, b) if a == b => a,
            _ => Demand::Many,
        };
    }
}

pub struct Storage {
    pub stored: Vec<bool>,
    /// Whether a value is a reduction that is written out term by term.
    pub unrolled: Vec<bool>,
}

/// Whether a broadcast repeats its input so often that it is better computed once.
fn repeats(graph: &Graph, node: &Node) -> bool {
    let (from, to) = (graph.ty(node.inputs[0]), graph.ty(node.result()));
    let times = to.size() / from.size();
    let along_last = |axes: &[usize]| axes.last() != Some(&(to.rank() - 1)) || from.shape.last() == Some(&1);
    matches!(&node.op, Op::Broadcast { axes, .. } if times > 1 && !(times <= SHORT && along_last(axes)))
}

/// `windows` are the updates that are made in place, from stored contents.
pub fn storage(graph: &Graph, windows: &[Value]) -> Storage {
    let count = graph.num_values();
    let (mut stored, mut unrolled, uses) = (vec![false; count], vec![false; count], uses(graph));
    graph.inputs().chain(graph.outputs.iter().copied()).for_each(|value| stored[value.index()] = true);
    for node in graph.nodes() {
        let is_constant = |value: &&Value| {
            graph.producer(**value).is_some_and(|node| matches!(node.op, Op::Constant { .. }))
        };
        let is_viewed = |value: Value| graph.producer(value).is_some_and(|node| is_view(&node.op));
        let (array, starts) = match node.op {
            Op::DynamicSlice(_) => (None, &node.inputs[1..]),
            Op::DynamicUpdateSlice if windows.contains(&node.result()) => {
                (Some(&node.inputs[1]), &node.inputs[2..])
            }
            Op::Gather(_) if !is_viewed(node.inputs[0]) => (Some(&node.inputs[0]), &[][..]),
            _ => continue,
        };
        starts
            .iter()
            .filter(|start| !is_constant(start))
            .chain(array)
            .for_each(|value| stored[value.index()] = true);
    }

    let loaded = Inlined { cost: 1, depth: 0, terms: 1, compact: false };
    let mut inlined = vec![loaded; count];
    for node in graph.nodes() {
        let input = |value: Value| match inlined[value.index()] {
            _ if stored[value.index()] => loaded,
            shared if uses[value.index()] > 1 && shared.cost > CHEAP => {
                Inlined { cost: 1, compact: false, ..shared }
            }
            own => own,
        };
        // A view's other inputs are its starts, which cost nothing in a loop.
        let inputs = || distinct_inputs(node).take(if is_view(&node.op) { 1 } else { usize::MAX }).map(input);
        let mut own = Inlined {
            cost: inputs().map(|input| input.cost).sum::<usize>() + cost(&node.op),
            depth: inputs().map(|input| input.depth + 1).max().unwrap_or(0),
            terms: inputs().map(|input| input.terms).max().unwrap_or(1),
            compact: inputs().all(|input| input.compact),
        };
        let result = node.result().index();
        match &node.op {
            Op::Broadcast { .. } if repeats(graph, node) => {
                own = Inlined { cost: own.cost.min(2), compact: true, ..own }
            }
            Op::Concat(_) | Op::Pad(_) | Op::DynamicUpdateSlice => {
                own.cost = inputs().map(|input| input.cost + 1).max().unwrap_or(0);
            }
            Op::Reduce { axes, .. } => {
                let length: usize = pick(&graph.ty(node.inputs[0]).shape, axes).iter().product();
                let pairwise = own.compact && length <= 32 && graph.ty(node.result()).size() >= 256;
                // A few long rows that lie in cache are best joined in registers.
                let (shape, size) = (&graph.ty(node.inputs[0]).shape, graph.ty(node.result()).size());
                let stacked = axes[..] == [0]
                    && shape.len() == 2
                    && length <= STACKED
                    && (4 * length..=CACHED / length).contains(&size)
                    && own.cost <= CHEAP;
                (own.cost, own.terms) = (own.cost.saturating_mul(length), own.terms.saturating_mul(length));
                unrolled[result] =
                    (length <= SHORT || pairwise || stacked) && own.cost <= 400 && own.terms <= 64;
                stored[result] |= !unrolled[result];
            }
            _ => {}
        }
        for value in node.results() {
            stored[value.index()] |= own.depth >= MOST_DEPTH;
            inlined[value.index()] = own;
        }
    }

    let (mut demands, mut repeated) = (vec![Demand::None; count], vec![false; count]);
    graph.outputs.iter().for_each(|&value| demands[value.index()] = Demand::One(value));
    for node in graph.nodes().iter().rev().filter(|node| !matches!(node.op, Op::Barrier)) {
        let (mut demand, mut repeats_inputs) = (Demand::None, false);
        for value in node.results() {
            let (i, cost) = (value.index(), inlined[value.index()].cost);
            // What depends on scalars alone is lifted out of the loops that use it.
            let bearable = if graph.ty(value).size() == 1 { 40 } else { 3 };
            let wasteful = (repeated[i] && cost > bearable)
                || (demands[i] == Demand::Many && cost > CHEAP.max(bearable));
            // A gradient's test for zero goes wherever the tested value does, so it is as good as computed there.
            let rides_along =
                node.op == Op::Compare(Comparison::Eq) && uses[node.inputs[0].index()] > 1 && !repeated[i];
            stored[i] |= wasteful && !is_view(&node.op) && !rides_along;
            // Nothing needs a value that no stored one reads.
            stored[i] &= demands[i] != Demand::None;
            demand.add(if stored[i] { Demand::One(value) } else { demands[i] });
            repeats_inputs |= repeated[i] && !stored[i];
        }
        let moves =
            is_view(&node.op) && !matches!(node.op, Op::Reshape(_) | Op::Bitcast(_) | Op::StopGradient);
        let pieces = matches!(
            node.op,
            Op::Concat(_) | Op::Pad(_) | Op::DynamicUpdateSlice | Op::Reduce { .. } | Op::Gather(_)
        );
        if (moves || pieces) && matches!(demand, Demand::One(_)) {
            demand = Demand::One(node.result());
        }
        repeats_inputs |= moves && repeats(graph, node);
        for (i, input) in node.inputs.iter().enumerate() {
            demands[input.index()].add(demand);
            repeated[input.index()] |= repeats_inputs || (i == 1 && matches!(node.op, Op::Pad(_)));
        }
    }
    Storage { stored, unrolled }
}
