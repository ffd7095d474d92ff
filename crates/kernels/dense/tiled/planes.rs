//! The matrix products at the points, summed in registers.

use super::kernels::{CHUNK, load, mul_add, opaque, store, with};
use crate::nest::shifted;
use crate::vector::Isa;

/// The most rows that a product keeps in registers, each two vectors wide.
const ROWS: usize = 6;

/// The terms that a product takes between its requests to memory.
pub(super) const UNROLLED: usize = 4;

/// `out[row][..] = Σ a[row][term] * b[term][..]` at each of some points, for rows of one panel.
///
/// The rows of `a` are a chunk apart, or its terms if it is transposed. Points that share `out` add up.
pub(super) struct Planes {
    pub a: *const f32,
    pub b: *const f32,
    pub out: *mut f32,
    pub points: usize,
    /// The steps between points in `a`, `b` and `out`.
    pub planes: [isize; 3],
    /// The step between terms in `b`.
    pub b_step: isize,
    pub rows: Rows,
    pub depth: usize,
    pub add: bool,
    /// Floats to ask memory for during the first point, and the bytes to move on by for every few terms. For later
    /// points they move with `a`.
    pub ahead: (*const f32, usize),
    /// More to ask for: a base, and a request for each tile of each point.
    pub requests: (*const f32, *const Request),
}

/// An offset from a base, and the step to the next one. A tile asks for one with every few terms.
pub(super) type Request = [isize; 2];

/// Rows shared out evenly, since tiles of few rows wait for their own sums.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub tiles: usize,
    least: usize,
    /// How many tiles have one more.
    taller: usize,
}

impl Rows {
    pub fn new(rows: usize) -> Rows {
        let tiles = rows.div_ceil(ROWS);
        Rows { tiles, least: rows / tiles, taller: rows % tiles }
    }

    /// The pace of [`Planes::ahead`] that covers so many floats during one point.
    pub fn pace(self, depth: usize, floats: usize) -> usize {
        (4 * floats).div_ceil(self.tiles * (depth / UNROLLED).max(1))
    }
}

#[inline(always)]
unsafe fn add_term<S: Isa, const R: usize, const TRANSPOSED: bool>(
    simd: S,
    [a, b]: [*const f32; 2],
    (term, b_step): (usize, isize),
    sums: &mut [[S::f32s; 2]; R],
) {
    // SAFETY: as for the caller.
    unsafe {
        let b = b.offset(term as isize * b_step);
        let columns = [load::<S>(b), load::<S>(b.add(S::F32_LANES))];
        for r in 0..R {
            let x = simd.splat_f32s(*a.add(if TRANSPOSED { term * CHUNK + r } else { r * CHUNK + term }));
            for v in 0..2 {
                sums[r][v] = mul_add(simd, x, columns[v], sums[r][v]);
            }
        }
    }
}

/// Computes `count` tiles of `R` rows at one point, from row `first`.
#[inline(always)]
unsafe fn tiles<S: Isa, const R: usize, const TRANSPOSED: bool>(
    simd: S,
    planes: &Planes,
    [point, first, count]: [usize; 3],
    (ahead, requests): &mut (*const u8, *const Request),
) {
    let (&Planes { depth, add, ahead: (_, pace), .. }, lanes) = (planes, S::F32_LANES);
    let ([row_step, a_step], b_step) =
        if TRANSPOSED { ([1, CHUNK], CHUNK as isize) } else { ([CHUNK, 1], planes.b_step) };
    let (at, add) = (shifted([0; 3], planes.planes, point), add || point > 0 && planes.planes[2] == 0);
    for row in (0..count).map(|tile| first + tile * R) {
        // SAFETY: as for the caller.
        unsafe {
            let mut a = planes.a.offset(at[0]).add(row * row_step);
            let mut b = planes.b.offset(at[1]);
            let out = planes.out.offset(at[2]).add(row * 2 * lanes);
            let mut sums = [[simd.splat_f32s(0.0); 2]; R];
            for r in 0..R {
                simd.prefetch_near(out.add(r * 2 * lanes));
            }
            let [offset, step] = **requests;
            let mut line = planes.requests.0.wrapping_offset(offset);
            *requests = requests.add(1);
            for _ in 0..depth / UNROLLED {
                simd.prefetch_near(*ahead);
                simd.prefetch_near(ahead.wrapping_add(64));
                (0..lanes.div_ceil(8)).for_each(|i| simd.prefetch(line.wrapping_add(16 * i)));
                line = line.wrapping_offset(step);
                for term in 0..UNROLLED {
                    add_term::<S, R, TRANSPOSED>(simd, [a, b], (term, b_step), &mut sums);
                }
                (a, b) = (
                    a.wrapping_add(UNROLLED * a_step),
                    opaque(b.wrapping_offset(UNROLLED as isize * b_step)),
                );
                *ahead = ahead.wrapping_add(pace);
            }
            for term in 0..depth % UNROLLED {
                add_term::<S, R, TRANSPOSED>(simd, [a, b], (term, b_step), &mut sums);
            }
            if add {
                for r in 0..R {
                    for v in 0..2 {
                        sums[r][v] = simd.add_f32s(sums[r][v], load::<S>(out.add((2 * r + v) * lanes)));
                    }
                }
            }
            for r in 0..R {
                for v in 0..2 {
                    store::<S>(out.add((2 * r + v) * lanes), sums[r][v]);
                }
            }
        }
    }
}

pub(super) unsafe fn multiply<S: Isa, const TRANSPOSED: bool>(planes: &Planes) {
    with!(simd: S, {
        let Rows { tiles: count, least, taller } = planes.rows;
        for point in 0..planes.points {
            let next = planes.ahead.0.wrapping_offset(point as isize * planes.planes[0]);
            let ahead = &mut (next.cast::<u8>(), planes.requests.1.add(point * count));
            let mut next = (least, [point, 0, count - taller]);
            for _ in 0..1 + usize::from(taller > 0) {
                match next {
                    (1, range) => tiles::<S, 1, TRANSPOSED>(simd, planes, range, ahead),
                    (2, range) => tiles::<S, 2, TRANSPOSED>(simd, planes, range, ahead),
                    (3, range) => tiles::<S, 3, TRANSPOSED>(simd, planes, range, ahead),
                    (4, range) => tiles::<S, 4, TRANSPOSED>(simd, planes, range, ahead),
                    (5, range) => tiles::<S, 5, TRANSPOSED>(simd, planes, range, ahead),
                    (_, range) => tiles::<S, ROWS, TRANSPOSED>(simd, planes, range, ahead),
                }
                next = (least + 1, [point, least * (count - taller), taller]);
            }
        }
    })
}
