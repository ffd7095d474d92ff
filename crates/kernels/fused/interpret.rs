//! Runs a tile program with slice routines, a strip of elements at a time. It works on every processor.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use smallvec::SmallVec;
use tenzr_elementwise::{Routine, routine};

use crate::program::{Program, Slot, Step, Varies};
use crate::tile::{Folder, Tile};

/// The elements of a strip, and the bytes of a register that holds one.
const STRIP: usize = 512;
const REGISTER: usize = STRIP * 8 + 64;

/// Registers for the folds' own use.
const SPARE: usize = 3;

struct Prepared {
    varies: Varies,
    register: usize,
    routine: Option<Routine>,
    folder: Option<Folder>,
}

pub struct Interpreter {
    program: Program,
    steps: Vec<Prepared>,
    registers: usize,
}

impl Interpreter {
    pub fn new(program: Program) -> Interpreter {
        let mut last_use = vec![0; program.steps.len()];
        for (id, (step, _)) in program.steps.iter().enumerate() {
            step.inputs().iter().for_each(|&input| last_use[input] = id);
        }
        let (mut steps, mut free, mut registers) = (Vec::<Prepared>::new(), Vec::new(), SPARE);
        for (id, (step, lane)) in program.steps.iter().enumerate() {
            let varies = match step {
                Step::Constant(_) | Step::Prefetch { .. } => Varies::Never,
                Step::Index { port, .. } | Step::Load { port, .. } => program.ports[*port].varies,
                Step::Apply(..) | Step::Bitcast(_) | Step::Lookup { .. } => {
                    step.inputs().iter().fold(Varies::Never, |varies, &input| varies.max(steps[input].varies))
                }
                Step::Store { .. } | Step::FoldRow { .. } | Step::FoldColumns { .. } => Varies::ByColumn,
            };
            // A value that outlives a strip needs a register of its own.
            let register = (varies == Varies::ByColumn).then(|| free.pop()).flatten().unwrap_or_else(|| {
                registers += 1;
                registers - 1
            });
            let (routine, folder) = match step {
                Step::Apply(func, inputs) => {
                    let routine = routine(*func, program.steps[inputs[inputs.len() - 1]].1);
                    (Some(routine.expect("the function takes this type")), None)
                }
                Step::FoldRow { func, .. } | Step::FoldColumns { func, .. } => {
                    (None, Some(Folder::new(*func, *lane)))
                }
                _ => (None, None),
            };
            steps.push(Prepared { varies, register, routine, folder });
            for &value in step.inputs().iter().chain([&id]) {
                if last_use[value] <= id
                    && steps[value].varies == Varies::ByColumn
                    && !free.contains(&steps[value].register)
                {
                    free.push(steps[value].register);
                }
            }
        }
        Interpreter { program, steps, registers }
    }

    pub fn scratch(&self) -> usize {
        self.registers * REGISTER
    }

    /// # Safety
    /// As for [`crate::program::TileKernel::run`].
    pub unsafe fn run(&self, slots: &[Slot], rows: usize, columns: usize, scratch: *mut u8) {
        let mut values: SmallVec<[*mut u8; 64]> =
            self.steps.iter().map(|step| scratch.wrapping_add(step.register * REGISTER)).collect();
        // Short rows are packed side by side. The first strip is the largest, so its invariant values serve all.
        let height = if columns < STRIP / 4 { STRIP / columns } else { 1 };
        for row in (0..rows).step_by(height) {
            for column in (0..columns).step_by(STRIP) {
                let shape = [height.min(rows - row), STRIP.min(columns - column)];
                // SAFETY: the strip lies in the tile.
                unsafe { self.strip(slots, [row, column], shape, &mut values, scratch) };
            }
        }
    }

