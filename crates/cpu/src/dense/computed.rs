//! Runs a product one of whose operands is an expression: in registers for a few rows, and else block by block.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::Result;
use smallvec::SmallVec;
use tenzr_dense::{Loop, Product, View};
use tenzr_elementwise::{Func, Lane};
use tenzr_eval::dense::{element, out_of_memory};
use tenzr_fused::{Affine, Buffer, Dims, FusedKernel, Home, Nest, Shift, Sink, StreamedProduct, Term};
use tenzr_ir::{Dot, Graph, Node, Op, pick};
use tenzr_simd::Scratch;
use tenzr_simd::pool::{self, Disjoint};

use super::producers::Producer;
use super::views::Placed;
use crate::Runner;
use crate::fused::{Piece, pieces, stored_lane};

/// Up to this many rows, each element is computed in registers. More repay storing a block of them.
pub const FEW_ROWS: usize = 12;

/// The bytes of a block, which stays in the second cache, and the columns that it comes in.
const BLOCK_BYTES: usize = 160 << 10;
const BLOCK_UNIT: usize = 48;

/// A piece of the operand, with the positions that it meets. Its loops come first, and then the rows' own.
#[derive(Clone)]
struct Part {
    piece: Piece,
    dims: Dims,
    rows: Affine,
    result: Affine,
}

/// How many rows each element of the operand on this side multiplies.
pub fn rows(graph: &Graph, node: &Node, side: usize) -> usize {
    let (Op::Dot(dot), other) = (&node.op, graph.ty(node.inputs[1 - side])) else { return usize::MAX };
    pick(&other.shape, &dot.free(1 - side, other.rank())).iter().product()
}

impl Part {
    fn new(piece: Piece, dot: &Dot, side: usize, [rows, result]: [&View; 2]) -> Part {
        let free = [dot.free(side, piece.indices.len()), dot.free(1 - side, rows.shape.len())];
        let own = piece.nest.dims.len();
        let dims: Dims = piece.nest.dims.iter().copied().chain(pick(&rows.shape, &free[1])).collect();
        let index = |axis: usize| {
            let mut index = piece.indices[axis].clone();
            index.strides.resize(dims.len(), 0);
            index
        };
        let fresh = |i: usize| Affine::dense(&dims, |axis| axis == own + i);
        let [mut at_rows, mut at_result] =
            [rows, result].map(|view| Affine::constant(view.start, dims.len()));
        for shared in [&dot.batch, &dot.contract] {
            for (&own, &other) in shared[side].iter().zip(&shared[1 - side]) {
                at_rows.add(&index(own), rows.strides[other]);
            }
        }
        free[1].iter().enumerate().for_each(|(i, &axis)| at_rows.add(&fresh(i), rows.strides[axis]));
        let mut sides = [
            free[0].iter().map(|&axis| index(axis)).collect::<Vec<_>>(),
            (0..free[1].len()).map(fresh).collect(),
        ];
        sides.rotate_left(side);
        let axes = dot.batch[side].iter().map(|&axis| index(axis)).chain(sides.into_iter().flatten());
        axes.zip(&result.strides).for_each(|(index, &stride)| at_result.add(&index, stride));
        Part { piece, dims, rows: at_rows, result: at_result }
    }

    /// The piece over other loops, as the value of a nest's one sink.
    fn placed(&self, dims: Dims, place: impl Fn(&Affine) -> Affine) -> Nest {
        let (mut nest, at) = (self.piece.nest.clone(), Affine::constant(0, self.piece.nest.dims.len()));
        nest.sinks.push(Sink { buffer: 0, at, value: self.piece.value, fold: None });
        nest.rebuilt(dims, place)
    }

    /// Its sum as a nest. The buffer after `rows` is the result.
    fn summed(&self, rows: usize) -> Nest {
        let widened = |at: &Affine| {
            at.with_strides(at.strides.iter().copied().chain(std::iter::repeat(0)).take(self.dims.len()))
        };
        let mut nest = self.placed(self.dims.clone(), widened);
        let (weight, lane) = (nest.sinks[0].value, self.piece.nest.lane(self.piece.value));
        let row = nest.push(Term::Load(rows, self.rows.clone()), lane);
        let value = nest.apply(Func::Mul, &[weight, row], lane);
        nest.sinks[0] = Sink { buffer: rows + 1, at: self.result.clone(), value, fold: Some(Func::Add) };
        nest
    }
}

