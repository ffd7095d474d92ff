//! Copies between strided layouts: slices, broadcasts, reversals and transposes.

#[cfg(target_arch = "x86_64")]
mod registers;

use smallvec::SmallVec;
use tenzr_simd::pool::Disjoint;

use crate::layout::{Layout, View};
use crate::split;

/// The most bytes of one row that a tile covers.
const RUN_BYTES: usize = 1 << 15;

/// An axis, with its steps in the source and the destination in bytes.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from: isize,
    to: isize,
}

const UNIT: Axis = Axis { len: 1, from: 0, to: 0 };

/// Two axes of a copy. Both pointers are valid for `width` bytes at every step along them, and nothing else
/// uses those bytes of the destination.
#[derive(Clone, Copy)]
struct Tile {
    from: *const u8,
    to: *mut u8,
    width: usize,
    rows: Axis,
    columns: Axis,
}

impl Tile {
    /// The part of at most `rows` by `columns` elements that starts at `(row, column)`.
    #[inline(always)]
    fn part(self, (row, rows): (usize, usize), (column, columns): (usize, usize)) -> Tile {
        let (i, j) = (row as isize, column as isize);
        Tile {
            from: self.from.wrapping_offset(i * self.rows.from + j * self.columns.from),
            to: self.to.wrapping_offset(i * self.rows.to + j * self.columns.to),
            width: self.width,
            rows: Axis { len: rows.min(self.rows.len.saturating_sub(row)), ..self.rows },
            columns: Axis { len: columns.min(self.columns.len.saturating_sub(column)), ..self.columns },
        }
    }

    fn copy(mut self) {
        #[cfg(target_arch = "x86_64")]
        if registers::try_transpose(self) {
            return;
        }
        if self.columns.len < 8 && self.rows.len > self.columns.len && self.width <= 16 {
            std::mem::swap(&mut self.rows, &mut self.columns);
        }
        match self.width {
            1 => self.copy_as::<u8>(),
            2 => self.copy_as::<u16>(),
            4 => self.copy_as::<u32>(),
            8 => self.copy_as::<u64>(),
            16 => self.copy_as::<u128>(),
            // SAFETY: `each` gives pointers to one element, as the type's invariant describes.
            width => self.each(self.columns, |from, to| unsafe { copy_run(from, to, width) }),
        }
    }

    #[inline(always)]
    fn each(self, columns: Axis, visit: impl Fn(*const u8, *mut u8)) {
        for i in 0..self.rows.len as isize {
            let (from, to) =
                (self.from.wrapping_offset(i * self.rows.from), self.to.wrapping_offset(i * self.rows.to));
            for j in 0..columns.len as isize {
                visit(from.wrapping_offset(j * columns.from), to.wrapping_offset(j * columns.to));
            }
        }
    }

    fn copy_as<T: Copy>(self) {
        assert_eq!(self.width, size_of::<T>());
        // SAFETY: `each` gives pointers to one element, which is as wide as `T`.
        let element = |from: *const u8, to: *mut u8| unsafe {
            to.cast::<T>().write_unaligned(from.cast::<T>().read_unaligned())
        };
        let (step, Axis { len, from, to }) = (size_of::<T>() as isize, self.columns);
        // Steps that the compiler can see let it vectorise fills, reversals and every other element.
        match (to == step, from) {
            (true, 0) => self.each(Axis { len, from: 0, to: step }, element),
            (true, _) if from == -step => self.each(Axis { len, from: -step, to: step }, element),
            (true, _) if from == 2 * step => self.each(Axis { len, from: 2 * step, to: step }, element),
            _ => self.each(self.columns, element),
        }
    }
}

/// From about 2 KiB the C library copies with a string instruction, which on some processors is ten times slower
/// between addresses that are aligned differently. Those runs go in shorter pieces.
///
/// # Safety
/// Both pointers must be valid for `bytes`, which must not overlap.
#[inline(always)]
unsafe fn copy_run(from: *const u8, to: *mut u8, bytes: usize) {
    let (piece, mut done) = (if (from.addr() ^ to.addr()).is_multiple_of(32) { bytes } else { 2048 }, 0);
    while done < bytes {
        // SAFETY: the caller's promise.
        unsafe { to.add(done).copy_from_nonoverlapping(from.add(done), piece.min(bytes - done)) };
        done += piece;
    }
}

/// Copies `from` into `out` in row-major order.
pub fn copy(from: View, out: &mut [u8]) {
    let shape = from.layout.shape;
    let mut strides = SmallVec::<[isize; 4]>::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] as isize;
    }
    copy_into(from, out, Layout { offset: 0, shape, strides: &strides });
}

/// How many short rows to [`transpose`] at a time, so that they stay in the first cache.
pub(crate) const BAND: usize = 256;

/// Writes the columns of a small matrix whose rows have `len` elements as the rows of `out`, on this thread.
pub(crate) fn transpose<T: bytemuck::Pod>(matrix: &[T], len: usize, out: &mut [T]) {
    let rows = matrix.len() / len;
    assert!(rows * len == matrix.len() && matrix.len() == out.len());
    // SAFETY: both hold that many elements, and `out` is borrowed whole.
    unsafe { transpose_block(matrix.as_ptr(), out.as_mut_ptr(), [rows, len], [len, rows]) }
}

