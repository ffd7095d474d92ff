//! How a convolution's positions are cut into tiles, and how rows of tiles are taken to the points.

use std::ops::Range;

use super::axis::Axis;
use super::kernels::{Routines, routines};
use super::mending::Doubts;
use super::transforms::{Lines, POINTS, power};
use crate::copy::{Block, Side};
use crate::kernels::kernels;
use crate::{OutOfMemory, Scratch, View};

/// About how many floats of the input are transformed at a time.
const STRIP: usize = 12 << 10;

/// The powers of each finite point.
const POWERS: [[f32; POINTS]; POINTS] = {
    let (mut powers, mut i) = ([[0.0; POINTS]; POINTS], 0);
    while i < POINTS * POINTS {
        powers[i / POINTS][i % POINTS] = power(i / POINTS, i % POINTS, POINTS);
        i += 1;
    }
    powers
};

/// Neighbouring tiles in a row.
#[derive(Clone)]
pub(super) struct Strip {
    pub tiles: Range<usize>,
    pub image: usize,
    /// Its first position along each axis.
    pub first: [usize; 2],
}

/// Values at the points, as `[chunk of channels][point][tile][channel]`.
#[derive(Clone, Copy)]
pub(super) struct Spectrum {
    pub start: *mut f32,
    pub chunk: usize,
    /// The steps between points and between chunks.
    pub plane: usize,
    pub slab: usize,
}

// SAFETY: tasks write tiles of their own, and read only once all are written.
unsafe impl Sync for Spectrum {}

impl Spectrum {
    pub fn at(&self, chunk: usize, point: usize, tile: usize) -> *mut f32 {
        self.start.wrapping_add(chunk * self.slab + point * self.plane + tile * self.chunk)
    }
}

/// `count` indices from `first`, `step` apart, of which `kept` lie in their axis.
struct Run {
    first: isize,
    step: isize,
    count: usize,
    kept: Range<usize>,
}

impl Run {
    fn new(first: isize, step: usize, count: usize, len: usize) -> Run {
        let turns = |distance: isize| (distance.max(0) as usize).div_ceil(step).min(count);
        Run { first, step: step as isize, count, kept: turns(-first)..turns(len as isize - first) }
    }
}

/// Copies a block of floats.
///
/// # Safety
/// It must lie in its buffers.
pub(super) unsafe fn copy(from: *const f32, to: *mut f32, sides: [Side; 2]) {
    // SAFETY: as for the caller; the kernels are those of this CPU.
    unsafe { (kernels().0.readers.copy)(&Block { from: from.cast(), to, sides, add: false }) }
}

pub(super) fn floats(len: usize) -> Result<Scratch, OutOfMemory> {
    Scratch::new(len.saturating_mul(4))
}

/// A convolution of `x` and `w` to `y`, with two spatial axes.
pub(super) struct Tiling {
    pub x: View,
    pub w: View,
    pub y: View,
    pub axes: [Axis; 2],
    pub routines: &'static Routines,
    /// Whether the second axis is transformed, and the first if it has several taps.
    pub transforms: bool,
    /// The channels of all sets of `x`, and the features of `y`.
    pub channels: usize,
    pub features: usize,
    pub tiles: usize,
    pub points: usize,
}

impl Tiling {
    pub fn new([x, w, y]: [View; 3], axes: [Axis; 2], transforms: bool) -> Option<Tiling> {
        let tiles = axes.iter().try_fold(x.shape[0], |n, axis| n.checked_mul(axis.tiles * axis.dilation))?;
        let (channels, features) = (x.shape[1] * axes[0].sets * axes[1].sets, y.shape[1]);
        let points = axes[0].points * axes[1].points;
        Some(Tiling { x, w, y, axes, routines: routines(), transforms, channels, features, tiles, points })
    }

    pub fn padded(&self, channels: usize) -> usize {
        channels.next_multiple_of(self.routines.panel)
    }

    /// How much each point can add to a grid of results.
    pub fn weights(&self, results: [usize; 2]) -> Vec<f32> {
        let [rows, cols] = [0, 1].map(|i| self.axes[i].weights(results[i]));
        rows.iter().flat_map(|row| cols.iter().map(move |col| row * col)).collect()
    }