    unsafe fn strip(
        &self,
        slots: &[Slot],
        [row, column]: [usize; 2],
        shape: [usize; 2],
        values: &mut [*mut u8],
        scratch: *mut u8,
    ) {
        let Program { steps, ports, in_place, .. } = &self.program;
        let stale = if column > 0 {
            Varies::ByColumn
        } else if row > 0 {
            Varies::ByRow
        } else {
            Varies::Never
        };
        let (count, spare) = (shape[0] * shape[1], scratch.wrapping_add(REGISTER));
        for (id, ((step, lane), prepared)) in steps.iter().zip(&self.steps).enumerate() {
            if prepared.varies < stale {
                continue;
            }
            let (size, register) = (lane.size(), scratch.wrapping_add(prepared.register * REGISTER));
            let packed = |at: *mut u8| Tile::dense(at, shape[1], size);
            let operand = |port: usize, offset: i32| {
                let strides = [
                    slots[port].step,
                    if ports[port].varies == Varies::ByColumn {
                        (ports[port].period * size) as isize
                    } else {
                        0
                    },
                ];
                let start = offset as isize + row as isize * strides[0] + column as isize * strides[1];
                Tile { at: slots[port].at.wrapping_offset(start), strides }
            };
            // SAFETY: a register holds a strip of any type, a step's register differs from its inputs', and the
            // caller vouches for the slots.
            unsafe {
                match (step, prepared.folder) {
                    (Step::Constant(bits), _) => Tile::splat(bits).copy_to(packed(register), shape, size),
                    (Step::Index { port, step }, _) => {
                        for r in 0..shape[0] {
                            let first =
                                slots[*port].at.addr() as isize + (row + r) as isize * slots[*port].step;
                            let indices = (column..column + shape[1]).map(|c| first + c as isize * step);
                            let at = register.add(r * shape[1] * size);
                            match size {
                                4 => indices
                                    .enumerate()
                                    .for_each(|(i, index)| at.cast::<i32>().add(i).write(index as i32)),
                                _ => indices
                                    .enumerate()
                                    .for_each(|(i, index)| at.cast::<i64>().add(i).write(index as i64)),
                            }
                        }
                    }
                    (Step::Load { port, offset }, _) => {
                        let source = operand(*port, *offset);
                        let borrowed =
                            !in_place && source.is_dense(shape, size) && prepared.varies == Varies::ByColumn;
                        values[id] = if borrowed { source.at } else { register };
                        if !borrowed {
                            source.copy_to(packed(register), shape, size);
                        }
                    }
                    (&Step::Lookup { port, position, last }, _) => {
                        for i in 0..count {
                            let wanted = match steps[position].1.size() {
                                4 => values[position].cast::<i32>().add(i).read().into(),
                                _ => values[position].cast::<i64>().add(i).read(),
                            };
                            let (table, found) = (slots[port].at, wanted.clamp(0, last.into()) as usize);
                            match size {
                                4 => {
                                    register.cast::<u32>().add(i).write(table.cast::<u32>().add(found).read())
                                }
                                _ => {
                                    register.cast::<u64>().add(i).write(table.cast::<u64>().add(found).read())
                                }
                            }
                        }
                    }
                    (Step::Apply(_, inputs), _) => {
                        let mut operands: [&[u8]; 3] = [&[]; 3];
                        for (operand, &input) in operands.iter_mut().zip(inputs) {
                            *operand = from_raw_parts(values[input], count * steps[input].1.size());
                        }
                        let routine = prepared.routine.expect("a function has a routine");
                        routine(&operands[..inputs.len()], from_raw_parts_mut(register, count * size));
                    }
                    (Step::Bitcast(value), _) => {
                        register.copy_from_nonoverlapping(values[*value], count * size)
                    }
                    (Step::Prefetch { .. }, _) => {}
                    (Step::Store { port, offset, value }, _) => {
                        packed(values[*value]).copy_to(operand(*port, *offset), shape, size)
                    }
                    (Step::FoldRow { port, value, .. }, Some(folder)) => {
                        folder.reduce(values[*value], scratch, [shape[0], shape[1], 1]);
                        folder.deposit(scratch, operand(*port, 0), [shape[0], 1], column == 0, spare);
                    }
                    (Step::FoldColumns { port, value, .. }, Some(folder)) => {
                        let mut terms = values[*value];
                        if shape[0] > 1 {
                            folder.reduce(terms, scratch, [1, shape[0], shape[1]]);
                            terms = scratch;
                        }
                        folder.deposit(
                            terms,
                            operand(*port, 0),
                            [1, shape[1]],
                            ports[*port].fresh && row == 0,
                            spare,
                        );
                    }
                    (Step::FoldRow { .. } | Step::FoldColumns { .. }, None) => {
                        unreachable!("a fold has a folder")
                    }
                }
            }
        }
    }
}
