//! Moves elements between memory and registers, and between types.
//!
//! In registers, small integers are extended to 32 bits, and 16-bit floats are the `F32` of the same value.

use tenzr_elementwise::{Func, Lane, routine};

use super::opcodes::{self as op, Opcode};
use super::uop::{Address, Builder, Form, Section, Uid, Value};
use super::{Callee, OPERAND};

/// A vector's place in memory.
#[derive(Clone, Copy)]
pub struct Access {
    pub section: Section,
    pub address: Address,
    /// The lanes that may be touched, if not all.
    pub mask: Option<Value>,
}

impl Builder {
    /// The address of a vector's low or high register.
    pub fn half(&self, address: Address, half: usize) -> Address {
        address.further(4 * self.lanes() * half)
    }

    pub fn constant(&mut self, bits: u64, lane: Lane) -> Value {
        let spare = 64 - 8 * lane.size();
        let bits = if lane.is_signed() { ((bits << spare) as i64 >> spare) as u64 } else { bits };
        let value = self.splat(lane.size() == 8, bits);
        if lane.is_integer() { value } else { self.decode(value, lane) }
    }

    /// Turns the bits of elements, each in the low end of its lane, into their form in registers.
    pub fn decode(&mut self, bits: Value, lane: Lane) -> Value {
        let spare = 32 - 8 * lane.size().min(4) as u64;
        match lane {
            Lane::Bool => self.test(bits, 0xff),
            Lane::U8 | Lane::U16 if self.lies_within(bits.part(0), 0, (u32::MAX >> spare).into()) => bits,
            Lane::I8 | Lane::I16
                if self.lies_within(bits.part(0), (i32::MIN >> spare).into(), (i32::MAX >> spare).into()) =>
            {
                bits
            }
            Lane::U8 | Lane::U16 => self.op_bits(op::AND, bits, u64::from(u32::MAX >> spare)),
            Lane::I8 | Lane::I16 => {
                let top = self.op_bits(op::SHIFT_LEFT, bits, spare);
                self.op_bits(op::SHIFT_RIGHT_SIGNED, top, spare)
            }
            Lane::BF16 => self.op_bits(op::SHIFT_LEFT, bits, spare),
            Lane::F16 => {
                let packed = self.map(Form::Narrow(op::TRUNCATE[1], None), &[bits]);
                self.map(Form::Vector(op::F16_TO_F32, None), &[packed])
            }
            _ => bits,
        }
    }

    /// The inverse of [`Builder::decode`].
    pub fn encode(&mut self, x: Value, lane: Lane) -> Value {
        match lane {
            Lane::Bool => {
                let (one, zero) = (self.splat(false, 1), self.splat(false, 0));
                self.blend(x, one, zero)
            }
            Lane::BF16 => self.op_bits(op::SHIFT_RIGHT, x, 16),
            Lane::F16 => {
                let packed = self.map(Form::Narrow(op::F32_TO_F16, Some(0)), &[x]);
                self.map(Form::Vector(op::EXTEND_UNSIGNED[1], None), &[packed])
            }
            _ => x,
        }
    }

    /// Loads consecutive elements, after the effect `after` if there is one.
    pub fn load(
        &mut self,
        Access { section, address, mask }: Access,
        lane: Lane,
        after: Option<Uid>,
    ) -> Value {
        let op = match (lane, lane.size()) {
            (Lane::F16, _) => op::F16_TO_F32,
            (_, size @ (1 | 2)) => {
                (if lane.is_signed() { op::EXTEND_SIGNED } else { op::EXTEND_UNSIGNED })[size - 1]
            }
            (_, size) => op::LOAD[size / 8],
        };
        let loaded = self.each(Value::of_width(lane), |b, half| {
            let input = mask.map(|mask| b.mask_part(mask, Value::of_width(lane), half)).or(after);
            b.push_in(section, Form::Load(op, b.half(address, half)), input.as_slice())
        });
        if matches!(lane, Lane::Bool | Lane::BF16) { self.decode(loaded, lane) } else { loaded }
    }

    /// Loads one element into every lane.
    pub fn broadcast(&mut self, section: Section, address: Address, lane: Lane) -> Value {
        let op = if lane.size() < 4 {
            op::BROADCAST_SMALL[lane.size() - 1]
        } else {
            op::BROADCAST[lane.size() / 8]
        };
        let bits = self.each(Value::of_width(lane), |b, _| b.push_in(section, Form::Load(op, address), &[]));
        // Every half-word holds the element, so they are side by side already.
        if lane == Lane::F16 {
            self.map(Form::Vector(op::F16_TO_F32, None), &[bits])
        } else {
            self.decode(bits, lane)
        }
    }

