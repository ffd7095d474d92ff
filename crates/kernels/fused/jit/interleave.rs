//! Loads and stores operands whose elements lie a few apart, such as the coordinates of points, with permutations.

use tenzr_elementwise::Lane;

use super::opcodes as op;
use super::uop::{Address, Builder, Form, Section, Uid, Value};

/// A vector's worth of periods in memory, of which only some phases are touched.
#[derive(Clone, Copy)]
pub struct Periods {
    pub section: Section,
    pub port: usize,
    /// The number of the first period, from the current column.
    pub first: isize,
    pub period: usize,
    pub lane: Lane,
    /// How many periods lie within the row, in every 32-bit lane, unless all do.
    pub count: Option<Value>,
}

impl Periods {
    fn is_double(&self) -> bool {
        self.lane.size() == 8
    }

    /// The elements of a register.
    fn width(&self, b: &Builder) -> usize {
        4 * b.lanes() / self.lane.size()
    }

    fn address(&self, b: &Builder, register: usize) -> Address {
        let scale = self.period * self.lane.size();
        Address::Port {
            port: self.port,
            scale: scale as u8,
            offset: (self.first * scale as isize) as i32 + (4 * b.lanes() * register) as i32,
        }
    }

    /// The lanes of one register of memory that lie in the row and in a `wanted` phase, unless all do.
    fn mask(&self, b: &mut Builder, register: usize, wanted: impl Fn(usize) -> bool) -> Option<Uid> {
        // An AVX2 mask has a lane for each word, not for each element.
        let (width, words) = (self.width(b), if b.avx2 { self.lane.size() / 4 } else { 1 });
        let element = |i: usize| register * width + i / words % width;
        let columns = std::array::from_fn(|i| {
            if wanted(element(i) % self.period) { (element(i) / self.period) as u32 } else { u32::MAX }
        });
        let count = self.count.or_else(|| columns.contains(&u32::MAX).then(|| b.splat(false, 16)))?;
        if let Some(count) = b.bits(count).filter(|_| b.avx2) {
            return Some(b.words(columns.map(|column| if u64::from(column) < count { u32::MAX } else { 0 })));
        }
        let columns = Value::Single(b.words(columns));
        Some(b.compare(op::UNSIGNED_COMPARE, columns, count, op::LESS).part(0))
    }

    /// A register whose lane `i` is `source(i)`: a register and a lane of it, or anything if none.
    fn mix(&self, b: &mut Builder, source: impl Fn(usize) -> Option<(Uid, usize)>) -> Option<Uid> {
        let (width, words) = (self.width(b), self.lane.size() / 4);
        if b.avx2 {
            let word =
                |i: usize| source(i / words).map(|(register, lane)| (register, lane * words + i % words));
            return mix_words(b, std::array::from_fn(word));
        }
        let mut registers: Vec<Uid> = (0..width).filter_map(|i| Some(source(i)?.0)).collect();
        registers.sort_unstable();
        registers.dedup();
        let (&first, rest) = registers.split_first()?;
        let steps = if rest.is_empty() { &registers[..] } else { rest };
        Some(steps.iter().enumerate().fold(first, |mixed, (step, &next)| {
            let index = |i: usize| match source(i) {
                Some((register, lane)) if register == next => width + lane,
                Some((register, lane)) if register == first && step == 0 => lane,
                _ => i,
            };
            let indices =
                b.words(std::array::from_fn(
                    |word| if word % words == 0 { index(word / words) as u32 } else { 0 },
                ));
            b.push(
                Form::Overwrite(op::PERMUTE_TWO[usize::from(self.is_double())], None),
                &[mixed, indices, next],
            )
        }))
    }

    /// Loads one phase. No later phase than `last` is known to exist in the last period.
    pub fn load(&self, b: &mut Builder, phase: usize, last: usize) -> Value {
        let (width, registers) = (self.width(b), self.period * self.lane.size() / 4);
        let loaded: Vec<Uid> = (0..registers)
            .map(|register| {
                let mask = self.mask(b, register, |phase| {
                    phase <= last || (self.count.is_none() && register + 1 < registers)
                });
                let load = Form::Load(op::LOAD[usize::from(self.is_double())], self.address(b, register));
                b.push_in(self.section, load, mask.as_slice())
            })
            .collect();
        b.each(Value::of_width(self.lane), |b, half| {
            let element = |i: usize| (half * width + i) * self.period + phase;
            self.mix(b, |i| Some((loaded[element(i) / width], element(i) % width)))
                .expect("every lane has a source")
        })
    }

    /// Stores the phases that have a value.
    pub fn store(&self, b: &mut Builder, phases: &[Option<Value>]) {
        let width = self.width(b);
        for register in 0..self.period * self.lane.size() / 4 {
            let source = |i: usize| {
                let (column, phase) =
                    ((register * width + i) / self.period, (register * width + i) % self.period);
                Some((phases[phase]?.part(column / width), column % width))
            };
            let Some(mixed) = self.mix(b, source) else { continue };
            let inputs = [Some(mixed), self.mask(b, register, |phase| phases[phase].is_some())];
            let store =
                Form::Store(op::STORE[usize::from(self.is_double())], self.address(b, register), None);
            let effect = b.push_in(self.section, store, &inputs.into_iter().flatten().collect::<Vec<_>>());
            b.roots.push(effect);
        }
    }
}

/// [`Periods::mix`] on the words of AVX2, whose quick shuffles stay within the halves of a register. Each round
/// brings one half of a source to each half of the result.
fn mix_words(b: &mut Builder, sources: [Option<(Uid, usize)>; 8]) -> Option<Uid> {
    let origin = |word: usize| sources[word].map(|(register, word)| (register, word / 4));
    let [low, high] = [0..4, 4..8].map(|words| {
        let mut halves: Vec<(Uid, usize)> = words.filter_map(origin).collect();
        halves.sort_unstable();
        halves.dedup();
        halves
    });
    let mut mixed = None;
    for round in 0..low.len().max(high.len()) {
        let pair = [low.get(round).or(high.get(round))?, high.get(round).or(low.get(round))?];
        let is_taken = |word: usize| origin(word) == Some(*pair[word / 4]);
        let from = |word: usize| sources[word % 8].map_or(0, |(_, word)| word as u32);
        let mut raw =
            |op, immediate, inputs: &[Uid]| b.add(Section::Entry, Form::Vector(op, immediate), inputs);
        let [&(first, first_half), &(second, second_half)] = pair;
        let joined = (first != second).then(|| {
            raw(op::SHUFFLE_HALVES, Some((first_half | (2 + second_half) << 4) as u8), &[first, second])
        });
        let order = b.words(std::array::from_fn(from));
        let (shuffle, inputs) =
            joined.map_or((op::PERMUTE, [order, first]), |joined| (op::PERMUTE_IN_HALVES, [joined, order]));
        let placed = b.add(Section::Entry, Form::Vector(shuffle, None), &inputs);
        let taken = (0..8).filter(|&word| is_taken(word)).map(|word| 1 << word).sum();
        let blend = Form::Vector(op::BLEND_BY_BITS, Some(taken));
        mixed = Some(mixed.map_or(placed, |mixed| b.add(Section::Entry, blend, &[mixed, placed])));
    }
    mixed
}
