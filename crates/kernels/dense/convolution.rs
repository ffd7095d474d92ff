//! Convolutions as products: a window's taps and its positions are two loops over one input axis.

use crate::nest::{A, B, Loop, Nest, OUT, shifted};
use crate::padding::Padding;
use crate::phase::{Phase, Slide, join, span};
use crate::tiled::Tiled;
use crate::{Epilogue, Lane, OutOfMemory, Product, Scratch, View, all_finite};

/// Which input axis is cut into groups, each of which feeds its own share of the output features.
#[derive(Clone, Copy, Debug)]
pub enum Groups {
    Features(usize),
    Batch(usize),
}

/// The most products that are run to avoid a padded copy.
const MOST_PIECES: usize = 64;

/// Products that together make a convolution, and whether each adds to results that are begun.
struct Pieces(Vec<(Product, bool)>);

impl Pieces {
    /// `origins` are the input indices at which `views[A]` starts along each spatial axis.
    fn new(
        operands: [Lane; 2],
        views: [&View; 3],
        groups: Groups,
        phases: &[Vec<Phase>],
        origins: &[isize],
    ) -> Pieces {
        let mut nests = vec![(feature_loops(views, groups), false)];
        for ((axis, phases), &origin) in (2..).zip(phases).zip(origins) {
            let scaled =
                |indices: [isize; 3]| [A, B, OUT].map(|i| indices[i].wrapping_mul(views[i].strides[axis]));
            let extend = |(nest, adds): &(Nest, bool), phase: &Phase| {
                let first = scaled(shifted(phase.first, [-origin, 0, 0], 1));
                let loops = phase.loops.map(|l| Loop { steps: scaled(l.steps), ..l });
                (
                    Nest { start: shifted(nest.start, first, 1), loops: [&nest.loops[..], &loops].concat() },
                    adds | phase.adds,
                )
            };
            nests = nests.iter().flat_map(|nest| phases.iter().map(|phase| extend(nest, phase))).collect();
        }
        Pieces(nests.iter().map(|(nest, adds)| (Product::new(operands, nest), *adds)).collect())
    }

    fn cost(&self) -> f32 {
        self.0.iter().map(|(product, _)| product.cost() + 4000.0).sum()
    }

    /// Whether each piece can hand its tiles to an epilogue, and none adds to them later.
    fn finish_tiles(&self) -> bool {
        self.0.iter().all(|(product, adds)| product.finishes_tiles() && !adds)
    }

    /// Says whether it called the epilogue.
    fn run(
        &self,
        [input, kernel]: [&[u8]; 2],
        out: &mut [u8],
        epilogue: Option<Epilogue>,
    ) -> Result<bool, OutOfMemory> {
        let epilogue = epilogue.filter(|_| self.finish_tiles());
        for (product, add) in &self.0 {
            // SAFETY: the result is borrowed whole.
            unsafe { product.run_shared(input, kernel, out, [0; 3], *add, epilogue)? };
        }
        Ok(epilogue.is_some())
    }
}

/// A planned convolution.
pub struct Convolution {
    operands: [Lane; 2],
    /// About how many cycles its products take on one core.
    cost: f32,
    /// The copy of the input that `pieces` read, if the windows reach past its edges.
    padding: Option<Padding>,
    pieces: Pieces,
    /// Pieces that leave the padding out and so need no copy, if they are faster.
    clipped: Option<Pieces>,
    /// A faster way, which is tried first.
    tiled: Option<Box<Tiled>>,
}

impl Convolution {
    /// The input and the output have their axes as batch, features, then space; the kernel as output
    /// features, input features, then space.
    pub fn new(
        operands: [Lane; 2],
        views: [&View; 3],
        slides: &[Slide],
        groups: Groups,
    ) -> Result<Convolution, OutOfMemory> {
        let [_, kernel, output] = views;
        if output.size() == 0 {
            return Ok(Convolution::unpadded(operands, Pieces(Vec::new())));
        }
        let apart: Vec<_> = (2..)
            .zip(slides)
            .map(|(axis, slide)| slide.phases(kernel.shape[axis], output.shape[axis]))
            .collect();
        let joined: Vec<_> = apart.iter().map(|phases| join(phases)).collect();
        let count = |phases: &[Vec<Phase>]| phases.iter().map(Vec::len).fold(1, usize::saturating_mul);
        let mut best = Convolution::direct(operands, views, groups, &joined)?;
        if (count(&joined) + 1..=MOST_PIECES).contains(&count(&apart)) {
            let other = Convolution::direct(operands, views, groups, &apart)?;
            // The short loop over phases slows the copies more than the estimate says.
            best = if other.cost < 1.6 * best.cost { other } else { best };
        }
        if operands == [Lane::F32; 2] && matches!(groups, Groups::Features(1)) {
            best.tiled = Tiled::new(views, slides, best.cost).map(Box::new);
        }
        Ok(best)
    }