    /// Stores consecutive elements, and returns the effects.
    pub fn store(&mut self, Access { section, address, mask }: Access, lane: Lane, x: Value) -> [Uid; 2] {
        let (op, immediate, x) = match (lane, lane.size()) {
            (Lane::F16, _) => (op::F32_TO_F16, Some(0), x),
            (_, size @ (1 | 2)) => (op::TRUNCATE[size - 1], None, self.encode(x, lane)),
            (_, size) => (op::STORE[size / 8], None, x),
        };
        let effects = self.each(x, |b, half| {
            let inputs = [Some(x.part(half)), mask.map(|mask| b.mask_part(mask, x, half))];
            let inputs: Vec<Uid> = inputs.into_iter().flatten().collect();
            b.push_in(section, Form::Store(op, b.half(address, half), immediate), &inputs)
        });
        [effects.part(0), effects.part(1)]
    }

    /// Applies the slice routine for `func`. With a `guard`, the result is valid only if that has a lane set.
    pub fn call(
        &mut self,
        func: Func,
        inputs: &[Value],
        [from, to]: [Lane; 2],
        guard: Option<Value>,
    ) -> Value {
        let area = self.reserve(3 * OPERAND);
        let routine = routine(func, from).expect("the function takes this type");
        self.callees.push(Callee { routine, bytes: [from, to].map(|lane| lane.size() * self.lanes()), area });
        let operand = |i: usize| Access {
            section: Section::Entry,
            address: Address::Frame(area + i * OPERAND),
            mask: None,
        };
        let stores = inputs.iter().enumerate().flat_map(|(i, &x)| self.store(operand(i), from, x));
        let before: Vec<Uid> = stores.chain(guard.map(|guard| guard.part(0))).collect();
        let call = self.push(Form::Call(self.callees.len() - 1), &before);
        self.load(operand(2), to, Some(call))
    }

    /// Applies a conversion that doubles the width.
    pub fn widen(&mut self, op: Opcode, x: Value) -> Value {
        let high = self.map(Form::Vector(op::SHUFFLE_QUARTERS, Some(0xee)), &[x, x]);
        self.map(Form::Vector(op, None), &[Value::Double(x.part(0), high.part(0))])
    }

    /// Joins the low halves of two registers.
    pub fn pack(&mut self, x: Value) -> Value {
        Value::Single(self.push(Form::Vector(op::INSERT_HALF, Some(1)), &[x.part(0), x.part(1)]))
    }

    /// The low 32 bits of 64-bit elements.
    pub fn truncate(&mut self, x: Value) -> Value {
        if self.avx2 {
            let mixed =
                self.add(Section::Entry, Form::Vector(op::SHUFFLE_TWO, Some(0x88)), &[x.part(0), x.part(1)]);
            return Value::Single(self.add(
                Section::Entry,
                Form::Vector(op::PERMUTE_QUARTERS, Some(0xd8)),
                &[mixed],
            ));
        }
        let evens = self.words(std::array::from_fn(|i| 2 * i as u32 % 16));
        let halves = self.map(Form::Vector(op::PERMUTE, None), &[Value::Double(evens, evens), x]);
        self.pack(halves)
    }

    /// Rounds to the nearest `BF16`. A NaN needs care only if it may have `payload` in its low half.
    pub fn round_to_bf16(&mut self, x: Value, payload: bool) -> Value {
        let source = &self.uops[x.part(0)];
        if source.form == Form::Vector(op::SIGNED_TO_F32[0], None)
            && self.lies_within(source.inputs[0], -256, 256)
        {
            return x;
        }
        let (high, almost) = (self.op_bits(op::SHIFT_RIGHT, x, 16), self.op_bits(op::INT_ADD, x, 0x7fff));
        let odd = self.op_bits(op::AND, high, 1);
        let mut sum = self.op(op::INT_ADD, &[almost, odd]);
        if payload {
            let (is_nan, sign) = (self.is_nan(x), self.op_bits(op::AND, x, 0x8000_0000));
            let quiet = self.op_bits(op::OR, sign, 0x7fc0_0000);
            sum = self.blend(is_nan, quiet, sum);
        }
        self.op_bits(op::AND, sum, 0xffff_0000)
    }

