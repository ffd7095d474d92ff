//! Rewrites uops for AVX2 as they are built. There a register has eight lanes, and a mask is a vector.

use super::opcodes::{self as op, Forms, Opcode};
use super::uop::{Address, Builder, Form, Section, Uid, Value};

/// Instructions that differ only in their encoding: for both widths, for 32 bits alone, and with one form.
const ALIKE: [Forms; 15] = [
    op::ADD,
    op::MUL,
    op::SUB,
    op::DIV,
    op::SQRT,
    op::MIN,
    op::MAX,
    op::ROUND,
    op::INT_ADD,
    op::INT_SUB,
    op::AND,
    op::OR,
    op::XOR,
    op::SHIFT_LEFT,
    op::SHIFT_RIGHT,
];
const ALIKE_NARROW: [Forms; 9] = [
    op::INT_MUL,
    op::INT_ABS,
    op::SIGNED_MIN,
    op::SIGNED_MAX,
    op::UNSIGNED_MIN,
    op::UNSIGNED_MAX,
    op::SHIFT_RIGHT_SIGNED,
    op::SIGNED_TO_F32,
    op::FLOAT_TO_SIGNED,
];
const ALIKE_ALONE: [Opcode; 8] = [
    op::I32_TO_I64,
    op::U32_TO_U64,
    op::I32_TO_F64,
    op::F64_TO_I32,
    op::F16_TO_F32,
    op::F32_TO_F64,
    op::F64_TO_F32,
    op::SHUFFLE_IN_QUARTERS,
];

/// Builds on single registers whose elements have 64 bits if `wide`.
pub struct Registers<'a> {
    pub b: &'a mut Builder,
    pub wide: bool,
}

impl Builder {
    /// Adds the AVX2 form of a uop.
    pub fn push_for_avx2(&mut self, section: Section, form: Form, inputs: &[Uid]) -> Uid {
        let masked = inputs.last().is_some_and(|&last| !matches!(self.uops[last].form, Form::Call(_)));
        let known = inputs.last().and_then(|&mask| self.leading_words(mask));
        match form {
            Form::Vector(op, immediate) => Registers { b: self, wide: op.wide }.vector(op, immediate, inputs),
            Form::Compare(op, predicate) => {
                Registers { b: self, wide: op.wide }.compare(op, predicate, inputs[0], inputs[1])
            }
            Form::Mask(op, _) => Registers { b: self, wide: false }.logic(op, inputs),
            Form::Overwrite(op::TERNARY, Some(table)) => {
                Registers { b: self, wide: false }.signs(table, inputs)
            }
            Form::Blend(_) if let Some(words @ (0 | 8)) = self.leading_words(inputs[0]) => {
                inputs[1 + words / 8]
            }
            // Clearing lanes takes one simple instruction.
            Form::Blend(_) if inputs[1..].contains(&self.splat(false, 0).part(0)) => {
                let keeps_yes = inputs[1] == self.splat(false, 0).part(0);
                let (op, kept) = if keeps_yes { (op::AND[0], inputs[2]) } else { (op::AND_NOT, inputs[1]) };
                self.add(section, Form::Vector(op, None), &[inputs[0], kept])
            }
            Form::Remaining => {
                let (count, lanes) =
                    (self.add(section, Form::Count, &[]), self.words(std::array::from_fn(|i| i as u32)));
                Registers { b: self, wide: false }.op(op::INT_GREATER, &[count, lanes])
            }
            Form::Load(op, address) if masked && !op::LOAD.contains(&op) => {
                let size = if op == op::EXTEND_SIGNED[0] || op == op::EXTEND_UNSIGNED[0] { 1 } else { 2 };
                let packed = self.add(section, Form::LoadRemaining(size, address), &[]);
                self.add(section, Form::Vector(op, None), &[packed])
            }
            // The other lanes may hold anything. Unlike a masked load, these can take what was just stored.
            Form::Load(op, address) if let Some(words @ (0 | 1 | 2 | 4 | 8)) = known => match words {
                0 => inputs[0],
                1 | 2 => self.add(
                    section,
                    Form::Load(Opcode { wide: false, ..op::BROADCAST[words - 1] }, address),
                    &[],
                ),
                4 => self.add(section, Form::Load(op::BROADCAST_HALF, address), &[]),
                _ => self.push_for_avx2(section, Form::Load(op, address), &[]),
            },
            Form::Store(op, address, _)
                if let (true, &[value, _], Some(words)) = (op::STORE.contains(&op), inputs, known) =>
            {
                self.store_words(section, op, address, value, words)
            }
            Form::Load(op, address) => {
                self.add(section, Form::Load(Opcode { wide: false, ..op }, address), inputs)
            }
            Form::Store(op, address, immediate) if op == op::F32_TO_F16 || op::TRUNCATE.contains(&op) => {
                let packed = self.push(Form::Narrow(op, immediate), &inputs[..1]);
                self.store_packed(
                    section,
                    address,
                    if op == op::TRUNCATE[0] { 1 } else { 2 },
                    packed,
                    inputs.len() > 1,
                )
            }
            Form::Narrow(op, _) if op::TRUNCATE.contains(&op) => {
                Registers { b: self, wide: false }.pack(if op == op::TRUNCATE[0] { 1 } else { 2 }, inputs[0])
            }
            _ => self.add(section, form, inputs),
        }
    }

