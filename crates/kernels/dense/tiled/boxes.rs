//! The parts of the arrays that tiles cover: to ask memory for ahead of time, and to hand to an epilogue.

use std::ops::Range;

use super::axis::Axis;
use super::planes::Request;
use super::tiling::{Strip, Tiling};
use crate::nest::{Loop, Walk};
use crate::{Epilogue, Finished, View};

/// The floats in a cache line.
pub(super) const LINE: usize = 16;

/// The first offset and the loops of as much of a box as lies in the view.
fn walk(view: &View, ranges: &[Range<usize>; 4]) -> (isize, Walk) {
    let len = |axis: usize| ranges[axis].end.min(view.shape[axis]).saturating_sub(ranges[axis].start);
    let loops = (0..4).map(|axis| Loop { len: len(axis), steps: [view.strides[axis], 0, 0] });
    (view.offset(&ranges.each_ref().map(|range| range.start)), Walk::new(loops, 0))
}

impl Tiling {
    /// Hands some features of some tiles to an epilogue, in as few boxes as they make.
    pub fn report(&self, [tiles, features]: [Range<usize>; 2], epilogue: Epilogue) {
        let of_strip = |Strip { tiles, image, first: [row, col] }| {
            let [rows, cols] = [self.axes[0].span, self.axes[1].span * tiles.len()];
            [image..image + 1, features.clone(), row..row + rows, col..col + cols]
        };
        let mut boxes: Vec<_> = self.strips(tiles).map(of_strip).collect();
        for axis in [3, 2, 0] {
            boxes.dedup_by(|next, run| {
                let joins =
                    next[axis].start == run[axis].end && (0..4).all(|i| i == axis || next[i] == run[i]);
                run[axis].end = if joins { next[axis].end } else { run[axis].end };
                joins
            });
        }
        for (start, mut walk) in boxes.iter().map(|ranges| walk(&self.y, ranges)) {
            let len = walk.0.pop_if(|l| l.steps[0] == 1).map_or(1, |l| l.len);
            let pitch = walk.inner().steps[0] as usize;
            walk.stretches(0..walk.len(), |at, rows| {
                epilogue(Finished { start: (start + at[0]) as usize, rows, pitch, len })
            });
        }
    }

    /// Lists requests of `lines` lines each, from a null base, for about the part of `x`, or else of `y`, that some tiles cover.
    pub fn request(
        &self,
        (data, is_x): (*const f32, bool),
        [tiles, channels]: [Range<usize>; 2],
        lines: usize,
        requests: &mut Vec<Request>,
    ) {
        let view: &View = if is_x { &self.x } else { &self.y };
        let ends = [tiles.start, tiles.end.wrapping_sub(1)]
            .map(|tile| self.strips(tile..tiles.end.min(self.tiles)).next());
        let [Some(first), Some(last)] = ends else { return };
        let covered = |axis: &Axis, [first, last]: [usize; 2]| match is_x {
            true => {
                axis.index(first, 0).max(0) as usize
                    ..axis.index(last + axis.span - 1, axis.taps).max(0) as usize
            }
            false => first..last + axis.span,
        };
        let ([down, across], mut boxes) =
            ([0, 1].map(|i| covered(&self.axes[i], [first.first[i], last.first[i]])), Vec::new());
        let (images, [all_rows, all_cols]) =
            (first.image..last.image + 1, [2, 3].map(|axis| 0..view.shape[axis]));
        match images.len() {
            1 if first.first[0] == last.first[0] => boxes.push([images, channels, down, across]),
            1 => boxes.push([images, channels, down, all_cols]),
            _ => boxes.extend(
                [
                    (first.image..first.image + 1, down.start..all_rows.end),
                    (first.image + 1..last.image, all_rows),
                    (last.image..last.image + 1, 0..down.end),
                ]
                .map(|(images, rows)| [images, channels.clone(), rows, all_cols.clone()]),
            ),
        }
        for ranges in boxes {
            let (start, walk) = walk(view, &ranges);
            let inner = walk.inner();
            // Short runs would take more requests than there is time for.
            if inner.steps[0] == 1 && 2 * inner.len >= lines * LINE {
                walk.stretches(0..walk.len(), |at, len| {
                    let run = data.wrapping_offset(start + at[0]);
                    requests.extend(
                        (0..len)
                            .step_by(lines * LINE)
                            .map(|i| [(run.addr() / 4 + i) as isize, LINE as isize]),
                    );
                });
            }
        }
    }
}
