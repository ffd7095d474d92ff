//! The results of a convolution with a small kernel.
//!
//! The kernel is taken to the points a little at a time, just before its use, and again for each block of tiles.
//! That costs less than reading it back from memory would, since it is four times as large there.

use std::ops::Range;

use tenzr_simd::pool;

use super::filters::Filters;
use super::guards::stands_out;
use super::kernels::CHUNK;
use super::mending::Doubts;
use super::planes::{Planes, Request, Rows, UNROLLED};
use super::tiling::{Spectrum, Strip, Tiling, copy, floats};
use super::transforms::{Lines, POINTS, filter_plane};
use super::{Operands, part, try_each};
use crate::OutOfMemory;
use crate::copy::Side;

/// So many doubtful results in one panel of a tile are no accident, and the tile is summed directly.
const MOST_DOUBTS: usize = 2;

pub(super) struct Forward {
    filters: Filters,
    requests: Vec<Request>,
    weights: Vec<f32>,
    blocks: usize,
    /// The tasks that share a block's features. If there are several, all blocks are transformed first.
    shares: usize,
    /// The panels whose sums grow side by side.
    abreast: usize,
}

/// About how many tiles of two axes use one transform of the kernel.
const BLOCK_TILES: usize = 112;

/// About how many bytes of sums grow side by side. The more features do, the longer the runs of the kernel and of
/// the result.
const SUMS_BYTES: usize = 800 << 10;

fn block_tiles(tiling: &Tiling) -> usize {
    if tiling.transforms { BLOCK_TILES * POINTS / tiling.axes[0].points } else { 2 * BLOCK_TILES }
}

/// With no transform, the taps add up at once.
fn sum_planes(tiling: &Tiling) -> usize {
    if tiling.transforms { tiling.points } else { 1 }
}

impl Forward {
    /// About how many cycles it takes on one core.
    pub fn cost(tiling: &Tiling) -> f32 {
        let (lanes, tiles) = (tiling.routines.panel as f32 / 2.0, tiling.tiles as f32);
        let [inputs, outputs] = [tiling.channels, tiling.features].map(|n| tiling.padded(n) as f32 / lanes);
        let filters = tiling.channels as f32 * outputs * Filters::live_share(tiling);
        let (blocks, w) = (tiling.tiles.div_ceil(block_tiles(tiling)) as f32, &tiling.w);
        // With few tiles, there is no time to wait for memory.
        let loading = blocks * Filters::copying(tiling) + w.size() as f32 * 4.0 / tiles.max(4.0);
        let (points, sums) = (tiling.points as f32, 0.52 * tiles.max(4.0) * (filters + 3.0 * outputs));
        let transforms = match tiling.transforms {
            true => points * (tiles * (4.0 * (inputs + outputs) + 8.0) + 1.3 * filters * blocks),
            false => tiles * (2.0 * points * inputs + 3.0 * outputs),
        };
        6000.0 + points * sums + transforms + loading + tiling.staging()
    }

    pub fn new(tiling: &Tiling, threads: usize) -> Forward {
        let panel = tiling.routines.panel;
        let panels = tiling.features.div_ceil(panel);
        let filters = Filters::new(tiling, CHUNK.min(tiling.channels));
        let mut blocks = tiling.tiles.div_ceil(block_tiles(tiling));
        let mut shares = 1;
        if blocks >= threads {
            blocks = blocks.next_multiple_of(threads).min(tiling.tiles);
        } else {
            shares = (2 * threads).div_ceil(blocks).min(panels);
            blocks = blocks.max((threads / shares).min(tiling.tiles.div_ceil(12)));
        }
        let sums = sum_planes(tiling) * tiling.tiles.div_ceil(blocks) * panel * 4;
        let abreast = (SUMS_BYTES / sums).clamp(1, panels.div_ceil(shares));
        let weights = tiling.weights(tiling.axes.map(|axis| axis.span));
        let requests = filters.requests(filters.chunk.div_ceil(UNROLLED));
        Forward { requests, filters, weights, blocks, shares, abreast }
    }

