//! Inclusive scans along an axis.

use tenzr_simd::pool::{self, Disjoint};
use tenzr_simd::vectorized;

use crate::fold::{Fold, instance};
use crate::layout::Lanes;
use crate::split;
use tenzr_simd::{Lane, Monoid};

/// Rows of at least four blocks are scanned in blocks of this length, from the totals of the blocks before.
const BLOCK: usize = 1 << 14;

/// The most columns that one task carries down the axis.
const TILE: usize = 2048;

/// Writes the running combination of `values` along the axis, from its end if `reverse`.
pub fn cumulate(combine: Monoid, number: Lane, values: &[u8], lanes: Lanes, reverse: bool, out: &mut [u8]) {
    if !out.is_empty() {
        (instance!(scan, combine, number))(values, lanes, reverse, out)
    }
}

fn scan<F: Fold>(values: &[u8], lanes: Lanes, reverse: bool, out: &mut [u8]) {
    let (values, out): (&[F::Item], &mut [F::Item]) =
        (bytemuck::cast_slice(values), bytemuck::cast_slice_mut(out));
    let Lanes { outer, len, inner } = lanes;
    assert!(values.len() == outer * len * inner && out.len() == values.len());
    if inner > 1 {
        return down_columns::<F>(values, lanes, reverse, out);
    }
    if outer >= 8 || len < 4 * BLOCK || !F::REGROUPS {
        return split::rows(out, len, 16 * len, &|first, out| {
            along_rows::<F>(&values[first * len..][..out.len()], len, F::IDENTITY, reverse, out)
        });
    }
    for (row, out) in values.chunks(len).zip(out.chunks_mut(len)) {
        let mut carries = vec![F::IDENTITY; len.div_ceil(BLOCK)];
        let block = |i: usize| &row[i * BLOCK..len.min((i + 1) * BLOCK)];
        pool::for_chunks(&mut carries, 1, |i, carry| carry[0] = total::<F>(block(i)));
        let mut running = F::IDENTITY;
        for step in 0..carries.len() {
            let i = if reverse { carries.len() - 1 - step } else { step };
            (carries[i], running) = (running, F::join(running, carries[i]));
        }
        pool::for_chunks(out, BLOCK, |i, out| along_rows::<F>(block(i), out.len(), carries[i], reverse, out));
    }
}

fn total<F: Fold>(values: &[F::Item]) -> F::Total {
    vectorized(
        #[inline(always)]
        move || {
            let mut totals = [F::IDENTITY; 32];
            let (blocks, rest) = values.as_chunks::<32>();
            for block in blocks {
                for lane in 0..32 {
                    totals[lane] = F::join(totals[lane], F::widen(block[lane]));
                }
            }
            totals.into_iter().chain(rest.iter().map(|&x| F::widen(x))).fold(F::IDENTITY, F::join)
        },
    )
}

/// Scans each row of `len`, starting from `carry`.
fn along_rows<F: Fold>(values: &[F::Item], len: usize, carry: F::Total, reverse: bool, out: &mut [F::Item]) {
    #[cfg(target_arch = "x86_64")]
    if len >= 16 && vectors::try_sum::<F>(values, len, carry, reverse, out) {
        return;
    }
    for (row, out) in values.chunks(len).zip(out.chunks_mut(len)) {
        let mut running = carry;
        let step = |(out, &x): (&mut F::Item, &F::Item)| {
            running = F::join(running, F::widen(x));
            *out = F::narrow(running);
        };
        if reverse {
            out.iter_mut().zip(row).rev().for_each(step)
        } else {
            out.iter_mut().zip(row).for_each(step)
        }
    }
}

fn down_columns<F: Fold>(values: &[F::Item], lanes: Lanes, reverse: bool, out: &mut [F::Item]) {
    let Lanes { outer, len, inner } = lanes;
    let tile = inner.div_ceil(inner.div_ceil(TILE).max(pool::threads().div_ceil(outer))).next_multiple_of(64);
    let (tiles, out) = (inner.div_ceil(tile), Disjoint::new(out));
    split::ranges(outer * tiles, 16 * len * tile.min(inner), &|range| {
        let mut totals = vec![F::IDENTITY; tile.min(inner)];
        let (totals, out) = (totals.as_mut_slice(), &out);
        vectorized(
            #[inline(always)]
            move || {
                for item in range {
                    let column = item % tiles * tile;
                    let width = tile.min(inner - column);
                    totals.fill(F::IDENTITY);
                    for step in 0..len {
                        let start = (item / tiles * len + if reverse { len - 1 - step } else { step })
                            * inner
                            + column;
                        // SAFETY: each item has its own columns of its own outer position.
                        let out = unsafe { out.range(start, width) };
                        for ((out, total), &x) in out.iter_mut().zip(totals.iter_mut()).zip(&values[start..])
                        {
                            *total = F::join(*total, F::widen(x));
                            *out = F::narrow(*total);
                        }
                    }
                }
            },
        )
    });
}

/// Running sums of floats, a vector of doubles at a time.
#[cfg(target_arch = "x86_64")]
mod vectors {
    use std::any::TypeId;

    use bytemuck::{cast, cast_slice, cast_slice_mut};
    use pulp::x86::{V3, V4};
    use pulp::{Arch, Simd};

