//! The vector loops: transforms along one axis, products of planes, and what the guards measure.
//!
//! A line of six values is a polynomial's values at 0, ±`P`, ±`Q` and infinity.

use std::sync::OnceLock;

use pulp::Arch;

use crate::vector::Isa;

pub(super) const POINTS: usize = 6;

/// These lose about a third as much to rounding as 1 and 2 do, and their powers are exact.
const P: f32 = 0.625;
const Q: f32 = 1.5;

/// The most rows that a product keeps in registers, each two vectors wide.
const ROWS: usize = 6;

/// The channels that lie side by side at a point, which fill whole panels.
pub(super) const CHUNK: usize = 32;

/// The terms that a product takes between its requests to memory.
pub(super) const UNROLLED: usize = 4;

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

/// Lines to transform: `count` runs of `len` lines side by side, which fill whole vectors. Pairs hold the steps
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

/// `out[row][..] = Σ a[row][term] * b[term][..]` at each of some points, for rows of one panel.
///
/// The rows of `a` are a chunk apart and those of `b` a panel. If it is transposed, `a` has its terms a chunk apart,
/// and so has `b`.
pub(super) struct Planes {
    pub a: *const f32,
    pub b: *const f32,
    pub out: *mut f32,
    pub points: usize,
    /// The steps between points in `a`, `b` and `out`.
    pub planes: [usize; 3],
    pub rows: Rows,
    pub depth: usize,
    pub add: bool,
    /// Floats to ask memory for during the first point, and the bytes to move on by for every few terms. For later
    /// points they move with `a`.
    pub ahead: (*const f32, usize),
    /// More to ask for: one for each tile of each point.
    pub requests: *const Request,
}

/// An address, and the step to the next one. A tile asks for one with every few terms.
pub(super) type Request = (*const f32, isize);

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

pub(super) type Transform = unsafe fn(&Lines);

/// Every routine needs the addresses that it is given to be valid.
pub(super) struct Routines {
    /// The floats in two vectors.
    pub panel: usize,
    /// From six inputs to the points.
    pub spread: Transform,
    /// From two to five coefficients to the points, and from the points to as many results.
    pub evaluate: [Transform; 4],
    pub combine: [Transform; 4],
    pub multiply: unsafe fn(&Planes),
    pub multiply_transposed: unsafe fn(&Planes),
    pub peaks: unsafe fn(*const f32, usize, &mut [u32]),
    pub scales: unsafe fn(*const f32, usize, &[f32], &mut [f32]),
    pub stand_out: unsafe fn(*const f32, [(usize, isize); 2], *const f32, f32) -> bool,
}

pub(super) fn routines() -> &'static Routines {
    fn of<S: Isa>() -> Routines {
        Routines {
            panel: 2 * S::F32_LANES,
            spread: spread::<S>,
            evaluate: [evaluate::<S, 2>, evaluate::<S, 3>, evaluate::<S, 4>, evaluate::<S, 5>],
            combine: [combine::<S, 2>, combine::<S, 3>, combine::<S, 4>, combine::<S, 5>],
            multiply: multiply::<S, false>,
            multiply_transposed: multiply::<S, true>,
            peaks: peaks::<S>,
            scales: scales::<S>,
            stand_out: stand_out::<S>,
        }
    }
    static ROUTINES: OnceLock<Routines> = OnceLock::new();
    ROUTINES.get_or_init(|| match tenzr_simd::arch() {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(_) => of::<pulp::x86::V4>(),
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) => of::<pulp::x86::V3>(),
        #[cfg(target_arch = "aarch64")]
        Arch::Neon(_) => of::<pulp::aarch64::Neon>(),
        _ => of::<pulp::Scalar128b>(),
    })
}

/// Runs a block with the instructions of `$S`, which the routine's caller vouches for, as for every address.
macro_rules! with {
    ($simd:ident: $S:ty, $body:block) => {
        // SAFETY: as above.
        unsafe {
            let $simd = <$S>::assume();
            $simd.vectorize(
                #[inline(always)]
                || $body,
            )
        }
    };
}

#[inline(always)]
unsafe fn load<S: Isa>(from: *const f32) -> S::f32s {
    // SAFETY: as for the caller.
    unsafe { from.cast::<S::f32s>().read_unaligned() }
}

