//! Vectors of 16 bytes, the widest that Cranelift has. A boolean is a mask as wide as the other elements.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{self, InstBuilder, types};
use tenzr_elementwise::{Func, Lane};

use super::formula::is_formula;
use super::scalar::{conditions, is_float, register_type};
use super::{Emitter, Reg};

pub const VECTOR_BYTES: usize = 16;

/// The type of `count` elements, as a vector if that is more than one.
pub fn vector_type(lane: Lane, count: usize) -> ir::Type {
    let mask = || ir::Type::int_with_byte_size((VECTOR_BYTES / count) as u16);
    let element = if lane == Lane::Bool && count > 1 { mask() } else { Some(register_type(lane)) };
    element.and_then(|element| element.by(count as u32)).expect("so many elements fill a vector")
}

/// Whether a function takes a vector whole, and not element by element.
pub fn has_vector_form(func: Func, lane: Lane) -> bool {
    use Func::*;
    match func {
        Select | Fma | Add | Sub | Mul | Max | Min | Neg | Abs | And | Or | Xor | Not | Floor | Ceil
        | Round => true,
        Convert(Lane::F32) => lane == Lane::I32,
        _ if conditions(func).is_some() => lane != Lane::Bool,
        _ => is_formula(func, lane),
    }
}

impl Emitter<'_> {
    /// An element as it is in a vector of `count`.
    fn widened(&mut self, value: Reg, lane: Lane, count: usize) -> Reg {
        if lane != Lane::Bool {
            return value;
        }
        let wide = self.resize(value, vector_type(lane, count).lane_type(), false);
        self.code.ins().ineg(wide)
    }

    pub fn splat(&mut self, value: Reg, lane: Lane, count: usize) -> Reg {
        if count == 1 {
            return value;
        }
        let value = self.widened(value, lane, count);
        self.code.ins().splat(vector_type(lane, count), value)
    }

    /// The vector of `count` elements that starts with `values`, and goes on with copies of the first.
    pub fn pack(&mut self, values: &[Reg], lane: Lane, count: usize) -> Reg {
        let first = self.splat(values[0], lane, count);
        (1..).zip(&values[1..]).fold(first, |vector, (i, &value): (u8, _)| {
            let value = self.widened(value, lane, count);
            self.code.ins().insertlane(vector, value, i)
        })
    }

    pub fn unpack(&mut self, vector: Reg, lane: Lane) -> Vec<Reg> {
        let count = self.type_of(vector).lane_count() as u8;
        let element = |i| {
            let value = if count == 1 { vector } else { self.code.ins().extractlane(vector, i) };
            if count == 1 || lane != Lane::Bool {
                return value;
            }
            let byte = self.resize(value, types::I8, false);
            self.code.ins().ineg(byte)
        };
        (0..count).map(element).collect()
    }

    /// As [`Emitter::apply`], for `count` elements at once.
    pub fn apply_all(&mut self, func: Func, [from, to]: [Lane; 2], x: &[Reg], count: usize) -> Reg {
        if count == 1 {
            return self.apply(func, [from, to], x);
        }
        let whole = match func {
            _ if !has_vector_form(func, from) => None,
            Func::Select => {
                let mask = self.cast(x[0], vector_type(to, count));
                Some(self.code.ins().bitselect(mask, x[1], x[2]))
            }
            Func::Max | Func::Min if is_float(from) => Some(self.extreme(func, from, [x[0], x[1]])),
            Func::Not => Some(self.code.ins().bnot(x[0])),
            Func::Convert(_) => Some(self.code.ins().fcvt_from_sint(types::F32X4, x[0])),
            _ => self.instruction(func, from, x),
        };
        if let Some(result) = whole {
            return result;
        }
        if is_float(from) && is_formula(func, from) {
            return self.formula(func, from, [x[0], x[x.len() - 1]]);
        }
        let inputs: Vec<Vec<Reg>> = x.iter().map(|&vector| self.unpack(vector, from)).collect();
        let element =
            |i: usize| self.apply(func, [from, to], &inputs.iter().map(|all| all[i]).collect::<Vec<_>>());
        let results: Vec<Reg> = (0..count).map(element).collect();
        self.pack(&results, to, count)
    }

    /// Shifts or rotates a vector by a count that is below the width of an element.
    pub fn shift(&mut self, func: Func, lane: Lane, x: Reg, count: u32) -> Reg {
        let count = i64::from(count);
        match func {
            Func::Shl => self.code.ins().ishl_imm_u(x, count),
            Func::Shr if lane.is_signed() => self.code.ins().sshr_imm_u(x, count),
            Func::Shr => self.code.ins().ushr_imm_u(x, count),
            _ => {
                let rest = self.code.ins().ushr_imm_u(x, 8 * lane.size() as i64 - count);
                let shifted = self.code.ins().ishl_imm_u(x, count);
                self.code.ins().bor(shifted, rest)
            }
        }
    }

    /// The greater or the lesser of floats, in fewer instructions than Cranelift's own.
    fn extreme(&mut self, func: Func, lane: Lane, [a, b]: [Reg; 2]) -> Reg {
        let ty = self.type_of(a);
        let mut choose = |condition, [x, y]: [Reg; 2], [yes, no]: [Reg; 2]| {
            let mask = self.code.ins().fcmp(condition, x, y);
            let mask = self.cast(mask, ty);
            self.code.ins().bitselect(mask, yes, no)
        };
        // The two orders differ only for unordered values, or for zeros of both signs.
        let [p, q] = [[a, b], [b, a]]
            .map(|[x, y]| choose(FloatCC::LessThan, [x, y], if func == Func::Max { [y, x] } else { [x, y] }));
        let both = if func == Func::Max { self.code.ins().band(p, q) } else { self.code.ins().bor(p, q) };
        let nan = self
            .literal(lane, if lane == Lane::F32 { f32::NAN.to_bits().into() } else { f64::NAN.to_bits() });
        let (nan, unordered) =
            (self.code.ins().splat(ty, nan), self.code.ins().fcmp(FloatCC::Unordered, a, b));
        let [unordered, nan, both] = [unordered, nan, both].map(|value| self.cast(value, ty.as_int()));
        let result = self.code.ins().bitselect(unordered, nan, both);
        self.cast(result, ty)
    }

    /// Folds elements or vectors pairwise, which shortens the chain of dependent instructions.
    pub fn fold(&mut self, func: Func, lane: Lane, values: &[Reg]) -> Reg {
        if let [only] = values {
            return *only;
        }
        let (left, right) = values.split_at(values.len() / 2);
        let halves = [left, right].map(|half| self.fold(func, lane, half));
        self.apply_all(func, [lane; 2], &halves, self.type_of(halves[0]).lane_count() as usize)
    }
}
