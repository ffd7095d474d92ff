//! Decompositions of row-major matrices of doubles or complex doubles.
//!
//! Single precision is left to the caller to widen, as NumPy does. The QR in faer's SVD drops
//! columns below a threshold that grows with the number of rows, and would ruin tall float32 matrices.

use bytemuck::{cast_slice, cast_slice_mut};
use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::linalg::triangular_solve as triangular;
use faer::{Mat, MatMut, MatRef, Par, Side, Spec};
use num_complex::{Complex64, ComplexFloat};
use tenzr_simd::interrupt;

use crate::householder::{self, Number};
use crate::panels::{self, Share};
use crate::schur::Schur;
use crate::small::{self, Entry, real};
use crate::{condensed, eigen, general, singular};

/// The rows that change their order in memory at a time. They stay in cache, and a run can stop between two bands.
const BAND: usize = 64;

/// Matrices with no side longer than this skip faer.
const SMALL: usize = 24;

/// From this `m * n * min(m, n)` on, an SVD is worth sharing among threads.
const SHARED_SVD: usize = 1 << 21;

/// How many right-hand sides of a triangular system make one task.
const SIDES: usize = 96;

/// What to compute. `k` is `min(m, n)`. Where the iterative routines or QR meet a NaN or an infinity, every result
/// is NaN.
#[derive(Clone, Copy, Debug)]
pub enum Routine {
    /// The lower factor, from the lower triangle. NaN if the matrix is not positive definite.
    Cholesky,
    /// From `a` and `b`, the `x` with `a x = b`.
    Solve {
        lower: bool,
        unit_diagonal: bool,
    },
    /// The packed factors, and the int64 order of the rows.
    Lu,
    /// `q [m, k]` and `r [k, n]`, or with `m` for `k` if `full`.
    Qr {
        full: bool,
    },
    /// Ascending eigenvalues and their vectors as columns, from the lower triangle.
    Eigh,
    /// `u`, descending `s`, and `vh`.
    Svd {
        full: bool,
    },
    SingularValues,
    /// `r` with the reflections of `q` below it, their `k` factors, and the int64 order of the columns.
    Householder {
        pivoting: bool,
    },
    /// The upper Hessenberg form with its reflections below it, and their `n - 1` factors.
    Hessenberg,
    /// Complex eigenvalues, and their vectors as columns.
    Eig,
    /// The Schur form and its basis.
    Schur,
}

/// A routine for matrices of `m` by `n`.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub routine: Routine,
    pub m: usize,
    pub n: usize,
    pub complex: bool,
    pub share: Share,
}

impl Task {
    /// Runs it on one matrix.
    pub fn run(self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) {
        if self.complex {
            self.run_as::<Complex64>(inputs, outputs)
        } else {
            self.run_as::<f64>(inputs, outputs)
        }
    }

