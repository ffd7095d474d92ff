//! One `Dot` or `Conv`, with the views around it and the producer of an operand; or one `ReduceWindow`.

use anyhow::Result;
use tenzr_dense::Pooling;

use super::computed::{Computed, FEW_ROWS, rows};
use super::outline::{Cut, Users};
use super::producers::{LEAST_ELEMENTS, Producer};
use super::{epilogue, views};
use crate::Runner;
use tenzr_eval::dense::{Plan, element, pooling};
use tenzr_ir::{DType, Graph, Kernel, Node, Op, Value, pick};

/// Products with fewer multiplications are better unrolled, which keeps a small loop in one piece.
const LEAST_WORK: usize = 257;

/// A matrix of this size is not in a near cache, and packing it for a few rows costs more than their products.
const STREAMED_BYTES: usize = 1 << 21;

/// A shorter sum fuses better with the producer of its operand than that does with a product.
const LEAST_TERMS: usize = 8;

/// Instructions that multiply several integers in each word repay packing with more rows than this.
const FEW_ROWS_OF_WORDS: usize = 4;

/// How many terms each result of a product sums; none if the node is no product.
pub fn terms(graph: &Graph, node: &Node) -> usize {
    let shape = |side: usize| &graph.ty(node.inputs[side]).shape;
    match &node.op {
        Op::Dot(dot) => pick(shape(0), &dot.contract[0]).iter().product(),
        Op::Conv(conv) => pick(shape(1), &conv.kernel[1..]).iter().product(),
        _ => 0,
    }
}

/// Whether a node is a product that our kernels run faster than XLA.
pub fn is_worthwhile(graph: &Graph, node: &Node) -> bool {
    let terms = terms(graph, node);
    terms > 0 && graph.ty(node.result()).size().saturating_mul(terms) >= LEAST_WORK
}

/// The plan of a `ReduceWindow` that our kernel runs faster than XLA.
fn windows(graph: &Graph, node: &Node) -> Option<Pooling> {
    let Op::ReduceWindow { .. } = node.op else { return None };
    let input = Some(graph.ty(node.inputs[0])).filter(|ty| ty.size() >= LEAST_WORK)?;
    pooling(&node.op, input, graph.ty(node.result()))
}

/// The sides of a `Dot` that are large enough to compute in the kernel, the larger first.
fn large_sides(graph: &Graph, node: &Node) -> impl Iterator<Item = usize> {
    let size = |side: usize| graph.ty(node.inputs[side]).size();
    // Vectors and batches of small matrices have better kernels.
    let is_matrix = move |side: usize| {
        let (Op::Dot(dot), ty) = (&node.op, graph.ty(node.inputs[side])) else { return false };
        let entries: usize = pick(&ty.shape, &dot.batch[side]).iter().product();
        !ty.dtype.is_complex()
            && ty.size() >= LEAST_ELEMENTS.max(LEAST_WORK * entries)
            && rows(graph, node, 1 - side) > 1
    };
    (if size(0) > size(1) { [0, 1] } else { [1, 0] }).into_iter().filter(move |&side| is_matrix(side))
}

/// Whether a narrow operand is better widened in registers than packed.
fn has_few_rows(graph: &Graph, node: &Node, operands: &[views::Placed; 2], side: usize) -> bool {
    let has_words =
        |operand: &views::Placed| matches!(graph.ty(operand.base).dtype, DType::I8 | DType::U8 | DType::I16);
    rows(graph, node, side) <= if operands.iter().all(has_words) { FEW_ROWS_OF_WORDS } else { FEW_ROWS }
}

/// What a product reads if it computes its operand on this side. If `expanding`, only an operand that is unpacked
/// from fewer bytes counts.
fn computed_inputs(
    graph: &Graph,
    users: &Users,
    node: &Node,
    side: usize,
    expanding: bool,
) -> Option<Vec<Value>> {
    let placed = views::operands(graph, node);
    let is_view =
        graph.producer(placed[side].base).is_none_or(|node| !crate::fused::is_inlinable(graph, node));
    let is_narrow = |side: usize| graph.ty(placed[side].base).dtype != graph.ty(node.result()).dtype;
    // With many rows, packing widens a narrow operand by itself.
    (terms(graph, node) >= LEAST_TERMS).then_some(())?;
    (!is_view || (is_narrow(side) && has_few_rows(graph, node, &placed, side))).then_some(())?;
    let producer = Producer::of(graph, node.inputs[side], false);
    let pays = if expanding { producer.unpacks() } else { producer.stands_alone(graph, users) };
    // Rows in bfloat16 stay so for blocks of the same, which may have an instruction of their own.
    let pairs = rows(graph, node, side) > FEW_ROWS
        && placed.iter().all(|each| graph.ty(each.base).dtype == DType::BF16);
    let other = if is_narrow(1 - side) && !pairs { node.inputs[1 - side] } else { placed[1 - side].base };
    (pays && producer.is_possible()).then(|| producer.inputs.iter().copied().chain([other]).collect())
}

