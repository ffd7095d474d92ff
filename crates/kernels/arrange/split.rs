//! Divides work among the pool's threads.
//!
//! A cost is the number of bytes that could be copied in the same time.

use std::ops::Range;

use tenzr_simd::pool;

/// Work that costs less than four of these stays on one thread, and so in its cache.
const TASK_COST: usize = 1 << 17;

/// A task has at most so many of those, since a run stops only between two.
const LONGEST: usize = 1 << 11;

/// How many of `count` items, of `cost` each, make one task.
pub fn batch(count: usize, cost: usize) -> usize {
    let affordable = count.saturating_mul(cost) / TASK_COST;
    if affordable < 4 {
        count.max(1)
    } else {
        count.div_ceil(affordable.min(8 * pool::threads()).max(affordable / LONGEST))
    }
}

/// Calls `task` on ranges that together cover `0..count`.
pub fn ranges(count: usize, cost: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    match batch(count, cost) {
        _ if count == 0 => {}
        step if step >= count => task(0..count),
        step => pool::run(count.div_ceil(step), &|i| task(i * step..count.min((i + 1) * step))),
    }
}

/// Calls `task` on blocks of whole rows of `out`, with the number of each block's first row.
pub fn rows<T: Send>(out: &mut [T], row: usize, cost: usize, task: &(dyn Fn(usize, &mut [T]) + Sync)) {
    if !out.is_empty() {
        let step = batch(out.len() / row, cost);
        pool::for_chunks(out, step * row, |i, block| task(i * step, block));
    }
}
