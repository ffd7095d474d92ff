//! Inlines gathers, as lookups at computed positions.

use tenzr_elementwise::{Func, Lane};
use tenzr_fused::{Affine, Id, Term};

use super::arithmetic::convert;
use super::inline::{Inliner, Obstacle};
use super::position::{Indices, flatten};
use super::support::{lane, suits_lookups};
use super::writer::Writer;
use tenzr_ir::{DType, Graph, Indexing, Node, Op, Value, Values, other_axes};

/// Whether the node gathers from a table whose elements are too narrow for lookups, and so few that widening them all
/// costs little. Or else it converts such elements to a type that the table may as well have.
pub fn is_worth_widening(graph: &Graph, node: &Node, uses: &[u32]) -> bool {
    if let Op::Convert { dtype, .. } = node.op {
        let (x, is_wide) = (node.inputs[0], lane(dtype).is_some_and(|lane| lane.size() >= 4));
        let gathers =
            |gather: &Node| matches!(gather.op, Op::Gather(_)) && is_worth_widening(graph, gather, uses);
        return is_wide && uses[x.index()] == 1 && graph.producer(x).is_some_and(gathers);
    }
    suits_lookups(graph, node) && {
        let table = graph.ty(node.inputs[0]);
        lane(table.dtype).is_some_and(|lane| lane.size() < 4)
            && table.size() <= graph.ty(node.result()).size()
    }
}

/// A gather is sparse if its table has this many elements for each that it takes.
const SPARSE: usize = 16;

/// The most ops that are done after a sparse gather instead of before it.
const MOST_DELAYED: usize = 12;

/// Whether the node takes a few elements of a computed array that nothing else needs.
pub fn is_worth_hastening(graph: &Graph, node: &Node, uses: &[u32]) -> bool {
    matches!(node.op, Op::Gather(_)) && {
        let (x, taken) = (node.inputs[0], graph.ty(node.result()).size());
        let is_computed = graph.producer(x).is_some_and(|node| node.op.is_elementwise());
        is_computed && uses[x.index()] == 1 && taken > 0 && graph.ty(x).size() / SPARSE >= taken
    }
}

impl Writer<'_> {
    /// Gathers from the operands of the ops that compute the table, and does those on what it took.
    pub fn hastened_gather(&mut self, op: &Op, inputs: &[Value]) -> Value {
        self.gather_before(op, inputs, &mut { MOST_DELAYED })
    }

    fn gather_before(&mut self, gather: &Op, inputs: &[Value], budget: &mut usize) -> Value {
        let source = self
            .graph
            .producer(inputs[0])
            .map(|node| (node.op.clone(), node.inputs.clone(), node.results().len()));
        match source {
            Some((op, operands, 1)) if op.is_elementwise() && *budget > 0 => {
                *budget -= 1;
                let taken = operands
                    .iter()
                    .map(|&x| self.gather_before(gather, &[&[x], &inputs[1..]].concat(), budget));
                let taken: Values = taken.collect();
                self.op(op, &taken)
            }
            Some((Op::Broadcast { axes, .. }, scalar, _)) if axes.is_empty() => {
                let unused = self.op(gather.clone(), inputs);
                self.op(Op::Broadcast { shape: self.graph.ty(unused).shape.clone(), axes }, &scalar)
            }
            _ => self.op(gather.clone(), inputs),
        }
    }

    /// Converts the table of the gather that gives `x`, and gathers from that.
    pub fn converted_gather(&mut self, convert: &Op, x: Value) -> Value {
        match self.graph.producer(x).map(|node| (node.op.clone(), node.inputs.clone())) {
            Some((gather @ Op::Gather(_), mut inputs)) => {
                inputs[0] = self.op(convert.clone(), &inputs[..1]);
                self.op(gather, &inputs)
            }
            _ => self.op(convert.clone(), &[x]),
        }
    }

    /// Gathers the elements' bits from a copy of the table in 32-bit words.
    pub fn widened_gather(&mut self, op: &Op, inputs: &[Value]) -> Value {
        let (mut inputs, dtype) = (Values::from_slice(inputs), self.graph.ty(inputs[0]).dtype);
        let bits = if dtype.is_narrow_float() { DType::U16 } else { dtype };
        if bits != dtype {
            inputs[0] = self.op(Op::Bitcast(bits), &inputs[..1]);
        }
        inputs[0] = self.convert(inputs[0], DType::I32);
        let words = self.op(op.clone(), &inputs);
        let narrow = self.convert(words, bits);
        if bits == dtype { narrow } else { self.op(Op::Bitcast(dtype), &[narrow]) }
    }
}

