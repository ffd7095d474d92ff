//! Gather and scatter.
//!
//! IREE reads and writes through an index that is out of range, so the portable form never gives it one.

use smallvec::smallvec;

use super::builder::{Builder, Ty, Val};
use crate::ir::{Axes, Comparison, DType, Indexing, Monoid, Op, pick};

/// The axes of a gather's result that come from the operand, and not from the indices.
fn window_axes(indexing: &Indexing, rank: usize, index_rank: usize) -> Axes {
    (0..indexing.at).chain(indexing.at + index_rank..rank).collect()
}

impl<'c> Builder<'c> {
    /// One array of index vectors, which run along a new last axis. StableHLO implies that axis if it has size 1.
    fn index_vectors(&'c self, indices: &[Val<'c>]) -> Val<'c> {
        if let [only] = indices
            && self.verbatim.get()
        {
            return *only;
        }
        let shape = [&indices[0].shape()[..], &[1]].concat();
        self.concat(&indices.iter().map(|index| index.reshape(&shape)).collect::<Vec<_>>(), shape.len() - 1)
    }

    pub fn gather(&'c self, indexing: &Indexing, inputs: &[Val<'c>], ty: Ty<'c>) -> Val<'c> {
        let (x, mut indices, axes) = (inputs[0], inputs[1..].to_vec(), &indexing.axes);
        if self.form.is_portable() {
            self.clamp(&mut indices, &pick(&x.shape(), axes));
        }
        let rank = indices[0].rank();
        let offsets = window_axes(indexing, self.shape(ty).len(), rank);
        let numbers = format!(
            "#stablehlo.gather<offset_dims = {offsets:?}, collapsed_slice_dims = {axes:?}, \
             start_index_map = {axes:?}, index_vector_dim = {rank}>"
        );
        let mut sizes = x.shape();
        axes.iter().for_each(|&axis| sizes[axis] = 1);
        let attributes =
            [("dimension_numbers", self.attribute(&numbers)), ("slice_sizes", self.integers(&sizes))];
        self.emit("stablehlo.gather", &[x, self.index_vectors(&indices)], &attributes, ty)
    }

    pub fn scatter(&'c self, indexing: &Indexing, combine: Option<Monoid>, inputs: &[Val<'c>]) -> Val<'c> {
        let (x, mut updates, mut indices, axes) =
            (inputs[0], inputs[1], inputs[2..].to_vec(), &indexing.axes);
        let rank = indices[0].rank();
        // XLA's CPU back end applies updates in order. StableHLO promises no order.
        let ordered = self.form.xla && self.form.target.cpu && !self.form.target.is_partitioned();
        if combine.is_none() && !ordered && (indices[0].size() > 1 || !self.form.xla) {
            updates = self.final_updates(indexing, x, updates, &mut indices);
        } else if let Some(monoid) = combine
            && self.form.is_portable()
            // Complex products have no identity that leaves an infinity as it is.
            && !(monoid == Monoid::Prod && x.dtype().is_complex())
        {
            let (shape, inside) = (updates.shape(), self.confine(&mut indices, &pick(&x.shape(), axes)));
            let inside = inside.broadcast(&shape, &Axes::from_iter(indexing.at..indexing.at + rank));
            updates = inside.select(updates, self.neutral(monoid, x.dtype()).broadcast(&shape, &[]));
        }
        let window = window_axes(indexing, updates.rank(), rank);
        let numbers = format!(
            "#stablehlo.scatter<update_window_dims = {window:?}, inserted_window_dims = {axes:?}, \
             scatter_dims_to_operand_dims = {axes:?}, index_vector_dim = {rank}>"
        );
        let update = self.region(&[self.ty(x.dtype(), &[]); 2], |pair| {
            [combine.map_or(pair[1], |monoid| pair[0].binary(monoid.into(), pair[1]))]
        });
        let attributes = [("scatter_dimension_numbers", self.attribute(&numbers))];
        let inputs = [x, self.index_vectors(&indices), updates];
        self.emit_all("stablehlo.scatter", &inputs, &attributes, vec![update], &[x.ty])[0]
    }

    /// Moves each index into an axis of its size.
    fn clamp(&'c self, indices: &mut [Val<'c>], sizes: &[usize]) {
        for (index, size) in indices.iter_mut().zip(sizes) {
            *index =
                self.emit("stablehlo.clamp", &[self.index(0), *index, self.index(size - 1)], &[], index.ty);
        }
    }

    /// Clamps the indices, and says where all were in range.
    fn confine(&'c self, indices: &mut [Val<'c>], sizes: &[usize]) -> Val<'c> {
        let given = indices.to_vec();
        self.clamp(indices, sizes);
        let kept = indices.iter().zip(given).map(|(index, given)| index.compare(Comparison::Eq, given));
        kept.reduce(|a, b| a & b).expect("some axis is indexed")
    }

    /// Clamps the indices, and gives for each the value that its place ends with, so that the order of the writes
    /// does not matter.
    fn final_updates(
        &'c self,
        indexing: &Indexing,
        x: Val<'c>,
        updates: Val<'c>,
        indices: &mut [Val<'c>],
    ) -> Val<'c> {
        let (places, shape, at) = (pick(&x.shape(), &indexing.axes), indices[0].shape(), indexing.at);
        let (count, none) = (indices[0].size(), indices[0].like(-1));
        let turns = self.confine(indices, &places).select(self.positions(&[count], 0).reshape(&shape), none);
        let whole = updates.shape();
        let (mut last, mut written) = (turns, updates);
        if count > 1 {
            let all = Indexing { axes: (0..places.len()).collect(), at: 0 };
            let inputs = [&[self.full(DType::I64, &places, -1), turns], &*indices].concat();
            last =
                self.apply(Op::Scatter { indexing: all, combine: Some(Monoid::Max) }, &inputs).pick(indices);
            let flat = updates.reshape(&[&whole[..at], &[count], &whole[at + shape.len()..]].concat());
            written = self.apply(Op::Gather(Indexing { axes: smallvec![at], at }), &[flat, last]);
        }
        let old = self.apply(Op::Gather(indexing.clone()), &[&[x], &*indices].concat());
        let axes: Axes = (at..at + shape.len()).collect();
        last.compare(Comparison::Eq, none).broadcast(&whole, &axes).select(old, written)
    }
}
