//! The QR iteration on large matrices, after Braman, Byers and Mathias: early deflation, and chains of bulges.
//!
//! Both work on a small window of the diagonal, whose change of basis reaches the rest by products. faer has that
//! too, but on one thread and in one call that nothing can interrupt.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::reborrow::Reborrow;
use faer::{Accum, Mat, MatRef, Par};

use crate::householder::{Number, conj, reflect, reflection};
use crate::panels::{Share, column_blocks, each};
use crate::schur::{Schur, Shifts, TINY};
use crate::small::{self, real};

/// A smaller matrix takes its steps one by one.
pub(crate) const LEAST: usize = 96;

/// How many rows or columns beside a window make one task.
const STRIP: usize = 192;

/// A copy of a part of a matrix. `to_owned` would go entry by entry.
fn copied<T: Number>(a: MatRef<'_, T>) -> Mat<T> {
    let mut copy = Mat::zeros(a.nrows(), a.ncols());
    for (j, column) in a.col_iter().enumerate() {
        let column = column.try_as_col_major().expect("our matrices are column-major");
        copy.col_as_slice_mut(j).copy_from_slice(column.as_slice());
    }
    copy
}

impl<T: Number> Schur<T> {
    /// Deflates what it can at the end of an unreduced block, and then takes many steps on the rest.
    pub(crate) fn round(&mut self, block: Range<usize>, is_stuck: bool, share: Share) -> Option<()> {
        let (start, len) = (block.start, block.len());
        let bulges = (len / len.ilog2() as usize / 3).clamp(4, if len < 3000 { 32 } else { 64 });
        let size = if len < 64 { len } else { 4 * bulges };
        let (mut shifts, kept) = self.deflate(start, block.end - size..block.end, share)?;
        let end = block.end - size + kept;
        // While much deflates, another look is cheaper than the steps.
        if 7 * (size - kept) > size || end - start < 4 {
            return Some(());
        }
        shifts.truncate(bulges);
        if is_stuck || shifts.is_empty() {
            shifts =
                (start + 3..=end).rev().step_by(2).take(bulges).map(|end| self.odd_shifts(end)).collect();
        }
        self.chase_chain(start..end, &shifts, share);
        Some(())
    }

    /// A copy of a block of the diagonal, in its own basis.
    fn window(&self, rows: Range<usize>) -> Schur<T> {
        let mut z = Mat::zeros(rows.len(), rows.len());
        z.diagonal_mut().fill(real(1.0));
        Schur::new(copied(self.t.get(rows.clone(), rows)), z)
    }

    /// Puts a window back at row `top`, and gives its basis to all that lies above it and to its right.
    fn restore(&mut self, top: usize, Schur { t, z: basis, .. }: &Schur<T>, share: Share) {
        let (len, one) = (t.nrows(), real::<T>(1.0));
        let (left, right) = self.t.as_mut().split_at_col_mut(top + len);
        let (above, rest) = left.subcols_mut(top, len).split_at_row_mut(top);
        rest.subrows_mut(0, len).copy_from(t);
        let strips = [above, self.z.as_mut().subcols_mut(top, len)].into_iter().flat_map(|columns| {
            column_blocks(columns.transpose_mut(), STRIP).map(|strip| (strip.transpose_mut(), false))
        });
        let beside = column_blocks(right.subrows_mut(top, len), STRIP).map(|strip| (strip, true));
        each(share, strips.chain(beside), |(strip, is_beside)| {
            let old = copied(strip.rb());
            match is_beside {
                true => matmul(strip, Accum::Replace, basis.adjoint(), &old, one, Par::Seq),
                false => matmul(strip, Accum::Replace, &old, basis, one, Par::Seq),
            }
        });
    }

