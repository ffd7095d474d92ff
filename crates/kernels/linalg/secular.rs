//! The eigenvalues and eigenvectors of `diag(poles) + rho z z^T`, whose poles ascend and are well apart.
use tenzr_simd::vectorized;

use crate::eigen::BLOCK;
use crate::panels::{Share, each};

/// Sums are kept in this many parts, whatever the instruction set.
const LANES: usize = 8;

/// More steps than halving alone needs to find any root.
const STEPS: usize = 600;

/// The sum of `weight / distance` over some poles, and its derivative, at `offset` from `origin`.
#[inline(always)]
fn terms(poles: &[f64], weights: &[f64], origin: f64, offset: f64) -> (f64, f64) {
    let (mut values, mut slopes) = ([0.0; LANES], [0.0; LANES]);
    let term = |pole: f64, weight: f64| {
        let inverse = 1.0 / (pole - origin - offset);
        (weight * inverse, weight * inverse * inverse)
    };
    let ((poles, last_poles), (weights, last_weights)) =
        (poles.as_chunks::<LANES>(), weights.as_chunks::<LANES>());
    for (poles, weights) in poles.iter().zip(weights) {
        for lane in 0..LANES {
            let (value, slope) = term(poles[lane], weights[lane]);
            values[lane] += value;
            slopes[lane] += slope;
        }
        // Keeps the compiler from vectorising across the steps of this loop.
        std::hint::black_box(());
    }
    let rest = last_poles.iter().zip(last_weights).map(|(&pole, &weight)| term(pole, weight));
    rest.fold((values.iter().sum(), slopes.iter().sum()), |sum, term| (sum.0 + term.0, sum.1 + term.1))
}

/// An eigenvalue as its nearest pole and an offset, which gives its distance from every pole accurately.
#[derive(Clone, Copy)]
pub(crate) struct Root {
    origin: f64,
    offset: f64,
}

impl Root {
    /// Finds the one just above pole `j`. `weights` are the squares of `z`.
    fn find(poles: &[f64], weights: &[f64], rho: f64, j: usize) -> Option<Root> {
        vectorized(
            #[inline(always)]
            || {
                let (next, mut origin) = (poles.get(j + 1), poles[j]);
                let reach =
                    next.map_or_else(|| 2.0 * rho * weights.iter().sum::<f64>(), |next| next - origin);
                let (mut low, mut high, mut offset) = (0.0, reach, reach / 2.0);
                for step in 0..STEPS {
                    let (below, below_slope) = terms(&poles[..=j], &weights[..=j], origin, offset);
                    let (above, above_slope) = terms(&poles[j + 1..], &weights[j + 1..], origin, offset);
                    let (f, slope) = (1.0 / rho + below + above, below_slope + above_slope);
                    if f.abs() <= f64::EPSILON * (2.0 * (above - below + 1.0 / rho) + offset.abs() * slope) {
                        return Some(Root { origin, offset });
                    }
                    if let Some(&next) = next.filter(|_| step == 0 && f < 0.0) {
                        (origin, offset, high) = (next, -offset, 0.0);
                    }
                    *(if f < 0.0 { &mut low } else { &mut high }) = offset;
                    // The zero of a function with the two nearest poles alone, and the same value and slopes.
                    let left = poles[j] - origin - offset;
                    let change = next.map_or(left * f / (f - left * below_slope), |next| {
                        let right = next - origin - offset;
                        let (a, b) = ((left + right) * f - left * right * slope, left * right * f);
                        let c = f - left * below_slope - right * above_slope;
                        let root = (a * a - 4.0 * b * c).abs().sqrt();
                        if a <= 0.0 { (a - root) / (2.0 * c) } else { 2.0 * b / (a + root) }
                    });
                    let inside = |x: f64| low < x && x < high;
                    let trusted = inside(offset + change) && (step < 16 || step % 2 == 0);
                    let guess = if trusted { offset + change } else { (low + high) / 2.0 };
                    if !inside(guess) {
                        return Some(Root { origin, offset });
                    }
                    offset = guess;
                }
                None
            },
        )
    }

    pub fn value(self) -> f64 {
        self.origin + self.offset
    }

    /// Writes an eigenvector of any length, given the `z` of [`exact_for`].
    pub fn quotients(self, poles: &[f64], z: &[f64], out: &mut [f64]) {
        vectorized(
            #[inline(always)]
            || {
                for ((out, pole), z) in out.iter_mut().zip(poles).zip(z) {
                    *out = z / (pole - self.origin - self.offset);
                }
            },
        )
    }
}

/// All the eigenvalues, ascending.
pub(crate) fn roots(poles: &[f64], z: &[f64], rho: f64, share: Share) -> Option<Vec<Root>> {
    let (weights, mut roots) = (z.iter().map(|z| z * z).collect::<Vec<_>>(), vec![None; poles.len()]);
    each(share, roots.chunks_mut(BLOCK).zip((0..).step_by(BLOCK)), |(roots, first)| {
        roots.iter_mut().zip(first..).for_each(|(root, j)| *root = Root::find(poles, &weights, rho, j));
    });
    roots.into_iter().collect()
}

/// `sqrt(rho)` times the vector near `z` for which the rounded roots are exact. It keeps the eigenvectors orthogonal.
pub(crate) fn exact_for(roots: &[Root], poles: &[f64], z: &[f64]) -> Vec<f64> {
    let mut squares = vec![1.0; z.len()];
    vectorized(
        #[inline(always)]
        || {
            for (root, &own) in roots.iter().zip(poles) {
                for (square, &pole) in squares.iter_mut().zip(poles) {
                    *square *=
                        (pole - root.origin - root.offset) / if pole == own { 1.0 } else { pole - own };
                }
            }
        },
    );
    squares.iter().zip(z).map(|(square, &z)| f64::abs(*square).sqrt().copysign(z)).collect()
}
