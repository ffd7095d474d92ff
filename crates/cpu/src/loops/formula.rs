//! The math functions as vector instructions, recorded by running their formulas on symbols.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::FloatCC;
use tenzr_elementwise::{Func, Lane, formula, remainder};
use tenzr_simd::math::{self, Real};

use super::scalar::is_float;
use super::vector::{VECTOR_BYTES, vector_type};
use super::{Emitter, Reg};

/// An operation on the bits of floats. A mask is all ones or all zeros.
#[derive(Clone, Copy)]
enum Primitive {
    Input(usize),
    Bits(u64),
    Plain(Func),
    Fma,
    And,
    Or,
    Xor,
    Not,
    Compare(FloatCC),
    Select,
    ShiftLeft(u32),
    ShiftRight(u32),
    SpreadSign,
    SubtractBits,
}

thread_local! {
    /// What symbols have done, with the positions of its inputs. A constant has no operand that could lead here.
    static TAPE: RefCell<Vec<(Primitive, [usize; 3])>> = const { RefCell::new(Vec::new()) };
}

/// A position on the tape.
#[derive(Clone, Copy)]
struct Symbol<const DOUBLE: bool>(usize);

impl<const DOUBLE: bool> Symbol<DOUBLE> {
    const BITS: u32 = if DOUBLE { 64 } else { 32 };
    const FRACTION: u32 = if DOUBLE { 52 } else { 23 };
    const BIAS: f64 = if DOUBLE { 1023.0 } else { 127.0 };
    /// Whole numbers added to this appear in its low bits.
    const WHOLE: f64 = (1u64 << Self::FRACTION) as f64;

    fn record(primitive: Primitive, inputs: &[Self]) -> Self {
        let inputs = std::array::from_fn(|i| inputs.get(i).map_or(0, |input| input.0));
        TAPE.with_borrow_mut(|tape| {
            tape.push((primitive, inputs));
            Symbol(tape.len() - 1)
        })
    }

    fn bits(bits: u64) -> Self {
        Self::record(Primitive::Bits(bits), &[])
    }

    fn sign(self) -> Self {
        self & Self::bits(1 << (Self::BITS - 1))
    }

    /// Records a function. Gives its result, and a mask of the elements for which that is wrong, if there can be any.
    fn function(func: Func) -> Option<(usize, Option<usize>)> {
        let [x, y] = [0, 1].map(|i| Self::record(Primitive::Input(i), &[]));
        let (result, wrong) = match func {
            Func::Rem => {
                let (rest, exact) = remainder(x, y);
                (rest, Some(!exact))
            }
            Func::ErfInv => {
                let (near, far) = math::erf_inv_near(x);
                (near, Some(far))
            }
            Func::Sin | Func::Cos | Func::Tan => (formula(func, x, y)?, Some(math::is_far_angle(x))),
            _ => (formula(func, x, y)?, None),
        };
        Some((result.0, wrong.map(|mask| mask.0)))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $($other:ident)? => $primitive:expr),+) => {$(
        impl<const DOUBLE: bool> $trait for Symbol<DOUBLE> {
            type Output = Self;

            fn $method(self $(, $other: Self)?) -> Self {
                Self::record($primitive, &[self $(, $other)?])
            }
        }
    )+};
}

operators! {
    Add add other => Primitive::Plain(Func::Add), Sub sub other => Primitive::Plain(Func::Sub),
    Mul mul other => Primitive::Plain(Func::Mul), Div div other => Primitive::Plain(Func::Div),
    Neg neg => Primitive::Plain(Func::Neg),
    BitAnd bitand other => Primitive::And, BitOr bitor other => Primitive::Or, Not not => Primitive::Not
}

impl<const DOUBLE: bool> Real for Symbol<DOUBLE> {
    type Mask = Self;
    const DOUBLE: bool = DOUBLE;

