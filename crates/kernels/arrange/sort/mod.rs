//! Stable sorts of rows, built on an unstable sort of integers.
//!
//! Values are sorted as their keys. Positions are sorted as integers that hold a key in their high bits and the
//! position in their low ones, which breaks ties in order.

#[cfg(target_arch = "x86_64")]
mod network;
pub(crate) mod quick;
mod short;
#[cfg(target_arch = "x86_64")]
pub(crate) mod vectors;

use std::ops::Range;

use tenzr_simd::vectorized;

use crate::key::{Keys, Ranking, Word, with_keys};
use crate::split;

/// The cost of sorting, per element.
const COST: usize = 64;

/// How many keys are compared at once.
const BLOCK: usize = 16;

/// The most blocks that top-k summarises by their minima.
const STRETCH: usize = 8;

/// Sorts each row of `len` values into `out`, which has their dtype.
pub fn sort(values: Keys, len: usize, out: &mut [u8]) {
    with_keys!(values, |bits, ranking| sort_rows(bits, ranking, len, bytemuck::cast_slice_mut(out)));
}

fn sort_rows<W: Word>(bits: &[W], ranking: Ranking<W>, len: usize, out: &mut [W]) {
    assert_eq!(bits.len(), out.len());
    // Short rows are converted many at a time.
    let group = len * (2048 / len).max(1);
    split::rows(out, len, len * COST, &|first, out| {
        let mut columns = Vec::new();
        for (bits, out) in bits[first * len..].chunks(group).zip(out.chunks_mut(group)) {
            let lossy = to_keys(bits, ranking, out);
            let sorted = short::try_sort(out, len, &mut columns);
            for (bits, row) in bits.chunks(len).zip(out.chunks_mut(len)).take_while(|_| lossy || !sorted) {
                if !sorted {
                    quick::sort_parallel(row);
                }
                if lossy {
                    let zeros = row.partition_point(|&key| key < W::ZERO);
                    from_keys(ranking, row);
                    restore(bits, ranking, zeros, row);
                }
            }
            if !lossy {
                from_keys(ranking, out);
            }
        }
    });
}

/// Writes the keys, and says whether any of them stands for several bit patterns.
fn to_keys<W: Word>(bits: &[W], ranking: Ranking<W>, out: &mut [W]) -> bool {
    let lossy = std::sync::atomic::AtomicBool::new(false);
    split::rows(out, 1, size_of::<W>(), &|first, out| {
        let found = vectorized(
            #[inline(always)]
            move || {
                let mut found = W::ZERO;
                for (key, &bits) in out.iter_mut().zip(&bits[first..]) {
                    *key = ranking.key(bits);
                    found = found.max(W::of(ranking.loses(bits).into()));
                }
                found != W::ZERO
            },
        );
        lossy.fetch_or(found, std::sync::atomic::Ordering::Relaxed);
    });
    lossy.into_inner()
}

fn from_keys<W: Word>(ranking: Ranking<W>, keys: &mut [W]) {
    split::rows(keys, 1, size_of::<W>(), &|_, keys| {
        vectorized(
            #[inline(always)]
            move || keys.iter_mut().for_each(|key| *key = ranking.bits(*key)),
        )
    });
}

/// Puts the zeros, which start at `zeros`, and the NaNs of `bits` back into their sorted row, in their order.
fn restore<W: Word>(bits: &[W], ranking: Ranking<W>, mut zeros: usize, row: &mut [W]) {
    let mut nans = row.partition_point(|&x| !ranking.is_nan(x));
    for &x in bits {
        if x & W::MAX == W::ZERO || ranking.is_nan(x) {
            let next = if ranking.is_nan(x) { &mut nans } else { &mut zeros };
            row[*next] = x;
            *next += 1;
        }
    }
}

