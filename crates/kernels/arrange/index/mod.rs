//! Gathers and scatters.
//!
//! A gather's result, and a scatter's updates, are dense `[outer, count, inner]`: the operand's axes that are not
//! indexed, with the `count` indices between them.

mod gather;
mod long_sums;
mod scatter;

use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

pub use gather::gather;
pub use long_sums::LongSums;
pub use scatter::{Updates, scatter};
use smallvec::SmallVec;
use tenzr_simd::vectorized;

use crate::key::Word;
use crate::layout::{Layout, Traversal, View};
use crate::sort::extremes;

/// Indices become positions this many at a time.
const CHUNK: usize = 512;

/// So few indices do not repay a batch of their own.
const FEW: usize = 32;

/// Runs of one repeated index that are no longer than this cost more to loop over than to fill.
const SHORT: usize = 8;

/// The position of a dropped update. It stays negative whatever offsets are added.
const DROPPED: isize = isize::MIN / 4;

/// An array of int32 or int64 indices.
#[derive(Clone, Copy)]
pub struct Indices<'a> {
    pub values: View<'a>,
    pub axis: usize,
    /// Whether negative ones count from the end.
    pub wrap: bool,
    /// Whether a scatter clamps them too, rather than dropping those out of range.
    pub clamp: bool,
}

/// Indices, and the axis that they address.
struct Index<'a> {
    values: View<'a>,
    walk: Traversal,
    len: i64,
    stride: isize,
    /// What is added to a negative index.
    wrap: i64,
    clamp: bool,
}

impl Index<'_> {
    #[inline(always)]
    fn elements<T: bytemuck::Pod>(&self) -> &[T] {
        let bytes = self.values.bytes;
        bytemuck::cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<T>()])
    }

    /// The usual case in one short pass: the only index array, contiguous. Says whether all were in range as they are.
    #[inline(always)]
    fn try_alone<T: bytemuck::Pod + Into<i64>>(
        &self,
        start: usize,
        offset: isize,
        positions: &mut [isize],
    ) -> bool {
        let (values, stride) = (&self.elements::<T>()[self.values.layout.offset + start..], self.stride);
        let mut greatest = 0;
        for (position, &value) in positions.iter_mut().zip(values) {
            let value: i64 = value.into();
            *position = (value as isize).wrapping_mul(stride).wrapping_add(offset);
            greatest = greatest.max(value as u64);
        }
        greatest < self.len as u64 && values.len() >= positions.len()
    }

    /// Adds the steps for the indices from `start` on.
    #[inline(always)]
    fn advance<T: bytemuck::Pod + Into<i64>>(&self, start: usize, clamp: bool, positions: &mut [isize]) {
        let values = self.elements::<T>();
        let (len, stride, wrap, first) =
            (self.len, self.stride, self.wrap, self.values.layout.offset as isize);
        let step = move |value: T| {
            let value: i64 = value.into();
            let value = value + ((value >> 63) & wrap);
            let inside = value.min(len - 1).max(0);
            if clamp | (inside == value) { inside as isize * stride } else { DROPPED }
        };
        let add = |position: &mut isize, step: isize| *position = (*position + step).max(DROPPED);
        match self.walk.spacing() {
            0 if let Some((run @ 1..=SHORT, spacing)) = self.walk.plane()
                && positions.len() <= CHUNK =>
            {
                // Each run is one store of a fixed width, whose excess the next run overwrites.
                let (mut steps, skipped) = ([0; CHUNK + 2 * SHORT], start % run);
                let mut at = first + (start / run) as isize * spacing;
                let mut done = 0;
                while done < skipped + positions.len() {
                    steps[done..done + SHORT].fill(step(values[at as usize]));
                    (done, at) = (done + run, at + spacing);
                }
                positions.iter_mut().zip(&steps[skipped..]).for_each(|(position, &step)| add(position, step));
            }
            0 => self.walk.runs(
                start,
                positions,
                #[inline(always)]
                |at, run| {
                    let step = step(values[(first + at) as usize]);
                    let (blocks, rest) = run.as_chunks_mut::<8>();
                    for block in blocks {
                        block.iter_mut().for_each(|position| add(position, step));
                        crate::keep_loop();
                    }
                    for position in rest {
                        add(position, step);
                        crate::keep_loop();
                    }
                },
            ),
            1 => self.walk.runs(
                start,
                positions,
                #[inline(always)]
                |at, run| {
                    let values = &values[(first + at) as usize..][..run.len()];
                    for (position, &value) in run.iter_mut().zip(values) {
                        add(position, step(value));
                    }
                },
            ),
            spacing => self.walk.runs(start, positions, |at, run| {
                for (i, position) in (0..).zip(run) {
                    add(position, step(values[(first + at + i * spacing) as usize]));
                }
            }),
        }
    }
}

/// Which elements of an operand some index arrays address.
pub struct Addresses<'a> {
    operand: Layout<'a>,
    outer: Traversal,
    indices: SmallVec<[Index<'a>; 2]>,
    count: usize,
    /// How many elements each index picks.
    inner: usize,
    /// Their positions relative to the first, unless they are contiguous.
    scattered: Option<Vec<isize>>,
}

/// Some addressed elements: the `run` at `base` plus each position, which pair with consecutive dense elements from
/// `first` on.
#[derive(Clone, Copy)]
struct Batch<'a> {
    base: isize,
    positions: &'a [isize],
    run: usize,
    first: usize,
}

