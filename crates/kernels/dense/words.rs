//! Products of narrow types, with the instructions that multiply two or four terms in each 32-bit word.
//!
//! The usual blocks and tiles run over words, which packing makes from neighbouring terms.

use crate::blocked::{Blocked, Finish};
use crate::kernels::{Kernels, integer_kernels, pair_kernels};
use crate::nest::{A, B, Loop, Nest, OUT};
use crate::product::Buffers;
use crate::tile::{QUADS, UNSIGNED_QUADS};
use crate::vector::{Real, Whole};
use crate::wording::Wording;
use crate::{Lane, OutOfMemory};

/// Packing bfloat16 in pairs pays once each element is used this often.
const LEAST_USES: usize = 12;

pub(crate) struct Words<T: 'static> {
    /// Whether `a` and `b` have changed places.
    swapped: bool,
    /// The products of the full words and of a last one with fewer terms, and the bytes before each in the operands.
    parts: Vec<(Blocked<T>, [isize; 2])>,
}

impl Words<f32> {
    /// Plans a nest of bfloat16, if the CPU has the instruction and packing would pay.
    pub fn paired(nest: &Nest, threads: usize) -> Option<Words<f32>> {
        let terms = nest.walk(A, |steps| steps[OUT] == 0).0.into_iter().max_by_key(|l| l.len)?;
        let pays = terms.len >= 16
            && [A, B].iter().all(|&which| terms.steps[which] != 0 && nest.uses(which) >= LEAST_USES);
        let kernels = pair_kernels().filter(|_| pays)?;
        Some(Words::new(|_| kernels, nest, [Lane::BF16; 2], threads))
    }
}

impl Words<Whole> {
    /// Plans a nest of integers of one or two bytes.
    pub fn integers(nest: &Nest, operands: [Lane; 2], threads: usize) -> Words<Whole> {
        Words::new(integer_kernels, nest, operands, threads)
    }
}

impl<T: Real> Words<T> {
    /// The nest must have results, and terms to sum.
    fn new(
        kernels: impl FnOnce([Lane; 2]) -> &'static Kernels<T>,
        nest: &Nest,
        mut elements: [Lane; 2],
        threads: usize,
    ) -> Words<T> {
        let (mut sums, results) =
            (nest.walk(A, |steps| steps[OUT] == 0).0, nest.walk(OUT, |steps| steps[OUT] != 0));
        let longest = (0..sums.len()).max_by_key(|&i| sums[i].len);
        let terms = longest.map_or(Loop { len: 1, steps: [0; 3] }, |i| sums.remove(i));
        let mut loops = [&[terms], &sums[..], &results.0[..]].concat();
        // Vectors run along `b`, which should have the results that are neighbours, unless those are too few.
        let [of_a, of_b] = [B, A].map(|other| nest.uses(other).min(8));
        let swapped = of_a > of_b || (of_a == of_b && results.inner().steps[B] == 0);
        if swapped {
            loops.iter_mut().for_each(|l| l.steps.swap(A, B));
            elements.reverse();
        }
        let (kernels, terms) = (kernels(elements), loops[0]);
        let routines = kernels.words.expect("the kernels are for words");
        let per_word = if matches!(kernels.mode, QUADS | UNSIGNED_QUADS) { 4 } else { 2 };
        let part = |(first, words, count): (usize, usize, usize)| {
            loops[0] = Loop { len: words, steps: terms.steps.map(|step| step * per_word as isize) };
            let wordings = [A, B].map(|which| {
                let flips = which == B && per_word == 4 && elements[A] == elements[B];
                Wording {
                    routines,
                    element: elements[which],
                    per_word,
                    count,
                    next: terms.steps[which],
                    flips,
                }
            });
            let nest = Nest { start: [0, 0, nest.start[OUT]], loops: loops.clone() };
            let before = [A, B].map(|which| (first * elements[which].size()) as isize * terms.steps[which]);
            (Blocked::with_words(kernels, &nest, elements, Some(wordings), threads), before)
        };
        let (full, rest) = (terms.len / per_word, terms.len % per_word);
        let parts = [(0, full, per_word), (full * per_word, 1, rest)].into_iter();
        Words { swapped, parts: parts.filter(|&(_, words, count)| words * count > 0).map(part).collect() }
    }

    pub fn finishes_tiles(&self) -> bool {
        self.parts.last().is_some_and(|(last, _)| last.finishes_tiles())
    }

