//! Instructions on virtual registers. Equal ones are built once, and each goes to the outermost loop that it can.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenzr_elementwise::Lane;

use super::Callee;
use super::opcodes::{self as op, Forms, Opcode};

/// A uop's number, which also names its result.
pub type Uid = usize;

/// Where in the generated function a uop runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Section {
    Entry,
    RowStart,
    /// One of the interleaved copies of the body, in the loop over whole vectors or in a row that is written out.
    Copy(usize),
    /// What is left of a row: a loop under a mask, or if its length is known, one of the copies that cover it.
    Tail(usize),
    RowEnd,
    Exit,
}

impl Section {
    /// Which copy of the body it is.
    pub fn copy(self) -> usize {
        if let Section::Copy(copy) | Section::Tail(copy) = self { copy } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// A port's pointer plus `offset`, plus the column times `scale`.
    Port {
        port: usize,
        scale: u8,
        offset: i32,
    },
    /// Where that pointer is itself stored.
    Slot(usize),
    Frame(usize),
}

impl Address {
    pub fn further(self, bytes: usize) -> Address {
        match self {
            Address::Port { port, scale, offset } => {
                Address::Port { port, scale, offset: offset + bytes as i32 }
            }
            Address::Frame(offset) => Address::Frame(offset + bytes),
            Address::Slot(_) => self,
        }
    }
}

/// What a uop does. The comments give its inputs, of which the last may stay in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// A vector in the pool.
    Constant(usize),
    /// One or two vectors to a vector.
    Vector(Opcode, Option<u8>),
    /// A vector to the same shifted, with the kind of shift and the count. Only AVX2 code has it.
    Shift(Opcode, u8, u8),
    /// Two vectors to a mask.
    Compare(Opcode, Option<u8>),
    /// A vector to a narrower one, which the encoding puts in the place of the memory operand.
    Narrow(Opcode, Option<u8>),
    /// One or two masks to a mask.
    Mask(Opcode, Option<u8>),
    /// `(a, b, c)` to `a * b + c`.
    Fma(Opcode),
    /// Three vectors to one that takes the first one's register.
    Overwrite(Opcode, Option<u8>),
    /// `(mask, vector)` to the lanes that the mask picks, and then zeros.
    Compress(Opcode),
    Prefetch(Address),
    /// `(mask, no, yes)`.
    Blend(Opcode),
    /// Takes a mask if only some lanes may be read, or else any effect that must come before.
    Load(Opcode, Address),
    /// `(value, mask if any)`.
    Store(Opcode, Address, Option<u8>),
    /// The number of the vector's first column, in every 32-bit lane.
    Column,
    /// The lanes that lie within the row.
    Remaining,
    /// The number of those, or more if it is all, in every 32-bit lane.
    Count,
    /// An accumulator, set to its input as each row starts. The number tells equal ones apart.
    Variable(usize),
    /// An accumulator's current value.
    Read,
    /// `(accumulator, value)`.
    Write,
    /// `(accumulator, x)` or `(accumulator, x, y)`: an instruction that adds to the accumulator's own register. The
    /// number tells equal ones apart.
    Accumulate(Opcode, usize),
    /// Calls a callee after its inputs, the stores of its arguments; if one is a mask, only if that has a lane set.
    Call(usize),
    /// Positions to the elements there, from a port's pointer.
    Gather(Opcode, usize),
    /// One element in every lane, from a port's pointer. Its position is the word at this offset in the frame, which
    /// the input stores.
    Element(Opcode, usize, usize),
    /// Loads the elements of so many bytes that lie within the row, side by side. AVX2 masks only wider ones.
    LoadRemaining(u8, Address),
    /// The inverse of that.
    StoreRemaining(u8, Address),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Vector,
    Mask,
    Effect,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Uop {
    pub form: Form,
    pub inputs: SmallVec<[Uid; 3]>,
    pub section: Section,
}

impl Uop {
    pub fn class(&self) -> Class {
        match self.form {
            Form::Compare(..) | Form::Mask(..) | Form::Remaining => Class::Mask,
            Form::Store(..) | Form::StoreRemaining(..) | Form::Prefetch(_) | Form::Call(_) => Class::Effect,
            Form::Write | Form::Accumulate(..) => Class::Effect,
            _ => Class::Vector,
        }
    }
}

/// A vector's elements: one register of up to 32 bits each, two of 64 bits, or a mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Single(Uid),
    Double(Uid, Uid),
    Mask(Uid),
}

