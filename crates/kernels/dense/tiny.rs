//! Long batches of products so small that a few of them fit in two vectors.
//!
//! Rows that short would leave most lanes idle. Here whole entries are loaded, and shuffles bring each
//! result's factors into its own lane, whatever the layout. AVX-512 shuffles two vectors at once. AVX2 shuffles
//! one, so there each vector of results takes its factors from a window of its own.

use pulp::x86::{V3, V4};
use pulp::{cast, u32x8, u32x16};
use tenzr_simd::pool;

use crate::nest::{A, B, Loop, Nest, OUT, Walk, shifted};
use crate::product::Buffers;
use crate::vector::{Isa, Real};

/// The 32-bit words in a vector.
const WORDS: usize = 16;

/// The groups of entries in a task.
const TASK: usize = 512;

/// The most multiplications of vectors that an entry may take with AVX2. Past that, the other kernels are as fast.
const MOST_STEPS: usize = 24;

pub(crate) enum Tiny {
    Whole(Whole),
    Windowed(Windowed),
}

impl Tiny {
    pub fn new<T: Real>(nest: &Nest) -> Option<Tiny> {
        let results = nest.walk(OUT, |steps| steps[OUT] != 0);
        let (&entries, inner) = results.0.split_first().filter(|(entries, _)| entries.len >= 32)?;
        let (inner, terms) = (Walk(inner.to_vec()), nest.walk(A, |steps| steps[OUT] == 0));
        let reach =
            |which: usize| inner.0.iter().chain(&terms.0).map(move |l| (l.len - 1) as isize * l.steps[which]);
        let spans = [A, B, OUT].map(|which| reach(which).sum::<isize>() as usize + 1);
        let forwards = nest.loops.iter().all(|l| l.steps.iter().all(|&step| step >= 0));
        let is_dense = spans[OUT] == inner.len() && entries.steps[OUT] as usize == inner.len();
        match tenzr_simd::arch() {
            _ if !forwards || !is_dense => None,
            pulp::Arch::V4(simd) => Whole::new::<T>(simd, entries, &inner, &terms, spans).map(Tiny::Whole),
            pulp::Arch::V3(simd) => Windowed::new::<T>(simd, entries, &inner, &terms).map(Tiny::Windowed),
            _ => None,
        }
    }

    /// # Safety
    /// The buffers must hold all that the nest reaches, as `T`.
    pub unsafe fn run<T: Real>(&self, buffers: Buffers, add: bool) {
        let (Loop { len, steps }, group) = match self {
            Tiny::Whole(whole) => (whole.entries, whole.group),
            Tiny::Windowed(windowed) => (windowed.entries, windowed.group),
        };
        let share = TASK * group;
        pool::run(len.div_ceil(share), &|task| {
            let (count, first) = (share.min(len - task * share), shifted([0; 3], steps, task * share));
            let rest = count % group;
            for (first, groups) in
                [(first, [count / group, group]), (shifted(first, steps, count - rest), [1, rest])]
            {
                // SAFETY: these entries are in the nest, and are this task's alone.
                unsafe {
                    match self {
                        _ if groups.contains(&0) => {}
                        Tiny::Whole(whole) => whole.groups::<T>(&buffers, first, groups, add),
                        Tiny::Windowed(windowed) => {
                            let count = groups[0] * groups[1];
                            match windowed.plain.map(|loops| (loops, windowed.terms.len())) {
                                Some((loops, 3))
                                    if windowed.pairs::<T, 3>(&buffers, first, count, loops, add) => {}
                                Some((loops, 4))
                                    if windowed.pairs::<T, 4>(&buffers, first, count, loops, add) => {}
                                Some((loops, 2)) => windowed.rows::<T, 2>(&buffers, first, count, loops, add),
                                Some((loops, 3)) => windowed.rows::<T, 3>(&buffers, first, count, loops, add),
                                Some((loops, 4)) => windowed.rows::<T, 4>(&buffers, first, count, loops, add),
                                _ => windowed.groups::<T>(&buffers, first, groups, add),
                            }
                        }
                    }
                }
            }
        });
    }
}

pub(crate) struct Whole {
    simd: V4,
    /// The loop over entries, and how many of them go together.
    entries: Loop,
    group: usize,
    /// The elements that one entry spans in each buffer.
    spans: [usize; 3],
    /// For each term, and each of two vectors of results, where the lanes find their factors in `a` and `b`.
    picks: Vec<[[u32x16; 2]; 2]>,
}

