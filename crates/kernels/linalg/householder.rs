//! Householder reflections, as LAPACK stores them: `I - tau v v^H`, where the first entry of `v` is an unstored 1.
//!
//! Work is cut into short tasks by shape alone, so the thread count changes no bit and a run can be interrupted.

use bytemuck::{cast_slice, cast_slice_mut};
use faer::linalg::matmul::matmul;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::traits::ComplexField;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use num_complex::ComplexFloat;
use tenzr_simd::vectorized;

use crate::complex;
use crate::panels::{Share, column_blocks, each};
use crate::small::{Entry, real};

/// How many reflections are applied at once, and to how many columns in one task.
const BLOCK: usize = 64;

/// Fewer columns than this are factored one by one.
const NARROW: usize = 16;

/// A task on whole columns takes about this many entries.
const TASK_ENTRIES: usize = 1 << 15;

/// An entry that faer computes with too.
pub(crate) trait Number: Entry + ComplexField<Real = f64> {}
impl<T: Entry + ComplexField<Real = f64>> Number for T {}

pub(crate) fn conj<T: Entry>(x: T) -> T {
    ComplexFloat::conj(x)
}

/// `x^H y`.
#[inline(always)]
pub(crate) fn dot<T: Entry>(x: &[T], y: &[T]) -> T {
    const LANES: usize = 16;
    if T::IS_COMPLEX && x.len() >= complex::SHORT {
        return T::nearest(complex::dot(cast_slice(x), cast_slice(y)));
    }
    let ((x, x_rest), (y, y_rest), mut sums) =
        (x.as_chunks::<LANES>(), y.as_chunks::<LANES>(), [real::<T>(0.0); LANES]);
    for (x, y) in x.iter().zip(y) {
        sums = std::array::from_fn(|lane| sums[lane] + conj(x[lane]) * y[lane]);
    }
    let rest = x_rest.iter().zip(y_rest).fold(real(0.0), |sum: T, (&x, &y)| sum + conj(x) * y);
    if x.is_empty() {
        rest
    } else {
        (0..LANES / 2).fold(rest, |sum, lane| sum + (sums[lane] + sums[lane + LANES / 2]))
    }
}

/// `y += factor * x`.
#[inline(always)]
pub(crate) fn add<T: Entry>(y: &mut [T], factor: T, x: &[T]) {
    if T::IS_COMPLEX && y.len() >= complex::SHORT {
        return complex::add(cast_slice_mut(y), bytemuck::cast(factor), cast_slice(x));
    }
    for (y, &x) in y.iter_mut().zip(x) {
        *y = *y + factor * x;
    }
}

/// The length of a vector whose entries are not huge, however tiny they are.
pub(crate) fn norm<T: Entry>(x: &[T]) -> f64 {
    let (squares, lift) = (dot(x, x).re(), 2.0f64.powi(600));
    if squares > 1e-250 {
        return squares.sqrt();
    }
    x.iter().map(|x| (x.re() * lift).powi(2) + (x.im() * lift).powi(2)).sum::<f64>().sqrt() / lift
}

/// Finds the reflection whose adjoint takes `x` to a real multiple of the first axis. Leaves that multiple in
/// `x[0]` and the rest of `v` after it, and gives `tau`.
pub(crate) fn reflection<T: Entry>(x: &mut [T]) -> T {
    let (first, rest) = (x[0], norm(&x[1..]));
    if rest == 0.0 && first.im() == 0.0 {
        return real(0.0);
    }
    let squares = (first * conj(first)).re() + rest * rest;
    let length = if (1e-250..1e250).contains(&squares) { squares.sqrt() } else { first.abs().hypot(rest) };
    let length = -length.copysign(first.re());
    if length.abs() < 1e-290 {
        x.fill(real(0.0));
        return real(0.0);
    }
    let scale = real::<T>(1.0).over(first - real::<T>(length));
    x.iter_mut().for_each(|x| *x = *x * scale);
    x[0] = real(length);
    (x[0] - first).over(x[0])
}

/// The whole `v` of what [`reflection`] left.
pub(crate) fn direction<T: Entry>(stored: &[T]) -> Vec<T> {
    [&[real(1.0)], &stored[1..]].concat()
}

/// `x = (I - tau v v^H) x`.
#[inline(always)]
pub(crate) fn reflect<T: Entry>(x: &mut [T], tau: T, v: &[T]) {
    add(x, -tau * dot(v, x), v);
}

pub(crate) fn column<T>(a: MatMut<'_, T>, j: usize) -> &mut [T] {
    a.col_mut(j).try_as_col_major_mut().expect("our matrices are column-major").as_slice_mut()
}

/// Calls `work(j, column, sum)` on each column, on all threads, and gives the total of the sums, which have `len`
/// entries. `work` must be `#[inline(always)]`.
pub(crate) fn sweep<T: Number>(
    a: MatMut<'_, T>,
    len: usize,
    share: Share,
    work: impl Fn(usize, &mut [T], &mut [T]) + Sync,
) -> Vec<T> {
    let width = (TASK_ENTRIES / a.nrows().max(1)).max(if len > 0 { 32 } else { 1 });
    let mut sums = vec![vec![real::<T>(0.0); len]; a.ncols().div_ceil(width).max(1)];
    each(share, column_blocks(a, width).zip(&mut sums).enumerate(), |(task, (mut block, sum))| {
        vectorized(
            #[inline(always)]
            || {
                for j in 0..block.ncols() {
                    work(task * width + j, column(block.rb_mut(), j), sum);
                }
            },
        )
    });
    let mut total = sums.swap_remove(0);
    sums.iter().for_each(|sum| add(&mut total, real(1.0), sum));
    total
}

