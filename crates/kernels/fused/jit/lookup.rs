//! Loads each lane from a position of its own.

use tenzr_elementwise::Lane;

use super::convert::Access;
use super::opcodes as op;
use super::uop::{Address, Builder, Form, Section, Uid, Value};

impl Builder {
    /// Every lane is clamped, so those past the row's end need no mask.
    pub fn lookup(&mut self, port: usize, positions: Value, from: Lane, last: u32, lane: Lane) -> Value {
        if lane.size() == 4 && !positions.is_double() && (last as usize) < 2 * self.lanes() {
            let is_inside = self.lies_within(positions.part(0), 0, last.into());
            let positions = if is_inside { positions } else { self.clamped_words(positions, last) };
            return self.in_registers(port, positions, last, lane);
        }
        if self.avx2 {
            let positions = self.clamped_words(positions, last);
            return self.one_by_one(port, positions, lane);
        }
        let raised = self.op_bits(op::SIGNED_MAX, positions, 0);
        let clamped = self.op_bits(op::SIGNED_MIN, raised, last.into());
        let positions = self.convert(clamped, from, if lane.size() == 8 { Lane::I64 } else { Lane::I32 });
        self.map(Form::Gather(op::GATHER[lane.size() / 8], port), &[positions])
    }

    /// Permutes a table that fits two registers, such as a codebook.
    fn in_registers(&mut self, port: usize, positions: Value, last: u32, lane: Lane) -> Value {
        let (lanes, numbers) =
            (self.lanes() as u32, Value::Single(self.words(std::array::from_fn(|i| i as u32))));
        let pick = |b: &mut Builder, first: u32| {
            let bound = b.splat(false, (last + 1 - first).into());
            let mask =
                (last + 1 - first < lanes).then(|| b.compare(op::SIGNED_COMPARE, numbers, bound, op::LESS));
            let address = Address::Port { port, scale: 0, offset: 4 * first as i32 };
            let table = b.load(Access { section: Section::Entry, address, mask }, lane, None);
            Value::Single(b.add(
                Section::Entry,
                Form::Vector(op::PERMUTE, None),
                &[positions.part(0), table.part(0)],
            ))
        };
        let low = pick(self, 0);
        if last < lanes {
            return low;
        }
        let (high, edge) = (pick(self, lanes), self.splat(false, (lanes - 1).into()));
        let is_high = self.compare(op::SIGNED_COMPARE, edge, positions, op::LESS);
        self.blend(is_high, high, low)
    }

    /// Signed positions, clamped to `0..=last`, in 32 bits. AVX2 has no extremes of 64 bits.
    fn clamped_words(&mut self, positions: Value, last: u32) -> Value {
        let Value::Double(first, second) = positions else {
            let raised = self.op_bits(op::SIGNED_MAX, positions, 0);
            return self.op_bits(op::SIGNED_MIN, raised, last.into());
        };
        let [low, high] = [0x88, 0xdd].map(|words| {
            Value::Single(self.add(
                Section::Entry,
                Form::Vector(op::SHUFFLE_TWO, Some(words)),
                &[first, second],
            ))
        });
        let zero = self.splat(false, 0);
        let [large, negative] =
            [[zero, high], [high, zero]].map(|[a, b]| self.compare(op::SIGNED_COMPARE, a, b, op::LESS));
        let saturated = self.op(op::OR, &[low, large]);
        let capped = self.op_bits(op::UNSIGNED_MIN, saturated, last.into());
        let mixed = self.blend(negative, zero, capped);
        Value::Single(self.add(
            Section::Entry,
            Form::Vector(op::PERMUTE_QUARTERS, Some(0xd8)),
            &[mixed.part(0)],
        ))
    }

    /// Loads and blends elements singly. AVX2's own gather is microcode on many processors, and takes twice as long.
    fn one_by_one(&mut self, port: usize, positions: Value, lane: Lane) -> Value {
        let (area, words) = (self.reserve(64), lane.size() / 4);
        let access = Access { section: Section::Entry, address: Address::Frame(area), mask: None };
        let [stored, _] = self.store(access, Lane::I32, positions);
        self.each(Value::of_width(lane), |b, half| {
            let element = |b: &mut Builder, i: usize| {
                let form = Form::Element(op::BROADCAST[words - 1], port, area + 4 * (4 * half + i));
                b.add(Section::Entry, form, &[stored])
            };
            let first = element(b, 0);
            (1..8 / words).fold(first, |vector: Uid, i| {
                let (next, bits) = (element(b, i), (2 * words as u8 - 1) << (i * words));
                b.add(Section::Entry, Form::Vector(op::BLEND_BY_BITS, Some(bits)), &[vector, next])
            })
        })
    }
}
