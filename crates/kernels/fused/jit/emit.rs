//! Lays out the generated function: its constants, its loops over rows and columns, and its way to call out.
//!
//! `RDI` points at the slots, `RSI` counts the rows left, `RDX` is the number of columns, `RCX` the current column
//! and `RBP` the frame. `RAX` and `R11` are scratch.

use super::allocate::{Allocator, REMAINING};
use super::assemble::{Assembler, Condition, Place, R11, RAX, RBP, RCX, RDI, RDX, RSI, Scalar, at};
use super::lower::Lowered;
use super::order::{ENTRY, EXIT, ROW_END, ROW_START, TAIL, WHOLE};
use super::{Callee, Emitted, opcodes as op};

use crate::program::{Operand, Program, Step, Varies};

/// The registers that hold the pointers of ports.
const POINTERS: [u8; 8] = [8, 9, 10, 3, 12, 13, 14, 15];

/// The registers in use that a callee must preserve, and those that it need not.
const PRESERVED: [u8; 6] = [RBP, 3, 12, 13, 14, 15];
const VOLATILE: [u8; 8] = [RCX, RDX, RSI, RDI, 8, 9, 10, R11];

/// The bytes of the frame in which a call keeps all vector and mask registers.
const SAVED: usize = 33 * 64;

/// Wraps the `loops` in a function. If the lanes that remain of a row are always so many, it sets their mask.
pub fn function(
    lowered: &Lowered,
    ports: &[Operand],
    callees: &[Callee],
    pointers: Vec<Option<u8>>,
    remaining: Option<usize>,
    loops: impl FnOnce(&mut Allocator),
) -> Emitted {
    let areas = lowered.builder.areas;
    let mut a = Allocator::new(lowered, ports, callees, areas + if callees.is_empty() { 0 } else { SAVED });
    for constant in &lowered.builder.pool {
        a.code.put(bytemuck::cast_slice(&constant[..lowered.builder.lanes()]));
    }
    a.caller = a.code.here();
    if !callees.is_empty() {
        caller(&mut a.code, areas);
    }
    a.pointers = pointers;

    let entry = a.code.here();
    // A call out needs them all, for the stack's alignment.
    let is_used =
        |&register: &u8| register == RBP || !callees.is_empty() || a.pointers.contains(&Some(register));
    let preserved: Vec<u8> = PRESERVED.into_iter().filter(is_used).collect();
    preserved.iter().for_each(|&register| a.code.push(register));
    a.code.scalar(Scalar::Move, RBP, Place::Register(RCX));
    for (port, pointer) in a.pointers.iter().enumerate() {
        pointer.iter().for_each(|&pointer| a.code.scalar(Scalar::Move, pointer, at(RDI, 16 * port)));
    }
    a.code.set(RCX, 0);
    if let Some(lanes) = remaining {
        a.code.set(R11, lanes as u64);
        mask_remaining(&mut a.code);
    }
    a.section(&lowered.sections[ENTRY]);
    loops(&mut a);
    a.section(&lowered.sections[EXIT]);
    preserved.iter().rev().for_each(|&register| a.code.pop(register));
    a.code.zero_upper();
    a.code.ret();
    (a.code.bytes, entry, a.frame.next_multiple_of(64))
}

pub fn emit(program: &Program, lowered: &Lowered, callees: &[Callee]) -> Emitted {
    let remaining = lowered.walk.straight.then(|| program.columns % lowered.builder.lanes());
    function(lowered, &program.ports, callees, pointers(&uses(program)), remaining, |a| {
        let row = a.code.here();
        if lowered.walk.straight {
            a.section(&lowered.sections[WHOLE]);
        } else {
            a.section(&lowered.sections[ROW_START]);
            columns(a, lowered, program.columns);
            a.section(&lowered.sections[ROW_END]);
        }
        for (port, operand) in program.ports.iter().enumerate() {
            if program.rows > 1 && (!operand.repeats || operand.varies == Varies::ByRow) {
                advance(a, port);
            }
        }
        a.code.add(RSI, -1);
        a.code.jump_back(Condition::Greater, row);
    })
}

/// Moves a port on by the step in its slot.
pub fn advance(a: &mut Allocator, port: usize) {
    let step = at(RDI, 16 * port + 8);
    if let Some(pointer) = a.pointers[port] {
        a.code.scalar(Scalar::Add, pointer, step);
    } else {
        a.code.scalar(Scalar::Move, RAX, step);
        a.code.scalar(Scalar::AddTo, RAX, at(RDI, 16 * port));
    }
}

pub fn advance_by(a: &mut Allocator, port: usize, bytes: isize) {
    if let (Some(pointer), Ok(bytes)) = (a.pointers[port], i32::try_from(bytes)) {
        return a.code.add(pointer, bytes);
    }
    a.code.set(RAX, bytes as u64);
    a.code.scalar(Scalar::AddTo, RAX, a.pointers[port].map_or(at(RDI, 16 * port), Place::Register));
}

/// Sets the mask of the first `R11` lanes. That number must fit the byte that the instruction reads.
fn mask_remaining(code: &mut Assembler) {
    // AVX2 code makes its mask with uops.
    if code.avx2 {
        return;
    }
    code.set(RAX, u64::MAX);
    code.vex(op::ZERO_HIGH_BITS, false, [RAX, R11], Place::Register(RAX), None);
    code.vex(op::MASK_FROM_REGISTER, false, [REMAINING, 0], Place::Register(RAX), None);
}

