//! Products of a few rows with a matrix that is computed from memory in registers, and never stored.
//!
//! Such a product is limited by the bytes that the matrix is computed from. `tiling` picks the points that one turn
//! of a loop covers, `jit` generates that loop, and a `sweep` calls it so that those bytes stream past once.

mod sweep;
mod tiling;

use tenzr_elementwise::{Func, Lane};
use tenzr_simd::{OutOfMemory, Scratch};

use crate::affine::Affine;
use crate::kernel::{FusedKernel, validate};
use crate::nest::{Buffer, Dims, Home, Id, Nest, Sink, Term};
pub(crate) use sweep::{Point, Sum, SumTile};
use sweep::{Source, Sweep};
use tiling::Tiling;

/// One summand at each point of a nest: the matrix's element, and the positions in the rows and in the result.
#[derive(Clone)]
struct Summand {
    weight: Id,
    row: Affine,
    result: Affine,
}

/// A sweep, with the copies that give its rows and its sums the order of its vectors.
struct Pass {
    sweep: Sweep,
    /// The kernel that copies the rows, and the bytes of the copy.
    pack: Option<(FusedKernel, usize)>,
    /// The kernel that moves the sums to the result, and the bytes of the sums.
    unpack: Option<(FusedKernel, usize)>,
}

pub struct StreamedProduct {
    passes: Vec<Pass>,
    buffers: Vec<Buffer>,
    /// The input that holds the rows.
    rows: usize,
}

fn summands(nest: &Nest) -> Option<Vec<Summand>> {
    let summand = |sink: &Sink| {
        let Term::Apply(Func::Mul, factors) = nest.term(sink.value) else { return None };
        let Term::Load(_, row) = nest.term(factors[1]) else { return None };
        Some(Summand { weight: factors[0], row: row.clone(), result: sink.at.clone() })
    };
    nest.sinks.iter().map(summand).collect()
}

/// Whether two positions in a result may meet at different points of the loops.
fn overlap_partly(a: &Affine, b: &Affine, dims: &[usize]) -> bool {
    /// Whether moves along the loops, longest step first, can cover the gap.
    fn bridges(gap: usize, loops: &[(usize, usize)]) -> bool {
        let Some((&(step, len), rest)) = loops.split_last() else { return gap == 0 };
        [gap / step, gap / step + 1]
            .into_iter()
            .any(|turns| turns < len && bridges(gap.abs_diff(turns * step), rest))
    }
    let mut loops: Vec<_> =
        a.strides.iter().map(|stride| stride.unsigned_abs()).zip(dims.iter().copied()).collect();
    loops.retain(|&(step, len)| step != 0 && len > 1);
    loops.sort_unstable();
    a.strides != b.strides || (a.offset != b.offset && bridges(a.offset.abs_diff(b.offset), &loops))
}

/// Joins the nests that read the same elements, as the two halves of packed bytes do.
fn merged(nests: &[Nest], rows: usize) -> Vec<Nest> {
    let mut merged: Vec<Nest> = Vec::new();
    for nest in nests {
        let shares = |other: &&mut Nest| {
            let is_shared = |load: (usize, &Affine)| load.0 != rows && other.loads().any(|own| own == load);
            let suits = |sink: &Sink| !overlap_partly(&sink.at, &nest.sinks[0].at, &nest.dims);
            other.dims == nest.dims
                && other.sinks.len() < 8
                && nest.loads().any(is_shared)
                && other.sinks.iter().all(suits)
        };
        match merged.iter_mut().find(shares) {
            Some(other) => {
                let sinks = other.absorb(nest, false, Affine::clone);
                other.sinks.extend(sinks);
            }
            None => merged.push(nest.clone()),
        }
    }
    merged.iter().map(Nest::simplified).collect()
}

/// Gives each distinct position a dense run of a new buffer, in the order of the sweep. Returns, for each, the loops
/// along which it moves with its old and its new form over those; and the buffer's length.
fn restage<'a>(
    dims: &[usize],
    tiling: &Tiling,
    positions: impl Iterator<Item = &'a mut Affine>,
) -> (Vec<(Dims, Affine, Affine)>, usize) {
    let (mut known, mut copies, mut len) = (Vec::<(Affine, Affine)>::new(), Vec::new(), 0);
    for at in positions {
        if let Some((_, staged)) = known.iter().find(|(old, _)| old == at) {
            *at = staged.clone();
            continue;
        }
        let mut axes: Dims =
            tiling.order.iter().flatten().copied().filter(|&axis| at.strides[axis] != 0).collect();
        axes.sort_by_key(|&axis| axis == tiling.vector);
        let own: Dims = axes.iter().map(|&axis| dims[axis]).collect();
        let dense = Affine { offset: len as isize, ..Affine::dense(&own, |_| true) };
        let mut staged = Affine::constant(dense.offset, dims.len());
        axes.iter().zip(&dense.strides).for_each(|(&axis, &stride)| staged.strides[axis] = stride);
        len += own.iter().product::<usize>().next_multiple_of(16);
        copies.push((own, at.picked(&axes), dense));
        known.push((std::mem::replace(at, staged.clone()), staged));
    }
    (copies, len)
}

/// Loops that store the sum of some loads, each from a buffer, at a position.
type Move = (Dims, Vec<(usize, Affine)>, Affine);

