//! Picks a nest's loop order: the axis along which vectors lie, and the axes that threads split.

use tenzr_elementwise::{Func, Lane};

use crate::affine::Affine;
use crate::nest::{Buffer, Dims, Nest, Sink, Term};

/// The elements in a vector, as far as the estimates go.
pub const LANES: usize = 16;

/// A last axis of at most this length is written out, so that vectors lie along the one before.
const SHORT: usize = 4;

/// The longest stride that kernels take without packing, and the longest last axis of heavy work that is written out.
const LONGEST_PERIOD: usize = 8;

/// The most points of a nest whose reduced axes are written out, and the most terms that it may then have.
const FEW_POINTS: usize = 1 << 15;
const MOST_TERMS: usize = 800;

/// From this many points, a nest's operands come from memory.
const STREAMED_POINTS: usize = 1 << 21;

/// A nest in its final order. A tile spans the axes `row` and `vector`, which differ.
pub struct Layout {
    pub nest: Nest,
    pub row: usize,
    pub vector: usize,
    /// The number of independent rows into which the loops best split. Any divisor of it will do as well.
    pub rows: usize,
    /// Roughly the processor cycles that the whole nest takes.
    pub cycles: usize,
}

impl Layout {
    pub fn is_packed(&self) -> bool {
        self.nest.accesses().any(|(_, at)| is_strided(at.strides[self.vector]))
    }
}

pub fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Roughly the instructions that one vector of a function takes.
pub fn cost(func: Func) -> usize {
    use Func::*;
    match func {
        Div | Sqrt => 6,
        Rsqrt | Rem => 12,
        Exp | Expm1 | Log | Logistic | Tanh | Sin | Cos | Atan | Asin | Acos | Cosh => 18,
        Log1p | Tan | Sinh | Atanh | Erf | Erfc | Atan2 => 30,
        Pow | ErfInv | Cbrt | Asinh | Acosh => 50,
        Lgamma | Digamma | NextAfter => 90,
        Polygamma => 400,
        _ => 1,
    }
}

/// Whether an operand with this stride along the vectors is neither dense nor constant.
pub fn is_strided(stride: isize) -> bool {
    !matches!(stride, 0 | 1)
}

/// Whether a kernel takes such a strided operand as it is.
pub fn is_interleaved(stride: isize, lane: Lane) -> bool {
    (2..=LONGEST_PERIOD as isize).contains(&stride) && lane.size() >= 4
}

/// Roughly the instructions that the nest takes with vectors along `axis`.
fn instructions(nest: &Nest, axis: usize) -> usize {
    let row = pick_row(nest, axis);
    let access = |at: &Affine, lane: Lane| match (at.strides[axis], row) {
        (0, _) => 0,
        (1, _) => 3,
        // Packing an operand that the rows share is paid once for many.
        (_, Some(row)) if at.strides[row] == 0 && nest.dims[row] >= 32 => 5,
        (stride, _) if is_interleaved(stride, lane) => 3 + stride as usize,
        (_, Some(row)) if at.strides[row] == 1 && nest.dims[row] >= 16 && lane.size() >= 4 => 24,
        _ => 56,
    };
    let term = |(term, lane): &(Term, Lane)| {
        lane.size().div_ceil(4)
            * match term {
                Term::Apply(func, _) => cost(*func),
                Term::Load(_, at) => access(at, *lane),
                Term::Index(_) => 3,
                Term::Lookup { .. } => 24,
                Term::Constant(_) | Term::Bitcast(_) => 0,
            }
    };
    let sinks = nest.sinks.iter().map(|sink| 2 + access(&sink.at, nest.lane(sink.value)));
    let per_vector = nest.terms.iter().map(term).chain(sinks).sum::<usize>();
    let per_row = 4 + 12 * nest.folds().filter(|sink| sink.at.strides[axis] == 0).count();
    let n = nest.dims[axis];
    (nest.size() / n).saturating_mul(n.div_ceil(LANES).saturating_mul(per_vector) + per_row)
}

/// How many points of the nest a fold joins into each element.
pub fn depth(nest: &Nest, sink: &Sink) -> usize {
    nest.dims.iter().zip(&sink.at.strides).filter(|(_, stride)| **stride == 0).map(|(n, _)| n).product()
}

/// Whether a fold has enough rows of its own that threads need not share its results.
fn splits_by_row(nest: &Nest, sink: &Sink, buffers: &[Buffer]) -> bool {
    let rows = sink.at.rows(&nest.dims, buffers[sink.buffer].len);
    rows >= if depth(nest, sink) <= 1 << 18 { 8 } else { 64 }
}

fn pick_row(nest: &Nest, vector: usize) -> Option<usize> {
    let others = || (0..nest.dims.len()).rev().filter(move |&axis| axis != vector);
    let transposed =
        nest.accesses().filter(|(_, at)| is_strided(at.strides[vector]) && !at.strides.contains(&0));
    let contiguous = transposed.filter_map(|(_, at)| others().find(|&axis| at.strides[axis] == 1)).next();
    let down_columns = nest.folds().filter(|sink| sink.at.strides[vector] != 0);
    let folded = down_columns.filter_map(|sink| others().find(|&axis| sink.at.strides[axis] == 0)).next();
    let roomy = || others().find(|&axis| nest.dims[axis] * nest.dims[vector] >= 512);
    contiguous.or(folded).or_else(roomy).or_else(|| others().max_by_key(|&axis| nest.dims[axis]))
}