    fn unpadded(operands: [Lane; 2], pieces: Pieces) -> Convolution {
        Convolution { operands, cost: pieces.cost(), padding: None, pieces, clipped: None, tiled: None }
    }

    /// The plan with a product for each combination of the axes' phases.
    fn direct(
        operands: [Lane; 2],
        views: [&View; 3],
        groups: Groups,
        phases: &[Vec<Phase>],
    ) -> Result<Convolution, OutOfMemory> {
        let [input, kernel, output] = views;
        let in_place =
            |phases: &[Vec<Phase>]| Pieces::new(operands, views, groups, phases, &vec![0; phases.len()]);
        let whole = input.shape[..2].iter().map(|&n| (0, n));
        let spans: Vec<(isize, usize)> = whole.chain(phases.iter().map(|phases| span(phases))).collect();
        if spans.iter().zip(&input.shape).all(|(&(first, len), &n)| first >= 0 && first as usize + len <= n) {
            return Ok(Convolution::unpadded(operands, in_place(phases)));
        }
        let padding = Padding::new(input, &spans)?;
        let origins: Vec<isize> = spans[2..].iter().map(|span| span.0).collect();
        let pieces = Pieces::new(operands, [&padding.view, kernel, output], groups, phases, &origins);
        let copying = (padding.view.size() * operands[A].size()) as f32 * 0.12;
        let clip = |(phases, &len): (&Vec<Phase>, &usize)| {
            phases
                .iter()
                .map(|phase| phase.clip(len))
                .collect::<Option<Vec<_>>>()
                .map(|pieces| pieces.concat())
        };
        let clipped =
            phases.iter().zip(&input.shape[2..]).map(clip).collect::<Option<Vec<_>>>().filter(|phases| {
                copying > 2e4 && phases.iter().map(Vec::len).fold(1, usize::saturating_mul) <= MOST_PIECES
            });
        let clipped = clipped
            .map(|phases| in_place(&phases))
            .filter(|clipped| clipped.cost() < pieces.cost() + copying);
        let cost = clipped.as_ref().map_or(pieces.cost() + copying, Pieces::cost);
        Ok(Convolution { operands, cost, padding: Some(padding), pieces, clipped, tiled: None })
    }

    /// Says whether it called the epilogue, as [`Product::run`] does.
    pub fn run(
        &self,
        input: &[u8],
        kernel: &[u8],
        out: &mut [u8],
        epilogue: Option<Epilogue>,
    ) -> Result<bool, OutOfMemory> {
        if let Some(tiled) = &self.tiled
            && let Some(finished) = tiled.run(input, kernel, out, epilogue)?
        {
            return Ok(finished);
        }
        let Some(padding) = &self.padding else { return self.pieces.run([input, kernel], out, epilogue) };
        // Padding times an infinity or a NaN is not zero. Either would show in the kernel and in the result.
        if let Some(clipped) = &self.clipped {
            let element = self.operands[B];
            if kernel.len() >= out.len() {
                clipped.run([input, kernel], out, None)?;
                if all_finite(element.sum(), out) {
                    return Ok(false);
                }
            } else if all_finite(element, kernel) {
                return clipped.run([input, kernel], out, epilogue);
            }
        }
        let size = self.operands[A].size();
        let mut padded = Scratch::new(padding.view.size() * size)?;
        padding.run(input, size, padded.bytes());
        self.pieces.run([padded.bytes(), kernel], out, epilogue)
    }
}

/// The loops over groups, batch, output features and input features.
fn feature_loops([input, kernel, output]: [&View; 3], groups: Groups) -> Nest {
    let (count, group_step) = match groups {
        Groups::Features(count) => (count, input.strides[1] * kernel.shape[1] as isize),
        Groups::Batch(count) => (count, input.strides[0] * output.shape[0] as isize),
    };
    let features = kernel.shape[0] / count;
    let (kernel_step, output_step) = (kernel.strides[0], output.strides[1]);
    let loops = vec![
        Loop {
            len: count,
            steps: [group_step, kernel_step * features as isize, output_step * features as isize],
        },
        Loop { len: output.shape[0], steps: [input.strides[0], 0, output.strides[0]] },
        Loop { len: features, steps: [0, kernel_step, output_step] },
        Loop { len: kernel.shape[1], steps: [input.strides[1], kernel.strides[1], 0] },
    ];
    Nest { start: [input.start, kernel.start, output.start], loops }
}
