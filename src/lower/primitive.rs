//! Picks the lowering of each primitive, and holds those that only move elements.

use melior::ir::attribute::DenseI64ArrayAttribute;
use smallvec::smallvec;

use super::builder::{Builder, Ty, Val, Vals};
use crate::ir::threefry::{Step, spell_out};
use crate::ir::{DType, Op, Pad, Shape, Slice, Tensor};

impl<'c> Builder<'c> {
    /// Lowers a primitive that has no control flow and no effects. The passes have removed those on empty arrays.
    pub fn primitive(&'c self, op: &Op, inputs: &[Val<'c>], results: &[Ty<'c>]) -> Vals<'c> {
        if !self.verbatim.get()
            && inputs.iter().any(|x| x.dtype().wide() != x.dtype())
            && let Some(results) = self.on_narrow(op, inputs, results)
        {
            return results;
        }
        if let Some(result) = self.without_scalars(op, inputs, results) {
            return smallvec![result];
        }
        let single = |name, attributes: &[_]| self.emit(name, inputs, attributes, results[0]);
        let result = match op {
            Op::Constant { value, .. } => self.constant(value),
            Op::Iota { dtype, shape, axis }
                if dtype.bits() < 32 && (!self.verbatim.get() || *dtype == DType::Bool) =>
            {
                self.positions(shape, *axis).convert(*dtype)
            }
            Op::Iota { axis, .. } => single("stablehlo.iota", &[("iota_dimension", self.integer(*axis))]),
            Op::Unary(op) => self.unary(*op, inputs[0], results[0]),
            Op::Binary(op) => self.binary(*op, inputs, results[0]),
            Op::Compare(op) => self.compare(*op, inputs, results[0]),
            Op::Select => single("stablehlo.select", &[]),
            Op::Fma => single("stablehlo.fma", &[]),
            Op::Entropy(shape) => self.entropy(shape, results[0]),
            Op::Convert { .. } => self.convert(inputs[0], results[0]),
            Op::Bitcast(dtype) if inputs[0].ty.mlir == results[0].mlir => inputs[0].retype(*dtype),
            Op::Bitcast(_) => single("stablehlo.bitcast_convert", &[]),
            Op::Broadcast { axes, .. } => {
                single("stablehlo.broadcast_in_dim", &[("broadcast_dimensions", self.integers(axes))])
            }
            Op::Reshape(_) => single("stablehlo.reshape", &[]),
            Op::Transpose(axes) => single("stablehlo.transpose", &[("permutation", self.integers(axes))]),
            Op::Reverse(axes) => single("stablehlo.reverse", &[("dimensions", self.integers(axes))]),
            Op::Slice(slice) => single(
                "stablehlo.slice",
                &[
                    ("limit_indices", self.integers(&slice.limit)),
                    ("start_indices", self.integers(&slice.start)),
                    ("strides", self.integers(&slice.step)),
                ],
            ),
            Op::Pad(pad) => self.pad(pad, inputs, results[0]),
            Op::Concat(axis) => single("stablehlo.concatenate", &[("dimension", self.integer(*axis))]),
            Op::DynamicSlice(size) => {
                single("stablehlo.dynamic_slice", &[("slice_sizes", self.integers(size))])
            }
            Op::DynamicUpdateSlice => single("stablehlo.dynamic_update_slice", &[]),
            Op::Gather(indexing) => self.gather(indexing, inputs, results[0]),
            Op::Scatter { indexing, combine } => self.scatter(indexing, *combine, inputs),
            Op::Reduce { monoid, axes } => self.reduce(*monoid, axes, inputs[0], results[0]),
            Op::ArgReduce { max, axis } => self.arg_reduce(*max, *axis, inputs[0], results[0]),
            Op::Cumulative { monoid, axis, reverse } => self.cumulative(*monoid, *axis, *reverse, inputs[0]),
            Op::ReduceWindow { monoid, size, window } => {
                let identity = self.identity(*monoid, inputs[0].dtype());
                self.reduce_window(*monoid, size, window, [inputs[0], identity], results[0])
            }
            Op::Dot(dot) => self.dot(dot, inputs, results[0]),
            Op::Conv(conv) => self.conv(conv, inputs, results[0]),
            Op::Sort { axis, keys } => return self.sort(*axis, *keys, false, inputs),
            Op::TopK(k) => return self.top_k(*k, inputs[0]),
            Op::SearchSorted { right } => self.search_sorted(*right, inputs[0], inputs[1]),
            Op::Fft { kind, lengths } => self.fft(*kind, lengths, inputs[0], results[0]),
            Op::Threefry => return self.threefry(inputs),
            Op::Linalg(op) => return self.linalg(*op, inputs, results),
            Op::Barrier => {
                return self.emit_all("stablehlo.optimization_barrier", inputs, &[], Vec::new(), results);
            }
            Op::Shard(sharding) => self.shard(sharding, inputs[0]),
            Op::StopGradient => inputs[0],
            Op::Cond(_)
            | Op::While { .. }
            | Op::Scan(_)
            | Op::Checkpoint(_)
            | Op::Custom { .. }
            | Op::Check(_)
            | Op::Callback { .. } => unreachable!("`graph` lowers control flow and effects"),
            Op::Transposable { .. } | Op::AxisSum(_) | Op::Native { .. } => {
                unreachable!("`support` refuses these")
            }
        };
        smallvec![result]
    }

    /// Gives an axis of size 1 to the scalars of a gather, scatter or dot. XLA's CPU back end would transpose
    /// them, and crashes on that unless its simplifier has run.
    fn without_scalars(&'c self, op: &Op, inputs: &[Val<'c>], results: &[Ty<'c>]) -> Option<Val<'c>> {
        let at = match op {
            Op::Gather(indexing) | Op::Scatter { indexing, .. } => indexing.at,
            Op::Dot(_) => 0,
            _ => return None,
        };
        if !self.form.xla || inputs.iter().all(|x| x.rank() > 0) {
            return None;
        }
        let lifted = inputs.iter().enumerate().map(|(i, x)| match (op, i) {
            (Op::Scatter { .. }, 1) => x.reshape(&[&x.shape()[..at], &[1], &x.shape()[at..]].concat()),
            _ if x.rank() == 0 => x.reshape(&[1]),
            _ => *x,
        });
        Some(self.apply(op.clone(), &lifted.collect::<Vals<'c>>()).reshape(&self.shape(results[0])))
    }

    /// Pads and then trims, since XLA's back ends leave negative padding to its simplifier.
    fn pad(&'c self, pad: &Pad, inputs: &[Val<'c>], ty: Ty<'c>) -> Val<'c> {
        if self.verbatim.get() {
            let (low, high): (Vec<i64>, Vec<i64>) = pad.edges.iter().copied().unzip();
            let attributes = [
                ("edge_padding_high", DenseI64ArrayAttribute::new(self.context, &high).into()),
                ("edge_padding_low", DenseI64ArrayAttribute::new(self.context, &low).into()),
                ("interior_padding", self.integers(&pad.interior)),
            ];
            return self.emit("stablehlo.pad", inputs, &attributes, ty);
        }
        let side = |amount: fn(&(i64, i64)) -> i64| -> Shape {
            pad.edges.iter().map(|edge| amount(edge).max(0) as usize).collect()
        };
        let (start, end, shape) = (side(|e| -e.0), side(|e| -e.1), self.shape(ty));
        let limit: Shape = shape.iter().zip(&start).map(|(n, cut)| n + cut).collect();
        let whole: Shape = limit.iter().zip(&end).map(|(n, cut)| n + cut).collect();
        let attributes = [
            ("edge_padding_high", self.integers(&side(|e| e.1))),
            ("edge_padding_low", self.integers(&side(|e| e.0))),
            ("interior_padding", self.integers(&pad.interior)),
        ];
        let padded = self.emit("stablehlo.pad", inputs, &attributes, self.ty(ty.dtype, &whole));
        if whole == shape {
            return padded;
        }
        self.apply(Op::Slice(Box::new(Slice { start, limit, step: smallvec![1; shape.len()] })), &[padded])
    }

    fn threefry(&'c self, inputs: &[Val<'c>]) -> Vals<'c> {
        let word = |value: u32| self.full(DType::U32, &inputs[0].shape(), i64::from(value));
        let words = spell_out(std::array::from_fn(|i| inputs[i]), |step| match step {
            Step::Constant(value) => word(value),
            Step::Add(a, b) => a + b,
            Step::Xor(a, b) => a ^ b,
            Step::RotateLeft(a, count) => (a << word(count)) | (a >> word(32 - count)),
        });
        words.into_iter().collect()
    }

    fn entropy(&'c self, shape: &[usize], ty: Ty<'c>) -> Val<'c> {
        let sizes: Vec<i64> = shape.iter().map(|&n| n as i64).collect();
        let sizes = self.constant(&Tensor::from_slice(&[sizes.len()], &sizes).expect("a shape is small"));
        let [low, high] = [0, u32::MAX].map(|bound| self.scalar(DType::U32, i64::from(bound)));
        let uniform = self.attribute("#stablehlo<rng_distribution UNIFORM>");
        self.emit("stablehlo.rng", &[low, high, sizes], &[("rng_distribution", uniform)], ty)
    }
}
