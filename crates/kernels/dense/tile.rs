//! The innermost loops: a few rows and vectors of a result, summed in registers.

use bytemuck::Zeroable;

use crate::nest::{A, B, OUT};
use crate::strategy::ROW_BLOCK;
use crate::vector::{Isa, Real, Source};

/// The most rows that a tile has.
pub(crate) const ROWS: usize = 6;

/// The most vectors that a tile is wide.
pub(crate) const WIDTH: usize = 4;

/// The mode in which each element of `a` meets a whole row of `b`.
pub(crate) const PLAIN: u8 = 0;

/// The mode in which `a` has columns too, as in a depthwise convolution.
pub(crate) const LANEWISE: u8 = 1;

/// The modes in which each element of the operands is several terms: two in bfloat16, two 16-bit integers, or four
/// bytes, which are signed in `a` and unsigned in `b`, or the other way round.
pub(crate) const PAIRS: u8 = 2;
pub(crate) const HALVES: u8 = 3;
pub(crate) const QUADS: u8 = 4;
pub(crate) const UNSIGNED_QUADS: u8 = 5;

/// Where tiles read and write a row, and where it lies in `a` before any packing.
pub(crate) struct Row<T> {
    pub a: *const T,
    pub out: *mut T,
    pub source: *const u8,
    /// What its sums begin with, if they are of bytes.
    pub offset: u32,
}

/// What all tiles of a block share.
pub(crate) struct Pass<'a, T> {
    pub b: *const T,
    /// The offsets in `a` and `b` of each term of the sums.
    pub terms: &'a [[isize; 2]],
    /// The steps in `a` and `b` from each term to the next, if those are all the same.
    pub steps: Option<[isize; 2]>,
    /// Whether the sums are added to `out`.
    pub add: bool,
}

/// The columns of a tile, which lie side by side in `b` and `out`.
pub(crate) struct Tile {
    /// Its offsets from each row in `a`, from `b`, and from each row in `out`.
    pub start: [isize; 3],
    /// The lanes that the last vector uses.
    pub last: usize,
    /// How many such tiles there are, and the steps in `a`, `b` and `out` between them.
    pub repeats: usize,
    pub steps: [isize; 3],
}

/// Memory to ask for meanwhile, a little with each term.
#[derive(Clone, Copy)]
pub(crate) struct Requests {
    pub base: *const u8,
    /// An offset in bytes for each term of the first `repeats` tiles.
    pub offsets: *const i32,
    pub repeats: usize,
}

impl Requests {
    pub const NONE: Requests = Requests { base: std::ptr::null(), offsets: std::ptr::null(), repeats: 0 };
}

/// The bytes in a cache line.
pub(crate) const LINE: usize = 64;

/// Tiles with fewer rows use up `b` faster, and so ask for more of it.
pub(crate) const fn lines_per_request(rows: usize) -> usize {
    if rows <= 4 { 4 } else { 2 }
}

/// Computes tiles of `R` rows and `V` vectors. If `RAGGED`, the last vector is partly used.
///
/// # Safety
/// The CPU must have `S`, and the tile must lie in its buffers.
pub(crate) unsafe fn tile<
    S: Isa,
    T: Real,
    const R: usize,
    const V: usize,
    const RAGGED: bool,
    const MODE: u8,
