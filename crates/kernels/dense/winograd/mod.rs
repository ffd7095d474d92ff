//! Float32 convolutions with fewer multiplications, by Winograd's method.
//!
//! Along an axis, a tile's taps and its six inputs are taken to six points, where they multiply. That gives four
//! results of three taps, or two of five. Between the transforms lies one matrix product for each point.
//!
//! The transforms spread rounding errors, NaNs and infinities over a tile, so three guards choose direct sums:
//!
//! | For | When |
//! |---|---|
//! | the whole convolution | the operands have so few digits that their products are exact |
//! | a tile | one of its windows holds only inputs that are far below its largest |
//! | a result | it is not far above its own rounding error, or it is near overflow or not finite |

mod boxes;
mod filters;
mod forward;
mod gradient;
mod kernels;
mod mending;
mod tiling;

use std::ops::Range;
use std::sync::OnceLock;

use tenzr_simd::pool;

use crate::{Epilogue, OutOfMemory, Slide, View};
use forward::Forward;
use gradient::Gradient;
use mending::Doubts;
use tiling::{Axis, Tiling};

/// The starts of the buffers. For a gradient, `kernel` holds the tiling's `y`, and `out` its `w`.
struct Operands<'a> {
    x: *const f32,
    kernel: *const f32,
    out: *mut f32,
    epilogue: Option<Epilogue<'a>>,
}

// SAFETY: tasks only read the operands, and each writes results of its own.
unsafe impl Sync for Operands<'_> {}

enum Direction {
    Forward(Forward),
    Gradient(Gradient),
}

pub(crate) struct Winograd {
    tiling: Tiling,
    direction: Direction,
    /// For [`Doubts::new`].
    mending: [f32; 2],
}

impl Winograd {
    /// A plan for an ungrouped convolution, if there is one that takes fewer cycles than `direct`.
    pub fn new(views: [&View; 3], slides: &[Slide], direct: f32) -> Option<Winograd> {
        let forward = tiling(views.map(View::clone), slides.to_vec()).map(|t| (Forward::cost(&t), t, false));
        // Batch and features change places, and so do the kernel and the result.
        let swapped = [0, 2, 1]
            .map(|i| views[i].pick(&[1, 0].into_iter().chain(2..2 + slides.len()).collect::<Vec<_>>()));
        let undone =
            slides.iter().map(|&s| Slide { stride: s.window_dilation, window_dilation: s.stride, ..s });
        let gradient = tiling(swapped, undone.collect()).map(|t| (Gradient::cost(&t), t, true));
        let (cost, tiling, is_gradient) =
            forward.into_iter().chain(gradient).min_by(|a, b| a.0.total_cmp(&b.0))?;
        // A near tie goes to direct sums, which round less.
        (cost < 0.95 * direct).then(|| {
            let direction = match is_gradient {
                true => Direction::Gradient(Gradient::new(&tiling)),
                false => Direction::Forward(Forward::new(&tiling, pool::threads())),
            };
            let terms = views[1].shape[1..].iter().product::<usize>();
            Winograd { mending: [2.0 / tiling.tiles as f32, 4.0 * terms as f32 / direct], tiling, direction }
        })
    }