    fn of(value: f64) -> Self {
        Self::bits(if DOUBLE { value.to_bits() } else { (value as f32).to_bits().into() })
    }
    fn fma(self, factor: Self, term: Self) -> Self {
        Self::record(Primitive::Fma, &[self, factor, term])
    }
    fn abs(self) -> Self {
        self & Self::bits((1 << (Self::BITS - 1)) - 1)
    }
    fn sqrt(self) -> Self {
        Self::record(Primitive::Plain(Func::Sqrt), &[self])
    }
    fn floor(self) -> Self {
        Self::record(Primitive::Plain(Func::Floor), &[self])
    }
    fn copysign(self, sign: Self) -> Self {
        self.abs() | sign.sign()
    }
    fn flip(self, sign: Self) -> Self {
        Self::record(Primitive::Xor, &[self, sign.sign()])
    }
    fn bit_as_sign(self, bit: u32) -> Self {
        Self::record(Primitive::ShiftLeft(Self::BITS - 1 - bit), &[self])
    }
    fn has_sign(self) -> Self {
        Self::record(Primitive::SpreadSign, &[self])
    }
    fn below(self, other: Self) -> Self {
        Self::record(Primitive::Compare(FloatCC::LessThan), &[self, other])
    }
    fn equals(self, other: Self) -> Self {
        Self::record(Primitive::Compare(FloatCC::Equal), &[self, other])
    }
    fn select(mask: Self, yes: Self, no: Self) -> Self {
        Self::record(Primitive::Select, &[mask, yes, no])
    }
    fn at_most(self, limit: Self) -> Self {
        Self::select(limit.below(self), limit, self)
    }
    fn at_least(self, limit: Self) -> Self {
        Self::select(self.below(limit), limit, self)
    }
    fn scale(self, n: Self) -> Self {
        // Two factors, each a normal number. Only the second product rounds.
        let exponent = |bits: Self| Self::record(Primitive::ShiftLeft(Self::FRACTION), &[bits]);
        let biased = n + Self::of(Self::WHOLE + 2.0 * Self::BIAS);
        let half = exponent(Self::record(Primitive::ShiftRight(1), &[biased]));
        self * half * Self::record(Primitive::SubtractBits, &[exponent(biased), half])
    }
    fn split(self) -> (Self, Self) {
        let (size, offset) = (self.abs(), Self::WHOLE + Self::BIAS);
        let tiny = size.below(Self::bits(1 << Self::FRACTION));
        let bits = size * Self::select(tiny, Self::of(Self::WHOLE), Self::of(1.0));
        let offset = Self::select(tiny, Self::of(offset + f64::from(Self::FRACTION)), Self::of(offset));
        let exponent =
            (Self::record(Primitive::ShiftRight(Self::FRACTION), &[bits]) | Self::of(Self::WHOLE)) - offset;
        let exponent = Self::select(size.below(Self::of(f64::INFINITY)), exponent, size);
        let mantissa = bits & Self::bits((1 << Self::FRACTION) - 1) | Self::of(1.0);
        (mantissa, Self::select(size.equals(Self::of(0.0)), Self::of(f64::NEG_INFINITY), exponent))
    }
}

pub fn is_formula(func: Func, lane: Lane) -> bool {
    is_float(lane) && (func == Func::Rem || formula(func, 1f32, 1f32).is_some())
}