    /// How many words a mask picks, if it is a constant that picks the first ones.
    fn leading_words(&self, mask: Uid) -> Option<usize> {
        let words = self.known_words(mask)?;
        let count = words.iter().take_while(|&&word| word == u32::MAX).count();
        words[count..].iter().all(|&word| word == 0).then_some(count)
    }

    /// Stores a register's first words in pieces, which is several times as fast as under a mask. The pieces are roots.
    fn store_words(
        &mut self,
        section: Section,
        op: Opcode,
        address: Address,
        value: Uid,
        words: usize,
    ) -> Uid {
        let mut last = self.splat(false, 0).part(0);
        for piece in [8, 4, 2, 1].into_iter().filter(|piece| words & piece != 0) {
            let first = words & !(2 * piece - 1);
            let source = match first {
                0..4 => value,
                _ => self.add(section, Form::Vector(op::SHUFFLE_HALVES, Some(1)), &[value, value]),
            };
            let (op, immediate) = match piece {
                8 => (op, None),
                4 => (op::EXTRACT_HALF, Some(0)),
                2 => (op::STORE_ONE[1], None),
                _ => (op::EXTRACT_WORD, Some(first as u8 % 4)),
            };
            last = self.add(section, Form::Store(op, address.further(4 * first), immediate), &[source]);
            self.roots.push(last);
        }
        last
    }

    /// Stores eight elements of `size` bytes from the low end of a register, or if `masked` those in the row.
    fn store_packed(
        &mut self,
        section: Section,
        address: Address,
        size: u8,
        packed: Uid,
        masked: bool,
    ) -> Uid {
        let store = match size {
            _ if masked => Form::StoreRemaining(size, address),
            1 => Form::Store(op::STORE_ONE[1], address, None),
            _ => Form::Store(op::EXTRACT_HALF, address, Some(0)),
        };
        self.add(section, store, &[packed])
    }
}

