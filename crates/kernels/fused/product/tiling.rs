//! Cuts a streamed product's loops into register tiles, calls and tasks.

use smallvec::SmallVec;
use tenzr_simd::pool;

use super::Summand;
use crate::affine::Affine;
use crate::nest::{Buffer, Dims, Nest, Term};

const LINE: usize = 64;

/// About how many of the matrix's bytes a call reads. They stay in the first cache while further rows use them.
const CALL_BYTES: usize = 16 << 10;

/// The most rows, and the most of the matrix's own lines, whose sums a tile holds.
const TILE_SIDE: usize = 4;

/// A tile takes twice the rows if they have at most this many bytes, since it then loads one for each product.
const NEAR_ROWS: usize = 20 << 10;

/// How many lines of a matrix are read side by side, when vectors run along the results.
const STREAMS: usize = 8;

/// The most vectors of one sum that are written out, and the most that a loop then adds up. That bounds its error.
const WRITTEN_OUT: usize = 16;
const CHAIN: usize = 512;

/// The most columns whose sums a call adds to in memory.
const COLUMNS: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub len: usize,
    /// The points in a tile. What is left over makes a smaller one.
    pub tile: usize,
    /// The most tiles in a call.
    pub call: usize,
    /// Whether a tile's points lie as far apart as can be. Memory serves several long streams faster than one.
    pub apart: bool,
}

/// The part of an axis that one call covers.
#[derive(Clone, Copy, Default)]
pub struct Segment {
    pub start: usize,
    pub tiles: usize,
    /// Whether it is the smaller tile at the end.
    pub is_rest: bool,
}

impl Axis {
    pub fn segments(&self) -> usize {
        (self.len / self.tile).div_ceil(self.call) + usize::from(!self.len.is_multiple_of(self.tile))
    }

    pub fn segment(&self, index: usize) -> Segment {
        let (whole, first) = (self.len / self.tile, index * self.call);
        match first < whole {
            true => {
                Segment { start: first * self.step(), tiles: self.call.min(whole - first), is_rest: false }
            }
            false => Segment { start: whole * self.tile, tiles: 1, is_rest: true },
        }
    }

    /// The points from one tile to the next.
    pub fn step(&self) -> usize {
        if self.apart { 1 } else { self.tile }
    }

    /// Lets each call take about equally many tiles, and no more than `most`.
    fn limit(&mut self, most: usize) {
        let whole = (self.len / self.tile).max(1);
        self.call = whole.div_ceil(whole.div_ceil(most.max(1)));
    }
}

#[derive(Debug)]
pub struct Tiling {
    pub axes: SmallVec<[Axis; 4]>,
    pub lanes: usize,
    pub vector: usize,
    /// The axes of a call's two loops: over results, and within that over terms.
    pub loops: [Option<usize>; 2],
    /// An axis of results along which a short call is repeated at once.
    pub repeat: Option<usize>,
    /// The axes that calls go through, outermost first: those of the results along which the matrix moves, those
    /// that are summed over, and those along which it stands still.
    pub order: [Dims; 3],
    /// Into how many partial sums the terms are cut. It does not depend on the threads, since it changes bits.
    pub parts: usize,
    /// The bytes that the matrix is computed from.
    pub bytes: usize,
}

/// The bytes of a buffer that a position reaches.
pub fn reach(nest: &Nest, at: &Affine, size: usize) -> usize {
    nest.dims.iter().zip(&at.strides).filter(|(_, stride)| **stride != 0).map(|(n, _)| n).product::<usize>()
        * size
}

/// The greatest number of vectors up to `most` that leaves the least over.
fn fitting(len: usize, lanes: usize, most: usize) -> usize {
    let most = most.clamp(1, len.div_ceil(lanes));
    (most.div_ceil(2)..=most).rev().find(|count| len.is_multiple_of(count * lanes)).unwrap_or(most)
}

