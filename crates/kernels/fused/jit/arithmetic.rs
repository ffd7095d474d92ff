//! The instructions for each function and type.

use tenzr_elementwise::{Func, Lane};

use super::opcodes::{self as op, Forms};
use super::uop::{Builder, Form, Value};

impl Builder {
    /// Applies `func` where its last input is of type `lane`.
    pub fn apply(&mut self, func: Func, inputs: &[Value], lane: Lane) -> Value {
        let (x, y) = (inputs[0], inputs[inputs.len() - 1]);
        let direct = match (func, lane) {
            (Func::Convert(to), _) => Some(self.convert(x, lane, to)),
            (Func::Gt, _) => Some(self.apply(Func::Lt, &[y, x], lane)),
            (Func::Ge, _) => Some(self.apply(Func::Le, &[y, x], lane)),
            (_, Lane::Bool) => self.boolean(func, inputs),
            (Func::Select, _) => Some(self.blend(x, inputs[1], y)),
            (Func::Fma, _) => Some(self.fma([x, inputs[1], y])),
            (_, Lane::F32 | Lane::F64) => self.real(func, x, y, lane),
            _ => self.integer(func, x, y, lane),
        };
        direct.unwrap_or_else(|| self.call(func, inputs, [lane, lane], None))
    }

    fn boolean(&mut self, func: Func, inputs: &[Value]) -> Option<Value> {
        let not = self.logic(op::MASK_NOT, &inputs[..1]);
        Some(match func {
            Func::Not => not,
            Func::And | Func::Min => self.logic(op::MASK_AND, inputs),
            Func::Or | Func::Max => self.logic(op::MASK_OR, inputs),
            Func::Xor | Func::Ne => self.logic(op::MASK_XOR, inputs),
            Func::Eq => self.logic(op::MASK_XNOR, inputs),
            Func::Lt => self.logic(op::MASK_AND, &[not, inputs[1]]),
            Func::Le => self.logic(op::MASK_OR, &[not, inputs[1]]),
            Func::Select => {
                let sides =
                    [self.logic(op::MASK_AND, &inputs[..2]), self.logic(op::MASK_AND, &[not, inputs[2]])];
                self.logic(op::MASK_OR, &sides)
            }
            _ => return None,
        })
    }

    fn comparison(&mut self, forms: Forms, func: Func, x: Value, y: Value) -> Option<Value> {
        let predicate = match func {
            Func::Eq => op::EQUAL,
            Func::Ne => op::UNEQUAL,
            Func::Lt => op::LESS,
            Func::Le => op::AT_MOST,
            _ => return None,
        };
        Some(self.compare(forms, x, y, predicate))
    }

    /// The greater or lesser of two floats, with the zeros in order. A NaN loses.
    pub fn range(&mut self, func: Func, x: Value, y: Value) -> Value {
        self.op_with(op::RANGE, &[x, y], 4 | u8::from(func == Func::Max))
    }

    fn extreme(&mut self, func: Func, x: Value, y: Value) -> Value {
        let (x, y) = if self.bits(x).is_some() { (y, x) } else { (x, y) };
        let float =
            |bits| if y.is_double() { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() };
        match self.bits(y).map(float) {
            // The plain instructions keep `x` in a tie, which is right unless `y` is the zero that should win.
            Some(bound)
                if !bound.is_nan() && (bound != 0.0 || bound.is_sign_negative() == (func == Func::Max)) =>
            {
                self.op(if func == Func::Max { op::MAX } else { op::MIN }, &[y, x])
            }
            Some(0.0) if func == Func::Max => {
                let loses = self.compare(op::COMPARE, x, y, op::AT_MOST);
                self.blend(loses, y, x)
            }
            _ => {
                let (unordered, ordered) =
                    (self.compare(op::COMPARE, x, y, op::UNORDERED), self.range(func, x, y));
                let nan = self.float(x.is_double(), f64::NAN);
                self.blend(unordered, nan, ordered)
            }
        }
    }

