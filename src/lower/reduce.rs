//! Reductions, windows and cumulative ops.

use melior::ir::Region;
use smallvec::smallvec;

use super::builder::{Builder, Ty, Val};
use crate::ir::{Comparison, DType, Monoid, Op, Scalar, Shape, Window, other_axes};

/// Cumulative ops run in blocks of this length. Each element is read this many times, at each level.
const BLOCK: usize = 16;

impl<'c> Builder<'c> {
    pub fn identity(&'c self, monoid: Monoid, dtype: DType) -> Val<'c> {
        self.scalar(dtype, Scalar::identity(monoid, dtype))
    }

    /// As [`Builder::identity`], but a sum's is -0.0, since adding 0.0 would turn a -0.0 into 0.0.
    pub fn neutral(&'c self, monoid: Monoid, dtype: DType) -> Val<'c> {
        match monoid {
            Monoid::Sum => self.scalar(dtype, Scalar::Complex(-0.0, -0.0)),
            Monoid::Prod | Monoid::Max | Monoid::Min => self.identity(monoid, dtype),
        }
    }

    fn combiner(&'c self, monoid: Monoid, dtype: DType) -> Region<'c> {
        self.region(&[self.ty(dtype, &[]); 2], |pair| [pair[0].binary(monoid.into(), pair[1])])
    }

    pub fn reduce(&'c self, monoid: Monoid, axes: &[usize], x: Val<'c>, ty: Ty<'c>) -> Val<'c> {
        let (inputs, regions) =
            ([x, self.identity(monoid, x.dtype())], vec![self.combiner(monoid, x.dtype())]);
        self.emit_all("stablehlo.reduce", &inputs, &[("dimensions", self.integers(axes))], regions, &[ty])[0]
    }

    pub fn arg_reduce(&'c self, max: bool, axis: usize, x: Val<'c>, ty: Ty<'c>) -> Val<'c> {
        let (monoid, better) =
            if max { (Monoid::Max, Comparison::Gt) } else { (Monoid::Min, Comparison::Lt) };
        let pair = [self.ty(x.dtype(), &[]), self.ty(DType::I64, &[])];
        // The order in which pairs meet is the compiler's choice, so ties go by position both ways.
        let choose = self.region(&[pair, pair].concat(), |pairs| {
            let [a, i, b, j] = [pairs[0], pairs[1], pairs[2], pairs[3]];
            let (mut wins, mut ties) = (a.compare(better, b), a.compare(Comparison::Eq, b));
            if a.dtype().is_float() {
                let (a_nan, b_nan) = (a.is_nan(), b.is_nan());
                (wins, ties) = (wins | (a_nan & !b_nan), ties | (a_nan & b_nan));
            }
            let first = wins | (ties & i.compare(Comparison::Lt, j));
            [first.select(a, b), first.select(i, j)]
        });
        let positions = self.positions(&x.shape(), axis);
        let inputs = [x, positions, self.identity(monoid, x.dtype()), self.scalar(DType::I64, i64::MAX)];
        let results = [self.ty(x.dtype(), &self.shape(ty)), ty];
        self.emit_all(
            "stablehlo.reduce",
            &inputs,
            &[("dimensions", self.integers(&[axis]))],
            vec![choose],
            &results,
        )[1]
    }

    /// `inputs` are the array and the identity.
    pub fn reduce_window(
        &'c self,
        monoid: Monoid,
        size: &[usize],
        window: &Window,
        inputs: [Val<'c>; 2],
        ty: Ty<'c>,
    ) -> Val<'c> {
        if size.is_empty() {
            return inputs[0];
        }
        let attributes = [
            ("base_dilations", self.integers(&window.base_dilation)),
            ("padding", self.padding(&window.padding)),
            ("window_dilations", self.integers(&window.window_dilation)),
            ("window_dimensions", self.integers(size)),
            ("window_strides", self.integers(&window.strides)),
        ];
        let regions = vec![self.combiner(monoid, ty.dtype)];
        self.emit_all("stablehlo.reduce_window", &inputs, &attributes, regions, &[ty])[0]
    }

    pub fn cumulative(&'c self, monoid: Monoid, axis: usize, reverse: bool, x: Val<'c>) -> Val<'c> {
        let flip = |x| if reverse { self.apply(Op::Reverse(smallvec![axis]), &[x]) } else { x };
        flip(self.prefixes(monoid, axis, flip(x), self.neutral(monoid, x.dtype())))
    }

    /// Scans each block by a window, scans the blocks' totals, and joins the two: linear work in all.
    fn prefixes(&'c self, monoid: Monoid, axis: usize, x: Val<'c>, identity: Val<'c>) -> Val<'c> {
        let (mut shape, n) = (x.shape(), x.shape()[axis]);
        if n <= BLOCK {
            let ones: Shape = smallvec![1; shape.len()];
            let (mut size, mut padding) = (ones.clone(), smallvec![(0, 0); shape.len()]);
            (size[axis], padding[axis]) = (n, (n as i64 - 1, 0));
            let window =
                Window { strides: ones.clone(), padding, base_dilation: ones.clone(), window_dilation: ones };
            return self.reduce_window(monoid, &size, &window, [x, identity], x.ty);
        }
        let blocks = n.div_ceil(BLOCK);
        let padded = x.pad_axis(axis, 0, blocks * BLOCK - n, identity);
        shape[axis] = blocks;
        let mut split = shape.clone();
        split.insert(axis + 1, BLOCK);
        let within = self.prefixes(monoid, axis + 1, padded.reshape(&split), identity);
        let totals =
            within.slice_axis(axis + 1, BLOCK - 1..BLOCK).reshape(&shape).slice_axis(axis, 0..blocks - 1);
        let before = self.prefixes(monoid, axis, totals, identity).pad_axis(axis, 1, 0, identity);
        let joined =
            before.broadcast(&split, &other_axes(split.len(), &[axis + 1])).binary(monoid.into(), within);
        joined.reshape(&padded.shape()).slice_axis(axis, 0..n)
    }
}
