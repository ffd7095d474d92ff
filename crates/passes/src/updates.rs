//! Keeps work on a small part of a large array small, so that a loop which updates its carry takes linear time.

use anyhow::Result;
use smallvec::SmallVec;
use tenzr_ir::*;

use super::rewriter::{Replaced, Rewriter};

/// The most updates in a row that one choice is moved into.
const LONGEST_CHAIN: usize = 64;

/// A read moves ahead of a choice between arrays that are at least this many times as large.
const LEAST_RATIO: usize = 4;

/// The indices of a gather or scatter, or the starts of a slice or update.
type Positions<'a> = &'a [Value];

impl Rewriter {
    /// A simpler form of a slice, an update, a gather, a scatter or a choice.
    pub fn narrowed(&mut self, op: &Op, inputs: &[Value], ty: &Type) -> Replaced {
        match op {
            Op::Select => self.conditional_update(inputs),
            Op::Gather(indexing) if self.ty(inputs[1]).size() == 1 => {
                let (size, starts) = self.block(inputs[0], indexing, &inputs[1..])?;
                let block = self.read(&Op::DynamicSlice(size), inputs[0], &starts)?;
                self.add(Op::Reshape(ty.shape.clone()), &[block]).map(Some)
            }
            Op::Scatter { indexing, combine } if self.ty(inputs[2]).size() == 1 => {
                self.scatter_once(indexing, *combine, inputs).map(Some)
            }
            // Each element in turn, as a vmap reads a value that its lanes have.
            Op::Gather(_)
                if let Some((&Op::Iota { axis, .. }, _)) = self.source(inputs[1])
                    && self.ty(inputs[0]).rank() == 1
                    && self.ty(inputs[0]).shape[0] == ty.shape[axis] =>
            {
                self.add(
                    Op::Broadcast { shape: ty.shape.clone(), axes: [axis].into_iter().collect() },
                    &inputs[..1],
                )
                .map(Some)
            }
            Op::DynamicSlice(_) | Op::Gather(_) => self.early_read(op, inputs[0], &inputs[1..], ty),
            _ => Ok(None),
        }
    }

    fn read(&mut self, op: &Op, x: Value, positions: Positions) -> Result<Value> {
        self.add(op.clone(), &[&[x], positions].concat())
    }

    /// The contents of the update that made `x`, if that wrote exactly this block.
    fn update_at(&self, x: Value, size: &[usize], starts: Positions) -> Option<Value> {
        let (Op::DynamicUpdateSlice, &[_, contents, ref own @ ..]) = self.source(x)? else { return None };
        (own == starts && self.ty(contents).shape[..] == *size).then_some(contents)
    }

    /// The size and the starts of what single indices select.
    fn block(&mut self, x: Value, indexing: &Indexing, indices: Positions) -> Result<(Shape, Values)> {
        let mut size = self.ty(x).shape.clone();
        let mut starts = Values::from_elem(self.full(&Type::scalar(DType::I64), 0)?, size.len());
        for (&axis, &index) in indexing.axes.iter().zip(indices) {
            (size[axis], starts[axis]) = (1, self.add(Op::Reshape(Shape::new()), &[index])?);
        }
        Ok((size, starts))
    }

    fn scatter_once(
        &mut self,
        indexing: &Indexing,
        combine: Option<Monoid>,
        inputs: &[Value],
    ) -> Result<Value> {
        let (x, index) = (inputs[0], Type::scalar(DType::I64));
        let (size, starts) = self.block(x, indexing, &inputs[2..])?;
        let old = self.read(&Op::DynamicSlice(size.clone()), x, &starts)?;
        let mut new = self.add(Op::Reshape(size.clone()), &[inputs[1]])?;
        if let Some(monoid) = combine {
            new = self.add(Op::Binary(monoid.into()), &[old, new])?;
        }
        let mut inside = self.full(&Type::scalar(DType::Bool), true)?;
        for &axis in &indexing.axes {
            for (comparison, bound) in [(Comparison::Ge, 0), (Comparison::Lt, self.ty(x).shape[axis] as i64)]
            {
                let bound = self.full(&index, bound)?;
                let holds = self.add(Op::Compare(comparison), &[starts[axis], bound])?;
                inside = self.add(Op::Binary(Binary::And), &[inside, holds])?;
            }
        }
        let inside = self.spread(inside, &size);
        let contents = self.add(Op::Select, &[inside, new, old])?;
        self.add(Op::DynamicUpdateSlice, &[&[x, contents], &starts[..]].concat())
    }

