//! Records the math functions as uops, by running them on symbols.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use tenzr_elementwise::{Func, formula, remainder};
use tenzr_simd::math::{self, Real};

use super::opcodes::{self as op, Forms};
use super::uop::{Builder, Form, Value};

thread_local! {
    /// The builder that symbols write to. A constant has no operand through which it could find one.
    static RECORDING: RefCell<Builder> = RefCell::default();
}

fn record<T>(work: impl FnOnce(&mut Builder) -> T) -> T {
    RECORDING.with_borrow_mut(work)
}

impl Builder {
    fn lend<T>(&mut self, work: impl FnOnce() -> T) -> T {
        record(|recording| std::mem::swap(recording, self));
        let result = work();
        record(|recording| std::mem::swap(recording, self));
        result
    }

    /// Applies `func` to floats, if it is a formula. A unary one ignores `y`.
    pub fn formula(&mut self, func: Func, x: Value, y: Value) -> Option<Value> {
        self.lend(|| match x.is_double() {
            true => formula(func, Symbol::<true>(x), Symbol(y)).map(|result| result.0),
            false => formula(func, Symbol::<false>(x), Symbol(y)).map(|result| result.0),
        })
    }

    /// The remainder of floats, and the lanes in which it is not right.
    pub fn remainder(&mut self, x: Value, y: Value) -> (Value, Value) {
        fn on<const DOUBLE: bool>(x: Value, y: Value) -> (Value, Value) {
            let (rest, exact) = remainder(Symbol::<DOUBLE>(x), Symbol(y));
            (rest.0, (!exact).0)
        }
        self.lend(|| if x.is_double() { on::<true>(x, y) } else { on::<false>(x, y) })
    }

    /// The inverse error function, and the lanes in which it is not right.
    pub fn erf_inv_near(&mut self, x: Value) -> (Value, Value) {
        fn on<const DOUBLE: bool>(x: Value) -> (Value, Value) {
            let (near, far) = math::erf_inv_near(Symbol::<DOUBLE>(x));
            (near.0, far.0)
        }
        self.lend(|| if x.is_double() { on::<true>(x) } else { on::<false>(x) })
    }

    pub fn fma(&mut self, [a, b, c]: [Value; 3]) -> Value {
        self.lend(|| match a.is_double() {
            true => Symbol::<true>(a).fma(Symbol(b), Symbol(c)).0,
            false => Symbol::<false>(a).fma(Symbol(b), Symbol(c)).0,
        })
    }

    pub fn is_far_angle(&mut self, x: Value) -> Value {
        self.lend(|| {
            if x.is_double() {
                math::is_far_angle(Symbol::<true>(x))
            } else {
                math::is_far_angle(Symbol::<false>(x))
            }
        })
        .0
    }

    pub fn is_finite(&mut self, x: Value) -> Value {
        self.lend(|| {
            if x.is_double() {
                math::is_finite(Symbol::<true>(x))
            } else {
                math::is_finite(Symbol::<false>(x))
            }
        })
        .0
    }
}

#[derive(Clone, Copy)]
struct Symbol<const DOUBLE: bool>(Value);

#[derive(Clone, Copy)]
struct Lanes(Value);

impl<const DOUBLE: bool> Symbol<DOUBLE> {
    const SIGN: u64 = if DOUBLE { 1 << 63 } else { 1 << 31 };

    fn with(self, forms: Forms, other: Self) -> Self {
        Symbol(record(|b| b.op(forms, &[self.0, other.0])))
    }

    /// Constants go second, where they can stay in memory.
    fn commuted(self, forms: Forms, other: Self) -> Self {
        if record(|b| b.bits(self.0)).is_some() { other.with(forms, self) } else { self.with(forms, other) }
    }

    /// A function of the bits of `self`, `other` and the sign bit.
    fn signed(self, other: Self, table: u8) -> Self {
        Symbol(record(|b| {
            let sign = b.splat(DOUBLE, Self::SIGN);
            b.map(Form::Overwrite(op::TERNARY, Some(table)), &[self.0, other.0, sign])
        }))
    }