impl Emitter<'_> {
    /// Applies a formula to each pair of elements, a vector of them at a time.
    pub fn formulas(&mut self, func: Func, lane: Lane, inputs: &[[Reg; 2]]) -> Vec<Reg> {
        if let (Func::Sin | Func::Cos, &[[angle, _]]) = (func, inputs) {
            return vec![self.angular(func, lane, angle)];
        }
        let (count, mut results) = (VECTOR_BYTES / lane.size(), Vec::new());
        for chunk in inputs.chunks(count) {
            let vectors =
                [0, 1].map(|i| self.pack(&chunk.iter().map(|pair| pair[i]).collect::<Vec<_>>(), lane, count));
            let result = self.formula(func, lane, vectors);
            results.extend(&self.unpack(result, lane)[..chunk.len()]);
        }
        results
    }

    /// Applies a formula to vectors. A unary one ignores the second.
    pub fn formula(&mut self, func: Func, lane: Lane, inputs: [Reg; 2]) -> Reg {
        let (result, wrong) = self.replay(func, lane, inputs, false);
        let Some(wrong) = wrong else { return result };
        let variable = self.code.declare_var(self.type_of(result));
        self.code.def_var(variable, result);
        let any = self.code.ins().vany_true(wrong);
        self.when(any, true, |e| {
            let exact = e.vector_by_routine(func, lane, inputs);
            e.code.def_var(variable, exact);
        });
        self.code.use_var(variable)
    }

    /// A sine or a cosine with the same bits, whose chain of instructions is half as long for a small angle.
    fn angular(&mut self, func: Func, lane: Lane, angle: Reg) -> Reg {
        const SMALL: f32 = 0.78;
        let bound = self.literal(
            lane,
            if lane == Lane::F32 { SMALL.to_bits().into() } else { f64::from(SMALL).to_bits() },
        );
        let size = self.code.ins().fabs(angle);
        let is_small = self.code.ins().fcmp(FloatCC::LessThan, size, bound);
        let ([small, large, end], ty) =
            (std::array::from_fn(|_| self.code.create_block()), self.type_of(angle));
        let (result, inputs) =
            (self.code.append_block_param(end, ty), [self.splat(angle, lane, VECTOR_BYTES / lane.size()); 2]);
        self.code.ins().brif(is_small, small, &[], large, &[]);
        for block in [small, large] {
            self.enter(block);
            let vector = if block == small {
                self.replay(func, lane, inputs, true).0
            } else {
                self.formula(func, lane, inputs)
            };
            let element = self.code.ins().extractlane(vector, 0);
            self.code.ins().jump(end, &[element.into()]);
        }
        self.enter(end);
        result
    }

    /// Emits a formula, and gives its result and any mask of the elements for which that is wrong. With `reduced`,
    /// the input is an angle within half a right angle of zero.
    fn replay(&mut self, func: Func, lane: Lane, inputs: [Reg; 2], reduced: bool) -> (Reg, Option<Reg>) {
        let recorded =
            if lane == Lane::F64 { Symbol::<true>::function(func) } else { Symbol::<false>::function(func) };
        let ((result, wrong), count) =
            (recorded.expect("the function is a formula"), VECTOR_BYTES / lane.size());
        let (floats, mut values) = (vector_type(lane, count), Vec::<Reg>::new());
        // The first multiplication counts right angles by rounding into its addend, which it then leaves as it is.
        let (mut counts_turns, mut zero) = (reduced, None);
        for (primitive, positions) in TAPE.take() {
            let [a, b, c] = positions.map(|position| values.get(position).copied().unwrap_or(inputs[0]));
            let value = match primitive {
                Primitive::Fma if std::mem::take(&mut counts_turns) => c,
                Primitive::Fma if Some(a) == zero => c,
                Primitive::Plain(Func::Sub) if reduced && zero.is_none() => {
                    *zero.insert(self.code.ins().fsub(a, b))
                }
                Primitive::Input(i) => inputs[i],
                Primitive::Bits(bits) => {
                    let bytes = bits.to_le_bytes()[..lane.size()].repeat(count);
                    let constant = self.code.func.dfg.constants.insert(bytes.into());
                    self.code.ins().vconst(floats, constant)
                }
                Primitive::Plain(func @ (Func::Neg | Func::Sqrt | Func::Floor)) => {
                    self.apply_all(func, [lane; 2], &[a], count)
                }
                Primitive::Plain(func) => self.apply_all(func, [lane; 2], &[a, b], count),
                Primitive::Fma => self.code.ins().fma(a, b, c),
                Primitive::And => self.code.ins().band(a, b),
                Primitive::Or => self.code.ins().bor(a, b),
                Primitive::Xor => self.code.ins().bxor(a, b),
                Primitive::Not => self.code.ins().bnot(a),
                Primitive::Compare(condition) => self.code.ins().fcmp(condition, a, b),
                Primitive::Select => self.code.ins().bitselect(a, b, c),
                _ => {
                    let [a, b] = [a, b].map(|value| self.cast(value, floats.as_int()));
                    match primitive {
                        Primitive::ShiftLeft(bits) => self.code.ins().ishl_imm_u(a, i64::from(bits)),
                        Primitive::ShiftRight(bits) => self.code.ins().ushr_imm_u(a, i64::from(bits)),
                        Primitive::SpreadSign => {
                            self.code.ins().sshr_imm_u(a, i64::from(floats.lane_bits() - 1))
                        }
                        _ => self.code.ins().isub(a, b),
                    }
                }
            };
            values.push(self.cast(value, floats));
        }
        (values[result], wrong.map(|wrong| self.cast(values[wrong], floats.as_int())))
    }
}
