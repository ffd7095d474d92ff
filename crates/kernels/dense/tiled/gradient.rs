//! A convolution with a large kernel and few results, which is the gradient of one with a small kernel.
//!
//! Its sums run over the tiles. Each block of tiles is summed at the points, and then added to the taps.

use std::ops::Range;

use tenzr_simd::pool::{self, Disjoint};

use super::filters::Filters;
use super::guards::stands_out;
use super::kernels::CHUNK;
use super::mending::Doubts;
use super::planes::{Planes, Rows, UNROLLED};
use super::tiling::{Tiling, floats};
use super::transforms::POINTS;
use super::{Operands, part, try_each};
use crate::OutOfMemory;

/// The most floats that partial sums take in all, if there are several.
const PARTIAL: usize = 1 << 20;

/// The most tiles that are summed at the points.
const BLOCK_TILES: usize = 128;

pub(super) struct Gradient {
    filters: Filters,
    weights: Vec<f32>,
    blocks: usize,
    /// The runs of blocks that are summed apart. Like the blocks, they go by the shape alone.
    segments: usize,
    panels: usize,
    /// The floats of one chunk and panel of a partial sum: a block of taps, and then its scales.
    cell: usize,
}

fn blocks(tiling: &Tiling) -> usize {
    tiling.tiles.div_ceil(BLOCK_TILES)
}

impl Gradient {
    /// About how many cycles it takes on one core.
    pub fn cost(tiling: &Tiling) -> f32 {
        let (lanes, tiles) = (tiling.routines.panel as f32 / 2.0, tiling.tiles as f32);
        let [inputs, outputs] = [tiling.channels, tiling.features].map(|n| tiling.padded(n) as f32 / lanes);
        let filters = tiling.channels.max(4) as f32 * outputs;
        let transforms = tiles * (4.0 * (inputs + outputs) + 8.0) + 5.0 * filters * blocks(tiling) as f32;
        8000.0
            + tiling.staging()
            + Filters::copying(tiling)
            + tiling.points as f32 * (0.52 * tiles * filters * Filters::live_share(tiling) + transforms)
    }

    pub fn new(tiling: &Tiling) -> Gradient {
        let panel = tiling.routines.panel;
        let (filters, panels) =
            (Filters::new(tiling, CHUNK.min(tiling.channels)), tiling.features.div_ceil(panel));
        let (cell, blocks) = (filters.len + filters.chunk * panel, blocks(tiling));
        let segments = 1 << (PARTIAL / (filters.chunks() * panels * cell)).min(blocks).clamp(1, 32).ilog2();
        let weights = tiling.weights(tiling.axes.map(|axis| axis.reach));
        Gradient {
            filters,
            weights,
            blocks: blocks.next_multiple_of(segments).min(tiling.tiles),
            segments,
            panels,
            cell,
        }
    }

    /// # Safety
    /// The operands must hold their views, and nothing else may use the result.
    pub unsafe fn run(
        &self,
        tiling: &Tiling,
        operands: &Operands,
        doubts: &Doubts,
    ) -> Result<(), OutOfMemory> {
        let cells = self.filters.chunks() * self.panels;
        let mut scratch = floats(if self.blocks > 1 { self.segments * cells * self.cell } else { 0 })?;
        let partial = Disjoint::new(bytemuck::cast_slice_mut::<u8, f32>(scratch.bytes()));
        // SAFETY: each cell of a segment has one user at a time.
        let cell = |segment: usize, cell: usize| unsafe {
            partial.range((segment * cells + cell) * self.cell, self.cell)
        };
        let segment = |segment: usize| {
            let blocks = part(&(0..self.blocks), segment, self.segments);
            blocks.clone().try_for_each(|block| {
                let keep = |index: usize, sums: &[f32]| match (self.blocks, block == blocks.start) {
                    // SAFETY: each cell has taps of its own.
                    (1, _) => unsafe { self.finish(tiling, index, sums, operands.out, doubts) },
                    (_, true) => cell(segment, index).copy_from_slice(sums),
                    (_, false) => self.add(cell(segment, index), sums),
                };
                // SAFETY: as for the caller.
                unsafe {
                    self.block(tiling, operands, part(&(0..tiling.tiles), block, self.blocks), doubts, &keep)
                }
            })
        };
        // Either the segments share the threads, or else the work within each block does.
        if self.segments >= pool::threads() {
            try_each(self.segments, doubts, segment)?;
        } else {
            (0..self.segments).try_for_each(segment)?;
        }
        try_each(if self.blocks > 1 { cells } else { 0 }, doubts, |index| {
            (1..self.segments).for_each(|segment| self.add(cell(0, index), cell(segment, index)));
            // SAFETY: each cell has taps of its own.
            unsafe { self.finish(tiling, index, cell(0, index), operands.out, doubts) };
            Ok(())
        })
    }