impl Whole {
    fn new<T: Real>(simd: V4, entries: Loop, inner: &Walk, terms: &Walk, spans: [usize; 3]) -> Option<Whole> {
        let lanes = WORDS / T::WORDS;
        if inner.inner().len >= lanes || terms.len() > 2 * lanes {
            return None;
        }
        let fits =
            |group: usize| (0..3).all(|i| (group - 1) * entries.steps[i] as usize + spans[i] <= 2 * lanes);
        let group = (1..=2 * lanes).take_while(|&group| fits(group)).last()?;
        // With fewer results than this, a vector along the terms does better.
        let count = Some(group * inner.len()).filter(|&count| 2 * count >= terms.len())?;
        let pick = |first: usize, term: usize, which: usize| {
            cast::<[u32; WORDS], u32x16>(std::array::from_fn(|word| {
                let result = (first + word / T::WORDS).min(count - 1);
                let at = shifted(inner.at(result % inner.len()), entries.steps, result / inner.len());
                ((at[which] + terms.at(term)[which]) as usize * T::WORDS + word % T::WORDS) as u32
            }))
        };
        let picks =
            (0..terms.len()).map(|term| [0, lanes].map(|first| [A, B].map(|which| pick(first, term, which))));
        Some(Whole { simd, entries, group, spans, picks: picks.collect() })
    }

    /// Computes `groups` of `size` entries each.
    unsafe fn groups<T: Real>(
        &self,
        buffers: &Buffers,
        first: [isize; 3],
        [groups, size]: [usize; 2],
        add: bool,
    ) {
        self.simd.vectorize(
            #[inline(always)]
            // SAFETY: only the lanes that the entries span are touched.
            || unsafe {
                // Copies, which stores cannot change and which therefore stay in registers.
                let (simd, picks, add, lanes) = (self.simd, &self.picks[..], add, WORDS / T::WORDS);
                let spans = [A, B, OUT]
                    .map(|which| (size - 1) * self.entries.steps[which] as usize + self.spans[which]);
                let used = spans.map(|span| [span.min(lanes), span.saturating_sub(lanes)]);
                let (steps, (a, b, out)) =
                    (shifted([0; 3], self.entries.steps, size), buffers.at::<T, T>(first));
                for group in 0..groups as isize {
                    let mut loaded = [[cast([0u32; WORDS]); 2]; 2];
                    for (which, from) in [a, b].into_iter().enumerate() {
                        for half in 0..2 {
                            let from = from.offset(group * steps[which]).wrapping_add(half * lanes);
                            loaded[which][half] =
                                cast(simd.load_words(from.cast(), used[which][half] * T::WORDS));
                        }
                    }
                    let mut sums = [cast([0u32; WORDS]); 2];
                    for pick in picks {
                        for half in 0..2 {
                            let x = simd.avx512f._mm512_permutex2var_epi32(
                                loaded[A][0],
                                cast(pick[half][A]),
                                loaded[A][1],
                            );
                            let y = simd.avx512f._mm512_permutex2var_epi32(
                                loaded[B][0],
                                cast(pick[half][B]),
                                loaded[B][1],
                            );
                            sums[half] = T::mul_add(simd, cast(x), cast(y), sums[half]);
                        }
                    }
                    for half in 0..2 {
                        let out = out.offset(group * steps[OUT]).wrapping_add(half * lanes);
                        T::store(simd, out, Some(used[OUT][half]), add, sums[half]);
                    }
                }
            },
        );
    }
}

/// Consecutive results whose factors, for any one term, lie within a vector of each operand.
struct Chunk {
    /// Where it starts in each buffer, and the results that it has.
    start: [isize; 3],
    count: usize,
    /// For `a` and `b`: the words that it reads, and where each lane finds its factor among them.
    masks: [u32x8; 2],
    picks: [u32x8; 2],
}

pub(crate) struct Windowed {
    simd: V3,
    entries: Loop,
    group: usize,
    /// The chunks of a group of each size, from one entry on.
    chunks: Vec<Vec<Chunk>>,
    terms: Vec<[isize; 3]>,
    /// The loops over an entry's rows and columns, if a row of results is a sum of rows of `b`. That needs no shuffles.
    plain: Option<[Loop; 2]>,
}