    fn real(&mut self, func: Func, x: Value, y: Value, lane: Lane) -> Option<Value> {
        Some(match func {
            Func::Ceil => self.op_with(op::ROUND, &[x], op::UP),
            Func::Round => self.op_with(op::ROUND, &[x], op::NEAREST),
            Func::IsFinite => self.is_finite(x),
            Func::Max | Func::Min => self.extreme(func, x, y),
            Func::Rem => {
                let (rest, hard) = self.remainder(x, y);
                let exact = self.call(func, &[x, y], [lane, lane], Some(hard));
                self.blend(hard, exact, rest)
            }
            Func::ErfInv => {
                let (near, far) = self.erf_inv_near(x);
                let exact = self.call(func, &[x], [lane, lane], Some(far));
                self.blend(far, exact, near)
            }
            Func::Sin | Func::Cos | Func::Tan => {
                let (near, far) = (self.formula(func, x, x)?, self.is_far_angle(x));
                let exact = self.call(func, &[x], [lane, lane], Some(far));
                self.blend(far, exact, near)
            }
            _ => return self.comparison(op::COMPARE, func, x, y).or_else(|| self.formula(func, x, y)),
        })
    }

    fn integer(&mut self, func: Func, x: Value, y: Value, lane: Lane) -> Option<Value> {
        let by_sign = |signed, unsigned| if lane.is_signed() { signed } else { unsigned };
        let wide = match func {
            Func::Neg => {
                let zero = self.splat(x.is_double(), 0);
                self.op(op::INT_SUB, &[zero, x])
            }
            Func::Not => self.op_bits(op::XOR, x, u64::MAX),
            Func::Abs => self.op(op::INT_ABS, &[x]),
            Func::Sign => {
                let capped = self.op_bits(op::SIGNED_MIN, x, 1);
                self.op_bits(op::SIGNED_MAX, capped, u64::MAX)
            }
            Func::Add => self.op(op::INT_ADD, &[x, y]),
            Func::Sub => self.op(op::INT_SUB, &[x, y]),
            Func::Mul => self.op(op::INT_MUL, &[x, y]),
            Func::Div | Func::Rem if lane.size() == 8 && !self.avx2 => self.divide_long(func, x, y, lane),
            Func::Div | Func::Rem => self.divide(func, x, y, lane),
            Func::Max => self.op(by_sign(op::SIGNED_MAX, op::UNSIGNED_MAX), &[x, y]),
            Func::Min => self.op(by_sign(op::SIGNED_MIN, op::UNSIGNED_MIN), &[x, y]),
            Func::And => self.op(op::AND, &[x, y]),
            Func::Or => self.op(op::OR, &[x, y]),
            Func::Xor => self.op(op::XOR, &[x, y]),
            Func::Shl => self.op(op::SHIFT_LEFT, &[x, y]),
            Func::Shr => self.op(by_sign(op::SHIFT_RIGHT_SIGNED, op::SHIFT_RIGHT), &[x, y]),
            Func::Rotate => self.op(op::ROTATE, &[x, y]),
            _ => return self.comparison(by_sign(op::SIGNED_COMPARE, op::UNSIGNED_COMPARE), func, x, y),
        };
        Some(self.decode(wide, lane))
    }