    /// Adds a cell's taps to another's, and keeps the greater scales, or a NaN.
    fn add(&self, total: &mut [f32], more: &[f32]) {
        let ((taps, scales), (more_taps, more_scales)) =
            (total.split_at_mut(self.filters.len), more.split_at(self.filters.len));
        tenzr_simd::vectorized(
            #[inline(always)]
            || {
                taps.iter_mut().zip(more_taps).for_each(|(tap, more)| *tap += more);
                for (scale, more) in scales.iter_mut().zip(more_scales) {
                    *scale = f32::from_bits(scale.to_bits().max(more.to_bits()));
                }
            },
        );
    }

    /// Sums over a block of tiles, and hands `keep` each cell with its number.
    unsafe fn block(
        &self,
        tiling: &Tiling,
        operands: &Operands,
        tiles: Range<usize>,
        doubts: &Doubts,
        keep: &(dyn Fn(usize, &[f32]) + Sync),
    ) -> Result<(), OutOfMemory> {
        let (filters, panel) = (&self.filters, tiling.routines.panel);
        let (inputs, _inputs) = tiling.spectrum([tiles.len(), tiling.channels, CHUNK], tiling.points)?;
        let (results, _results) = tiling.spectrum([tiles.len(), tiling.features, CHUNK], tiling.points)?;
        let parts = pool::threads().min(tiles.len());
        try_each(parts, doubts, |index| {
            let own = part(&tiles, index, parts);
            let slot = own.start - tiles.start;
            // SAFETY: each part has tiles of its own.
            unsafe {
                tiling.spread(operands.x, own.clone(), (&inputs, slot), doubts)?;
                tiling.evaluate_results(operands.kernel, own, (&results, slot))
            }
        })?;
        let (groups, abreast) = (tiling.features.div_ceil(CHUNK), CHUNK / panel);
        try_each(filters.chunks() * groups, doubts, |task| {
            let (chunk, group) = (task / groups, task % groups);
            let rows = CHUNK.min(tiling.channels - chunk * CHUNK);
            let (sums, _room) = tiling.spectrum([rows, CHUNK, panel], tiling.points)?;
            let mut scratch = floats(self.cell)?;
            let cell: &mut [f32] = bytemuck::cast_slice_mut(scratch.bytes());
            if rows < filters.chunk {
                cell.fill(0.0);
            }
            let (panels, shared) = (0..abreast.min(self.panels - group * abreast), Rows::new(rows));
            let pace = shared.pace(tiles.len(), tiles.len() * CHUNK);
            // Each task asks for a share of the next block.
            let (mut requests, lines) = (Vec::new(), tiles.len().div_ceil(UNROLLED));
            let next = part(
                &(tiles.end..tiling.tiles.min(tiles.end + tiles.len())),
                task,
                filters.chunks() * groups,
            );
            tiling.request((operands.x, true), [next.clone(), 0..tiling.x.shape[1]], lines, &mut requests);
            tiling.request((operands.kernel, false), [next, 0..tiling.features], lines, &mut requests);
            requests.resize(tiling.points * panels.len() * shared.tiles, [sums.start.addr() as isize / 4, 0]);
            // SAFETY: the spectra are whole, and the sums and the cell have room for these rows.
            unsafe {
                for (point, index) in
                    (0..tiling.points).flat_map(|point| panels.clone().map(move |i| (point, i)))
                {
                    let [down, across] = filters.live[chunk];
                    if point / POINTS >= down || point % POINTS >= across {
                        sums.at(index, point, 0).write_bytes(0, rows * panel);
                        continue;
                    }
                    let next = if index == 0 {
                        results.at(group, point + 1, 0)
                    } else {
                        inputs.at(chunk, point + 1, 0)
                    };
                    (tiling.routines.multiply_transposed)(&Planes {
                        a: inputs.at(chunk, point, 0),
                        b: results.at(group, point, 0).add(index * panel),
                        out: sums.at(index, point, 0),
                        points: 1,
                        planes: [0; 3],
                        b_step: CHUNK as isize,
                        rows: shared,
                        depth: tiles.len(),
                        add: false,
                        ahead: (next, pace),
                        requests: (
                            std::ptr::null(),
                            requests[(point * panels.len() + index) * shared.tiles..].as_ptr(),
                        ),
                    });
                }
                for index in panels {
                    let (taps, scales) = cell.split_at_mut(filters.len);
                    tiling.combine(
                        (sums.at(index, 0, 0), sums.plane),
                        (taps.as_mut_ptr().add(filters.origin), filters.steps),
                        tiling.axes.map(|axis| axis.reach),
                        (&self.weights, &mut scales[..rows * panel]),
                    );
                    keep(chunk * self.panels + group * abreast + index, cell);
                }
            }
            Ok(())
        })
    }

