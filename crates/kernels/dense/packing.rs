//! Copies between a product's strided buffers and the packed blocks that tiles use.

use std::ops::Range;

use crate::blocked::Blocked;
use crate::copy::{Block, Side};
use crate::nest::{A, B, OUT, Walk, shifted};
use crate::product::Buffers;
use crate::split::{Part, chunks};
use crate::strategy::Strategy;
use crate::tile::PAIRS;
use crate::vector::Real;

/// Part of a walk through a strided buffer, and the step that matches it in a packed one.
type Edge<'a> = (&'a Walk, Range<usize>, usize);

/// Covers a box with blocks. `visit` gets each one's offsets in the strided and the packed buffer, and its
/// sides as those of a copy from the first to the second.
fn cover(
    which: usize,
    (xs, x_range, x_step): Edge,
    (ys, y_range, y_step): Edge,
    mut visit: impl FnMut(isize, usize, [Side; 2]),
) {
    let side = |walk: &Walk, len, step| Side { len, from: walk.inner().steps[which], to: step as isize };
    let mut x = 0;
    xs.stretches(x_range, |x_at, x_len| {
        let mut y = 0;
        ys.stretches(y_range.clone(), |y_at, y_len| {
            visit(
                x_at[which] + y_at[which],
                x * x_step + y * y_step,
                [side(xs, x_len, x_step), side(ys, y_len, y_step)],
            );
            y += y_len;
        });
        x += x_len;
    });
}

impl<T: Real> Blocked<T> {
    /// Like all that pack, it says whether the words that it made are fit for their instruction.
    unsafe fn pack(&self, which: usize, from: *const u8, [x, y]: [Edge; 2], to: *mut T) -> bool {
        let (operand, mut is_exact) = (&self.operands[which], true);
        cover(which, x, y, |at, shift, sides| {
            let from = from.wrapping_offset(at * operand.size as isize);
            // SAFETY: the box lies in the operand, and the packed block has room for it.
            unsafe {
                let block = Block { from, to: to.add(shift), sides, add: false };
                match &operand.wording {
                    Some(wording) => is_exact &= wording.pack(&block, operand.kernels.copy),
                    None => (operand.kernels.copy)(&block),
                }
            }
        });
        is_exact
    }

    /// What packing both operands would say.
    ///
    /// # Safety
    /// The buffers must hold all that the nest reaches.
    pub unsafe fn packs_exactly(&self, buffers: &Buffers) -> bool {
        const SIDE: usize = 64;
        let (Strategy { batch, start, depth, .. }, mut block) = (&self.strategy, [T::zeroed(); SIDE * SIDE]);
        let is_exact = |(entry, which): (usize, usize)| {
            let ((a, b, _), operand) =
                (self.addresses(buffers, shifted(*start, batch.at(entry), 1)), &self.operands[which]);
            let steps =
                if operand.is_along(operand.depth.inner().steps[which]) { [SIDE, 1] } else { [1, SIDE] };
            chunks(0..operand.lines.len(), SIDE).all(|lines| {
                // SAFETY: these lie in the operand, and fit the block.
                chunks(0..depth.len(), SIDE).all(|terms| unsafe {
                    self.pack_lines(which, [a, b][which], [lines.clone(), terms], steps, block.as_mut_ptr())
                })
            })
        };
        self.kernels.mode != PAIRS
            || (0..batch.len()).flat_map(|entry| [(entry, A), (entry, B)]).all(is_exact)
    }

    /// Packs some rows or columns, and some terms, of an operand's batch entry at `from`, with `steps`
    /// between each.
    ///
    /// # Safety
    /// They must lie in the operand, and `to` must have room for them.
    pub unsafe fn pack_lines(
        &self,
        which: usize,
        from: *const u8,
        [lines, terms]: [Range<usize>; 2],
        steps: [usize; 2],
        to: *mut T,
    ) -> bool {
        let operand = &self.operands[which];
        // SAFETY: as for the caller.
        unsafe {
            self.pack(which, from, [(&operand.lines, lines, steps[0]), (&operand.depth, terms, steps[1])], to)
        }
    }

    /// Packs a block of the batch entry of `b` at `from`, one panel after the other.
    ///
    /// # Safety
    /// As for [`Blocked::pack_lines`].
    pub unsafe fn pack_b(&self, from: *const u8, block: &Part, to: *mut T) -> bool {
        let mut is_exact = true;
        let (b, depth, panel) = (&self.operands[B], block.depth.len(), self.strategy.panel);
        // Rows are read a few at a time from end to end, since memory is slow to give short pieces of many.
        let strip = if b.lines.inner().steps[B] == 1 && block.cols.len() > panel { 8 } else { depth };
        for terms in chunks(block.depth.clone(), strip) {
            for cols in chunks(block.cols.clone(), panel) {
                let at = (cols.start - block.cols.start) * depth + (terms.start - block.depth.start) * panel;
                // SAFETY: as for the caller.
                is_exact &= unsafe {
                    self.pack(B, from, [(&b.depth, terms.clone(), panel), (&b.lines, cols, 1)], to.add(at))
                };
            }
        }
        is_exact
    }

    /// Moves finished rows and columns into the batch entry of the result at `to`.
    ///
    /// # Safety
    /// `from` must hold them, and no other thread may use their places in the result.
    pub unsafe fn unpack(&self, from: *const T, [rows, cols]: [Range<usize>; 2], to: *mut T, add: bool) {
        let (copy, [row_walk, col_walk]) = (self.kernels.readers.copy, &self.result);
        cover(OUT, (row_walk, rows, self.strategy.block_cols), (col_walk, cols, 1), |at, shift, sides| {
            let sides = sides.map(|Side { len, from, to }| Side { len, from: to, to: from });
            // SAFETY: as for the caller.
            unsafe { copy(&Block { from: from.add(shift).cast(), to: to.offset(at), sides, add }) }
        });
    }
}