    fn run_as<T: Number>(self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) {
        let Task { routine, m, n, share, .. } = self;
        let a: &[T] = if m * n == 0 { &[] } else { cast_slice(inputs[0]) };
        let succeeded = match (routine, &mut *outputs) {
            (Routine::Lu, [_, order]) if a.is_empty() && m > 0 => {
                small::lu::<T>(&mut [], 0, cast_slice_mut(order));
                true
            }
            (Routine::Qr { .. } | Routine::Svd { .. }, outputs) if a.is_empty() => {
                outputs
                    .iter_mut()
                    .filter(|out| !out.is_empty())
                    .for_each(|out| identity::<T>(cast_slice_mut(out), m.max(n)));
                true
            }
            (Routine::Householder { pivoting }, [packed, taus, order]) => {
                let order: &mut [i64] = if n == 0 { &mut [] } else { cast_slice_mut(order) };
                order.iter_mut().zip(0..).for_each(|(column, j)| *column = j);
                let factor = |a: &mut Mat<T>| match pivoting {
                    true => householder::pivoted_qr(a, order, share),
                    false => householder::qr(a.as_mut(), share),
                };
                if !a.is_empty() && reflections(a, m, 0, [packed, taus], factor).is_none() {
                    [packed, taus].into_iter().for_each(|out| cast_slice_mut(out).fill(f64::NAN));
                }
                true
            }
            (_, [[], ..]) => true,
            (Routine::Hessenberg, [packed, taus]) => {
                reflections(a, m, 1, [packed, taus], |a| condensed::hessenberg(a, share)).is_some()
            }
            (Routine::Eig, [w, v]) => eig(a, n, cast_slice_mut(w), cast_slice_mut(v), share).is_some(),
            (Routine::Schur, [t, z]) => schur(a, n, cast_slice_mut(t), cast_slice_mut(z), share).is_some(),
            (Routine::Cholesky, [l]) => cholesky(a, n, cast_slice_mut(l), share),
            (Routine::Solve { lower, unit_diagonal }, [x]) => {
                x.copy_from_slice(inputs[1]);
                solve(a, n, lower, unit_diagonal, cast_slice_mut(x), share);
                true
            }
            (Routine::Lu, [packed, order]) => {
                factor_lu(a, n, cast_slice_mut(packed), cast_slice_mut(order), share);
                true
            }
            (Routine::Qr { full }, [q, r]) => {
                qr(a, m, full, cast_slice_mut(q), cast_slice_mut(r), share).is_some()
            }
            (Routine::Eigh, [w, v]) => eigh(a, n, cast_slice_mut(w), cast_slice_mut(v), share).is_some(),
            (Routine::Svd { full }, [u, s, vh]) => {
                svd(a, m, full, cast_slice_mut(u), cast_slice_mut(s), cast_slice_mut(vh), share).is_some()
            }
            (Routine::SingularValues, [s]) => singular_values(a, m, cast_slice_mut(s), share).is_some(),
            _ => panic!("{routine:?} has another number of results"),
        };
        if !succeeded {
            outputs
                .iter_mut()
                .filter(|out| !out.is_empty())
                .for_each(|out| cast_slice_mut(out).fill(f64::NAN));
        }
        if matches!(routine, Routine::Cholesky) && n > 0 {
            let rows = cast_slice_mut::<u8, T>(outputs[0]).chunks_mut(n);
            rows.enumerate().for_each(|(i, row)| row[i + 1..].fill(real(0.0)));
        }
    }
}

fn identity<T: Entry>(out: &mut [T], n: usize) {
    out.iter_mut().enumerate().for_each(|(i, x)| *x = real(f64::from(i % (n + 1) == 0)));
}

fn view<T>(a: &[T], rows: usize) -> MatRef<'_, T> {
    MatRef::from_row_major_slice(a, rows, a.len() / rows)
}

fn view_mut<T>(a: &mut [T], rows: usize) -> MatMut<'_, T> {
    let columns = a.len() / rows;
    MatMut::from_row_major_slice_mut(a, rows, columns)
}

/// The matrix, or its lower triangle, divided by a power of two that keeps its squares in range; and that power.
/// None if it is not finite.
fn balanced<T: Number>(a: &[T], m: usize, lower: bool) -> Option<(Mat<T>, f64)> {
    let (n, mut largest) = (a.len() / m, 0.0f64);
    for (i, row) in a.chunks(n).enumerate() {
        for x in if lower { &row[..=i] } else { row } {
            ComplexFloat::is_finite(*x).then_some(())?;
            largest = largest.max(x.re().abs().max(x.im().abs()));
        }
    }
    let exponent = if largest == 0.0 { 0 } else { (largest.log2() as i32).clamp(-1000, 1000) };
    let scale = 2.0f64.powi(exponent);
    let entry = |i: usize, j: usize| match a[i * n + j] {
        _ if lower && j > i => real(0.0),
        x if lower && j == i => real(x.re() / scale),
        x if lower && x.l1_norm() / scale < eigen::NEGLIGIBLE => real(0.0),
        x => x * real::<T>(1.0 / scale),
    };
    let mut matrix = Mat::zeros(m, n);
    for first in (0..m).step_by(BAND) {
        interrupt::poll();
        (0..n).for_each(|j| (first..m.min(first + BAND)).for_each(|i| matrix[(i, j)] = entry(i, j)));
    }
    Some((matrix, scale))
}

/// Copies a matrix to row-major order.
fn store<T: Number>(matrix: MatRef<'_, T>, out: &mut [T]) {
    for (band, out) in out.chunks_mut(BAND * matrix.ncols()).enumerate() {
        interrupt::poll();
        let rows = out.len() / matrix.ncols();
        view_mut(out, rows).copy_from(matrix.subrows(band * BAND, rows));
    }
}