/// The positions that sort each row of `len` by the first of `keys`, then the second, and so on.
pub fn argsort(keys: &[Keys], len: usize, out: &mut [i64]) {
    if let [keys] = keys
        && short::try_least(*keys, len, len, out)
    {
        return;
    }
    split::rows(out, len, 2 * len * COST, &|first, out| {
        let mut ties = Vec::new();
        for (row, positions) in (first..).zip(out.chunks_mut(len)) {
            order(keys, row * len..(row + 1) * len, positions, true, &mut ties);
        }
    });
}

/// Sorts `positions` of the elements in `row`, or with `all` finds the order of the whole row.
///
/// A pass sorts by as many leading bits of a key as fit beside a position. Later passes sort the ties that it left.
fn order(
    keys: &[Keys],
    row: Range<usize>,
    positions: &mut [i64],
    mut all: bool,
    ties: &mut Vec<(Range<usize>, usize)>,
) {
    let position_bits = usize::BITS - row.len().leading_zeros();
    let mask = (1 << position_bits) - 1;
    ties.push((0..positions.len(), 0));
    while let Some((range, level)) = ties.pop() {
        let packed = &mut positions[range.clone()];
        let exact = with_keys!(keys[level], |bits, ranking| {
            pack(&bits[row.clone()], ranking, position_bits, std::mem::take(&mut all), packed)
        });
        quick::sort_parallel(packed);
        let next = level + usize::from(exact);
        let mut start = 0;
        while next < keys.len()
            && let Some(skipped) = packed[start..].windows(2).position(|pair| pair[0] ^ pair[1] <= mask)
        {
            start += skipped;
            let tied = packed[start..].iter().take_while(|&&other| other ^ packed[start] <= mask).count();
            ties.push((range.start + start..range.start + start + tied, next));
            start += tied;
        }
        vectorized(
            #[inline(always)]
            move || packed.iter_mut().for_each(|entry| *entry &= mask),
        );
    }
}

/// Joins each position with its key's leading bits into a positive integer, and says whether the keys fit whole.
fn pack<W: Word>(bits: &[W], ranking: Ranking<W>, position_bits: u32, all: bool, packed: &mut [i64]) -> bool {
    // A leading one makes each the bits of a normal double, which sort faster with AVX2.
    const LEAD: u32 = 61;
    let room = LEAD - position_bits;
    let (least, greatest) = if 8 * size_of::<W>() as u32 <= room {
        (W::MIN, W::MAX)
    } else if all {
        vectorized(
            #[inline(always)]
            move || extremes(bits.iter().map(|&bits| ranking.key(bits))),
        )
    } else {
        extremes(packed.iter().map(|&i| ranking.key(bits[i as usize])))
    };
    let (least, greatest): (i64, i64) = (least.into(), greatest.into());
    let dropped = (64 - greatest.wrapping_sub(least).leading_zeros()).saturating_sub(room);
    let high = move |bits: W| {
        ((ranking.key(bits).into().wrapping_sub(least) as u64 >> dropped) << position_bits | 1 << LEAD) as i64
    };
    if all {
        split::rows(packed, 1, 16, &|first, packed| {
            vectorized(
                #[inline(always)]
                move || {
                    for (i, (entry, &bits)) in packed.iter_mut().zip(&bits[first..]).enumerate() {
                        *entry = high(bits) | (first + i) as i64;
                    }
                },
            )
        });
    } else {
        packed.iter_mut().for_each(|entry| *entry |= high(bits[*entry as usize]));
    }
    dropped == 0
}

#[inline(always)]
pub(crate) fn extremes<W: Word>(keys: impl Iterator<Item = W>) -> (W, W) {
    let (mut least, mut greatest) = (W::MAX, W::MIN);
    for key in keys {
        (least, greatest) = (least.min(key), greatest.max(key));
    }
    (least, greatest)
}

