//! The Schur form, by Francis's steps. Large matrices take many at once, as `multishift.rs` has it.

use std::ops::Range;

use faer::Mat;
use num_complex::ComplexFloat;
use tenzr_simd::vectorized;

use crate::complex;
use crate::condensed::hessenberg;
use crate::householder::{self, Number, conj, reflection};
use crate::panels::Share;
use crate::small::real;

/// Entries below this count as zero in a matrix whose largest is near 1.
pub(crate) const TINY: f64 = 1e-280;

/// A matrix of 2 by 2, by rows, whose eigenvalues are the shifts of one step.
pub(crate) type Shifts<T> = [T; 4];

/// A matrix as `z t z^H`.
pub(crate) struct Schur<T> {
    pub t: Mat<T>,
    pub z: Mat<T>,
    /// The columns of `z` that are being changed are zero before this row, and so far below the diagonal.
    pub(crate) band: (usize, usize),
}

/// Multiplies some rows of the `N` columns from `at` on by `I - tau v v^H`, where `v[0]` is 1.
#[inline(always)]
fn reflect_columns<T: Number, const N: usize>(
    a: &mut Mat<T>,
    at: usize,
    rows: Range<usize>,
    tau: T,
    v: [T; N],
) {
    let (pitch, mut factors) = (a.col_stride(), v);
    factors.iter_mut().for_each(|x| *x = -tau * conj(*x));
    assert!(rows.start <= rows.end && rows.end <= a.nrows() && at + N <= a.ncols());
    let first = a.as_ptr_mut().wrapping_add(rows.start);
    // SAFETY: each is a part of another column of `a`, which is borrowed and column-major.
    let column = |j: usize| unsafe {
        std::slice::from_raw_parts_mut(first.offset((at + j) as isize * pitch), rows.len())
    };
    if T::IS_COMPLEX && N == 3 {
        let columns = [0, 1, 2].map(|j| bytemuck::cast_slice_mut(column(j)));
        let three = |x: [T; N]| [0, 1, 2].map(|j| bytemuck::cast(x[j]));
        return complex::reflect_rows(columns, three(v), three(factors));
    }
    let columns: [&mut [T]; N] = std::array::from_fn(column);
    #[allow(clippy::needless_range_loop, reason = "the index runs along every column")]
    for i in 0..rows.len() {
        let sum = (1..N).fold(columns[0][i], |sum, j| sum + columns[j][i] * v[j]);
        for j in 0..N {
            columns[j][i] += sum * factors[j];
        }
    }
}

impl<T: Number> Schur<T> {
    pub(crate) fn new(t: Mat<T>, z: Mat<T>) -> Schur<T> {
        Schur { band: (0, z.nrows()), t, z }
    }

    /// `t` is upper triangular, but for a block of 2 by 2 for each complex pair of a real matrix's eigenvalues.
    pub fn of(t: Mat<T>, share: Share) -> Option<Schur<T>> {
        let mut schur = Schur::hessenberg(t, share);
        schur.converge(share).map(|()| schur)
    }

    /// The first step, after which `t` is zero below its first subdiagonal.
    pub(crate) fn hessenberg(mut t: Mat<T>, share: Share) -> Schur<T> {
        let (n, taus) = (t.nrows(), hessenberg(&mut t, share));
        let mut z = Mat::<T>::identity(n, n);
        z.get_mut(1.., 1..).copy_from(householder::product(t.get(1.., ..), &taus, n - 1, share));
        (0..n).for_each(|j| t.col_as_slice_mut(j)[n.min(j + 2)..].fill(real(0.0)));
        Schur::new(t, z)
    }

    /// Takes `t` from Hessenberg form to Schur form, from the bottom up.
    pub(crate) fn converge(&mut self, share: Share) -> Option<()> {
        let n = self.t.nrows();
        let (mut end, mut steps) = (n, 0);
        while end > 1 {
            let start = (1..end).rfind(|&i| self.splits_at(i)).unwrap_or(0);
            steps += 1;
            match end - start {
                1 => (end, steps) = (start, 0),
                2 => {
                    self.settle_pair(start);
                    (end, steps) = (start, 0);
                }
                _ if steps > 30 * n.max(10) => return None,
                _ if n >= crate::multishift::LEAST => self.round(start..end, steps % 6 == 0, share)?,
                _ => {
                    let shifts = if steps % 10 == 0 { self.odd_shifts(end) } else { self.pair(end - 2) };
                    self.chase(start..end - 1, Some(shifts), end);
                }
            }
        }
        Some(())
    }

    /// Clears the entry to the left of the diagonal in row `i` if it is negligible, and says whether it is.
    fn splits_at(&mut self, i: usize) -> bool {
        let size =
            |i: usize, j: usize| if i.max(j) < self.t.nrows() { self.t[(i, j)].l1_norm() } else { 0.0 };
        let (below, mut around) = (size(i, i - 1), size(i - 1, i - 1) + size(i, i));
        if around == 0.0 {
            around = size(i - 1, i.wrapping_sub(2)) + size(i + 1, i);
        }
        // Ahues and Tisseur's second test keeps the small eigenvalues of a graded matrix accurate.
        let moves_little = || {
            let gap = (self.t[(i - 1, i - 1)] - self.t[(i, i)]).l1_norm();
            below * size(i - 1, i) <= (f64::EPSILON * size(i, i) * gap).max(TINY)
        };
        let negligible = below <= TINY || (below <= f64::EPSILON * around && moves_little());
        if negligible {
            self.t[(i, i - 1)] = real(0.0);
        }
        negligible
    }