    /// # Safety
    /// The operands must hold their views, and nothing else may use the result.
    pub unsafe fn run(
        &self,
        tiling: &Tiling,
        operands: &Operands,
        doubts: &Doubts,
    ) -> Result<(), OutOfMemory> {
        let (all, panels) = (0..tiling.tiles, 0..tiling.features.div_ceil(tiling.routines.panel));
        let spectrum =
            |tiles: &Range<usize>| tiling.spectrum([tiles.len(), tiling.channels, CHUNK], tiling.points);
        if self.shares == 1 {
            return try_each(self.blocks, doubts, |block| {
                let tiles = part(&all, block, self.blocks);
                let (inputs, _room) = spectrum(&tiles)?;
                // SAFETY: each block has tiles of its own.
                unsafe {
                    tiling.spread(operands.x, tiles.clone(), (&inputs, 0), doubts)?;
                    self.multiply(tiling, operands, (&inputs, 0), [tiles, panels.clone()], doubts)
                }
            });
        }
        let ((inputs, _room), parts) = (spectrum(&all)?, pool::threads().min(tiling.tiles));
        try_each(parts, doubts, |index| {
            let tiles = part(&all, index, parts);
            // SAFETY: each part has tiles of its own.
            unsafe { tiling.spread(operands.x, tiles.clone(), (&inputs, tiles.start), doubts) }
        })?;
        try_each(self.blocks * self.shares, doubts, |task| {
            let tiles = part(&all, task / self.shares, self.blocks);
            let (slot, panels) = (tiles.start, part(&panels, task % self.shares, self.shares));
            // SAFETY: each task has results of its own.
            unsafe { self.multiply(tiling, operands, (&inputs, slot), [tiles, panels], doubts) }
        })
    }

    /// Computes some panels of some tiles, whose inputs lie from `slot` on.
    unsafe fn multiply(
        &self,
        tiling: &Tiling,
        operands: &Operands,
        (inputs, slot): (&Spectrum, usize),
        [tiles, panels]: [Range<usize>; 2],
        doubts: &Doubts,
    ) -> Result<(), OutOfMemory> {
        let (filters, panel, [rows, cols]) = (&self.filters, tiling.routines.panel, &tiling.axes);
        let (sums, _room) =
            tiling.spectrum([tiles.len(), self.abreast * panel, panel], sum_planes(tiling))?;
        let plane = filter_plane(panel);
        let results = rows.span * tiling.longest() * cols.span * self.abreast * panel;
        let scratch = floats(results.max(filters.len + POINTS * plane))?;
        let block = scratch.as_ptr().cast::<f32>();
        let (points, shared) = (block.wrapping_add(filters.len), Rows::new(tiles.len()));
        let mut scales = vec![0.0; tiling.longest() * panel];
        // The products ask for the next block of the kernel, and in their spare time for these.
        let (mut later, mut requests, lines) =
            (Vec::new(), self.requests.clone(), filters.chunk.div_ceil(UNROLLED));
        if self.shares == 1 {
            tiling.request((operands.out, false), [tiles.clone(), 0..tiling.features], lines, &mut later);
            let next = tiles.end..tiling.tiles.min(tiles.end + tiles.len());
            tiling.request((operands.x, true), [next, 0..tiling.x.shape[1]], lines, &mut later);
        }
        requests.resize(tiling.points * shared.tiles, [0; 2]);
        let (mut later, mut spent) = (later.into_iter(), 0..0);
        for first in panels.clone().step_by(self.abreast) {
            let group = first..panels.end.min(first + self.abreast);
            for (chunk, index) in
                (0..filters.chunks()).flat_map(|chunk| group.clone().map(move |i| (chunk, i)))
            {
                let depth = filters.chunk.min(tiling.channels - chunk * filters.chunk);
                let next = match (index + 1 < group.end, chunk + 1 < filters.chunks()) {
                    (true, _) => (chunk, index + 1),
                    (false, true) => (chunk + 1, first),
                    (false, false) => (0, group.end),
                };
                let ahead = operands.kernel.wrapping_offset(filters.place(next.0, next.1 * panel));
                let slots = filters.live[chunk].iter().product::<usize>() * shared.tiles;
                requests[spent].fill([0; 2]);
                spent = self.requests.len().min(slots)..slots.min(self.requests.len() + later.len());
                for (request, [at, step]) in requests[spent.clone()].iter_mut().zip(&mut later) {
                    *request = [at.wrapping_sub(ahead.addr() as isize / 4), step];
                }
                let pace = shared.pace(depth, tiles.len() * CHUNK);
                let features = [index * panel, panel.min(tiling.features - index * panel)];
                // SAFETY: the scratch has room for a block and a row of its points, and `sums` for the group.
                unsafe {
                    filters.load(operands.kernel, chunk, features, block);
                    let [down, across] = filters.live[chunk];
                    for row in 0..down {
                        let point = row * cols.points;
                        let a = inputs.at(chunk, point, slot);
                        let mut planes = Planes {
                            a,
                            b: points,
                            out: sums.at(index - first, point, 0),
                            points: across,
                            planes: [inputs.plane, plane, sums.plane].map(|step| step as isize),
                            b_step: panel as isize,
                            rows: shared,
                            depth,
                            add: chunk > 0,
                            ahead: (a.wrapping_add(inputs.plane), pace),
                            requests: (ahead, requests[row * across * shared.tiles..].as_ptr()),
                        };
                        let (taps, [row_step, col_step, b_step]) = (block.add(filters.origin), filters.steps);
                        if tiling.transforms {
                            let (along, steps) = ([col_step, plane as isize], [b_step, panel as isize]);
                            let lines = Lines {
                                from: taps,
                                to: points,
                                along,
                                count: depth,
                                steps,
                                len: panel,
                                others: &[],
                            };
                            tiling.evaluate(lines, ([rows.reach, cols.reach], row_step), row);
                        } else {
                            let (b, out) =
                                (taps.offset(row as isize * row_step), sums.at(index - first, 0, 0));
                            let (steps, add) = ([inputs.plane as isize, col_step, 0], chunk + row > 0);
                            planes = Planes { b, out, planes: steps, b_step, add, ..planes };
                        }
                        (tiling.routines.multiply)(&planes);
                    }
                }
            }
            for strip in tiling.strips(tiles.clone()) {
                let sums = Spectrum { start: sums.at(0, 0, strip.tiles.start - tiles.start), ..sums };
                let scales = &mut scales[..strip.tiles.len() * panel];
                // SAFETY: the scratch has room for the longest strip's results.
                unsafe { self.finish(tiling, (&strip, &group), &sums, (block, scales), operands.out, doubts) }
            }
        }
        if let Some(epilogue) = operands.epilogue {
            tiling.report([tiles, panels.start * panel..panels.end * panel], epilogue);
        }
        Ok(())
    }

