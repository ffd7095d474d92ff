//! Products of narrow types, with the instructions that multiply two or four terms in each 32-bit word.
//!
//! Both operands are copied so that neighbouring terms share a word. The usual tiles then run over words.

use std::convert::identity;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tenzr_simd::{pool, vectorized};

use crate::blocked::{Blocked, Finish};
use crate::kernels::{Kernels, integer_kernels, pair_kernels};
use crate::nest::{A, B, Loop, Nest, OUT, Walk};
use crate::product::Buffers;
use crate::tile::QUADS;
use crate::vector::{Real, Whole};
use crate::{Lane, OutOfMemory, Scratch};

/// Copying bfloat16 pays once each element is used this often.
const LEAST_USES: usize = 24;

/// The instruction for bfloat16 flushes subnormals. With no operand between zero and this, 2^-56, none can arise.
const SMALLEST: u16 = (127 - 56) << 7;

/// The words that a task copies, or the results that it begins.
const CHUNK: usize = 1 << 14;

/// The top bit of each byte. Flipping it adds 128 to a signed byte, and takes 128 from an unsigned one.
const TOPS: u32 = 0x8080_8080;

/// A copy of an operand with neighbouring terms side by side in a word.
struct Copying {
    /// Its loops, with their steps in the operand and in the copy, and 1 for the loop over words.
    walk: Walk,
    /// The loop whose terms share words: its length, and its step in the operand.
    terms: (usize, isize),
    element: Lane,
    per_word: usize,
    /// The bits to flip in each word.
    flips: u32,
}

impl Copying {
    /// Gives the nest the copy's steps. Its first loop counts words already, of `terms` terms in all.
    fn new(nest: &mut Nest, which: usize, terms: usize, element: Lane, per_word: usize) -> Copying {
        let next = nest.loops[0].steps[which];
        let moves = |&i: &usize| i == 0 || nest.loops[i].steps[which] != 0 || nest.loops[i].steps[OUT] == 0;
        let mut order: Vec<usize> = (0..nest.loops.len()).filter(moves).collect();
        order.sort_by_key(|&i| nest.loops[i].steps[which].unsigned_abs());
        let (mut loops, mut size) = (Vec::new(), 1);
        for i in order {
            let Loop { len, steps } = &mut nest.loops[i];
            let step = std::mem::replace(&mut steps[which], size);
            let steps = if i == 0 { [per_word as isize * step, size, 1] } else { [step, size, 0] };
            loops.push(Loop { len: *len, steps });
            size *= *len as isize;
        }
        // Four bytes of `a` must be signed, and four of `b` unsigned.
        let flips = if per_word == 4 && (element == Lane::U8) == (which == A) { TOPS } else { 0 };
        Copying { walk: Walk::new(loops.into_iter(), 1), terms: (terms, next), element, per_word, flips }
    }

    /// Fills the copy, and says whether the instruction gives exact products of these values.
    ///
    /// # Safety
    /// The operand must start at `from`, and hold all that the loops reach.
    unsafe fn run(&self, from: *const u8, copy: &mut [u32]) -> bool {
        let (exact, from) = (AtomicBool::new(true), from.expose_provenance());
        pool::for_chunks(copy, CHUNK, |chunk, words| {
            let (from, mut rest) = (std::ptr::with_exposed_provenance::<u8>(from), &mut *words);
            self.walk.stretches(chunk * CHUNK..chunk * CHUNK + rest.len(), |at, len| {
                let words = rest.split_off_mut(..len).expect("the stretches fill the chunk");
                // SAFETY: the stretch lies in the operand.
                unsafe {
                    match (self.element, self.per_word) {
                        (Lane::I8 | Lane::U8, 4) => self.stretch::<u8, 4>(from, at, words),
                        (Lane::I8, _) => self.stretch::<i8, 2>(from.cast(), at, words),
                        (Lane::U8, _) => self.stretch::<u8, 2>(from, at, words),
                        _ => self.stretch::<i16, 2>(from.cast(), at, words),
                    }
                }
            });
            // One less than a zero wraps around.
            let less = |least: u16, half: &u16| least.min((half & 0x7fff).wrapping_sub(1));
            let least = || {
                vectorized(
                    #[inline(always)]
                    || bytemuck::cast_slice(words).iter().fold(u16::MAX, less),
                )
            };
            if self.element == Lane::BF16 && least() < SMALLEST - 1 {
                exact.store(false, Relaxed);
            }
        });
        exact.into_inner()
    }

