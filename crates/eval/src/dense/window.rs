//! Reductions over sliding windows.

use std::ops::Range;

use anyhow::Result;
use tenzr_dense::Pooling;

use super::convert;
use super::plan::{element, slides};
use crate::elementwise;
use tenzr_ir::{DType, Loc, Monoid, Op, Pad, Scalar, Shape, Tensor, Type, Window, infer};

/// The vector kernel for windows over a dense array, if it takes them.
pub fn pooling(op: &Op, input: &Type, result: &Type) -> Option<Pooling> {
    let Op::ReduceWindow { monoid, size, window } = op else { return None };
    Pooling::new(element(input.dtype)?, *monoid, [&input.shape, size, &result.shape], &slides(window))
}

/// Joins the taps as a tree, since a running sum loses digits as it outgrows its terms.
fn in_halves(
    taps: Range<usize>,
    tap: &dyn Fn(usize) -> Tensor,
    join: &dyn Fn(Tensor, Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if taps.len() <= 1 {
        return Ok(tap(taps.start));
    }
    let middle = taps.start.midpoint(taps.end + 1);
    join(in_halves(taps.start..middle, tap, join)?, in_halves(middle..taps.end, tap, join)?)
}

/// Takes any dtype and any window, with one elementwise op per tap.
pub fn reduce(monoid: Monoid, size: &[usize], window: &Window, x: &Tensor, result: &Type) -> Result<Tensor> {
    let identity = Tensor::scalar(x.dtype(), Scalar::identity(monoid, x.dtype()));
    let interior = window.base_dilation.iter().map(|step| step - 1).collect();
    let pad = Op::Pad(Box::new(Pad { edges: window.padding.clone(), interior }));
    let padded = infer(&pad, &[&x.ty(), &identity.ty()])?;
    let padded = crate::op(&pad, &[x.clone(), identity], &padded, Loc::default())?.remove(0);
    let narrow = x.dtype().is_float() && x.dtype().bits() < 32;
    let mut x = convert(&padded, if narrow { DType::F32 } else { x.dtype() })?;
    // A box of taps is reduced one axis at a time, which costs the sum of its sides and not their product.
    for (axis, &taps) in size.iter().enumerate() {
        let (mut shape, mut strides) =
            (Shape::from_slice(x.shape()), tenzr_ir::Strides::from_slice(x.strides()));
        let spacing = strides[axis].wrapping_mul(window.window_dilation[axis] as isize);
        shape[axis] = result.shape[axis];
        strides[axis] *= if shape[axis] > 1 { window.strides[axis] as isize } else { 1 };
        let tap = |tap: usize| x.view(shape.clone(), strides.clone(), tap as isize * spacing);
        let (combine, ty) = (Op::Binary(monoid.into()), Type::new(x.dtype(), &shape));
        let join = |a, b| elementwise::map(&combine, &[a, b], &ty);
        x = match monoid {
            Monoid::Sum => in_halves(0..taps, &tap, &join)?,
            _ => (1..taps).try_fold(tap(0), |total, i| join(total, tap(i)))?,
        };
    }
    convert(&x, result.dtype)?.dense()
}
