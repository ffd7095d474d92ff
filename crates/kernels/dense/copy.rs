//! Strided copies of a block, which pack operands and unpack results.

use bytemuck::Zeroable;

use crate::vector::{Isa, MAX_LANES, Real, Source};

/// One side of a block, with its steps in elements.
#[derive(Clone, Copy)]
pub(crate) struct Side {
    pub len: usize,
    pub from: isize,
    pub to: isize,
}

pub(crate) struct Block<T> {
    pub from: *const u8,
    pub to: *mut T,
    pub sides: [Side; 2],
    /// Whether the values are added to those in `to`.
    pub add: bool,
}

/// Copies a block of `X`, widening it.
///
/// # Safety
/// The CPU must have `S`, and the block must lie in its buffers.
pub(crate) unsafe fn copy<S: Isa, X: Source>(block: &Block<X::Wide>) {
    // SAFETY: the caller vouches for the instructions and for every address.
    unsafe {
        let simd = S::assume();
        simd.enabled(
            #[inline(always)]
            || {
                let &Block { from, to, sides: [x, y], add } = block;
                let (x, y) = if y.to == 1 && y.len > 1 { (x, y) } else { (y, x) };
                let (from, lanes) = (from.cast::<X>(), X::Wide::lanes::<S>());
                let at = |i: usize, j: usize| {
                    let (i, j) = (i as isize, j as isize);
                    (from.offset(i * x.from + j * y.from), to.offset(i * x.to + j * y.to))
                };
                // A few elements at each of many near places go faster singly, along the longer side.
                let is_short = y.len < 4 && x.len > y.len && x.to.abs() <= 64;
                if y.to == 1 && y.from == 1 && y.len.is_multiple_of(2 * lanes) && !add {
                    for i in 0..x.len {
                        let ((from, to), mut j) = (at(i, 0), 0);
                        while j < y.len {
                            X::Wide::store(simd, to.add(j), None, false, X::load(simd, from.add(j), None));
                            // This too keeps the compiler from calling memcpy.
                            std::hint::black_box(());
                            let next = j + lanes;
                            X::Wide::store(
                                simd,
                                to.add(next),
                                None,
                                false,
                                X::load(simd, from.add(next), None),
                            );
                            j += 2 * lanes;
                        }
                    }
                } else if y.to == 1 && y.from == 1 && !is_short {
                    let (whole, rest) = (y.len / lanes * lanes, Some(y.len % lanes));
                    for i in 0..x.len {
                        let (from, to) = at(i, 0);
                        for j in (0..whole).step_by(lanes) {
                            // The partial store keeps the compiler from calling memcpy for each short row.
                            let vector = X::load(simd, from.add(j), None);
                            X::Wide::store(simd, to.add(j), Some(std::hint::black_box(lanes)), add, vector);
                        }
                        if whole < y.len {
                            X::Wide::store(
                                simd,
                                to.add(whole),
                                rest,
                                add,
                                X::load(simd, from.add(whole), rest),
                            );
                        }
                    }
                } else if y.to == 1 && y.from == 2 && !is_short {
                    for i in 0..x.len {
                        for j in (0..y.len).step_by(lanes) {
                            let ((from, to), len) = (at(i, j), (y.len - j).min(lanes));
                            X::Wide::store(simd, to, Some(len), add, evens(simd, from, len));
                        }
                    }
                } else if y.to == 1
                    && (x.from == 1 || x.from == 2 && !is_short)
                    && x.len.min(lanes) * y.len.min(lanes) >= 2 * lanes
                {
                    // A last square that overlaps the one before it is faster than a partial one.
                    let place = |len: usize, at: usize| match len.checked_sub(lanes) {
                        Some(last) if !add => (at.min(last), lanes),
                        _ => (at, (len - at).min(lanes)),
                    };
                    // The inner loop follows the runs that lie farther apart.
                    let (steps, by_rows) = ([y.from, x.to], x.to.abs() > y.from.abs());
                    let lens = if by_rows { [x.len, y.len] } else { [y.len, x.len] };
                    for outer in (0..lens[0]).step_by(lanes) {
                        for inner in (0..lens[1]).step_by(lanes) {
                            let [i, j] = if by_rows { [outer, inner] } else { [inner, outer] };
                            let [(i, width), (j, height)] = [place(x.len, i), place(y.len, j)];
                            let is_whole = [width, height] == [lanes; 2] && !add;
                            if is_whole && x.from == 1 {
                                transpose(simd, at(i, j), steps, None, [false; 2]);
                            } else if is_whole && size_of::<X>() == 4 {
                                transpose(simd, at(i, j), steps, None, [false, true]);
                            } else {
                                transpose(simd, at(i, j), steps, Some([width, height]), [add, x.from == 2]);
                            }
                        }
                    }
                } else {
                    let (x, y) = if is_short { (y, x) } else { (x, y) };
                    for i in 0..x.len as isize {
                        let (mut from, mut to) = (from.offset(i * x.from), to.offset(i * x.to));
                        for _ in 0..y.len {
                            *to = if add { *to + (*from).widen() } else { (*from).widen() };
                            (from, to) = (from.wrapping_offset(y.from), to.wrapping_offset(y.to));
                        }
                    }
                }
            },
        );
    }
}

