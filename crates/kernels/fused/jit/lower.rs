//! Turns a program into the uops of each section: several copies of its body for the loop along a row, and more for
//! what is left of the row. A short row of a known length has a copy for each of its vectors instead.

use tenzr_elementwise::{Func, Lane};

use super::convert::Access;
use super::fold::Fold;
use super::interleave::Periods;
use super::opcodes as op;
use super::order::{Pace, longest_chain, pressure, sections};
use super::uop::{Address, Builder, Form, Section, Uid, Value};
use crate::layout::cost;
use crate::program::{NARROW, Program, Step, Varies};

/// The most vectors of a row that is written out, and the most instructions that it may come to.
const SHORT_ROW: usize = 8;
const SHORT_ROW_COST: usize = 600;

/// The least columns for which aligning stores repays an extra step, and one under AVX2's slow masks.
const LONG_ROW: usize = 256;
const LONG_MASKED_ROW: usize = 1024;

/// The most uops of all the copies together. A long body is often one long chain, which needs copies most.
const MOST_UOPS: usize = 10_000;
const SHORT_BODY: usize = 100;

/// How the code goes along a row.
#[derive(Clone, Copy)]
pub struct Unrolling {
    /// The vectors that one step of the loop over whole vectors covers.
    pub copies: usize,
    /// Whether a row is written out, all in the section `WHOLE`, with no loop.
    pub straight: bool,
    /// Whether the length of a row's tail is known, so that it is written out.
    pub known: bool,
    /// A port and the size of its elements. Each row's first vector is cut short to align that port's stores.
    pub aligned: Option<(usize, usize)>,
    /// Whether a vector that is cut short overlaps its neighbour instead, and so needs no mask.
    pub overlaps: bool,
}

pub struct Lowered {
    pub builder: Builder,
    /// The live uops of each section.
    pub sections: [Vec<Uid>; 6],
    pub walk: Unrolling,
}

struct Lowering<'a> {
    program: &'a Program,
    b: Builder,
    walk: Unrolling,
    /// The columns of a last vector that overlaps.
    last: usize,
    /// The state of each step that is a fold.
    folds: Vec<Option<Fold>>,
    payloads: Vec<bool>,
}

/// For each step, whether a NaN of it may have bits set that `BF16` lacks.
pub fn payloads(steps: &[(Step, Lane)]) -> Vec<bool> {
    let mut payloads = Vec::new();
    for (step, lane) in steps {
        payloads.push(match step {
            _ if *lane == Lane::BF16 || *lane == Lane::Bool || lane.is_integer() => false,
            Step::Constant(bits) if *lane == Lane::F32 => {
                *bits as u16 != 0 && f32::from_bits(*bits as u32).is_nan()
            }
            Step::Apply(_, inputs) if *lane == Lane::F32 => inputs.iter().any(|&input| payloads[input]),
            _ => true,
        });
    }
    payloads
}

/// The store that is worth aligning. With a fold along rows there is none: its order must not depend on addresses.
fn aligned(Program { steps, ports, columns, .. }: &Program, least: usize) -> Option<(usize, usize)> {
    let stores = steps.iter().filter_map(|(step, lane)| match *step {
        Step::Store { port, offset: 0, .. } if ports[port].period == 1 && lane.size() >= 4 => {
            Some((port, lane.size()))
        }
        _ => None,
    });
    let suits = *columns >= least && !steps.iter().any(|(step, _)| matches!(step, Step::FoldRow { .. }));
    stores.min_by_key(|&(port, _)| !ports[port].streams).filter(|_| suits)
}