/// The reduced axes of a small nest, if there are several and vectors lie along another. A tile spans only one of
/// them, so the nest would be many tiny tiles.
fn scattered_folds(nest: &Nest) -> Option<Dims> {
    let reduced = |sink: &Sink| -> Dims {
        (0..nest.dims.len()).filter(|&axis| sink.fold.is_some() && sink.at.strides[axis] == 0).collect()
    };
    let axes = reduced(&nest.sinks[0]);
    let is_dense = |axis: usize| nest.loads().all(|(_, at)| !is_strided(at.strides[axis]));
    let suits = axes.len() > 1
        && nest.size() <= FEW_POINTS
        && depth(nest, &nest.sinks[0]) * nest.terms.iter().map(|(term, _)| work(term).max(1)).sum::<usize>()
            <= MOST_TERMS
        && nest.sinks.iter().all(|sink| reduced(sink) == axes)
        && (0..nest.dims.len())
            .any(|axis| !axes.contains(&axis) && nest.dims[axis] >= SHORT && is_dense(axis));
    suits.then_some(axes)
}

fn work(term: &Term) -> usize {
    if let Term::Apply(func, _) = term { cost(*func) } else { 0 }
}

/// How many rows a large fold with little work should take at once. Memory serves several streams faster than
/// one, and running results are then loaded and stored less often.
fn rows_at_once(nest: &Nest) -> Option<usize> {
    let [rows, columns] = nest.dims[..] else { return None };
    let suits = nest.size() >= STREAMED_POINTS
        && rows >= 256
        && columns >= 256
        && nest.sinks.len() <= 2
        && nest.sinks.iter().all(|sink| sink.fold.is_some() && sink.at.strides[..] != [0, 0])
        && nest.loads().all(|(_, at)| !is_strided(at.strides[1]))
        && nest.terms.iter().map(|(term, _)| work(term).max(1)).sum::<usize>() <= 10;
    [4, 3, 2, 5].into_iter().find(|&count| suits && rows.is_multiple_of(count))
}

/// As [`unroll`], and also what pays only in a tile kernel.
pub fn unroll_for_tiles(nest: Nest) -> Nest {
    if let Some(axes) = scattered_folds(&nest) {
        nest.folded_out(&axes)
    } else if let Some(count) = rows_at_once(&nest) {
        let dims = Dims::from_slice(&[nest.dims[0] / count, nest.dims[1], count]);
        let place =
            |at: &Affine| at.with_strides([at.strides[0] * count as isize, at.strides[1], at.strides[0]]);
        nest.rebuilt(dims, place).unrolled()
    } else {
        unroll(nest)
    }
}

/// Writes out short last axes, where vectors along them would be mostly empty.
pub fn unroll(mut nest: Nest) -> Nest {
    let work = |nest: &Nest| nest.terms.iter().map(|(term, _)| work(term)).sum::<usize>();
    // Where an image's channels come first in the loops but last in memory, they are the axis to write out.
    let last = nest.dims.len() - 1;
    let is_inner = |&axis: &usize| {
        let n = nest.dims[axis];
        n <= SHORT && nest.accesses().any(|(_, at)| at.strides[axis] == 1 && at.strides[last] == n as isize)
    };
    if let Some(inner) = (0..last).find(is_inner) {
        let order: Dims = (0..=last).filter(|&axis| axis != inner).chain([inner]).collect();
        nest = nest.rebuilt(order.iter().map(|&axis| nest.dims[axis]).collect(), |at| at.picked(&order));
    }
    while let [_, .., last] = nest.dims[..]
        && last <= if work(&nest) >= 12 { LONGEST_PERIOD } else { SHORT }
        && nest.size() >= LANES * last
        && nest.accesses().count() * last <= 96
        && nest.terms.len() * last <= 2048
    {
        nest = nest.unrolled();
    }
    nest
}

pub fn layout(nest: Nest, buffers: &[Buffer]) -> Layout {
    let rank = nest.dims.len();
    let vector = (0..rank).rev().min_by_key(|&axis| instructions(&nest, axis)).expect("a nest has an axis");
    let cycles = instructions(&nest, vector) / 2;
    let row = pick_row(&nest, vector);

    let mut order: Dims = (0..rank).collect();
    let packs = nest.accesses().any(|(_, at)| is_strided(at.strides[vector]));
    order.sort_by_key(|&axis| (axis == vector, packs && Some(axis) == row));
    // Threads would each need their own copy of a result that is large, or has few terms. They split it instead.
    let is_wide = |sink: &Sink| depth(&nest, sink) < 64 || nest.size() / depth(&nest, sink) >= 1 << 17;
    if let Some(sink) = nest.folds().find(|sink| is_wide(sink) && !splits_by_row(&nest, sink, buffers)) {
        order.sort_by_key(|&axis| sink.at.strides[axis] == 0);
    }
    let place =
        |axis: usize| order.iter().position(|&other| other == axis).expect("the order has every axis");
    let (vector, row) = (place(vector), row.map_or(rank, place));
    // A spare axis of one stands in for a missing row axis.
    let dims = order.iter().map(|&axis| nest.dims[axis]).chain(row.checked_sub(rank).map(|_| 1)).collect();
    let nest = nest.rebuilt(dims, |at| {
        let mut at = at.picked(&order);
        at.strides.resize(rank.max(row + 1), 0);
        at
    });

    let (before, length) = (nest.dims[..vector].iter().product::<usize>(), nest.dims[vector]);
    let whole = before >= 64 || (vector > 0 && length <= 1024);
    let own_rows = nest.folds().filter(|sink| splits_by_row(&nest, sink, buffers));
    let own_rows = own_rows.map(|sink| sink.at.rows(&nest.dims, buffers[sink.buffer].len));
    let rows = own_rows.fold(if whole { before } else { before * length }, gcd);
    Layout { nest, row, vector, rows, cycles }
}
