//! A scheduled region, ready to run any number of times and from any thread.

use smallvec::SmallVec;
use tenzr_elementwise::{Func, Lane};
use tenzr_simd::{OutOfMemory, Scratch, pool};

use crate::calls::TileCall;
use crate::layout::unroll_for_tiles;
use crate::memory::Memory;
use crate::merge::merge_around;
use crate::nest::{Buffer, Home, Nest, Term};
use crate::schedule::schedule;
use crate::tile::fill_identity;
use crate::tiled::TiledNest;

/// Nests that run together, on `rows` rows: `task` of them for each task, `block` at a time.
pub struct Phase {
    pub nests: Vec<TiledNest>,
    pub rows: usize,
    pub task: usize,
    pub block: usize,
    /// The bytes of the temporaries that hold one block.
    pub locals: usize,
    /// The partial results of which each task has its own: the offset, the bytes of one, and the fold.
    pub resets: Vec<(usize, usize, Func, Lane)>,
    /// Whether some stores go around the cache.
    pub streams: bool,
}

/// The most bytes of temporaries of a kernel that compiled loops may call.
const SMALL: usize = 1 << 20;

/// Nests in the form in which they run.
pub struct FusedKernel {
    phases: Vec<Phase>,
    buffers: Vec<Buffer>,
    inputs: usize,
    /// The bytes of the temporaries that outlive a phase.
    shared: usize,
    /// If every phase is a single block and the temporaries are small, the most scratch memory that one needs.
    serial: Option<usize>,
}

impl FusedKernel {
    /// Plans `nests`, which must give their results if run one after another, and write each element that they read.
    ///
    /// A nest may read an output before any writes it, and so may one that writes it, at the same positions.
    /// What no nest writes of an output stays as it was.
    ///
    /// # Panics
    /// If a nest reaches outside a buffer, writes an input, or applies a function to a type that it does not take.
    pub fn new(inputs: usize, mut buffers: Vec<Buffer>, nests: &[Nest]) -> FusedKernel {
        nests.iter().for_each(|nest| validate(nest, &buffers));
        let (phases, shared) =
            schedule(merge_around(unroll_for_tiles, nests, &buffers), &mut buffers, inputs);
        buffers.retain(|buffer| buffer.home != Home::Temporary && buffer.len > 0);
        let small = shared <= SMALL && phases.iter().all(|phase| phase.block >= phase.rows && !phase.streams);
        let serial = small.then(|| phases.iter().map(Phase::scratch).max().unwrap_or(0));
        FusedKernel { phases, buffers, inputs, shared, serial }
    }

    /// The bytes of scratch memory that [`FusedKernel::call`] needs; none if the work is too large for that.
    pub fn direct_scratch(&self) -> Option<usize> {
        self.serial.map(|bytes| self.shared + bytes)
    }

    /// The calls that do the same as [`FusedKernel::call`], on the same scratch memory, if nothing else is needed.
    pub fn calls(&self) -> Option<Vec<TileCall>> {
        self.serial?;
        let nests =
            self.phases.iter().flat_map(|phase| phase.nests.iter().map(move |nest| (nest, phase.locals)));
        nests.map(|(nest, locals)| nest.call(self.shared, self.shared + locals)).collect()
    }

    /// Runs small work on this thread, with no checks and no allocation. Compiled loops call it.
    ///
    /// # Safety
    /// `kernel` must point at one, and `arguments` at the addresses of its inputs and then of its outputs, each
    /// aligned for its elements and long enough. No output may overlap another buffer. `scratch` must be aligned
    /// to 64 bytes, and hold what [`FusedKernel::direct_scratch`] asks for.
    pub unsafe extern "C" fn call(kernel: *const (), arguments: *const *mut u8, scratch: *mut u8) {
        // SAFETY: the caller's promise.
        let kernel = unsafe { &*kernel.cast::<FusedKernel>() };
        let locals = scratch.wrapping_add(kernel.shared);
        let mut memory = Memory { arguments, shared: scratch, locals, scratch, task: 0, first_row: 0 };
        for phase in &kernel.phases {
            memory.scratch = locals.wrapping_add(phase.locals);
            for nest in &phase.nests {
                // SAFETY: `new` checked the nests against the buffers' lengths, for which the caller vouches.
                unsafe { nest.run_all(&memory) };
            }
        }
    }