impl Windowed {
    fn new<T: Real>(simd: V3, entries: Loop, inner: &Walk, terms: &Walk) -> Option<Windowed> {
        let lanes = 8 / T::WORDS;
        if inner.inner().len > 4 || terms.len() > lanes || inner.len() > 8 * lanes {
            return None;
        }
        let at = |result: usize| shifted(inner.at(result % inner.len()), entries.steps, result / inner.len());
        let chunk = |first: usize, count: usize| {
            let places: Vec<[isize; 3]> = (first..first + count).map(at).collect();
            let start = [A, B, OUT].map(|which| places.iter().map(|place| place[which]).min().unwrap_or(0));
            let word = |which: usize, word: usize| {
                (places[(word / T::WORDS).min(count - 1)][which] - start[which]) as usize * T::WORDS
                    + word % T::WORDS
            };
            let picks: [[usize; 8]; 2] = [A, B].map(|which| std::array::from_fn(|i| word(which, i)));
            let masks = picks.map(|picks| {
                cast::<[u32; 8], u32x8>(std::array::from_fn(
                    |i| if picks.contains(&i) { u32::MAX } else { 0 },
                ))
            });
            let fits = picks.as_flattened().iter().all(|&word| word < 8);
            fits.then(|| Chunk {
                start,
                count,
                masks,
                picks: picks.map(|picks| cast(picks.map(|word| word as u32))),
            })
        };
        let cover = |group: usize| {
            let (mut chunks, mut first, end) = (Vec::new(), 0, group * inner.len());
            while let Some(next) = (1..=lanes.min(end - first)).rev().find_map(|count| chunk(first, count)) {
                first += next.count;
                chunks.push(next);
            }
            chunks
        };
        // The results of an entry must come in order, since a chunk's store runs on into the next.
        (0..inner.len()).all(|result| at(result)[OUT] == result as isize).then_some(())?;
        let chunks: Vec<Vec<Chunk>> = (1..=4).map(cover).collect();
        let group = (1..=4).rev().min_by_key(|&group| chunks[group - 1].len() * 12 / group)?;
        let steps = chunks[group - 1].len() * terms.len();
        // With fewer results to a vector, one along the terms does better.
        let pays = steps <= MOST_STEPS * group && 2 * chunks[group - 1].len() <= group * inner.len();
        let plain = match inner.0[..] {
            [rows, columns]
                if rows.steps[B] == 0
                    && columns.steps == [0, 1, 1]
                    && columns.len > 2
                    && terms.len() <= 4 =>
            {
                Some([rows, columns])
            }
            _ => None,
        };
        (pays || plain.is_some()).then(|| Windowed {
            plain,
            simd,
            entries,
            group,
            chunks,
            terms: (0..terms.len()).map(|term| terms.at(term)).collect(),
        })
    }

    /// Computes `groups` of `size` entries each.
    unsafe fn groups<T: Real>(
        &self,
        buffers: &Buffers,
        first: [isize; 3],
        [groups, size]: [usize; 2],
        add: bool,
    ) {
        self.simd.vectorize(
            #[inline(always)]
            // SAFETY: loads touch only factors, and stores only these groups' results.
            || unsafe {
                let (simd, chunks, terms, add, lanes) =
                    (self.simd, &self.chunks[size - 1][..], &self.terms[..], add, 8 / T::WORDS);
                let (steps, (a, b, out)) =
                    (shifted([0; 3], self.entries.steps, size), buffers.at::<T, T>(first));
                let end = groups as isize * steps[OUT];
                for group in 0..groups as isize {
                    for &Chunk { start, count, masks, picks } in chunks {
                        let (at, mut sum) = (shifted(start, steps, group as usize), cast([0u32; 8]));
                        for term in terms {
                            let (x, y) = (a.offset(at[A] + term[A]), b.offset(at[B] + term[B]));
                            let x = simd.avx2._mm256_maskload_epi32(x.cast(), cast(masks[A]));
                            let y = simd.avx2._mm256_maskload_epi32(y.cast(), cast(masks[B]));
                            let x = cast(simd.avx2._mm256_permutevar8x32_epi32(x, cast(picks[A])));
                            let y = cast(simd.avx2._mm256_permutevar8x32_epi32(y, cast(picks[B])));
                            sum = T::mul_add(simd, x, y, sum);
                        }
                        // A whole store is far quicker, and the later chunks mend what it spoils.
                        let is_spare = !add && at[OUT] + lanes as isize <= end;
                        T::store(
                            simd,
                            out.offset(at[OUT]),
                            Some(if is_spare { lanes } else { count }),
                            add,
                            sum,
                        );
                    }
                }
            },
        );
    }

