//! Writes or combines into addressed elements.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tenzr_simd::pool::{self, Disjoint};
use tenzr_simd::vectorized;

use super::{Addresses, Batch, CHUNK, COLD_BYTES, LOOKAHEAD, LongSums, prefetch};
use crate::fold::{Fold, instance};
use crate::layout::Traversal;
use crate::split;
use tenzr_simd::{Lane, Monoid};

/// Updates are combined in separate copies of the target once there are this many for each element of each copy.
const CROWDED: usize = 8;

/// Threads share the scattered elements of a target only if it is too large for the caches, between which its
/// lines would have to move.
const SHARED_BYTES: usize = 1 << 24;

const MOST_COPIES: usize = 8;

/// What a scatter writes.
#[derive(Clone, Copy)]
pub enum Updates<'a, 'b> {
    Dense(&'a [u8]),
    /// What a gather would give, each run times its entry of `scales`, without ever being stored. This is a sparse
    /// product. It only adds float32 or float64, and both sets of addresses must [pick runs](Addresses::picks_runs).
    Gathered {
        operand: &'a [u8],
        addresses: &'a Addresses<'b>,
        scales: Option<&'a [u8]>,
        /// Whether a gathered zero adds nothing, even if its scale is not finite.
        guarded: bool,
    },
}

/// Writes or combines `updates` into the addressed elements of `target`. Indices out of range are dropped, and of
/// several writes to one element the last stays.
///
/// The addresses must describe `target` as a dense array.
pub fn scatter(
    target: &mut [u8],
    width: usize,
    addresses: &Addresses,
    updates: Updates,
    combine: Option<(Monoid, Lane)>,
) {
    if addresses.size() == 0 || target.is_empty() {
        return;
    }
    let dense = Traversal::of(addresses.operand);
    assert!(addresses.operand.offset == 0 && dense.is_contiguous() && dense.len() * width == target.len());
    if let Updates::Gathered { operand, addresses: from, .. } = updates {
        assert!(from.fit(operand.len() / width) && from.picks_runs() && addresses.picks_runs());
        assert_eq!((from.count, from.inner), (addresses.count, addresses.inner));
    }
    let apply: fn(&Task, Batch) = match (updates, combine, width) {
        (Updates::Gathered { .. }, Some((Monoid::Sum, Lane::F32)), 4) => add_gathered::<f32>,
        (Updates::Gathered { .. }, Some((Monoid::Sum, Lane::F64)), 8) => add_gathered::<f64>,
        (Updates::Gathered { .. }, ..) => panic!("gathered updates only add floats"),
        (_, Some((combine, number)), _) => instance!(merge, combine, number),
        (_, None, 1) => overwrite::<u8>,
        (_, None, 2) => overwrite::<u16>,
        (_, None, 4) => overwrite::<u32>,
        (_, None, 8) => overwrite::<[u32; 2]>,
        (_, None, _) => overwrite::<[u64; 2]>,
    };
    let (outer, count, run, len) = (addresses.outer.len(), addresses.count, addresses.inner, dense.len());
    let block = |target: &Disjoint<u8>, outer, indices, owned: Range<usize>| {
        let task = Task { target, width, is_part: owned.len() < len, owned, updates };
        let row_bytes = if addresses.scattered.is_some() { width } else { run * width };
        let summed = combine.filter(|&(combine, _)| combine == Monoid::Sum);
        let Some(mut sums) = summed.and_then(|(_, number)| LongSums::new(number, row_bytes, count)) else {
            return addresses.visit(outer, indices, false, &mut |batch| apply(&task, batch));
        };
        addresses.visit(outer, indices, false, &mut |batch| {
            apply(&task, batch);
            task.set_aside(batch, &mut sums);
        });
        // SAFETY: only rows that this task owns were set aside.
        unsafe { sums.restore_shared(target) }
    };
    let (cost, threads) = (run * width + 32, pool::threads());
    let copies = (count * run / (CROWDED * len)).min(count / (8 * CHUNK)).min(MOST_COPIES);
    if let Some((combine, number)) =
        combine.filter(|&(combine, _)| combine != Monoid::Prod && outer == 1 && copies > 1)
    {
        // The number of copies depends on the shapes alone, so the sums round the same way on any machine.
        let (copies, identity) = (1 << copies.ilog2(), (instance!(identity, combine, number))());
        let mut partial = vec![Vec::<u128>::new(); copies];
        pool::for_chunks(&mut partial, 1, |copy, buffer| {
            buffer[0] = vec![identity; target.len().div_ceil(16)];
            let indices = count * copy / copies..count * (copy + 1) / copies;
            block(&Disjoint::new(cast_slice_mut(&mut buffer[0])), 0..1, indices, 0..len);
        });
        let join = instance!(join, combine, number);
        split::rows(target, width, copies * width, &|first, target| {
            partial.iter().for_each(|buffer| join(target, &cast_slice(buffer)[first * width..]))
        });
        return;
    }
    let target = Disjoint::new(target);
    if outer >= threads {
        split::ranges(outer, count * cost, &|outer| block(&target, outer, 0..count, 0..len));
    } else if split::batch(count, cost) < count
        && addresses.scattered.is_none()
        && (run * width >= 64 || len * width > SHARED_BYTES || starts_sorted(addresses))
    {
        // Every thread reads all the indices, and applies the updates to its own rows.
        let bound = |share: usize| len / run * share / threads * run;
        pool::run(threads, &|share| block(&target, 0..outer, 0..count, bound(share)..bound(share + 1)));
    } else {
        block(&target, 0..outer, 0..count, 0..len);
    }
}

/// Whether the first indices ascend, so that each thread can skip whole batches.
fn starts_sorted(addresses: &Addresses) -> bool {
    let positions = &mut [0; 64][..addresses.count.min(64)];
    addresses.locate(0, false, positions);
    positions.is_sorted()
}

/// One thread's share. No other touches the runs that it is given and that start in `owned`; it skips the rest.
struct Task<'a, 'b> {
    target: &'a Disjoint<'a, u8>,
    width: usize,
    owned: Range<usize>,
    /// Whether that leaves some of the target out.
    is_part: bool,
    updates: Updates<'a, 'b>,
}

impl Task<'_, '_> {
    fn set_aside(&self, batch: Batch, sums: &mut LongSums) {
        let first = batch.first / batch.run;
        for turn in LongSums::turns(first..first + batch.positions.len()) {
            let position = (batch.base + batch.positions[turn - first]) as usize;
            if self.owned.contains(&position) {
                let place = position * self.width;
                // SAFETY: the position starts a run of the dense target, which this task owns.
                sums.set_aside(place, unsafe { self.target.range(place, batch.run * self.width) });
            }
        }
    }