impl Value {
    /// A value that stands only for the width of `lane`.
    pub fn of_width(lane: Lane) -> Value {
        if lane.size() == 8 { Value::Double(0, 0) } else { Value::Single(0) }
    }

    pub fn is_double(self) -> bool {
        matches!(self, Value::Double(..))
    }

    /// The register that holds the low or the high half.
    pub fn part(self, half: usize) -> Uid {
        match self {
            Value::Double(_, high) if half == 1 => high,
            Value::Single(id) | Value::Double(id, _) | Value::Mask(id) => id,
        }
    }
}

#[derive(Default)]
pub struct Builder {
    /// Whether the code is for AVX2, not AVX-512.
    pub avx2: bool,
    pub uops: Vec<Uop>,
    /// For each uop, 1 if it was built for the high register of a vector.
    pub half_of: Vec<usize>,
    half: usize,
    pub pool: Vec<[u32; 16]>,
    pub callees: Vec<Callee>,
    /// The bytes at the start of the frame that uops address.
    pub areas: usize,
    /// The uops that must run.
    pub roots: Vec<Uid>,
    known: FxHashMap<Uop, Uid>,
    pooled: FxHashMap<[u32; 16], usize>,
    /// The halves of each mask that comes from comparing 64-bit elements.
    halves: FxHashMap<Uid, [Uid; 2]>,
}

impl Builder {
    pub fn new(avx2: bool) -> Builder {
        Builder { avx2, ..Builder::default() }
    }

    /// The offset of so many bytes of the frame, which must be a multiple of a cache line.
    pub fn reserve(&mut self, bytes: usize) -> usize {
        self.areas += bytes;
        self.areas - bytes
    }

    /// The elements of a vector.
    pub fn lanes(&self) -> usize {
        if self.avx2 { 8 } else { 16 }
    }

    /// Adds a uop that runs in `section`, or further in if an input does.
    pub fn push_in(&mut self, section: Section, form: Form, inputs: &[Uid]) -> Uid {
        if self.avx2 { self.push_for_avx2(section, form, inputs) } else { self.add(section, form, inputs) }
    }

    /// As [`Builder::push_in`], for a uop that the instruction set has.
    pub fn add(&mut self, section: Section, form: Form, inputs: &[Uid]) -> Uid {
        let section = inputs.iter().fold(section, |section, &input| section.max(self.uops[input].section));
        *self.known.entry(Uop { form, inputs: inputs.into(), section }).or_insert_with_key(|uop| {
            self.uops.push(uop.clone());
            self.half_of.push(self.half);
            self.uops.len() - 1
        })
    }

    pub fn push(&mut self, form: Form, inputs: &[Uid]) -> Uid {
        self.push_in(Section::Entry, form, inputs)
    }

    pub fn words(&mut self, words: [u32; 16]) -> Uid {
        let index = *self.pooled.entry(words).or_insert_with(|| {
            self.pool.push(words);
            self.pool.len() - 1
        });
        self.push(Form::Constant(index), &[])
    }

    pub fn splat(&mut self, double: bool, bits: u64) -> Value {
        let id = self
            .words(std::array::from_fn(|i| (if double && i % 2 == 1 { bits >> 32 } else { bits }) as u32));
        if double { Value::Double(id, id) } else { Value::Single(id) }
    }

    pub fn float(&mut self, double: bool, x: f64) -> Value {
        self.splat(double, if double { x.to_bits() } else { (x as f32).to_bits().into() })
    }

    /// The words of a register that is a constant.
    pub fn known_words(&self, id: Uid) -> Option<&[u32]> {
        let Form::Constant(index) = self.uops[id].form else { return None };
        Some(&self.pool[index][..self.lanes()])
    }

    /// AVX2's mask of the first `count` lanes.
    pub fn first_lanes(&mut self, count: usize) -> Value {
        let mut mask =
            |words: usize| self.words(std::array::from_fn(|i| if i % 8 < words { u32::MAX } else { 0 }));
        let (whole, halves) = (mask(count), [mask(2 * count), mask(2 * count.saturating_sub(4))]);
        self.halves.insert(whole, halves);
        Value::Mask(whole)
    }