    /// Copies a stretch of the innermost loop. Zeros fill a last word that has too few terms.
    unsafe fn stretch<X: Copy + Into<i32>, const N: usize>(
        &self,
        from: *const X,
        at: [isize; 3],
        words: &mut [u32],
    ) {
        let ([step, _, advance], (terms, next), flips) = (self.walk.inner().steps, self.terms, self.flips);
        let (from, left) = (from.wrapping_offset(at[0]), terms - N * at[2] as usize);
        let whole =
            if advance == 1 { (left / N).min(words.len()) } else { usize::from(left >= N) * words.len() };
        let (whole, ragged) = words.split_at_mut(whole);
        let first_ragged = from.wrapping_offset(whole.len() as isize * step);
        vectorized(
            #[inline(always)]
            // SAFETY: the caller vouches for the stretch, and the counts stop at the last term.
            move || unsafe {
                // Known steps let the compiler use vectors.
                match (step, next) {
                    (_, 1) if step == N as isize => fill::<X, N>(whole, from, [N as isize, 1], N, flips),
                    (1, _) => fill::<X, N>(whole, from, [1, next], N, flips),
                    _ => fill::<X, N>(whole, from, [step, next], N, flips),
                }
                fill::<X, N>(ragged, first_ragged, [step, next], terms % N, flips);
            },
        );
    }
}

/// Puts `count` terms, which lie `next` apart, in each word of `N`. The words' first terms lie `step` apart.
#[inline(always)]
unsafe fn fill<X: Copy + Into<i32>, const N: usize>(
    words: &mut [u32],
    from: *const X,
    [step, next]: [isize; 2],
    count: usize,
    flips: u32,
) {
    for (index, word) in words.iter_mut().enumerate() {
        let mut bits = flips;
        for t in 0..count {
            // SAFETY: the caller vouches for these terms.
            let term: i32 = unsafe { *from.offset(index as isize * step + t as isize * next) }.into();
            bits ^= (term as u32 & u32::MAX >> (32 - 32 / N)) << (32 / N * t);
        }
        *word = bits;
    }
}

/// What flipping the top bits of bytes adds to each sum, which is taken off beforehand.
struct Offsets {
    /// For each operand, its copy's loops with their steps in that and among its lines.
    lines: [Walk; 2],
    counts: [usize; 2],
    /// The results, with their steps among the lines of both operands and in the result.
    results: Walk,
    terms: usize,
}

impl Offsets {
    fn new(nest: &Nest) -> Offsets {
        let (mut numbered, mut counts) = (nest.loops.clone(), [1; 2]);
        let lines = [A, B].map(|which| {
            let own = nest.loops.iter().zip(&mut numbered).filter(|(l, _)| l.steps[which] != 0);
            let mut own: Vec<_> = own.collect();
            own.sort_by_key(|(l, _)| l.steps[which]);
            let number = |(l, numbered): (&Loop, &mut Loop)| {
                numbered.steps[which] = if l.steps[OUT] == 0 { 0 } else { counts[which] as isize };
                counts[which] *= if l.steps[OUT] == 0 { 1 } else { l.len };
                Loop { len: l.len, steps: [l.steps[which], numbered.steps[which], 0] }
            };
            Walk::new(own.into_iter().map(number), 0)
        });
        let results = Walk::new(numbered.into_iter().filter(|l| l.steps[OUT] != 0), OUT);
        Offsets { lines, counts, results, terms: 4 * nest.walk(A, |steps| steps[OUT] == 0).len() }
    }

