//! Elementwise work that runs on whichever part of its loops the caller names, on the caller's thread.

use smallvec::SmallVec;
use tenzr_simd::Scratch;

use crate::affine::Affine;
use crate::kernel::{check, validate};
use crate::layout::Layout;
use crate::memory::{Base, Memory};
use crate::merge::merge;
use crate::nest::{Buffer, Dims, Home, Nest};
use crate::ports::{Hints, Port, Ports};
use crate::program::{Program, Slot, TileKernel};

/// The most columns of a call. For longer rows AVX2 code would align its stores, which a box's short ones do not repay.
const COLUMNS: usize = 1008;

pub struct BoxKernel {
    kernel: TileKernel,
    ports: Vec<Port>,
    dims: Dims,
    buffers: Vec<Buffer>,
}

/// A kernel with its buffers.
pub struct Bound<'a> {
    kernel: &'a BoxKernel,
    arguments: Vec<usize>,
}

impl BoxKernel {
    /// Takes nests that merge into one, which stores each point at its row-major position and has no temporaries.
    ///
    /// # Panics
    /// If a nest reaches outside a buffer.
    pub fn new(inputs: usize, buffers: &[Buffer], nests: &[Nest]) -> Option<BoxKernel> {
        let nest = BoxKernel::joined(buffers, nests)?;
        validate(&nest, buffers);
        // A call's rows may step along any axis. One more axis stands for that, on which all moves that moves at all.
        let (dims, row) = (nest.dims.clone(), nest.dims.len());
        let place = |at: &Affine| {
            at.with_strides(at.strides.iter().copied().chain([at.strides.iter().any(|&s| s != 0).into()]))
        };
        let nest = nest.rebuilt([&dims[..], &[1]].concat().into(), place);
        let base = |buffer: usize| match buffers[buffer].home {
            Home::Input(index) => Base::Argument(index),
            Home::Output(index) => Base::Argument(inputs + index),
            Home::Temporary => unreachable!("the nest has no temporaries"),
        };
        let is_written = |buffer: usize| nest.stores().any(|(other, _)| other == buffer);
        let in_place = nest.loads().any(|(buffer, _)| is_written(buffer));
        let layout = Layout { nest, row, vector: row - 1, rows: 1, cycles: 0 };
        let Ports { ports, operands, steps, .. } = Ports::new(&layout, &base, &Hints::default());
        let (rows, columns) = (layout.nest.size(), dims[row - 1].min(COLUMNS));
        let kernel =
            TileKernel::new(Program { steps, ports: operands, rows, columns, whole_rows: false, in_place });
        Some(BoxKernel { kernel, ports, dims, buffers: buffers.to_vec() })
    }

    /// The one nest that a kernel would run.
    pub fn joined(buffers: &[Buffer], nests: &[Nest]) -> Option<Nest> {
        let [nest] = merge(nests, buffers).try_into().ok()?;
        let (last, dense) = (nest.dims.len() - 1, Affine::dense(&nest.dims, |_| true));
        let suits = nest.sinks.iter().all(|sink| sink.fold.is_none() && sink.at == dense)
            && nest.dims[last] >= 16
            && nest.loads().all(|(_, at)| matches!(at.strides[last], 0 | 1))
            && nest
                .accesses()
                .map(|(buffer, _)| buffer)
                .chain(nest.whole_reads())
                .all(|buffer| buffers[buffer].home != Home::Temporary);
        suits.then_some(nest)
    }

    /// The number of its points.
    pub fn size(&self) -> usize {
        self.dims.iter().product()
    }

    /// # Panics
    /// If a buffer is too short, or not aligned for its elements.
    pub fn bind(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Bound<'_> {
        check(&self.buffers, inputs, outputs);
        let inputs = inputs.iter().map(|input| input.as_ptr().expose_provenance());
        let outputs = outputs.iter_mut().map(|output| output.as_mut_ptr().expose_provenance());
        Bound { kernel: self, arguments: inputs.chain(outputs).collect() }
    }
}

impl Bound<'_> {
    /// Runs `rows` runs of `len` points, which lie `pitch` apart from the row-major position `start`.
    ///
    /// # Safety
    /// The buffers must still be alive, and no other thread may use these points of the outputs.
    pub unsafe fn run(&self, start: usize, [rows, pitch, len]: [usize; 3]) {
        assert!(rows > 0 && start + (rows - 1) * pitch + len <= self.kernel.size(), "the points must exist");
        // SAFETY: as for the caller; the parts of a run are its points.
        let run = |start, sides| unsafe { self.run_rows(start, sides) };
        if rows > 1 && pitch != len {
            return run(start, [rows, pitch, len]);
        }
        // The whole rows of the nest within one long run go together.
        let (width, end) = (self.kernel.dims[self.kernel.dims.len() - 1], start + rows * len);
        let first = start.next_multiple_of(width).min(end);
        let last = end - (end - first) % width;
        let middle = (first, [(last - first) / width, width, width]);
        let parts = [(start, [1, 0, first - start]), middle, (last, [1, 0, end - last])];
        parts
            .into_iter()
            .filter(|(_, [rows, _, len])| rows * len > 0)
            .for_each(|(start, sides)| run(start, sides));
    }

    unsafe fn run_rows(&self, start: usize, [rows, pitch, len]: [usize; 3]) {
        let BoxKernel { kernel, ports, dims, .. } = self.kernel;
        let indices = |mut position: usize| {
            let mut indices = dims.clone();
            indices.iter_mut().rev().for_each(|n| (*n, position) = (position % *n, position / *n));
            indices
        };
        let offset = |port: &Port, indices: &Dims| {
            indices.iter().zip(&port.strides).map(|(&i, s)| i as isize * s).sum::<isize>()
        };
        let (last, steps) = (dims.len() - 1, indices(pitch));
        let space = Scratch::expect(kernel.scratch());
        let scratch = space.as_ptr();
        let arguments = self.arguments.as_ptr().cast();
        let memory = Memory { arguments, shared: scratch, locals: scratch, scratch, task: 0, first_row: 0 };
        let (mut row, mut height, mut done) = (0, 0, 0);
        while row < rows {
            let corner = indices(start + row * pitch + done);
            let room = dims[last] - corner[last];
            // Rows go together while no index runs over from one to the next.
            if done == 0 {
                let left = |axis: usize| {
                    if axis == last { room.saturating_sub(len) } else { dims[axis] - 1 - corner[axis] }
                };
                let further = (0..=last).filter_map(|axis| left(axis).checked_div(steps[axis]));
                height = if len > room { 1 } else { 1 + further.fold(rows - row - 1, usize::min) };
            }
            let columns = (len - done).min(room).min(COLUMNS);
            let slot = |port: &Port| Slot {
                // SAFETY: the caller vouches for the buffers.
                at: unsafe { memory.locate(&port.origin) }.wrapping_offset(offset(port, &corner)),
                step: offset(port, &steps),
            };
            let mut slots: SmallVec<[Slot; 8]> = ports.iter().map(slot).collect();
            // SAFETY: the points lie in the nest, and are the caller's alone.
            unsafe { kernel.run(&mut slots, height, columns, scratch) };
            (row, done) = if done + columns == len { (row + height, 0) } else { (row, done + columns) };
        }
    }
}
