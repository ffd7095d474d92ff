//! Eigenvectors of matrices that need not be Hermitian, from their Schur form.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};
use num_complex::{Complex64, ComplexFloat};
use tenzr_simd::vectorized;

use crate::eigen::NEGLIGIBLE;
use crate::householder::{Number, add, norm};
use crate::panels::{Share, each};
use crate::schur::Schur;
use crate::small::{Entry, real};

/// About how many eigenvectors make one task.
const VECTORS: usize = 32;

/// A vector is scaled down when an entry passes this.
const HUGE: f64 = 1e100;

/// Scales rows and columns by powers of two until they are of like length, and gives each column's factor.
fn balance<T: Number>(a: &mut Mat<T>, share: Share) -> Vec<f64> {
    let (n, mut changed) = (a.nrows(), true);
    let mut factors = vec![1.0; n];
    while std::mem::take(&mut changed) {
        for (i, total) in factors.iter_mut().enumerate() {
            // An empty task lets the run be interrupted.
            share(usize::from(i % 256 == 255), &|_| {});
            let (column, row) = (a.col(i).norm_l2(), a.row(i).norm_l2());
            let factor = 2.0f64.powi(((row / column).log2() / 2.0).round().clamp(-50.0, 50.0) as i32);
            let gains = column > 0.0 && row > 0.0 && column * factor + row / factor < 0.95 * (column + row);
            if gains && (1e-120..1e120).contains(&(*total * factor)) {
                a.col_mut(i).iter_mut().for_each(|x| *x *= real::<T>(factor));
                a.row_mut(i).iter_mut().for_each(|x| *x *= real::<T>(1.0 / factor));
                (*total, changed) = (*total * factor, true);
            }
        }
    }
    factors
}

fn complex<T: Entry>(x: T) -> Complex64 {
    Complex64::new(x.re(), x.im())
}

/// The eigenvalues, and as in LAPACK, eigenvectors of length 1 whose largest entry is real, one after another.
pub(crate) fn eigen<T: Number>(mut a: Mat<T>, share: Share) -> Option<(Vec<Complex64>, Vec<Complex64>)> {
    let (n, factors) = (a.nrows(), balance(&mut a, share));
    let mut sizes = vec![0.0f64; n];
    (0..n).for_each(|j| {
        sizes.iter_mut().zip(a.col_as_slice(j)).for_each(|(size, x)| *size = size.max(x.l1_norm()))
    });
    let Schur { t, z, .. } = Schur::of(a, share)?;
    // An eigenvalue is as uncertain as the rows that its Schur vector mixes are large.
    let noise =
        |j: usize| z.col_as_slice(j).iter().zip(&sizes).map(|(z, size)| z.l1_norm().powi(2) * size).sum();
    let noise: Vec<f64> = (0..n).map(noise).collect();
    let (mut blocks, mut values) = (Vec::new(), Vec::new());
    while values.len() < n {
        let i = values.len();
        if i + 1 < n && t[(i + 1, i)] != real(0.0) {
            let imaginary = t[(i, i + 1)].l1_norm().sqrt() * t[(i + 1, i)].l1_norm().sqrt();
            values.extend([imaginary, -imaginary].map(|im| Complex64::new(t[(i, i)].re(), im)));
        } else {
            values.push(complex(t[(i, i)]));
        }
        blocks.push(i..values.len());
    }
    let mut vectors = vec![Complex64::ZERO; n * n];
    let mut rest = &mut vectors[..];
    let tasks = (0..blocks.len()).step_by(VECTORS).map(|first| {
        let own = first..blocks.len().min(first + VECTORS);
        let columns = blocks[first].start..blocks[own.end - 1].end;
        (own, rest.split_off_mut(..columns.len() * n).expect("the blocks cover the columns"), columns)
    });
    each(share, tasks, |(own, out, columns)| {
        let triangular = substitute(&t, (&values, &noise), &blocks[..own.end], own.start);
        let mut x = Mat::<T>::zeros(n, columns.len());
        matmul(&mut x, Accum::Replace, z.subcols(0, columns.end), &triangular, real::<T>(1.0), Par::Seq);
        for block in &blocks[own] {
            let j = block.start - columns.start;
            let (vector, twin) = out[j * n..][..block.len() * n].split_at_mut(n);
            for (i, out) in vector.iter_mut().enumerate() {
                *out = entry(&x, i, j, block.len()) * factors[i];
            }
            normalise(vector);
            twin.iter_mut().zip(vector).for_each(|(out, x)| *out = x.conj());
        }
    });
    Some((values, vectors))
}

