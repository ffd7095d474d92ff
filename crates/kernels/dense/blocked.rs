//! Runs a product of floats on the vector kernels, with all threads.

use std::sync::OnceLock;

use tenzr_simd::pool;

use crate::copy::{Block, Side};
use crate::kernels::{Kernels, Readers};
use crate::nest::{A, B, Nest, OUT, Walk};
use crate::product::Buffers;
use crate::small::Small;
use crate::split::{Part, Split};
use crate::strategy::{Machine, Method, Strategy};
use crate::vector::Real;
use crate::wording::Wording;
use crate::worker::Worker;
use crate::{Epilogue, Lane, OutOfMemory, Scratch};

/// How an operand is read when it is packed.
pub(crate) struct Operand<T: 'static> {
    pub kernels: &'static Readers<T>,
    /// The bytes in an element.
    pub size: usize,
    /// Its rows or columns, and its terms, joined as far as its own strides allow.
    pub lines: Walk,
    pub depth: Walk,
    pub wording: Option<Wording>,
}

impl<T> Operand<T> {
    /// Whether elements or words that start this far apart are read from memory in order.
    pub fn is_along(&self, step: isize) -> bool {
        self.wording.map_or(step == 1, |wording| wording.is_along(step))
    }
}

/// An epilogue, and the position in the result's buffer at which the nest starts.
#[derive(Clone, Copy)]
pub(crate) struct Finish<'a> {
    pub epilogue: Epilogue<'a>,
    pub origin: isize,
}

pub(crate) struct Blocked<T: 'static> {
    pub kernels: &'static Kernels<T>,
    pub strategy: Strategy,
    pub operands: [Operand<T>; 2],
    /// The result's rows and columns, joined as far as its own strides allow.
    pub result: [Walk; 2],
    split: Split,
    /// The whole of it, if it is one task.
    all: Option<Part>,
    small: Option<Small<T>>,
    results: Walk,
    /// The position of the nest's start among the elements that its results span, and the number of those.
    origin: isize,
    extent: usize,
}

impl<T: Real> Blocked<T> {
    pub fn new(kernels: &'static Kernels<T>, nest: &Nest, sources: [Lane; 2], threads: usize) -> Self {
        Blocked::with_words(kernels, nest, sources, None, threads)
    }

    /// With `wordings`, each turn of the nest's sums is a word of terms.
    pub fn with_words(
        kernels: &'static Kernels<T>,
        nest: &Nest,
        mut sources: [Lane; 2],
        wordings: Option<[Wording; 2]>,
        threads: usize,
    ) -> Self {
        let narrow = sources.map(|source| source.size() < size_of::<T>());
        let machine = Machine {
            lanes: kernels.lanes,
            width: kernels.width,
            size: size_of::<T>(),
            narrow,
            alike: sources[A] == sources[B],
            only_tiles: kernels.readers.dots_width == 0,
            has_words: wordings.is_some(),
        };
        let strategy = Strategy::choose(nest, machine);
        if strategy.swapped {
            sources.reverse();
        }
        let operands = [(A, &strategy.rows), (B, &strategy.cols)].map(|(which, lines)| Operand {
            kernels: kernels.readers_of(sources[which]),
            size: sources[which].size(),
            lines: lines.only(which),
            depth: strategy.depth.only(which),
            wording: wordings.map(|both| both[which]),
        });
        let extent = nest.reach(OUT).len();
        let split = Split::new(&strategy, kernels.lanes, extent, threads);
        let mut plan = Blocked {
            all: (split.tasks() == 1).then(|| split.part(0).0),
            small: None,
            kernels,
            operands,
            result: [strategy.rows.only(OUT), strategy.cols.only(OUT)],
            results: nest.walk(OUT, |steps| steps[OUT] != 0).only(OUT),
            strategy,
            split,
            origin: nest.start[OUT] - nest.reach(OUT).start,
            extent,
        };
        plan.small = plan.all.as_ref().and_then(|all| Small::new(&plan, all));
        plan
    }

