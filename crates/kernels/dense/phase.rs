//! Cuts one axis of a convolution into pieces that are plain loops: a window's taps and its positions.

use crate::nest::{A, B, Loop, OUT, shifted};

/// The most border pieces that an axis is cut into.
const MOST_BORDERS: usize = 8;

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    pub stride: usize,
    /// The padding before the first element. A negative amount trims.
    pub before: i64,
    pub base_dilation: usize,
    pub window_dilation: usize,
}

/// Positions along one axis whose windows meet real elements with the same taps. It counts in indices.
#[derive(Clone, Copy)]
pub(crate) struct Phase {
    /// The first indices in the input, the kernel and the output.
    pub first: [isize; 3],
    /// The positions, the taps, and the neighbouring phases that read the same inputs with other taps.
    pub loops: [Loop; 3],
    /// Whether an earlier phase has begun the same results.
    pub adds: bool,
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Slide {
    /// Splits an axis so that no product is spent on a dilation hole.
    pub(crate) fn phases(self, taps: usize, positions: usize) -> Vec<Phase> {
        let Slide { stride, before, base_dilation: holes, window_dilation: spacing } = self;
        let (period, tap_period) = (holes / gcd(stride, holes), holes / gcd(spacing, holes));
        let every = |len, steps: [usize; 3]| Loop {
            len,
            steps: steps.map(|step| if len > 1 { step as isize } else { 0 }),
        };
        let phase = |position: usize| {
            let place =
                |tap| position as i128 * stride as i128 + tap as i128 * spacing as i128 - before as i128;
            let tap = (0..tap_period.min(taps)).find(|&tap| place(tap) % holes as i128 == 0);
            let input = tap.map_or(0, |tap| place(tap) / holes as i128);
            let taps = tap.map_or(0, |tap| (taps - tap).div_ceil(tap_period));
            let loops = [
                every((positions - position).div_ceil(period), [stride / gcd(stride, holes), 0, period]),
                every(taps, [spacing / gcd(spacing, holes), tap_period, 0]),
                every(1, [0; 3]),
            ];
            Phase {
                first: [input as isize, tap.unwrap_or(0) as isize, position as isize],
                loops,
                adds: false,
            }
        };
        (0..period.min(positions)).map(phase).collect()
    }
}

impl Phase {
    /// Splits it into pieces that stay within an input of `len` elements: the middle of its longer loop, and
    /// then each turn that is near an end.
    pub fn clip(self, len: usize) -> Option<Vec<Phase>> {
        if self.loops[1].len == 0 {
            return Some(vec![self]);
        }
        let long = usize::from(self.loops[1].len > self.loops[0].len);
        let (outer, inner) = (self.loops[long], self.loops[1 - long]);
        // The turns of a loop from `first` that leave `room` before the input's end.
        let within = |first: isize, l: Loop, room: isize| {
            let turns =
                |distance: isize| (distance.max(0) as usize).div_ceil(l.steps[A].max(1) as usize).min(l.len);
            Some(turns(-first)..turns(len as isize - room - first)).filter(|turns| !turns.is_empty())
        };
        let middle = within(self.first[A], outer, (inner.len as isize - 1) * inner.steps[A])?;
        if outer.len - middle.len() > MOST_BORDERS {
            return None;
        }
        let borders = (0..middle.start).chain(middle.end..outer.len).map(|turn| turn..turn + 1);
        let piece = |turns: std::ops::Range<usize>| {
            let first = shifted(self.first, outer.steps, turns.start);
            let (kept, mut loops) = (within(first[A], inner, 0)?, self.loops);
            (loops[long].len, loops[1 - long].len) = (turns.len(), kept.len());
            Some(Phase {
                first: shifted(first, inner.steps, kept.start),
                loops,
                adds: long == 1 && turns != middle,
            })
        };
        std::iter::once(middle.clone()).chain(borders).map(piece).collect()
    }
}

/// Makes one phase of each run that reads the same inputs, so that a long stride gives a product columns to
/// work on, and not many thin products.
pub(crate) fn join(phases: &[Phase]) -> Vec<Phase> {
    let mut joined = phases.to_vec();
    joined.dedup_by(|next, run| {
        let Loop { len, mut steps } = run.loops[2];
        if len == 1 {
            steps = [0, next.first[B] - run.first[B], next.first[OUT] - run.first[OUT]];
        }
        let joins = next.loops[..2] == run.loops[..2] && next.first == shifted(run.first, steps, len);
        if joins {
            run.loops[2] = Loop { len: len + 1, steps };
        }
        joins
    });
    joined
}

/// The first index and the number of input elements that the phases of an axis read.
pub(crate) fn span(phases: &[Phase]) -> (isize, usize) {
    let reading = phases.iter().filter(|phase| phase.loops[1].len > 0);
    let last =
        |phase: &Phase| phase.loops.iter().fold(phase.first, |at, l| shifted(at, l.steps, l.len - 1))[A];
    let first = reading.clone().map(|phase| phase.first[A]).min().unwrap_or(0);
    (first, reading.map(last).max().map_or(0, |last| last.abs_diff(first) + 1))
}