pub fn lower(program: &Program, avx2: bool) -> Lowered {
    let (b, &Program { ref steps, ref ports, columns, whole_rows, .. }) = (Builder::new(avx2), program);
    let work: usize =
        steps.iter().map(|(step, _)| if let Step::Apply(func, _) = step { cost(*func) } else { 1 }).sum();
    let (lanes, vectors) = (b.lanes(), columns.div_ceil(b.lanes()));
    let is_short = vectors == 1 || (vectors <= SHORT_ROW && vectors * work <= SHORT_ROW_COST);
    let straight = whole_rows && (is_short || ports.iter().any(|port| port.fresh));
    let folds = steps.iter().map(|(step, lane)| match step {
        Step::FoldRow { func, .. } | Step::FoldColumns { func, .. } => Some(Fold::new(*func, *lane, avx2)),
        _ => None,
    });
    let folds: Vec<Option<Fold>> = folds.collect();
    // AVX2's masked stores are slow, and work that only writes its results may be done twice.
    let repeatable = avx2 && whole_rows && !program.in_place && folds.iter().all(Option::is_none);
    let aligned = aligned(program, if avx2 && !repeatable { LONG_MASKED_ROW } else { LONG_ROW });
    let known = whole_rows && aligned.is_none();
    let is_narrow = steps
        .iter()
        .any(|(step, lane)| matches!(step, Step::Load { .. } | Step::Store { .. }) && lane.size() < 4);
    let is_double = steps.iter().any(|(_, lane)| lane.size() == 8);
    let last =
        if known && is_double && !is_narrow && columns % lanes <= lanes / 2 { lanes / 2 } else { lanes };
    let walk = Unrolling { copies: 0, straight, known, aligned, overlaps: repeatable && columns >= last };
    let mut lowering = Lowering { program, b, walk, last, folds, payloads: payloads(steps) };

    let has_copies = straight || columns >= lanes;
    let first = if has_copies { Section::Copy(0) } else { Section::Tail(0) };
    lowering.body(first);
    let (most, pace) = lowering.unrolling(first);
    let copies = match (straight, known) {
        (true, _) => vectors,
        (_, true) => most.min(columns / lanes),
        _ => most.min(columns / (2 * lanes)).max(has_copies.into()),
    };
    lowering.walk.copies = copies;
    (1..copies).for_each(|copy| lowering.body(Section::Copy(copy)));
    if !straight {
        lowering.accumulate(Section::Copy, copies);
        let tails = if known { (columns % (copies * lanes)).div_ceil(lanes) } else { 1 };
        (usize::from(!has_copies)..tails).for_each(|copy| lowering.body(Section::Tail(copy)));
        lowering.accumulate(Section::Tail, tails);
    }
    lowering.finish();
    Lowered { sections: sections(&lowering.b, straight, pace), builder: lowering.b, walk: lowering.walk }
}

