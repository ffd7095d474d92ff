//! Elementwise work that runs on whichever part of its loops the caller names, on the caller's thread.

use crate::kernel::{check, validate, with_scratch};
use crate::layout::Layout;
use crate::memory::{Base, Memory};
use crate::merge::merge;
use crate::nest::{Buffer, Dims, Home, Nest};
use crate::ports::Hints;
use crate::tiled::TiledNest;

pub struct BoxKernel {
    nest: TiledNest,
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
        let mut nest = BoxKernel::joined(buffers, nests)?;
        validate(&nest, buffers);
        if let [len] = nest.dims[..] {
            nest = nest.rebuilt(Dims::from_slice(&[1, len]), |at| at.with_strides([0, at.strides[0]]));
        }
        let (dims, rows, vector) = (nest.dims.clone(), nest.size(), nest.dims.len() - 1);
        let base = |buffer: usize| match buffers[buffer].home {
            Home::Input(index) => Base::Argument(index),
            Home::Output(index) => Base::Argument(inputs + index),
            Home::Temporary => unreachable!("the nest has no temporaries"),
        };
        let layout = Layout { nest, row: vector - 1, vector, rows, cycles: 0 };
        let nest = TiledNest::new(&layout, [rows, 1], &base, &Hints::default());
        Some(BoxKernel { nest, dims, buffers: buffers.to_vec() })
    }

    /// The one nest that a kernel would run.
    pub fn joined(buffers: &[Buffer], nests: &[Nest]) -> Option<Nest> {
        let [nest] = merge(nests, buffers).try_into().ok()?;
        let (last, dense) = (nest.dims.len() - 1, crate::Affine::dense(&nest.dims, |_| true));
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
        let BoxKernel { nest, dims, .. } = self.kernel;
        assert!(rows > 0 && start + (rows - 1) * pitch + len <= self.kernel.size(), "the points must exist");
        let [rows, len] = if pitch == len { [1, rows * len] } else { [rows, len] };
        let (row, last) = (dims.len() - 2, dims.len() - 1);
        with_scratch(nest.scratch(), |scratch| {
            let arguments = self.arguments.as_ptr().cast();
            let memory =
                Memory { arguments, shared: scratch, locals: scratch, scratch, task: 0, first_row: 0 };
            let mut done = 0;
            while done < rows {
                let first = start + done * pitch;
                let (mut corner, mut rest) = (dims.clone(), first);
                corner.iter_mut().rev().for_each(|n| (*n, rest) = (rest % *n, rest / *n));
                // SAFETY: the points lie in the nest, and the caller vouches for the rest.
                unsafe {
                    if pitch == dims[last] && corner[last] + len <= dims[last] {
                        let mut end: Dims = corner.iter().map(|index| index + 1).collect();
                        (end[row], end[last]) =
                            (dims[row].min(corner[row] + rows - done), corner[last] + len);
                        nest.run_box(&corner, &end, &memory);
                        done += end[row] - corner[row];
                    } else {
                        nest.run(first..first + len, &memory);
                        done += 1;
                    }
                }
            }
        });
    }
}
