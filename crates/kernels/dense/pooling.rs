//! Sums, maxima and minima over sliding windows of floats.
//!
//! The array is seen as lines. For each line of the result, the lines that its windows cover are first folded
//! into one, between borders that hold the identity. The windows then slide along that.

use tenzr_simd::pool::{self, Disjoint};

use crate::copy::evens;
use crate::kernels::{Kernels, kernels};
use crate::vector::{Isa, Real, Source};
use crate::{Lane, Monoid, Slide, View};

/// About how many elements of a line are folded at a time.
const PIECE: usize = 2048;

/// About how many elements a task reads.
const TASK: usize = 1 << 15;

/// A sum of more taps is taken in halves, since a running sum loses digits as it outgrows its terms.
const RUNNING_TAPS: usize = 256;

/// `out[r * pitch + i]` becomes the fold of `from[tap + r * spacing + i * step]` over all taps.
#[derive(Clone, Copy)]
pub(crate) struct Folding<'a, T> {
    fold: Monoid,
    identity: T,
    from: &'a [T],
    taps: &'a [usize],
    spacing: usize,
    step: usize,
    len: usize,
    pitch: usize,
}

/// Folds `N` neighbouring vectors, of which the last uses only `last` lanes.
#[inline(always)]
unsafe fn fold_vectors<S: Isa, T: Real, const N: usize>(
    simd: S,
    folding: &Folding<T>,
    (from, out): (*const T, *mut T),
    last: Option<usize>,
) {
    let &Folding { fold, identity, taps, step, .. } = folding;
    let (lanes, used) = (T::lanes::<S>(), |v: usize| if v == N - 1 { last } else { None });
    let mut totals = [identity.splat(simd); N];
    // SAFETY: as for the caller.
    unsafe {
        for (index, &tap) in taps.iter().enumerate() {
            let mut values = totals;
            for v in 0..N {
                let (from, count) = (from.add(tap + v * lanes * step), used(v).unwrap_or(lanes));
                match step {
                    1 => values[v] = <T as Source>::load(simd, from, used(v)),
                    2 => values[v] = evens(simd, from, count),
                    _ => {
                        let mut gathered = [values[v]];
                        (0..count)
                            .for_each(|j| bytemuck::cast_slice_mut(&mut gathered)[j] = *from.add(j * step));
                        values[v] = gathered[0];
                    }
                }
            }
            for v in 0..N {
                totals[v] = match fold {
                    Monoid::Sum => T::plus(simd, totals[v], values[v]),
                    _ if index == 0 => values[v],
                    Monoid::Max => T::extreme(simd, totals[v], values[v], true),
                    _ => T::extreme(simd, totals[v], values[v], false),
                };
            }
        }
        for v in 0..N {
            T::store(simd, out.add(v * lanes), used(v), false, totals[v]);
        }
    }
}

/// # Safety
/// The CPU must have `S`.
pub(crate) unsafe fn fold<S: Isa, T: Real>(folding: &Folding<T>, out: &mut [T]) {
    #[inline(always)]
    unsafe fn rows<S: Isa, T: Real>(simd: S, folding: Folding<T>, out: &mut [T]) {
        let (Folding { from, spacing, step, len, pitch, .. }, lanes) = (folding, T::lanes::<S>());
        for (repeat, out) in out.chunks_mut(pitch).enumerate() {
            let (from, out, mut i) = (from.as_ptr().wrapping_add(repeat * spacing), out.as_mut_ptr(), 0);
            // SAFETY: as for the caller.
            unsafe {
                while step <= 2 && len - i > 3 * lanes {
                    let count = (len - i).min(4 * lanes);
                    fold_vectors::<S, T, 4>(
                        simd,
                        &folding,
                        (from.wrapping_add(i * step), out.add(i)),
                        Some(count - 3 * lanes),
                    );
                    i += count;
                }
                while i < len {
                    fold_vectors::<S, T, 1>(
                        simd,
                        &folding,
                        (from.wrapping_add(i * step), out.add(i)),
                        Some((len - i).min(lanes)),
                    );
                    i += lanes;
                }
            }
        }
    }

    let count = out.len().div_ceil(folding.pitch);
    let last = (count - 1) * folding.spacing + (folding.len - 1) * folding.step;
    assert!((count - 1) * folding.pitch + folding.len == out.len());
    assert!(folding.taps.iter().all(|tap| tap + last < folding.from.len()));
    // SAFETY: the caller vouches for the instructions, and the last element of each tap was just checked.
    unsafe {
        let simd = S::assume();
        simd.enabled(
            #[inline(always)]
            // The commonest cases are spelled out, so that their loops have no branches.
            || match (folding.fold, folding.step) {
                (fold @ Monoid::Max, step @ 1) => rows(simd, Folding { fold, step, ..*folding }, out),
                (fold @ Monoid::Max, step @ 2) => rows(simd, Folding { fold, step, ..*folding }, out),
                (fold @ Monoid::Sum, step @ 1) => rows(simd, Folding { fold, step, ..*folding }, out),
                _ => rows(simd, *folding, out),
            },
        );
    }
}