>(
    tile: &Tile,
    pass: &Pass<T>,
    listed: &[Row<T>],
    ahead: &Requests,
) {
    // SAFETY: the caller vouches for the instructions and for every address.
    unsafe {
        let simd = S::assume();
        simd.vectorize(
            #[inline(always)]
            || {
                // Fields are read where they are used. Copies in bulk would wait for the caller's latest stores.
                let (listed, terms, last) = (&listed[..R], pass.terms, tile.last);
                let lanes = T::lanes::<S>();
                let used = |v: usize| (RAGGED && v == V - 1).then_some(last);
                for repeat in 0..tile.repeats {
                    let at = |which: usize| tile.start[which] + repeat as isize * tile.steps[which];
                    let (b, shift, mut rows) = (pass.b.wrapping_offset(at(B)), at(OUT), [pass.b; R]);
                    for r in 0..R {
                        rows[r] = listed[r].a.wrapping_offset(at(A));
                    }
                    if terms.len() > 8 {
                        for row in listed {
                            (0..V).for_each(|v| simd.prefetch(row.out.offset(shift).add(v * lanes)));
                        }
                    }
                    let mut sums = [[S::u32s::zeroed(); V]; R];
                    if MODE >= QUADS {
                        for r in 0..R {
                            sums[r] = [simd.splat_u32s(listed[r].offset); V];
                        }
                    }
                    if MODE != LANEWISE && !RAGGED && repeat < ahead.repeats {
                        let offsets = ahead.offsets.add(repeat * terms.len());
                        for (i, &term) in terms.iter().enumerate() {
                            let first = ahead.base.wrapping_offset(*offsets.add(i) as isize);
                            for line in 0..lines_per_request(R).min((V * size_of::<S::u32s>()).div_ceil(LINE))
                            {
                                simd.prefetch(first.wrapping_add(line * LINE));
                            }
                            add_term::<S, T, R, V, MODE>(simd, (rows, b), term, None, &mut sums);
                        }
                    } else {
                        // Most work is on full tiles of packed panels, where offsets can be constants.
                        let (panel, mut done) = ((V * lanes) as isize, 0);
                        if const { R == ROWS && V == S::WIDTH && !RAGGED } {
                            if pass.steps == Some([1, panel]) {
                                done = add_regular::<S, T, R, V, MODE, 1>(simd, (rows, b), terms, &mut sums);
                            } else if pass.steps == Some([ROW_BLOCK as isize, panel]) {
                                done = add_regular::<S, T, R, V, MODE, ROW_BLOCK>(
                                    simd,
                                    (rows, b),
                                    terms,
                                    &mut sums,
                                );
                            }
                        }
                        for &term in &terms[done..] {
                            add_term::<S, T, R, V, MODE>(simd, (rows, b), term, used(V - 1), &mut sums);
                        }
                    }
                    if pass.add {
                        for r in 0..R {
                            for v in 0..V {
                                let old = T::load(simd, listed[r].out.offset(shift).add(v * lanes), used(v));
                                sums[r][v] = T::plus(simd, old, sums[r][v]);
                            }
                        }
                    }
                    for r in 0..R {
                        let out = listed[r].out.offset(shift);
                        for v in 0..V {
                            T::store(simd, out.add(v * lanes), used(v), false, sums[r][v]);
                        }
                    }
                }
            },
        );
    }
}

/// Adds all but the last few terms, which lie `STEP` apart in `a` and a tile's width apart in `b`. Gives their number.
#[inline(always)]
unsafe fn add_regular<S: Isa, T: Real, const R: usize, const V: usize, const MODE: u8, const STEP: usize>(
    simd: S,
    operands: ([*const T; R], *const T),
    terms: &[[isize; 2]],
    sums: &mut [[S::u32s; V]; R],
) -> usize {
    const UNROLLED: usize = 4;
    let ([in_a, in_b], panel) = (terms[0], V * T::lanes::<S>());
    for turn in 0..terms.len() / UNROLLED {
        for next in 0..UNROLLED {
            let i = turn * UNROLLED + next;
            let term = [in_a + (i * STEP) as isize, in_b + (i * panel) as isize];
            // SAFETY: as for `tile`, since it is one of the listed terms.
            unsafe { add_term::<S, T, R, V, MODE>(simd, operands, term, None, sums) };
        }
    }
    terms.len() / UNROLLED * UNROLLED
}

/// The steps between neighbouring terms, if those are all the same.
pub(crate) fn regular_steps(terms: &[[isize; 2]]) -> Option<[isize; 2]> {
    let mut steps = terms.windows(2).map(|pair| [A, B].map(|which| pair[1][which] - pair[0][which]));
    steps.next().filter(|&first| steps.all(|step| step == first))
}

#[inline(always)]
unsafe fn add_term<S: Isa, T: Real, const R: usize, const V: usize, const MODE: u8>(
    simd: S,
    (rows, b): ([*const T; R], *const T),
    [in_a, in_b]: [isize; 2],
    last: Option<usize>,
    sums: &mut [[S::u32s; V]; R],
) {
    let (lanes, mut columns) = (T::lanes::<S>(), [S::u32s::zeroed(); V]);
    let used = |v: usize| if v == V - 1 { last } else { None };
    // SAFETY: as for `tile`.
    unsafe {
        for v in 0..V {
            columns[v] = T::load(simd, b.wrapping_offset(in_b).add(v * lanes), used(v));
        }
        for r in 0..R {
            let row = rows[r].wrapping_offset(in_a);
            for v in 0..V {
                let x = if MODE == LANEWISE {
                    T::load(simd, row.add(v * lanes), used(v))
                } else {
                    (*row).splat(simd)
                };
                sums[r][v] = if MODE >= PAIRS {
                    simd.add_word_products::<MODE>(x, columns[v], sums[r][v])
                } else {
                    T::mul_add(simd, x, columns[v], sums[r][v])
                };
            }
        }
    }
}