    /// Takes a step for each pair of shifts, with their bulges three rows apart.
    fn chase_chain(&mut self, Range { start, end }: Range<usize>, shifts: &[Shifts<T>], share: Share) {
        // The row at which each bulge is next moved. It is gone at the last.
        let mut next = vec![start; shifts.len()];
        while let Some(&last) = next.last().filter(|&&last| last + 1 < end) {
            let top = last.saturating_sub(1).max(start);
            let bottom = end.min(top + 6 * shifts.len() + 12);
            let (mut window, mut limit) =
                (self.window(top..bottom), if bottom == end { end - 1 } else { bottom - 3 });
            for (ahead, (row, &shifts)) in next.iter_mut().zip(shifts).enumerate() {
                if *row < limit {
                    window.band = (*row - top, 2 * ahead);
                    window.chase(*row - top..limit - top, (*row == start).then_some(shifts), bottom - top);
                    *row = limit;
                }
                limit = if *row + 1 == end { *row } else { row.saturating_sub(3) };
            }
            self.restore(top, &window, share);
        }
    }

    /// The size of the diagonal block of a Schur form that ends at `end`, and starts at `first` or later.
    fn block_before(&self, end: usize, first: usize) -> usize {
        1 + usize::from(end >= first + 2 && self.t[(end - 1, end - 2)] != real(0.0))
    }

    /// Brings the last `rows` of the block that begins at `start` to Schur form. That spreads the one entry to their
    /// left over a column, and each eigenvalue whose entry there is negligible is final. Gives the others as
    /// shifts, and their number.
    fn deflate(&mut self, start: usize, rows: Range<usize>, share: Share) -> Option<(Vec<Shifts<T>>, usize)> {
        let (top, mut window) = (rows.start, self.window(rows.clone()));
        window.converge(share)?;
        let link = if top == start { real(0.0) } else { self.t[(top, top - 1)] };
        let (mut tried, mut kept) = (0, rows.len());
        'blocks: while tried < kept {
            let (size, t) = (window.block_before(kept, tried), &window.t);
            let mut at = kept - size;
            let off = if size == 2 {
                t[(at, at + 1)].l1_norm().sqrt() * t[(at + 1, at)].l1_norm().sqrt()
            } else {
                0.0
            };
            let scale =
                Some(t[(at, at)].l1_norm() + off).filter(|&scale| scale > 0.0).unwrap_or(link.l1_norm());
            if (at..kept).all(|j| (link * window.z[(0, j)]).l1_norm() <= (f64::EPSILON * scale).max(TINY)) {
                kept = at;
                continue;
            }
            while at > tried {
                let before = window.block_before(at, tried);
                at -= before;
                if !window.swap(at, before, size) {
                    break 'blocks;
                }
            }
            tried += size;
        }

