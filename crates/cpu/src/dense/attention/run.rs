//! Runs a recipe on every block of rows, with all threads.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::Result;
use smallvec::SmallVec;
use tenzr_dense::{Idle, all_finite, all_moderate};
use tenzr_simd::Scratch;
use tenzr_simd::pool::{self, Disjoint};

use super::factor::{Factor, Place};
use super::plan::{Attention, Block, UNIT};
use super::recipe::{BlockGraph, Drain, Feed};
use crate::Runner;
use tenzr_eval::dense::out_of_memory;
use tenzr_ir::{DType, Shape, Type};

/// A buffer whose parts tasks write side by side.
struct Shared<'a>(Disjoint<'a, u8>, usize);

impl<'a> Shared<'a> {
    fn new(bytes: &'a mut [u8]) -> Shared<'a> {
        let len = bytes.len();
        Shared(Disjoint::new(bytes), len)
    }

    fn raw(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.0.as_ptr(), self.1)
    }
}

fn scratch(bytes: usize) -> Result<Scratch> {
    Scratch::new(bytes).map_err(out_of_memory)
}

fn add_into<T: bytemuck::Pod + Send + Sync + std::ops::AddAssign>(total: &mut [u8], more: &[u8]) {
    const CHUNK: usize = 1 << 14;
    let more: &[T] = bytemuck::cast_slice(more);
    pool::for_chunks(bytemuck::cast_slice_mut::<u8, T>(total), CHUNK, |index, chunk| {
        chunk.iter_mut().zip(&more[index * CHUNK..]).for_each(|(sum, &term)| *sum += term);
    });
}

impl Runner for Attention {
    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        // Every share but the first sums into copies of the outputs.
        let lens = outputs.iter().zip(&self.sums).map(|(out, sum)| if sum.is_some() { out.len() } else { 0 });
        let mut copies =
            (1..self.shares).flat_map(|_| lens.clone()).map(scratch).collect::<Result<Vec<_>>>()?;
        let buffers = outputs.iter_mut().map(|out| &mut **out).chain(copies.iter_mut().map(Scratch::bytes));
        let zeroed = |(bytes, sum): (&'_ mut [u8], &Option<DType>)| {
            if sum.is_some() {
                pool::for_chunks(bytes, 1 << 16, |_, chunk| chunk.fill(0));
            }
        };
        let mut buffers: Vec<&mut [u8]> = buffers.collect();
        buffers.iter_mut().map(|bytes| &mut **bytes).zip(self.sums.iter().cycle()).for_each(zeroed);
        let shared: Vec<Shared> = buffers.into_iter().map(Shared::new).collect();
        let finite = self.sums.iter().map(|_| OnceLock::new()).collect();
        let (call, failure) = (
            Call { kernel: self, inputs, outputs: &shared, finite, moderate: OnceLock::new() },
            OnceLock::new(),
        );
        let entries = self.order.iter().map(|&(_, n)| n).product::<usize>() / self.together;
        pool::run(entries * self.shares, &|task| {
            let (entry, share) = (task / self.shares, task % self.shares);
            let mut blocks =
                (entry * self.together..(entry + 1) * self.together).skip(share).step_by(self.shares);
            if let Err(error) = blocks.try_for_each(|index| {
                tenzr_simd::interrupt::poll();
                call.rows(index, share)
            }) {
                let _ = failure.set(error);
            }
        });
        for (index, copy) in (0..outputs.len()).cycle().zip(&mut copies) {
            match self.sums[index] {
                Some(DType::F64) => add_into::<f64>(outputs[index], copy.bytes()),
                Some(_) => add_into::<f32>(outputs[index], copy.bytes()),
                None => {}
            }
        }
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// One run of the kernel.
struct Call<'a> {
    kernel: &'a Attention,
    inputs: &'a [&'a [u8]],
    /// The outputs, and then each further share's copies of them.
    outputs: &'a [Shared<'a>],
    /// For each output, whether its product's stored operand is free of infinities and NaNs.
    finite: Vec<OnceLock<bool>>,
    /// Whether the operands of the products that make scores are too small for those to overflow.
    moderate: OnceLock<bool>,
}

fn offset(at: &[usize], steps: &[isize]) -> usize {
    at.iter().zip(steps).map(|(&index, &step)| index * step as usize).sum()
}

