//! Direct sums for the tiles and the single results that the transforms cannot be trusted with.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tenzr_simd::pool;

use super::part;
use super::tiling::{Tiling, floats};
use crate::{Epilogue, Finished, Lane, Loop, Nest, OutOfMemory, Product, View};

/// The most floats of windows that are gathered at a time.
const GATHERED: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Found {
    pub tiles: BTreeSet<usize>,
    /// Indices in the result.
    pub results: Vec<[usize; 4]>,
    /// What mending them takes, in eighths of a whole sum. Integers add up alike in any order.
    work: usize,
    /// Whether one of them may have an operand that is not finite.
    is_wild: bool,
}

/// What tasks leave to be mended. It only grows, so their order does not change whether it grows too large.
pub(super) struct Doubts {
    found: Mutex<Found>,
    /// The shares of a direct convolution's time that mending a tile and a result take.
    costs: [f32; 2],
    too_many: AtomicBool,
}

impl Doubts {
    pub fn new(costs: [f32; 2]) -> Doubts {
        Doubts { found: Mutex::default(), costs, too_many: AtomicBool::new(false) }
    }

    fn note(&self, change: impl FnOnce(&mut Found)) {
        let mut found = self.found.lock().expect("noting a doubt does not panic");
        change(&mut found);
        if found.tiles.len() as f32 * self.costs[0] + found.work as f32 / 8.0 * self.costs[1] > 0.7 {
            self.too_many.store(true, Relaxed);
        }
    }

    pub fn tile(&self, tile: usize) {
        self.note(|found| _ = found.tiles.insert(tile));
    }

    /// `work` counts whole sums.
    pub fn results(&self, results: &[[usize; 4]], work: f32, are_finite: bool) {
        self.note(|found| {
            found.results.extend(results);
            found.work += (8.0 * work) as usize;
            found.is_wild |= !are_finite;
        });
    }

    /// Whether a direct convolution would be faster than mending.
    pub fn are_too_many(&self) -> bool {
        self.too_many.load(Relaxed)
    }

    pub fn into_found(self) -> Option<Found> {
        self.found.into_inner().ok().filter(|_| !self.too_many.into_inner())
    }
}

fn at(view: &View, data: &[f32], index: [usize; 4]) -> f32 {
    data[view.offset(&index) as usize]
}

impl Tiling {
    /// The offset of a tap's first channel in `x`, unless it lies in the padding.
    fn pixel(&self, [image, h, w]: [usize; 3], [u, v]: [usize; 2]) -> Option<isize> {
        let ([rows, cols], x) = (&self.axes, &self.x);
        let (row, col) = (rows.index(h, u) as usize, cols.index(w, v) as usize);
        (row < rows.len && col < cols.len).then(|| x.offset(&[image, 0, row, col]))
    }

    /// The image, the row and the column of each position in some tiles.
    pub fn positions(&self, tiles: &BTreeSet<usize>) -> Vec<[usize; 3]> {
        let ([rows, cols], mut positions) = (&self.axes, Vec::new());
        for strip in tiles.iter().flat_map(|&tile| self.strips(tile..tile + 1)) {
            for h in (strip.first[0]..rows.positions).step_by(rows.dilation).take(rows.span) {
                let across = (strip.first[1]..cols.positions).step_by(cols.dilation).take(cols.span);
                positions.extend(across.map(|w| [strip.image, h, w]));
            }
        }
        positions
    }

    /// Sums directly at some positions: their results from the kernel, or else, for a `gradient`, their
    /// share of the kernel from their results, which it adds.
    pub fn mend_positions(
        &self,
        positions: &[[usize; 3]],
        [x, kernel]: [&[f32]; 2],
        out: &mut [f32],
        gradient: bool,
    ) -> Result<(), OutOfMemory> {
        let (w, channels, features) = (&self.w, self.x.shape[1], self.features);
        let terms = channels * w.shape[2] * w.shape[3];
        for positions in positions.chunks((GATHERED / terms).max(48)) {
            let (mut windows, mut results) =
                (floats(positions.len() * terms)?, floats(positions.len() * features)?);
            pool::for_chunks(
                bytemuck::cast_slice_mut(windows.bytes()),
                terms,
                |index, window: &mut [f32]| {
                    for (tap, pixel) in window.chunks_exact_mut(channels).enumerate() {
                        match self.pixel(positions[index], [tap / w.shape[3], tap % w.shape[3]]) {
                            Some(first) => (0..)
                                .zip(pixel)
                                .for_each(|(c, to)| *to = x[(first + c * self.x.strides[1]) as usize]),
                            None => pixel.fill(0.0),
                        }
                    }
                },
            );
            // The steps are those of the windows, the kernel and the results.
            let mut loops = [
                (positions.len(), [terms as isize, 0, features as isize]),
                (features, [0, w.strides[0], 1]),
                (channels, [1, w.strides[1], 0]),
                (w.shape[2], [(channels * w.shape[3]) as isize, w.strides[2], 0]),
                (w.shape[3], [channels as isize, w.strides[3], 0]),
            ]
            .map(|(len, steps)| Loop { len, steps });
            let places = positions.iter().flat_map(|&[n, h, w]| (0..features).map(move |k| [n, k, h, w]));
            let product =
                |start, loops: [Loop; 5]| Product::new([Lane::F32; 2], &Nest { start, loops: loops.into() });
            if gradient {
                let given: &mut [f32] = bytemuck::cast_slice_mut(results.bytes());
                given.iter_mut().zip(places).for_each(|(to, place)| *to = at(&self.y, kernel, place));
                loops.iter_mut().for_each(|l| l.steps.swap(1, 2));
                let out: &mut [u8] = bytemuck::cast_slice_mut(out);
                // SAFETY: the result is borrowed whole.
                unsafe {
                    product([0, 0, w.start], loops).run_shared(
                        windows.bytes(),
                        results.bytes(),
                        out,
                        [0; 3],
                        true,
                        None,
                    )?;
                }
            } else {
                product([0, w.start, 0], loops).run(
                    windows.bytes(),
                    bytemuck::cast_slice(kernel),
                    results.bytes(),
                    None,
                )?;
                let sums: &[f32] = bytemuck::cast_slice(results.bytes());
                sums.iter().zip(places).for_each(|(&sum, place)| out[self.y.offset(&place) as usize] = sum);
            }
        }
        Ok(())
    }