impl Lowering<'_> {
    /// The most copies of the body in a loop, and how they take turns, from the `first` copy.
    fn unrolling(&self, first: Section) -> (usize, Pace) {
        let (uops, half_of) = (&self.b.uops, &self.b.half_of);
        let body: Vec<Uid> = (0..uops.len()).filter(|&id| uops[id].section == first).collect();
        let halves = 1 + body.iter().map(|&id| half_of[id]).max().unwrap_or(0);
        let most = (MOST_UOPS / body.len().max(1)).clamp(1, 4);
        if self.b.avx2 {
            let pace = Pace::for_avx2(uops, &body, halves);
            // Only a short body needs more copies than its streams, to share the loop's own instructions.
            let is_short = body.len() <= SHORT_BODY && pace.streams <= 4;
            // A sum's error grows with the steps of the loop. A larger body gets shorter tiles instead.
            let sums = body.len() <= 10 * SHORT_BODY && self.folds.iter().any(Option::is_some);
            let needed = pace.streams.div_ceil(halves).max(if sums { 3 } else { 1 });
            return (if is_short { most } else { most.min(needed) }, pace);
        }
        let [temporaries, masks] = pressure(uops, &body);
        let variables = halves * self.folds.iter().flatten().count();
        let fitting = most.min(24 / (temporaries + variables).max(1)).min(8 / masks.max(1)).max(1);
        // Spills cost less than waiting for a chain that is too long for the processor to overlap with the next.
        let is_chain = body.len() > SHORT_BODY && longest_chain(uops, &body) * halves > body.len();
        let copies = if is_chain { most } else { fitting };
        (copies, Pace { streams: copies * halves, distance: 8 })
    }

    /// Joins the terms of so many copies to the results of the folds along a row.
    fn accumulate(&mut self, section: fn(usize) -> Section, copies: usize) {
        for ((step, _), fold) in self.program.steps.iter().zip(&mut self.folds).filter(|_| copies > 0) {
            if let (Step::FoldRow { .. }, Some(fold)) = (step, fold) {
                fold.accumulate(&mut self.b, 0, 2, [Section::RowStart, section(copies - 1)]);
            }
        }
    }

    /// A copy's first column, from the current one, and how many of its lanes lie in the row, if that is known.
    fn extent(&self, section: Section) -> (isize, Option<usize>) {
        let (lanes, Unrolling { copies, straight, known, overlaps, .. }) = (self.b.lanes(), self.walk);
        let first = section.copy() * lanes;
        let end = match section {
            _ if straight => self.program.columns,
            Section::Tail(_) if known => self.program.columns % (copies * lanes),
            Section::Tail(_) if !overlaps => return (0, None),
            _ => first + lanes,
        };
        match end - first {
            left if left >= lanes => (first as isize, Some(lanes)),
            _ if overlaps => (end as isize - self.last as isize, Some(self.last)),
            left => (first as isize, Some(left)),
        }
    }

    /// The mask of a copy's lanes that lie in the row, and their number, unless all do.
    fn ragged(&mut self, section: Section) -> Option<(Value, Value)> {
        match self.extent(section).1 {
            Some(count) if count == self.b.lanes() => None,
            Some(count) if self.b.avx2 => {
                Some((self.b.first_lanes(count), self.b.splat(false, count as u64)))
            }
            _ => {
                let section = if self.walk.straight { Section::Entry } else { section };
                let [mask, count] =
                    [Form::Remaining, Form::Count].map(|form| self.b.push_in(section, form, &[]));
                Some((Value::Mask(mask), Value::Single(count)))
            }
        }
    }

    /// Whether a copy has no use for the high register of this type.
    fn is_half_empty(&self, section: Section, lane: Lane) -> bool {
        self.b.avx2 && lane.size() == 8 && self.extent(section).1.is_some_and(|count| count <= 4)
    }

    fn address(&self, port: usize, offset: i32, section: Section, lane: Lane) -> Address {
        let scale = if self.walk.straight { 0 } else { lane.size() as u8 };
        Address::Port { port, scale, offset: offset + self.extent(section).0 as i32 * lane.size() as i32 }
    }

    /// The phases of a port's period that the program loads, or else stores.
    fn phases(&self, port: usize, stores: bool) -> impl Iterator<Item = (usize, usize)> {
        self.program.steps.iter().enumerate().filter_map(move |(id, (step, lane))| match *step {
            Step::Load { port: other, offset } if other == port && !stores => {
                Some((id, offset as usize / lane.size()))
            }
            Step::Store { port: other, offset, .. } if other == port && stores => {
                Some((id, offset as usize / lane.size()))
            }
            _ => None,
        })
    }

    fn body(&mut self, section: Section) {
        let ((mask, count), Unrolling { straight, aligned, .. }) = (self.ragged(section).unzip(), self.walk);
        let Program { steps, ports, rows, columns, .. } = self.program;
        let mut values: Vec<Value> = Vec::with_capacity(steps.len());
        for (id, &(ref step, lane)) in steps.iter().enumerate() {
            let access = |port: usize, offset: i32| Access {
                section,
                address: self.address(port, offset, section, lane),
                mask,
            };
            let first = self.extent(section).0;
            let periods =
                |port: usize| Periods { section, port, first, period: ports[port].period, lane, count };
            let level = |port: usize| {
                if ports[port].varies == Varies::Never { Section::Entry } else { Section::RowStart }
            };
            // An effect has no value, so it stands for its input.
            let mut value = step.inputs().first().map_or(Value::Single(0), |&input| values[input]);
            match *step {
                Step::Index { port, step } => {
                    let start = self.b.broadcast(level(port), Address::Slot(port), lane);
                    let moving = (!straight).then_some(section);
                    value = if step == 0 { start } else { self.b.indices(start, step, first, moving) };
                }
                Step::Load { port, offset } if ports[port].varies != Varies::ByColumn => {
                    value = self.b.broadcast(level(port), Address::Port { port, scale: 0, offset }, lane);
                }
                Step::Load { port, offset } if ports[port].period > 1 => {
                    let last = self.phases(port, false).map(|(_, phase)| phase).max().unwrap_or(0);
                    value = periods(port).load(&mut self.b, offset as usize / lane.size(), last);
                }
                Step::Load { port, offset } => {
                    let section =
                        if straight && *rows > 1 && ports[port].repeats { Section::Entry } else { section };
                    value = self.b.load(Access { section, ..access(port, offset) }, lane, None);
                }
                Step::Constant(_) | Step::Lookup { .. } | Step::Apply(..) | Step::Bitcast(_) => {
                    value = self.b.compute(steps, id, &values, &self.payloads)
                }
                // Interleaved values are stored together, after the last.
                Step::Store { port, .. } if ports[port].period > 1 => {
                    if self.phases(port, true).all(|(store, _)| store <= id) {
                        let mut phases = vec![None; ports[port].period];
                        self.phases(port, true).for_each(|(store, phase)| {
                            phases[phase] = Some(values[steps[store].0.inputs()[0]])
                        });
                        periods(port).store(&mut self.b, &phases);
                    }
                }
                Step::Store { port, offset, .. } => {
                    let access = access(port, offset);
                    let effects = if ports[port].streams
                        && matches!(section, Section::Copy(_))
                        && aligned == Some((port, lane.size()))
                    {
                        let stores = [0, 1]
                            .map(|half| Form::Store(op::STREAM[0], self.b.half(access.address, half), None));
                        let effects = self
                            .b
                            .each(value, |b, half| b.push_in(section, stores[half], &[value.part(half)]));
                        [effects.part(0), effects.part(1)]
                    } else {
                        self.b.store(access, lane, value)
                    };
                    self.b.roots.extend(effects);
                }
                Step::Prefetch { port } => {
                    let address = access(port, 0).address;
                    let effects = self.b.each(Value::of_width(lane), |b, half| {
                        b.push_in(section, Form::Prefetch(b.half(address, half)), &[])
                    });
                    self.b.roots.extend([effects.part(0), effects.part(1)]);
                }
                Step::FoldColumns { port, .. } => {
                    let (mut row, is_half_empty) = (access(port, 0), self.is_half_empty(section, lane));
                    // A load waits long for a masked store, so narrow rows go into padded memory as whole registers.
                    if *columns < NARROW {
                        row.mask = is_half_empty.then(|| self.b.first_lanes(4));
                    }
                    let fold = self.folds[id].as_mut().expect("a fold has a state");
                    if straight && *columns < NARROW {
                        fold.collect(&mut self.b, value, None);
                        fold.accumulate(
                            &mut self.b,
                            section.copy(),
                            2 - usize::from(is_half_empty),
                            [Section::Entry, section],
                        );
                    } else {
                        fold.join_in_memory(&mut self.b, value, row);
                    }
                }
                Step::FoldRow { .. } => {
                    self.folds[id].as_mut().expect("a fold has a state").collect(&mut self.b, value, mask)
                }
            }
            values.push(value);
        }
    }

    fn finish(&mut self) {
        let folds = std::mem::take(&mut self.folds);
        for (&(ref step, lane), fold) in self.program.steps.iter().zip(folds) {
            match (step, fold) {
                (&Step::FoldRow { port, .. }, Some(fold)) => fold.finish_row(&mut self.b, port),
                (&Step::FoldColumns { port, .. }, Some(fold)) => {
                    let fresh = self.program.ports[port].fresh;
                    for copy in (0..self.walk.copies).map(Section::Copy) {
                        let mask = self.ragged(copy).filter(|_| fresh).map(|(mask, _)| mask);
                        let access = Access {
                            section: Section::Exit,
                            address: self.address(port, 0, copy, lane),
                            mask,
                        };
                        fold.finish_columns(&mut self.b, copy.copy(), access, fresh);
                    }
                }
                _ => {}
            }
        }
    }
}

