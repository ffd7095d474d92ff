//! Floats under 32 bits and integers under 8.
//!
//! They compute in a wider dtype and round after each op. Executed programs hold those of one byte as bit
//! patterns, and convert them through tables that the host's own codecs fill, so both agree bit for bit.

use smallvec::smallvec;

use super::builder::{Builder, Ty, Val, Vals};
use crate::eval;
use crate::ir::{Binary, Comparison, DType, Loc, Monoid, Op, Scalar, Tensor, Unary, narrow};

/// A float32's low bits that matter to a one-byte float only by whether any is set. What is above them is the
/// sign, the exponent, the four mantissa bits that such a float may have, and one to round by.
const STICKY_BITS: i64 = 18;

/// What an op does with its elements.
#[derive(PartialEq, PartialOrd)]
enum Work {
    Moves,
    /// It rounds at most once, so a compiler that knows the dtype gets it right.
    RoundsOnce,
    Accumulates,
}

fn work(op: &Op) -> Work {
    match op {
        Op::Unary(Unary::Neg | Unary::Abs | Unary::Floor | Unary::Ceil | Unary::IsFinite)
        | Op::Binary(
            Binary::Add | Binary::Sub | Binary::Mul | Binary::Max | Binary::Min | Binary::NextAfter,
        )
        | Op::Compare(_)
        | Op::Dot(_)
        | Op::Conv(_) => Work::RoundsOnce,
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Scatter { combine: Some(_), .. }
        | Op::Reduce { .. }
        | Op::ArgReduce { .. }
        | Op::Cumulative { .. }
        | Op::ReduceWindow { .. }
        | Op::Sort { .. }
        | Op::TopK(_)
        | Op::SearchSorted { .. } => Work::Accumulates,
        _ => Work::Moves,
    }
}

impl<'c> Builder<'c> {
    /// Lowers an op with a narrow input, unless its plain lowering is right.
    pub fn on_narrow(&'c self, op: &Op, inputs: &[Val<'c>], results: &[Ty<'c>]) -> Option<Vals<'c>> {
        let tabulated = matches!(op, Op::Unary(_) | Op::Convert { .. } | Op::Binary(Binary::NextAfter));
        if tabulated && self.emulates(inputs[0].dtype()) {
            return Some(smallvec![self.look_up(op, inputs, results[0].dtype)]);
        }
        let work = work(op);
        let widens = |dtype: DType| match work {
            Work::Moves => false,
            Work::RoundsOnce => self.emulates(dtype),
            Work::Accumulates => self.emulates(dtype) || dtype.is_narrow_float(),
        };
        if !inputs.iter().any(|x| widens(x.dtype())) {
            return None;
        }
        let widened: Vals<'c> = inputs.iter().map(|x| x.convert(x.dtype().wide())).collect();
        let mut outputs = self.apply_all(op.clone(), &widened);
        if let Op::ReduceWindow { monoid: monoid @ (Monoid::Max | Monoid::Min), .. } = op {
            // A window of padding alone holds the wide dtype's identity, which the narrow one may lack.
            let identity = outputs[0].like(Scalar::identity(*monoid, results[0].dtype));
            outputs[0] = outputs[0].binary((*monoid).into(), identity);
        }
        Some(outputs.iter().zip(results).map(|(x, ty)| x.convert(ty.dtype)).collect())
    }

    fn table(&'c self, op: &Op, dtype: DType, fill: impl FnOnce() -> anyhow::Result<Tensor>) -> Val<'c> {
        let constant = || self.shared_constant(&fill().expect("the evaluator can fill a small table"));
        *self.tables.borrow_mut().entry((op.clone(), dtype)).or_insert_with(constant)
    }

    /// Reads the result of `op` from a table of its value on every combination of bit patterns.
    fn look_up(&'c self, op: &Op, inputs: &[Val<'c>], result: DType) -> Val<'c> {
        // As in any large constant, booleans are held as bytes.
        let held = if result == DType::Bool { DType::U8 } else { result };
        let (dtype, bits) = (inputs[0].dtype(), inputs[0].dtype().bits());
        let table = self.table(op, dtype, || {
            let count = 1usize << (bits * inputs.len());
            let digit = |place: usize| {
                let patterns: Vec<u8> =
                    (0..count).map(|i| ((i >> (bits * place)) % (1 << bits)) as u8).collect();
                Tensor::from_bytes(dtype, &[count], &patterns)
            };
            let patterns = (0..inputs.len()).rev().map(digit).collect::<anyhow::Result<Vec<_>>>()?;
            Ok(eval::op(op, &patterns, &[patterns[0].ty().with_dtype(result)], Loc::UNKNOWN)?
                .remove(0)
                .with_dtype(held))
        });
        let digits = inputs.iter().map(|x| x.retype(DType::U8).convert(DType::I64));
        let position = digits.reduce(|high, low| (high << high.like(bits as i64)) | low);
        table.pick(position.as_slice()).convert(result)
    }

    /// Converts a real dtype that the plugin has into a narrow one, rounding once.
    pub fn to_narrow(&'c self, x: Val<'c>, ty: Ty<'c>) -> Val<'c> {
        let to = ty.dtype;
        if let Some((least, greatest)) = to.integer_range() {
            let mut whole = x.convert(to.wide());
            if x.dtype().is_float() {
                whole = whole.binary(Binary::Max, whole.like(least as i64));
                whole = whole.binary(Binary::Min, whole.like(greatest as i64));
            }
            let byte = whole.convert(DType::U8);
            return (byte & byte.like((1i64 << to.bits()) - 1)).retype(to);
        }
        let single = round_to_odd(x);
        if !self.emulates(to) {
            return self.emit("stablehlo.convert", &[single], &[], ty);
        }
        let table = self.table(&Op::Convert { dtype: to, weak: false }, DType::F32, || {
            let patterns = (0..2u32 << (32 - STICKY_BITS)).map(|i| ((i >> 1) << STICKY_BITS) | (i & 1));
            let values: Vec<f32> = patterns.map(f32::from_bits).collect();
            Tensor::build(to, &[values.len()], |out| narrow::encode(to, &values, out))
        });
        let bits = single.bitcast(DType::U32);
        let sticky = (bits & bits.like((1i64 << STICKY_BITS) - 1)).convert(DType::Bool).convert(DType::U32);
        table.pick(&[(((bits >> bits.like(STICKY_BITS)) << bits.like(1)) | sticky).convert(DType::I64)])
    }
}

/// A float32 whose last bit is set if it is inexact, so that rounding it further is like rounding `x` once.
fn round_to_odd(x: Val<'_>) -> Val<'_> {
    let double = match x.dtype() {
        DType::F64 | DType::I32 | DType::U32 => x.convert(DType::F64),
        DType::I64 | DType::U64 => {
            // The same step again, for the 11 bits that a float64 may have no room for.
            let low = x.like(0x7ff);
            let odd = (x | ((x & low) + low)) & !low;
            let nearest = x.convert(DType::F64);
            let exact = nearest.unary(Unary::Abs).compare(Comparison::Lt, nearest.like((1u64 << 53) as f64));
            exact.select(nearest, odd.convert(DType::F64))
        }
        _ => return x.convert(DType::F32),
    };
    let nearest = double.convert(DType::F32);
    let back = nearest.convert(DType::F64);
    let overshot = back.unary(Unary::Abs).compare(Comparison::Gt, double.unary(Unary::Abs));
    let inexact = back.compare(Comparison::Ne, double);
    ((nearest.bitcast(DType::U32) - overshot.convert(DType::U32)) | inexact.convert(DType::U32))
        .bitcast(DType::F32)
}