impl Inliner<'_> {
    /// The buffer in which an array lies, if it is a view of one, and its position there over its own axes.
    fn placement(&self, x: Value) -> Result<(usize, Affine), Obstacle> {
        let shape = &self.scope.graph.ty(x).shape;
        let mut probe = Inliner::new(self.scope, shape.clone());
        let term = probe.inline(x, &Affine::dense(shape, |_| true)).map_err(|_| Obstacle(x, None))?;
        match probe.nest.term(term) {
            Term::Load(buffer, at) if self.scope.buffers[*buffer].len <= i32::MAX as usize => {
                Ok((*buffer, at.clone()))
            }
            _ => Err(Obstacle(x, None)),
        }
    }

    /// Inlines a gather, given the indices of its result.
    pub fn gather(&mut self, node: &Node, indexing: &Indexing, mut free: Indices) -> Result<Id, Obstacle> {
        let (shape, lane) = (&self.scope.graph.ty(node.inputs[0]).shape, self.scope.lane(node.result()));
        let (buffer, placed) = self.placement(node.inputs[0])?;
        let (loops, index_shape) = (self.nest.dims.len(), &self.scope.graph.ty(node.inputs[1]).shape);
        let among: Indices = free.drain(indexing.at..indexing.at + index_shape.len()).collect();
        let among = flatten(&among, index_shape, loops);

        // The part of the position that is affine, and the indices that are not, with their sizes and strides.
        let (mut affine, mut computed) = (placed.with_strides(vec![0; loops]), Vec::new());
        for (axis, index) in other_axes(shape.len(), &indexing.axes).into_iter().zip(&free) {
            affine.add(index, placed.strides[axis]);
        }
        for (&axis, &index) in indexing.axes.iter().zip(&node.inputs[1..]) {
            let (index, n) = (self.inline(index, &among)?, shape[axis]);
            let fits = |(low, high): (isize, isize)| low >= 0 && high < n as isize;
            match self.nest.term(index) {
                Term::Index(at) if fits(at.range(&self.nest.dims)) => affine.add(at, placed.strides[axis]),
                _ if n == 1 => {}
                _ => computed.push((index, n, placed.strides[axis])),
            }
        }
        let (nest, len) = (&mut self.nest, self.scope.buffers[buffer].len);
        let position = match computed[..] {
            [] => return Ok(nest.push(Term::Load(buffer, affine), lane)),
            // The lookup's own clamp is that of the index.
            [(index, n, 1)] if n == len => match nest.term(index) {
                // An index that was widened is of more use as it was.
                Term::Apply(Func::Convert(_), from)
                    if nest.lane(from[0]) == Lane::I32
                        || (nest.lane(from[0]).is_integer() && nest.lane(from[0]).size() < 4) =>
                {
                    convert(nest, from[0], Lane::I32)
                }
                _ => index,
            },
            _ => {
                let is_fixed = affine == Affine::constant(affine.offset, loops);
                let first = if is_fixed { Term::Constant(affine.offset as u64) } else { Term::Index(affine) };
                let first = nest.push(first, Lane::I32);
                computed.into_iter().fold(first, |position, (index, n, stride)| {
                    let clamped =
                        [(Func::Max, 0), (Func::Min, n - 1)].into_iter().fold(index, |x, (func, bound)| {
                            let bound = nest.push(Term::Constant(bound as u64), Lane::I64);
                            nest.apply(func, &[x, bound], Lane::I64)
                        });
                    let mut reach = convert(nest, clamped, Lane::I32);
                    if stride != 1 {
                        let stride = nest.push(Term::Constant((stride as u32).into()), Lane::I32);
                        reach = nest.apply(Func::Mul, &[reach, stride], Lane::I32);
                    }
                    nest.apply(Func::Add, &[position, reach], Lane::I32)
                })
            }
        };
        Ok(nest.push(Term::Lookup { buffer, position, last: len as u32 - 1 }, lane))
    }
}