    /// Divides 64-bit integers by two estimates in doubles, each a little too small, and a last step of one. The first
    /// leaves under 2^15 times the divisor, which must be below 2^61. Larger ones take the slice routine.
    fn divide_long(&mut self, func: Func, x: Value, y: Value, lane: Lane) -> Value {
        let [mut rest, divisor] =
            [x, y].map(|n| if lane.is_signed() { self.op(op::INT_ABS, &[n]) } else { n });
        let (almost, size) =
            (self.float(true, 1.0 - 2f64.powi(-50)), self.convert(divisor, Lane::U64, Lane::F64));
        let inverse = self.op(op::DIV, &[almost, size]);
        let [first, second] = [(); 2].map(|()| {
            let size = self.convert(rest, Lane::U64, Lane::F64);
            let ratio = self.op(op::MUL, &[size, inverse]);
            let estimate = self.map(Form::Vector(op::F64_TO_U64, None), &[ratio]);
            let product = self.op(op::INT_MUL, &[estimate, divisor]);
            rest = self.op(op::INT_SUB, &[rest, product]);
            estimate
        });
        let (mut result, signs) = if func == Func::Rem {
            let less = self.op(op::INT_SUB, &[rest, divisor]);
            (self.op(op::UNSIGNED_MIN, &[rest, less]), x)
        } else {
            let (sum, fits) = (
                self.op(op::INT_ADD, &[first, second]),
                self.compare(op::UNSIGNED_COMPARE, divisor, rest, op::AT_MOST),
            );
            let more = self.op_bits(op::INT_ADD, sum, 1);
            (self.blend(fits, more, sum), self.op(op::XOR, &[x, y]))
        };
        if lane.is_signed() {
            let signs = self.op_bits(op::SHIFT_RIGHT_SIGNED, signs, 63);
            let flipped = self.op(op::XOR, &[result, signs]);
            result = self.op(op::INT_SUB, &[flipped, signs]);
        }
        if self.bits(y).is_some_and(|bits| (1..1 << 61).contains(&bits)) {
            return result;
        }
        if func == Func::Div {
            let (divides, ones) = (self.test(y, u64::MAX), self.splat(true, u64::MAX));
            result = self.blend(divides, result, ones);
        }
        let large = self.test(divisor, u64::MAX << 61);
        let exact = self.call(func, &[x, y], [lane, lane], Some(large));
        self.blend(large, exact, result)
    }

    /// Divides integers as floats, which is exact below `2^23`, or as doubles below `2^52`. Larger ones take the slice
    /// routine.
    fn divide(&mut self, func: Func, x: Value, y: Value, lane: Lane) -> Value {
        let float = if lane.size() < 4 { Lane::F32 } else { Lane::F64 };
        let (a, b) = (self.convert(x, lane, float), self.convert(y, lane, float));
        let ratio = match self.bits(y).filter(|_| lane.size() == 4) {
            // A reciprocal that is a little too great reaches each whole quotient, and lifts no other to the next.
            Some(bits) => {
                let divisor = if lane.is_signed() { f64::from(bits as i32) } else { f64::from(bits as u32) };
                let reciprocal = self.float(true, (1.0 + 2f64.powi(-40)) / divisor);
                self.op(op::MUL, &[a, reciprocal])
            }
            None => self.op(op::DIV, &[a, b]),
        };
        let mut result = if float == Lane::F32 {
            self.op(op::FLOAT_TO_SIGNED, &[ratio])
        } else if self.avx2 && lane == Lane::I32 {
            let halves = self.map(Form::Vector(op::F64_TO_I32, None), &[ratio]);
            self.pack(halves)
        } else {
            let whole = self.op(op::FLOAT_TO_SIGNED, &[ratio]);
            self.convert(whole, Lane::I64, lane)
        };
        if func == Func::Rem {
            let product = self.op(op::INT_MUL, &[result, y]);
            result = self.op(op::INT_SUB, &[x, product]);
        } else {
            let (divides, ones) = (self.test(y, u64::MAX), self.splat(y.is_double(), u64::MAX));
            result = self.blend(divides, result, ones);
        }
        if lane.size() < 8 {
            return result;
        }
        let [x_size, y_size] = [x, y].map(|n| if lane.is_signed() { self.op(op::INT_ABS, &[n]) } else { n });
        let either = self.map(Form::Vector(op::OR[1], None), &[x_size, y_size]);
        let large = self.test(either, u64::MAX << 52);
        let exact = self.call(func, &[x, y], [lane, lane], Some(large));
        self.blend(large, exact, result)
    }
}
