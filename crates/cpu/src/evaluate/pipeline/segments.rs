//! A pipeline that ends by adding its rows into a fresh array, as a segment sum or an embedding's gradient does.
//!
//! The rows are dealt by their destinations. Each task then computes the rows for its own part of the result, and
//! adds them there in their order.

use anyhow::Result;
use tenzr_arrange::{Addresses, Indices, Layout, LongSums, Updates, View, scatter};
use tenzr_simd::Lane;
use tenzr_simd::pool;

use super::run::{Failure, Line, Operand, Pipeline, lines};
use crate::Runner;
use crate::evaluate::runner::evaluate;
use tenzr_ir::{DType, Graph, Kernel, Monoid, Node, Op, Shape, Strides, Tensor, Value};

/// Narrower rows cost too much to pick out one by one.
const LEAST_ROW_BYTES: usize = 128;

/// The bytes of the result that one task owns.
const PART_BYTES: usize = 1 << 19;

/// If the node is a kernel that adds the rows of one input into a broadcast value: its body, and that input.
pub fn row_sum(node: &Node) -> Option<(&Graph, usize)> {
    let Op::Native { kernel: Kernel::Evaluate, body } = &node.op else { return None };
    let last = body.nodes().last().filter(|last| body.outputs == [last.result()])?;
    let Op::Scatter { indexing, combine: Some(Monoid::Sum) } = &last.op else { return None };
    let &[target, updates, index] = last.inputs.as_slice() else { return None };
    let ty = body.ty(target);
    let suits = indexing.axes[..] == [0]
        && indexing.at == 0
        && body.ty(index).rank() == 1
        && matches!(ty.dtype, DType::F32 | DType::F64)
        && ty.shape[0] >= 64
        && ty.bytes() / ty.shape[0] >= LEAST_ROW_BYTES
        && body.producer(target).is_some_and(|node| matches!(node.op, Op::Broadcast { .. }))
        && updates.index() < body.num_inputs()
        && body.use_counts()[updates.index()] == 1;
    suits.then_some((body, updates.index()))
}

struct Segments {
    pipeline: Pipeline,
    /// Gives the indices and the initial value, from these inputs of the pipeline.
    start: Graph,
    sources: Vec<Option<usize>>,
    /// The inputs that are cut into rows, with the bytes of one.
    cut: Vec<(usize, usize)>,
}

pub fn prepare(body: &Graph) -> Option<Box<dyn Runner>> {
    let (last, earlier) = body.nodes().split_last().filter(|(last, _)| body.outputs == [last.result()])?;
    let (sum, updates) = row_sum(last)?;
    let source = |value: &Value| Some(value.index()).filter(|&input| input < body.num_inputs());
    let sources: Vec<_> = last.inputs.iter().map(source).collect();
    let alone = sources.iter().enumerate().all(|(i, source)| source.is_some() != (i == updates));
    (alone && earlier.last()?.results().eq([last.inputs[updates]])).then_some(())?;
    let pipeline = Pipeline::new(body, earlier, super::BLOCK_BYTES / 2, false)?;
    let mut cut: Vec<_> = pipeline
        .operands()
        .filter_map(|operand| if let Operand::Rows(i, bytes) = operand { Some((i, bytes)) } else { None })
        .collect();
    cut.sort_unstable();
    cut.dedup();
    let (mut start, scatter) = (sum.clone(), sum.nodes().last()?);
    start.outputs = vec![scatter.inputs[2], scatter.inputs[0]];
    Some(Box::new(Segments { pipeline, start: tenzr_passes::prune(&start), sources, cut }))
}

