//! Elementwise primitives and reductions on host arrays of any dtype and strides.

mod reduce;
pub mod table;
mod widen;
mod zip;

use anyhow::Result;
use smallvec::SmallVec;
use tenzr_elementwise::{Func, Lane, routine, select};

pub use reduce::reduce;
use table::{func, lane};
use widen::{narrow, widen};
use zip::zip;

use tenzr_ir::{DType, Op, Scalar, Tensor, Type};

/// Runs a `Unary`, `Binary`, `Compare`, `Select`, `Fma` or `Convert`.
pub fn map(op: &Op, inputs: &[Tensor], result: &Type) -> Result<Tensor> {
    let dtype = inputs[inputs.len() - 1].dtype();
    match (op, func(op)) {
        (Op::Select, _) => zip(inputs, dtype, &select(dtype.size())),
        (Op::Convert { dtype, .. }, _) => convert(&inputs[0], *dtype),
        (_, Some(func)) if dtype.wide() == dtype => apply(func, inputs, result.dtype),
        (_, Some(Func::NextAfter)) => widen::next_after(inputs),
        (_, Some(func @ (Func::Popcount | Func::Clz))) => widen::count_bits(func == Func::Clz, inputs),
        (_, Some(func)) => {
            let inputs = inputs.iter().map(widen).collect::<Result<SmallVec<[Tensor; 2]>>>()?;
            narrow(apply(func, &inputs, result.dtype.wide())?, result.dtype)
        }
        (_, None) => fail!(Type, "{} is not elementwise", op.name()),
    }
}

fn apply(func: Func, inputs: &[Tensor], result: DType) -> Result<Tensor> {
    let dtype = inputs[0].dtype();
    match lane(dtype).and_then(|lane| routine(func, lane)) {
        Some(routine) => zip(inputs, result, &routine),
        None => fail!(Type, "{func:?} cannot take {dtype}"),
    }
}

fn convert(x: &Tensor, to: DType) -> Result<Tensor> {
    let from = x.dtype();
    let direct = |from, to| routine(Func::Convert(lane(to)?), lane(from)?);
    let inputs = std::slice::from_ref(x);
    if from == to {
        Ok(x.clone())
    } else if let Some(routine) = direct(from, to) {
        zip(inputs, to, &routine)
    } else if from.wide() != from {
        convert(&widen(x)?, to)
    } else if to.is_narrow_float() && (from == DType::F32 || from.bits() <= 16) {
        narrow(convert(x, DType::F32)?, to)
    } else if matches!(lane(from), Some(Lane::C64 | Lane::C128)) && to.is_float() {
        convert(&apply(Func::Real, inputs, from.real())?, to)
    } else {
        zip(inputs, to, &|inputs, out| {
            for (x, y) in inputs[0].chunks_exact(from.size()).zip(out.chunks_exact_mut(to.size())) {
                Scalar::read(from, x).write(to, y);
            }
        })
    }
}
