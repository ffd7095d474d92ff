//! Winograd's transforms along one axis.
//!
//! A line of six values is a polynomial's values at 0, ±`P`, ±`Q` and infinity.

use super::kernels::{CHUNK, load, opaque, plus, store, with};
use crate::vector::Isa;

pub(super) const POINTS: usize = 6;

/// These lose about a third as much to rounding as 1 and 2 do, and their powers are exact.
const P: f32 = 0.625;
const Q: f32 = 1.5;

/// The step between the points of a block of the kernel.
pub(super) const fn filter_plane(panel: usize) -> usize {
    CHUNK * panel + 16
}

/// What the value at a point is multiplied by to give term `power` of `terms`, before Lagrange's denominator.
pub(super) const fn power(point: usize, power: usize, terms: usize) -> f32 {
    if point == POINTS - 1 {
        return if power == terms - 1 { 1.0 } else { 0.0 };
    }
    let (mut result, mut i) = (1.0, 0);
    while i < power {
        (result, i) = (result * [0.0, P, -P, Q, -Q][point], i + 1);
    }
    result
}

/// The share of a point in result `index` of `results`.
pub(super) const fn share(point: usize, index: usize, results: usize) -> f32 {
    let denominator = match point {
        0 => P * P * Q * Q,
        1 | 2 => 2.0 * P * P * (P * P - Q * Q),
        3 | 4 => 2.0 * Q * Q * (Q * Q - P * P),
        _ => 1.0,
    };
    power(point, index, results) / denominator
}

/// Lines to transform: `count` runs of `len` lines side by side, which fill whole panels. Pairs hold the steps
/// in `from` and in `to`, which may be the same place.
pub(super) struct Lines<'a> {
    pub from: *const f32,
    pub to: *mut f32,
    /// The steps along a line.
    pub along: [isize; 2],
    pub count: usize,
    pub steps: [isize; 2],
    pub len: usize,
    /// Multiples of other lines, at these offsets, that are first added to each.
    pub others: &'a [(f32, isize)],
}

/// Maps lines `V` vectors at a time. Two fill a cache line with stores in a row, if registers allow.
#[inline(always)]
unsafe fn transform<S: Isa, const FROM: usize, const TO: usize, const V: usize>(
    simd: S,
    lines: &Lines,
    others: &[(f32, isize)],
    map: impl Fn([S::f32s; FROM]) -> [S::f32s; TO],
) {
    let &Lines { mut from, mut to, along, count, steps, len, .. } = lines;
    for _ in 0..count {
        let mut at = 0;
        while at < len {
            let (from, to) = (opaque(from.wrapping_add(at)), opaque(to.wrapping_add(at)).cast_mut());
            let (mut line, mut mapped) = ([simd.splat_f32s(0.0); FROM], [[simd.splat_f32s(0.0); TO]; V]);
            // SAFETY: as for the caller.
            unsafe {
                for v in 0..V {
                    for i in 0..FROM {
                        let from = from.offset(i as isize * along[0]).add(v * S::F32_LANES);
                        line[i] = load::<S>(from);
                        for &(factor, offset) in others {
                            line[i] = plus(simd, line[i], factor, load::<S>(from.offset(offset)));
                        }
                    }
                    mapped[v] = map(line);
                }
                for i in 0..TO {
                    for v in 0..V {
                        store::<S>(to.offset(i as isize * along[1]).add(v * S::F32_LANES), mapped[v][i]);
                    }
                }
            }
            at += V * S::F32_LANES;
        }
        (from, to) = (from.wrapping_offset(steps[0]), to.wrapping_offset(steps[1]));
    }
}

pub(super) unsafe fn spread<S: Isa>(lines: &Lines) {
    with!(simd: S, {
        transform::<S, POINTS, POINTS, 2>(
            simd,
            lines,
            &[],
            #[inline(always)]
            |d| {
                let mut points = d;
                for (point, first) in [(0, 0), (5, 1)] {
                    let outer = plus(simd, d[first + 4], P * P * Q * Q, d[first]);
                    points[point] = plus(simd, outer, -(P * P + Q * Q), d[first + 2]);
                }
                for (point, own, other) in [(1, P, Q), (3, Q, P)] {
                    let even = plus(simd, d[4], -other * other, d[2]);
                    let odd = plus(simd, d[3], -other * other, d[1]);
                    points[point] = plus(simd, even, own, odd);
                    points[point + 1] = plus(simd, even, -own, odd);
                }
                points
            },
        )
    })
}

pub(super) unsafe fn evaluate<S: Isa, const N: usize>(lines: &Lines) {
    #[inline(always)]
    unsafe fn run<S: Isa, const N: usize>(simd: S, lines: &Lines, others: &[(f32, isize)]) {
        // SAFETY: as for the caller.
        unsafe {
            transform::<S, N, POINTS, 2>(
                simd,
                lines,
                others,
                #[inline(always)]
                |g| {
                    let mut points = [g[0]; POINTS];
                    points[POINTS - 1] = g[N - 1];
                    for (point, at) in [(1, P), (3, Q)] {
                        let mut parts = [g[0], g[1]];
                        for i in 2..N {
                            parts[i % 2] = plus(simd, parts[i % 2], power(point, i / 2 * 2, N), g[i]);
                        }
                        points[point] = plus(simd, parts[0], at, parts[1]);
                        points[point + 1] = plus(simd, parts[0], -at, parts[1]);
                    }
                    points
                },
            )
        }
    }
    with!(simd: S, {
        let mut square = [(0.0, 0); POINTS];
        square[..lines.others.len()].copy_from_slice(lines.others);
        // The kernel's blocks are the hot case, so its loops get known lengths and steps.
        let panel = 2 * S::F32_LANES;
        let plane = filter_plane(panel) as isize;
        let is_block = (lines.len, lines.steps[1], lines.along[1]) == (panel, panel as isize, plane);
        let block = Lines { len: panel, steps: [lines.steps[0], panel as isize], along: [lines.along[0], plane], ..*lines };
        match (is_block, lines.others.len()) {
            (true, 0) => run::<S, N>(simd, &block, &[]),
            (true, others) if others == N - 1 => run::<S, N>(simd, &block, &square[..N - 1]),
            (false, others) if others == N - 1 => run::<S, N>(simd, lines, &square[..N - 1]),
            _ => run::<S, N>(simd, lines, lines.others),
        }
    })
}

pub(super) unsafe fn combine<S: Isa, const N: usize>(lines: &Lines) {
    with!(simd: S, {
        transform::<S, POINTS, N, 2>(
            simd,
            lines,
            &[],
            #[inline(always)]
            |m| {
                let sums = [simd.add_f32s(m[1], m[2]), simd.add_f32s(m[3], m[4])];
                let differences = [simd.sub_f32s(m[1], m[2]), simd.sub_f32s(m[3], m[4])];
                let mut results = [m[0]; N];
                for i in 0..N {
                    let [p, q] = if i % 2 == 0 { sums } else { differences };
                    let first = match i == N - 1 {
                        true => plus(simd, m[POINTS - 1], share(1, i, N), p),
                        false => simd.mul_f32s(simd.splat_f32s(share(1, i, N)), p),
                    };
                    results[i] = plus(simd, first, share(3, i, N), q);
                }
                results[0] = plus(simd, results[0], share(0, 0, N), m[0]);
                results
            },
        )
    })
}
