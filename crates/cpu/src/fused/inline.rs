//! Builds the expression of one nest.
//!
//! A value is inlined at a position: an affine function of the loop indices, into its own row-major order. Views
//! change the position. It must stay affine, and within one piece of a concatenation.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenzr_elementwise::{Func, Lane};
use tenzr_fused::{Affine, Buffer, Dims, Id, Nest, Shift, Term};

use super::arithmetic::{apply, convert, reduce, threefry};
use super::pieces::{stored_lane, unpacked};
use super::position::{Indices, Remedy, divided, flatten, piece, unflatten};
use super::support::{fixed_start, update_starts};
use tenzr_eval::elementwise::table;
use tenzr_ir::{Graph, Node, Op, Value, other_axes, pick};

/// A value that cannot be inlined in these loops, and what may help short of storing it.
pub struct Obstacle(pub Value, pub Option<Remedy>);

/// A region's values, and those of them that are in memory by now.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub graph: &'a Graph,
    pub buffers: &'a [Buffer],
    pub places: &'a [Option<usize>],
}

impl Scope<'_> {
    pub fn lane(&self, value: Value) -> Lane {
        stored_lane(self.graph.ty(value).dtype)
    }

    /// Turns indices within a window of shape `part`, at clamped `starts`, into indices of the `whole`.
    pub fn shift(
        &self,
        indices: &mut Indices,
        starts: &[Value],
        whole: &[usize],
        part: &[usize],
    ) -> Result<(), Obstacle> {
        for (axis, (index, &start)) in indices.iter_mut().zip(starts).enumerate() {
            let most = whole[axis] - part[axis];
            match fixed_start(self.graph, start, most) {
                Some(start) => index.offset += start as isize,
                None => {
                    let buffer = self.places[start.index()].ok_or(Obstacle(start, None))?;
                    let shifts = vec![Shift { buffer, most, stride: 1 }];
                    index.add(&Affine { shifts, ..Affine::constant(0, index.strides.len()) }, 1);
                }
            }
        }
        Ok(())
    }
}

pub struct Inliner<'a> {
    pub scope: Scope<'a>,
    pub nest: Nest,
    known: FxHashMap<(Value, Affine), Id>,
}

