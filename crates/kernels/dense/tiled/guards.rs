//! The measures that tell where the transforms cannot be trusted.

use super::kernels::{load, plus, store, with};
use super::tiling::{Strip, Tiling};
use super::transforms::POINTS;
use crate::View;
use crate::vector::Isa;

/// A tile is left to direct sums if its largest input is over this many times that of one of its windows.
const MOST_CONTRAST: f32 = 16.0;

/// The median number of binary digits in a sample of an array's elements that are not zero. It cannot exceed
/// that of the longest, and an odd element among whole numbers does not change it.
pub(super) fn typical_digits(view: &View, data: &[f32]) -> u32 {
    const SAMPLES: u64 = 32;
    let mut digits = Vec::with_capacity(SAMPLES as usize);
    for sample in 1..=SAMPLES {
        // The digits of multiples of the golden ratio fall evenly, whatever the shape.
        let (mut fraction, mut offset) = (sample.wrapping_mul(0x9e37_79b9_7f4a_7c15), view.start);
        for (&len, &stride) in view.shape.iter().zip(&view.strides) {
            let scaled = u128::from(fraction) * len as u128;
            (fraction, offset) = (scaled as u64, offset + (scaled >> 64) as isize * stride);
        }
        let x = data[offset as usize];
        digits.extend((x != 0.0).then(|| f32::MANTISSA_DIGITS - (x.to_bits() | 1 << 23).trailing_zeros()));
    }
    digits.sort_unstable();
    digits.get(digits.len() / 2).copied().unwrap_or(0)
}

impl Tiling {
    /// A result is in doubt below this share of its scale, the sum of the magnitudes that it was combined from.
    /// Rounding leaves far less where the direct sum has a zero. A scale of few points is more often small by chance.
    pub fn least(&self) -> f32 {
        let (base, reach) =
            (if self.points > POINTS { 21 } else { 18 }, self.axes[0].reach.max(self.axes[1].reach));
        // Five taps leave the most.
        1.0 / (1 << if reach == 5 { base - 2 } else { base }) as f32
    }

    /// The tiles of a strip in which some window may hold no input near the tile's largest. `peaks` has a row for
    /// each of the strip's, and three to spare.
    pub fn uneven(&self, strip: &Strip, peaks: &mut [u32], pixels: usize) -> impl Iterator<Item = usize> {
        let ([rows, cols], (peaks, spare)) = (&self.axes, peaks.split_at_mut(self.axes[0].points * pixels));
        let (largest, spare) = spare.split_at_mut(pixels);
        let (least, window) = spare.split_at_mut(pixels);
        let across = cols.left(strip.first[1]).min(strip.tiles.len() * cols.span);
        tenzr_simd::vectorized(
            #[inline(always)]
            || {
                #[inline(always)]
                fn maxima(to: &mut [u32], from: &[u32], count: usize, step: usize) {
                    to.copy_from_slice(&from[..to.len()]);
                    for i in 1..count {
                        to.iter_mut().zip(&from[i * step..]).for_each(|(to, &x)| *to = x.max(*to));
                    }
                }
                maxima(largest, peaks, rows.points, pixels);
                // What each column is sure to give to a window, whichever rows that covers.
                least.fill(u32::MAX);
                for row in 0..rows.left(strip.first[0]).min(rows.span) {
                    maxima(window, &peaks[row * pixels..], rows.reach, pixels);
                    least.iter_mut().zip(&*window).for_each(|(least, &x)| *least = x.min(*least));
                }
                maxima(&mut window[..across], least, cols.reach, 1);
            },
        );
        let is_uneven = move |&tile: &usize| {
            let first = tile * cols.span;
            let largest = largest[first..first + POINTS].iter().fold(0, |most, &x| x.max(most));
            let enough = (f32::from_bits(largest) / MOST_CONTRAST).to_bits();
            window[first..across.min(first + cols.span)].iter().any(|&x| x < enough)
        };
        (0..across.div_ceil(cols.span)).filter(is_uneven)
    }
}

/// The bits of the greatest magnitude in each run of `len` floats, which fill whole panels. NaNs may be missed.
pub(super) unsafe fn peaks<S: Isa>(from: *const f32, len: usize, peaks: &mut [u32]) {
    with!(simd: S, {
        for (run, peak) in peaks.iter_mut().enumerate() {
            let (mut most, mut at) = ([simd.splat_f32s(0.0); 2], run * len);
            while at < (run + 1) * len {
                for v in 0..2 {
                    most[v] = simd.max_f32s(simd.abs_f32s(load::<S>(from.add(at))), most[v]);
                    at += S::F32_LANES;
                }
            }
            *peak = simd.reduce_max_f32s(simd.max_f32s(most[0], most[1])).to_bits();
        }
    })
}

/// Weighted sums of the magnitudes in planes that are `step` apart, for whole panels.
pub(super) unsafe fn scales<S: Isa>(from: *const f32, step: usize, weights: &[f32], scales: &mut [f32]) {
    with!(simd: S, {
        let lanes = S::F32_LANES;
        for (index, panel) in scales.chunks_exact_mut(2 * lanes).enumerate() {
            let mut sums = [[simd.splat_f32s(0.0); 2]; 3];
            for (third, weights) in weights.chunks_exact(3).enumerate() {
                for i in 0..3 {
                    for v in 0..2 {
                        let x = load::<S>(from.add((3 * third + i) * step + (2 * index + v) * lanes));
                        sums[i][v] = plus(simd, sums[i][v], weights[i], simd.abs_f32s(x));
                    }
                }
            }
            for v in 0..2 {
                let sum = simd.add_f32s(simd.add_f32s(sums[0][v], sums[1][v]), sums[2][v]);
                store::<S>(panel.as_mut_ptr().add(v * lanes), sum);
            }
        }
    })
}

/// A scale that overflows when it is multiplied by this is too near to overflow itself.
const HEADROOM: f32 = (1 << 24) as f32;

/// Whether a result is sure to be finite, and is at least `least` times its scale.
pub(super) fn stands_out(result: f32, scale: f32, least: f32) -> bool {
    result.abs() >= least * scale && (scale * HEADROOM).is_finite()
}

/// Whether [`stands_out`] holds throughout a grid of panels, whose sides are a length and a step each.
pub(super) unsafe fn stand_out<S: Isa>(
    from: *const f32,
    sides: [(usize, isize); 2],
    scales: *const f32,
    least: f32,
) -> bool {
    with!(simd: S, {
        let (zero, lanes) = (simd.splat_f32s(0.0), S::F32_LANES);
        let (mut smallest, mut failed) = ([simd.splat_f32s(f32::MAX); 2], zero);
        for i in 0..sides[0].0 as isize {
            for j in 0..sides[1].0 as isize {
                for v in 0..2 {
                    let x = load::<S>(from.offset(i * sides[0].1 + j * sides[1].1).add(v * lanes));
                    smallest[v] = simd.min_f32s(simd.abs_f32s(x), smallest[v]);
                }
            }
        }
        for v in 0..2 {
            let scale = load::<S>(scales.add(v * lanes));
            let nan_if_huge = simd.mul_f32s(simd.mul_f32s(scale, simd.splat_f32s(HEADROOM)), zero);
            let passes = simd.less_than_or_equal_f32s(plus(simd, nan_if_huge, least, scale), smallest[v]);
            failed = simd.select_f32s(passes, failed, simd.splat_f32s(1.0));
        }
        simd.reduce_sum_f32s(failed) == 0.0
    })
}
