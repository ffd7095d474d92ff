//! Elementwise functions of single elements. All give the bits that the slice routines do.

use std::cmp::Ordering;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self, Endianness, InstBuilder, MemFlagsData, types};
use tenzr_elementwise::{Func, Lane, routine};

use super::formula::is_formula;
use super::{Emitter, Reg};

pub fn is_float(lane: Lane) -> bool {
    matches!(lane, Lane::F32 | Lane::F64)
}

/// The 16-bit floats only move and convert, so they are integers here.
pub fn register_type(lane: Lane) -> ir::Type {
    match lane {
        Lane::F32 => types::F32,
        Lane::F64 => types::F64,
        _ => ir::Type::int_with_byte_size(lane.size() as u16).expect("nests hold no complex numbers"),
    }
}

/// The conditions that a comparison is, for floats and for signed integers.
pub fn conditions(func: Func) -> Option<(FloatCC, IntCC)> {
    Some(match func {
        Func::Eq => (FloatCC::Equal, IntCC::Equal),
        Func::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
        Func::Lt => (FloatCC::LessThan, IntCC::SignedLessThan),
        Func::Le => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
        Func::Gt => (FloatCC::GreaterThan, IntCC::SignedGreaterThan),
        Func::Ge => (FloatCC::GreaterThanOrEqual, IntCC::SignedGreaterThanOrEqual),
        _ => return None,
    })
}