    use crate::fold::{Fold, Sum};

    type Routine<S> = fn(S, &[u8], usize, f64, &mut [u8]);

    pub fn try_sum<F: Fold>(
        values: &[F::Item],
        len: usize,
        carry: F::Total,
        reverse: bool,
        out: &mut [F::Item],
    ) -> bool {
        fn instance<S: Shifts, F: Fold>(reverse: bool) -> Option<Routine<S>> {
            Some(match (TypeId::of::<F>(), reverse) {
                (id, false) if id == TypeId::of::<Sum<f32>>() => sum::<S, Sum<f32>, false>,
                (id, true) if id == TypeId::of::<Sum<f32>>() => sum::<S, Sum<f32>, true>,
                (id, false) if id == TypeId::of::<Sum<f64>>() => sum::<S, Sum<f64>, false>,
                (id, true) if id == TypeId::of::<Sum<f64>>() => sum::<S, Sum<f64>, true>,
                _ => return None,
            })
        }
        let Some(&carry) = (&carry as &dyn std::any::Any).downcast_ref::<f64>() else { return false };
        let (values, out): (&[u8], &mut [u8]) = (cast_slice(values), cast_slice_mut(out));
        match tenzr_simd::arch() {
            Arch::V4(simd) => {
                instance::<_, F>(reverse).map(|sum| sum(simd, values, len, carry, out)).is_some()
            }
            Arch::V3(simd) => {
                instance::<_, F>(reverse).map(|sum| sum(simd, values, len, carry, out)).is_some()
            }
            _ => false,
        }
    }

    trait Shifts: Simd {
        /// Lane `i` takes lane `from(i)`, or the identity if there is none.
        fn pick(self, vector: Self::f64s, from: impl Fn(i32) -> i32) -> Self::f64s;
    }

    impl Shifts for V4 {
        #[inline(always)]
        fn pick(self, vector: Self::f64s, from: impl Fn(i32) -> i32) -> Self::f64s {
            let mut lanes = [0i64; 8];
            for (i, lane) in (0..).zip(&mut lanes) {
                *lane = (from(i) & 15).into();
            }
            cast(self.avx512f._mm512_permutex2var_pd(cast(vector), cast(lanes), cast([-0.0f64; 8])))
        }
    }

    impl Shifts for V3 {
        #[inline(always)]
        fn pick(self, vector: Self::f64s, from: impl Fn(i32) -> i32) -> Self::f64s {
            let (mut words, mut outside) = ([0i32; 8], [0i32; 8]);
            for (i, (word, outside)) in (0..).zip(words.iter_mut().zip(&mut outside)) {
                (*word, *outside) = (2 * from(i / 2) + i % 2, -i32::from(!(0..4).contains(&from(i / 2))));
            }
            let moved = self.avx2._mm256_permutevar8x32_ps(cast(vector), cast(words));
            cast(self.avx._mm256_blendv_pd(cast(moved), cast([-0.0f64; 4]), cast(outside)))
        }
    }

    /// The bound makes the closure `FnOnce` alone. Any other is called through a shim that lacks the instructions.
    #[inline(always)]
    fn vectorize(simd: impl Simd, work: impl FnOnce()) {
        simd.vectorize(work)
    }

    fn sum<S: Shifts, F: Fold<Total = f64>, const REVERSE: bool>(
        simd: S,
        values: &[u8],
        len: usize,
        carry: f64,
        out: &mut [u8],
    ) {
        let (values, out): (&[F::Item], &mut [F::Item]) = (cast_slice(values), cast_slice_mut(out));
        vectorize(
            simd,
            #[inline(always)]
            move || {
                let lanes = S::F64_LANES;
                for (row, out) in values.chunks(len).zip(out.chunks_mut(len)) {
                    let mut running = simd.splat_f64s(carry);
                    for step in 0..len / lanes {
                        let first = if REVERSE { len - (step + 1) * lanes } else { step * lanes };
                        let (block, out, mut wide) =
                            (&row[first..][..lanes], &mut out[first..][..lanes], [running]);
                        for (wide, &x) in cast_slice_mut::<_, f64>(&mut wide).iter_mut().zip(block) {
                            *wide = F::widen(x);
                        }
                        let [mut sums] = wide;
                        for gap in [1, 2, 4] {
                            if gap < lanes as i32 {
                                sums = simd.add_f64s(
                                    sums,
                                    simd.pick(sums, |i| if REVERSE { i + gap } else { i - gap }),
                                );
                            }
                        }
                        for (out, &wide) in out.iter_mut().zip(cast_slice(&[simd.add_f64s(running, sums)])) {
                            *out = F::narrow(wide);
                        }
                        running = simd.add_f64s(
                            running,
                            simd.pick(sums, |_| if REVERSE { 0 } else { lanes as i32 - 1 }),
                        );
                    }
                    let mut running = cast_slice::<_, f64>(&[running])[0];
                    for step in len / lanes * lanes..len {
                        let i = if REVERSE { len - 1 - step } else { step };
                        running += F::widen(row[i]);
                        out[i] = F::narrow(running);
                    }
                }
            },
        )
    }
}