    /// The bits of a constant that is the same in every lane.
    pub fn bits(&self, value: Value) -> Option<u64> {
        let (words, width) = (self.known_words(value.part(0))?, 1 + usize::from(value.is_double()));
        let bits = words[..width].iter().rev().fold(0, |bits, &word| bits << 32 | u64::from(word));
        words.chunks(width).all(|lane| *lane == words[..width]).then_some(bits)
    }

    /// Builds a value as wide as `like`, one register at a time.
    pub fn each(&mut self, like: Value, mut make: impl FnMut(&mut Builder, usize) -> Uid) -> Value {
        let low = make(self, 0);
        if !like.is_double() {
            return Value::Single(low);
        }
        let outer = std::mem::replace(&mut self.half, 1);
        let high = make(self, 1);
        self.half = outer;
        Value::Double(low, high)
    }

    /// Applies the same form to each half of `inputs`.
    pub fn map(&mut self, form: Form, inputs: &[Value]) -> Value {
        self.each(inputs[0], |b, half| {
            b.push(form, &inputs.iter().map(|x| x.part(half)).collect::<SmallVec<[Uid; 3]>>())
        })
    }

    pub fn op(&mut self, forms: Forms, inputs: &[Value]) -> Value {
        self.map(Form::Vector(forms[usize::from(inputs[0].is_double())], None), inputs)
    }

    pub fn op_with(&mut self, forms: Forms, inputs: &[Value], immediate: u8) -> Value {
        self.map(Form::Vector(forms[usize::from(inputs[0].is_double())], Some(immediate)), inputs)
    }

    /// `x` and a constant with these bits.
    pub fn op_bits(&mut self, forms: Forms, x: Value, bits: u64) -> Value {
        let constant = self.splat(x.is_double(), bits);
        self.op(forms, &[x, constant])
    }

    fn mask_of(&mut self, forms: Forms, inputs: [Value; 2], predicate: Option<u8>) -> Value {
        match self.map(Form::Compare(forms[usize::from(inputs[0].is_double())], predicate), &inputs) {
            Value::Double(low, high) => self.joined([low, high]),
            Value::Single(id) | Value::Mask(id) => Value::Mask(id),
        }
    }

    /// One mask from those of two registers. The join is dead code if only the halves are used.
    fn joined(&mut self, [low, high]: [Uid; 2]) -> Value {
        let joined = self.push(Form::Mask(op::MASK_JOIN, None), &[high, low]);
        self.halves.insert(joined, [low, high]);
        Value::Mask(joined)
    }

    pub fn compare(&mut self, forms: Forms, a: Value, b: Value, predicate: u8) -> Value {
        self.mask_of(forms, [a, b], Some(predicate))
    }

    /// The lanes in which `x` has one of these bits.
    pub fn test(&mut self, x: Value, bits: u64) -> Value {
        let constant = self.splat(x.is_double(), bits);
        self.mask_of(op::TEST, [x, constant], None)
    }

    pub fn is_nan(&mut self, x: Value) -> Value {
        self.compare(op::COMPARE, x, x, op::UNORDERED)
    }

    pub fn logic(&mut self, op: Opcode, masks: &[Value]) -> Value {
        // With AVX2, joining halves and parting them again takes more than doing the work twice.
        let halves =
            masks.iter().map(|mask| self.halves.get(&mask.part(0)).map(|&[a, b]| Value::Double(a, b)));
        if let Some(halves) = halves.collect::<Option<SmallVec<[Value; 2]>>>().filter(|_| self.avx2) {
            let result = self.map(Form::Mask(op, None), &halves);
            return self.joined([result.part(0), result.part(1)]);
        }
        Value::Mask(self.map(Form::Mask(op, None), masks).part(0))
    }

    /// The part of a mask for one register of `like`.
    pub fn mask_part(&mut self, mask: Value, like: Value, half: usize) -> Uid {
        match self.halves.get(&mask.part(0)) {
            Some(halves) if like.is_double() => halves[half],
            _ if self.avx2 && like.is_double() => self.widen(op::I32_TO_I64, mask).part(half),
            _ if half == 1 => self.push(Form::Mask(op::MASK_SHIFT_RIGHT, Some(8)), &[mask.part(0)]),
            _ => mask.part(0),
        }
    }

    pub fn blend(&mut self, mask: Value, yes: Value, no: Value) -> Value {
        self.each(yes, |b, half| {
            let inputs = [b.mask_part(mask, yes, half), no.part(half), yes.part(half)];
            b.push(Form::Blend(op::BLEND[usize::from(yes.is_double())]), &inputs)
        })
    }
}