/// The loops along one row.
fn columns(a: &mut Allocator, lowered: &Lowered, columns: usize) {
    a.code.set(RCX, 0);
    if let Some((port, size)) = lowered.walk.aligned {
        let pointer = a.pointers[port].map_or(at(RDI, 16 * port), Place::Register);
        a.code.set(R11, 0);
        a.code.scalar(Scalar::Subtract, R11, pointer);
        a.code.and(R11, 4 * lowered.builder.lanes() as i32 - 1);
        let aligned = a.code.jump_ahead(Condition::Zero);
        a.code.shift_right(R11, size.ilog2() as u8);
        a.code.scalar(Scalar::Compare, R11, Place::Register(RDX));
        let fits = a.code.jump_ahead(Condition::AtMost);
        a.code.scalar(Scalar::Move, R11, Place::Register(RDX));
        a.code.land(fits);
        mask_remaining(&mut a.code);
        a.section(&lowered.sections[TAIL]);
        a.code.scalar(Scalar::Move, RCX, Place::Register(R11));
        a.code.land(aligned);
    }
    if lowered.walk.copies > 0 {
        let step = (lowered.walk.copies * lowered.builder.lanes()) as i32;
        a.code.scalar(Scalar::Address, R11, Place::Memory { base: RDX, scale: 0, offset: -step });
        a.code.scalar(Scalar::Compare, RCX, Place::Register(R11));
        let (skip, whole) = (a.code.jump_ahead(Condition::Greater), a.code.here());
        a.section(&lowered.sections[WHOLE]);
        a.code.add(RCX, step);
        a.code.scalar(Scalar::Compare, RCX, Place::Register(R11));
        a.code.jump_back(Condition::AtMost, whole);
        a.code.land(skip);
    }
    if lowered.walk.known {
        a.code.set(R11, (columns % lowered.builder.lanes()) as u64);
        mask_remaining(&mut a.code);
        return a.section(&lowered.sections[TAIL]);
    }
    a.code.scalar(Scalar::Compare, RCX, Place::Register(RDX));
    let (skip, tail) = (a.code.jump_ahead(Condition::AtLeast), a.code.here());
    if lowered.walk.overlaps {
        let offset = -(lowered.builder.lanes() as i32);
        a.code.scalar(Scalar::Address, R11, Place::Memory { base: RDX, scale: 0, offset });
        a.code.scalar(Scalar::Compare, RCX, Place::Register(R11));
        let fits = a.code.jump_ahead(Condition::AtMost);
        a.code.scalar(Scalar::Move, RCX, Place::Register(R11));
        a.code.land(fits);
    } else {
        a.code.scalar(Scalar::Move, R11, Place::Register(RDX));
        a.code.scalar(Scalar::Subtract, R11, Place::Register(RCX));
        mask_remaining(&mut a.code);
    }
    a.section(&lowered.sections[TAIL]);
    a.code.add(RCX, lowered.builder.lanes() as i32);
    a.code.scalar(Scalar::Compare, RCX, Place::Register(RDX));
    a.code.jump_back(Condition::Less, tail);
    a.code.land(skip);
}

/// How much the loops use each port. An index stays in its slot, from where it is loaded.
fn uses(program: &Program) -> Vec<usize> {
    let mut uses = vec![0; program.ports.len()];
    for (step, _) in &program.steps {
        if let Step::Load { port, .. }
        | Step::Store { port, .. }
        | Step::Lookup { port, .. }
        | Step::Prefetch { port }
        | Step::FoldRow { port, .. }
        | Step::FoldColumns { port, .. } = *step
        {
            uses[port] += if program.ports[port].varies == Varies::ByColumn { 16 } else { 1 };
        }
    }
    uses
}

/// Gives registers to the ports that are used most.
pub fn pointers(uses: &[usize]) -> Vec<Option<u8>> {
    let mut ports: Vec<usize> = (0..uses.len()).filter(|&port| uses[port] > 0).collect();
    ports.sort_by_key(|&port| std::cmp::Reverse(uses[port]));
    let mut pointers = vec![None; uses.len()];
    ports.iter().zip(POINTERS).for_each(|(&port, register)| pointers[port] = Some(register));
    pointers
}

/// A subroutine that calls the callee in `RAX`, and changes no other register.
/// With the entry's pushes and its own, the stack is aligned to 16 bytes at the call.
fn caller(code: &mut Assembler, saved: usize) {
    let transfer = |code: &mut Assembler, vector, mask| {
        let (vectors, masks) = if code.avx2 { (16, 0) } else { (32, 8) };
        (0..vectors).for_each(|r| {
            code.vector(vector, [r, 0], at(RBP, saved + 64 * usize::from(r)), (0, false), None)
        });
        (1..masks)
            .for_each(|k| code.vex(mask, false, [k, 0], at(RBP, saved + 64 * 32 + 8 * usize::from(k)), None));
    };
    VOLATILE.iter().for_each(|&register| code.push(register));
    transfer(code, op::STORE[0], op::MASK_STORE);
    code.zero_upper();
    code.scalar(Scalar::Move, RDI, Place::Register(RAX));
    code.scalar(Scalar::Move, RSI, Place::Register(RBP));
    code.set(RAX, (super::call as *const ()).expose_provenance() as u64);
    code.call_rax();
    transfer(code, op::LOAD[0], op::MASK_LOAD);
    VOLATILE.iter().rev().for_each(|&register| code.pop(register));
    code.ret();
}