    /// The block of 2 by 2 at row `i`.
    pub(crate) fn pair(&self, i: usize) -> Shifts<T> {
        [self.t[(i, i)], self.t[(i, i + 1)], self.t[(i + 1, i)], self.t[(i + 1, i + 1)]]
    }

    /// Shifts near the last entries before `end`, for when the usual ones make no progress.
    pub(crate) fn odd_shifts(&self, end: usize) -> Shifts<T> {
        let (t, last) = (&self.t, end - 1);
        let size = real::<T>(t[(last, last - 1)].l1_norm() + t[(last - 1, last - 2)].l1_norm());
        let centre = t[(last, last)] + size * real::<T>(0.75);
        [centre, size * real::<T>(-0.4375), size, centre]
    }

    /// Changes the basis from row `at` on by the reflection whose first column lies along `x`, and gives what that
    /// makes of `x[0]`. Rows from `end` on are zero in those columns, and columns before `at` are left alone.
    pub(crate) fn turn<const N: usize>(&mut self, at: usize, mut x: [T; N], end: usize) -> T {
        let (tau, Schur { t, z, band: (first, below) }) = (reflection(&mut x), self);
        let length = std::mem::replace(&mut x[0], real(1.0));
        let (v, adjoint, factors) = (x, x.map(conj), x.map(|v| v * conj(tau)));
        vectorized(
            #[inline(always)]
            || {
                let (n, pitch) = (t.nrows(), t.col_stride());
                assert!(at + N <= n && n == t.ncols());
                let top = t.as_ptr_mut().wrapping_add(at);
                for j in at..n {
                    // SAFETY: the rows from `at` on of one column of `t`, which is borrowed and column-major.
                    let x = unsafe { &mut *top.offset(j as isize * pitch).cast::<[T; N]>() };
                    let sum = (1..N).fold(x[0], |sum, i| sum + adjoint[i] * x[i]);
                    for i in 0..N {
                        x[i] -= sum * factors[i];
                    }
                }
                reflect_columns(t, at, 0..end, tau, v);
                reflect_columns(z, at, *first..n.min(at + N + *below), tau, v);
            },
        );
        length
    }

    /// Moves a bulge down through `rows` of an unreduced block that has `end` as its end. With `shifts`, the
    /// block starts where they do, and the bulge is new.
    pub(crate) fn chase(&mut self, rows: Range<usize>, mut shifts: Option<Shifts<T>>, end: usize) {
        for k in rows {
            if let Some([a, b, c, d]) = shifts.take() {
                let at = |i: usize, j: usize| self.t[(k + i, k + j)];
                let (p, q) = (at(0, 0) - a, at(0, 0) - d);
                let scale =
                    real::<T>(1.0 / [p, q, c, at(1, 0)].iter().map(|x| x.l1_norm()).sum::<f64>().max(TINY));
                let below = at(1, 0) * scale;
                let first = p * scale * q - c * scale * b + at(0, 1) * below;
                self.turn(k, [first, below * (p + at(1, 1) - d), below * at(2, 1)], end.min(k + 4));
                continue;
            }
            let bulge = &mut self.t.col_as_slice_mut(k - 1)[k..end.min(k + 3)];
            let mut take = |i: usize| std::mem::replace(&mut bulge[i], real(0.0));
            self.t[(k, k - 1)] = if k + 2 < end {
                let x = [take(0), take(1), take(2)];
                self.turn(k, x, end.min(k + 4))
            } else {
                let x = [take(0), take(1)];
                self.turn(k, x, end)
            };
        }
    }

    /// Makes a block of 2 by 2 triangular, or gives it an equal diagonal if that would take complex numbers.
    pub(crate) fn settle_pair(&mut self, i: usize) {
        let is_real = !T::IS_COMPLEX;
        let parts = |t: &Mat<T>| {
            let parts = [(t[(i, i)] - t[(i + 1, i + 1)]) * real::<T>(0.5), t[(i, i + 1)], t[(i + 1, i)]];
            let scale = parts.iter().fold(f64::MIN_POSITIVE, |largest, x| x.l1_norm().max(largest));
            parts.map(|x| x.over(real(scale)))
        };
        let [p, b, c] = parts(&self.t);
        if is_real && (p * p + b * c).re() < 0.0 {
            let angle = if p == real(0.0) { 0.0 } else { (-2.0 * p.re() / (b + c).re()).atan() / 2.0 };
            self.turn(i, [real(angle.cos()), real(angle.sin())], i + 2);
            let mean = (self.t[(i, i)] + self.t[(i + 1, i + 1)]) * real::<T>(0.5);
            (self.t[(i, i)], self.t[(i + 1, i + 1)]) = (mean, mean);
        }
        let [p, b, c] = parts(&self.t);
        if !(is_real && (p * p + b * c).re() < 0.0) && c != real(0.0) {
            let root = ComplexFloat::sqrt(p * p + b * c);
            self.turn(i, [if (conj(p) * root).re() < 0.0 { p - root } else { p + root }, c], i + 2);
            self.t[(i + 1, i)] = real(0.0);
        }
    }
}