    /// A slice or a gather as one of what `x` is made from.
    fn early_read(&mut self, op: &Op, x: Value, positions: Positions, ty: &Type) -> Replaced {
        if let Op::DynamicSlice(size) = op
            && let Some(contents) = self.update_at(x, size, positions)
        {
            return Ok(Some(contents));
        }
        let is_small = ty.size().saturating_mul(LEAST_RATIO) <= self.ty(x).size();
        match self.source(x) {
            Some((Op::Broadcast { axes, .. }, &[small])) => {
                self.read_before_broadcast(op, small, &axes.clone(), positions, ty)
            }
            Some((Op::Select, &[predicate, a, b]))
                if is_small && self.is_choice_of_sources(predicate, [a, b]) =>
            {
                let parts = [predicate, a, b].into_iter().map(|whole| self.read(op, whole, positions));
                let parts = parts.collect::<Result<Values>>()?;
                self.add(Op::Select, &parts).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Whether a choice is by lane, and between arrays that are not choices. Reading those takes only a few nodes.
    fn is_choice_of_sources(&self, predicate: Value, arrays: [Value; 2]) -> bool {
        self.lanes(predicate).is_some()
            && !arrays.iter().any(|&x| matches!(self.source(x), Some((Op::Select, _))))
    }

    fn read_before_broadcast(
        &mut self,
        op: &Op,
        x: Value,
        axes: &[usize],
        positions: Positions,
        ty: &Type,
    ) -> Replaced {
        let shape = self.ty(x).shape.clone();
        let (part, axes) = match op {
            Op::DynamicSlice(size) => {
                let size = shape.iter().zip(axes).map(|(&n, &axis)| n.min(size[axis])).collect();
                let starts: Values = axes.iter().map(|&axis| positions[axis]).collect();
                (self.read(&Op::DynamicSlice(size), x, &starts)?, axes.into())
            }
            Op::Gather(indexing) => {
                let (mut own, mut indices, mut places) = (Axes::new(), Values::new(), Axes::new());
                let rank = self.ty(positions[0]).rank();
                for (i, axis) in axes.iter().enumerate() {
                    match indexing.axes.binary_search(axis) {
                        Ok(k) => {
                            own.push(i);
                            indices.push(positions[k]);
                        }
                        Err(before) => {
                            places.push(axis - before + if axis - before < indexing.at { 0 } else { rank })
                        }
                    }
                }
                if own.is_empty() {
                    (x, places)
                } else {
                    let at = places.partition_point(|&place| place < indexing.at);
                    places.insert_many(at, indexing.at..indexing.at + rank);
                    (self.read(&Op::Gather(Indexing { axes: own, at }), x, &indices)?, places)
                }
            }
            _ => return Ok(None),
        };
        self.add(Op::Broadcast { shape: ty.shape.clone(), axes }, &[part]).map(Some)
    }

    /// For a predicate that is broadcast along all axes but at most one, that axis.
    fn lanes(&self, predicate: Value) -> Option<Option<usize>> {
        let (Op::Broadcast { axes, .. }, &[small]) = self.source(predicate)? else { return None };
        let mut long = axes.iter().zip(&self.ty(small).shape).filter(|(_, n)| **n > 1).map(|(&axis, _)| axis);
        Some(long.next()).filter(|_| long.next().is_none())
    }

    /// Turns `where(p, update(b), b)` into an update that changes nothing where `p` is false.
    fn conditional_update(&mut self, inputs: &[Value]) -> Replaced {
        let Some(axis) = self.lanes(inputs[0]) else { return Ok(None) };
        let found = [1, 2].into_iter().find_map(|side| Some((side, self.updates(inputs, side, axis)?)));
        let Some((side, chain)) = found else { return Ok(None) };
        let (broadcast, mut lanes) =
            self.source(inputs[0]).map(|(op, small)| (op.clone(), small[0])).expect("it has lanes");
        if side == 2 {
            lanes = self.add(Op::Unary(Unary::Not), &[lanes])?;
        }
        let predicate = self.add(broadcast, &[lanes])?;
        let mut array = inputs[3 - side];
        for (op, mut operands) in chain.into_iter().rev() {
            let read = match &op {
                Op::Scatter { indexing, .. } => Op::Gather(indexing.clone()),
                _ => Op::DynamicSlice(self.ty(operands[1]).shape.clone()),
            };
            match &op {
                // An update that is sent out of range is dropped.
                Op::Scatter { indexing, .. } if axis.is_none_or(|axis| indexing.axes.contains(&axis)) => {
                    let index = self.ty(operands[2]).clone();
                    let taken = match axis.and_then(|axis| indexing.axes.binary_search(&axis).ok()) {
                        Some(k) => {
                            let line = self
                                .add(Op::Reshape([self.ty(lanes).size()].into_iter().collect()), &[lanes])?;
                            let first = Indexing { axes: [0].into_iter().collect(), at: 0 };
                            self.read(&Op::Gather(first), line, &operands[2 + k..][..1])?
                        }
                        None => {
                            let scalar = self.add(Op::Reshape(Shape::new()), &[lanes])?;
                            self.spread(scalar, &index.shape)
                        }
                    };
                    let outside = self.full(&index, -1)?;
                    operands[2] = self.add(Op::Select, &[taken, operands[2], outside])?;
                }
                _ => {
                    let [taken, old] =
                        [predicate, array].map(|whole| self.read(&read, whole, &operands[2..]));
                    operands[1] = self.add(Op::Select, &[taken?, operands[1], old?])?;
                }
            }
            operands[0] = array;
            array = self.add(op, &operands)?;
        }
        Ok(Some(array))
    }

    /// The updates, last first, that lead from the other choice to the one on this `side`, where that is chosen.
    fn updates(
        &self,
        choice: &[Value],
        side: usize,
        axis: Option<usize>,
    ) -> Option<SmallVec<[(Op, Values); 2]>> {
        let (mut chain, mut array) = (SmallVec::new(), choice[side]);
        for _ in 0..LONGEST_CHAIN {
            if array == choice[3 - side] {
                return Some(chain).filter(|_| choice[1] != choice[2]);
            }
            let (op, inputs) = self.source(array)?;
            let can_skip = match op {
                Op::Select if inputs[0] == choice[0] => {
                    array = inputs[side];
                    continue;
                }
                Op::Scatter { indexing, combine: Some(_) } => {
                    axis.is_none_or(|axis| indexing.axes.contains(&axis))
                }
                _ => matches!(op, Op::DynamicUpdateSlice | Op::Scatter { .. }),
            };
            can_skip.then(|| chain.push((op.clone(), Values::from_slice(inputs))))?;
            array = inputs[0];
        }
        None
    }
}