#[inline(always)]
unsafe fn store<S: Isa>(to: *mut f32, vector: S::f32s) {
    // SAFETY: as for the caller.
    unsafe { to.cast::<S::f32s>().write_unaligned(vector) }
}

#[inline(always)]
fn mul_add<S: Isa>(simd: S, a: S::f32s, b: S::f32s, c: S::f32s) -> S::f32s {
    if S::FUSES { simd.mul_add_e_f32s(a, b, c) } else { simd.add_f32s(simd.mul_f32s(a, b), c) }
}

/// `sum + factor * x`.
#[inline(always)]
fn plus<S: Isa>(simd: S, sum: S::f32s, factor: f32, x: S::f32s) -> S::f32s {
    mul_add(simd, simd.splat_f32s(factor), x, sum)
}

/// Hides where an address came from. The compiler would otherwise keep a counter for each one derived from it, and
/// run out of registers.
#[inline(always)]
fn opaque(address: *const f32) -> *const f32 {
    let mut hidden = address.expose_provenance();
    // SAFETY: it does nothing.
    unsafe { std::arch::asm!("/* {} */", inout(reg) hidden, options(pure, nomem, nostack, preserves_flags)) };
    std::ptr::with_exposed_provenance(hidden)
}

#[inline(always)]
unsafe fn transform<S: Isa, const FROM: usize, const TO: usize>(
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
            let mut line = [simd.splat_f32s(0.0); FROM];
            // SAFETY: as for the caller.
            unsafe {
                for i in 0..FROM {
                    let from = from.offset(i as isize * along[0]);
                    line[i] = load::<S>(from);
                    for &(factor, offset) in others {
                        line[i] = plus(simd, line[i], factor, load::<S>(from.offset(offset)));
                    }
                }
                let mapped = map(line);
                for i in 0..TO {
                    store::<S>(to.offset(i as isize * along[1]), mapped[i]);
                }
            }
            at += S::F32_LANES;
        }
        (from, to) = (from.wrapping_offset(steps[0]), to.wrapping_offset(steps[1]));
    }
}

