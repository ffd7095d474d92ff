//! Finds the elementwise work that makes an operand of a product, so that the operand need not be stored.

use std::collections::BTreeSet;

use anyhow::Result;
use tenzr_eval::is_view;
use tenzr_ir::{Graph, Indexing, Node, Op, Rebuild, Shape, Value, Values};

use super::outline::Users;
use crate::evaluate::RowWise;
use crate::fused::{cost, is_inlinable, pieces};
use crate::partition::append;

/// A smaller operand stays in a core's cache, where storing it costs less than planning to avoid that.
pub const LEAST_ELEMENTS: usize = 1 << 14;

/// The most nodes of a producer, which keeps the search linear in the graph.
const MOST_NODES: usize = 128;

/// The most that one op of a repeated producer may cost, which allows a remainder and no logarithm.
const MOST_COST: usize = 12;

/// The nodes that compute a value, and what they read.
pub struct Producer {
    positions: Vec<usize>,
    pub graph: Graph,
    pub inputs: Values,
}

impl Producer {
    /// With `whole`, it takes all that it can. Otherwise it leaves out costly work on small arrays.
    pub fn of(graph: &Graph, value: Value, whole: bool) -> Producer {
        let size = graph.ty(value).size();
        let joins = |node: &Node| {
            is_inlinable(graph, node)
                && (whole || cost(&node.op) <= 1 || 8 * graph.ty(node.result()).size() > size)
        };
        // Later nodes come first, so a producer that is cut short is cut at its far end.
        let (mut pending, mut positions) = (BTreeSet::from_iter(graph.position(value)), Vec::new());
        while let Some(position) = pending.pop_last().filter(|_| positions.len() < MOST_NODES) {
            let node = &graph.nodes()[position];
            if joins(node) {
                positions.push(position);
                // A gather's table must be in memory.
                let computed = node.inputs.iter().skip(usize::from(matches!(node.op, Op::Gather(_))));
                pending.extend(computed.filter_map(|&input| graph.position(input)));
            }
        }
        positions.reverse();
        let (part, inputs) = graph.subgraph(&positions, &[value]);
        Producer { positions, graph: part, inputs }
    }

    /// Whether it is like a dequantisation: it expands, and is cheap enough to repeat for each use.
    pub fn unpacks(&self) -> bool {
        let is_cheap = |node: &Node| matches!(node.op, Op::Gather(_)) || cost(&node.op) <= MOST_COST;
        !self.positions.is_empty() && self.expands() && self.graph.nodes().iter().all(is_cheap)
    }

    /// Whether it makes at least twice the bytes that it reads.
    fn expands(&self) -> bool {
        let is_read = |value: &Value| {
            let slices = |node: &Node| matches!(node.op, Op::Slice(_));
            !self.graph.nodes().iter().filter(|node| node.inputs.contains(value)).all(slices)
        };
        let sliced =
            self.graph.nodes().iter().filter(|node| {
                matches!(node.op, Op::Slice(_)) && self.graph.position(node.inputs[0]).is_none()
            });
        let read = self.graph.inputs().filter(is_read).chain(sliced.map(Node::result));
        let bytes = |value: Value| self.graph.ty(value).bytes();
        2 * read.map(bytes).sum::<usize>() <= bytes(self.graph.outputs[0])
    }

    /// Whether it would otherwise be a pass of its own: nothing else needs its work, or could take it along.
    pub fn stands_alone(&self, graph: &Graph, users: &Users) -> bool {
        let size = self.graph.ty(self.graph.outputs[0]).size();
        let Some((&last, earlier)) = self.positions.split_last() else { return false };
        let is_private = |&position: &usize| {
            let node = &graph.nodes()[position];
            let inside = |user: &usize| self.positions.binary_search(user).is_ok();
            is_view(&node.op)
                || 8 * graph.ty(node.result()).size() <= size
                || users.of(node.result()).iter().take(MOST_NODES).all(inside)
        };
        let is_given = |&value: &Value| {
            graph
                .producer(value)
                .is_none_or(|node| matches!(node.op, Op::Constant { .. } | Op::DynamicSlice(_)))
        };
        users.of(graph.nodes()[last].result()).len() == 1
            && earlier.iter().all(is_private)
            && (self.expands() || self.inputs.iter().all(is_given))
    }

    /// Whether a kernel can compute it with nothing stored.
    pub fn is_possible(&self) -> bool {
        pieces(&self.graph).is_some()
    }
}

/// If a node takes a few whole rows of an array that is computed row by row, their number and the producer.
fn row_source(graph: &Graph, node: &Node) -> Option<(usize, Producer)> {
    let whole = graph.ty(*node.inputs.first()?);
    let rows = match &node.op {
        Op::Gather(indexing) if indexing.axes[..] == [0] && indexing.at == 0 => {
            graph.ty(node.inputs[1]).size()
        }
        Op::DynamicSlice(size) if size.get(1..) == whole.shape.get(1..) => *size.first()?,
        _ => return None,
    };
    let suits = whole.size() >= LEAST_ELEMENTS && rows > 0 && 2 * rows <= whole.shape[0];
    let producer = suits.then(|| Producer::of(graph, node.inputs[0], false)).filter(Producer::unpacks)?;
    RowWise::new(&producer.graph).is_some().then_some((rows, producer))
}

/// Takes rows from the sources of an expanded array, such as quantised embeddings, and expands only those.
pub fn take_rows_first(graph: Graph) -> Result<Graph> {
    let sources: Vec<_> = graph.nodes().iter().map(|node| row_source(&graph, node)).collect();
    if sources.iter().all(Option::is_none) {
        return Ok(graph);
    }
    let mut rebuild = Rebuild::new(&graph, graph.inputs());
    for (node, source) in graph.nodes().iter().zip(sources) {
        let Some((rows, producer)) = source else {
            rebuild.copy(node);
            continue;
        };
        let cutter = RowWise::new(&producer.graph).expect("it works row by row");
        let (mut inputs, places) = (rebuild.names(&producer.inputs), rebuild.names(&node.inputs[1..]));
        let mut push =
            |op, inputs: &[Value]| rebuild.new.push(op, inputs, node.loc).map(|results| results[0]);
        for (i, input) in inputs.iter_mut().enumerate().filter(|&(i, _)| cutter.cuts_input(i)) {
            let mut shape: Shape = producer.graph.input_types()[i].shape.clone();
            shape[0] = rows;
            *input = if matches!(node.op, Op::Gather(_)) {
                let indices = push(Op::Reshape(Shape::from_slice(&[rows])), &places)?;
                push(Op::Gather(Indexing { axes: Shape::from_slice(&[0]), at: 0 }), &[*input, indices])?
            } else {
                // The other starts are clamped to zero, whatever they are.
                let operands: Values = [*input].into_iter().chain(shape.iter().map(|_| places[0])).collect();
                push(Op::DynamicSlice(shape), &operands)?
            };
        }
        let block = append(&mut rebuild.new, &cutter.block(rows), inputs);
        let result =
            rebuild.new.push(Op::Reshape(graph.ty(node.result()).shape.clone()), &block, node.loc)?;
        rebuild.bind(node.results(), result);
    }
    tenzr_passes::optimize(&rebuild.finish(&graph.outputs))
}
