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
    if len >= 16 && avx512::try_sum::<F>(values, len, carry, reverse, out) {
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

/// Running sums of floats, eight doubles at a time.
#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::any::TypeId;
    use std::arch::x86_64::{__m512d, __m512i};

    use bytemuck::cast;
    use pulp::Arch;
    use pulp::x86::V4;

    use crate::fold::{Fold, Sum};

    pub fn try_sum<F: Fold>(
        values: &[F::Item],
        len: usize,
        carry: F::Total,
        reverse: bool,
        out: &mut [F::Item],
    ) -> bool {
        let Arch::V4(simd) = tenzr_simd::arch() else { return false };
        let Some(&carry) = (&carry as &dyn std::any::Any).downcast_ref::<f64>() else { return false };
        let (values, out): (&[u8], &mut [u8]) = (bytemuck::cast_slice(values), bytemuck::cast_slice_mut(out));
        let sum = match (TypeId::of::<F>(), reverse) {
            (id, false) if id == TypeId::of::<Sum<f32>>() => sum::<Sum<f32>, false>,
            (id, true) if id == TypeId::of::<Sum<f32>>() => sum::<Sum<f32>, true>,
            (id, false) if id == TypeId::of::<Sum<f64>>() => sum::<Sum<f64>, false>,
            (id, true) if id == TypeId::of::<Sum<f64>>() => sum::<Sum<f64>, true>,
            _ => return false,
        };
        sum(simd, values, len, carry, out);
        true
    }

    /// The bound makes the closure `FnOnce` alone. Any other is called through a shim that lacks the instructions.
    #[inline(always)]
    fn vectorize(simd: V4, work: impl FnOnce()) {
        simd.vectorize(work)
    }

    /// The vector with each lane moved `gap` places along the scan, and the identity in the places left.
    #[inline(always)]
    fn shifted<const REVERSE: bool>(simd: V4, vector: __m512d, gap: i64) -> __m512d {
        let mut from = [0; 8];
        for (lane, from) in (0..).zip(&mut from) {
            *from = (if REVERSE { lane + gap } else { lane - gap }) & 15i64;
        }
        simd.avx512f._mm512_permutex2var_pd(vector, cast::<_, __m512i>(from), cast([-0.0f64; 8]))
    }

    fn sum<F: Fold<Total = f64>, const REVERSE: bool>(
        simd: V4,
        values: &[u8],
        len: usize,
        carry: f64,
        out: &mut [u8],
    ) {
        let (values, out): (&[F::Item], &mut [F::Item]) =
            (bytemuck::cast_slice(values), bytemuck::cast_slice_mut(out));
        vectorize(
            simd,
            #[inline(always)]
            move || {
                let isa = simd.avx512f;
                let last = isa._mm512_set1_epi64(if REVERSE { 0 } else { 7 });
                for (row, out) in values.chunks(len).zip(out.chunks_mut(len)) {
                    let ((blocks, rest), (outs, out_rest)) = if REVERSE {
                        let ((rest, blocks), (out_rest, outs)) =
                            (row.as_rchunks::<8>(), out.as_rchunks_mut::<8>());
                        ((blocks, rest), (outs, out_rest))
                    } else {
                        (row.as_chunks::<8>(), out.as_chunks_mut::<8>())
                    };
                    let mut running = isa._mm512_set1_pd(carry);
                    for step in 0..blocks.len() {
                        let i = if REVERSE { blocks.len() - 1 - step } else { step };
                        let mut wide = [0.0; 8];
                        for lane in 0..8 {
                            wide[lane] = F::widen(blocks[i][lane]);
                        }
                        let mut sums: __m512d = cast(wide);
                        for gap in [1, 2, 4] {
                            sums = isa._mm512_add_pd(sums, shifted::<REVERSE>(simd, sums, gap));
                        }
                        let wide: [f64; 8] = cast(isa._mm512_add_pd(running, sums));
                        running = isa._mm512_add_pd(running, isa._mm512_permutexvar_pd(last, sums));
                        for lane in 0..8 {
                            outs[i][lane] = F::narrow(wide[lane]);
                        }
                    }
                    let mut running = cast::<_, [f64; 8]>(running)[0];
                    for step in 0..rest.len() {
                        let i = if REVERSE { rest.len() - 1 - step } else { step };
                        running += F::widen(rest[i]);
                        out_rest[i] = F::narrow(running);
                    }
                }
            },
        )
    }
}