/// A kernel from one input to one output.
fn mover(lane: Lane, lens: [usize; 2], moves: Vec<Move>) -> FusedKernel {
    let nest = |(dims, loads, at): Move| {
        let mut nest = Nest::new(dims);
        let loads: Vec<Id> =
            loads.into_iter().map(|(from, at)| nest.push(Term::Load(from, at), lane)).collect();
        let value = loads.into_iter().reduce(|a, b| nest.apply(Func::Add, &[a, b], lane));
        nest.sinks.extend(value.map(|value| Sink { buffer: 1, at, value, fold: None }));
        nest
    };
    let buffers = lens.into_iter().zip([Home::Input(0), Home::Output(0)]);
    let buffers = buffers.map(|(len, home)| Buffer { lane, len, home }).collect();
    FusedKernel::new(1, buffers, &moves.into_iter().map(nest).collect::<Vec<_>>())
}

impl Pass {
    /// With `adds`, the sums go on top of what the result holds.
    fn new(nest: &Nest, buffers: &[Buffer], rows: usize, adds: bool) -> Option<Pass> {
        let (mut summands, result) = (summands(nest)?, buffers[nest.sinks[0].buffer]);
        let (tiling, lane) = (Tiling::new(nest, buffers, rows, &summands)?, result.lane);
        let (dims, vector, parts) = (&nest.dims, tiling.vector, tiling.parts);
        let is_strided = |at: &Affine| crate::layout::is_strided(at.strides[vector]);
        let pack = summands
            .iter()
            .any(|summand| is_strided(&summand.row) || tiling.scatters(&summand.row))
            .then(|| {
                let (copies, len) =
                    restage(dims, &tiling, summands.iter_mut().map(|summand| &mut summand.row));
                let moves = copies.into_iter().map(|(dims, old, new)| (dims, vec![(0, old)], new));
                (mover(lane, [buffers[rows].len, len], moves.collect()), len * lane.size())
            });
        let unpack = (parts > 1
            || summands
                .iter()
                .any(|summand| is_strided(&summand.result) || tiling.collides(&summand.result)))
        .then(|| {
            let (copies, len) =
                restage(dims, &tiling, summands.iter_mut().map(|summand| &mut summand.result));
            let moves = copies.into_iter().map(|(dims, old, new)| {
                let part =
                    |part: usize| (0, Affine { offset: new.offset + (part * len) as isize, ..new.clone() });
                (dims, (0..parts).map(part).chain(adds.then(|| (1, old.clone()))).collect(), old)
            });
            (mover(lane, [parts * len, result.len], moves.collect()), parts * len * lane.size())
        });
        let pitch = unpack.as_ref().map_or(0, |(_, bytes)| bytes / parts);
        let sweep = Sweep::new(nest, buffers, &summands, tiling, pitch, adds && unpack.is_none())?;
        Some(Pass { sweep, pack, unpack })
    }

    fn scratch(&self) -> [usize; 2] {
        [&self.pack, &self.unpack].map(|copy| copy.as_ref().map_or(0, |&(_, bytes)| bytes))
    }
}

impl StreamedProduct {
    /// Plans nests whose sinks add `weight * row` into the one output, where `row` is a load from the buffer `rows`,
    /// which nothing else reads. None if vectors fit no axis of one, or if this processor has no generated code.
    ///
    /// # Panics
    /// If a nest reaches outside a buffer.
    pub fn new(buffers: &[Buffer], nests: &[Nest], rows: usize) -> Option<StreamedProduct> {
        nests.iter().for_each(|nest| validate(nest, buffers));
        let Buffer { lane: Lane::F32 | Lane::F64 | Lane::I32, home: Home::Input(input), .. } = buffers[rows]
        else {
            return None;
        };
        let nests = merged(nests, rows);
        let passes = nests.iter().map(|nest| Pass::new(nest, buffers, rows, nests.len() > 1));
        Some(StreamedProduct {
            passes: passes.collect::<Option<_>>()?,
            buffers: buffers.to_vec(),
            rows: input,
        })
    }

    /// # Panics
    /// If a buffer is too short, or not aligned for its elements.
    pub fn run(&self, inputs: &[&[u8]], out: &mut [u8]) -> Result<(), OutOfMemory> {
        crate::kernel::check(&self.buffers, inputs, &[&mut *out]);
        if self.passes.len() > 1 {
            out.fill(0);
        }
        for pass in &self.passes {
            let [packed, sums] = pass.scratch();
            let mut scratch = Scratch::new(packed + sums)?;
            let (packed, sums) = scratch.bytes().split_at_mut(packed);
            let mut rows = inputs[self.rows];
            if let Some((pack, _)) = &pass.pack {
                pack.run(&[rows], &mut [&mut *packed])?;
                rows = packed;
            }
            let target = if pass.unpack.is_some() { sums.as_mut_ptr() } else { out.as_mut_ptr() };
            let start = |source: Source| match source {
                Source::Input(index) => inputs[index].as_ptr().cast_mut(),
                Source::Rows => rows.as_ptr().cast_mut(),
                Source::Sums => target,
                Source::Index | Source::Keep => std::ptr::null_mut(),
            };
            // SAFETY: the nests were checked against the buffers' lengths, and the copies have the planned ones.
            unsafe { pass.sweep.run(start) };
            if let Some((unpack, _)) = &pass.unpack {
                unpack.run(&[sums], &mut [&mut *out])?;
            }
        }
        Ok(())
    }
}

/// Shows the loops, for profiling.
impl std::fmt::Debug for StreamedProduct {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.passes.iter().try_for_each(|pass| writeln!(f, "streamed product: {:?}", pass.sweep.tiling))
    }
}