    /// Runs it, unless its temporaries do not fit in memory.
    ///
    /// # Panics
    /// If a buffer is too short, or not aligned for its elements.
    pub fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<(), OutOfMemory> {
        check(&self.buffers, inputs, outputs);
        assert!(inputs.len() == self.inputs, "every input must be given");
        let mut arguments: SmallVec<[*mut u8; 16]> = inputs.iter().map(|x| x.as_ptr().cast_mut()).collect();
        arguments.extend(outputs.iter_mut().map(|output| output.as_mut_ptr()));
        let arguments = arguments.as_ptr();
        if let Some(bytes) = self.direct_scratch() {
            let scratch = Scratch::new(bytes)?;
            // SAFETY: the buffers are checked, and outputs are borrowed exclusively.
            unsafe { Self::call(std::ptr::from_ref(self).cast(), arguments, scratch.as_ptr()) };
            return Ok(());
        }
        let temporaries = Scratch::new(self.shared)?;
        let shared = temporaries.as_ptr();
        let memory = Memory { arguments, shared, locals: shared, scratch: shared, task: 0, first_row: 0 };
        for phase in &self.phases {
            // SAFETY: as above. Tasks write disjoint rows, or parts of their own, and read no other task's.
            pool::run(phase.rows.div_ceil(phase.task), &|task| unsafe { phase.run(task, &memory) });
        }
        Ok(())
    }
}

/// Checks that the inputs and outputs hold the buffers.
#[inline]
pub fn check(buffers: &[Buffer], inputs: &[&[u8]], outputs: &[&mut [u8]]) {
    for &Buffer { lane, len, home } in buffers {
        let bytes = match home {
            Home::Input(index) => inputs[index],
            Home::Output(index) => &*outputs[index],
            Home::Temporary => continue,
        };
        let aligned = bytes.as_ptr().addr() & (lane.size() - 1) == 0;
        assert!(aligned && bytes.len() >= len * lane.size(), "a buffer must fit its elements");
    }
}

/// Checks what the safety of a run rests on.
pub fn validate(nest: &Nest, buffers: &[Buffer]) {
    for (buffer, at) in nest.accesses() {
        let (low, high) = at.range(&nest.dims);
        assert!(low >= 0 && (high as usize) < buffers[buffer].len, "a nest must stay in its buffers");
    }
    for (term, lane) in &nest.terms {
        if let Term::Lookup { buffer, position, last } = *term {
            let fits = (last as usize) < buffers[buffer].len.min(1 << 31) && buffers[buffer].lane == *lane;
            let types = lane.size() >= 4 && matches!(nest.lane(position), Lane::I32 | Lane::I64);
            assert!(fits && types, "a lookup must fit its buffer");
        }
    }
    let mut scalars = nest.positions().flat_map(|at| &at.shifts).map(|shift| buffers[shift.buffer]);
    assert!(scalars.all(|scalar| (scalar.lane, scalar.len) == (Lane::I64, 1)), "a shift takes one I64");
    for sink in &nest.sinks {
        let Buffer { lane, home, .. } = buffers[sink.buffer];
        let writable = !matches!(home, Home::Input(_)) && lane == nest.lane(sink.value);
        assert!(writable && (sink.fold.is_none() || sink.at.shifts.is_empty()), "a sink must fit its buffer");
    }
}

impl Phase {
    /// The bytes of scratch memory that a task needs.
    fn scratch(&self) -> usize {
        self.locals + self.nests.iter().map(TiledNest::scratch).max().unwrap_or(0)
    }

    /// # Safety
    /// `memory` must hold the buffers for which the phase was planned, and the phases before must be over.
    unsafe fn run(&self, task: usize, memory: &Memory) {
        let scratch = Scratch::expect(self.scratch());
        let locals = scratch.as_ptr();
        let mut memory = Memory { locals, scratch: locals.wrapping_add(self.locals), task, ..*memory };
        for &(offset, bytes, func, lane) in &self.resets {
            // SAFETY: the schedule set these bytes aside for this task.
            unsafe {
                fill_identity(memory.shared.add(offset + task * bytes), bytes / lane.size(), func, lane)
            };
        }
        let end = self.rows.min((task + 1) * self.task);
        for first in (task * self.task..end).step_by(self.block) {
            memory.first_row = first;
            for nest in &self.nests {
                // SAFETY: the caller vouches for the buffers, and the scratch memory is large enough.
                unsafe { nest.run(first..end.min(first + self.block), &memory) };
            }
        }
        if self.streams {
            // The pool's release does not order such stores.
            #[cfg(target_arch = "x86_64")]
            // SAFETY: every such processor has SSE.
            unsafe {
                std::arch::x86_64::_mm_sfence()
            };
        }
    }
}

/// Shows the loops of each phase, for profiling.
impl std::fmt::Debug for FusedKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for Phase { nests, rows, task, block, .. } in &self.phases {
            writeln!(f, "phase of {rows} rows, {task} a task, {block} a block")?;
            nests.iter().try_for_each(|nest| writeln!(f, "  {nest:?}"))?;
        }
        write!(f, "{} bytes of temporaries", self.shared)
    }
}
