//! Blocks of the kernel, or of its gradient, with a panel of features side by side.

use super::axis::Axis;
use super::boxes::LINE;
use super::kernels::CHUNK;
use super::tiling::{Tiling, copy};
use crate::copy::Side;
use crate::nest::{Loop, Walk};

/// Some taps of one feature: their first offsets in the kernel and in a block, and their loop.
type Stretch = ([isize; 2], Side);

/// The layout of blocks of a chunk of channels. They keep the kernel's own order, so that copies have long runs.
pub(super) struct Filters {
    pub chunk: usize,
    /// The floats in a block, the offset of its first tap, and the steps of rows, columns and channels.
    pub len: usize,
    pub origin: usize,
    pub steps: [isize; 3],
    /// For each chunk.
    stretches: Vec<Vec<Stretch>>,
    /// For each chunk, the points along each axis that matter.
    pub live: Vec<[usize; 2]>,
    feature_step: isize,
    panel: usize,
    /// Whether some set has fewer taps than a block has room for.
    has_gaps: bool,
}

impl Filters {
    pub fn new(tiling: &Tiling, chunk: usize) -> Filters {
        let (w, [rows, cols], panel) = (&tiling.w, &tiling.axes, tiling.routines.panel);
        let lens = [rows.reach, cols.reach, chunk];
        let strides = [w.strides[2] * rows.split as isize, w.strides[3] * cols.split as isize, w.strides[1]];
        let mut order = [0, 1, 2];
        order.sort_by_key(|&i| strides[i].unsigned_abs());
        let (mut len, mut origin, mut steps) = (panel, 0, [0; 3]);
        for i in order {
            steps[i] = if strides[i] < 0 { -(len as isize) } else { len as isize };
            origin += if strides[i] < 0 { (lens[i] - 1) * len } else { 0 };
            len *= lens[i];
        }
        let of_chunk = |first: usize| {
            let (end, each, mut stretches) = (tiling.channels.min(first + chunk), w.shape[1], Vec::new());
            for set in first / each..end.div_ceil(each) {
                let (low, high) = (first.max(set * each), end.min((set + 1) * each));
                let (down, across) = (set / cols.sets, set % cols.sets);
                let (row, col) = (rows.first_tap(down), cols.first_tap(across));
                let counts = [rows.taps_of(down).len(), cols.taps_of(across).len(), high - low];
                let mut start = [
                    w.start
                        + row as isize * w.strides[2]
                        + col as isize * w.strides[3]
                        + (low - set * each) as isize * strides[2],
                    origin as isize + (low - first) as isize * steps[2],
                ];
                let forwards = [0, 1, 2].map(|i| {
                    if strides[i] < 0 {
                        let turns = counts[i] as isize - 1;
                        start = [start[0] + turns * strides[i], start[1] + turns * steps[i]];
                    }
                    Loop { len: counts[i], steps: [strides[i].abs(), steps[i].abs(), 0] }
                });
                let walk = Walk::new(forwards.into_iter(), 0);
                let [from, to, _] = walk.inner().steps;
                walk.stretches(0..walk.len(), |at, len| {
                    stretches.push(([start[0] + at[0], start[1] + at[1]], Side { len, from, to }))
                });
            }
            stretches
        };
        let live = |first: usize| {
            let sets = first / w.shape[1]..tiling.channels.min(first + chunk).div_ceil(w.shape[1]);
            let of_set = |set: usize| [rows.live(set / cols.sets), cols.live(set % cols.sets)];
            sets.map(of_set).fold([0; 2], |most, own| [most[0].max(own[0]), most[1].max(own[1])])
        };
        Filters {
            live: (0..tiling.channels).step_by(chunk).map(live).collect(),
            chunk,
            len,
            origin,
            steps,
            stretches: (0..tiling.channels).step_by(chunk).map(of_chunk).collect(),
            feature_step: w.strides[0],
            panel,
            has_gaps: tiling.axes.iter().any(|axis| axis.reach * axis.sets != axis.taps),
        }
    }

    /// The share of the points that matter, if sets fill whole chunks.
    pub fn live_share(tiling: &Tiling) -> f32 {
        let share = |axis: &Axis| {
            (0..axis.sets).map(|set| axis.live(set)).sum::<usize>() as f32 / (axis.sets * axis.points) as f32
        };
        if tiling.w.shape[1] >= CHUNK { tiling.axes.iter().map(share).product() } else { 1.0 }
    }

    /// About how many cycles a copy of all blocks takes. The taps of one set among several go singly, unless the
    /// features lie side by side.
    pub fn copying(tiling: &Tiling) -> f32 {
        let w = &tiling.w;
        w.size() as f32 * if tiling.channels > w.shape[1] && w.strides[0] != 1 { 2.5 } else { 0.3 }
    }

    pub fn chunks(&self) -> usize {
        self.stretches.len()
    }

    /// The offset in the kernel from which [`Filters::requests`] count for a block.
    pub fn place(&self, chunk: usize, feature: usize) -> isize {
        self.stretches[chunk].first().map_or(0, |stretch| stretch.0[0]) + feature as isize * self.feature_step
    }

    /// The offsets and steps of requests, of `turns` lines each, that cover what the first block reads.
    pub fn requests(&self, turns: usize) -> Vec<[isize; 2]> {
        let (mut requests, wide) = (Vec::new(), self.panel.max(LINE));
        for &([first, _], side) in &self.stretches[0] {
            let mut sides = [(side.len, side.from), (self.panel, self.feature_step)];
            sides.sort_by_key(|side| side.1.unsigned_abs());
            let each = (wide / sides[0].1.unsigned_abs().max(1)).max(1);
            sides[0] = (sides[0].0.div_ceil(each), sides[0].1 * each as isize);
            // Requests follow the side that they divide with less waste.
            sides.sort_by_key(|side| 8 * side.0.next_multiple_of(turns) / side.0);
            let [(len, step), (runs, spacing)] = sides;
            for run in (0..runs as isize).map(|run| first - self.place(0, 0) + run * spacing) {
                requests.extend((0..len as isize).step_by(turns).map(|i| [run + i * step, step]));
            }
        }
        requests
    }

    /// Copies `count` features from `first` on into a block, whose other taps become zeros.
    ///
    /// # Safety
    /// `w` must hold the kernel's view, and `block` must have room.
    pub unsafe fn load(&self, w: *const f32, chunk: usize, [first, count]: [usize; 2], block: *mut f32) {
        let features = Side { len: count, from: self.feature_step, to: 1 };
        // SAFETY: as for the caller.
        unsafe {
            if self.has_gaps || count < self.panel {
                block.write_bytes(0, self.len);
            }
            for &([from, to], side) in &self.stretches[chunk] {
                copy(w.offset(from + first as isize * self.feature_step), block.offset(to), [side, features]);
            }
        }
    }

    /// Copies a block back.
    ///
    /// # Safety
    /// As for [`Filters::load`], and no other thread may use these taps.
    pub unsafe fn store(&self, block: *const f32, chunk: usize, [first, count]: [usize; 2], w: *mut f32) {
        let features = Side { len: count, from: 1, to: self.feature_step };
        for &([to, from], side) in &self.stretches[chunk] {
            let (side, to) =
                (Side { from: side.to, to: side.from, ..side }, to + first as isize * self.feature_step);
            // SAFETY: as for the caller.
            unsafe { copy(block.offset(from), w.offset(to), [side, features]) }
        }
    }
}