    /// Runs it, and says whether the results are right. They are not if the operands hold values that are too small,
    /// and with `add` they are then as they were.
    ///
    /// # Safety
    /// The buffers must hold all that the nest reaches.
    pub unsafe fn run(
        &self,
        buffers: Buffers,
        add: bool,
        finish: Option<Finish>,
    ) -> Result<bool, OutOfMemory> {
        let [a, b] = if self.swapped { [buffers.b, buffers.a] } else { [buffers.a, buffers.b] };
        let from = |before: &[isize; 2]| Buffers {
            a: a.wrapping_offset(before[A]),
            b: b.wrapping_offset(before[B]),
            ..buffers
        };
        // SAFETY: the parts lie in the nest.
        unsafe {
            if add && !self.parts.iter().all(|(part, before)| part.packs_exactly(&from(before))) {
                return Ok(false);
            }
            for (index, (part, before)) in self.parts.iter().enumerate() {
                if !part.run(
                    from(before),
                    add || index > 0,
                    finish.filter(|_| index + 1 == self.parts.len()),
                )? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// These run every kind of word on portable code, so that a CPU without the instructions tests all but them.
#[cfg(test)]
mod tests {
    use std::num::Wrapping;

    use super::*;
    use crate::nest::Walk;
    use crate::tile::{HALVES, PAIRS};

    type S = pulp::Scalar128b;

    /// Multiplies `[2, m, k]` by `[2, k, n]` in every order of storage, beside plain loops.
    fn check<T: Real + PartialEq + std::fmt::Debug>(
        kernels: fn([Lane; 2]) -> Kernels<T>,
        elements: [Lane; 2],
        exact: fn(i32) -> T,
    ) {
        let kernels = |elements| &*Box::leak(Box::new(kernels(elements)));
        for (case, [m, k, n]) in [[7, 13, 9], [1, 64, 33], [50, 1, 1], [13, 1030, 18]]
            .into_iter()
            .flat_map(|size| (0..16).map(move |case| (case, size)))
        {
            let steps = |bit: usize, [rows, cols]: [isize; 2]| {
                if case >> bit & 1 == 0 { [cols, 1] } else { [1, rows] }
            };
            let ([a, b, out], add) = ([steps(0, [m, k]), steps(1, [k, n]), steps(2, [m, n])], case >= 8);
            let loops = [
                (2, [m * k, k * n, m * n]),
                (m, [a[0], 0, out[0]]),
                (n, [0, b[1], out[1]]),
                (k, [a[1], b[0], 0]),
            ];
            let nest = Nest {
                start: [0; 3],
                loops: loops.map(|(len, steps)| Loop { len: len as usize, steps }).to_vec(),
            };
            let values = [(A, m * k), (B, k * n)].map(|(which, len)| {
                let value = |i: i32| match (elements[which], i.wrapping_mul(0x2545_f491) >> 13) {
                    (Lane::U8, bits) => bits & 0xff,
                    (Lane::I8, bits) => i32::from(bits as i8),
                    (Lane::I16, bits) => i32::from(bits as i16),
                    (_, bits) => bits % 16,
                };
                (0..2 * len as i32).map(value).collect::<Vec<i32>>()
            });
            let stored = [A, B].map(|which| {
                let bits = |x: i32| {
                    if elements[which] == Lane::BF16 { (x as f32).to_bits() >> 16 } else { x as u32 }
                };
                let bytes = values[which]
                    .iter()
                    .flat_map(|&x| bits(x).to_le_bytes().into_iter().take(elements[which].size()));
                bytemuck::pod_collect_to_vec::<u8, u16>(&bytes.collect::<Vec<u8>>())
            });
            let (mut expected, all) =
                (vec![5 * i32::from(add); (2 * m * n) as usize], Walk(nest.loops.clone()));
            for [a, b, out] in (0..all.len()).map(|turn| all.at(turn).map(|at| at as usize)) {
                expected[out] = expected[out].wrapping_add(values[A][a] * values[B][b]);
            }
            let mut out = vec![exact(5); expected.len()];
            let buffers = Buffers {
                a: stored[A].as_ptr().cast(),
                b: stored[B].as_ptr().cast(),
                out: out.as_mut_ptr().cast(),
            };
            // SAFETY: the buffers are as long as the nest reaches.
            assert!(unsafe { Words::new(kernels, &nest, elements, 2).run(buffers, add, None) }.unwrap());
            assert_eq!(
                out,
                expected.into_iter().map(exact).collect::<Vec<_>>(),
                "{elements:?}, {m}x{k}x{n}, case {case}"
            );
        }
    }

    #[test]
    fn every_kind_of_word_gives_the_plain_sums() {
        use Lane::{BF16, I8, I16, U8};
        for elements in [[I8, I8], [U8, I8], [I8, U8], [U8, U8]] {
            let kernels = |[a, _]: [Lane; 2]| match a {
                U8 => Kernels::of_words::<S, UNSIGNED_QUADS>(),
                _ => Kernels::of_words::<S, QUADS>(),
            };
            check(kernels, elements, Wrapping);
        }
        for elements in [[I8, U8], [I16, I16], [U8, I16]] {
            check(|_| Kernels::of_words::<S, HALVES>(), elements, Wrapping);
        }
        check(|_| Kernels::of_words::<S, PAIRS>(), [BF16; 2], |x| x as f32);
    }

    #[test]
    fn a_tiny_bfloat16_is_refused_and_what_it_would_add_to_is_kept() {
        let kernels = &*Box::leak(Box::new(Kernels::<f32>::of_words::<S, PAIRS>()));
        let loops =
            [(9, [41, 0, 20]), (20, [0, 1, 1]), (41, [1, 20, 0])].map(|(len, steps)| Loop { len, steps });
        let words =
            Words::new(|_| kernels, &Nest { start: [0; 3], loops: loops.to_vec() }, [Lane::BF16; 2], 2);
        for (which, at, add) in [(A, 0, true), (A, 368, false), (B, 419, false), (B, 819, true)] {
            let (mut operands, mut out) = ([[0x3f80u16; 820]; 2], [5f32; 180]);
            operands[which][at] = 0x8001;
            let [a, b] = operands.each_ref().map(|operand| operand.as_ptr().cast());
            // SAFETY: the buffers are as long as the nest reaches.
            assert!(
                !unsafe { words.run(Buffers { a, b, out: out.as_mut_ptr().cast() }, add, None) }.unwrap()
            );
            assert!(!add || out == [5.0; 180]);
        }
    }
}