/// Row `i` of the vector in column `j`. That of a complex pair has its imaginary part in the next column.
#[inline(always)]
fn entry<T: Number>(x: &Mat<T>, i: usize, j: usize, width: usize) -> Complex64 {
    if width == 2 { Complex64::new(x[(i, j)].re(), x[(i, j + 1)].re()) } else { complex(x[(i, j)]) }
}

fn normalise(vector: &mut [Complex64]) {
    let inverse = 1.0 / vector.iter().fold(f64::MIN_POSITIVE, |most, x| most.max(x.l1_norm()));
    vector.iter_mut().for_each(|x| *x *= inverse);
    let larger =
        |best: usize, i: usize| if vector[i].norm_sqr() > vector[best].norm_sqr() { i } else { best };
    let largest = (0..vector.len()).fold(0, larger);
    let pivot = vector[largest];
    let phase = if pivot.im == 0.0 { Complex64::ONE } else { pivot.conj() / pivot.norm() };
    let length = norm(vector);
    vector.iter_mut().for_each(|x| *x = *x * phase / length);
    vector[largest].im = 0.0;
}

/// The eigenvectors of a Schur form for its diagonal `blocks` from the `first` on, by back substitution.
fn substitute<T: Number>(
    t: &Mat<T>,
    (values, noise): (&[Complex64], &[f64]),
    blocks: &[Range<usize>],
    first: usize,
) -> Mat<T> {
    let (left, end) = (blocks[first].start, blocks[blocks.len() - 1].end);
    let mut x = Mat::<T>::zeros(end, end - left);
    for (number, rows) in blocks.iter().enumerate().rev() {
        let at = |i: usize, j: usize| complex(t[(rows.start + i, rows.start + j)]);
        for own in &blocks[first.max(number)..] {
            let (j, value) = (own.start - left, values[own.start]);
            // Eigenvalues that differ only by rounding are moved apart, which keeps their vectors independent.
            let least = (f64::EPSILON * value.l1_norm().max(noise[own.start])).max(NEGLIGIBLE);
            let pivot = |x: Complex64| if x.l1_norm() < least { least.into() } else { x };
            let side = |i: usize| entry(&x, rows.start + i, j, own.len());
            let mut found = match (own == rows, rows.len()) {
                (true, 1) => [Complex64::ONE, Complex64::ZERO],
                (true, _) => {
                    let (b, c) = (at(0, 1).re, at(1, 0).re);
                    let most = b.abs().max(c.abs());
                    [(b.abs() / most).sqrt().copysign(b).into(), Complex64::I * (c.abs() / most).sqrt()]
                }
                (false, 1) => [side(0).over(pivot(at(0, 0) - value)), Complex64::ZERO],
                (false, _) => {
                    let system = [[at(0, 0) - value, at(0, 1)], [at(1, 0), at(1, 1) - value]];
                    solve_pair(system, [side(0), side(1)], pivot)
                }
            };
            let size = found[0].l1_norm() + found[1].l1_norm();
            if size > HUGE {
                (j..j + own.len())
                    .for_each(|j| x.col_as_slice_mut(j).iter_mut().for_each(|x| *x *= real::<T>(1.0 / size)));
                found = found.map(|x| x / size);
            }
            for (part, (i, found)) in
                (0..own.len()).flat_map(|part| rows.clone().zip(found).map(move |row| (part, row)))
            {
                let (known, column) = (
                    T::nearest(if part == 1 { found.im.into() } else { found }),
                    x.col_as_slice_mut(j + part),
                );
                column[i] = known;
                vectorized(
                    #[inline(always)]
                    || add(&mut column[..rows.start], -known, t.col_as_slice(i)),
                );
            }
        }
    }
    x
}

/// Solves two equations with complete pivoting. `pivot` keeps a divisor away from zero.
fn solve_pair(
    a: [[Complex64; 2]; 2],
    b: [Complex64; 2],
    pivot: impl Fn(Complex64) -> Complex64,
) -> [Complex64; 2] {
    let size = |k: usize| a[k / 2][k % 2].l1_norm();
    let best = (1..4).fold(0, |best, k| if size(k) > size(best) { k } else { best });
    let (i, j) = (best / 2, best % 2);
    let (first, mut x) = (pivot(a[i][j]), [Complex64::ZERO; 2]);
    let factor = a[1 - i][j].over(first);
    x[1 - j] = (b[1 - i] - factor * b[i]).over(pivot(a[1 - i][1 - j] - factor * a[i][1 - j]));
    x[j] = (b[i] - a[i][1 - j] * x[1 - j]).over(first);
    x
}