/// Finds the products and windows; if `expanding`, only the products that compute an operand from fewer bytes.
pub fn find(graph: &Graph, expanding: bool) -> Vec<Cut> {
    let users = Users::new(graph);
    // Whether something reads a value from memory. Going backwards, later products have taken their views first.
    let mut stored = vec![false; graph.num_values()];
    graph.outputs.iter().for_each(|value| stored[value.index()] = true);
    let mut cuts = Vec::new();
    for (position, node) in graph.nodes().iter().enumerate().rev() {
        if is_worthwhile(graph, node) && element(graph.ty(node.result()).dtype).is_some() {
            let computed = large_sides(graph, node)
                .find_map(|side| computed_inputs(graph, &users, node, side, expanding));
            let is_taken = !expanding || computed.is_some();
            let mut inputs =
                computed.unwrap_or_else(|| views::operands(graph, node).map(|operand| operand.base).to_vec());
            let mut seen = rustc_hash::FxHashSet::default();
            inputs.retain(|&value| seen.insert(value));
            inputs.iter().for_each(|value| stored[value.index()] = true);
            let outputs =
                vec![views::result(graph, &users, node.result(), |value| stored[value.index()]).base];
            cuts.extend(is_taken.then_some(Cut {
                kernel: Kernel::Product,
                inputs,
                outputs,
                before: position,
            }));
            continue;
        }
        if !expanding && windows(graph, node).is_some() {
            cuts.push(Cut {
                kernel: Kernel::Product,
                inputs: node.inputs.to_vec(),
                outputs: vec![node.result()],
                before: position,
            });
        }
        if node.op.has_effects() || node.results().any(|value| stored[value.index()]) {
            node.inputs.iter().for_each(|value| stored[value.index()] = true);
        }
    }
    cuts
}

/// A product whose operands are views of a body's inputs.
pub struct Stored {
    pub plan: Plan,
    pub inputs: [usize; 2],
}

/// A body's product, its operands and its result.
fn parts(body: &Graph) -> Option<(&Node, [views::Placed; 2], views::Placed)> {
    let node = body.nodes().iter().find(|node| is_worthwhile(body, node))?;
    let out = views::result(body, &Users::new(body), node.result(), |_| true);
    let fits = body.outputs == [out.base] && !body.ty(node.result()).dtype.is_narrow_float();
    fits.then(|| (node, views::operands(body, node), out))
}

impl Stored {
    /// Whether a body is one product and views.
    pub fn takes(body: &Graph) -> bool {
        parts(body).is_some_and(|(_, operands, _)| {
            operands.iter().all(|operand| body.position(operand.base).is_none())
        })
    }

    pub fn new(body: &Graph) -> Result<Option<Stored>> {
        let Some((node, [a, b], out)) = parts(body).filter(|_| Stored::takes(body)) else { return Ok(None) };
        let plan =
            Plan::new(&node.op, [a.base, b.base].map(|v| body.ty(v).dtype), [&a.view, &b.view, &out.view])?;
        Ok(Some(Stored { plan, inputs: [a.base.index(), b.base.index()] }))
    }
}

impl Runner for Stored {
    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.plan.run(inputs[self.inputs[0]], inputs[self.inputs[1]], outputs[0], None).map(drop)
    }
}

/// The product as one that computes an operand. If it could be run as `stored`, only where generated code is faster.
fn computed(body: &Graph, stored: Option<&Stored>) -> Option<Computed> {
    let (node, operands, out) = parts(body)?;
    let gains = |&side: &usize| match stored.map(|stored| &stored.plan) {
        Some(Plan::Dot(product)) => {
            let (source, sum) = (body.ty(operands[side].base).dtype, body.ty(node.result()).dtype);
            // With fewer terms, adding up the lanes of each result takes longer than the packing that it saves.
            let is_long = terms(body, node) >= rows(body, node, side).saturating_add(4).saturating_mul(4);
            // The kernels for a few vectors want long lines, which the heads of a cache are not.
            let is_batched = matches!(&node.op, Op::Dot(dot) if !dot.batch[0].is_empty());
            has_few_rows(body, node, &operands, side)
                && is_long
                && (!product.streams() || (is_batched && rows(body, node, side) > 1))
                && (source != sum || sum.is_integer() || body.ty(node.inputs[side]).bytes() >= STREAMED_BYTES)
        }
        _ => true,
    };
    let mut sides = large_sides(body, node).take(if stored.is_some() { 1 } else { 2 }).filter(gains);
    sides.find_map(|side| Computed::new(body, node, side, [&operands[1 - side], &out], stored.is_some()))
}

/// Plans a body that [`find`] or [`epilogue::join`] made.
pub fn prepare(body: &Graph) -> Result<Option<Box<dyn Runner>>> {
    if let [node] = body.nodes()
        && body.num_inputs() == 1
        && body.outputs == [node.result()]
        && let Some(pooling) = windows(body, node)
    {
        return Ok(Some(Box::new(pooling)));
    }
    let stored = Stored::new(body)?;
    match (computed(body, stored.as_ref()), stored) {
        (Some(computed), _) => Ok(Some(Box::new(computed))),
        (None, Some(stored)) => Ok(Some(Box::new(stored))),
        (None, None) => epilogue::prepare(body),
    }
}

impl Runner for Pooling {
    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        Pooling::run(self, inputs[0], outputs[0]);
        Ok(())
    }
}