/// The work on equal blocks of a part: a kernel that stores one, and the product that reads it.
struct Blocks {
    /// The turns of the loop that is cut, and how many of them a block has.
    turns: Range<usize>,
    len: usize,
    /// What a turn of that loop moves in the rows and in the result.
    steps: [isize; 2],
    fill: FusedKernel,
    bytes: usize,
    product: Product,
}

impl Blocks {
    /// The blocks that cover a part. The last may be shorter.
    fn covering(part: &Part, buffers: &[Buffer], rows: Lane) -> Vec<Blocks> {
        let mut part = part.clone();
        if let Term::Apply(Func::Convert(_), source) = part.piece.nest.term(part.piece.value)
            && [rows, part.piece.nest.lane(source[0])] == [Lane::BF16; 2]
        {
            part.piece.value = source[0];
        }
        let (part, nest) = (&part, &part.piece.nest);
        let elements = [rows, if rows.is_integer() { rows } else { nest.lane(part.piece.value) }];
        // Blocks of different results can run side by side.
        let kept = (0..nest.dims.len()).filter(|&axis| part.result.strides[axis] != 0);
        let axis = kept.max_by_key(|&axis| nest.dims[axis]);
        let turns = axis.map_or(1, |axis| nest.dims[axis]);
        let bytes = nest.dims.iter().product::<usize>() * elements[1].size();
        let count = bytes.div_ceil(BLOCK_BYTES);
        let len = turns.div_ceil(if count > 1 { count.next_multiple_of(4) } else { 1 });
        let len = len.next_multiple_of(if turns >= 2 * BLOCK_UNIT { BLOCK_UNIT } else { 1 }).min(turns);
        let whole = turns / len * len;
        let spans = [(0..whole, len), (whole..turns, turns - whole)]
            .into_iter()
            .filter(|(turns, _)| !turns.is_empty());
        spans.map(|(turns, len)| Blocks::new(part, buffers, elements, axis, turns, len)).collect()
    }

    fn new(
        part: &Part,
        buffers: &[Buffer],
        elements: [Lane; 2],
        axis: Option<usize>,
        turns: Range<usize>,
        len: usize,
    ) -> Blocks {
        let (mut dims, own) = (part.dims.clone(), part.piece.nest.dims.len());
        axis.into_iter().for_each(|axis| dims[axis] = len);
        // The block's first turn is one more input.
        let (start, most) = (buffers.len(), turns.end - len);
        let shifted = |at: &Affine| {
            let stride = axis.map_or(0, |axis| at.strides[axis]);
            Affine {
                shifts: Vec::from_iter((stride != 0).then_some(Shift { buffer: start, most, stride })),
                ..at.clone()
            }
        };
        let mut nest = part.placed(dims[..own].into(), shifted);
        // The block has the order of the largest array that it comes from, and nothing twice.
        let moves = |axis: usize| {
            nest.terms()
                .iter()
                .any(|(term, _)| matches!(term, Term::Load(_, at) | Term::Index(at) if at.strides[axis] != 0))
        };
        let largest = nest.loads().max_by_key(|&(buffer, _)| buffers[buffer].len);
        let mut order: Dims = (0..own).filter(|&axis| moves(axis) || part.rows.strides[axis] == 0).collect();
        order.sort_by_key(|&axis| {
            std::cmp::Reverse(largest.map_or(0, |(_, at)| at.strides[axis].unsigned_abs().wrapping_sub(1)))
        });
        let stored: Dims = order.iter().map(|&axis| dims[axis]).collect();
        nest = nest.rebuilt(stored.clone(), |at| at.picked(&order));
        let (dense, lane, size) =
            (Affine::dense(&stored, |_| true), nest.lane(nest.sinks[0].value), stored.iter().product());
        let step =
            |axis: usize| order.iter().position(|&other| other == axis).map_or(0, |i| dense.strides[i]);
        let loops = (0..dims.len())
            .map(|i| Loop { len: dims[i], steps: [part.rows.strides[i], step(i), part.result.strides[i]] });
        let loops =
            tenzr_dense::Nest { start: [part.rows.offset, 0, part.result.offset], loops: loops.collect() };
        (nest.sinks[0].buffer, nest.sinks[0].at) = (start + 1, dense.clone());
        let more = [
            Buffer { lane: Lane::I64, len: 1, home: Home::Input(start) },
            Buffer { lane, len: size, home: Home::Output(0) },
        ];
        let threads = if turns.len() / len >= pool::threads() { 1 } else { pool::threads() };
        Blocks {
            steps: [&part.rows, &part.result].map(|at| axis.map_or(0, |axis| at.strides[axis])),
            fill: FusedKernel::new(start + 1, [buffers, &more].concat(), &[nest]),
            bytes: size * lane.size(),
            product: Product::for_threads(elements, &loops, threads),
            turns,
            len,
        }
    }

