//! Fourier transforms down the columns of a matrix, a few at a time in cache. Two such passes make one long transform.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::{Complex, Complex64};
use rustfft::FftNum;
use tenzr_arrange::transpose_block;
use tenzr_simd::Scratch;
use tenzr_simd::pool::{self, Disjoint};

use crate::fft::{Fourier, Transform};

/// The least columns that are taken together, and about how many elements short ones should come to.
const WIDTH: usize = 8;
const BAND: usize = 1 << 10;

/// About how many elements a task transforms.
const TASK: usize = 1 << 13;

/// A transform of this many bytes leaves the cache, takes long to plan, and can be neither shared nor interrupted.
const LONG_BYTES: usize = 1 << 25;

/// Neighbouring columns of a matrix whose rows have `pitch` elements, from the element `first` on.
#[derive(Clone, Copy)]
struct Band {
    first: usize,
    width: usize,
    pitch: usize,
}

/// The first rows and the lengths of the parts in which a band is copied. Far-apart rows crowd one another from the cache.
fn stretches(len: usize) -> impl Iterator<Item = (usize, usize)> {
    let most = if len <= 64 { len } else { 8 };
    (0..len).step_by(most).map(move |first| (first, most.min(len - first)))
}

/// Transforms each column of the matrices `[count, len, pitch]` at `from`, and hands each band's spectra over as rows.
///
/// # Safety
/// The matrices must be readable. `done` may write its own band of them.
unsafe fn each_band<E: Pod + Sync>(
    from: *const E,
    [count, len, pitch]: [usize; 3],
    plan: &Fourier,
    done: impl Fn(Band, &[E]) + Sync,
) {
    let width = (BAND / len).next_multiple_of(WIDTH).max(WIDTH).min(pitch);
    let (across, share, from) = (pitch.div_ceil(width), TASK.div_ceil(len * width), from.expose_provenance());
    pool::run((count * across).div_ceil(share), &|task| {
        let mut scratch = Scratch::expect(2 * len * width * size_of::<E>());
        for index in task * share..(count * across).min((task + 1) * share) {
            let column = index % across * width;
            let band = Band {
                first: index / across * len * pitch + column,
                width: width.min(pitch - column),
                pitch,
            };
            let room = &mut cast_slice_mut::<u8, E>(scratch.bytes())[..2 * len * band.width];
            let (rows, spectra) = room.split_at_mut(len * band.width);
            let start = std::ptr::with_exposed_provenance::<E>(from).wrapping_add(band.first);
            for (i, count) in stretches(len) {
                // SAFETY: the band lies in the matrices, and `rows` has room for it.
                unsafe {
                    transpose_block(
                        start.add(i * pitch),
                        rows[i..].as_mut_ptr(),
                        [count, band.width],
                        [pitch, len],
                    )
                };
            }
            plan(cast_slice(rows), cast_slice_mut(spectra));
            done(band, spectra);
        }
    });
}

fn in_place<E: Pod + Send + Sync>(data: &mut [E], [len, pitch]: [usize; 2], plan: &Fourier) {
    let (count, data) = (data.len() / (len * pitch), Disjoint::new(data));
    let put_back = |Band { first, width, pitch }, spectra: &[E]| {
        for (i, count) in stretches(len) {
            // SAFETY: each band belongs to one task, and `spectra` has a row for each of its columns.
            unsafe {
                transpose_block(
                    spectra[i..].as_ptr(),
                    data.as_ptr().add(first + i * pitch),
                    [width, count],
                    [len, pitch],
                )
            }
        }
    };
    // SAFETY: the data holds that many matrices.
    unsafe { each_band(data.as_ptr(), [count, len, pitch], plan, put_back) }
}

impl Transform {
    /// Transforms in place the columns of complex matrices that have `pitch` of them.
    pub fn down_columns(self, data: &mut [u8], pitch: usize) {
        assert!(!self.real);
        match self.double {
            true => in_place::<[f64; 2]>(cast_slice_mut(data), [self.len, pitch], &self.plan()),
            false => in_place::<[f32; 2]>(cast_slice_mut(data), [self.len, pitch], &self.plan()),
        }
    }

    /// A long complex transform, if its length has factors, as those of a matrix's columns and then of its rows.
    pub(crate) fn in_two_passes<T: FftNum + Pod + Into<f64>>(self) -> Option<Fourier> {
        let len = Some(self.len).filter(|&len| len * size_of::<Complex<T>>() >= LONG_BYTES)?;
        let first = (32..=len.isqrt()).rev().find(|&factor| len.is_multiple_of(factor))?;
        let second = len / first;
        let plans = [first, second].map(|len| Transform { len, ..self }.plan());
        // Each root of unity is the product of two from short tables.
        let (bits, angle) = (len.ilog2() / 2, if self.inverse { 1.0 } else { -1.0 } * std::f64::consts::TAU);
        let root = |power: usize| {
            let near = if 2 * power > len { power as f64 - len as f64 } else { power as f64 };
            Complex64::cis(angle * (near / len as f64))
        };
        let fine: Vec<Complex64> = (0..1 << bits).map(root).collect();
        let coarse: Vec<Complex64> = (0..=len >> bits).map(|i| root(i << bits)).collect();
        Some(Arc::new(move |input, out| {
            let (input, out) = (cast_slice::<u8, Complex<T>>(input), cast_slice_mut::<u8, Complex<T>>(out));
            for (input, out) in input.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
                let rows = Disjoint::new(out);
                let turn = |band: Band, spectra: &[Complex<T>]| {
                    for (column, spectrum) in (band.first..).zip(spectra.chunks_exact(first)) {
                        // SAFETY: each column becomes a row of its own.
                        for (k, (out, z)) in
                            unsafe { rows.range(column * first, first) }.iter_mut().zip(spectrum).enumerate()
                        {
                            let root = coarse[(column * k) >> bits] * fine[(column * k) & ((1 << bits) - 1)];
                            let Complex { re, im } = Complex64::new(z.re.into(), z.im.into()) * root;
                            let [re, im] =
                                [re, im].map(|part| T::from_f64(part).expect("a float converts to a float"));
                            *out = Complex { re, im };
                        }
                    }
                };
                // SAFETY: the input is one such matrix.
                unsafe { each_band(input.as_ptr(), [1, first, second], &plans[0], turn) };
                in_place(out, [second, first], &plans[1]);
            }
        }))
    }
}