    /// As [`Windowed::rows`], two rows at a time. It says whether they fit one vector, in `a` and in the result.
    unsafe fn pairs<T: Real, const TERMS: usize>(
        &self,
        buffers: &Buffers,
        first: [isize; 3],
        count: usize,
        [rows, columns]: [Loop; 2],
        add: bool,
    ) -> bool {
        let terms: [[isize; 3]; TERMS] = std::array::from_fn(|term| self.terms[term]);
        let window = (rows.steps[A] + terms[TERMS - 1][A]) as usize + 1;
        if T::WORDS > 1 || window > 8 || rows.len % 2 == 1 || add {
            return false;
        }
        let lane = |i: usize| (i / columns.len, i % columns.len);
        let of_b: [u32; 8] = std::array::from_fn(|i| lane(i).1 as u32);
        let of_a = terms.map(|term| {
            std::array::from_fn::<_, 8, _>(|i| (lane(i).0 as isize * rows.steps[A] + term[A]) as u32)
        });
        self.simd.enabled(
            #[inline(always)]
            // SAFETY: loads touch only what these entries span, and stores only their results.
            move || unsafe {
                let (simd, steps, len) = (self.simd, self.entries.steps, 2 * columns.len);
                let ((mut a, mut b, mut out), mut left) =
                    (buffers.at::<T, T>(first), count * rows.len * columns.len);
                for _ in 0..count {
                    let mut factors = [cast([0u32; 8]); TERMS];
                    for (factor, term) in factors.iter_mut().zip(terms) {
                        let row = simd.load_words(b.offset(term[B]).cast(), columns.len);
                        *factor = cast(simd.avx2._mm256_permutevar8x32_epi32(cast(row), cast(of_b)));
                    }
                    for pair in 0..rows.len as isize / 2 {
                        let (both, mut sum) = (
                            simd.load_words(a.offset(2 * pair * rows.steps[A]).cast(), window),
                            cast([0u32; 8]),
                        );
                        for term in 0..TERMS {
                            let x = cast(simd.avx2._mm256_permutevar8x32_epi32(cast(both), cast(of_a[term])));
                            sum = T::mul_add(simd, x, factors[term], sum);
                        }
                        T::store(simd, out, Some(if left >= 8 { 8 } else { len }), false, sum);
                        (out, left) = (out.add(len), left - len);
                    }
                    (a, b) = (a.wrapping_offset(steps[A]), b.wrapping_offset(steps[B]));
                }
            },
        );
        true
    }

    /// Computes `count` entries of `TERMS` terms, a row at a time, with the rows of `b` in registers.
    unsafe fn rows<T: Real, const TERMS: usize>(
        &self,
        buffers: &Buffers,
        first: [isize; 3],
        count: usize,
        [rows, columns]: [Loop; 2],
        add: bool,
    ) {
        self.simd.vectorize(
            #[inline(always)]
            // SAFETY: loads touch only factors, and stores only these entries' results.
            move || unsafe {
                let (simd, steps, lanes) = (self.simd, self.entries.steps, 8 / T::WORDS);
                let terms: [[isize; 3]; TERMS] = std::array::from_fn(|term| self.terms[term]);
                let ((mut a, mut b, mut out), mut left) =
                    (buffers.at::<T, T>(first), count * rows.len * columns.len);
                for _ in 0..count {
                    let mut factors = [cast([0u32; 8]); TERMS];
                    for (factor, term) in factors.iter_mut().zip(terms) {
                        *factor = simd.load_words(b.offset(term[B]).cast(), columns.len * T::WORDS);
                    }
                    for row in 0..rows.len as isize {
                        let mut sum = cast([0u32; 8]);
                        for (&factor, term) in factors.iter().zip(terms) {
                            sum = T::mul_add(
                                simd,
                                (*a.offset(row * rows.steps[A] + term[A])).splat(simd),
                                factor,
                                sum,
                            );
                        }
                        if !add && left >= lanes {
                            T::store(simd, out, None, false, sum);
                        } else {
                            T::store(simd, out, Some(columns.len), add, sum);
                        }
                        (out, left) = (out.add(columns.len), left - columns.len);
                    }
                    (a, b) = (a.wrapping_offset(steps[A]), b.wrapping_offset(steps[B]));
                }
            },
        );
    }
}