    /// The addresses of some offsets from the nest's start.
    pub fn addresses(&self, buffers: &Buffers, at: [isize; 3]) -> (*const u8, *const u8, *mut T) {
        let [a, b] = [A, B].map(|which| at[which] * self.operands[which].size as isize);
        buffers.at([a, b, at[OUT]])
    }

    /// Whether each task finishes its own results, in runs that are long enough for an epilogue.
    pub fn finishes_tiles(&self) -> bool {
        let sides = self.result.each_ref().map(Walk::inner);
        self.strategy.method.uses_tiles()
            && self.split.sums() == 1
            && sides.iter().any(|side| side.steps[OUT] == 1 && side.len >= 16)
            && sides.iter().all(|side| side.steps[OUT] >= 0)
    }

    /// Says whether all words were fit for their instruction, without which the results are of no use.
    ///
    /// # Safety
    /// The buffers must hold all that the nest reaches. With `finish`, [`Blocked::finishes_tiles`] must hold.
    pub unsafe fn run(
        &self,
        mut buffers: Buffers,
        add: bool,
        finish: Option<Finish>,
    ) -> Result<bool, OutOfMemory> {
        if self.strategy.swapped {
            (buffers.a, buffers.b) = (buffers.b, buffers.a);
        }
        // SAFETY: as for the caller.
        unsafe {
            match (&self.all, &self.small) {
                (Some(all), Some(small)) if finish.is_none() => {
                    small.run(self, all, &buffers, add).map(|()| true)
                }
                (Some(all), _) => self.run_part(buffers, all, add, finish),
                (None, _) => self.run_tasks(buffers, add, finish),
            }
        }
    }

    unsafe fn run_part(
        &self,
        buffers: Buffers,
        part: &Part,
        add: bool,
        finish: Option<Finish>,
    ) -> Result<bool, OutOfMemory> {
        // SAFETY: as for the caller.
        unsafe {
            match self.strategy.method {
                Method::Dots => self.run_dots(&buffers, part, add)?,
                Method::Multiples => self.run_multiples(&buffers, part, add),
                Method::Packed | Method::Direct | Method::Lanewise => {
                    return Ok(Worker::new(self, buffers, finish)?.run(part, add));
                }
            }
        }
        Ok(true)
    }

    unsafe fn run_tasks(
        &self,
        buffers: Buffers,
        add: bool,
        finish: Option<Finish>,
    ) -> Result<bool, OutOfMemory> {
        let (sums, spacing) = (self.split.sums(), self.extent.next_multiple_of(16));
        let spare = Scratch::new((sums - 1) * spacing * size_of::<T>())?;
        let origin = spare.as_ptr().cast::<T>().wrapping_offset(self.origin);
        let spares = buffers.with_out(origin);
        let partial = |sum: usize| match sum {
            0 => buffers.at::<T, T>([0; 3]).2,
            _ => spares.at::<T, T>([0, 0, ((sum - 1) * spacing) as isize]).2,
        };
        let failure = OnceLock::new();
        pool::run(self.split.tasks(), &|task| {
            let (part, sum) = self.split.part(task);
            // SAFETY: the parts of one sum do not overlap, and each sum has a buffer as long as the result's.
            match unsafe { self.run_part(buffers.with_out(partial(sum)), &part, add && sum == 0, finish) } {
                Ok(true) => {}
                outcome => _ = failure.set(outcome),
            }
        });
        if let Some(outcome) = failure.into_inner() {
            return outcome;
        }
        let step = self.results.inner().steps[OUT];
        for sum in 1..sums {
            self.results.stretches(0..self.results.len(), |at, len| {
                let (from, to) = (partial(sum).wrapping_offset(at[OUT]), partial(0).wrapping_offset(at[OUT]));
                let sides = [Side { len: 1, from: 0, to: 0 }, Side { len, from: step, to: step }];
                // SAFETY: the tasks have written every result of every sum.
                unsafe { (self.kernels.readers.copy)(&Block { from: from.cast(), to, sides, add: true }) }
            });
        }
        Ok(true)
    }
}