    pub fn convert(&mut self, x: Value, from: Lane, to: Lane) -> Value {
        let fits_i32 = from == Lane::I32 || from.size() < 4;
        match (from, to) {
            _ if from == to => x,
            (Lane::BF16 | Lane::F16, _) => x,
            (_, Lane::BF16) => self.round_to_bf16(x, true),
            (_, Lane::F16) => {
                let packed = self.map(Form::Narrow(op::F32_TO_F16, Some(0)), &[x]);
                self.map(Form::Vector(op::F16_TO_F32, None), &[packed])
            }
            (Lane::Bool, _) => {
                let one = if to.is_integer() {
                    self.splat(to.size() == 8, 1)
                } else {
                    self.float(to.size() == 8, 1.0)
                };
                let zero = self.splat(to.size() == 8, 0);
                self.blend(x, one, zero)
            }
            (Lane::F32, Lane::Bool) => self.test(x, u64::from(u32::MAX >> 1)),
            (Lane::F64, Lane::Bool) => self.test(x, u64::MAX >> 1),
            (_, Lane::Bool) => self.test(x, u64::MAX),
            (Lane::F32, Lane::F64) => self.widen(op::F32_TO_F64, x),
            (Lane::F64, Lane::F32) => {
                let halves = self.map(Form::Vector(op::F64_TO_F32, None), &[x]);
                self.pack(halves)
            }
            (Lane::F32 | Lane::F64, _) => self.saturate(x, from, to),
            (_, Lane::F64) if self.avx2 && fits_i32 => self.widen(op::I32_TO_F64, x),
            (_, Lane::F32) => {
                let signed = from.is_signed() || fits_i32;
                let result = self.op(if signed { op::SIGNED_TO_F32 } else { op::UNSIGNED_TO_F32 }, &[x]);
                if x.is_double() { self.pack(result) } else { result }
            }
            (_, Lane::F64) => {
                let wide = self.convert(x, from, Lane::I64);
                self.map(
                    Form::Vector(if from == Lane::U64 { op::U64_TO_F64 } else { op::I64_TO_F64 }, None),
                    &[wide],
                )
            }
            _ => match (x.is_double(), to.size() == 8) {
                (false, true) => {
                    self.widen(if from.is_signed() { op::I32_TO_I64 } else { op::U32_TO_U64 }, x)
                }
                (true, false) => {
                    let low = self.truncate(x);
                    self.decode(low, to)
                }
                _ => self.decode(x, to),
            },
        }
    }

    /// Converts floats to integers: toward zero, saturating, and with NaN as zero.
    fn saturate(&mut self, x: Value, from: Lane, to: Lane) -> Value {
        match (from, to) {
            (_, Lane::U64) => self.call(Func::Convert(to), &[x], [from, to], None),
            (Lane::F64, Lane::I32) if self.avx2 => {
                let (is_nan, zero) = (self.is_nan(x), self.float(true, 0.0));
                let (number, greatest) = (self.blend(is_nan, zero, x), self.float(true, i32::MAX.into()));
                let capped = self.op(op::MIN, &[number, greatest]);
                let halves = self.map(Form::Vector(op::F64_TO_I32, None), &[capped]);
                self.pack(halves)
            }
            (Lane::F32, Lane::I32) | (Lane::F64, Lane::I64) => {
                // The instruction gives the least integer for all that is out of range.
                let (double, sign) = (x.is_double(), 1u64 << (8 * to.size() - 1));
                let (limit, greatest, zero) =
                    (self.float(double, sign as f64), self.splat(double, sign - 1), self.splat(double, 0));
                let (large, is_nan) = (self.compare(op::COMPARE, limit, x, op::AT_MOST), self.is_nan(x));
                let whole = self.op(op::FLOAT_TO_SIGNED, &[x]);
                let capped = self.blend(large, greatest, whole);
                self.blend(is_nan, zero, capped)
            }
            _ => {
                let wide = if from == Lane::F32 && to.size() < 4 { Lane::I32 } else { Lane::I64 };
                let x = if wide == Lane::I64 { self.convert(x, from, Lane::F64) } else { x };
                let whole = self.saturate(x, if x.is_double() { Lane::F64 } else { Lane::F32 }, wide);
                let greatest = u64::MAX >> (64 - 8 * to.size() + usize::from(to.is_signed()));
                let capped = self.op_bits(op::SIGNED_MIN, whole, greatest);
                let clamped =
                    self.op_bits(op::SIGNED_MAX, capped, if to.is_signed() { !greatest } else { 0 });
                self.convert(clamped, wide, to)
            }
        }
    }
}