    /// Calls `update` with the number and the elements of each of the batch's runs that this task owns.
    #[inline(always)]
    fn each_run<T: Pod>(&self, batch: Batch, run: usize, update: impl Fn(usize, &mut [T])) {
        let (start, first, len) = (self.target.as_ptr().cast::<T>(), self.owned.start, self.owned.len());
        assert!(start.is_aligned() && size_of::<T>() == self.width);
        let Batch { base, positions, .. } = batch;
        let owns = move |position: isize| ((base + position) as usize).wrapping_sub(first) < len;
        // SAFETY: a position that was not dropped starts a run of the dense target, and only owned ones are asked for.
        let row = move |position: isize| unsafe {
            std::slice::from_raw_parts_mut(start.offset(base + position), run)
        };
        if !self.is_part {
            for (i, &position) in positions.iter().enumerate() {
                if owns(position) {
                    update(i, row(position));
                }
            }
            return;
        }
        // Whose turn is next cannot be predicted, so this task's are listed first, without a branch.
        let (mut mine, mut count) = ([0u16; CHUNK], 0);
        assert!(positions.len() <= CHUNK);
        for (i, &position) in positions.iter().enumerate() {
            mine[count % CHUNK] = i as u16;
            count += usize::from(owns(position));
        }
        let (mine, cold) = (&mine[..count], run > 1 && len * size_of::<T>() > COLD_BYTES / 2);
        for (turn, &i) in mine.iter().enumerate() {
            if cold && let Some(&later) = mine.get(turn + LOOKAHEAD) {
                prefetch(
                    start.wrapping_offset(base + positions[usize::from(later)]).cast(),
                    run * size_of::<T>(),
                );
            }
            update(i.into(), row(positions[usize::from(i)]));
        }
    }