/// Cuts a buffer for a block of each type from the front of `space`.
fn carve<'a>(space: &mut &'a mut [u8], ty: &Type) -> &'a mut [u8] {
    let bytes = space.split_off_mut(..ty.bytes().next_multiple_of(64)).expect("the space holds every block");
    &mut bytes[..ty.bytes()]
}

/// The space that [`carve`] takes for a stage.
fn space(BlockGraph { graph, .. }: &BlockGraph) -> usize {
    graph
        .inputs()
        .chain(graph.outputs.iter().copied())
        .map(|v| graph.ty(v).bytes().next_multiple_of(64))
        .sum()
}

type Blocks<'a> = SmallVec<[&'a [u8]; 8]>;

impl<'a> Call<'a> {
    /// Computes one block of rows: without the columns that its gate hides, if that changes nothing.
    fn rows(&self, mut index: usize, share: usize) -> Result<()> {
        let Attention { family, bands, order, .. } = self.kernel;
        let (mut at, height) = (Shape::from_elem(0, family.frame.len()), bands[0].whole.size[0]);
        for &(axis, n) in order.iter().rev() {
            (at[axis], index) = (index % n, index / n);
        }
        at[family.row] *= height;
        let band = &bands[usize::from(at[family.row] + height > family.frame[family.row])];
        let (whole, width) = (&band.whole, band.whole.size[1]);
        let mut scratch = scratch(whole.recipe.gate.as_ref().map_or(0, |(stage, _)| space(stage)))?;
        let mask = self.mask(whole, &at, &mut scratch.bytes())?;
        let shown =
            whole.recipe.gate.as_ref().map(|(_, hides)| Idle::boolean(*hides).trim(mask, width, UNIT));
        if let Some((block, first)) = shown.and_then(|shown| self.kernel.narrow(band, shown))
            && self.may_leave_out(block)
        {
            let mut at = at.clone();
            at[family.col] = first;
            if self.block(block, &at, None, share)? {
                return Ok(());
            }
        }
        self.block(whole, &at, Some(mask), share).map(drop)
    }

    /// The result of a block's gate, if it has one.
    fn mask<'b>(&self, block: &'b Block, at: &[usize], space: &mut &'b mut [u8]) -> Result<&'b [u8]>
    where
        'a: 'b,
    {
        let Some((stage, _)) = &block.recipe.gate else { return Ok(&[]) };
        Ok(self.stage(stage, block.gate.as_deref(), (at, block.size), &[], space)?[0])
    }

    /// Whether an output's product may skip zeros. Zero times an infinity or a NaN is not zero.
    fn may_skip(&self, output: usize, factor: &Factor) -> bool {
        let stored = usize::from(factor.buffers[1].is_some());
        *self.finite[output]
            .get_or_init(|| all_finite(factor.elements[stored], self.operands(factor, &[])[stored]))
    }

    /// Whether the stored operands allow a narrow block.
    fn may_leave_out(&self, block: &Block) -> bool {
        let skips = |(output, (_, drain)): (usize, &(usize, Drain))| match drain {
            Drain::Product(factor) => self.may_skip(output, factor),
            Drain::Rows(_) => true,
        };
        let is_moderate = |feed: &Feed| match feed {
            Feed::Product(factor) => {
                (0..2).all(|i| all_moderate(factor.elements[i], self.operands(factor, &[])[i]))
            }
            _ => true,
        };
        block.recipe.drains.iter().enumerate().all(skips)
            && (!block.needs_moderate
                || *self.moderate.get_or_init(|| block.recipe.middle.feeds.iter().all(is_moderate)))
    }