fn cholesky<T: Number>(a: &[T], n: usize, l: &mut [T], share: Share) -> bool {
    if n <= SMALL {
        l.copy_from_slice(a);
        return small::cholesky(l, n);
    }
    panels::cholesky(a, n, l, share)
}

fn solve<T: Number>(a: &[T], n: usize, lower: bool, unit_diagonal: bool, x: &mut [T], share: Share) {
    if n <= SMALL {
        return small::solve(a, n, lower, unit_diagonal, x);
    }
    let (a, x) = (view(a, n), view_mut(x, n));
    panels::each(share, panels::column_blocks(x, SIDES), |x| match (lower, unit_diagonal) {
        (true, false) => triangular::solve_lower_triangular_in_place(a, x, Par::Seq),
        (true, true) => triangular::solve_unit_lower_triangular_in_place(a, x, Par::Seq),
        (false, false) => triangular::solve_upper_triangular_in_place(a, x, Par::Seq),
        (false, true) => triangular::solve_unit_upper_triangular_in_place(a, x, Par::Seq),
    });
}

fn factor_lu<T: Number>(a: &[T], n: usize, packed: &mut [T], order: &mut [i64], share: Share) {
    let m = order.len();
    if m.max(n) > SMALL {
        panels::lu(a, n, packed, order, share);
        // faer divides by a zero pivot.
        if packed.iter().fold(true, |finite, &x| finite & ComplexFloat::is_finite(x)) {
            return;
        }
    }
    packed.copy_from_slice(a);
    small::lu(packed, n, order);
}

fn qr<T: Number>(a: &[T], m: usize, full: bool, q: &mut [T], r: &mut [T], share: Share) -> Option<()> {
    let (mut packed, scale) = balanced(a, m, false)?;
    let (n, taus) = (packed.ncols(), householder::qr(packed.as_mut(), share));
    let columns = if full { m } else { taus.len() };
    store(householder::product(packed.as_ref(), &taus, columns, share).as_ref(), q);
    r.fill(real(0.0));
    (0..taus.len()).for_each(|i| (i..n).for_each(|j| r[i * n + j] = packed[(i, j)] * real::<T>(scale)));
    Some(())
}

/// Writes what `factor` leaves in the matrix, with reflections below the `band`th diagonal, and their factors.
fn reflections<T: Number>(
    a: &[T],
    m: usize,
    band: usize,
    [packed, taus]: [&mut [u8]; 2],
    factor: impl FnOnce(&mut Mat<T>) -> Vec<T>,
) -> Option<()> {
    let (mut matrix, scale) = balanced(a, m, false)?;
    taus.copy_from_slice(cast_slice(&factor(&mut matrix)));
    for j in 0..matrix.ncols() {
        matrix.col_as_slice_mut(j).iter_mut().take(j + band + 1).for_each(|x| *x *= real::<T>(scale));
    }
    view_mut(cast_slice_mut::<u8, T>(packed), m).copy_from(&matrix);
    Some(())
}

fn eig<T: Number>(a: &[T], n: usize, w: &mut [Complex64], v: &mut [Complex64], share: Share) -> Option<()> {
    let (matrix, scale) = balanced(a, n, false)?;
    let (values, vectors) = general::eigen(matrix, share)?;
    w.iter_mut().zip(values).for_each(|(w, value)| *w = value * scale);
    view_mut(v, n).copy_from(view(&vectors, n).transpose());
    Some(())
}

fn schur<T: Number>(a: &[T], n: usize, t: &mut [T], z: &mut [T], share: Share) -> Option<()> {
    let (matrix, scale) = balanced(a, n, false)?;
    let found = Schur::of(matrix, share)?;
    view_mut(t, n).copy_from(&found.t);
    t.iter_mut().for_each(|x| *x *= real::<T>(scale));
    view_mut(z, n).copy_from(&found.z);
    Some(())
}

fn eigh<T: Number>(a: &[T], n: usize, w: &mut [f64], v: &mut [T], share: Share) -> Option<()> {
    let (matrix, scale) = balanced(a, n, true)?;
    if n > 2 * eigen::LEAF {
        view_mut(v, n).copy_from(eigen::hermitian(matrix, w, share)?);
        w.iter_mut().for_each(|w| *w *= scale);
        return Some(());
    }
    let eigen = matrix.self_adjoint_eigen(Side::Lower).ok()?;
    w.iter_mut().enumerate().for_each(|(i, w)| *w = eigen.S()[i].re() * scale);
    view_mut(v, n).copy_from(eigen.U());
    Some(())
}