impl<'a> Addresses<'a> {
    /// The index arrays share a shape, and their axes ascend. The first `at` other axes are the outer ones.
    pub fn new(operand: Layout<'a>, at: usize, indices: &[Indices<'a>]) -> Self {
        assert!(
            indices.is_sorted_by(|a, b| a.axis < b.axis && a.values.layout.shape == b.values.layout.shape)
        );
        let others = (0..operand.shape.len()).filter(|&axis| indices.iter().all(|index| index.axis != axis));
        let others: SmallVec<[_; 4]> =
            others.map(|axis| (operand.shape[axis], operand.strides[axis])).collect();
        let (outer, inner) =
            (Traversal::new(others[..at].iter().copied()), Traversal::new(others[at..].iter().copied()));
        let index = |&Indices { values, axis, wrap, clamp }: &Indices<'a>| {
            let len = operand.shape[axis] as i64;
            Index {
                values,
                walk: Traversal::of(values.layout),
                len,
                stride: operand.strides[axis],
                wrap: len * i64::from(wrap),
                clamp,
            }
        };
        let indices: SmallVec<[Index; 2]> = indices.iter().map(index).collect();
        let scattered =
            (!inner.is_contiguous()).then(|| (0..inner.len()).map(|i| inner.position(i)).collect());
        Addresses { operand, outer, count: indices[0].walk.len(), indices, inner: inner.len(), scattered }
    }

    /// The number of elements that are addressed, repeats included.
    fn size(&self) -> usize {
        self.outer.len() * self.count * self.inner
    }

    /// Whether each index picks one contiguous run of elements.
    pub fn picks_runs(&self) -> bool {
        self.outer.len() == 1 && self.scattered.is_none()
    }

    /// Whether every clamped index addresses an element of a buffer of `len`.
    fn fit(&self, len: usize) -> bool {
        self.operand.fits(len) && !self.operand.shape.contains(&0)
    }

    /// The positions for the indices from `start` on. Indices out of range are clamped, or else dropped.
    fn locate(&self, start: usize, clamp: bool, positions: &mut [isize]) {
        vectorized(
            #[inline(always)]
            move || {
                let offset = self.operand.offset as isize;
                let done = match &self.indices[..] {
                    [index] if !index.walk.is_contiguous() => false,
                    [index] if index.values.width == 4 => index.try_alone::<i32>(start, offset, positions),
                    [index] => index.try_alone::<i64>(start, offset, positions),
                    _ => false,
                };
                if done {
                    return;
                }
                positions.fill(offset);
                for index in &self.indices {
                    match index.values.width {
                        4 => index.advance::<i32>(start, clamp | index.clamp, positions),
                        _ => index.advance::<i64>(start, clamp | index.clamp, positions),
                    }
                }
            },
        )
    }

    /// Visits a block of outer positions and indices. For each outer position the indices come in order.
    fn visit(&self, outer: Range<usize>, indices: Range<usize>, clamp: bool, each: &mut dyn FnMut(Batch)) {
        if let (Some(spacing), None) = (self.outer.line(), &self.scattered)
            && indices.len() == self.count
            && (1..=FEW).contains(&self.count)
            && outer.len() >= FEW
        {
            // A batch takes the few indices of several outer positions, which lie alike from each first one.
            let (mut positions, rows) = ([0; CHUNK], (CHUNK / self.count).min(outer.len()));
            self.locate(0, clamp, &mut positions[..self.count]);
            (self.count..rows * self.count).for_each(|i| positions[i] = positions[i - self.count] + spacing);
            for o in outer.clone().step_by(rows) {
                let (positions, first) =
                    (&positions[..rows.min(outer.end - o) * self.count], o * self.count * self.inner);
                each(Batch { base: o as isize * spacing, positions, run: self.inner, first });
            }
            return;
        }
        let mut buffer = SmallVec::<[isize; 32]>::from_elem(0, CHUNK.min(indices.len()));
        let band = (CHUNK * 16 / (indices.len() * self.inner).max(1)).max(8);
        for first_outer in outer.clone().step_by(band) {
            for start in indices.clone().step_by(CHUNK) {
                let positions = &mut buffer[..CHUNK.min(indices.end - start)];
                self.locate(start, clamp, positions);
                for o in first_outer..outer.end.min(first_outer + band) {
                    let (base, first) = (self.outer.position(o), (o * self.count + start) * self.inner);
                    let Some(inner) = &self.scattered else {
                        each(Batch { base, positions, run: self.inner, first });
                        continue;
                    };
                    for (first, position) in (first..).step_by(self.inner).zip(&*positions) {
                        each(Batch { base: base + position, positions: inner, run: 1, first });
                    }
                }
            }
        }
    }
}

/// An array of more bytes than this is unlikely to be in a near cache.
const COLD_BYTES: usize = 1 << 20;

/// How many rows ahead of the one in hand to ask for.
const LOOKAHEAD: usize = 8;

/// Starts to load the first lines of a row that will be needed soon. The address need not be valid.
#[inline(always)]
fn prefetch(row: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..bytes.min(1024) / 64 + 1 {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch reads nothing and cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(row.wrapping_add(64 * line).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (row, bytes);
}

/// The least and the greatest of some int32 or int64 values.
pub fn index_range(bytes: &[u8], width: usize) -> (i64, i64) {
    #[inline(always)]
    fn of<W: Word>(bytes: &[u8]) -> (i64, i64) {
        let (least, greatest) = extremes(bytemuck::cast_slice::<u8, W>(bytes).iter().copied());
        (least.into(), greatest.into())
    }
    let (least, greatest) = (AtomicI64::new(i64::MAX), AtomicI64::new(i64::MIN));
    crate::split::ranges(bytes.len() / width, width, &|range| {
        let bytes = &bytes[range.start * width..range.end * width];
        let found = vectorized(
            #[inline(always)]
            || if width == 4 { of::<i32>(bytes) } else { of::<i64>(bytes) },
        );
        least.fetch_min(found.0, Relaxed);
        greatest.fetch_max(found.1, Relaxed);
    });
    (least.into_inner(), greatest.into_inner())
}
