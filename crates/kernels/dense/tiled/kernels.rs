//! The vector routines for this CPU, as a table, and the operations that they share.

use std::sync::OnceLock;

use super::guards::{peaks, scales, stand_out};
use super::planes::{Planes, multiply};
use super::transforms::{Lines, combine, evaluate, spread};
use crate::kernels::for_this_cpu;
use crate::vector::Isa;

/// The channels that lie side by side at a point, which fill whole panels.
pub(super) const CHUNK: usize = 32;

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
    #[expect(clippy::type_complexity, reason = "it is the signature of `stand_out`")]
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
    ROUTINES.get_or_init(|| for_this_cpu!(of))
}

/// Runs a block with the instructions of `$S`, which the routine's caller vouches for, as for every address.
macro_rules! with {
    ($simd:ident: $S:ty, $body:block) => {
        // SAFETY: as above.
        unsafe {
            let $simd = <$S>::assume();
            $simd.enabled(
                #[inline(always)]
                || $body,
            )
        }
    };
}
pub(super) use with;

#[inline(always)]
pub(super) unsafe fn load<S: Isa>(from: *const f32) -> S::f32s {
    // SAFETY: as for the caller.
    unsafe { from.cast::<S::f32s>().read_unaligned() }
}

#[inline(always)]
pub(super) unsafe fn store<S: Isa>(to: *mut f32, vector: S::f32s) {
    // SAFETY: as for the caller.
    unsafe { to.cast::<S::f32s>().write_unaligned(vector) }
}

#[inline(always)]
pub(super) fn mul_add<S: Isa>(simd: S, a: S::f32s, b: S::f32s, c: S::f32s) -> S::f32s {
    if S::FUSES { simd.mul_add_e_f32s(a, b, c) } else { simd.add_f32s(simd.mul_f32s(a, b), c) }
}

/// `sum + factor * x`.
#[inline(always)]
pub(super) fn plus<S: Isa>(simd: S, sum: S::f32s, factor: f32, x: S::f32s) -> S::f32s {
    mul_add(simd, simd.splat_f32s(factor), x, sum)
}

/// Hides where an address came from. The compiler would otherwise keep a counter for each one derived from it, and
/// run out of registers.
#[inline(always)]
pub(super) fn opaque(address: *const f32) -> *const f32 {
    let mut hidden = address.expose_provenance();
    // SAFETY: it does nothing.
    unsafe { std::arch::asm!("/* {} */", inout(reg) hidden, options(pure, nomem, nostack, preserves_flags)) };
    std::ptr::with_exposed_provenance(hidden)
}
