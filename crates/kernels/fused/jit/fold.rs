//! The uops of reductions along rows and down columns.

use tenzr_elementwise::{Func, Lane};

use super::convert::Access;
use super::opcodes as op;
use super::uop::{Address, Builder, Form, Section, Value};
use crate::tile::identity;

/// One reduction's state while a program is lowered.
pub struct Fold {
    func: Func,
    /// The type of its terms, and the type in which it runs: masks cannot be shuffled.
    own: Lane,
    lane: Lane,
    /// Whether it runs as AVX2's quick minimum of floats. A maximum is then that of the negated terms, and a NaN may
    /// have any bits.
    is_quick: bool,
    /// The running results: one along a row, or one for each copy of the body down columns.
    variables: Vec<Value>,
    /// The vectors that are not yet joined.
    terms: Vec<Value>,
}

impl Fold {
    pub fn new(func: Func, own: Lane, avx2: bool) -> Fold {
        let lane = if own == Lane::Bool { Lane::U8 } else { own };
        let is_quick = avx2 && !lane.is_integer() && matches!(func, Func::Max | Func::Min);
        Fold { func, own, lane, is_quick, variables: Vec::new(), terms: Vec::new() }
    }

    fn identity(&self, b: &mut Builder) -> Value {
        b.constant(identity(if self.is_quick { Func::Min } else { self.func }, self.own), self.lane)
    }

    fn flipped(&self, b: &mut Builder, x: Value) -> Value {
        if self.is_quick && self.func == Func::Max { b.apply(Func::Neg, &[x], self.lane) } else { x }
    }

    /// Turns a joined vector back into ordinary values.
    fn result(&self, b: &mut Builder, x: Value) -> Value {
        if !self.is_quick {
            return x;
        }
        let (x, nan) = (self.flipped(b, x), b.float(x.is_double(), f64::NAN));
        let is_nan = b.is_nan(x);
        b.blend(is_nan, nan, x)
    }

    /// Takes a vector of terms.
    pub fn collect(&mut self, b: &mut Builder, x: Value, mask: Option<Value>) {
        let x = b.convert(x, self.own, self.lane);
        let (x, identity) = (self.flipped(b, x), self.identity(b));
        self.terms.push(mask.map_or(x, |mask| b.blend(mask, x, identity)));
    }

    /// Joins the terms so far to so many `registers` of a running result, which is reset in the section `start`.
    pub fn accumulate(
        &mut self,
        b: &mut Builder,
        index: usize,
        registers: usize,
        [start, section]: [Section; 2],
    ) {
        if self.variables.len() == index {
            let identity = self.identity(b);
            self.variables.push(b.each(identity, |b, half| {
                b.push_in(start, Form::Variable(b.uops.len()), &[identity.part(half)])
            }));
        }
        let (terms, total) = (std::mem::take(&mut self.terms), self.variables[index]);
        let both = vec![b.read(total, section), self.join(b, terms)];
        let new = self.join(b, both);
        let effects = b.map(Form::Write, &[total, new]);
        b.roots.extend((0..registers).map(|half| effects.part(half)));
    }

    fn pair(&self, b: &mut Builder, [x, y]: [Value; 2]) -> Value {
        let identity = self.identity(b).part(0);
        b.each(x, |b, half| {
            // Each register is taken alone, since one may lie past the row's end.
            let [x, y] = [x, y].map(|side| alone(side, half));
            let joined = match [x, y].map(|side| side.part(0) == identity) {
                [_, true] => x,
                [true, _] => y,
                // The two orders differ only for a NaN or for zeros of both signs. Together, their bits are right.
                _ if self.is_quick => {
                    let orders = [b.op(op::MIN, &[x, y]), b.op(op::MIN, &[y, x])];
                    b.op(op::OR, &orders)
                }
                _ => b.apply(self.func, &[x, y], self.lane),
            };
            joined.part(0)
        })
    }

    fn join(&self, b: &mut Builder, mut parts: Vec<Value>) -> Value {
        while parts.len() > 1 {
            parts = parts
                .chunks(2)
                .map(|pair| if let &[x, y] = pair { self.pair(b, [x, y]) } else { pair[0] })
                .collect();
        }
        parts[0]
    }