    /// The sum of each line's bytes, less 128 for each if they are signed, times `factor`.
    fn sums(&self, which: usize, copy: &[u32], factor: u32) -> Vec<u32> {
        let (walk, mut sums) = (&self.lines[which], vec![0u32; self.counts[which]]);
        let (flips, start) = if which == A { (TOPS, (self.terms as u32).wrapping_mul(128)) } else { (0, 0) };
        let total = identity(
            #[inline(always)]
            |word: u32| {
                let halves = ((word ^ flips) & 0x00ff_00ff) + ((word ^ flips) >> 8 & 0x00ff_00ff);
                (halves & 0xffff) + (halves >> 16)
            },
        );
        walk.stretches(0..walk.len() * usize::from(factor != 0), |[first, line, _], len| {
            let (words, sums) = (&copy[first as usize..][..len], &mut sums[line as usize..]);
            vectorized(
                #[inline(always)]
                || match walk.inner().steps[1] {
                    0 => sums[0] = words.iter().fold(sums[0], |sum, &word| sum.wrapping_add(total(word))),
                    _ => sums
                        .iter_mut()
                        .zip(words)
                        .for_each(|(sum, &word)| *sum = sum.wrapping_add(total(word))),
                },
            );
        });
        sums.iter_mut().for_each(|sum| *sum = sum.wrapping_sub(start).wrapping_mul(factor));
        sums
    }

    /// With `a = a' + p` and `b = b' - q`, the sum of `a * b` is that of `a' * b' - q * a' + p * b' - p * q`.
    ///
    /// # Safety
    /// The result must hold all that the nest reaches.
    unsafe fn begin(&self, copies: [&[u32]; 2], flips: [u32; 2], buffers: Buffers, add: bool) {
        let [p, q] = flips.map(|flips| flips & 128);
        let (of_a, of_b) = (self.sums(A, copies[A], q.wrapping_neg()), self.sums(B, copies[B], p));
        let (constant, count, steps) =
            ((self.terms as u32).wrapping_mul(p * q), self.results.len(), self.results.inner().steps);
        pool::run(count.div_ceil(CHUNK), &|chunk| {
            self.results.stretches(chunk * CHUNK..count.min((chunk + 1) * CHUNK), |at, len| {
                let (out, of_a, of_b) =
                    (buffers.at::<u32, u32>(at).2, &of_a[at[A] as usize..], &of_b[at[B] as usize..]);
                let fill = identity(
                    #[inline(always)]
                    |[a, b, step]: [isize; 3]| {
                        for i in 0..len as isize {
                            // SAFETY: these are results of the nest, each in one task, and the lines that they come from.
                            unsafe {
                                let (sum, out) = (
                                    (*of_a.as_ptr().offset(i * a)).wrapping_add(*of_b.as_ptr().offset(i * b)),
                                    out.offset(i * step),
                                );
                                *out = sum.wrapping_sub(constant).wrapping_add(if add { *out } else { 0 });
                            }
                        }
                    },
                );
                vectorized(
                    #[inline(always)]
                    || if steps == [0, 1, 1] { fill([0, 1, 1]) } else { fill(steps) },
                );
            });
        });
    }
}

pub(crate) struct Words<T: 'static> {
    /// Whether `a` and `b` have changed places.
    swapped: bool,
    operands: [Copying; 2],
    offsets: Option<Offsets>,
    product: Blocked<T>,
}

impl Words<f32> {
    /// Plans a nest of bfloat16, if the CPU has the instruction and the copies would pay.
    pub fn paired(nest: &Nest, threads: usize) -> Option<Words<f32>> {
        let (sums, results) =
            (nest.walk(A, |steps| steps[OUT] == 0), nest.walk(OUT, |steps| steps[OUT] != 0));
        let &[terms] = &sums.0[..] else { return None };
        let uses =
            |which: usize| results.0.iter().filter(|l| l.steps[which] == 0).map(|l| l.len).product::<usize>();
        let pays = terms.len >= 16
            && [A, B].iter().all(|&which| terms.steps[which] != 0 && uses(which) >= LEAST_USES);
        pair_kernels().filter(|_| pays).map(|kernels| Words::new(kernels, nest, [Lane::BF16; 2], threads))
    }
}

impl Words<Whole> {
    /// Plans a nest of integers of one or two bytes.
    pub fn integers(nest: &Nest, operands: [Lane; 2], threads: usize) -> Words<Whole> {
        Words::new(
            integer_kernels(operands.iter().all(|element| element.size() == 1)),
            nest,
            operands,
            threads,
        )
    }
}