impl Segments {
    /// Adds the `rows` into `part`, at `places` within it.
    fn add(
        &self,
        inputs: &[&[u8]],
        rows: &[usize],
        places: &[i64],
        initial: &Tensor,
        part: &mut [u8],
    ) -> Result<()> {
        let (block, width) = (self.pipeline.block, initial.dtype().size());
        let row_bytes = part.len() / initial.shape()[0];
        let (shape, strides) = ([initial.shape()[0], row_bytes / width], [(row_bytes / width) as isize, 1]);
        let number = if initial.dtype() == DType::F32 { Lane::F32 } else { Lane::F64 };
        let mut picked: Vec<Vec<Line>> = self.cut.iter().map(|(_, bytes)| lines(block * bytes)).collect();
        let (mut scratch, mut made) = (self.pipeline.scratch(), lines(block * row_bytes));
        let mut sums = LongSums::new(number, row_bytes, rows.len());
        for (first, (rows, places)) in (0..).step_by(block).zip(rows.chunks(block).zip(places.chunks(block)))
        {
            // The last block is filled up with whatever came before, and those results are not used.
            for (&(input, bytes), picked) in self.cut.iter().zip(&mut picked) {
                let (shape, strides) = ([self.pipeline.rows, bytes], [bytes as isize, 1]);
                let count = [rows.len()];
                let values = list(bytemuck::cast_slice(rows), &count, size_of::<usize>());
                let from =
                    Addresses::new(Layout { offset: 0, shape: &shape, strides: &strides }, 0, &[values]);
                tenzr_arrange::gather(
                    inputs[input],
                    1,
                    &from,
                    &mut bytemuck::cast_slice_mut(picked)[..rows.len() * bytes],
                );
            }
            let rows_of = |input: usize, bytes: usize| {
                &bytemuck::cast_slice(&picked[self.cut.partition_point(|cut| cut.0 < input)])[..block * bytes]
            };
            let updates = &mut bytemuck::cast_slice_mut(&mut made)[..block * row_bytes];
            self.pipeline.run(block, inputs, &rows_of, &mut scratch, &mut [&mut *updates])?;
            let count = [places.len()];
            let layout = Layout { offset: 0, shape: &shape, strides: &strides };
            let to = Addresses::new(layout, 0, &[list(bytemuck::cast_slice(places), &count, 8)]);
            scatter(part, width, &to, Updates::Dense(updates), Some((Monoid::Sum, number)));
            if let Some(sums) = &mut sums {
                for turn in LongSums::turns(first..first + places.len()) {
                    let place = places[turn - first] as usize * row_bytes;
                    sums.set_aside(place, &mut part[place..][..row_bytes]);
                }
            }
        }
        sums.into_iter().for_each(|sums| sums.restore(part));
        Ok(())
    }
}

/// Plain indices into the first axis.
fn list<'a>(bytes: &'a [u8], shape: &'a [usize; 1], width: usize) -> Indices<'a> {
    let values = View { bytes, width, layout: Layout { offset: 0, shape, strides: &[1] } };
    Indices { values, axis: 0, wrap: false, clamp: false }
}

impl Runner for Segments {
    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let own: Vec<&[u8]> =
            self.sources.iter().map(|source| source.map_or(&[][..], |input| inputs[input])).collect();
        // SAFETY: nothing below keeps a tensor.
        let start = unsafe { evaluate(&self.start, &own) }?;
        let (indices, initial) = (start[0].dense()?, &start[1]);
        let len = initial.shape()[0];
        let row_bytes = outputs[0].len() / len;
        let most_parts = (self.pipeline.rows / (4 * self.pipeline.block)).max(2 * pool::threads());
        let per_part =
            (PART_BYTES / row_bytes).min(len / (4 * pool::threads())).max(len.div_ceil(most_parts));
        let shift = per_part.ilog2();

        let expected = (self.pipeline.rows >> 3) * 9 / len.div_ceil(1 << shift);
        let mut parts: Vec<_> = (0..len.div_ceil(1 << shift))
            .map(|_| (Vec::with_capacity(expected), Vec::with_capacity(expected)))
            .collect();
        for (row, &index) in
            indices.elements::<i64>().iter().enumerate().filter(|(_, index)| (**index as usize) < len)
        {
            let (rows, places) = &mut parts[index as usize >> shift];
            rows.push(row);
            places.push(index & ((1 << shift) - 1));
        }
        let failure = Failure::default();
        pool::for_chunks(outputs[0], row_bytes << shift, |i, part| {
            let mut shape = Shape::from_slice(initial.shape());
            shape[0] = part.len() / row_bytes;
            let initial = initial.view(
                shape,
                Strides::from_slice(initial.strides()),
                (i << shift) as isize * initial.strides()[0],
            );
            initial.copy_to(part);
            if !parts[i].0.is_empty() {
                failure.note(self.add(inputs, &parts[i].0, &parts[i].1, &initial, part));
            }
        });
        failure.into_result()
    }
}