/// Writes the columns of a matrix of `[rows, len]` elements as rows, on this thread. `pitches` are the elements from one
/// row to the next in the source and in the destination.
///
/// # Safety
/// Both matrices must lie in their buffers, and nothing else may use the second.
pub unsafe fn transpose_block<T>(from: *const T, to: *mut T, [rows, len]: [usize; 2], pitches: [usize; 2]) {
    let (width, [down, across]) = (size_of::<T>(), pitches.map(|pitch| (pitch * size_of::<T>()) as isize));
    let (columns, rows) =
        (Axis { len: rows, from: down, to: width as isize }, Axis { len, from: width as isize, to: across });
    Tile { from: from.cast(), to: to.cast(), width, rows, columns }.copy();
}

/// The axes that are longer than 1, merged where possible, with the destination's innermost first.
fn simplify(from: Layout, to: Layout, width: isize) -> SmallVec<[Axis; 4]> {
    let mut axes = SmallVec::<[Axis; 4]>::new();
    for i in (0..to.shape.len()).rev().filter(|&i| to.shape[i] > 1) {
        axes.push(Axis { len: to.shape[i], from: from.strides[i] * width, to: to.strides[i] * width });
    }
    axes.sort_unstable_by_key(|axis| axis.to);
    let mut reach = width;
    for axis in &axes {
        assert!(axis.to >= reach, "the destination must run forward and not overlap itself");
        reach += (axis.len as isize - 1) * axis.to;
    }
    axes.dedup_by(|outer, inner| {
        let joins =
            outer.from == inner.from * inner.len as isize && outer.to == inner.to * inner.len as isize;
        inner.len *= if joins { outer.len } else { 1 };
        joins
    });
    axes
}

/// Copies `from` to the elements of `out` that `to` picks.
pub fn copy_into(from: View, out: &mut [u8], to: Layout) {
    let mut width = from.width;
    assert!(from.layout.shape == to.shape && from.layout.fits(from.bytes.len() / width));
    assert!(to.fits(out.len() / width));
    if to.shape.contains(&0) {
        return;
    }
    let (source, target) = ((from.layout.offset * width) as isize, (to.offset * width) as isize);
    let mut axes = simplify(from.layout, to, width as isize);
    if let Some(&run) = axes.first().filter(|run| run.from == width as isize && run.to == width as isize) {
        // A contiguous run moves as one wide element.
        width *= run.len;
        axes.remove(0);
    }
    if width > 2 * RUN_BYTES {
        // Long runs are cut lengthwise, so that threads can share them.
        let (whole, out) = (width, Disjoint::new(out));
        let pieces = whole.div_ceil(RUN_BYTES);
        let count: usize = axes.iter().map(|axis| axis.len).product();
        return split::ranges(count * pieces, RUN_BYTES, &|range| {
            let mut item = range.start;
            while item < range.end {
                let (first, taken) = (item % pieces, (pieces - item % pieces).min(range.end - item));
                let (start, end) = (first * RUN_BYTES, whole.min((first + taken) * RUN_BYTES));
                let (i, j) = locate(&axes, item / pieces);
                // SAFETY: the destination does not overlap itself, and each piece is in one range.
                let piece = unsafe { out.range((target + j) as usize + start, end - start) };
                let bytes = &from.bytes[(source + i) as usize..][start..end];
                // SAFETY: the two slices are equally long.
                unsafe { copy_run(bytes.as_ptr(), piece.as_mut_ptr(), piece.len()) };
                item += taken;
            }
        });
    }

    let columns = if axes.is_empty() { UNIT } else { axes.remove(0) };
    let nearest = (0..axes.len()).filter(|&i| axes[i].from != 0).min_by_key(|&i| axes[i].from.abs());
    let across = nearest.filter(|&i| axes[i].from.abs() < columns.from.abs() && width < 256);
    let rows = if axes.is_empty() { UNIT } else { axes.remove(across.unwrap_or(0)) };
    let tile_columns = match across {
        Some(_) => (2048 / width).clamp(16, 512).max(RUN_BYTES / (width * rows.len)),
        None => RUN_BYTES.div_ceil(width),
    };
    let tile_columns = tile_columns.next_multiple_of(if width < 256 { 16 } else { 1 }).min(columns.len);
    let tile_rows = match across {
        Some(_) => (RUN_BYTES / (width * tile_columns)).max(256 / width).next_multiple_of(16),
        None => (RUN_BYTES / 2).div_ceil(width * tile_columns),
    };
    let tile_rows = tile_rows.min(rows.len);
    let (across, down) = (columns.len.div_ceil(tile_columns), rows.len.div_ceil(tile_rows));
    let planes: usize = axes.iter().map(|axis| axis.len).product();
    let out = Disjoint::new(out);
    split::ranges(planes * down * across, tile_rows * tile_columns * width.max(8), &|range| {
        for item in range {
            let (i, j) = locate(&axes, item / (across * down));
            // Both layouts were checked against their buffers, and each item is a different part of `out`.
            let (from, to) =
                (from.bytes.as_ptr().wrapping_offset(source + i), out.as_ptr().wrapping_offset(target + j));
            let (row, column) = (item / across % down * tile_rows, item % across * tile_columns);
            Tile { from, to, width, rows, columns }.part((row, tile_rows), (column, tile_columns)).copy();
        }
    });
}

/// The source and destination offsets of the `index`th position along `axes`.
fn locate(axes: &[Axis], mut index: usize) -> (isize, isize) {
    axes.iter().fold((0, 0), |(from, to), axis| {
        let step = (index % axis.len) as isize;
        index /= axis.len;
        (from + step * axis.from, to + step * axis.to)
    })
}
