//! Gathers and scatters.

use anyhow::Result;
use smallvec::SmallVec;
use tenzr_arrange::{Addresses, Indices, Layout, Updates, View, scatter};
use tenzr_simd::Lane;

use super::{dense_as, widened, write_through};
use tenzr_ir::{DType, Indexing, Monoid, Tensor, Type};

/// Index arrays, which may be int32, and the axes that they address.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub indexing: &'a Indexing,
    pub indices: &'a [Tensor],
    /// Bit `i` says that negative values in array `i` count from the end.
    pub wraps: u64,
    /// Bit `i` says that a scatter clamps array `i`, as a gather does.
    pub clamps: u64,
}

impl<'a> Selection<'a> {
    /// As the primitives mean them.
    pub fn plain(indexing: &'a Indexing, indices: &'a [Tensor]) -> Self {
        Selection { indexing, indices, wraps: 0, clamps: 0 }
    }

    fn addresses(self, operand: Layout<'a>) -> Addresses<'a> {
        let index = |(i, &axis): (usize, &usize)| Indices {
            values: self.indices[i].as_view(),
            axis,
            wrap: self.wraps >> i & 1 == 1,
            clamp: self.clamps >> i & 1 == 1,
        };
        let indices: SmallVec<[Indices; 2]> = self.indexing.axes.iter().enumerate().map(index).collect();
        Addresses::new(operand, self.indexing.at, &indices)
    }

    pub fn gather(self, x: &'a Tensor, out: &mut [u8]) {
        let View { bytes, width, layout } = x.as_view();
        tenzr_arrange::gather(bytes, width, &self.addresses(layout), out);
    }

    /// Updates `target`, a dense array of type `ty`.
    pub fn scatter(
        self,
        combine: Option<Monoid>,
        updates: &Tensor,
        ty: &Type,
        target: &mut [u8],
    ) -> Result<()> {
        let strides = Tensor::dense_strides(&ty.shape);
        let addresses = self.addresses(Layout { offset: 0, shape: &ty.shape, strides: &strides });
        let dtype = if combine.is_some() { widened(ty.dtype) } else { ty.dtype };
        let (updates, fold) = (dense_as(updates, dtype)?, combine.map(|monoid| fold(monoid, dtype)));
        let apply = |target: &mut [u8]| {
            scatter(target, dtype.size(), &addresses, Updates::Dense(updates.bytes()), fold)
        };
        if dtype == ty.dtype {
            apply(target);
            return Ok(());
        }
        let wide = dense_as(&Tensor::from_bytes(ty.dtype, &ty.shape, target)?, dtype)?;
        write_through(dtype, ty, target, |target| {
            wide.copy_to(target);
            apply(target);
        })
    }

    /// Adds to `target` the rows that `from` picks in `x`, each times its entry of `scales`, which if `guarded`
    /// leaves zeros as they are. Both selections index leading axes, and the dtype is float32 or float64.
    pub fn add_rows(
        self,
        from: Selection,
        x: &Tensor,
        (scales, guarded): (Option<&Tensor>, bool),
        ty: &Type,
        target: &mut [u8],
    ) -> Result<()> {
        let (x, scales, strides) =
            (x.dense()?, scales.map(Tensor::dense).transpose()?, Tensor::dense_strides(&ty.shape));
        let View { bytes: operand, width, layout } = x.as_view();
        let (source, scales) = (from.addresses(layout), scales.as_ref().map(Tensor::bytes));
        let addresses = self.addresses(Layout { offset: 0, shape: &ty.shape, strides: &strides });
        let updates = Updates::Gathered { operand, addresses: &source, scales, guarded };
        scatter(target, width, &addresses, updates, Some(fold(Monoid::Sum, ty.dtype)));
        Ok(())
    }
}

/// A monoid on a dtype, as the kernels take it once the dtype is [`widened`].
pub fn fold(monoid: Monoid, dtype: DType) -> (Monoid, Lane) {
    (monoid, crate::elementwise::table::lane(widened(dtype)).expect("a widened dtype has a lane"))
}
