//! Simplifies ops by the bounds on their integers and booleans.

use smallvec::SmallVec;

use super::rewriter::{Replaced, Rewriter};
use tenzr_ir::range::{self, Range};
use tenzr_ir::*;

impl Rewriter {
    /// The bounds of one result of an op.
    pub fn range(&self, op: &Op, inputs: &[Value], result: usize, ty: &Type) -> Range {
        // A loop may have thousands of inputs and as many results.
        if ty.dtype.is_inexact() || !op.regions().is_empty() {
            return range::whole(ty.dtype);
        }
        if let Some((_, n)) = self.modulo(op, inputs) {
            return (0, n - 1);
        }
        let types: SmallVec<[&Type; 4]> = inputs.iter().map(|&value| self.ty(value)).collect();
        range::of_result(op, result, ty.dtype, &types, |i| self.ranges[inputs[i].index()])
    }

    /// What an elementwise op is equal to, given its inputs' bounds.
    pub fn by_range(&mut self, op: &Op, inputs: &[Value], ty: &Type) -> Replaced {
        let of = |i: usize| self.ranges[inputs[i].index()];
        let chosen = match op {
            Op::Select if of(0).0 == of(0).1 => inputs[2 - of(0).0 as usize],
            _ if ty.dtype.is_inexact() => return Ok(None),
            Op::Binary(op @ (Binary::Max | Binary::Min)) if of(0).1 <= of(1).0 => {
                inputs[usize::from(*op == Binary::Max)]
            }
            Op::Binary(op @ (Binary::Max | Binary::Min)) if of(1).1 <= of(0).0 => {
                inputs[usize::from(*op == Binary::Min)]
            }
            _ => match self.range(op, inputs, 0, ty) {
                (low, high) if low == high => self.full(ty, Scalar::Int(low))?,
                _ => return Ok(None),
            },
        };
        Ok(Some(chosen))
    }
}
