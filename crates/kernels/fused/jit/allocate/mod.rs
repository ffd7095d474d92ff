//! Gives uops registers.
//!
//! A value that other sections use is pinned to a register or else lives in memory. Within a section, the value
//! that gives way is the one whose next use is furthest off. A loaded value stays in its memory until it is needed.

mod instructions;

use smallvec::SmallVec;

use super::Callee;
use super::assemble::{Assembler, Place, RBP, at};
use super::lower::Lowered;
use super::opcodes as op;
use super::order::{ROW_END, ROW_START, TAIL, WHOLE, pressure};
use super::uop::{Address, Class, Form, Section, Uid, Uop};
use crate::program::Operand;

/// The mask register that holds [`Form::Remaining`].
pub const REMAINING: u8 = 7;

const NEVER: usize = usize::MAX;
const UNMASKED: (u8, bool) = (0, false);

pub struct Allocator<'a> {
    pub code: Assembler,
    /// The bytes of the frame in use.
    pub frame: usize,
    /// The register of each port that has one.
    pub pointers: Vec<Option<u8>>,
    /// The position of the code that calls the callee in `RAX`.
    pub caller: usize,
    uops: &'a [Uop],
    ports: &'a [Operand],
    callees: &'a [Callee],
    /// Whether each value is used outside its section.
    escapes: Vec<bool>,
    pinned: Vec<Option<u8>>,
    homes: Vec<Option<Place>>,
    /// Places in the frame whose values are dead. Using them again keeps a long body's spills in the first cache.
    vacant: Vec<Place>,
    /// The position of each value's next use in this section.
    next: Vec<usize>,
    /// What each free-for-all register holds, by class. Mask register 0 is not one.
    held: [Vec<Option<Uid>>; 2],
    /// The values that the current uop needs in place.
    locked: SmallVec<[Uid; 4]>,
}