    /// Joins all the terms, and then their lanes, and stores the row's result.
    pub fn finish_row(&self, b: &mut Builder, port: usize) {
        let (section, lane) = (Section::RowEnd, self.lane);
        let parts = self
            .variables
            .iter()
            .map(|&total| b.read(total, section))
            .chain(self.terms.iter().copied())
            .collect();
        let mut total = self.join(b, parts);
        if total.is_double() {
            total = self.pair(b, [0, 1].map(|half| alone(total, half)));
        }
        // A sum starts from positive zero.
        if self.func == Func::Add && self.variables.is_empty() && !lane.is_integer() {
            total = b.op_bits(op::ADD, total, 0);
        }
        // The first NaN, or else zero, goes to the first lane. Its bits, set in the result, make that a NaN too.
        let extreme = !b.avx2 && !lane.is_integer() && matches!(self.func, Func::Max | Func::Min);
        let nan = extreme.then(|| {
            let is_nan = b.is_nan(total);
            b.each(total, |b, half| {
                let mask = b.mask_part(is_nan, total, half);
                b.push(Form::Compress(op::COMPRESS[lane.size() / 8]), &[mask, total.part(half)])
            })
        });
        total = fold_lanes(b, total, lane, |b, x, y| {
            if extreme { b.range(self.func, x, y) } else { self.join(b, vec![x, y]) }
        });
        total = nan.map_or(total, |nan| b.op(op::OR, &[total, nan]));
        total = self.result(b, total);
        let address = Address::Port { port, scale: 0, offset: 0 };
        let store = if lane.size() >= 4 {
            b.push_in(section, Form::Store(op::STORE_ONE[lane.size() / 8], address, None), &[total.part(0)])
        } else if b.avx2 {
            let store = Form::Store(op::EXTRACT_SMALL[lane.size() - 1], address, Some(0));
            b.add(section, store, &[total.part(0)])
        } else {
            let first = Value::Single(b.words(std::array::from_fn(|i| u32::from(i == 0))));
            let mask = Some(b.test(first, 1));
            b.store(Access { section, address, mask }, lane, total)[0]
        };
        b.roots.push(store);
    }

    /// Takes the results of a copy's columns, if they were kept in variables, to memory that is `fresh` or holds others.
    pub fn finish_columns(&self, b: &mut Builder, copy: usize, access: Access, fresh: bool) {
        let Some(&total) = self.variables.get(copy) else { return };
        let total = b.read(total, access.section);
        let total = self.result(b, total);
        let x = b.convert(total, self.lane, self.own);
        if fresh {
            let effects = b.store(access, self.own, x);
            b.roots.extend(effects);
        } else {
            self.join_in_memory(b, x, access);
        }
    }

    pub fn join_in_memory(&self, b: &mut Builder, x: Value, access: Access) {
        let old = b.load(access, self.own, None);
        let new = b.apply(self.func, &[old, x], self.own);
        let effects = b.store(access, self.own, new);
        b.roots.extend(effects);
    }
}

/// Joins all the lanes of a value into its first. Its two registers, if it has two, must be joined already.
pub fn fold_lanes(
    b: &mut Builder,
    mut total: Value,
    lane: Lane,
    join: impl Fn(&mut Builder, Value, Value) -> Value,
) -> Value {
    const SWAPS: [(op::Opcode, u8); 4] = [
        (op::SHUFFLE_QUARTERS, 0x4e),
        (op::SHUFFLE_QUARTERS, 0xb1),
        (op::SHUFFLE_IN_QUARTERS, 0x4e),
        (op::SHUFFLE_IN_QUARTERS, 0xb1),
    ];
    let swaps = SWAPS.into_iter().take(4 - lane.size() / 8).enumerate();
    // Half as wide a register has no quarters to swap within its halves.
    let skipped = b.avx2.then_some(1);
    for (_, (shuffle, order)) in swaps.filter(|(i, _)| Some(*i) != skipped) {
        let inputs = &[total, total][..if shuffle == op::SHUFFLE_QUARTERS { 2 } else { 1 }];
        let swapped = b.map(Form::Vector(shuffle, Some(order)), inputs);
        total = join(b, total, swapped);
    }
    total
}

impl Builder {
    pub fn read(&mut self, variable: Value, section: Section) -> Value {
        self.each(variable, |b, half| b.push_in(section, Form::Read, &[variable.part(half)]))
    }
}

/// One register of a vector, as a vector of the same type. Work on that is built only once.
pub fn alone(x: Value, half: usize) -> Value {
    if x.is_double() { Value::Double(x.part(half), x.part(half)) } else { x }
}
