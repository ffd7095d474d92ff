//! Float32 convolutions by tiles, whose inputs are laid out in cache just before their use.
//!
//! Most use Winograd's method. Along an axis, a tile's taps and its six inputs are taken to six points, where they
//! multiply. That gives four results of three taps, or two of five. Between the transforms lies one matrix product
//! for each point. With no transforms, the points are the taps themselves, and the sums are direct.
//!
//! The transforms spread rounding errors, NaNs and infinities over a tile, so three guards choose direct sums:
//!
//! | For | When |
//! |---|---|
//! | the whole convolution | the operands have so few digits that their products are exact |
//! | a tile | one of its windows holds only inputs that are far below its largest |
//! | a result | it is not far above its own rounding error, or it is near overflow or not finite |

mod axis;
mod boxes;
mod filters;
mod forward;
mod gradient;
mod guards;
mod kernels;
mod mending;
mod planes;
mod tiling;
mod transforms;

use std::ops::Range;
use std::sync::OnceLock;

use tenzr_simd::pool;

use crate::{Epilogue, OutOfMemory, Slide, View};
use axis::Axis;
use forward::Forward;
use gradient::Gradient;
use guards::typical_digits;
use mending::Doubts;
use tiling::Tiling;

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

pub(crate) struct Tiled {
    tiling: Tiling,
    direction: Direction,
    /// For [`Doubts::new`].
    mending: [f32; 2],
}

impl Tiled {
    /// A plan for an ungrouped convolution, if there is one that takes fewer cycles than `direct`.
    pub fn new(views: [&View; 3], slides: &[Slide], direct: f32) -> Option<Tiled> {
        let [_, taps, positions] = views.map(|view| view.shape[2..].iter().product::<usize>());
        let mut candidates = Vec::new();
        if taps > positions {
            // Batch and features change places, and so do the kernel and the result.
            let axes: Vec<usize> = [1, 0].into_iter().chain(2..2 + slides.len()).collect();
            let undo = |&s: &Slide| Slide { stride: s.window_dilation, window_dilation: s.stride, ..s };
            let tiling =
                tiling([0, 2, 1].map(|i| views[i].pick(&axes)), slides.iter().map(undo).collect(), true);
            // A tap that meets only padding has a gradient of zeros, which would all be in doubt.
            if tiling.as_ref().is_some_and(|tiling| tiling.axes.iter().any(Axis::has_idle_tap)) {
                return None;
            }
            candidates.extend(tiling.map(|tiling| (Gradient::cost(&tiling) * 0.93, tiling, true)));
        }
        // The factors fit timings beside the products, whose estimates leave out more.
        for (transforms, bias) in [(true, 1.03), (false, 0.93)] {
            let tiling = tiling(views.map(View::clone), slides.to_vec(), transforms);
            candidates.extend(tiling.map(|tiling| (Forward::cost(&tiling) * bias, tiling, false)));
        }
        let (cost, tiling, is_gradient) = candidates.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        let direct = if is_gradient { direct } else { direct + unforeseen(views, direct) };
        (cost < direct).then(|| {
            let direction = match is_gradient {
                true => Direction::Gradient(Gradient::new(&tiling)),
                false => Direction::Forward(Forward::new(&tiling, pool::threads())),
            };
            let terms = views[1].shape[1..].iter().product::<usize>();
            Tiled { mending: [2.0 / tiling.tiles as f32, 4.0 * terms as f32 / direct], tiling, direction }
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
        let digits = || typical_digits(&tiling.x, x) + typical_digits(given, kernel);
        if tiling.transforms && digits() <= f32::MANTISSA_DIGITS + 1 {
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

/// The cycles that a convolution's products lose beyond their estimate: in waiting for a large kernel, which they
/// cannot ask for ahead, and in packing the windows of short rows for each thread.
fn unforeseen([input, kernel, output]: [&View; 3], estimate: f32) -> f32 {
    let waiting = if kernel.size() > 1 << 17 { 0.4 * kernel.size() as f32 } else { 0.0 };
    let row = (2..output.shape.len()).find(|&axis| output.strides[axis] == 1 && input.strides[axis] == 1);
    let has_windows = kernel.shape[2..].iter().any(|&taps| taps > 1);
    waiting
        + row.filter(|_| has_windows).map_or(0.0, |axis| estimate * 3.0 / output.shape[axis].max(6) as f32)
}

/// The tiles of a convolution with one or two spatial axes, if its kernel is small enough.
fn tiling(mut views: [View; 3], mut slides: Vec<Slide>, transforms: bool) -> Option<Tiling> {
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
    let axis = |i: usize| Axis::new([0, 1, 2].map(|which| views[which].shape[2 + i]), slides[i], transforms);
    match [axis(0)?, axis(1)?] {
        [rows, cols] if cols.points > 1 || !transforms => Tiling::new(views, [rows, cols], transforms),
        [rows, cols] if rows.points > 1 => {
            Tiling::new(views.map(|view| view.pick(&[0, 1, 3, 2])), [cols, rows], true)
        }
        _ => None,
    }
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