impl Builder {
    /// The value of a step that does not depend on its place in a tile, given those of the steps before.
    pub fn compute(
        &mut self,
        steps: &[(Step, Lane)],
        id: usize,
        values: &[Value],
        payloads: &[bool],
    ) -> Value {
        let (ref step, lane) = steps[id];
        match *step {
            Step::Constant(bits) => self.constant(bits, lane),
            Step::Lookup { port, position, last } => {
                self.lookup(port, values[position], steps[position].1, last, lane)
            }
            Step::Apply(Func::Convert(Lane::BF16), ref inputs) => {
                self.round_to_bf16(values[inputs[0]], payloads[inputs[0]])
            }
            Step::Apply(func, ref inputs) => {
                let operands: Vec<Value> = inputs.iter().map(|&input| values[input]).collect();
                self.apply(func, &operands, steps[inputs[inputs.len() - 1]].1)
            }
            Step::Bitcast(input) => {
                let bits = self.encode(values[input], steps[input].1);
                self.decode(bits, lane)
            }
            _ => unreachable!("{step:?} depends on its place"),
        }
    }

    /// `start` plus `step` times each lane's column. Lanes count from `first`, and from the current column if a
    /// loop runs in the section `moving`.
    pub fn indices(&mut self, start: Value, step: isize, first: isize, moving: Option<Section>) -> Value {
        let (words, lanes) = (1 + usize::from(start.is_double()), self.lanes());
        let reaches = self.each(start, |b, half| {
            let reach = |word: usize| (first + ((half * lanes + word) / words) as isize).wrapping_mul(step);
            b.words(std::array::from_fn(|word| (reach(word) >> (32 * (word % words))) as u32))
        });
        let fixed = self.op(op::INT_ADD, &[start, reaches]);
        let Some(section) = moving else { return fixed };
        let mut column = Value::Single(self.push_in(section, Form::Column, &[]));
        if start.is_double() {
            let wide = self.push(Form::Vector(op::U32_TO_U64, None), &[column.part(0)]);
            column = Value::Double(wide, wide);
        }
        let moved = if step == 1 { column } else { self.op_bits(op::INT_MUL, column, step as u64) };
        self.op(op::INT_ADD, &[moved, fixed])
    }
}
