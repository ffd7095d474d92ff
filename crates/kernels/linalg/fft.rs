//! Fourier transforms of rows.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use lru::LruCache;
use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftNum, FftPlanner};
use tenzr_simd::{Scratch, vectorized};

/// How many plans are kept for reuse.
const PLANS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// A transform of rows that have `len` elements in the signal domain. Inverses scale by `1 / len`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transform {
    pub len: usize,
    pub inverse: bool,
    /// Whether the signal is real, so that its spectrum has `len / 2 + 1` elements.
    pub real: bool,
    /// Whether the floats have 64 bits rather than 32.
    pub double: bool,
}

/// Transforms any number of whole rows from the first buffer into the second.
pub type Fourier = Arc<dyn Fn(&[u8], &mut [u8]) + Send + Sync>;

impl Transform {
    pub fn plan(self) -> Fourier {
        static RECENT: Mutex<Option<LruCache<Transform, Fourier>>> = Mutex::new(None);
        // Never waiting for the lock costs at most a second plan, and is safe after a fork.
        let kept = RECENT.try_lock().ok().and_then(|mut recent| recent.as_mut()?.get(&self).cloned());
        kept.unwrap_or_else(|| {
            let plan = if self.double { self.build::<f64>() } else { self.build::<f32>() };
            if let Ok(mut recent) = RECENT.try_lock() {
                recent.get_or_insert_with(|| LruCache::new(PLANS)).put(self, plan.clone());
            }
            plan
        })
    }

    fn build<T: FftNum + Pod + Into<f64>>(self) -> Fourier {
        let (len, half) = (self.len, self.len / 2 + 1);
        let count = T::from_usize(len).expect("a length converts to a float");
        let scale = move |row: &mut [T]| {
            vectorized(
                #[inline(always)]
                move || match len.is_power_of_two().then(|| T::one() / count) {
                    Some(exact) => row.iter_mut().for_each(|x| *x = *x * exact),
                    None => row.iter_mut().for_each(|x| *x = *x / count),
                },
            )
        };
        match (self.real, self.inverse) {
            (false, _) if let Some(plan) = self.in_two_passes::<T>() => plan,
            (false, inverse) => {
                let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
                let fft = FftPlanner::<T>::new().plan_fft(len, direction);
                Arc::new(move |input, out| {
                    let block = len * (1024 / len).max(1);
                    with_scratch(fft.get_immutable_scratch_len(), |scratch| {
                        for (input, out) in
                            cast_slice(input).chunks(block).zip(cast_slice_mut(out).chunks_mut(block))
                        {
                            fft.process_immutable_with_scratch(input, out, scratch);
                            if inverse {
                                scale(cast_slice_mut(out));
                            }
                        }
                    })
                })
            }
            (true, false) if len % 2 == 0 => {
                even_real::<T>(len, Transform { len: len / 2, real: false, ..self }.plan())
            }
            (true, false) => {
                let fft = RealFftPlanner::<T>::new().plan_fft_forward(len);
                Arc::new(move |input, out| {
                    let (mut signal, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
                    for (input, out) in
                        cast_slice(input).chunks(len).zip(cast_slice_mut(out).chunks_mut(half))
                    {
                        signal.copy_from_slice(input);
                        fft.process_with_scratch(&mut signal, out, &mut scratch).expect("the rows are whole");
                    }
                })
            }
            (true, true) => {
                let fft = RealFftPlanner::<T>::new().plan_fft_inverse(len);
                Arc::new(move |input, out| {
                    let (mut spectrum, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
                    for (input, out) in
                        cast_slice(input).chunks(half).zip(cast_slice_mut(out).chunks_mut(len))
                    {
                        spectrum.copy_from_slice(input);
                        // A real signal has no imaginary part at these frequencies, and NumPy ignores any.
                        spectrum[0].im = T::zero();
                        if len % 2 == 0 {
                            spectrum[half - 1].im = T::zero();
                        }
                        fft.process_with_scratch(&mut spectrum, out, &mut scratch)
                            .expect("the rows are whole");
                        scale(out);
                    }
                })
            }
        }
    }
}

/// Lends `work` so many numbers of any value.
fn with_scratch<T: Pod>(len: usize, work: impl FnOnce(&mut [Complex<T>])) {
    work(cast_slice_mut(Scratch::expect(len * size_of::<Complex<T>>()).bytes()));
}

/// The forward transform of real rows of an even length. Each is read as complex numbers, whose spectrum holds
/// those of the even and the odd elements. realfft does the same, but separates them with scalar code.
fn even_real<T: FftNum + Pod>(len: usize, halved: Fourier) -> Fourier {
    let (half, number) = (len / 2, |x: f64| T::from_f64(x).expect("a float converts to a float"));
    let twiddle = |k: usize| {
        let (sin, cos) = (std::f64::consts::PI * k as f64 / half as f64).sin_cos();
        // The cosine of a rounded right angle is not quite zero.
        Complex::new(number(-0.5 * sin), number(if 2 * k == half { 0.0 } else { -0.5 * cos }))
    };
    let twiddles: Vec<Complex<T>> = (1..half).map(twiddle).collect();
    let one_half = number(0.5);
    Arc::new(move |input, out| {
        let (input, out) = (cast_slice::<u8, Complex<T>>(input), cast_slice_mut::<u8, Complex<T>>(out));
        let rows = (1024 / half).min(input.len() / half).max(1);
        with_scratch(rows * half, |mixed| {
            for (input, out) in input.chunks(rows * half).zip(out.chunks_mut(rows * (half + 1))) {
                let mixed = &mut mixed[..input.len()];
                halved(cast_slice(input), cast_slice_mut(mixed));
                vectorized(
                    #[inline(always)]
                    || {
                        for (z, out) in mixed.chunks_exact(half).zip(out.chunks_exact_mut(half + 1)) {
                            out[0] = Complex::new(z[0].re + z[0].im, T::zero());
                            out[half] = Complex::new(z[0].re - z[0].im, T::zero());
                            separate(&z[1..], &twiddles, one_half, &mut out[1..half]);
                        }
                    },
                );
            }
        })
    })
}

#[inline(always)]
fn separate<T: FftNum>(z: &[Complex<T>], twiddles: &[Complex<T>], one_half: T, out: &mut [Complex<T>]) {
    let pairs = z.iter().zip(z.iter().rev());
    for ((out, &twiddle), (&a, b)) in out.iter_mut().zip(twiddles).zip(pairs) {
        *out = (a + b.conj()) * one_half + twiddle * (a - b.conj());
    }
}