    /// About how many cycles the copies of the input and of the results take.
    pub fn staging(&self) -> f32 {
        let ([rows, cols], tiles) = (&self.axes, self.tiles as f32);
        let strips = (self.tiles / cols.tiles * cols.tiles.div_ceil(self.longest())) as f32;
        // Channels go singly if they are few, or if neither they nor the pixels lie close together.
        let pixel = |view: &View, step: usize| {
            let (channels, apart) = (view.shape[1], view.strides[3].unsigned_abs() * step);
            let is_scalar = channels < 4 || view.strides[1] != 1 && apart > 2;
            if is_scalar {
                1.2 * channels as f32
            } else {
                4.0 * channels.div_ceil(self.routines.panel) as f32
            }
        };
        let pixels =
            tiles * cols.advance() as f32 + strips * cols.points.saturating_sub(cols.advance()) as f32;
        let lines = (rows.sets * cols.sets * rows.points) as f32;
        lines * (50.0 * strips + pixels * pixel(&self.x, cols.split * cols.dilation))
            + tiles * (rows.span * cols.span) as f32 * pixel(&self.y, 2 * cols.dilation - 1)
    }

    /// The most tiles in a strip.
    pub fn longest(&self) -> usize {
        let fit = STRIP / (self.axes[0].points * self.axes[1].advance() * self.padded(self.channels));
        self.axes[1]
            .tiles
            .div_ceil(self.axes[1].tiles.div_ceil(fit.clamp(16usize.div_ceil(self.axes[1].advance()), 64)))
    }

    pub fn strips(&self, tiles: Range<usize>) -> impl Iterator<Item = Strip> {
        let ([rows, cols], longest, mut next) = (self.axes, self.longest(), tiles.start);
        std::iter::from_fn(move || {
            (next < tiles.end).then(|| {
                let (across, down) = (cols.tiles * cols.dilation, rows.tiles * rows.dilation);
                let (start, row) = (next, next / across);
                next += longest.min(cols.tiles - start % cols.tiles).min(tiles.end - start);
                let first = [rows.first(row % down), cols.first(start % across)];
                Strip { tiles: start..next, image: row / down, first }
            })
        })
    }

    /// Room for the values of so many tiles and channels, which lasts as long as the scratch.
    pub fn spectrum(
        &self,
        [tiles, channels, chunk]: [usize; 3],
        points: usize,
    ) -> Result<(Spectrum, Scratch), OutOfMemory> {
        // An odd number of cache lines keeps the planes out of each other's sets.
        let plane = (tiles * chunk).next_multiple_of(32) + 16;
        let scratch = floats(channels.div_ceil(chunk) * points * plane)?;
        Ok((Spectrum { start: scratch.as_ptr().cast(), chunk, plane, slab: points * plane }, scratch))
    }

    /// Copies pixels of an image to rows that are `pitch` apart, with the channels of each set side by side in
    /// `width` floats, and with zeros for those outside the image.
    unsafe fn stage(
        (view, data): (&View, *const f32),
        image: usize,
        sets: impl Iterator<Item = [Run; 2]> + Clone,
        (to, [pitch, width]): (*mut f32, [usize; 2]),
    ) {
        let (channels, strides) = (view.shape[1], &view.strides);
        // SAFETY: the caller vouches for the view and for the room, and only pixels in the image are read.
        unsafe {
            // Zeros go to every pixel that some set lacks.
            let shared = |a: &Run, b: Run| Run {
                kept: a.kept.start.max(b.kept.start)..a.kept.end.min(b.kept.end),
                ..b
            };
            let common = sets.clone().reduce(|[a, b], [rows, cols]| [shared(&a, rows), shared(&b, cols)]);
            let [rows, cols] = common.expect("there is a set");
            for row in 0..rows.count {
                let kept =
                    if rows.kept.contains(&row) && !cols.kept.is_empty() { cols.kept.clone() } else { 0..0 };
                for gap in [0..kept.start, kept.end..cols.count].into_iter().filter(|gap| !gap.is_empty()) {
                    to.add(row * pitch + gap.start * width).write_bytes(0, gap.len() * width);
                }
            }
            for (set, [rows, cols]) in sets.enumerate().filter(|(_, runs)| !runs[1].kept.is_empty()) {
                let col = cols.first + cols.kept.start as isize * cols.step;
                let first = view.start + image as isize * strides[0] + col * strides[3];
                let sides = [
                    Side { len: cols.kept.len(), from: cols.step * strides[3], to: width as isize },
                    Side { len: channels, from: strides[1], to: 1 },
                ];
                for row in rows.kept {
                    let from = data.offset(first + (rows.first + row as isize * rows.step) * strides[2]);
                    copy(from, to.add(row * pitch + cols.kept.start * width + set * channels), sides);
                }
            }
        }
    }