        let (mut shifts, mut single, mut at) = (Vec::new(), None, 0);
        while at < kept {
            let size = 1 + usize::from(at + 1 < kept && window.t[(at + 1, at)] != real(0.0));
            match (size, single) {
                (2, _) => shifts.push(window.pair(at)),
                (_, None) => single = Some(window.t[(at, at)]),
                (_, Some(other)) => {
                    shifts.push([other, real(0.0), real(0.0), window.t[(at, at)]]);
                    single = None;
                }
            }
            at += size;
        }
        if kept < rows.len() {
            // With that column before it, what is kept is one more matrix to reduce.
            let entry = |i: usize, j: usize| match (i, j) {
                (0, _) => real(0.0),
                (_, 0) => link * conj(window.z[(0, i - 1)]),
                _ => window.t[(i - 1, j - 1)],
            };
            let mut link = real(0.0);
            if kept > 0 {
                let Schur { t, z, .. } = Schur::hessenberg(Mat::from_fn(kept + 1, kept + 1, entry), share);
                let inner = Schur::new(copied(t.get(1.., 1..)), copied(z.get(1.., 1..)));
                window.restore(0, &inner, share);
                link = t[(1, 0)];
            }
            self.restore(top, &window, share);
            if top > start {
                self.t[(top, top - 1)] = link;
            }
        }
        Some((shifts, kept))
    }

    /// Exchanges the diagonal blocks of sizes `p` and `q` from row `at` on, unless that would be inaccurate.
    fn swap(&mut self, at: usize, p: usize, q: usize) -> bool {
        let (n, zero) = (p + q, real::<T>(0.0));
        let entry = |i: usize, j: usize| if i.max(j) < n { self.t[(at + i, at + j)] } else { zero };
        // The columns of `basis` span the space of the second block, which the reflections bring to the front.
        let mut basis = [[zero; 4]; 2];
        if n == 2 {
            basis[0] = [entry(0, 1), entry(1, 1) - entry(0, 0), zero, zero];
        } else {
            let Some(found) = invariant_space(entry, p, q) else { return false };
            basis = found;
        }
        if q == 2 {
            let mut columns: [[T; 4]; 4] = std::array::from_fn(|j| std::array::from_fn(|i| entry(i, j)));
            let largest = columns.iter().flatten().fold(0.0, |largest: f64, x| largest.max(x.l1_norm()));
            for k in 0..2 {
                let mut v = basis[k];
                let tau = reflection(&mut v[k..n]);
                v[k] = real(1.0);
                let v = &v[k..n];
                columns
                    .iter_mut()
                    .chain(&mut basis[k + 1..])
                    .for_each(|x| reflect(&mut x[k..n], conj(tau), v));
                for i in 0..n {
                    let sum = columns[k..].iter().zip(v).fold(zero, |sum, (column, &v)| sum + column[i] * v);
                    columns[k..].iter_mut().zip(v).for_each(|(column, &v)| column[i] -= sum * tau * conj(v));
                }
            }
            if !columns[..2]
                .iter()
                .flat_map(|x| &x[2..])
                .all(|x| x.l1_norm() <= 10.0 * f64::EPSILON * largest)
            {
                return false;
            }
        }
        for (k, x) in basis.iter().enumerate().take(q) {
            // A reflection leaves the columns before it alone, and the second must reach one of those.
            if k == 1 {
                let mut v = *x;
                let tau = reflection(&mut v[1..n]);
                v[1] = real(1.0);
                reflect(&mut self.t.col_as_slice_mut(at)[at + 1..at + n], conj(tau), &v[1..n]);
            }
            match x[k..n] {
                [a, b] => self.turn(at + k, [a, b], at + n),
                [a, b, c] => self.turn(at + k, [a, b, c], at + n),
                _ => self.turn(at, *x, at + n),
            };
        }
        (at..at + q).for_each(|j| self.t.col_as_slice_mut(j)[at + q..at + n].fill(zero));
        true
    }
}

/// The columns of `[-x; 1]`, where `a x - x b = c` and the matrix is `[a c; 0 b]`, with `a` of `p` and `b` of `q` rows.
fn invariant_space<T: Number>(entry: impl Fn(usize, usize) -> T, p: usize, q: usize) -> Option<[[T; 4]; 2]> {
    let (count, zero) = (p * q, real::<T>(0.0));
    let (mut system, mut order) = ([zero; 16], [0; 4]);
    for (row, column) in (0..count).flat_map(|row| (0..count).map(move |column| (row, column))) {
        let ((i, j), (k, l)) = ((row % p, row / p), (column % p, column / p));
        let (a, b) =
            (if j == l { entry(i, k) } else { zero }, if i == k { entry(p + l, p + j) } else { zero });
        system[row * count + column] = a - b;
    }
    let system = &mut system[..count * count];
    small::lu(system, count, &mut order[..count]);
    let mut x = order.map(|row| -entry(row as usize % p, p + row as usize / p));
    small::solve(system, count, true, true, &mut x[..count]);
    small::solve(system, count, false, false, &mut x[..count]);
    let column =
        |j: usize| std::array::from_fn(|i| if i < p { x[i + j * p] } else { real(f64::from(i == p + j)) });
    x[..count].iter().all(|x| x.l1_norm() < 1e100).then(|| [column(0), column(1)])
}