impl<'a> Inliner<'a> {
    pub fn new(scope: Scope<'a>, dims: Dims) -> Inliner<'a> {
        Inliner { scope, nest: Nest::new(dims), known: FxHashMap::default() }
    }

    pub fn inline(&mut self, value: Value, at: &Affine) -> Result<Id, Obstacle> {
        let lane = self.scope.lane(value);
        if let Some(buffer) = self.scope.places[value.index()] {
            return Ok(self.nest.push(Term::Load(buffer, at.clone()), lane));
        }
        if let Some(&term) = self.known.get(&(value, at.clone())) {
            return Ok(term);
        }
        let node = self.scope.graph.producer(value).expect("inputs are in memory");
        let term = match (&node.op, table::func(&node.op)) {
            (Op::Constant { value, .. }, _) => {
                let bits = value.bytes().iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                self.nest.push(Term::Constant(bits), lane)
            }
            (Op::Reshape(_) | Op::StopGradient, _) => self.inline(node.inputs[0], at)?,
            (Op::Convert { .. }, _) => {
                let x = self.inline(node.inputs[0], at)?;
                let x = unpacked(&mut self.nest, x, self.scope.graph.ty(node.inputs[0]).dtype);
                convert(&mut self.nest, x, lane)
            }
            (Op::Bitcast(_), _) => {
                self.inline(node.inputs[0], at).map(|x| self.nest.push(Term::Bitcast(x), lane))?
            }
            (Op::Threefry, _) => {
                let inputs = self.inputs(node, at)?;
                threefry(&mut self.nest, std::array::from_fn(|i| inputs[i]))
                    [value.index() - node.result().index()]
            }
            (_, Some(func)) => {
                self.inputs(node, at).map(|inputs| apply(&mut self.nest, func, &inputs, lane))?
            }
            // A scalar is the same at every position, affine or not.
            (Op::Broadcast { .. }, _) if self.scope.graph.ty(node.inputs[0]).size() == 1 => {
                self.at(node.inputs[0], &[])?
            }
            _ => {
                let indices = unflatten(at, &self.scope.graph.ty(value).shape, &self.nest.dims);
                self.by_axis(node, indices.map_err(|remedy| Obstacle(value, remedy))?)?
            }
        };
        self.known.insert((value, at.clone()), term);
        Ok(term)
    }

    fn inputs(&mut self, node: &Node, at: &Affine) -> Result<SmallVec<[Id; 4]>, Obstacle> {
        node.inputs.iter().map(|&input| self.inline(input, at)).collect()
    }

    fn at(&mut self, value: Value, indices: &[Affine]) -> Result<Id, Obstacle> {
        self.inline(value, &flatten(indices, &self.scope.graph.ty(value).shape, self.nest.dims.len()))
    }

    /// Inlines an op that treats axes differently, given the indices of its result.
    fn by_axis(&mut self, node: &Node, mut indices: Indices) -> Result<Id, Obstacle> {
        let (graph, zero) = (self.scope.graph, Affine::constant(0, self.nest.dims.len()));
        if let Op::Iota { axis, .. } = node.op {
            let index = self.nest.push(Term::Index(indices.swap_remove(axis)), Lane::I64);
            return Ok(convert(&mut self.nest, index, self.scope.lane(node.result())));
        }
        let (mut input, shape) = (node.inputs[0], &graph.ty(node.inputs[0]).shape);
        let stretch = |index: &mut Affine, step: isize, start: isize| {
            index.scale(step);
            index.offset += start;
        };
        match &node.op {
            Op::Broadcast { axes, .. } => {
                indices = axes
                    .iter()
                    .zip(shape)
                    .map(|(&axis, &n)| if n == 1 { &zero } else { &indices[axis] }.clone())
                    .collect();
            }
            Op::Transpose(axes) => {
                let result = indices.clone();
                axes.iter().zip(result).for_each(|(&axis, index)| indices[axis] = index);
            }
            Op::Reverse(axes) => {
                axes.iter().for_each(|&axis| stretch(&mut indices[axis], -1, shape[axis] as isize - 1))
            }
            Op::Slice(slice) => {
                for (axis, index) in indices.iter_mut().enumerate() {
                    stretch(index, slice.step[axis].min(shape[axis]) as isize, slice.start[axis] as isize);
                }
            }
            Op::DynamicSlice(part) => self.scope.shift(&mut indices, &node.inputs[1..], shape, part)?,
            Op::Gather(indexing) => return self.gather(node, indexing, indices),
            Op::Concat(axis) => {
                let lengths = node.inputs.iter().map(|&input| graph.ty(input).shape[*axis] as isize);
                let starts: Vec<isize> =
                    lengths.scan(0, |end, n| Some(std::mem::replace(end, *end + n))).collect();
                let found = piece(&indices[*axis], &starts[1..], &self.nest.dims);
                let found = found.map_err(|remedy| Obstacle(node.result(), remedy))?;
                indices[*axis].offset -= starts[found];
                input = node.inputs[found];
            }
            Op::Pad(pad) => {
                let spread: Dims =
                    shape.iter().zip(&pad.interior).map(|(n, holes)| n + (n - 1) * holes).collect();
                let starts = pad.edges.iter().map(|edge| edge.0 as isize);
                let Some(inner) = self.within(node, &indices, starts, &spread)? else {
                    return self.at(node.inputs[1], &[]);
                };
                for ((index, inner), &holes) in indices.iter_mut().zip(inner).zip(&pad.interior) {
                    let found = divided(&inner, holes as isize + 1, &self.nest.dims);
                    match found.map_err(|remedy| Obstacle(node.result(), remedy))? {
                        Some(quotient) => *index = quotient,
                        None => return self.at(node.inputs[1], &[]),
                    }
                }
            }
            Op::DynamicUpdateSlice => {
                let starts = update_starts(graph, node)
                    .expect("nothing reads a window")
                    .into_iter()
                    .map(|start| start as isize);
                if let Some(inner) = self.within(node, &indices, starts, &graph.ty(node.inputs[1]).shape)? {
                    (input, indices) = (node.inputs[1], inner);
                }
            }
            Op::Reduce { monoid, axes } => {
                return self.unroll(input, table::binary((*monoid).into()), axes, indices);
            }
            op => unreachable!("{} is not supported", op.name()),
        }
        self.at(input, &indices)
    }

    /// The indices within a box, or none if they lie outside it.
    fn within(
        &self,
        node: &Node,
        indices: &Indices,
        starts: impl Iterator<Item = isize>,
        shape: &[usize],
    ) -> Result<Option<Indices>, Obstacle> {
        let (mut inner, mut obstacle) = (indices.clone(), None);
        for ((index, start), &n) in inner.iter_mut().zip(starts).zip(shape) {
            index.offset -= start;
            match piece(index, &[0, n as isize], &self.nest.dims) {
                Ok(1) => {}
                Ok(_) => return Ok(None),
                Err(remedy) => obstacle = obstacle.or(Some(Obstacle(node.result(), remedy))),
            }
        }
        obstacle.map_or(Ok(Some(inner)), Err)
    }

    fn unroll(&mut self, x: Value, func: Func, axes: &[usize], kept: Indices) -> Result<Id, Obstacle> {
        let shape = &self.scope.graph.ty(x).shape;
        let mut indices = Indices::from_elem(Affine::constant(0, self.nest.dims.len()), shape.len());
        other_axes(shape.len(), axes).into_iter().zip(kept).for_each(|(axis, index)| indices[axis] = index);
        let terms = (0..pick(shape, axes).iter().product()).map(|mut position: usize| {
            for &axis in axes.iter().rev() {
                (indices[axis].offset, position) =
                    ((position % shape[axis]) as isize, position / shape[axis]);
            }
            self.at(x, &indices)
        });
        let terms = terms.collect::<Result<Vec<Id>, Obstacle>>()?;
        Ok(reduce(&mut self.nest, func, &terms))
    }
}
