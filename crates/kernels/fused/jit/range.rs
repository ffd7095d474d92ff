//! The values that 32-bit lanes can hold, which spare small integers from being cut to their width again.

use super::opcodes as op;
use super::uop::{Builder, Form, Uid};

/// The most uops that are followed, one behind another.
const DEPTH: usize = 6;

type Range = (i64, i64);

const ANY: Range = (i32::MIN as i64, i32::MAX as i64);

impl Builder {
    /// Whether every lane, read as a signed integer, is known to lie within `low..=high`.
    pub fn lies_within(&self, id: Uid, low: i64, high: i64) -> bool {
        let range = self.bounds(id, DEPTH);
        low <= range.0 && range.1 <= high
    }

    /// The least value of a lane, if all lie among the `count` from there on.
    pub fn least_of(&self, id: Uid, count: i64) -> Option<i64> {
        let (low, high) = self.bounds(id, DEPTH);
        (high - low < count).then_some(low)
    }

    fn bounds(&self, id: Uid, depth: usize) -> Range {
        let uop = &self.uops[id];
        let code = match uop.form {
            Form::Constant(index) => {
                let words = self.pool[index].map(|word| i64::from(word as i32));
                return words.into_iter().fold((ANY.1, ANY.0), |(low, high), x| (low.min(x), high.max(x)));
            }
            Form::Load(code, _) | Form::Vector(code, None) if depth > 0 => code,
            _ => return ANY,
        };
        for (size, bits) in [8, 16].into_iter().enumerate() {
            if code == op::EXTEND_UNSIGNED[size] {
                return (0, (1 << bits) - 1);
            } else if code == op::EXTEND_SIGNED[size] {
                return (-(1 << (bits - 1)), (1 << (bits - 1)) - 1);
            }
        }
        let (Form::Vector(..), &[x, y]) = (uop.form, &uop.inputs[..]) else { return ANY };
        let [x, y] = [x, y].map(|input| self.bounds(input, depth - 1));
        let count = Some(y.0).filter(|&count| count == y.1 && (0..32).contains(&count));
        let is = |forms: op::Forms| code == forms[0];
        let range = match count {
            _ if is(op::INT_ADD) => (x.0 + y.0, x.1 + y.1),
            _ if is(op::INT_SUB) => (x.0 - y.1, x.1 - y.0),
            _ if is(op::AND) => {
                [x, y].into_iter().filter(|side| side.0 >= 0).map(|side| (0, side.1)).min().unwrap_or(ANY)
            }
            _ if (is(op::OR) || is(op::XOR)) && x.0.min(y.0) >= 0 => {
                (0, (x.1.max(y.1) as u64 + 1).next_power_of_two() as i64 - 1)
            }
            Some(count) if is(op::SHIFT_LEFT) => (x.0 << count, x.1 << count),
            Some(count) if is(op::SHIFT_RIGHT_SIGNED) || (is(op::SHIFT_RIGHT) && x.0 >= 0) => {
                (x.0 >> count, x.1 >> count)
            }
            None if is(op::SHIFT_RIGHT) && x.0 >= 0 => (0, x.1),
            _ => ANY,
        };
        if range.0 < ANY.0 || range.1 > ANY.1 { ANY } else { range }
    }
}