    /// Room for a strip's pixels, and the steps between its rows and its pixels.
    fn stage_for(&self, channels: usize) -> Result<(Scratch, [usize; 2]), OutOfMemory> {
        let ([rows, cols], width) = (&self.axes, self.padded(channels));
        let pitch = (((self.longest() - 1) * cols.advance() + cols.points) * width).next_multiple_of(32) + 16;
        let mut scratch = floats(rows.points * pitch)?;
        if width > channels {
            scratch.bytes().fill(0);
        }
        Ok((scratch, [pitch, width]))
    }

    /// Takes some tiles of `x` to the points, from slot `slot` of `to` on. Uneven ones become zeros and doubts.
    ///
    /// # Safety
    /// `x` must hold its view, and no other thread may use these slots.
    pub unsafe fn spread(
        &self,
        x: *const f32,
        tiles: Range<usize>,
        (to, slot): (&Spectrum, usize),
        doubts: &Doubts,
    ) -> Result<(), OutOfMemory> {
        let ([rows, cols], routines) = (&self.axes, self.routines);
        let (scratch, [pitch, width]) = self.stage_for(self.channels)?;
        let (staged, mut peaks) = (scratch.as_ptr().cast::<f32>(), Vec::new());
        for strip in self.strips(tiles.clone()) {
            let (count, slot) = (strip.tiles.len(), slot + strip.tiles.start - tiles.start);
            let pixels = (count - 1) * cols.advance() + cols.points;
            let run = |axis: &Axis, first, set, count| {
                Run::new(axis.index(first, axis.first_tap(set)), axis.split * axis.dilation, count, axis.len)
            };
            let sets = (0..rows.sets * cols.sets).map(|set| {
                let down = run(rows, strip.first[0], set / cols.sets, rows.points);
                [down, run(cols, strip.first[1], set % cols.sets, pixels)]
            });
            peaks.resize((rows.points + 3) * pixels, 0);
            // SAFETY: the stage has room for the longest strip, and the slots are ours.
            unsafe {
                Tiling::stage((&self.x, x), strip.image, sets, (staged, [pitch, width]));
                if !self.transforms {
                    for (point, first) in
                        (0..self.points).flat_map(|i| (0..width).step_by(to.chunk).map(move |c| (i, c)))
                    {
                        let from =
                            staged.add(point / cols.points * pitch + point % cols.points * width + first);
                        let tiles = Side {
                            len: count,
                            from: (cols.advance() * width) as isize,
                            to: to.chunk as isize,
                        };
                        let channels = Side { len: to.chunk.min(width - first), from: 1, to: 1 };
                        copy(from, to.at(first / to.chunk, point, slot), [tiles, channels]);
                    }
                    continue;
                }
                for (row, peaks) in peaks.chunks_exact_mut(pixels).take(rows.points).enumerate() {
                    (routines.peaks)(staged.add(row * pitch), width, peaks);
                }
                if rows.points > 1 {
                    let (along, len) = ([pitch as isize; 2], pixels * width);
                    let (from, to) = (staged.cast_const(), staged);
                    (routines.spread)(&Lines { from, to, along, count: 1, steps: [0; 2], len, others: &[] });
                }
                for row in 0..rows.points {
                    for (chunk, first) in (0..width).step_by(to.chunk).enumerate() {
                        (routines.spread)(&Lines {
                            from: staged.add(row * pitch + first),
                            to: to.at(chunk, row * POINTS, slot),
                            along: [width as isize, to.plane as isize],
                            count,
                            steps: [(cols.span * width) as isize, to.chunk as isize],
                            len: to.chunk.min(width - first),
                            others: &[],
                        });
                    }
                }
                for tile in self.uneven(&strip, &mut peaks, pixels) {
                    doubts.tile(strip.tiles.start + tile);
                    for plane in 0..width.div_ceil(to.chunk) * self.points {
                        to.at(0, plane, slot + tile).write_bytes(0, to.chunk);
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes grids of coefficients, whose rows are `pitch` apart, to one row of the points. `lines` is the first row.
    ///
    /// # Safety
    /// The grids and the points must lie in their buffers.
    pub unsafe fn evaluate(&self, lines: Lines, ([rows, cols], pitch): ([usize; 2], isize), row: usize) {
        let other = |i: usize| (POWERS[row][i], i as isize * pitch);
        let others = [other(1), other(2), other(3), other(4)];
        let lines = match row {
            0 => lines,
            1..=4 => Lines { others: &others[..rows - 1], ..lines },
            _ => Lines { from: lines.from.wrapping_offset((rows as isize - 1) * pitch), ..lines },
        };
        // SAFETY: as for the caller.
        unsafe { self.routines.evaluate[cols - 2](&lines) }
    }

    /// Takes some tiles of `y` to the points, from slot `slot` of `to` on.
    ///
    /// # Safety
    /// As for [`Tiling::spread`].
    pub unsafe fn evaluate_results(
        &self,
        y: *const f32,
        tiles: Range<usize>,
        (to, slot): (&Spectrum, usize),
    ) -> Result<(), OutOfMemory> {
        let ([rows, cols], (scratch, [pitch, width])) = (&self.axes, self.stage_for(self.features)?);
        let staged = scratch.as_ptr().cast::<f32>();
        for strip in self.strips(tiles.clone()) {
            let (count, slot) = (strip.tiles.len(), slot + strip.tiles.start - tiles.start);
            let run = |axis: &Axis, first: usize, count| {
                Run::new(first as isize, axis.dilation, count, axis.positions)
            };
            let set =
                |_| [run(rows, strip.first[0], rows.span), run(cols, strip.first[1], count * cols.span)];
            // SAFETY: the stage has room for the longest strip, and the slots are ours.
            unsafe {
                Tiling::stage((&self.y, y), strip.image, (0..1).map(set), (staged, [pitch, width]));
                for (chunk, first) in (0..width).step_by(to.chunk).enumerate() {
                    for row in 0..rows.points {
                        let lines = Lines {
                            from: staged.add(first),
                            to: to.at(chunk, row * POINTS, slot),
                            along: [width as isize, to.plane as isize],
                            count,
                            steps: [(cols.span * width) as isize, to.chunk as isize],
                            len: to.chunk.min(width - first),
                            others: &[],
                        };
                        self.evaluate(lines, ([rows.span, cols.span], pitch as isize), row);
                    }
                }
            }
        }
        Ok(())
    }

    /// Turns a run of panels at the points, whose planes are `plane` apart, into a grid of results and a scale for
    /// each. The steps in `to` are those of the grids' rows, their columns and the grids.
    ///
    /// # Safety
    /// All of them must lie in their buffers. The values at the points are overwritten.
    pub unsafe fn combine(
        &self,
        (from, plane): (*mut f32, usize),
        (to, steps): (*mut f32, [isize; 3]),
        [rows, cols]: [usize; 2],
        (weights, scales): (&[f32], &mut [f32]),
    ) {
        let (routines, panel, row) = (self.routines, self.routines.panel, (POINTS * plane) as isize);
        // SAFETY: as for the caller.
        unsafe {
            (routines.scales)(from, plane, weights, scales);
            if self.axes[0].points > 1 {
                let (along, steps, len) = ([row; 2], [plane as isize; 2], scales.len());
                routines.combine[rows - 2](&Lines {
                    from,
                    to: from,
                    along,
                    count: POINTS,
                    steps,
                    len,
                    others: &[],
                });
            }
            for index in 0..rows as isize {
                routines.combine[cols - 2](&Lines {
                    from: from.offset(index * row),
                    to: to.offset(index * steps[0]),
                    along: [plane as isize, steps[1]],
                    count: scales.len() / panel,
                    steps: [panel as isize, steps[2]],
                    len: panel,
                    others: &[],
                });
            }
        }
    }
}