impl<T: Real> Words<T> {
    /// The nest must have results, and terms to sum.
    pub(crate) fn new(
        kernels: &'static Kernels<T>,
        nest: &Nest,
        mut elements: [Lane; 2],
        threads: usize,
    ) -> Words<T> {
        let (mut sums, results) =
            (nest.walk(A, |steps| steps[OUT] == 0).0, nest.walk(OUT, |steps| steps[OUT] != 0));
        let (per_word, longest) =
            (if kernels.mode == QUADS { 4 } else { 2 }, (0..sums.len()).max_by_key(|&i| sums[i].len));
        let terms = longest.map_or(Loop { len: 1, steps: [0; 3] }, |i| sums.remove(i));
        let loops =
            [&[Loop { len: terms.len.div_ceil(per_word), ..terms }], &sums[..], &results.0[..]].concat();
        let mut nest = Nest { start: [0, 0, nest.start[OUT]], loops };
        // Fetching the fresh copies from this core's cache would take another longer than its share saves.
        let threads = if nest.loops.iter().map(|l| l.len).product::<usize>() < 1 << 20 { 1 } else { threads };
        // Vectors run along `b`, and tiles of bytes cannot change that later.
        let swapped = results.inner().steps[B] == 0;
        if swapped {
            nest.loops.iter_mut().for_each(|l| l.steps.swap(A, B));
            elements.reverse();
        }
        let operands =
            [A, B].map(|which| Copying::new(&mut nest, which, terms.len, elements[which], per_word));
        let offsets = operands.iter().any(|operand| operand.flips != 0).then(|| Offsets::new(&nest));
        Words { swapped, operands, offsets, product: Blocked::new(kernels, &nest, [Lane::F32; 2], threads) }
    }

    pub fn finishes_tiles(&self) -> bool {
        self.product.finishes_tiles()
    }

    /// Runs it, unless the operands hold values that are too small; the result says which.
    ///
    /// # Safety
    /// The buffers must hold all that the nest reaches.
    pub unsafe fn run(
        &self,
        buffers: Buffers,
        add: bool,
        finish: Option<Finish>,
    ) -> Result<bool, OutOfMemory> {
        let sources = if self.swapped { [buffers.b, buffers.a] } else { [buffers.a, buffers.b] };
        let [a, b] = self.operands.each_ref().map(|operand| Scratch::new(4 * operand.walk.len()));
        let mut copies = [a?, b?];
        let [a, b] = copies.each_mut().map(|copy| bytemuck::cast_slice_mut::<u8, u32>(copy.bytes()));
        // SAFETY: the copies have the layout that the product was planned for.
        unsafe {
            if !(self.operands[A].run(sources[A], a) && self.operands[B].run(sources[B], b)) {
                return Ok(false);
            }
            if let Some(offsets) = &self.offsets {
                offsets.begin([a, b], self.operands.each_ref().map(|operand| operand.flips), buffers, add);
            }
            let buffers = Buffers { a: a.as_ptr().cast(), b: b.as_ptr().cast(), ..buffers };
            self.product.run(buffers, add || self.offsets.is_some(), finish)?;
        }
        Ok(true)
    }
}

/// These run every kind of word on portable code, so that a CPU without the instructions tests all but them.
#[cfg(test)]
mod tests {
    use std::num::Wrapping;

    use super::*;
    use crate::tile::{HALVES, PAIRS};

    type S = pulp::Scalar128b;

    /// Multiplies `[2, m, k]` by `[2, k, n]` in every order of storage, beside plain loops.
    fn check<T: Real + PartialEq + std::fmt::Debug>(
        kernels: Kernels<T>,
        elements: [Lane; 2],
        exact: fn(i32) -> T,
    ) {
        let kernels: &'static _ = Box::leak(Box::new(kernels));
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
            check(Kernels::of_words::<S, QUADS>(), elements, Wrapping);
        }
        for elements in [[I8, U8], [I16, I16], [U8, I16]] {
            check(Kernels::of_words::<S, HALVES>(), elements, Wrapping);
        }
        check(Kernels::of_words::<S, PAIRS>(), [BF16; 2], |x| x as f32);
    }
}