impl Emitter<'_> {
    pub fn type_of(&self, value: Reg) -> ir::Type {
        self.code.func.dfg.value_type(value)
    }

    /// The same bits as another type of the same size.
    pub fn cast(&mut self, value: Reg, ty: ir::Type) -> Reg {
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        if self.type_of(value) == ty { value } else { self.code.ins().bitcast(ty, flags, value) }
    }

    /// An integer in another width.
    pub fn resize(&mut self, value: Reg, ty: ir::Type, signed: bool) -> Reg {
        match ty.bits().cmp(&self.type_of(value).bits()) {
            Ordering::Equal => value,
            Ordering::Less => self.code.ins().ireduce(ty, value),
            Ordering::Greater if signed => self.code.ins().sextend(ty, value),
            Ordering::Greater => self.code.ins().uextend(ty, value),
        }
    }

    pub fn literal(&mut self, lane: Lane, bits: u64) -> Reg {
        match lane {
            Lane::F32 => self.code.ins().f32const(f32::from_bits(bits as u32)),
            Lane::F64 => self.code.ins().f64const(f64::from_bits(bits)),
            _ => self
                .code
                .ins()
                .iconst(register_type(lane), (bits & (u64::MAX >> (64 - 8 * lane.size()))) as i64),
        }
    }

    /// Applies `func`, whose last input is of type `from` and whose result is of type `to`.
    pub fn apply(&mut self, func: Func, [from, to]: [Lane; 2], x: &[Reg]) -> Reg {
        if let Some(result) = self.instruction(func, from, x).or_else(|| self.scalar_only(func, from, x)) {
            return result;
        }
        if is_formula(func, from) {
            return self.formulas(func, from, &[[x[0], x[x.len() - 1]]])[0];
        }
        self.by_routine(func, [from, to], x)
    }

    pub fn by_routine(&mut self, func: Func, [from, to]: [Lane; 2], x: &[Reg]) -> Reg {
        let words = [x[0], x[x.len() - 1]].map(|value| {
            let bits = self.cast(value, register_type(from).as_int());
            self.resize(bits, types::I64, false)
        });
        let routine = routine(func, from).expect("a nest applies only the functions that its types take");
        let word = self.call_routine(routine, words, [from.size(), to.size()]);
        let bits = self.resize(word, register_type(to).as_int(), false);
        self.cast(bits, register_type(to))
    }

    /// The functions that are one instruction, for an element and for a vector alike.
    pub fn instruction(&mut self, func: Func, lane: Lane, x: &[Reg]) -> Option<Reg> {
        let (a, b, signed, code) = (x[0], x[x.len() - 1], lane.is_signed(), self.code.ins());
        Some(match (func, conditions(func)) {
            (_, Some((condition, _))) if is_float(lane) => code.fcmp(condition, a, b),
            (_, Some((_, condition))) => {
                code.icmp(if signed { condition } else { condition.unsigned() }, a, b)
            }
            _ if is_float(lane) => match func {
                Func::Add => code.fadd(a, b),
                Func::Sub => code.fsub(a, b),
                Func::Mul => code.fmul(a, b),
                Func::Div => code.fdiv(a, b),
                Func::Fma => code.fma(a, x[1], b),
                Func::Max => code.fmax(a, b),
                Func::Min => code.fmin(a, b),
                Func::Neg => code.fneg(a),
                Func::Abs => code.fabs(a),
                Func::Floor => code.floor(a),
                Func::Ceil => code.ceil(a),
                Func::Round => code.nearest(a),
                Func::Sqrt => code.sqrt(a),
                _ => return None,
            },
            (Func::And, _) => code.band(a, b),
            (Func::Or, _) => code.bor(a, b),
            (Func::Xor, _) => code.bxor(a, b),
            (Func::Min | Func::Mul, _) if lane == Lane::Bool => code.band(a, b),
            (Func::Max, _) if lane == Lane::Bool => code.bor(a, b),
            (Func::Add, _) => code.iadd(a, b),
            (Func::Sub, _) => code.isub(a, b),
            (Func::Mul, _) => code.imul(a, b),
            (Func::Neg, _) => code.ineg(a),
            (Func::Abs, _) if signed => code.iabs(a),
            (Func::Not, _) if lane != Lane::Bool => code.bnot(a),
            (Func::Max, _) if signed => code.smax(a, b),
            (Func::Min, _) if signed => code.smin(a, b),
            (Func::Max, _) => code.umax(a, b),
            (Func::Min, _) => code.umin(a, b),
            _ => return None,
        })
    }

    fn scalar_only(&mut self, func: Func, lane: Lane, x: &[Reg]) -> Option<Reg> {
        Some(match func {
            Func::Select => self.code.ins().select(x[0], x[1], x[2]),
            Func::Convert(to) => self.convert(lane, to, x[0])?,
            Func::IsFinite => {
                let infinity =
                    if lane == Lane::F32 { f32::INFINITY.to_bits().into() } else { f64::INFINITY.to_bits() };
                let (size, infinity) = (self.code.ins().fabs(x[0]), self.literal(lane, infinity));
                self.code.ins().fcmp(FloatCC::LessThan, size, infinity)
            }
            _ if is_float(lane) => return None,
            Func::Not => self.code.ins().icmp_imm_s(IntCC::Equal, x[0], 0),
            Func::Sign if lane.is_signed() => {
                let [least, most] = [u64::MAX, 1].map(|bits| self.literal(lane, bits));
                let above = self.code.ins().smax(x[0], least);
                self.code.ins().smin(above, most)
            }
            Func::Popcount => self.code.ins().popcnt(x[0]),
            Func::Clz => self.code.ins().clz(x[0]),
            Func::Rotate => self.code.ins().rotl(x[0], x[1]),
            Func::Div | Func::Rem => self.divide(func == Func::Rem, lane, x[0], x[1]),
            Func::Shl | Func::Shr => {
                // The machine takes the count modulo the width.
                let [zero, most] = [0, 8 * lane.size() as u64 - 1].map(|bits| self.literal(lane, bits));
                let count = self.code.ins().umin(x[1], most);
                let shifted = match func {
                    Func::Shr if lane.is_signed() => return Some(self.code.ins().sshr(x[0], count)),
                    Func::Shr => self.code.ins().ushr(x[0], count),
                    _ => self.code.ins().ishl(x[0], count),
                };
                let fits = self.code.ins().icmp(IntCC::Equal, count, x[1]);
                self.code.ins().select(fits, shifted, zero)
            }
            _ => return None,
        })
    }

    /// The machine traps on a divisor of 0, and on -1 with the least dividend.
    fn divide(&mut self, remainder: bool, lane: Lane, a: Reg, b: Reg) -> Reg {
        let ([zero, one, all], signed) =
            ([0, 1, u64::MAX].map(|bits| self.literal(lane, bits)), lane.is_signed());
        let by_zero = self.code.ins().icmp(IntCC::Equal, b, zero);
        let negates = if signed { self.code.ins().icmp(IntCC::Equal, b, all) } else { by_zero };
        let special = self.code.ins().bor(by_zero, negates);
        let divisor = self.code.ins().select(special, one, b);
        if remainder {
            let rest =
                if signed { self.code.ins().srem(a, divisor) } else { self.code.ins().urem(a, divisor) };
            return self.code.ins().select(by_zero, a, rest);
        }
        let quotient =
            if signed { self.code.ins().sdiv(a, divisor) } else { self.code.ins().udiv(a, divisor) };
        let negated = self.code.ins().ineg(a);
        let quotient = self.code.ins().select(negates, negated, quotient);
        self.code.ins().select(by_zero, all, quotient)
    }

    fn convert(&mut self, from: Lane, to: Lane, x: Reg) -> Option<Reg> {
        let target = register_type(to);
        Some(match (is_float(from), is_float(to)) {
            _ if from == to => x,
            _ if matches!((from, to), (Lane::BF16 | Lane::F16, Lane::F32)) => self.widen_float(from, x),
            _ if matches!((from, to), (Lane::F32, Lane::BF16 | Lane::F16)) => self.narrow_float(to, x),
            _ if [from, to].iter().any(|lane| matches!(lane, Lane::BF16 | Lane::F16)) => return None,
            _ if to == Lane::Bool => {
                let zero = self.literal(from, 0);
                self.instruction(Func::Ne, from, &[x, zero])?
            }
            (true, false) if to.size() < 4 => return None,
            (true, false) if to.is_signed() => self.code.ins().fcvt_to_sint_sat(target, x),
            (true, false) => self.code.ins().fcvt_to_uint_sat(target, x),
            (false, true) if from == Lane::U64 => self.code.ins().fcvt_from_uint(target, x),
            (false, true) => {
                let wide = self.resize(x, types::I64, from.is_signed());
                self.code.ins().fcvt_from_sint(target, wide)
            }
            (true, true) if to == Lane::F64 => self.code.ins().fpromote(target, x),
            (true, true) => self.code.ins().fdemote(target, x),
            (false, false) => self.resize(x, target, from.is_signed()),
        })
    }
}