/// Reads every other element, `len` in all.
#[inline(always)]
pub(crate) unsafe fn evens<S: Isa, X: Source>(simd: S, from: *const X, len: usize) -> S::u32s {
    let (lanes, reach) = (X::Wide::lanes::<S>(), 2 * len - 1);
    let first = reach.min(lanes);
    // SAFETY: the caller vouches for the first and the last element, and so for those between.
    let mut pair =
        unsafe { [X::load(simd, from, Some(first)), X::load(simd, from.add(first), Some(reach - first))] };
    if X::Wide::WORDS == 1
        && let Some(evens) = simd.even_words(pair)
    {
        return evens;
    }
    // One more perfect shuffle would restore the order, so these undo one.
    for _ in 0..lanes.ilog2() {
        pair = simd.zip(pair[0], pair[1], X::Wide::WORDS);
    }
    pair[0]
}

/// Transposes a square of vectors, or only `size[1]` rows of `size[0]` lanes. With `skips`, it reads every other
/// element.
#[inline(always)]
unsafe fn transpose<S: Isa, X: Source>(
    simd: S,
    (from, to): (*const X, *mut X::Wide),
    steps: [isize; 2],
    size: Option<[usize; 2]>,
    [add, skips]: [bool; 2],
) {
    /// A perfect shuffle. As many of them as a lane's number has bits make a transpose.
    #[inline(always)]
    fn shuffle<S: Isa, T: Real>(simd: S, rows: [S::u32s; MAX_LANES], bit: usize) -> [S::u32s; MAX_LANES] {
        let (half, mut shuffled) = (T::lanes::<S>() / 2, rows);
        if bit <= half {
            for i in 0..half {
                [shuffled[2 * i], shuffled[2 * i + 1]] = simd.zip(rows[i], rows[i + half], T::WORDS);
            }
        }
        shuffled
    }

    let (lanes, mut rows) = (X::Wide::lanes::<S>(), [S::u32s::zeroed(); MAX_LANES]);
    let [width, height] = size.unwrap_or([lanes; 2]);
    // SAFETY: the caller vouches for the rows and lanes within `size`.
    unsafe {
        for j in 0..lanes {
            if j < height {
                let from = from.offset(j as isize * steps[0]);
                rows[j] =
                    if skips { evens(simd, from, width) } else { X::load(simd, from, size.and(Some(width))) };
            }
        }
        if X::Wide::WORDS > 1 || !simd.transpose_words(&mut rows) {
            rows = shuffle::<S, X::Wide>(simd, shuffle::<S, X::Wide>(simd, rows, 1), 2);
            rows = shuffle::<S, X::Wide>(simd, shuffle::<S, X::Wide>(simd, rows, 4), 8);
        }
        for i in 0..lanes {
            if i < width {
                X::Wide::store(simd, to.offset(i as isize * steps[1]), size.and(Some(height)), add, rows[i]);
            }
        }
    }
}
