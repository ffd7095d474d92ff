//! Products and windows on host arrays of any dtype and strides.

mod plan;
mod recent;
mod window;

use anyhow::Result;

pub use plan::{Plan, element, nest, operand_element, out_of_memory};
pub use window::pooling;

use super::elementwise;
use tenzr_ir::{DType, Op, Tensor, Type};

/// Runs a `Dot`, `Conv` or `ReduceWindow`.
pub fn run(op: &Op, inputs: &[Tensor], result: &Type) -> Result<Tensor> {
    if result.size() == 0 {
        return Tensor::zeros(result.dtype, &result.shape);
    }
    if let Some(pooling) = pooling(op, &inputs[0].ty(), result) {
        let x = inputs[0].dense()?;
        return Tensor::build(result.dtype, &result.shape, |out| pooling.run(x.bytes(), out));
    }
    if let Op::ReduceWindow { monoid, size, window } = op {
        return window::reduce(*monoid, size, window, &inputs[0], result);
    }
    let dtype = working_dtype(result.dtype);
    let (a, b) = (convert(&inputs[0], dtype)?, convert(&inputs[1], dtype)?);
    let plan = recent::plan(op, [&a, &b], &result.shape)?;
    let mut outcome = Ok(());
    let product = Tensor::build(sum_dtype(dtype), &result.shape, |out| {
        outcome = plan.run(recent::bytes(&a), recent::bytes(&b), out, None).map(drop);
    })?;
    outcome.and_then(|()| convert(&product, result.dtype))
}

/// The dtype that the kernels take in place of this one. Wider integers agree in their low bits.
fn working_dtype(dtype: DType) -> DType {
    match operand_element(dtype) {
        Some(_) => dtype,
        None if dtype.is_float() => DType::F32,
        None => DType::I32,
    }
}

/// The dtype in which the kernels sum products of this one.
pub fn sum_dtype(dtype: DType) -> DType {
    match dtype {
        _ if dtype.bits() >= 32 => dtype,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I32,
    }
}

fn convert(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype {
        return Ok(x.clone());
    }
    elementwise::map(&Op::Convert { dtype, weak: false }, std::slice::from_ref(x), &x.ty().with_dtype(dtype))
}