    /// Checks a finished cell, and writes its taps.
    unsafe fn finish(&self, tiling: &Tiling, index: usize, cell: &[f32], out: *mut f32, doubts: &Doubts) {
        let (filters, panel, [rows, cols]) = (&self.filters, tiling.routines.panel, &tiling.axes);
        let (chunk, feature, steps) = (index / self.panels, index % self.panels * panel, filters.steps);
        let (count, each) = (panel.min(tiling.features - feature), tiling.w.shape[1]);
        // The blocks' errors add up as random ones do.
        let least = tiling.least() * (self.blocks as f32).sqrt();
        let channels = (chunk * filters.chunk..tiling.channels).zip(cell[filters.len..].chunks_exact(panel));
        // SAFETY: a cell holds a whole block, and the caller vouches for the result.
        unsafe {
            for (offset, (channel, scales)) in (0..).zip(channels) {
                let from = cell.as_ptr().add(filters.origin).offset(offset * steps[2]);
                let sides = [(rows.reach, steps[0]), (cols.reach, steps[1])];
                if (tiling.routines.stand_out)(from, sides, scales.as_ptr(), least) {
                    continue;
                }
                let (set, mut found) = (channel / each, Vec::new());
                for (row, u) in (0..).zip(rows.taps_of(set / cols.sets)) {
                    for (col, v) in (0..).zip(cols.taps_of(set % cols.sets)) {
                        let from = from.offset(row * steps[0] + col * steps[1]);
                        let doubtful =
                            (0..count).filter(|&lane| !stands_out(*from.add(lane), scales[lane], least));
                        found.extend(doubtful.map(|lane| [feature + lane, channel % each, u, v]));
                    }
                }
                // Many at once share their inputs, which are then mostly zeros.
                let work = (found.len() as f32).min(1.0 + found.len() as f32 / 8.0);
                doubts.results(&found, work, scales.iter().all(|scale| scale.is_finite()));
            }
            filters.store(cell.as_ptr(), chunk, [feature, count], out);
        }
    }
}