    /// What `self` is the negation of, with true, or else `self` with false.
    fn unnegated(self) -> (Value, bool) {
        record(|b| {
            let sign = b.splat(DOUBLE, Self::SIGN).part(0);
            let uop = &b.uops[self.0.part(0)];
            match uop.form == Form::Vector(op::XOR[usize::from(DOUBLE)], None) && uop.inputs[1] == sign {
                true => (b.each(self.0, |b, half| b.uops[self.0.part(half)].inputs[0]), true),
                false => (self.0, false),
            }
        })
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $how:ident $forms:ident),+) => {$(
        impl<const DOUBLE: bool> $trait for Symbol<DOUBLE> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.$how(op::$forms, other)
            }
        }
    )+};
}

operators!(Add add commuted ADD, Sub sub with SUB, Mul mul commuted MUL, Div div with DIV);

impl<const DOUBLE: bool> Neg for Symbol<DOUBLE> {
    type Output = Self;

    fn neg(self) -> Self {
        Symbol(record(|b| match b.bits(self.0) {
            Some(bits) => b.splat(DOUBLE, bits ^ Self::SIGN),
            None => b.op_bits(op::XOR, self.0, Self::SIGN),
        }))
    }
}

impl BitAnd for Lanes {
    type Output = Lanes;

    fn bitand(self, other: Lanes) -> Lanes {
        Lanes(record(|b| b.logic(op::MASK_AND, &[self.0, other.0])))
    }
}

impl BitOr for Lanes {
    type Output = Lanes;

    fn bitor(self, other: Lanes) -> Lanes {
        Lanes(record(|b| b.logic(op::MASK_OR, &[self.0, other.0])))
    }
}

impl Not for Lanes {
    type Output = Lanes;

    fn not(self) -> Lanes {
        Lanes(record(|b| b.logic(op::MASK_NOT, &[self.0])))
    }
}

impl<const DOUBLE: bool> Real for Symbol<DOUBLE> {
    type Mask = Lanes;
    const DOUBLE: bool = DOUBLE;

    fn of(value: f64) -> Self {
        Symbol(record(|b| b.float(DOUBLE, value)))
    }

    fn fma(self, factor: Self, term: Self) -> Self {
        let [(a, minus_a), (b, minus_b), (c, minus_c)] = [self, factor, term].map(Self::unnegated);
        let mut op = op::FMA[usize::from(DOUBLE)];
        op.code += 2 * u8::from(minus_c) + 4 * u8::from(minus_a != minus_b);
        Symbol(record(|builder| builder.map(Form::Fma(op), &[a, b, c])))
    }

    fn abs(self) -> Self {
        Symbol(record(|b| b.op_bits(op::AND, self.0, Self::SIGN - 1)))
    }

    fn sqrt(self) -> Self {
        Symbol(record(|b| b.op(op::SQRT, &[self.0])))
    }

    fn floor(self) -> Self {
        Symbol(record(|b| b.op_with(op::ROUND, &[self.0], op::DOWN)))
    }

    fn copysign(self, sign: Self) -> Self {
        self.signed(sign, op::COPY_SIGN)
    }

    fn flip(self, sign: Self) -> Self {
        self.signed(sign, op::FLIP_SIGN)
    }

    fn bit_as_sign(self, bit: u32) -> Self {
        Symbol(record(|b| b.op_bits(op::SHIFT_LEFT, self.0, (Self::SIGN.ilog2() - bit).into())))
    }

    fn has_sign(self) -> Lanes {
        Lanes(record(|b| b.test(self.0, Self::SIGN)))
    }

    fn below(self, other: Self) -> Lanes {
        Lanes(record(|b| b.compare(op::COMPARE, self.0, other.0, op::LESS)))
    }

    fn equals(self, other: Self) -> Lanes {
        Lanes(record(|b| b.compare(op::COMPARE, self.0, other.0, op::EQUAL)))
    }

    fn select(mask: Lanes, yes: Self, no: Self) -> Self {
        Symbol(record(|b| b.blend(mask.0, yes.0, no.0)))
    }

    fn at_most(self, limit: Self) -> Self {
        limit.with(op::MIN, self)
    }

    fn at_least(self, limit: Self) -> Self {
        limit.with(op::MAX, self)
    }

    fn scale(self, n: Self) -> Self {
        self.with(op::SCALE, n)
    }

    fn split(self) -> (Self, Self) {
        // 4 asks for a positive mantissa from one to two.
        record(|b| (Symbol(b.op_with(op::MANTISSA, &[self.0], 4)), Symbol(b.op(op::EXPONENT, &[self.0]))))
    }
}