    /// Computes a block and stores its results, unless it is narrow and finds that it must not be; the answer
    /// says which. A narrow one comes with no `mask`.
    fn block(&self, block: &Block, at: &[usize], mask: Option<&[u8]>, share: usize) -> Result<bool> {
        let (recipe, place, sums) = (&block.recipe, (at, block.size), &self.kernel.sums);
        let [rows, width] = block.size;
        let mut scratch =
            scratch(space(&recipe.middle) + recipe.gate.as_ref().map_or(0, |(stage, _)| space(stage)))?;
        let space = &mut scratch.bytes();
        let own_mask = mask.map_or_else(|| self.mask(block, at, space), Ok)?;
        let results = self.stage(&recipe.middle, Some(&*block.middle), place, own_mask, space)?;
        if mask.is_none() && results[results.len() - 1].contains(&0) {
            return Ok(false);
        }
        let mut live: SmallVec<[Option<Range<usize>>; 4]> = results.iter().map(|_| None).collect();
        for (output, (result, drain)) in recipe.drains.iter().enumerate() {
            let (values, add) = (results[*result], sums[output].is_some());
            let out = &self.outputs[output + if add { share * sums.len() } else { 0 }];
            match drain {
                Drain::Rows(steps) => {
                    let size = values.len() / rows;
                    for (i, value) in values.chunks_exact(size).enumerate() {
                        let start = (offset(at, steps) + i * steps[self.kernel.family.row] as usize) * size;
                        // SAFETY: each row belongs to one block.
                        unsafe { out.0.range(start, size) }.copy_from_slice(value);
                    }
                }
                Drain::Product(factor) => {
                    // An additive mask shows only here, as weights that are zero.
                    let zero = Idle::zero(factor.elements[usize::from(factor.buffers[1].is_none())]);
                    let cols = live[*result].get_or_insert_with(|| zero.trim(values, width, UNIT)).clone();
                    let cols =
                        if cols.len() < width && self.may_skip(output, factor) { cols } else { 0..width };
                    // SAFETY: blocks that meet in this buffer belong to one task.
                    unsafe { factor.run(self.operands(factor, values), out.raw(), place, cols, add) }
                        .map_err(out_of_memory)?;
                }
            }
        }
        Ok(true)
    }

    fn operands<'b>(&self, factor: &Factor, block: &'b [u8]) -> [&'b [u8]; 2]
    where
        'a: 'b,
    {
        [0, 1].map(|side| factor.buffers[side].map_or(block, |value| self.inputs[value.index()]))
    }

    /// Feeds a stage and runs it. With no runner, its results are its inputs.
    fn stage<'b>(
        &self,
        stage: &'b BlockGraph,
        runner: Option<&dyn Runner>,
        place: Place,
        mask: &'b [u8],
        space: &mut &'b mut [u8],
    ) -> Result<Blocks<'b>>
    where
        'a: 'b,
    {
        let mut inputs = Blocks::new();
        for (feed, ty) in stage.feeds.iter().zip(stage.graph.input_types()) {
            inputs.push(match feed {
                Feed::Stored(value, steps) => self.read(self.inputs[value.index()], steps, ty, place, space),
                Feed::Counted(values, steps) => self.read(values.bytes(), steps, ty, place, space),
                Feed::Gate => mask,
                Feed::Product(factor) => {
                    let out = carve(space, ty);
                    // SAFETY: the result is borrowed whole.
                    unsafe { factor.run(self.operands(factor, &[]), out, place, 0..place.1[1], false) }
                        .map_err(out_of_memory)?;
                    out
                }
            });
        }
        let Some(runner) = runner else { return Ok(inputs) };
        let mut outputs: SmallVec<[&mut [u8]; 4]> =
            stage.graph.outputs.iter().map(|&v| carve(space, stage.graph.ty(v))).collect();
        runner.run(&inputs, &mut outputs)?;
        Ok(outputs.into_iter().map(|out| &*out).collect())
    }

    /// A block of a stored value: in place if it is dense, and else gathered.
    fn read<'b>(
        &self,
        bytes: &'b [u8],
        steps: &[isize],
        ty: &Type,
        (at, _): Place,
        space: &mut &'b mut [u8],
    ) -> &'b [u8] {
        let size = ty.dtype.size();
        let bytes = &bytes[offset(at, steps) * size..];
        let moving = [self.kernel.family.row, self.kernel.family.col]
            .into_iter()
            .map(|axis| steps[axis] as usize)
            .filter(|&step| step != 0);
        let steps: SmallVec<[usize; 2]> = moving.collect();
        let (width, down, along) = match (&ty.shape[..], &steps[..]) {
            (&[_, width], &[down, along]) => (width, down, along),
            (&[width], &[along]) => (width, width, along),
            _ => (1, 1, 1),
        };
        if (down, along) == (width, 1) {
            return &bytes[..ty.bytes()];
        }
        let block = carve(space, ty);
        let run = if along == 1 { width } else { 1 };
        for (i, row) in block.chunks_exact_mut(width * size).enumerate() {
            for (j, to) in row.chunks_exact_mut(run * size).enumerate() {
                to.copy_from_slice(&bytes[(i * down + j * along) * size..][..run * size]);
            }
        }
        block
    }
}
