//! Steps as machine code.

use anyhow::Result;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder, types};
use rustc_hash::FxHashSet;
use tenzr_elementwise::Lane;

use super::memory::Array;
use super::{Emitter, Reg};
use crate::schedule::buffers::Place;
use crate::schedule::run::FUEL;
use crate::schedule::step::{Action, Loop, Repeat, Step};

/// The work of a step that calls nothing.
const LEAST_WORK: usize = 4;

/// The most steps of a loop's test that is emitted twice.
const SHORT_TEST: usize = 12;

/// Visits the actions of a loop, at any depth.
fn each_action(whole: &Loop, visit: &mut dyn FnMut(&Action, &[Place])) {
    fn among(steps: &[Step], visit: &mut dyn FnMut(&Action, &[Place])) {
        for step in steps {
            match step {
                Step::Act(action, places, _) => visit(action, places),
                Step::Cond(_, branches) => branches.iter().for_each(|steps| among(steps, visit)),
                Step::Loop(inner) => each_action(inner, visit),
                Step::Address { .. } | Step::Time(_) => {}
            }
        }
    }
    if let Repeat::While(test, _) = &whole.repeat {
        among(test, visit);
    }
    among(&whole.body, visit);
}

impl Emitter<'_> {
    /// Goes on in a block to which nothing more will jump.
    pub fn enter(&mut self, block: ir::Block) {
        self.code.seal_block(block);
        self.code.switch_to_block(block);
    }

    /// Goes on only if `condition` is zero.
    pub fn leave_if(&mut self, condition: Reg, to: ir::Block) {
        let next = self.code.create_block();
        self.code.ins().brif(condition, to, &[], next, &[]);
        self.enter(next);
    }

    /// Runs what `emit` makes only if `condition` is not zero.
    pub fn when(&mut self, condition: Reg, rarely: bool, emit: impl FnOnce(&mut Self)) {
        let [then, end] = std::array::from_fn(|_| self.code.create_block());
        if rarely {
            self.code.set_cold_block(then);
        }
        self.code.ins().brif(condition, then, &[], end, &[]);
        self.enter(then);
        emit(self);
        self.code.ins().jump(end, &[]);
        self.enter(end);
    }

    /// Runs what `emit` makes for each `step`th index from `start` on that is below `end`. Gives the next index.
    pub fn for_range<R>(
        &mut self,
        [start, end]: [Reg; 2],
        step: usize,
        emit: impl FnOnce(&mut Self, Reg) -> R,
    ) -> (Reg, R) {
        let [preheader, body, after] = std::array::from_fn(|_| self.code.create_block());
        let [index, last] = [body, after].map(|block| self.code.append_block_param(block, types::I64));
        let any = self.code.ins().icmp(IntCC::SignedLessThan, start, end);
        self.code.ins().brif(any, preheader, &[], after, &[start.into()]);
        self.enter(preheader);
        self.code.ins().jump(body, &[start.into()]);
        self.code.switch_to_block(body);
        let result = emit(self, index);
        let next = self.offset(index, step as isize);
        let more = self.code.ins().icmp(IntCC::SignedLessThan, next, end);
        self.code.ins().brif(more, body, &[next.into()], after, &[next.into()]);
        self.code.seal_block(body);
        self.enter(after);
        (last, result)
    }

    /// As [`Emitter::clamped`], in one instruction for an index that is in range.
    fn seldom_clamped(&mut self, index: Reg, most: usize) -> Reg {
        let [outside, next] = std::array::from_fn(|_| self.code.create_block());
        let result = self.code.append_block_param(next, types::I64);
        let is_outside = self.code.ins().icmp_imm_s(IntCC::UnsignedGreaterThan, index, most as i64);
        self.code.set_cold_block(outside);
        self.code.ins().brif(is_outside, outside, &[], next, &[index.into()]);
        self.enter(outside);
        let clamped = self.clamped(index, most);
        self.code.ins().jump(next, &[clamped.into()]);
        self.enter(next);
        result
    }

    /// Polls if this much work uses up the fuel.
    fn spend(&mut self, work: usize) {
        let fuel = self.code.use_var(self.fuel);
        let left = self.offset(fuel, -(work.clamp(LEAST_WORK, FUEL) as isize));
        self.code.def_var(self.fuel, left);
        let empty = self.code.ins().icmp_imm_s(IntCC::SignedLessThan, left, 0);
        self.when(empty, true, |e| {
            e.poll();
            let full = e.int(FUEL as isize);
            e.code.def_var(e.fuel, full);
        });
    }

    /// Finds the buffers that are best kept in memory, before any code is emitted.
    pub fn survey(&mut self, whole: &Loop) {
        each_action(whole, &mut |action, places| {
            let Action::Call(callee) = action else { return };
            for argument in self.regions.arguments_in_memory(callee) {
                self.registers.in_memory.insert(self.addresses.buffers.resolve(places[argument]).buffer);
            }
        });
    }

    /// Gives the work that it has not spent fuel for.
    fn steps(&mut self, steps: &[Step]) -> Result<usize> {
        let mut unspent = 0usize;
        for step in steps {
            self.held = 0;
            unspent = unspent.saturating_add(self.step(step)?);
        }
        Ok(unspent)
    }

    fn step(&mut self, step: &Step) -> Result<usize> {
        match step {
            Step::Act(action, places, _) => {
                let arrays: Vec<Array> = places.iter().map(|&place| self.array(place)).collect();
                return self.act(action, &arrays);
            }
            Step::Address { pointer, from, indices } => {
                let mut address = self.address(*from);
                for index in indices {
                    let array = self.array(index.at);
                    let position = self.load(&array, Lane::I64, 0);
                    // Without a branch, Cranelift takes what never changes out of the loop.
                    let is_fixed = array.in_registers()
                        && !self.written.contains(&self.addresses.buffers.resolve(index.at).buffer);
                    let position = if is_fixed {
                        self.clamped(position, index.most)
                    } else {
                        self.seldom_clamped(position, index.most)
                    };
                    address = self.stepped(address, position, index.stride);
                }
                self.point(*pointer, address);
            }
            Step::Cond(index, branches) => {
                let (array, end, mut most) = (self.array(*index), self.code.create_block(), 0);
                let index = self.load(&array, Lane::I64, 0);
                for (i, branch) in branches.iter().enumerate() {
                    let other = if i + 1 < branches.len() { self.code.create_block() } else { end };
                    if other != end {
                        let differs = self.code.ins().icmp_imm_s(IntCC::NotEqual, index, i as i64);
                        self.leave_if(differs, other);
                    }
                    most = self.steps(branch)?.max(most);
                    self.code.ins().jump(end, &[]);
                    self.enter(other);
                }
                return Ok(most);
            }
            Step::Loop(body) => return self.repeat(body, false),
            Step::Time(_) => {}
        }
        Ok(LEAST_WORK)
    }

    fn act(&mut self, action: &Action, arrays: &[Array]) -> Result<usize> {
        match action {
            Action::Call(callee) if self.indexed(callee, arrays) => return Ok(1 << 10),
            Action::Call(callee) => {
                if let Some(work) = self.region(callee, arrays) {
                    return Ok(work);
                }
                match callee.direct()? {
                    Some(direct) => self.call_direct(direct, arrays, action.inputs()),
                    None => self.call_action(action, arrays),
                }
            }
            Action::Copy(transfer) if self.transfer(transfer, arrays) => {}
            Action::Check(check) if check.detail.size() == 1 => {
                let (failed, detail) =
                    (self.load(&arrays[0], Lane::Bool, 0), self.load(&arrays[1], Lane::I64, 0));
                let [raise, next] = std::array::from_fn(|_| self.code.create_block());
                self.code.set_cold_block(raise);
                self.code.ins().brif(failed, raise, &[], next, &[]);
                self.enter(raise);
                let check = self.pointer_to(&**check);
                self.code.ins().jump(self.failed, &[check.into(), detail.into()]);
                self.enter(next);
            }
            // Reading freed memory is a fault of the schedule, which its interpreter shows as well.
            Action::Poison(bytes) if *bytes < 256 || arrays[0].in_registers() => {}
            _ => self.call_action(action, arrays),
        }
        Ok(action.work())
    }

    /// Gives the work that it has not spent fuel for. An `outermost` loop has nobody to leave that to.
    pub fn repeat(&mut self, whole: &Loop, outermost: bool) -> Result<usize> {
        let (mut written, buffers) = (FxHashSet::default(), &self.addresses.buffers);
        each_action(whole, &mut |action, places| {
            written.extend(places[action.inputs()..].iter().map(|&place| buffers.resolve(place).buffer))
        });
        let outer = std::mem::replace(&mut self.written, written);
        for carry in &whole.rotating {
            let home = self.address(carry.home);
            self.rotate(carry.pointer, home);
        }
        let body = |e: &mut Self| {
            let work = e.steps(&whole.body)?;
            let targets: Vec<Reg> = whole.rotating.iter().map(|carry| e.address(carry.next.into())).collect();
            whole.rotating.iter().zip(targets).for_each(|(carry, target)| e.rotate(carry.pointer, target));
            anyhow::Ok(work.max(LEAST_WORK))
        };
        let unspent = match &whole.repeat {
            Repeat::While(test, going) => {
                let [top, start, end] = std::array::from_fn(|_| self.code.create_block());
                let branch = |e: &mut Self, to: ir::Block| {
                    let (work, going) = (e.steps(test)?, e.array(*going));
                    let going = e.load(&going, Lane::Bool, 0);
                    e.code.ins().brif(going, to, &[], end, &[]);
                    anyhow::Ok(work)
                };
                // A short test is written out again at the end of the step, which saves a jump.
                let is_short = test.len() <= SHORT_TEST
                    && !test.iter().any(|step| matches!(step, Step::Cond(..) | Step::Loop(_)));
                if !is_short {
                    self.code.ins().jump(top, &[]);
                    self.code.switch_to_block(top);
                }
                let testing = branch(self, start)?;
                self.enter(start);
                if is_short {
                    self.code.ins().jump(top, &[]);
                    self.code.switch_to_block(top);
                }
                let work = body(self)?;
                self.spend(work.saturating_add(testing));
                if is_short {
                    branch(self, top)?;
                } else {
                    self.code.ins().jump(top, &[]);
                }
                self.code.seal_block(top);
                self.enter(end);
                testing
            }
            Repeat::Times(length, rows) => {
                let starts: Vec<Reg> = rows.iter().map(|&(_, start, _)| self.address(start)).collect();
                let range = [0, *length as isize].map(|bound| self.int(bound));
                let each = |e: &mut Self, index| {
                    for (&(pointer, _, pitch), start) in rows.iter().zip(starts) {
                        let row = e.stepped(start, index, pitch);
                        e.point(pointer, row);
                    }
                    let work = body(e)?;
                    let total = work.saturating_mul(*length);
                    if total <= if outermost { 16 * FUEL } else { FUEL } {
                        return Ok(total);
                    }
                    e.spend(work);
                    anyhow::Ok(0)
                };
                self.for_range(range, 1, each).1?
            }
        };
        if !whole.rotating.is_empty() {
            self.settle(&whole.rotating);
        }
        self.written = outer;
        Ok(unspent)
    }
}