    /// None if direct sums are needed. Otherwise it says whether it called the epilogue.
    pub fn run(
        &self,
        input: &[u8],
        kernel: &[u8],
        out: &mut [u8],
        epilogue: Option<Epilogue>,
    ) -> Result<Option<bool>, OutOfMemory> {
        let (tiling, is_gradient) = (&self.tiling, matches!(self.direction, Direction::Gradient(_)));
        let [x, kernel]: [&[f32]; 2] =
            [input, kernel].map(|bytes| bytemuck::cast_slice(&bytes[..bytes.len() / 4 * 4]));
        let out: &mut [f32] = bytemuck::cast_slice_mut(out);
        let (given, result) = if is_gradient { (&tiling.y, &tiling.w) } else { (&tiling.w, &tiling.y) };
        let fits = tiling.x.fits(x.len()) && given.fits(kernel.len()) && result.fits(out.len());
        assert!(fits, "a convolution must lie in its buffers");
        if typical_digits(&tiling.x, x) + typical_digits(given, kernel) <= f32::MANTISSA_DIGITS + 1 {
            return Ok(None);
        }
        // Dilated tiles do not make boxes.
        let epilogue = epilogue.filter(|_| !is_gradient && tiling.axes.iter().all(|axis| axis.dilation == 1));
        let operands = Operands { x: x.as_ptr(), kernel: kernel.as_ptr(), out: out.as_mut_ptr(), epilogue };
        let doubts = Doubts::new(self.mending);
        // SAFETY: the buffers hold the views, and the result is borrowed whole.
        unsafe {
            match &self.direction {
                Direction::Forward(forward) => forward.run(tiling, &operands, &doubts)?,
                Direction::Gradient(gradient) => gradient.run(tiling, &operands, &doubts)?,
            }
        }
        let Some(found) = doubts.into_found() else { return Ok(None) };
        tiling.mend_positions(&tiling.positions(&found.tiles), [x, kernel], out, is_gradient)?;
        if let Some(epilogue) = epilogue {
            found
                .tiles
                .iter()
                .for_each(|&tile| tiling.report([tile..tile + 1, 0..tiling.features], epilogue));
        }
        if is_gradient {
            tiling.mend_taps(found, [x, kernel], out);
        } else {
            tiling.mend_results(&found.results, [x, kernel], out, epilogue);
        }
        Ok(Some(epilogue.is_some()))
    }
}

/// The tiles of a convolution with one or two spatial axes, if its kernel is small enough.
fn tiling(mut views: [View; 3], mut slides: Vec<Slide>) -> Option<Tiling> {
    if views.iter().any(|view| view.size() == 0) || !(1..=2).contains(&slides.len()) {
        return None;
    }
    if slides.len() == 1 {
        slides.insert(0, Slide { stride: 1, before: 0, base_dilation: 1, window_dilation: 1 });
        for view in &mut views {
            view.shape.insert(2, 1);
            view.strides.insert(2, 0);
        }
    }
    let axis = |i: usize| Axis::new([0, 1, 2].map(|which| views[which].shape[2 + i]), slides[i]);
    match [axis(0)?, axis(1)?] {
        [rows, cols] if cols.points > 1 => Tiling::new(views, [rows, cols]),
        [rows, cols] if rows.points > 1 => {
            Tiling::new(views.map(|view| view.pick(&[0, 1, 3, 2])), [cols, rows])
        }
        _ => None,
    }
}

/// The median number of binary digits in a sample of an array's elements that are not zero. It cannot exceed
/// that of the longest, and an odd element among whole numbers does not change it.
fn typical_digits(view: &View, data: &[f32]) -> u32 {
    const SAMPLES: u64 = 32;
    let mut digits = Vec::with_capacity(SAMPLES as usize);
    for sample in 1..=SAMPLES {
        // The digits of multiples of the golden ratio fall evenly, whatever the shape.
        let (mut fraction, mut offset) = (sample.wrapping_mul(0x9e37_79b9_7f4a_7c15), view.start);
        for (&len, &stride) in view.shape.iter().zip(&view.strides) {
            let scaled = u128::from(fraction) * len as u128;
            (fraction, offset) = (scaled as u64, offset + (scaled >> 64) as isize * stride);
        }
        let x = data[offset as usize];
        digits.extend((x != 0.0).then(|| f32::MANTISSA_DIGITS - (x.to_bits() | 1 << 23).trailing_zeros()));
    }
    digits.sort_unstable();
    digits.get(digits.len() / 2).copied().unwrap_or(0)
}

/// One of `parts` nearly equal parts of a range.
fn part(range: &Range<usize>, index: usize, parts: usize) -> Range<usize> {
    let edge = |index: usize| range.start + range.len() * index / parts;
    edge(index)..edge(index + 1)
}

/// Runs tasks on all threads, until one fails or the doubts are too many.
fn try_each(
    tasks: usize,
    doubts: &Doubts,
    task: impl Fn(usize) -> Result<(), OutOfMemory> + Sync,
) -> Result<(), OutOfMemory> {
    let failure = OnceLock::new();
    pool::run(tasks, &|index| {
        if failure.get().is_none()
            && !doubts.are_too_many()
            && let Err(error) = task(index)
        {
            let _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
