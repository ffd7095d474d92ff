//! The instructions on integers that AVX2 lacks, mostly those on 64 bits, from the ones that it has.

use super::avx2::Registers;
use super::opcodes::{self as op, Opcode};
use super::uop::Uid;

/// The bits of `2^52` and of `2^84`. With an integer in its low word, each gains that times 1 or times `2^32`.
const LOW_UNIT: u64 = 0x433 << 52;
const HIGH_UNIT: u64 = 0x453 << 52;

impl Registers<'_> {
    /// A unary instruction has `x` for `y`.
    pub fn integer(&mut self, op: Opcode, x: Uid, y: Uid) -> Uid {
        let extremes = [op::SIGNED_MAX, op::SIGNED_MIN, op::UNSIGNED_MAX, op::UNSIGNED_MIN];
        if let Some(kind) = extremes.iter().position(|forms| forms[1] == op) {
            let sides =
                [x, y].map(|side| if kind < 2 { side } else { self.bits(op::XOR, side, self.sign()) });
            let greater = self.op(op::INT_GREATER, &sides);
            return if kind % 2 == 0 { self.blend(greater, x, y) } else { self.blend(greater, y, x) };
        }
        match op {
            _ if op == op::ROTATE[0]
                && let Some(count @ (8 | 16 | 24)) = self.count(y, false) =>
            {
                let word = 0x0302_0100u32.rotate_left(count.into());
                let bytes = self.b.words(std::array::from_fn(|i| word + i as u32 % 4 * 0x0404_0404));
                self.raw(op::SHUFFLE_BYTES, None, &[x, bytes])
            }
            _ if op == op::ROTATE[0] => {
                let width = self.b.splat(false, 32).part(0);
                let rest = match self.count(y, false) {
                    Some(count @ ..=32) => self.b.splat(false, (32 - count).into()).part(0),
                    _ => self.op(op::INT_SUB, &[width, y]),
                };
                let parts = [self.op(op::SHIFT_LEFT, &[x, y]), self.op(op::SHIFT_RIGHT, &[x, rest])];
                self.op(op::OR, &parts)
            }
            _ if op == op::INT_ABS[1] => self.negated_by(x, x),
            _ if op == op::SHIFT_RIGHT_SIGNED[1] => {
                let negative = self.is_negative(x);
                let flipped = self.op(op::XOR, &[x, negative]);
                let shifted = self.op(op::SHIFT_RIGHT, &[flipped, y]);
                self.op(op::XOR, &[shifted, negative])
            }
            _ if op == op::INT_MUL[1] => {
                let [x_high, y_high] = [x, y].map(|side| self.bits(op::SHIFT_RIGHT, side, 32));
                let [low, first, second] =
                    [[x, y], [x_high, y], [x, y_high]].map(|sides| self.raw(op::MUL_LOW_WORDS, None, &sides));
                let cross = self.op(op::INT_ADD, &[first, second]);
                let high = self.bits(op::SHIFT_LEFT, cross, 32);
                self.op(op::INT_ADD, &[low, high])
            }
            op::I64_TO_F64 => self.double_of(x, true),
            op::U64_TO_F64 => self.double_of(x, false),
            _ if op == op::UNSIGNED_TO_F32[0] => {
                let halves = [self.bits(op::SHIFT_RIGHT, x, 16), self.bits(op::AND, x, 0xffff)];
                let [high, low] = halves.map(|half| self.op(op::SIGNED_TO_F32, &[half]));
                let scaled = self.bits(op::MUL, high, 65536f32.to_bits().into());
                self.op(op::ADD, &[scaled, low])
            }
            _ if op == op::SIGNED_TO_F32[1] => self.single_of(x, true),
            _ if op == op::UNSIGNED_TO_F32[1] => self.single_of(x, false),
            _ if op == op::FLOAT_TO_SIGNED[1] => self.whole_part(x),
            _ => unreachable!("{op:?} has no form for AVX2"),
        }
    }

    fn is_negative(&mut self, x: Uid) -> Uid {
        let zero = self.float(0.0);
        self.op(op::INT_GREATER, &[zero, x])
    }

    /// `x`, negated where `sign` has its top bit.
    fn negated_by(&mut self, x: Uid, sign: Uid) -> Uid {
        let negative = self.is_negative(sign);
        let flipped = self.op(op::XOR, &[x, negative]);
        self.op(op::INT_SUB, &[flipped, negative])
    }

    /// Each word becomes a double exactly, so that only their sum rounds.
    fn double_of(&mut self, x: Uid, signed: bool) -> Uid {
        let bias = u64::from(signed) << 31;
        let (top, unit) = (self.bits(op::SHIFT_RIGHT, x, 32), self.b.splat(true, LOW_UNIT).part(0));
        let high = self.bits(op::XOR, top, HIGH_UNIT | bias);
        let low = self.raw(op::BLEND_BY_BITS, Some(0xaa), &[x, unit]);
        let exact = self.bits(op::SUB, high, HIGH_UNIT | bias | 1 << 20);
        self.op(op::ADD, &[exact, low])
    }

    /// Going through a double would round twice, so the bits that one cannot hold first become one sticky bit.
    fn single_of(&mut self, x: Uid, signed: bool) -> Uid {
        let low = self.bits(op::AND, x, 0x7ff);
        let carried = self.bits(op::INT_ADD, low, 0x7ff);
        let marked = self.op(op::OR, &[x, carried]);
        let sticky = self.bits(op::AND, marked, !0x7ff);
        let size = if signed { self.negated_by(x, x) } else { x };
        let top = self.bits(op::SHIFT_RIGHT, size, 53);
        let small = self.bits(op::INT_EQUAL, top, 0);
        let exact = self.blend(small, x, sticky);
        let double = self.double_of(exact, signed);
        self.raw(op::F64_TO_F32, None, &[double])
    }

    /// Rounds doubles toward zero. As with the instruction, what is out of range gives the least integer.
    fn whole_part(&mut self, x: Uid) -> Uid {
        let (size, fraction) = (self.bits(op::AND, x, self.sign() - 1), self.bits(op::AND, x, (1 << 52) - 1));
        let (exponent, digits) = (self.bits(op::SHIFT_RIGHT, size, 52), self.bits(op::OR, fraction, 1 << 52));
        let point = self.b.splat(true, LOW_UNIT >> 52).part(0);
        // A negative count is a huge one, which shifts everything out.
        let [up, down] = [[exponent, point], [point, exponent]].map(|sides| self.op(op::INT_SUB, &sides));
        let parts = [self.op(op::SHIFT_LEFT, &[digits, up]), self.op(op::SHIFT_RIGHT, &[digits, down])];
        let magnitude = self.op(op::OR, &parts);
        let (whole, fits) = (self.negated_by(magnitude, x), self.is(size, op::LESS, self.sign() as f64));
        let least = self.b.splat(true, self.sign()).part(0);
        self.blend(fits, whole, least)
    }
}
