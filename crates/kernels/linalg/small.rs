//! Unblocked routines on row-major matrices. They beat faer's set-up cost on small ones, and handle zero pivots
//! as LAPACK does.

use bytemuck::Pod;
use num_complex::{Complex64, ComplexFloat};

/// A double or a complex double.
pub trait Entry: ComplexFloat<Real = f64> + Pod + From<f64> {
    const IS_COMPLEX: bool = size_of::<Self>() > size_of::<f64>();

    /// Division that does not overflow on the way.
    fn over(self, divisor: Self) -> Self;

    /// The number, or its real part.
    fn nearest(z: Complex64) -> Self;
}

impl Entry for f64 {
    fn over(self, divisor: f64) -> f64 {
        self / divisor
    }

    fn nearest(z: Complex64) -> f64 {
        z.re
    }
}

impl Entry for Complex64 {
    fn over(self, divisor: Complex64) -> Complex64 {
        let size = divisor.re.abs().max(divisor.im.abs());
        self.unscale(size) / divisor.unscale(size)
    }

    fn nearest(z: Complex64) -> Complex64 {
        z
    }
}

pub fn real<T: Entry>(value: f64) -> T {
    value.into()
}

fn subtract<T: Entry>(row: &mut [T], factor: T, other: &[T]) {
    row.iter_mut().zip(other).for_each(|(x, &y)| *x = *x - factor * y);
}

/// Factors the lower triangle in place, and says whether the matrix is positive definite.
pub fn cholesky<T: Entry>(a: &mut [T], n: usize) -> bool {
    for j in 0..n {
        let mut root = 0.0;
        for i in j..n {
            let rest = (0..j).fold(a[i * n + j], |rest, k| rest - a[i * n + k] * a[j * n + k].conj());
            if i == j {
                root = rest.re().sqrt();
                if root.is_nan() || root == 0.0 {
                    return false;
                }
            }
            a[i * n + j] = if i == j { real(root) } else { rest.over(real(root)) };
        }
    }
    true
}

/// Overwrites `b`, of `n` rows, with the solution of a triangular system.
pub fn solve<T: Entry>(a: &[T], n: usize, lower: bool, unit_diagonal: bool, b: &mut [T]) {
    let columns = b.len() / n;
    for step in 0..n {
        let i = if lower { step } else { n - 1 - step };
        let (before, rest) = b.split_at_mut(i * columns);
        let (row, after) = rest.split_at_mut(columns);
        let (solved, factors) = if lower { (before, &a[i * n..]) } else { (after, &a[i * n + i + 1..]) };
        solved.chunks(columns).zip(factors).for_each(|(other, &factor)| subtract(row, factor, other));
        if !unit_diagonal {
            row.iter_mut().for_each(|x| *x = x.over(a[i * n + i]));
        }
    }
}

/// Factors in place with partial pivoting, and writes the order of the rows.
pub fn lu<T: Entry>(a: &mut [T], n: usize, order: &mut [i64]) {
    let m = order.len();
    order.iter_mut().zip(0..).for_each(|(row, i)| *row = i);
    for j in 0..m.min(n) {
        let best = (j..m)
            .fold(j, |best, i| if a[i * n + j].l1_norm() > a[best * n + j].l1_norm() { i } else { best });
        let (row, below) = a[j * n..].split_at_mut(n);
        if best != j {
            row.swap_with_slice(&mut below[(best - j - 1) * n..][..n]);
            order.swap(j, best);
        }
        for other in below.chunks_mut(n) {
            if !row[j].is_zero() {
                other[j] = other[j].over(row[j]);
            }
            let factor = other[j];
            subtract(&mut other[j + 1..], factor, &row[j + 1..]);
        }
    }
}