/// The positions of the `k` greatest values in each row of `len`: descending, NaNs first, ties in order.
pub fn top_k(values: Keys, len: usize, k: usize, out: &mut [i64]) {
    let keys = match values {
        Keys::Narrow(bits, ranking) => Keys::Narrow(bits, ranking.reversed()),
        Keys::Wide(bits, ranking) => Keys::Wide(bits, ranking.reversed()),
    };
    if short::try_least(keys, len, k, out) {
        return;
    }
    let groups = (2 * k).next_multiple_of(32);
    let all = len < 2 * groups;
    split::rows(out, k, 16 * len + 4 * k * COST, &|first, out| {
        let (mut candidates, mut ties) = (Vec::new(), Vec::new());
        let mut scratch =
            vec![0i64; if all { 0 } else { groups + (len / STRETCH).max(2 * groups) + 2 * BLOCK }];
        for (row, out) in (first..).zip(out.chunks_mut(k)) {
            let row = row * len..(row + 1) * len;
            if all {
                candidates.resize(len, 0);
            } else {
                with_keys!(keys, |bits, ranking| {
                    let (minima, scratch) = bytemuck::cast_slice_mut(&mut scratch).split_at_mut(groups);
                    shortlist(&bits[row.clone()], ranking, k, minima, scratch, &mut candidates)
                });
            }
            order(&[keys], row, &mut candidates, all, &mut ties);
            out.copy_from_slice(&candidates[..k]);
        }
    });
}

/// Lists a few positions among which are those of the `k` least keys.
///
/// The keys are dealt into groups. The `k`th least of the groups' minima bounds the `k`th least key, tightly.
/// Each stretch of blocks also keeps its own minima in `scratch`, so that the search for keys within the bound
/// passes over most of a long row.
fn shortlist<W: Word>(
    bits: &[W],
    ranking: Ranking<W>,
    k: usize,
    minima: &mut [W],
    scratch: &mut [W],
    candidates: &mut Vec<i64>,
) {
    let arch = tenzr_simd::arch();
    vectorized(
        #[inline(always)]
        move || {
            let (blocks, rest) = bits.as_chunks::<BLOCK>();
            let (groups, summaries) = (minima.as_chunks_mut::<BLOCK>().0, scratch.as_chunks_mut::<BLOCK>().0);
            let stretch = (blocks.len() / groups.len()).clamp(1, STRETCH);
            groups.fill([W::MAX; BLOCK]);
            let mut group = 0;
            for (blocks, summary) in blocks.chunks(stretch).zip(summaries.iter_mut()) {
                let mut least = [W::MAX; BLOCK];
                for &bits in blocks {
                    least = lesser(least, ranking.keys(bits));
                    crate::keep_loop();
                }
                (*summary, groups[group]) = (least, lesser(least, groups[group]));
                group = if group + 1 == groups.len() { 0 } else { group + 1 };
            }
            W::sort(minima);
            candidates.clear();
            let bound = minima[k - 1];
            if bound == W::MAX {
                return candidates.extend(0..bits.len() as i64);
            }
            let mut limit = bound.plus(W::of(1));
            for (i, (blocks, &summary)) in blocks.chunks(stretch).zip(summaries.iter()).enumerate() {
                if W::below(arch, summary, limit) == 0 {
                    continue;
                }
                let mut hits = 0;
                for (j, &bits) in blocks.iter().enumerate() {
                    hits |= u128::from(W::below(arch, ranking.keys(bits), limit)) << (j * BLOCK);
                }
                while hits != 0 {
                    candidates.push((i * stretch * BLOCK) as i64 + i64::from(hits.trailing_zeros()));
                    hits &= hits - 1;
                    // Once there are `k`, a later tie with the bound cannot win.
                    limit = if candidates.len() >= k { bound } else { limit };
                }
            }
            let tail = bits.len() - rest.len()..bits.len();
            candidates.extend(tail.filter(|&i| ranking.key(bits[i]) <= bound).map(|i| i as i64));
        },
    )
}

#[inline(always)]
fn lesser<W: Word>(mut a: [W; BLOCK], b: [W; BLOCK]) -> [W; BLOCK] {
    for lane in 0..BLOCK {
        a[lane] = a[lane].min(b[lane]);
    }
    a
}
