//! An unstable sort of integers: vectorised quicksort on x86, and the standard library's elsewhere.

#[cfg(target_arch = "x86_64")]
use pulp::Arch;
use tenzr_simd::pool;

#[cfg(target_arch = "x86_64")]
use super::{network, vectors::*};
use crate::key::Word;

/// Shorter slices are not split among threads.
const PARALLEL_LEN: usize = 1 << 13;

/// Longer ones are split even for one thread, since a run stops only between two parts.
const LONGEST: usize = 1 << 22;

macro_rules! entry_points {
    ($ty:ty, $sort:ident, $partition:ident, $avx512:ident, $avx2:ident $(, $faster:ident if $takes:ident)?) => {
        pub fn $sort(words: &mut [$ty]) {
            match tenzr_simd::arch() {
                #[cfg(target_arch = "x86_64")]
                Arch::V4(simd) => network::quicksort($avx512(simd), words),
                $(
                    #[cfg(target_arch = "x86_64")]
                    Arch::V3(simd) if $takes(simd, words) => network::quicksort($faster(simd), words),
                )?
                #[cfg(target_arch = "x86_64")]
                Arch::V3(simd) => network::quicksort($avx2(simd), words),
                _ => words.sort_unstable(),
            }
        }

        pub fn $partition(words: &mut [$ty], pivot: $ty) -> usize {
            match tenzr_simd::arch() {
                #[cfg(target_arch = "x86_64")]
                Arch::V4(simd) => network::partition($avx512(simd), words, pivot),
                #[cfg(target_arch = "x86_64")]
                Arch::V3(simd) => network::partition($avx2(simd), words, pivot),
                _ => partition_scalar(words, pivot),
            }
        }
    };
}

entry_points!(i32, sort_narrow, partition_narrow, Avx512Narrow, Avx2Narrow);
entry_points!(i64, sort_wide, partition_wide, Avx512Wide, Avx2Wide, Avx2Doubles if are_doubles);

pub fn partition_scalar<W: Word>(words: &mut [W], pivot: W) -> usize {
    let mut below = 0;
    for i in 0..words.len() {
        let less = words[i] < pivot;
        words.swap(i, below);
        below += usize::from(less);
    }
    below
}

/// `N` words from all over the slice. The uneven steps keep periodic data from fooling it.
#[inline(always)]
pub fn sample<W: Word, const N: usize>(words: &[W]) -> [W; N] {
    let step = words.len() / N;
    std::array::from_fn(|i| words[i * step + ((((i * 40503 + 9973) & 0xffff) * step) >> 16)])
}

/// Sorts on all threads: rounds of partitioning make parts for them to share.
pub fn sort_parallel<W: Word>(words: &mut [W]) {
    if words.len() < PARALLEL_LEN || (pool::threads() == 1 && words.len() <= LONGEST) {
        return W::sort(words);
    }
    let rounds = (8 * pool::threads())
        .max(words.len() / LONGEST)
        .ilog2()
        .min((words.len() / PARALLEL_LEN).ilog2() + 1);
    let mut parts = vec![(words, 0)];
    for _ in 0..rounds {
        pool::for_chunks(&mut parts, 1, |_, part| {
            let (words, below) = &mut part[0];
            if words.len() >= PARALLEL_LEN / 2 {
                let mut sample = sample::<W, 127>(words);
                W::sort(&mut sample);
                *below = W::partition(words, sample[63]);
            }
        });
        let halves = parts.into_iter().flat_map(|(words, below)| <[_; 2]>::from(words.split_at_mut(below)));
        parts = halves.filter(|words| !words.is_empty()).map(|words| (words, 0)).collect();
    }
    pool::for_chunks(&mut parts, 1, |_, part| W::sort(part[0].0));
}