    /// Sums single results directly, in float64.
    pub fn mend_results(
        &self,
        results: &[[usize; 4]],
        [x, kernel]: [&[f32]; 2],
        out: &mut [f32],
        epilogue: Option<Epilogue>,
    ) {
        let ([rows, cols], channels) = (&self.axes, self.x.shape[1] as isize);
        let mut sums = vec![0.0; results.len() * rows.taps];
        pool::for_chunks(&mut sums, 1, |task, sum| {
            let ([n, k, h, w], u) = (results[task / rows.taps], task % rows.taps);
            let of_tap = |v: usize| {
                let (pixel, first) = (self.pixel([n, h, w], [u, v]), self.w.offset(&[k, 0, u, v]));
                let term = |c: isize| {
                    let input = pixel.map_or(0.0, |pixel| x[(pixel + c * self.x.strides[1]) as usize]);
                    f64::from(input) * f64::from(kernel[(first + c * self.w.strides[1]) as usize])
                };
                (0..channels).map(term).sum::<f64>()
            };
            sum[0] = (0..cols.taps).map(of_tap).sum();
        });
        for (index, sums) in results.iter().zip(sums.chunks_exact(rows.taps)) {
            let start = self.y.offset(index) as usize;
            out[start] = sums.iter().fold(0.0, |sum, more| sum + more) as f32;
            epilogue.inspect(|epilogue| epilogue(Finished { start, rows: 1, pitch: 0, len: 1 }));
        }
    }

    /// Sums single taps of a gradient directly, in float64.
    pub fn mend_taps(&self, Found { mut results, is_wild, .. }: Found, [x, y]: [&[f32]; 2], out: &mut [f32]) {
        results.sort_unstable_by_key(|&[k, c, u, v]| [c, u, v, k]);
        let ([rows, cols], images) = (&self.axes, self.x.shape[0]);
        // The taps of a group have the same inputs.
        let groups: Vec<_> = results.chunk_by(|a, b| a[1..] == b[1..]).collect();
        let shares = images.min(8);
        let mut sums = vec![Vec::new(); groups.len() * shares];
        pool::for_chunks(&mut sums, 1, |task, sums| {
            let (group, mut terms) = (groups[task / shares], Vec::with_capacity(cols.positions));
            let ([_, c, u, v], mut totals) = (group[0], vec![0.0; group.len()]);
            for n in part(&(0..images), task % shares, shares) {
                for h in 0..rows.positions {
                    let (row, first) = (rows.index(h, u) as usize, self.y.offset(&[n, 0, h]));
                    let line = (row < rows.len).then(|| self.x.offset(&[n, c, row]));
                    let term = |w: usize| {
                        let col = cols.index(w, v);
                        let input = line
                            .filter(|_| (col as usize) < cols.len)
                            .map_or(0.0, |line| x[(line + col * self.x.strides[3]) as usize]);
                        (f64::from(input), first + w as isize * self.y.strides[3])
                    };
                    terms.clear();
                    terms.extend((0..cols.positions).map(term));
                    if !is_wild && group.len() > 1 {
                        terms.retain(|term| term.0 != 0.0);
                    }
                    for (total, &[k, ..]) in totals.iter_mut().zip(group).filter(|_| !terms.is_empty()) {
                        let feature = k as isize * self.y.strides[1];
                        *total += terms
                            .iter()
                            .map(|&(input, at)| input * f64::from(y[(at + feature) as usize]))
                            .sum::<f64>();
                    }
                }
            }
            sums[0] = totals;
        });
        for (group, sums) in groups.iter().zip(sums.chunks_exact(shares)) {
            for (i, index) in group.iter().enumerate() {
                out[self.w.offset(index) as usize] =
                    sums.iter().fold(0.0, |sum, share| sum + share[i]) as f32;
            }
        }
    }
}