unsafe fn spread<S: Isa>(lines: &Lines) {
    with!(simd: S, {
        transform::<S, POINTS, POINTS>(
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

unsafe fn evaluate<S: Isa, const N: usize>(lines: &Lines) {
    #[inline(always)]
    unsafe fn run<S: Isa, const N: usize>(simd: S, lines: &Lines, others: &[(f32, isize)]) {
        // SAFETY: as for the caller.
        unsafe {
            transform::<S, N, POINTS>(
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

unsafe fn combine<S: Isa, const N: usize>(lines: &Lines) {
    with!(simd: S, {
        transform::<S, POINTS, N>(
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

#[inline(always)]
unsafe fn add_term<S: Isa, const R: usize, const TRANSPOSED: bool>(
    simd: S,
    [a, b]: [*const f32; 2],
    term: usize,
    sums: &mut [[S::f32s; 2]; R],
) {
    // SAFETY: as for the caller.
    unsafe {
        let b = b.add(term * if TRANSPOSED { CHUNK } else { 2 * S::F32_LANES });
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
    let ([row_step, a_step], b_step) = if TRANSPOSED { ([1, CHUNK], CHUNK) } else { ([CHUNK, 1], 2 * lanes) };
    for row in (0..count).map(|tile| first + tile * R) {
        // SAFETY: as for the caller.
        unsafe {
            let mut a = planes.a.add(point * planes.planes[0] + row * row_step);
            let mut b = planes.b.add(point * planes.planes[1]);
            let out = planes.out.add(point * planes.planes[2] + row * 2 * lanes);
            let mut sums = [[simd.splat_f32s(0.0); 2]; R];
            for r in 0..R {
                simd.prefetch_near(out.add(r * 2 * lanes));
            }
            let (mut line, step) = **requests;
            *requests = requests.add(1);
            for _ in 0..depth / UNROLLED {
                simd.prefetch_near(*ahead);
                simd.prefetch_near(ahead.wrapping_add(64));
                (0..lanes.div_ceil(8)).for_each(|i| simd.prefetch(line.wrapping_add(16 * i)));
                line = line.wrapping_offset(step);
                for term in 0..UNROLLED {
                    add_term::<S, R, TRANSPOSED>(simd, [a, b], term, &mut sums);
                }
                (a, b) = (a.wrapping_add(UNROLLED * a_step), b.wrapping_add(UNROLLED * b_step));
                *ahead = ahead.wrapping_add(pace);
            }
            for term in 0..depth % UNROLLED {
                add_term::<S, R, TRANSPOSED>(simd, [a, b], term, &mut sums);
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

unsafe fn multiply<S: Isa, const TRANSPOSED: bool>(planes: &Planes) {
    with!(simd: S, {
        let Rows { tiles: count, least, taller } = planes.rows;
        for point in 0..planes.points {
            let next = planes.ahead.0.wrapping_add(point * planes.planes[0]);
            let ahead = &mut (next.cast::<u8>(), planes.requests.add(point * count));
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

/// The bits of the greatest magnitude in each run of `len` floats, which fill whole panels. NaNs may be missed.
unsafe fn peaks<S: Isa>(from: *const f32, len: usize, peaks: &mut [u32]) {
    with!(simd: S, {
        for (run, peak) in peaks.iter_mut().enumerate() {
            let (mut most, mut at) = ([simd.splat_f32s(0.0); 2], run * len);
            while at < (run + 1) * len {
                for v in 0..2 {
                    most[v] = simd.max_f32s(simd.abs_f32s(load::<S>(from.add(at))), most[v]);
                    at += S::F32_LANES;
                }
            }
            *peak = simd.reduce_max_f32s(simd.max_f32s(most[0], most[1])).to_bits();
        }
    })
}

/// Weighted sums of the magnitudes in planes that are `step` apart, for whole panels.
unsafe fn scales<S: Isa>(from: *const f32, step: usize, weights: &[f32], scales: &mut [f32]) {
    with!(simd: S, {
        let lanes = S::F32_LANES;
        for (index, panel) in scales.chunks_exact_mut(2 * lanes).enumerate() {
            let mut sums = [[simd.splat_f32s(0.0); 2]; 3];
            for (third, weights) in weights.chunks_exact(3).enumerate() {
                for i in 0..3 {
                    for v in 0..2 {
                        let x = load::<S>(from.add((3 * third + i) * step + (2 * index + v) * lanes));
                        sums[i][v] = plus(simd, sums[i][v], weights[i], simd.abs_f32s(x));
                    }
                }
            }
            for v in 0..2 {
                let sum = simd.add_f32s(simd.add_f32s(sums[0][v], sums[1][v]), sums[2][v]);
                store::<S>(panel.as_mut_ptr().add(v * lanes), sum);
            }
        }
    })
}

/// A scale that overflows when it is multiplied by this is too near to overflow itself.
const HEADROOM: f32 = (1 << 24) as f32;

/// Whether a result is sure to be finite, and is at least `least` times its scale.
pub(super) fn stands_out(result: f32, scale: f32, least: f32) -> bool {
    result.abs() >= least * scale && (scale * HEADROOM).is_finite()
}

/// Whether [`stands_out`] holds throughout a grid of panels, whose sides are a length and a step each.
unsafe fn stand_out<S: Isa>(
    from: *const f32,
    sides: [(usize, isize); 2],
    scales: *const f32,
    least: f32,
) -> bool {
    with!(simd: S, {
        let (zero, lanes) = (simd.splat_f32s(0.0), S::F32_LANES);
        let (mut smallest, mut failed) = ([simd.splat_f32s(f32::MAX); 2], zero);
        for i in 0..sides[0].0 as isize {
            for j in 0..sides[1].0 as isize {
                for v in 0..2 {
                    let x = load::<S>(from.offset(i * sides[0].1 + j * sides[1].1).add(v * lanes));
                    smallest[v] = simd.min_f32s(simd.abs_f32s(x), smallest[v]);
                }
            }
        }
        for v in 0..2 {
            let scale = load::<S>(scales.add(v * lanes));
            let nan_if_huge = simd.mul_f32s(simd.mul_f32s(scale, simd.splat_f32s(HEADROOM)), zero);
            let passes = simd.less_than_or_equal_f32s(plus(simd, nan_if_huge, least, scale), smallest[v]);
            failed = simd.select_f32s(passes, failed, simd.splat_f32s(1.0));
        }
        simd.reduce_sum_f32s(failed) == 0.0
    })
}