/// Multiplies `c` from the left by the product of at most [`BLOCK`] reflections, or by its adjoint. Reflection `j`
/// starts on the diagonal of `stored`.
fn apply_block<T: Number>(stored: MatRef<'_, T>, taus: &[T], c: MatMut<'_, T>, adjoint: bool, share: Share) {
    let (count, one) = (taus.len(), real::<T>(1.0));
    if count < 4 || c.nrows() * c.ncols() <= 1024 {
        let vector =
            |j: usize| (j..stored.nrows()).map(|i| if i == j { one } else { stored[(i, j)] }).collect();
        let vectors: Vec<Vec<T>> = (0..count).map(vector).collect();
        sweep(
            c,
            0,
            share,
            #[inline(always)]
            |_, x, _| {
                for j in (0..count).map(|step| if adjoint { step } else { count - 1 - step }) {
                    reflect(&mut x[j..], if adjoint { conj(taus[j]) } else { taus[j] }, &vectors[j]);
                }
            },
        );
        return;
    }
    // The product is `I - v t v^H`, with an upper triangular `t`.
    let mut v = stored.subcols(0, count).to_owned();
    for j in 0..count {
        v.col_as_slice_mut(j)[..j].fill(real(0.0));
        v[(j, j)] = one;
    }
    let (mut gram, mut t) = (Mat::<T>::zeros(count, count), Mat::<T>::zeros(count, count));
    matmul(&mut gram, Accum::Replace, v.adjoint(), &v, one, Par::Seq);
    for j in 0..count {
        let mut above = vec![real::<T>(0.0); j];
        (0..j).for_each(|k| add(&mut above, -taus[j] * gram[(k, j)], &t.col_as_slice(k)[..=k]));
        t.col_as_slice_mut(j)[..j].copy_from_slice(&above);
        t[(j, j)] = taus[j];
    }
    let t = if adjoint { Mat::from_fn(count, count, |i, j| conj(t[(j, i)])) } else { t };
    each(share, column_blocks(c, BLOCK), |block| {
        let [mut inner, mut scaled] = [(); 2].map(|()| Mat::<T>::zeros(count, block.ncols()));
        matmul(&mut inner, Accum::Replace, v.adjoint(), block.rb(), one, Par::Seq);
        matmul(&mut scaled, Accum::Replace, &t, &inner, one, Par::Seq);
        matmul(block, Accum::Add, &v, &scaled, -one, Par::Seq);
    });
}

/// Multiplies `c` from the left by the product of the reflections that start on the diagonal of `stored`.
pub(crate) fn apply<T: Number>(stored: MatRef<'_, T>, taus: &[T], mut c: MatMut<'_, T>, share: Share) {
    for (block, taus) in taus.chunks(BLOCK).enumerate().rev() {
        let first = block * BLOCK;
        apply_block(stored.get(first.., first..), taus, c.rb_mut().get_mut(first.., ..), false, share);
    }
}

/// The first `columns` columns of that product. There must be as many as there are reflections, or more.
pub(crate) fn product<T: Number>(stored: MatRef<'_, T>, taus: &[T], columns: usize, share: Share) -> Mat<T> {
    let mut q = Mat::<T>::identity(stored.nrows(), columns);
    for (block, taus) in taus.chunks(BLOCK).enumerate().rev() {
        let first = block * BLOCK;
        apply_block(stored.get(first.., first..), taus, q.get_mut(first.., first..), false, share);
    }
    q
}

/// Overwrites `a` with `r` and the reflections of `q`, and gives their `tau`s.
pub(crate) fn qr<T: Number>(mut a: MatMut<'_, T>, share: Share) -> Vec<T> {
    let (steps, mut taus) = (a.nrows().min(a.ncols()), Vec::new());
    let width = if steps < NARROW { 1 } else { (steps / 4).min(BLOCK) };
    for first in (0..steps).step_by(width) {
        let (mut panel, rest) =
            a.rb_mut().get_mut(first.., first..).split_at_col_mut(width.min(steps - first));
        match panel.ncols() {
            1 => taus.push(reflection(column(panel.rb_mut(), 0))),
            _ => taus.extend(qr(panel.rb_mut(), share)),
        }
        if rest.ncols() > 0 {
            apply_block(panel.rb(), &taus[first..], rest, true, share);
        }
    }
    taus
}

/// As [`qr`], taking the longest remaining column at each step. `order` is permuted along with the columns.
pub(crate) fn pivoted_qr<T: Number>(a: &mut Mat<T>, order: &mut [i64], share: Share) -> Vec<T> {
    let steps = a.nrows().min(a.ncols());
    let step = |k: usize| {
        let lengths = (k..a.ncols()).map(|j| (j, norm(&a.col_as_slice(j)[k..])));
        let (longest, _) = lengths.fold((k, -1.0), |best, next| if next.1 > best.1 { next } else { best });
        if longest != k {
            faer::perm::swap_cols_idx(a.as_mut(), k, longest);
            order.swap(k, longest);
        }
        let (mut pivot, rest) = a.get_mut(k.., k..).split_at_col_mut(1);
        let tau = reflection(column(pivot.rb_mut(), 0));
        apply_block(pivot.rb(), &[tau], rest, true, share);
        tau
    };
    (0..steps).map(step).collect()
}