impl Registers<'_> {
    pub fn raw(&mut self, op: Opcode, immediate: Option<u8>, inputs: &[Uid]) -> Uid {
        let shifts = [op::SHIFT_RIGHT, op::SHIFT_RIGHT_SIGNED, op::SHIFT_LEFT];
        if let Some(kind) = shifts.iter().position(|forms| forms.contains(&op))
            && let Some(count) = self.count(inputs[1], op.wide)
        {
            let form = Form::Shift(op::SHIFT[usize::from(op.wide)], 2 + 2 * kind as u8, count);
            return self.b.add(Section::Entry, form, &inputs[..1]);
        }
        self.b.add(Section::Entry, Form::Vector(op, immediate), inputs)
    }

    /// The small number in every element of a register, if that is a constant.
    pub fn count(&self, x: Uid, wide: bool) -> Option<u8> {
        let words = self.b.known_words(x)?;
        let is_same = |(i, &word): (usize, &u32)| word == if wide && i % 2 == 1 { 0 } else { words[0] };
        words[0].try_into().ok().filter(|_| words.iter().enumerate().all(is_same))
    }

    pub fn op(&mut self, forms: Forms, inputs: &[Uid]) -> Uid {
        self.raw(forms[usize::from(self.wide)], None, inputs)
    }

    pub fn bits(&mut self, forms: Forms, x: Uid, bits: u64) -> Uid {
        let constant = self.b.splat(self.wide, bits).part(0);
        self.op(forms, &[x, constant])
    }

    pub fn float(&mut self, x: f64) -> Uid {
        self.b.float(self.wide, x).part(0)
    }

    pub fn is(&mut self, x: Uid, predicate: u8, bound: f64) -> Uid {
        let bound = self.float(bound);
        self.raw(op::COMPARE[usize::from(self.wide)], Some(predicate), &[x, bound])
    }

    pub fn blend(&mut self, mask: Uid, yes: Uid, no: Uid) -> Uid {
        self.b.add(Section::Entry, Form::Blend(op::BLEND_BY_VECTOR), &[mask, no, yes])
    }

    pub fn sign(&self) -> u64 {
        if self.wide { 1 << 63 } else { 1 << 31 }
    }

    /// A float's stored fraction bits, and its exponent's bias.
    fn format(&self) -> (u64, u64) {
        if self.wide { (52, 1023) } else { (23, 127) }
    }

    fn vector(&mut self, op: Opcode, immediate: Option<u8>, inputs: &[Uid]) -> Uid {
        let (x, y) = (inputs[0], inputs[inputs.len() - 1]);
        let extends = op::EXTEND_UNSIGNED.contains(&op);
        let alike =
            ALIKE.as_flattened().contains(&op) || extends || ALIKE_NARROW.iter().any(|forms| forms[0] == op);
        match op {
            _ if alike || ALIKE_ALONE.contains(&op) => self.raw(op, immediate, inputs),
            // Both uses want the high half first.
            op::SHUFFLE_QUARTERS => self.raw(op::SHUFFLE_HALVES, Some(1), inputs),
            op::INSERT_HALF => self.raw(op::SHUFFLE_HALVES, Some(0x20), inputs),
            _ if op::RANGE.contains(&op) => {
                let (extreme, zeros) =
                    if immediate == Some(5) { (op::MAX, op::AND) } else { (op::MIN, op::OR) };
                let both = [self.op(extreme, &[x, y]), self.op(extreme, &[y, x])];
                self.op(zeros, &both)
            }
            _ if op::SCALE.contains(&op) => self.scale(x, y),
            _ if op::MANTISSA.contains(&op) => self.split(x).0,
            _ if op::EXPONENT.contains(&op) => self.split(x).1,
            _ => self.integer(op, x, y),
        }
    }

    /// Moves the low `size` bytes of each lane side by side.
    fn pack(&mut self, size: usize, x: Uid) -> Uid {
        let source = |byte: usize| (byte % (4 * size) / size * 4 + byte % size) as u8;
        let bytes = self
            .b
            .words(std::array::from_fn(|i| u32::from_le_bytes(std::array::from_fn(|j| source(4 * i + j)))));
        let halves = self.raw(op::SHUFFLE_BYTES, None, &[x, bytes]);
        let words = self.b.words(std::array::from_fn(|i| (i / size % 2 * 4 + i % size) as u32));
        self.raw(op::PERMUTE, None, &[words, halves])
    }

    /// As [`tenzr_simd::math::Real::scale`] does it for scalars.
    fn scale(&mut self, x: Uid, n: Uid) -> Uid {
        let (fraction, bias) = self.format();
        let offset = self.float(((1 << fraction) + 2 * bias) as f64);
        let biased = self.op(op::ADD, &[n, offset]);
        let halved = self.bits(op::SHIFT_RIGHT, biased, 1);
        let [half, whole] = [halved, biased].map(|bits| self.bits(op::SHIFT_LEFT, bits, fraction));
        let (first, rest) = (self.op(op::MUL, &[x, half]), self.op(op::INT_SUB, &[whole, half]));
        self.op(op::MUL, &[first, rest])
    }

    /// As [`tenzr_simd::math::Real::split`] does it for scalars.
    fn split(&mut self, x: Uid) -> (Uid, Uid) {
        let ((fraction, bias), size) = (self.format(), self.bits(op::AND, x, self.sign() - 1));
        let whole = (1u64 << fraction) as f64;
        let [one, lift, lowest] = [1.0, whole, f64::NEG_INFINITY].map(|x| self.float(x));
        let offsets = [fraction, 0].map(|more| self.float(whole + (bias + more) as f64));
        let tiny =
            self.is(size, op::LESS, if self.wide { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() });
        let (factor, offset) = (self.blend(tiny, lift, one), self.blend(tiny, offsets[0], offsets[1]));
        let normal = self.op(op::MUL, &[size, factor]);
        let (high, low) =
            (self.bits(op::SHIFT_RIGHT, normal, fraction), self.bits(op::AND, normal, (1 << fraction) - 1));
        let raised = self.op(op::OR, &[high, lift]);
        let (exponent, finite) =
            (self.op(op::SUB, &[raised, offset]), self.is(size, op::LESS, f64::INFINITY));
        let (exponent, zero) = (self.blend(finite, exponent, size), self.is(size, op::EQUAL, 0.0));
        (self.op(op::OR, &[low, one]), self.blend(zero, lowest, exponent))
    }

    fn compare(&mut self, op: Opcode, predicate: Option<u8>, mut x: Uid, mut y: Uid) -> Uid {
        let zero = self.float(0.0);
        if op::COMPARE.contains(&op) {
            return self.raw(op, predicate, &[x, y]);
        } else if op::UNSIGNED_COMPARE.contains(&op) {
            [x, y] = [x, y].map(|side| self.bits(op::XOR, side, self.sign()));
        } else if op::TEST.contains(&op) {
            if y == self.b.splat(self.wide, self.sign()).part(0) {
                return self.op(op::INT_GREATER, &[zero, x]);
            }
            (x, y) = (self.op(op::AND, &[x, y]), zero);
        }
        let opposite = match predicate {
            Some(op::EQUAL) => return self.op(op::INT_EQUAL, &[x, y]),
            Some(op::LESS) => return self.op(op::INT_GREATER, &[y, x]),
            Some(op::AT_MOST) => self.op(op::INT_GREATER, &[x, y]),
            _ => self.op(op::INT_EQUAL, &[x, y]),
        };
        self.bits(op::XOR, opposite, u64::MAX)
    }

    fn logic(&mut self, op: Opcode, masks: &[Uid]) -> Uid {
        match op {
            op::MASK_AND => self.op(op::AND, masks),
            op::MASK_OR => self.op(op::OR, masks),
            op::MASK_XOR => self.op(op::XOR, masks),
            op::MASK_XNOR => self.op(op::INT_EQUAL, masks),
            op::MASK_NOT => self.bits(op::XOR, masks[0], u64::MAX),
            op::MASK_JOIN => self.b.truncate(Value::Double(masks[1], masks[0])).part(0),
            _ => unreachable!("{op:?} is no function of masks"),
        }
    }

    /// The two functions of `(x, y, sign bit)` that the formulas use.
    fn signs(&mut self, table: u8, inputs: &[Uid]) -> Uid {
        let source = if table == op::COPY_SIGN { self.op(op::XOR, &inputs[..2]) } else { inputs[1] };
        let change = self.op(op::AND, &[source, inputs[2]]);
        self.op(op::XOR, &[inputs[0], change])
    }
}