impl<'a> Allocator<'a> {
    pub fn new(
        Lowered { builder, sections, .. }: &'a Lowered,
        ports: &'a [Operand],
        callees: &'a [Callee],
        frame: usize,
    ) -> Allocator<'a> {
        let uops = &builder.uops[..];
        let (mut escapes, mut weights) = (vec![false; uops.len()], vec![0usize; uops.len()]);
        let mut section_of = vec![0; uops.len()];
        sections
            .iter()
            .enumerate()
            .for_each(|(section, ids)| ids.iter().for_each(|&id| section_of[id] = section));
        for (section, ids) in sections.iter().enumerate() {
            for &input in ids.iter().flat_map(|&id| &uops[id].inputs) {
                if section_of[input] != section {
                    escapes[input] = true;
                    let urgency = if matches!(uops[input].form, Form::Variable(_)) { 64 } else { 1 };
                    weights[input] += urgency
                        * match section {
                            WHOLE => 16,
                            TAIL => 4,
                            ROW_START | ROW_END => 1,
                            _ => 0,
                        };
                }
            }
        }
        let registers = if builder.avx2 { 16 } else { 32 };
        let needed = [WHOLE, TAIL].map(|section| pressure(uops, &sections[section])[0]);
        let temporaries = (needed[0].max(needed[1]) + 2).clamp(registers / 8 + 4, registers * 13 / 16);
        // A product's sums come before everything else.
        let sums = uops.iter().filter(|uop| matches!(uop.form, Form::Accumulate(..)));
        sums.for_each(|uop| weights[uop.inputs[0]] = usize::MAX);
        let temporaries = temporaries
            .min(registers - weights.iter().filter(|&&w| w == usize::MAX).count().min(registers / 2));
        let mut wanted: Vec<Uid> =
            (0..uops.len()).filter(|&id| escapes[id] && uops[id].class() == Class::Vector).collect();
        wanted.sort_by_key(|&id| std::cmp::Reverse(weights[id]));
        wanted.truncate(registers - temporaries);
        let mut pinned = vec![None; uops.len()];
        wanted.iter().zip((0..registers as u8).rev()).for_each(|(&id, register)| pinned[id] = Some(register));
        Allocator {
            code: Assembler { bytes: Vec::new(), avx2: builder.avx2 },
            frame,
            pointers: Vec::new(),
            caller: 0,
            uops,
            ports,
            callees,
            escapes,
            pinned,
            homes: vec![None; uops.len()],
            vacant: Vec::new(),
            next: vec![NEVER; uops.len()],
            held: [vec![None; registers - wanted.len()], vec![None; REMAINING.into()]],
            locked: SmallVec::new(),
        }
    }

    /// A uop's inputs that are values, with accumulators in place of their reads.
    fn operands(&self, id: Uid) -> SmallVec<[Uid; 3]> {
        let values = self.uops[id].inputs.iter().filter(|&&input| self.uops[input].class() != Class::Effect);
        values
            .map(
                |&input| if self.uops[input].form == Form::Read { self.uops[input].inputs[0] } else { input },
            )
            .collect()
    }

    pub fn section(&mut self, ids: &[Uid]) {
        let ids: Vec<Uid> = ids.iter().copied().filter(|&id| self.uops[id].form != Form::Read).collect();
        // The tail may be written twice, and must then spill its values again.
        ids.iter().filter(|&&id| !self.escapes[id]).for_each(|&id| self.homes[id] = None);
        // Going backward leaves each value's first use in `next`, and each later one with the use before it.
        self.next.fill(NEVER);
        let mut later = vec![SmallVec::<[usize; 3]>::new(); ids.len()];
        for (position, &id) in ids.iter().enumerate().rev() {
            let operands = self.operands(id);
            later[position] = operands.iter().map(|&input| self.next[input]).collect();
            operands.iter().for_each(|&input| self.next[input] = position);
        }
        self.held.iter_mut().for_each(|held| held.fill(None));
        self.aim_at_variables(&ids);
        let lasting = self.lasting_loads(&ids);
        for (&id, later) in ids.iter().zip(later) {
            if let Some(home) = self.source(id).filter(|_| lasting[id]) {
                self.homes[id] = Some(home);
                continue;
            }
            let operands = self.operands(id);
            operands.iter().zip(later).for_each(|(&input, next)| self.next[input] = next);
            self.locked = operands.iter().copied().collect();
            self.uop(id, &operands);
            for &input in operands.iter().filter(|&&input| !self.escapes[input] && self.next[input] == NEVER)
            {
                self.vacant.extend(
                    self.homes[input].take_if(|home| matches!(home, Place::Memory { base: RBP, .. })),
                );
            }
        }
    }

    /// Where a plain load reads, if an instruction can name that as its operand.
    fn source(&self, id: Uid) -> Option<Place> {
        let Uop { form: Form::Load(load, Address::Port { port, scale, offset }), ref inputs, section } =
            self.uops[id]
        else {
            return None;
        };
        let is_plain = inputs.is_empty()
            && scale <= 8
            && op::LOAD.iter().any(|plain| (plain.map, plain.code) == (load.map, load.code));
        // Another section finds it there only if neither the pointer nor the memory changes.
        let is_fixed = section == Section::Entry && self.ports[port].repeats && !self.ports[port].rewritten;
        let stays = !self.escapes[id] || (is_fixed && self.pinned[id].is_none());
        Some(Place::Memory { base: self.pointers[port].filter(|_| is_plain && stays)?, scale, offset })
    }

    /// For each of these uops that is a load, whether its memory is the same until its last use among them.
    fn lasting_loads(&self, ids: &[Uid]) -> Vec<bool> {
        let is_rewritten = |id: Uid| match self.uops[id].form {
            Form::Load(_, Address::Port { port, .. })
            | Form::Store(_, Address::Port { port, .. }, _)
            | Form::StoreRemaining(_, Address::Port { port, .. }) => self.ports[port].rewritten,
            _ => false,
        };
        // Copies of the body never touch one another's columns.
        let (mut lasting, mut open) = (vec![true; self.uops.len()], Vec::<Uid>::new());
        let mut overwritten = vec![false; self.uops.len()];
        for &id in ids {
            self.uops[id].inputs.iter().for_each(|&input| lasting[input] &= !overwritten[input]);
            match self.uops[id].class() {
                _ if !is_rewritten(id) => {}
                Class::Effect => open.retain(|&load| {
                    overwritten[load] = self.uops[load].section == self.uops[id].section;
                    !overwritten[load]
                }),
                _ => open.push(id),
            }
        }
        lasting
    }

    /// Has an accumulator's next value computed in its register, where nothing reads the old one afterward.
    fn aim_at_variables(&mut self, ids: &[Uid]) {
        let mut last_read = vec![0; self.uops.len()];
        for (position, &id) in ids.iter().enumerate() {
            let operands = self.operands(id);
            if let (Form::Write, &[variable, value]) = (self.uops[id].form, &operands[..]) {
                let made = ids[..position].iter().rposition(|&other| other == value);
                let is_own = matches!(self.uops[value].form, Form::Vector(..)) && !self.escapes[value];
                if is_own && made.is_some_and(|made| made >= last_read[variable]) {
                    self.pinned[value] = self.pinned[variable];
                }
            }
            operands.iter().for_each(|&input| last_read[input] = position);
        }
    }

    fn class(&self, id: Uid) -> usize {
        self.uops[id].class() as usize
    }

    fn resident(&self, id: Uid) -> Option<u8> {
        self.pinned[id]
            .or_else(|| self.held[self.class(id)].iter().position(|&held| held == Some(id)).map(|r| r as u8))
    }

    fn place(&self, id: Uid) -> Place {
        self.resident(id).map(Place::Register).or(self.homes[id]).expect("a live value is somewhere")
    }

    fn fetch(&mut self, class: usize, register: u8, from: Place) {
        match class {
            0 => self.code.vector(op::LOAD[0], [register, 0], from, UNMASKED, None),
            _ => self.code.vex(op::MASK_LOAD, false, [register, 0], from, None),
        }
    }

    /// Writes a register to a value's place in memory.
    fn save(&mut self, id: Uid, register: u8) {
        let home = *self.homes[id].get_or_insert_with(|| {
            // Another section may run again, and overwrite its vacant places, while an escaping value lives.
            self.vacant.pop_if(|_| !self.escapes[id]).unwrap_or_else(|| {
                self.frame += self.code.vector_bytes();
                at(RBP, self.frame - self.code.vector_bytes())
            })
        });
        match self.class(id) {
            0 => self.code.vector(op::STORE[0], [register, 0], home, UNMASKED, None),
            _ => self.code.vex(op::MASK_STORE, false, [register, 0], home, None),
        }
    }

    /// Finds a register for `id`. Locked values stay, but for dead ones if the uop reads before it writes.
    fn take(&mut self, id: Uid, reuse: bool) -> u8 {
        self.pinned[id].unwrap_or_else(|| self.take_in(self.class(id), id, reuse))
    }

    fn take_in(&mut self, class: usize, id: Uid, reuse: bool) -> u8 {
        let wait = |held: Option<Uid>| match held {
            Some(other) if self.locked.contains(&other) && !(reuse && self.next[other] == NEVER) => 0,
            Some(other) => self.next[other],
            None => NEVER,
        };
        let register = (class..self.held[class].len())
            .rev()
            .max_by_key(|&r| wait(self.held[class][r]))
            .expect("there are registers");
        if let Some(other) = self.held[class][register].replace(id)
            && self.next[other] != NEVER
            && self.homes[other].is_none()
        {
            self.save(other, register as u8);
        }
        register as u8
    }

    fn register(&mut self, id: Uid) -> u8 {
        self.resident(id).unwrap_or_else(|| {
            let from = self.place(id);
            let register = self.take(id, false);
            self.fetch(self.class(id), register, from);
            register
        })
    }

    /// An operand that may stay in memory. It does unless it is a load that is needed again.
    fn operand(&mut self, id: Uid) -> Place {
        let is_shared =
            matches!(self.uops[id].form, Form::Load(..)) && !self.escapes[id] && self.next[id] != NEVER;
        if is_shared { Place::Register(self.register(id)) } else { self.place(id) }
    }

    /// Writes `register` to where other sections find `id`.
    fn publish(&mut self, id: Uid, register: u8) {
        match self.pinned[id] {
            Some(pinned) if pinned == register => {}
            Some(pinned) => self.fetch(0, pinned, Place::Register(register)),
            None => self.save(id, register),
        }
    }
}