    /// Takes a strip's sums back from the points, checks them, and writes them.
    unsafe fn finish(
        &self,
        tiling: &Tiling,
        (strip, panels): (&Strip, &Range<usize>),
        sums: &Spectrum,
        (staged, scales): (*mut f32, &mut [f32]),
        out: *mut f32,
        doubts: &Doubts,
    ) {
        let (y, panel, [rows, cols]) = (&tiling.y, tiling.routines.panel, &tiling.axes);
        let least = tiling.least();
        let (width, pixels) = (panels.len() * panel, strip.tiles.len() * cols.span);
        let steps = [pixels * width, width, cols.span * width].map(|step| step as isize);
        let (down, across) =
            (rows.left(strip.first[0]).min(rows.span), cols.left(strip.first[1]).min(pixels));
        // SAFETY: as for the caller.
        unsafe {
            for (index, feature) in panels.clone().map(|index| index * panel).enumerate() {
                let (to, spans) = (staged.add(index * panel), [rows.span, cols.span]);
                if !tiling.transforms {
                    let tiles = Side { len: pixels, from: panel as isize, to: steps[1] };
                    copy(sums.at(index, 0, 0), to, [tiles, Side { len: panel, from: 1, to: 1 }]);
                    continue;
                }
                tiling.combine(
                    (sums.at(index, 0, 0), sums.plane),
                    (to, steps),
                    spans,
                    (&self.weights, scales),
                );
                for (tile, scales) in scales.chunks_exact(panel).enumerate().take(across.div_ceil(cols.span))
                {
                    let (from, count) =
                        (to.offset(tile as isize * steps[2]), cols.span.min(across - tile * cols.span));
                    if (tiling.routines.stand_out)(
                        from,
                        [(down, steps[0]), (count, steps[1])],
                        scales.as_ptr(),
                        least,
                    ) {
                        continue;
                    }
                    let mut found = Vec::new();
                    for (row, col) in (0..down).flat_map(|row| (0..count).map(move |col| (row, col))) {
                        let from = from.offset(row as isize * steps[0] + col as isize * steps[1]);
                        let h = strip.first[0] + row * rows.dilation;
                        let w = strip.first[1] + (tile * cols.span + col) * cols.dilation;
                        let lanes = 0..panel.min(tiling.features - feature);
                        let doubtful =
                            lanes.filter(|&lane| !stands_out(*from.add(lane), scales[lane], least));
                        found.extend(doubtful.map(|lane| [strip.image, feature + lane, h, w]));
                    }
                    match found.len() {
                        ..=MOST_DOUBTS => doubts.results(&found, found.len() as f32, true),
                        _ => doubts.tile(strip.tiles.start + tile),
                    }
                }
            }
            let feature = panels.start * panel;
            let sides = [
                Side { len: across, from: steps[1], to: y.strides[3] * cols.dilation as isize },
                Side { len: width.min(tiling.features - feature), from: 1, to: y.strides[1] },
            ];
            for row in (0..down).filter(|_| across > 0) {
                let at = [strip.image, feature, strip.first[0] + row * rows.dilation, strip.first[1]];
                copy(staged.offset(row as isize * steps[0]), out.offset(y.offset(&at)), sides);
            }
        }
    }
}