fn fold_in_halves<T: Real>(kernels: &Kernels<T>, folding: Folding<T>, out: &mut [T]) {
    if folding.fold != Monoid::Sum || folding.taps.len() <= RUNNING_TAPS {
        // SAFETY: the kernels are those of this CPU.
        return unsafe { (kernels.fold)(&folding, out) };
    }
    let (len, (early, late)) = (out.len(), folding.taps.split_at(folding.taps.len() / 2));
    let mut halves = vec![folding.identity; 2 * len];
    for (taps, half) in [early, late].into_iter().zip(halves.chunks_exact_mut(len)) {
        fold_in_halves(kernels, Folding { taps, ..folding }, half);
    }
    fold_in_halves(
        kernels,
        Folding { from: &halves, taps: &[0, len], spacing: folding.pitch, step: 1, ..folding },
        out,
    );
}

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    /// The elements between neighbours in the input.
    step: usize,
    taps: usize,
    positions: usize,
    slide: Slide,
}

impl Axis {
    /// The input index of a tap, which is out of range in the padding.
    fn index(&self, position: usize, tap: usize) -> isize {
        (position * self.slide.stride + tap * self.slide.window_dilation) as isize
            - self.slide.before as isize
    }

    /// How many positions from this one on have the same taps in range.
    fn alike(&self, position: usize) -> usize {
        let room = self.len as isize - 1 - self.index(position, self.taps - 1);
        match self.index(position, 0) >= 0 && room >= 0 {
            true => (room as usize / self.slide.stride + 1).min(self.positions - position),
            false => 1,
        }
    }

    fn is_plain(&self) -> bool {
        (self.taps, self.positions, self.slide.stride, self.slide.before) == (1, self.len, 1, 0)
    }
}

/// Planned windows over a dense array.
pub struct Pooling {
    element: Lane,
    fold: Monoid,
    outer: Vec<Axis>,
    /// The axis that lines run along. Its step is the number of elements at each position.
    line: Axis,
}

impl Pooling {
    /// `shapes` are those of the input, the window and the result. Only float32 and float64 are taken, with
    /// no empty axes and no dilation of the input, and no products.
    pub fn new(
        element: Lane,
        fold: Monoid,
        [input, size, output]: [&[usize]; 3],
        slides: &[Slide],
    ) -> Option<Pooling> {
        let steps = View::dense(input).strides;
        let axis = |i: usize| Axis {
            len: input[i],
            step: steps[i] as usize,
            taps: size[i],
            positions: output[i],
            slide: slides[i],
        };
        let mut outer: Vec<Axis> = (0..input.len()).map(axis).collect();
        let mut line = outer.pop()?;
        while line.is_plain()
            && line.len * line.step <= PIECE
            && let Some(next) = outer.pop()
        {
            line = next;
        }
        let fits = |axis: &Axis| axis.slide.base_dilation == 1 && axis.len > 0 && axis.positions > 0;
        // A window that reaches far past the line would need as long a border.
        let reach = (line.taps - 1).saturating_mul(line.slide.window_dilation);
        let taken = matches!(element, Lane::F32 | Lane::F64) && outer.iter().chain([&line]).all(fits);
        (taken && fold != Monoid::Prod && reach <= 2 * line.len + PIECE).then_some(Pooling {
            element,
            fold,
            outer,
            line,
        })
    }

