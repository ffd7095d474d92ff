//! Writes each uop's instructions, once its values have registers.

use smallvec::SmallVec;

use super::{Allocator, NEVER, REMAINING, UNMASKED};
use crate::jit::assemble::{Condition, Place, R11, RAX, RBP, RCX, RDI, Scalar, at};
use crate::jit::opcodes::{self as op, Forms, Opcode};
use crate::jit::uop::{Address, Class, Form, Uid};

const COMMUTING: [Forms; 6] = [op::ADD, op::MUL, op::INT_ADD, op::AND, op::OR, op::XOR];

impl Allocator<'_> {
    /// Whether a uop may overwrite the register of its input.
    fn is_spent(&self, id: Uid) -> bool {
        self.pinned[id].is_none() && self.next[id] == NEVER && self.resident(id).is_some()
    }

    /// Writes an instruction whose result replaces its first operand.
    fn overwrite(
        &mut self,
        id: Uid,
        op: Opcode,
        [first, second, third]: [Uid; 3],
        immediate: Option<u8>,
    ) -> u8 {
        let second = self.register(second);
        let (from, third) = (self.place(first), self.place(third));
        let result = match from {
            Place::Register(register) if self.is_spent(first) => {
                self.held[0][usize::from(register)] = Some(id);
                register
            }
            _ => {
                let register = self.take(id, false);
                self.fetch(0, register, from);
                register
            }
        };
        self.code.vector(op, [result, second], third, UNMASKED, immediate);
        result
    }

    fn fma(&mut self, id: Uid, op: Opcode, [a, b, c]: [Uid; 3]) -> u8 {
        let (a, b) = if self.is_spent(b) || (!self.is_spent(a) && self.resident(a).is_none()) {
            (b, a)
        } else {
            (a, b)
        };
        let (order, operands) = match (self.is_spent(a), self.resident(b).is_some()) {
            (true, true) => (0x10, [a, b, c]),
            (true, false) => (0, [a, c, b]),
            (false, _) => (0x20, [c, a, b]),
        };
        self.overwrite(id, Opcode { code: op.code + order, ..op }, operands, None)
    }

    /// A register that holds a port's pointer.
    fn pointer(&mut self, port: usize) -> u8 {
        self.pointers[port].unwrap_or_else(|| {
            self.code.scalar(Scalar::Move, RAX, at(RDI, 16 * port));
            RAX
        })
    }

    fn address(&mut self, address: Address) -> Place {
        match address {
            Address::Port { port, scale, offset } if scale > 8 => {
                self.code.scale_column(scale);
                self.code.scalar(
                    Scalar::Add,
                    RAX,
                    self.pointers[port].map_or(at(RDI, 16 * port), Place::Register),
                );
                Place::Memory { base: RAX, scale: 0, offset }
            }
            Address::Port { port, scale, offset } => {
                Place::Memory { base: self.pointer(port), scale, offset }
            }
            Address::Slot(port) => at(RDI, 16 * port),
            Address::Frame(offset) => at(RBP, offset),
        }
    }

    fn gather(&mut self, id: Uid, op: Opcode, port: usize, positions: Uid) -> u8 {
        let (positions, result) = (self.register(positions), self.take(id, false));
        self.locked.push(id);
        let spare = self.take_in(Class::Mask as usize, id, false);
        self.held[Class::Mask as usize][usize::from(spare)] = None;
        let base = self.pointer(port);
        self.code.gather(op, [result, positions, spare], base);
        result
    }

    /// Moves small elements one by one, for as many as `R11` says lie within the row. There is at least one.
    fn each_remaining(&mut self, forms: Forms, registers: [u8; 2], size: u8, address: Address) {
        let Place::Memory { base, scale, offset } = self.address(address) else {
            unreachable!("an address is in memory")
        };
        let mut exits = SmallVec::<[usize; 8]>::new();
        for lane in 0..8 {
            if lane > 0 {
                self.code.compare(R11, lane.into());
                exits.push(self.code.jump_ahead(Condition::AtMost));
            }
            let place = Place::Memory { base, scale, offset: offset + i32::from(lane * size) };
            self.code.vector(forms[usize::from(size) - 1], registers, place, UNMASKED, Some(lane));
        }
        exits.into_iter().for_each(|exit| self.code.land(exit));
    }

    pub(super) fn uop(&mut self, id: Uid, inputs: &[Uid]) {
        let result = match (self.uops[id].form, inputs) {
            (Form::Constant(index), _) => {
                let home = Place::Code(self.code.vector_bytes() * index);
                self.homes[id] = Some(home);
                return self.pinned[id].into_iter().for_each(|pinned| self.fetch(0, pinned, home));
            }
            (Form::Remaining, _) => return self.pinned[id] = Some(REMAINING),
            (Form::Vector(op, _), &[x, y])
                if COMMUTING.as_flattened().contains(&op)
                    && self.resident(x).is_none()
                    && self.resident(y).is_some() =>
            {
                return self.uop(id, &[y, x]);
            }
            (Form::Shift(op, kind, count), &[input]) => {
                let input = self.register(input);
                let result = self.take(id, true);
                self.code.vector(op, [kind, result], Place::Register(input), UNMASKED, Some(count));
                result
            }
            (Form::Vector(op, immediate) | Form::Compare(op, immediate), [first @ .., last]) => {
                let second = first.first().map_or(0, |&first| self.register(first));
                let last = self.operand(*last);
                let result = self.take(id, true);
                self.code.vector(op, [result, second], last, UNMASKED, immediate);
                result
            }
            (Form::Narrow(op, immediate), &[input]) => {
                let input = self.register(input);
                let result = self.take(id, true);
                self.code.vector(op, [input, 0], Place::Register(result), UNMASKED, immediate);
                result
            }
            (Form::Mask(op, immediate), [first @ .., last]) => {
                let (second, last) =
                    (first.first().map_or(0, |&first| self.register(first)), self.register(*last));
                let result = self.take(id, true);
                self.code.vex(op, !first.is_empty(), [result, second], Place::Register(last), immediate);
                result
            }
            (Form::Fma(op), &[a, b, c]) => self.fma(id, op, [a, b, c]),
            (Form::Overwrite(op, immediate), &[a, b, c]) => self.overwrite(id, op, [a, b, c], immediate),
            (Form::Compress(op), &[mask, input]) => {
                let (mask, input) = (self.register(mask), self.register(input));
                let result = self.take(id, true);
                self.code.vector(op, [input, 0], Place::Register(result), (mask, true), None);
                result
            }
            (Form::Prefetch(address), _) => {
                let place = self.address(address);
                return self.code.prefetch(place);
            }
            (Form::Blend(op), &[mask, no, yes]) => {
                let (mask, no, yes) = (self.register(mask), self.register(no), self.place(yes));
                let result = self.take(id, true);
                match self.code.avx2 {
                    true => {
                        self.code.vector(op::BLEND_BY_VECTOR, [result, no], yes, UNMASKED, Some(mask << 4))
                    }
                    false => self.code.vector(op, [result, no], yes, (mask, false), None),
                }
                result
            }
            (Form::Gather(op, port), &[positions]) => self.gather(id, op, port, positions),
            (Form::Element(op, port, position), _) => {
                let (result, scale) = (self.take(id, true), 4 << u8::from(op.wide));
                self.code.load_word(RAX, at(RBP, position));
                let from = match self.pointers[port] {
                    Some(base) => Place::Lanes { base, positions: RAX, scale },
                    None => {
                        self.code.shift_left(RAX, scale.ilog2() as u8);
                        self.code.scalar(Scalar::Add, RAX, at(RDI, 16 * port));
                        at(RAX, 0)
                    }
                };
                self.code.vector(Opcode { wide: false, ..op }, [result, 0], from, UNMASKED, None);
                result
            }
            (Form::LoadRemaining(size, address), _) => {
                let result = self.take(id, true);
                self.code.vector(op::XOR[0], [result, result], Place::Register(result), UNMASKED, None);
                self.each_remaining(op::INSERT_SMALL, [result, result], size, address);
                result
            }
            (Form::StoreRemaining(size, address), &[value]) => {
                let value = self.register(value);
                return self.each_remaining(op::EXTRACT_SMALL, [value, 0], size, address);
            }
            (Form::Load(op, address), &[mask]) if self.code.avx2 => {
                let (mask, result, from) = (self.register(mask), self.take(id, true), self.address(address));
                let op = op::LOAD_BY_VECTOR[usize::from(op.prefix == op::LOAD[1].prefix)];
                self.code.vector(op, [result, mask], from, UNMASKED, None);
                result
            }
            (Form::Store(op, address, _), &[value, mask]) if self.code.avx2 => {
                let (value, mask, to) = (self.register(value), self.register(mask), self.address(address));
                return self.code.vector(
                    op::STORE_BY_VECTOR[usize::from(op.wide)],
                    [value, mask],
                    to,
                    UNMASKED,
                    None,
                );
            }
            (Form::Load(op, address), mask) => {
                let mask = mask.first().map_or(UNMASKED, |&mask| (self.register(mask), true));
                let (result, from) = (self.take(id, true), self.address(address));
                self.code.vector(op, [result, 0], from, mask, None);
                result
            }
            (Form::Store(op, address, immediate), [value, mask @ ..]) => {
                let (value, mask) =
                    (self.register(*value), mask.first().map_or(0, |&mask| self.register(mask)));
                let to = self.address(address);
                return self.code.vector(op, [value, 0], to, (mask, false), immediate);
            }
            (form @ (Form::Column | Form::Count), _) => {
                let (result, from) = (self.take(id, true), if form == Form::Column { RCX } else { R11 });
                if self.code.avx2 {
                    self.code.vex(op::FROM_REGISTER, false, [result, 0], Place::Register(from), None);
                    self.code.vector(op::BROADCAST[0], [result, 0], Place::Register(result), UNMASKED, None);
                } else {
                    self.code.vector(
                        op::BROADCAST_REGISTER,
                        [result, 0],
                        Place::Register(from),
                        UNMASKED,
                        None,
                    );
                }
                result
            }
            (Form::Variable(_), &[initial]) => self.register(initial),
            (Form::Write, &[variable, value]) => {
                let value = self.register(value);
                return self.publish(variable, value);
            }
            (Form::Accumulate(op, _), &[variable, ref first @ .., last]) => {
                let total = self.register(variable);
                let (first, last) =
                    (first.first().map_or(total, |&first| self.register(first)), self.operand(last));
                self.code.vector(op, [total, first], last, UNMASKED, None);
                if self.pinned[variable].is_none() {
                    self.save(variable, total);
                }
                return;
            }
            (Form::Call(callee), guard) => {
                let skip = guard.first().map(|&guard| {
                    let guard = self.register(guard);
                    let test = if self.code.avx2 { op::VECTOR_TEST } else { op::MASK_TEST };
                    self.code.vex(test, self.code.avx2, [guard, 0], Place::Register(guard), None);
                    self.code.jump_ahead(Condition::Zero)
                });
                self.code.set(RAX, std::ptr::from_ref(&self.callees[callee]).expose_provenance() as u64);
                self.code.call(self.caller);
                return skip.into_iter().for_each(|skip| self.code.land(skip));
            }
            (form, _) => unreachable!("{form:?} has the wrong inputs"),
        };
        if self.escapes[id] {
            self.publish(id, result);
        }
    }
}