impl Tiling {
    pub fn new(nest: &Nest, buffers: &[Buffer], rows: usize, summands: &[Summand]) -> Option<Tiling> {
        let (lanes, dims) = (crate::program::generated_lanes()?, &nest.dims);
        let loads = || nest.loads().filter(|&(buffer, _)| buffer != rows);
        let sized = loads().map(|(buffer, at)| (at, buffers[buffer].lane.size()));
        let (stream, size) = sized.max_by_key(|&(at, size)| reach(nest, at, size))?;
        let (bytes, pitch) =
            (reach(nest, stream, size), |axis: usize| stream.strides[axis].unsigned_abs() * size);
        let is_kept = |axis: usize| summands[0].result.strides[axis] != 0;
        let alike =
            |axis| summands.iter().all(|summand| (summand.result.strides[axis] != 0) == is_kept(axis));
        (0..dims.len()).all(alike).then_some(())?;

        let fill = |axis: usize| 8 * dims[axis] / dims[axis].next_multiple_of(lanes);
        let is_dense = |&axis: &usize| {
            let counts = |(term, _): &(Term, _)| matches!(term, Term::Index(at) if at.strides[axis] != 0);
            loads().all(|(_, at)| matches!(at.strides[axis], 0 | 1))
                && (loads().any(|(_, at)| at.strides[axis] == 1) || nest.terms().iter().any(counts))
        };
        let candidates = (0..dims.len()).filter(is_dense).filter(|&axis| fill(axis) >= 2);
        let vector = candidates.max_by_key(|&axis| fill(axis) + 2 * usize::from(pitch(axis) > 0))?;

        let mut by_pitch: Dims = (0..dims.len()).collect();
        by_pitch.sort_by_key(|&axis| std::cmp::Reverse(pitch(axis)));
        let group = |axis: usize| if is_kept(axis) { 2 * usize::from(pitch(axis) == 0) } else { 1 };
        let mut order =
            [0, 1, 2].map(|g| by_pitch.iter().copied().filter(|&axis| group(axis) == g).collect::<Dims>());
        let mut axes: SmallVec<[Axis; 4]> =
            dims.iter().map(|&len| Axis { len, tile: 1, call: 1, apart: false }).collect();

        // Half of the registers hold sums.
        let wide = buffers[rows].lane.size() / 4;
        let distinct = |i: &usize| summands[..*i].iter().all(|other| other.result != summands[*i].result);
        let mut room = (lanes / wide / (0..summands.len()).filter(distinct).count()).max(1);
        let is_near =
            !is_kept(vector) && reach(nest, &summands[0].row, 4 * wide) * summands.len() <= NEAR_ROWS;
        let mut side = (TILE_SIDE << usize::from(is_near)).min(room);
        for &axis in order[2].iter().rev().filter(|&&axis| axis != vector) {
            axes[axis].tile = dims[axis].div_ceil(dims[axis].div_ceil(side));
            (side, room) = (side / axes[axis].tile, room / axes[axis].tile);
        }
        // Terms that come from the same bytes are written out, so that those are loaded once.
        let mut terms = summands.len();
        for &axis in order[1].iter().filter(|&&axis| axis != vector && pitch(axis) == 0) {
            if terms * dims[axis] <= WRITTEN_OUT {
                (axes[axis].tile, terms) = (dims[axis], terms * dims[axis]);
            }
        }
        let next_summed = order[1].iter().copied().rfind(|&axis| axis != vector && pitch(axis) > 0);

        // Offsets within a tile must fit an instruction.
        let is_apart = bytes < 1 << 30;
        let mut repeat = None;
        let loops = if is_kept(vector) {
            axes[vector].tile = lanes * fitting(dims[vector], lanes, room.min(WRITTEN_OUT / terms).min(8));
            let (inner, width) = (next_summed?, axes[vector].tile * size);
            // Groups of scales, or heads, may cut each line of the matrix into short runs of columns.
            let groups = order[0].iter().copied().rfind(|&axis| axis != vector && pitch(axis) < pitch(inner));
            let mut outer = vector;
            match groups.filter(|_| dims[vector] <= COLUMNS / 16) {
                Some(groups) if width >= LINE && dims[vector] >= 2 * axes[vector].tile => {
                    repeat = Some(groups)
                }
                // A call runs along the groups, and comes back for the rest of each.
                Some(groups) => {
                    outer = groups;
                    order[0].retain(|axis| *axis != vector);
                    order[2].retain(|axis| *axis != vector);
                    order[2].insert(0, vector);
                }
                None => {}
            }
            let mut line = 1;
            for axis in [Some(outer), repeat].into_iter().flatten() {
                let step = axes[axis].tile * pitch(axis).max(1);
                axes[axis].limit(COLUMNS * size / step);
                line = (axes[axis].call * step).min(pitch(inner));
            }
            // The processor prefetches a stream only if it is read in order, so a call takes little of each. A narrow
            // tile needs more terms to repay its sums' way to memory, and fewer streams, whose lines must stay longer.
            let (far, is_narrow) = (order[1][0], axes[vector].tile <= 2 * lanes);
            let tile = fitting(dims[far], 1, if is_narrow || terms > 1 { STREAMS / 2 } else { STREAMS });
            axes[far] = Axis { tile, apart: is_apart, ..axes[far] };
            axes[inner]
                .limit((1024 / line).max(1).saturating_mul(if is_narrow { 4 } else { 1 }).min(CHAIN / tile));
            [Some(outer), Some(inner)]
        } else {
            let vectors = dims[vector].div_ceil(lanes);
            let inner = next_summed.filter(|_| vectors * terms <= WRITTEN_OUT).unwrap_or(vector);
            let count = match inner == vector {
                true => fitting(dims[vector], lanes, (LINE / (lanes * size)).max(2).min(WRITTEN_OUT / terms)),
                false => vectors,
            };
            axes[vector].tile = (lanes * count).min(dims[vector]);
            axes[inner].limit(CHAIN / count);
            let outer = order[0].last().copied();
            repeat = order[0].iter().copied().nth_back(1);
            // A tile's lines of the matrix should meet the same rows.
            if let Some(axis) =
                repeat.filter(|_| outer.is_some_and(|axis| summands[0].row.strides[axis] != 0)).or(outer)
            {
                axes[axis] =
                    Axis { tile: TILE_SIDE.min(room).min(dims[axis]), apart: is_apart, ..axes[axis] };
            }
            let mut read = (axes[inner].call * axes[inner].tile * pitch(inner)).max(1);
            read *= [outer, repeat].into_iter().flatten().map(|axis| axes[axis].tile).product::<usize>();
            // Bytes that no further rows come back for need not stay in cache, and fewer calls cost less.
            let is_read_once = order[2].iter().all(|&axis| axes[axis].segments() == 1);
            let most = if is_read_once { (bytes / 16).clamp(CALL_BYTES, 8 * CALL_BYTES) } else { CALL_BYTES };
            for axis in [outer, repeat].into_iter().flatten() {
                axes[axis].limit(most / read);
                read *= axes[axis].call;
            }
            [outer, Some(inner)]
        };

        let count =
            |axes: &[Axis], group: &Dims| group.iter().map(|&axis| axes[axis].segments()).product::<usize>();
        let results = reach(nest, &summands[0].result, 4 * wide) * summands.len();
        let affordable = (bytes / (32 * results).max(2 * CALL_BYTES))
            .max(2 * usize::from(bytes > 8 * results.max(CALL_BYTES)));
        let units = count(&axes, &order[0]);
        let parts = if units >= 8 {
            1
        } else {
            1 << affordable.min(count(&axes, &order[1])).clamp(1, 16 / units).ilog2()
        };
        // Shorter runs of results change no bit, so they may depend on the threads.
        if let Some(outer) =
            loops[0].filter(|&outer| pitch(outer) > 0 && is_kept(vector) && units * parts < pool::threads())
        {
            let (cuts, least) =
                (pool::threads().div_ceil(units * parts), 2 * LINE / (axes[outer].tile * pitch(outer)));
            let most = axes[outer].call.div_ceil(cuts).max(least);
            axes[outer].limit(most);
        }
        Some(Tiling { axes, lanes, vector, loops, repeat, order, parts, bytes })
    }

    /// Whether a tile would read so many far-apart lines of the rows that they drive one another from the cache.
    pub fn scatters(&self, row: &Affine) -> bool {
        let lines =
            self.axes.iter().zip(&row.strides).filter(|(_, stride)| **stride != 0).map(|(axis, _)| axis.tile);
        row.strides[self.vector] == 0 && lines.product::<usize>() > STREAMS
    }

    /// Whether a call writes single results to many lines that compete for the same few sets of the cache.
    pub fn collides(&self, result: &Affine) -> bool {
        let far =
            self.axes.iter().zip(&result.strides).filter(|(_, stride)| **stride != 0 && **stride % 256 == 0);
        result.strides[self.vector] == 0
            && far.map(|(axis, _)| axis.tile * axis.call).product::<usize>() > 2 * STREAMS
    }

    pub fn tasks(&self, jobs: usize) -> usize {
        jobs.min(self.bytes / CALL_BYTES).clamp(1, 32 * pool::threads())
    }
}