    pub fn run(&self, input: &[u8], out: &mut [u8]) {
        let identity = match self.fold {
            Monoid::Sum => 0.0,
            Monoid::Max => f32::NEG_INFINITY,
            _ => f32::INFINITY,
        };
        match self.element {
            Lane::F64 => self.run_as(&kernels().1, identity.into(), input, out),
            _ => self.run_as(&kernels().0, identity, input, out),
        }
    }

    /// The offsets of the input lines that the windows of a result's line cover.
    fn covered(&self, mut line: usize, offsets: &mut Vec<usize>) {
        offsets.clear();
        offsets.push(0);
        for axis in self.outer.iter().rev() {
            let (position, known) = (line % axis.positions, offsets.len());
            for index in
                (0..axis.taps).map(|tap| axis.index(position, tap) as usize).filter(|&i| i < axis.len)
            {
                (0..known).for_each(|i| offsets.push(offsets[i] + index * axis.step));
            }
            offsets.drain(..known);
            line /= axis.positions;
        }
    }

    fn run_as<T: Real>(&self, kernels: &Kernels<T>, identity: T, input: &[u8], out: &mut [u8]) {
        let (input, out): (&[T], &mut [T]) = (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(out));
        let Axis { len, step: width, positions, slide: Slide { stride, window_dilation, .. }, .. } =
            self.line;
        let taps: Vec<usize> = (0..self.line.taps).map(|tap| tap * window_dilation * width).collect();
        let piece =
            (PIECE / (width * stride)).max(self.line.taps * window_dilation / stride).clamp(1, positions);
        let (per_line, lines) = (positions.div_ceil(piece), out.len() / (positions * width));
        let reads = piece
            * width
            * (self.line.taps + stride * self.outer.iter().map(|axis| axis.taps).product::<usize>());
        let (share, out) = (TASK.div_ceil(reads + 200), Disjoint::new(out));
        // Short lines go several at a time, which spares the second fold from waiting for the first one's stores.
        let down = self.outer.last().filter(|_| per_line == 1 && (stride == 1 || width == 1));
        pool::run((lines * per_line).div_ceil(share), &|task| {
            let (mut covered, mut folded) = (Vec::new(), Vec::new());
            let (mut index, end) = (task * share, (lines * per_line).min((task + 1) * share));
            while index < end {
                let (line, first) = (index / per_line, index % per_line * piece);
                let count = piece.min(positions - first);
                let read =
                    self.line.index(first, 0)..self.line.index(first + count - 1, self.line.taps - 1) + 1;
                let [low, high] = [read.start, read.end].map(|index| index.clamp(0, len as isize));
                let before = (low - read.start).clamp(0, read.len() as isize) as usize * width;
                let kept = before..before + (high - low) as usize * width;
                let (pitch, results) = (read.len() * width, count * width);
                let rows = down.map_or(1, |axis| axis.alike(line % axis.positions));
                let rows = rows.min(end - index).min(PIECE.div_ceil(pitch));
                folded.resize(rows * pitch, identity);
                for row in folded.chunks_exact_mut(pitch).filter(|_| kept.len() < pitch) {
                    row[..kept.start].fill(identity);
                    row[kept.end..].fill(identity);
                }
                self.covered(line, &mut covered);
                let run =
                    |from: &[T], taps: &[usize], [spacing, step, len, pitch]: [usize; 4], out: &mut [T]| {
                        let folding =
                            Folding { fold: self.fold, identity, from, taps, spacing, step, len, pitch };
                        fold_in_halves(kernels, folding, out)
                    };
                if !kept.is_empty() {
                    let layout = [
                        down.map_or(0, |axis| axis.slide.stride.wrapping_mul(axis.step)),
                        1,
                        kept.len(),
                        pitch,
                    ];
                    run(
                        &input[low as usize * width..],
                        &covered,
                        layout,
                        &mut folded[kept.start..(rows - 1) * pitch + kept.end],
                    );
                }
                let layout = if stride == 1 || width == 1 {
                    [pitch, stride, results, results]
                } else {
                    [stride * width, 1, width, width]
                };
                // SAFETY: each piece of the result belongs to one task.
                run(&folded, &taps, layout, unsafe {
                    out.range((line * positions + first) * width, rows * results)
                });
                index += rows;
            }
        });
    }
}
