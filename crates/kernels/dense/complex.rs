//! Complex products as one real product: each part of `a` times `b`, whose parts lie side by side.

use num_complex::Complex;

use crate::blocked::Blocked;
use crate::kernels::Kernels;
use crate::nest::{Loop, Nest, OUT, Walk, shifted};
use crate::product::Buffers;
use crate::vector::Real;
use crate::{Lane, OutOfMemory, Scratch};

pub(crate) struct Parts<T: 'static> {
    product: Blocked<T>,
    /// The results, with their steps in the real product's first half and in `out`.
    results: Walk,
}

impl<T: Real + num_traits::Num> Parts<T> {
    pub fn new(kernels: &'static Kernels<T>, nest: &Nest, part: Lane, threads: usize) -> Parts<T> {
        let (mut results, mut size) = (nest.walk(OUT, |steps| steps[OUT] != 0), 1);
        let mut loops = nest.walk(OUT, |steps| steps[OUT] == 0).0;
        for l in results.0.iter_mut().rev() {
            let [a, b, out] = l.steps;
            loops.push(Loop { len: l.len, steps: [a, b, size] });
            l.steps = [size, 0, out];
            size *= l.len as isize;
        }
        loops.iter_mut().for_each(|l| l.steps = l.steps.map(|step| 2 * step));
        loops.extend([[1, 0, 2 * size], [0, 1, 1]].map(|steps| Loop { len: 2, steps }));
        Parts { product: Blocked::new(kernels, &Nest { start: [0; 3], loops }, [part; 2], threads), results }
    }

    /// # Safety
    /// The buffers must hold all that the nest reaches.
    pub unsafe fn run(&self, buffers: Buffers, add: bool) -> Result<(), OutOfMemory> {
        let (count, steps) = (self.results.len(), self.results.inner().steps);
        let mut halves = Scratch::new(2 * count * size_of::<Complex<T>>())?;
        // SAFETY: the scratch has room for both halves.
        unsafe { self.product.run(Buffers { out: halves.as_ptr(), ..buffers }, false, None)? };
        let (by_real, by_imaginary) = bytemuck::cast_slice::<u8, Complex<T>>(halves.bytes()).split_at(count);
        self.results.stretches(0..count, |at, len| {
            for at in (0..len).map(|turn| shifted(at, steps, turn)) {
                let (x, y) = (by_real[at[0] as usize], by_imaginary[at[0] as usize]);
                let (sum, out) = (Complex::new(x.re - y.im, x.im + y.re), buffers.at::<T, Complex<T>>(at).2);
                // SAFETY: it is one of the nest's results.
                unsafe { *out = if add { *out + sum } else { sum } };
            }
        });
        Ok(())
    }
}
