//! How one axis of a convolution is cut into tiles.
//!
//! A transform takes a few neighbouring taps. So a stride's phases, and the parts of a long kernel, are sets of taps
//! that each read the input as more channels. A dilation makes more images, one for each residue of the positions.

use super::transforms::{POINTS, share};
use crate::Slide;

/// The most taps that are taken without a transform, and the most of one phase that are taken with one.
const MOST_PLAIN: usize = 7;
const MOST_TRANSFORMED: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub len: usize,
    pub taps: usize,
    pub positions: usize,
    pub stride: usize,
    pub dilation: usize,
    before: isize,
    /// The sets of taps, the most taps in one, and the step between those.
    pub sets: usize,
    pub reach: usize,
    pub split: usize,
    /// The inputs and the results of a tile. With no transform, it has the taps' inputs and one result.
    pub points: usize,
    pub span: usize,
    /// The tiles of one residue.
    pub tiles: usize,
}

impl Axis {
    pub fn new([len, taps, positions]: [usize; 3], slide: Slide, transforms: bool) -> Option<Axis> {
        let Slide { stride, before, base_dilation, window_dilation: dilation } = slide;
        let split = if transforms || taps == 1 { stride } else { 1 };
        let each = taps.div_ceil(split);
        let modest = stride.max(dilation) <= 1 << 16
            && before.unsigned_abs() <= 1 << 32
            && each <= if transforms { MOST_TRANSFORMED } else { MOST_PLAIN };
        if !modest || base_dilation > 1 || stride.min(dilation) > 1 {
            return None;
        }
        // Parts of three or four taps take the fewest multiplications.
        let parts = if transforms && each >= POINTS { each.div_ceil(4) } else { 1 };
        let (sets, reach) = (split.min(taps) * parts, each.div_ceil(parts));
        let points = if transforms && reach > 1 { POINTS } else { reach };
        let (span, before) = (points + 1 - reach, before as isize);
        let tiles = positions.div_ceil(dilation).div_ceil(span);
        Some(Axis { len, taps, positions, stride, dilation, before, sets, reach, split, points, span, tiles })
    }

    pub fn first_tap(&self, set: usize) -> usize {
        let phases = self.split.min(self.taps);
        set % phases + set / phases * self.reach * self.split
    }

    pub fn taps_of(&self, set: usize) -> impl ExactSizeIterator<Item = usize> {
        (self.first_tap(set)..self.taps).step_by(self.split).take(self.reach)
    }

    /// The points that matter for a set. Infinity does not if it lacks the last tap.
    pub fn live(&self, set: usize) -> usize {
        self.points - usize::from(self.taps_of(set).len() < self.reach)
    }

    /// The inputs of a set from one tile to the next.
    pub fn advance(&self) -> usize {
        self.span * self.stride / self.split
    }

    /// The input index of a tap, which is out of range in the padding.
    pub fn index(&self, position: usize, tap: usize) -> isize {
        (position * self.stride + tap * self.dilation) as isize - self.before
    }

    /// Whether the first or the last tap meets only padding.
    pub fn has_idle_tap(&self) -> bool {
        self.index(self.positions - 1, 0) < 0 || self.index(0, self.taps - 1) >= self.len as isize
    }

    /// The first position of a tile, where those of one residue are counted together.
    pub fn first(&self, tile: usize) -> usize {
        tile / self.tiles + tile % self.tiles * self.span * self.dilation
    }

    /// How many positions of its residue there are from this one on.
    pub fn left(&self, first: usize) -> usize {
        self.positions.saturating_sub(first).div_ceil(self.dilation)
    }

    /// How much each point can add to one of so many results.
    pub fn weights(&self, results: usize) -> Vec<f32> {
        let most = |point| (0..results).map(|i| share(point, i, results).abs()).fold(0.0, f32::max);
        if self.points == 1 { vec![1.0] } else { (0..POINTS).map(most).collect() }
    }
}