    #[inline(always)]
    fn apply_dense<T: Pod>(&self, batch: Batch, merge: impl Fn(T, T) -> T + Copy) {
        let Updates::Dense(updates) = self.updates else {
            unreachable!("`scatter` pairs the routine with the updates")
        };
        let updates = &cast_slice::<u8, T>(updates)[batch.first..][..batch.positions.len() * batch.run];
        match batch.run {
            // SAFETY: there is an update for each position.
            1 => self.each_run(batch, 1, move |i, element| {
                element[0] = merge(element[0], unsafe { *updates.get_unchecked(i) })
            }),
            run => vectorized(
                #[inline(always)]
                || {
                    self.each_run(
                        batch,
                        run,
                        #[inline(always)]
                        move |i, row| merge_row(row, &updates[i * run..][..run], merge),
                    )
                },
            ),
        }
    }
}

/// Rows are often too short for the unrolled loop that the compiler would write.
#[inline(always)]
fn merge_row<T: Pod>(row: &mut [T], updates: &[T], merge: impl Fn(T, T) -> T + Copy) {
    #[inline(always)]
    fn blocks<'a, 'b, T: Pod, const N: usize>(
        row: &'a mut [T],
        updates: &'b [T],
        merge: impl Fn(T, T) -> T,
    ) -> (&'a mut [T], &'b [T]) {
        let ((blocks, rest), (updates, later)) = (row.as_chunks_mut::<N>(), updates.as_chunks::<N>());
        for (block, &updates) in blocks.iter_mut().zip(updates) {
            let mut merged = *block;
            for lane in 0..N {
                merged[lane] = merge(merged[lane], updates[lane]);
            }
            *block = merged;
            crate::keep_loop();
        }
        (rest, later)
    }
    let (row, updates) = blocks::<T, 16>(row, updates, merge);
    let (row, updates) = blocks::<T, 4>(row, updates, merge);
    blocks::<T, 1>(row, updates, merge);
}

fn overwrite<T: Pod>(task: &Task, batch: Batch) {
    task.apply_dense(batch, |_, update: T| update);
}

fn merge<F: Fold>(task: &Task, batch: Batch) {
    task.apply_dense(batch, F::merge);
}

/// Sixteen bytes of the identity.
fn identity<F: Fold>() -> u128 {
    let mut block = 0;
    cast_slice_mut(std::slice::from_mut(&mut block)).fill(F::narrow(F::IDENTITY));
    block
}

fn join<F: Fold>(target: &mut [u8], other: &[u8]) {
    let pairs = cast_slice_mut(target).iter_mut().zip(cast_slice(other));
    pairs.for_each(|(element, &other)| *element = F::merge(*element, other));
}

fn add_gathered<T: Pod + From<f32> + PartialEq + std::ops::Add<Output = T> + std::ops::Mul<Output = T>>(
    task: &Task,
    batch: Batch,
) {
    let Updates::Gathered { operand, addresses, scales, guarded } = task.updates else {
        unreachable!("`scatter` pairs the routine with the updates")
    };
    if !batch.positions.iter().any(|&position| task.owned.contains(&(position as usize))) {
        return;
    }
    let (run, count, start) = (batch.run, batch.positions.len(), batch.first / batch.run);
    let (sources, ones) = (&mut [0; CHUNK][..count], [T::from(1.0); CHUNK]);
    addresses.locate(start, true, sources);
    let operand: &[T] = cast_slice(&operand[..operand.len() - operand.len() % size_of::<T>()]);
    let (sources, scales) =
        (&*sources, &scales.map_or(&ones[..], |scales| &cast_slice(scales)[start..])[..count]);
    let zero = T::from(0.0);
    if guarded && scales.iter().fold(false, |any, &scale| any | (scale * zero != zero)) {
        return task.each_run(batch, run, move |i, row: &mut [T]| {
            let add = move |sum, x| if x == zero { sum } else { sum + scales[i] * x };
            merge_row(row, &operand[sources[i] as usize..][..run], add)
        });
    }
    if run == 1 {
        return task.each_run(batch, 1, move |i, sum: &mut [T]| {
            sum[0] = sum[0] + scales[i] * operand[sources[i] as usize]
        });
    }
    vectorized(
        #[inline(always)]
        || {
            task.each_run(
                batch,
                run,
                #[inline(always)]
                move |i, row: &mut [T]| {
                    if let Some(&later) =
                        sources.get(i + LOOKAHEAD).filter(|_| size_of_val(operand) > COLD_BYTES)
                    {
                        prefetch(operand.as_ptr().wrapping_offset(later).cast(), run * size_of::<T>());
                    }
                    let scale = scales[i];
                    merge_row(row, &operand[sources[i] as usize..][..run], move |sum, x| sum + scale * x)
                },
            )
        },
    )
}
