//! Identities of elementwise ops that hold for every input.

use super::rewriter::{Replaced, Rewriter};
use tenzr_ir::{Binary, Comparison, DType, Kind, Op, Scalar, Type, Unary, Value, Values};

/// Whether `x op number` is always `x`. Adding `0.0` is no identity: it turns `-0.0` into `0.0`.
/// Nor is a complex product with one, where an infinite part makes the other NaN.
fn is_right_identity(op: Binary, number: Scalar) -> bool {
    match (op, number) {
        (
            Binary::Add | Binary::Sub | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr,
            Scalar::Int(0),
        )
        | (Binary::Mul | Binary::Div, Scalar::Int(1) | Scalar::Float(1.0))
        | (Binary::And, Scalar::Bool(true))
        | (Binary::Or | Binary::Xor, Scalar::Bool(false)) => true,
        (Binary::Max, Scalar::Float(x)) => x == f64::NEG_INFINITY,
        (Binary::Min, Scalar::Float(x)) => x == f64::INFINITY,
        (Binary::Add, Scalar::Float(x)) => x == 0.0 && x.is_sign_negative(),
        (Binary::Sub, Scalar::Float(x)) => x == 0.0 && x.is_sign_positive(),
        _ => false,
    }
}

/// Whether converting to `via` and back changes no value of `dtype`.
fn round_trips(dtype: DType, via: DType) -> bool {
    match dtype.kind() {
        Kind::Bool => via.bits() >= 8 && via != DType::F8E8M0Fnu,
        Kind::Signed | Kind::Unsigned => via.is_integer() && via.bits() >= dtype.bits(),
        Kind::Float | Kind::Complex => via.kind() == dtype.kind() && via.bits() >= dtype.bits().max(32),
    }
}

impl Rewriter {
    /// An existing value that the op is equal to.
    pub fn by_identity(&self, op: &Op, inputs: &[Value], ty: &Type) -> Option<Value> {
        let x = inputs[0];
        match op {
            Op::Convert { .. } | Op::Bitcast(_) if self.ty(x).dtype == ty.dtype => Some(x),
            Op::Convert { .. } | Op::Bitcast(_) | Op::Unary(Unary::Neg | Unary::Not | Unary::Conj) => {
                let (inner, operands) = self.source(x)?;
                let undone = match (op, inner) {
                    (Op::Convert { .. }, Op::Convert { dtype, .. }) => round_trips(ty.dtype, *dtype),
                    (Op::Bitcast(_), Op::Bitcast(_)) => true,
                    // That dtype has no sign, so a negation gives NaN.
                    _ => op == inner && ty.dtype != DType::F8E8M0Fnu,
                };
                undone.then(|| operands[0]).filter(|&original| self.ty(original).dtype == ty.dtype)
            }
            Op::Unary(part @ (Unary::Real | Unary::Imag)) => match self.source(x)? {
                (Op::Binary(Binary::Complex), parts) => Some(parts[usize::from(*part == Unary::Imag)]),
                _ => None,
            },
            Op::Binary(Binary::Max | Binary::Min | Binary::And | Binary::Or) if x == inputs[1] => Some(x),
            Op::Binary(op) => {
                let neutral = |v| self.number(v).is_some_and(|number| is_right_identity(*op, number));
                let commutes = !matches!(op, Binary::Sub | Binary::Div | Binary::Shl | Binary::Shr);
                if neutral(inputs[1]) { Some(x) } else { (commutes && neutral(x)).then_some(inputs[1]) }
            }
            Op::Select if inputs[1] == inputs[2] => Some(inputs[1]),
            _ => None,
        }
    }

    /// `x` and `n`, if the op is the last of `x % n` for integers and a constant `n > 0`.
    pub fn modulo(&self, op: &Op, inputs: &[Value]) -> Option<(Value, i128)> {
        let (Op::Binary(Binary::Add), &[rest, lift]) = (op, inputs) else { return None };
        let (Op::Binary(Binary::Rem), &[x, divisor]) = self.source(rest)? else { return None };
        let (Op::Select, &[is_negative, added, zero]) = self.source(lift)? else { return None };
        let Scalar::Int(n @ 1..) = self.number(divisor)? else { return None };
        let tests_sign = self.source(is_negative)? == (&Op::Compare(Comparison::Lt), &[rest, zero][..]);
        (tests_sign && added == divisor && matches!(self.number(zero)?, Scalar::Int(0))).then_some((x, n))
    }

    /// Replaces a division by a power of two with an op that is much quicker, and as exact.
    pub fn without_division(&mut self, op: &Op, inputs: &[Value], ty: &Type) -> Replaced {
        let mask = |x: Value, n: i128| (n.count_ones() == 1).then_some((Binary::And, x, Scalar::Int(n - 1)));
        let is_natural = || self.ranges[inputs[0].index()].0 >= 0;
        let quicker = match (op, inputs.get(1).and_then(|&divisor| self.number(divisor))) {
            (Op::Binary(Binary::Rem), Some(Scalar::Int(n @ 1..))) if is_natural() => mask(inputs[0], n),
            (Op::Binary(Binary::Div), Some(Scalar::Int(n @ 1..))) if is_natural() && n.count_ones() == 1 => {
                Some((Binary::Shr, inputs[0], Scalar::Int(n.ilog2().into())))
            }
            (Op::Binary(Binary::Div), Some(Scalar::Float(n)))
                if matches!(ty.dtype, DType::F32 | DType::F64) =>
            {
                let is_power = n.to_bits() << 12 == 0 && (1e-30..1e30).contains(&n.abs());
                is_power.then_some((Binary::Mul, inputs[0], Scalar::Float(1.0 / n)))
            }
            _ => self.modulo(op, inputs).and_then(|(x, n)| mask(x, n)),
        };
        let Some((op, x, number)) = quicker.filter(|_| ty.dtype.bits() >= 8) else { return Ok(None) };
        let constant = self.full(ty, number)?;
        self.add(Op::Binary(op), &[x, constant]).map(Some)
    }

    /// Applies the op to the small arrays, and broadcasts the result, if all its inputs are broadcast alike.
    pub fn before_broadcast(&mut self, op: &Op, inputs: &[Value], ty: &Type) -> Replaced {
        let (mut small, mut common) = (Values::new(), None);
        for &input in inputs {
            let Some((Op::Broadcast { axes, .. }, &[operand])) = self.source(input) else { return Ok(None) };
            let layout = (axes, &self.ty(operand).shape);
            if !axes.is_empty() && *common.get_or_insert(layout) != layout {
                return Ok(None);
            }
            small.push(operand);
        }
        let (axes, shape) = common.map(|(axes, shape)| (axes.clone(), shape.clone())).unwrap_or_default();
        for operand in &mut small {
            if self.ty(*operand).rank() == 0 {
                *operand = self.spread(*operand, &shape);
            }
        }
        let result = self.add(op.clone(), &small)?;
        self.add(Op::Broadcast { shape: ty.shape.clone(), axes }, &[result]).map(Some)
    }
}