fn svd<T: Number>(
    a: &[T],
    m: usize,
    full: bool,
    u: &mut [T],
    s: &mut [f64],
    vh: &mut [T],
    share: Share,
) -> Option<()> {
    let (n, k) = (a.len() / m, s.len());
    let [left, right] = triplets(a, m, s, if full { m.max(n) } else { k }, share)?;
    store(left.as_ref(), u);
    view_mut(vh, right.ncols()).copy_from(right.adjoint());
    Some(())
}

fn singular_values<T: Number>(a: &[T], m: usize, s: &mut [f64], share: Share) -> Option<()> {
    triplets(a, m, s, 0, share).map(drop)
}

/// Writes the singular values. Gives the vectors of both sides, `columns` on the longer, unless that is none.
fn triplets<T: Number>(
    a: &[T],
    m: usize,
    s: &mut [f64],
    columns: usize,
    share: Share,
) -> Option<[Mat<T>; 2]> {
    let (matrix, scale) = balanced(a, m, false)?;
    let (is_wide, k) = (m < matrix.ncols(), s.len());
    let tall = if is_wide {
        Mat::from_fn(matrix.ncols(), m, |i, j| householder::conj(matrix[(j, i)]))
    } else {
        matrix
    };
    let mut sides = if a.len() * k >= SHARED_SVD {
        singular::decompose(tall, s, columns, share)?
    } else {
        let (mut left, mut right) =
            (Mat::<T>::zeros(tall.nrows(), columns), Mat::<T>::zeros(k, columns.min(k)));
        let (mut values, mut params) = (Diag::<T>::zeros(k), Spec::<SvdParams, T>::default());
        // faer's divide and conquer loses most digits on some graded matrices. Its plane rotations do not.
        params.recursion_threshold = k + 1;
        let which = match columns {
            0 => ComputeSvdVectors::No,
            _ if columns == k => ComputeSvdVectors::Thin,
            _ => ComputeSvdVectors::Full,
        };
        let mut scratch = MemBuffer::new(svd::svd_scratch(tall.nrows(), k, which, which, Par::Seq, params));
        let [u, v] = [left.as_mut(), right.as_mut()].map(|vectors| (columns > 0).then_some(vectors));
        svd::svd(tall.as_ref(), values.as_mut(), u, v, Par::Seq, MemStack::new(&mut scratch), params).ok()?;
        s.iter_mut().enumerate().for_each(|(i, s)| *s = values[i].re());
        [left, right]
    };
    s.iter_mut().for_each(|s| *s *= scale);
    if is_wide {
        sides.reverse();
    }
    Some(sides)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A matrix of rank 40, whose columns fade over twelve orders of magnitude.
    fn graded(m: usize, n: usize) -> Vec<f64> {
        let entry = |i: usize, j: usize| {
            ((i % 40 * 131 + j * 17) as f64).powi(2).sin() * 1e-12f64.powf(j as f64 / n as f64)
        };
        (0..m * n).map(|at| entry(at / n, at % n)).collect()
    }

    #[test]
    fn both_svds_rebuild_the_matrix_from_orthonormal_vectors() {
        let share: Share = |tasks, task| (0..tasks).for_each(task);
        for (m, n) in [(1, 1), (9, 30), (140, 140), (131, 170), (900, 60)] {
            let (a, mut s, mut alone) = (graded(m, n), vec![0.0; m.min(n)], vec![0.0; m.min(n)]);
            let [u, v] = triplets(&a, m, &mut s, m.min(n), share).unwrap();
            singular_values(&a, m, &mut alone, share).unwrap();
            let stretched = Mat::from_fn(m, s.len(), |i, j| u[(i, j)] * s[j]);
            assert!((stretched * v.transpose() - view(&a, m)).norm_max() < 1e-12);
            assert!(s.iter().zip(&alone).all(|(s, alone)| (s - alone).abs() < 1e-12));
            for q in [u, v] {
                assert!((q.transpose() * &q - Mat::<f64>::identity(s.len(), s.len())).norm_max() < 1e-13);
            }
        }
    }
}