    /// The last of the `inputs` holds the rows.
    fn run(&self, inputs: &[&[u8]], out: &mut [u8], add: bool) -> Result<()> {
        let (rows, sources) = inputs.split_last().expect("there are rows");
        let (bytes, shared, failure) = (out.len(), Disjoint::new(out), OnceLock::new());
        let block = |index: usize| {
            let first = [(self.turns.start + index * self.len) as i64];
            let inputs: SmallVec<[&[u8]; 8]> =
                sources.iter().copied().chain([bytemuck::cast_slice(&first)]).collect();
            let mut block = Scratch::new(self.bytes).map_err(out_of_memory)?;
            Runner::run(&self.fill, &inputs, &mut [block.bytes()])?;
            let [in_rows, in_result] = self.steps.map(|step| step * first[0] as isize);
            let out = std::ptr::slice_from_raw_parts_mut(shared.as_ptr(), bytes);
            // SAFETY: blocks are cut along a loop over results, so no two share one.
            unsafe { self.product.run_shared(rows, block.bytes(), out, [in_rows, 0, in_result], add, None) }
                .map(drop)
                .map_err(out_of_memory)
        };
        let count = self.turns.len() / self.len;
        if count < pool::threads() {
            return (0..count).try_for_each(block);
        }
        pool::run(count, &|index| _ = block(index).map_err(|error| failure.set(error)));
        failure.into_inner().map_or(Ok(()), Err)
    }
}

enum Engine {
    Streamed(StreamedProduct),
    /// The flag says whether several parts add to one result.
    Blocked(Vec<Blocks>, bool),
}

pub struct Computed {
    /// The body's inputs that the expression reads, and then the one that holds the rows.
    inputs: Vec<usize>,
    engine: Engine,
}

impl Computed {
    /// Plans a `Dot` of a body whose operand on `side` is computed from the inputs, and whose other is `rows`.
    /// With `in_registers`, it gives none if that cannot be done.
    pub fn new(
        body: &Graph,
        node: &Node,
        side: usize,
        [rows, result]: [&Placed; 2],
        in_registers: bool,
    ) -> Option<Computed> {
        let (Op::Dot(dot), producer) = (&node.op, Producer::of(body, node.inputs[side], true)) else {
            return None;
        };
        let inputs: Vec<usize> =
            producer.inputs.iter().chain([&rows.base]).map(|value| value.index()).collect();
        inputs.iter().all(|&input| input < body.num_inputs()).then_some(())?;
        let (buffers, pieces) = pieces(&producer.graph)?;
        let parts: Vec<Part> =
            pieces.into_iter().map(|piece| Part::new(piece, dot, side, [&rows.view, &result.view])).collect();
        let [row_type, result_type] = [rows, result].map(|placed| body.ty(placed.base));
        let streamed = || {
            let (lane, index) = (stored_lane(result_type.dtype), buffers.len());
            let more = [(row_type, Home::Input(index)), (result_type, Home::Output(0))];
            let more = more.map(|(ty, home)| Buffer { lane, len: ty.size(), home });
            let nests: Vec<Nest> = parts.iter().map(|part| part.summed(index)).collect();
            let product = StreamedProduct::new(&[&buffers[..], &more].concat(), &nests, index)?;
            crate::show_plan(&product);
            Some(Engine::Streamed(product))
        };
        let blocked = || {
            let rows = element(row_type.dtype)?;
            let blocks = parts.iter().flat_map(|part| Blocks::covering(part, &buffers, rows));
            Some(Engine::Blocked(blocks.collect(), parts.len() > 1))
        };
        let is_few = self::rows(body, node, side) <= FEW_ROWS && row_type.dtype == result_type.dtype;
        let engine = is_few.then(streamed).flatten().or_else(|| (!in_registers).then(blocked).flatten())?;
        Some(Computed { inputs, engine })
    }
}

impl Runner for Computed {
    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let inputs: SmallVec<[&[u8]; 8]> = self.inputs.iter().map(|&input| inputs[input]).collect();
        match &self.engine {
            Engine::Streamed(product) => product.run(&inputs, outputs[0]).map_err(out_of_memory),
            &Engine::Blocked(ref blocks, add) => {
                if add {
                    pool::for_chunks(outputs[0], 1 << 16, |_, chunk| chunk.fill(0));
                }
                blocks.iter().try_for_each(|blocks| blocks.run(&inputs, outputs[0], add))
            }
        }
    }
}
