//! The vector operations that the kernels need: pulp's arithmetic, and partial loads and shuffles that it lacks.

use std::num::Wrapping;

use bytemuck::{Pod, Zeroable, cast};
use pulp::Simd;

use crate::tile::{HALVES, PAIRS, QUADS};

/// What products of narrow integers are summed in.
pub(crate) type Whole = Wrapping<i32>;

/// The most lanes that any vector has.
pub(crate) const MAX_LANES: usize = 16;

/// An instruction set. Vectors are seen as 32-bit words here, whatever their lanes hold.
pub(crate) trait Isa: Simd {
    /// How many vectors wide a tile of six rows can be and stay in registers.
    const WIDTH: usize;

    /// Whether a fused multiply-add is one instruction, and not a call.
    const FUSES: bool = true;

    /// # Safety
    /// The CPU must have the instructions.
    #[inline(always)]
    unsafe fn assume() -> Self {
        // SAFETY: pulp's tokens have no bytes. They only prove what the caller vouches for.
        unsafe { std::mem::zeroed() }
    }

    /// Runs a closure with these instructions. pulp's `vectorize` would reach it through a shim, which the compiler
    /// leaves out of line if it is large, and then every intrinsic is a call. The bound here leaves no shim.
    #[inline(always)]
    fn enabled<R>(self, body: impl FnOnce() -> R) -> R {
        self.vectorize(body)
    }

    /// Reads the first `words`, with zeros for the rest.
    #[inline(always)]
    unsafe fn load_words(self, from: *const u32, words: usize) -> Self::u32s {
        // SAFETY: the caller vouches for that many words.
        self.partial_load_u32s(unsafe { std::slice::from_raw_parts(from, words) })
    }

    #[inline(always)]
    unsafe fn store_words(self, to: *mut u32, words: usize, vector: Self::u32s) {
        // SAFETY: the caller vouches for that many words.
        self.partial_store_u32s(unsafe { std::slice::from_raw_parts_mut(to, words) }, vector);
    }

    /// The lanes of `a` and `b` in turn, where each lane is `words` long.
    #[inline(always)]
    fn zip(self, a: Self::u32s, b: Self::u32s, words: usize) -> [Self::u32s; 2] {
        let (both, mut zipped) = ([a, b], [a, b]);
        let from: &[u32] = bytemuck::cast_slice(&both);
        for (i, word) in bytemuck::cast_slice_mut(&mut zipped).iter_mut().enumerate() {
            *word = from[zip_source(i, words, Self::U32_LANES)];
        }
        zipped
    }

    /// Adds to each lane of `sums` the products of the terms in that word of `a` and `b`, as a tile's `MODE` has them.
    ///
    /// # Safety
    /// The CPU must have the instruction that this set uses for the mode.
    #[inline(always)]
    unsafe fn add_word_products<const MODE: u8>(
        self,
        a: Self::u32s,
        b: Self::u32s,
        sums: Self::u32s,
    ) -> Self::u32s {
        let (both, mut sums) = ([a, b], [sums]);
        let (a, b) = bytemuck::cast_slice::<_, u32>(&both).split_at(Self::U32_LANES);
        for ((sum, &a), &b) in bytemuck::cast_slice_mut::<_, u32>(&mut sums).iter_mut().zip(a).zip(b) {
            let half = |word: u32, i: u32| (word >> (16 * i)) as i16;
            let float = |word: u32, i: u32| f32::from_bits((half(word, i) as u32) << 16);
            let (signed, unsigned) = if MODE == QUADS { (a, b) } else { (b, a) };
            let byte = |i: u32| i32::from((signed >> (8 * i)) as i8) * i32::from((unsigned >> (8 * i)) as u8);
            *sum = match MODE {
                PAIRS => {
                    (0..2).fold(f32::from_bits(*sum), |sum, i| sum + float(a, i) * float(b, i)).to_bits()
                }
                HALVES => (0..2).fold(*sum, |sum, i| {
                    sum.wrapping_add_signed(i32::from(half(a, i)) * i32::from(half(b, i)))
                }),
                _ => sum.wrapping_add_signed((0..4).map(byte).sum()),
            };
        }
        sums[0]
    }

    /// Every other word of two vectors, if this set has a faster way than zips.
    #[inline(always)]
    fn even_words(self, _pair: [Self::u32s; 2]) -> Option<Self::u32s> {
        None
    }

    /// Transposes a square of words and says so, if this set has a faster way than zips.
    #[inline(always)]
    fn transpose_words(self, _rows: &mut [Self::u32s; MAX_LANES]) -> bool {
        false
    }

    /// Asks for a cache line that is about to be read. Any address will do.
    #[inline(always)]
    fn prefetch_near<T>(self, _address: *const T) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch cannot fault.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
        }
    }

    /// Asks for a cache line that will be needed soon. Any address will do.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch cannot fault.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
        }
    }
}

/// Where word `i` of a zipped pair of vectors comes from.
#[inline(always)]
const fn zip_source(i: usize, words: usize, per_vector: usize) -> usize {
    let lane = i / words;
    lane % 2 * per_vector + lane / 2 * words + i % words
}

impl Isa for pulp::Scalar128b {
    const WIDTH: usize = 2;
    const FUSES: bool = false;
}

#[cfg(target_arch = "aarch64")]
impl Isa for pulp::aarch64::Neon {
    const WIDTH: usize = 4;
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::{__m256i, __m512i};

    use pulp::x86::{V3, V4};

    use super::*;

    #[inline(always)]
    fn first(simd: V3, words: usize) -> __m256i {
        simd.avx2._mm256_cmpgt_epi32(cast([words as i32; 8]), cast([0, 1, 2, 3, 4, 5, 6, 7]))
    }

    /// Defines a function of one instruction. Its intrinsic would not inline into pulp's functions, which enable fewer
    /// features.
    macro_rules! instruction {
        ($name:ident, $text:literal, $feature:literal, $class:ident, $vector:ty, $($input:ident),+) => {
            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn $name($($input: $vector,)+ mut sums: $vector) -> $vector {
                // SAFETY: the caller vouches for the instruction, which touches only these registers.
                unsafe {
                    asm!($text, inout($class) sums, $(in($class) $input,)+ options(pure, nomem, nostack, preserves_flags));
                }
                sums
            }
        };
    }

    // The bytes of the first factor are unsigned.
    instruction!(dot_quads_256, "{{vex}} vpdpbusd {}, {}, {}", "avx2", ymm_reg, __m256i, a, b);
    instruction!(dot_quads, "vpdpbusd {}, {}, {}", "avx512f", zmm_reg, __m512i, a, b);
    instruction!(dot_pairs, "vdpbf16ps {}, {}, {}", "avx512f", zmm_reg, __m512i, a, b);
    // The compiler would reorder plain sums of integers, and run out of registers.
    instruction!(add_256, "vpaddd {0}, {0}, {1}", "avx2", ymm_reg, __m256i, terms);
    instruction!(add, "vpaddd {0}, {0}, {1}", "avx512f", zmm_reg, __m512i, terms);

    impl Isa for V3 {
        const WIDTH: usize = 2;

        /// It has none for bfloat16.
        #[inline(always)]
        unsafe fn add_word_products<const MODE: u8>(
            self,
            a: Self::u32s,
            b: Self::u32s,
            sums: Self::u32s,
        ) -> Self::u32s {
            let (x86, a, b, sums) = (self.avx2, cast(a), cast(b), cast(sums));
            // SAFETY: as for the caller.
            cast(unsafe {
                match MODE {
                    HALVES => add_256(x86._mm256_madd_epi16(a, b), sums),
                    QUADS => dot_quads_256(b, a, sums),
                    _ => dot_quads_256(a, b, sums),
                }
            })
        }

        #[inline(always)]
        unsafe fn load_words(self, from: *const u32, words: usize) -> Self::u32s {
            // SAFETY: masked lanes are not touched.
            cast(unsafe { self.avx2._mm256_maskload_epi32(from.cast(), first(self, words)) })
        }

        #[inline(always)]
        unsafe fn store_words(self, to: *mut u32, words: usize, vector: Self::u32s) {
            // SAFETY: masked lanes are not touched. Masked stores are slow on some cores, so whole ones avoid them.
            unsafe {
                match words {
                    8 => to.cast::<Self::u32s>().write_unaligned(vector),
                    _ => self.avx2._mm256_maskstore_epi32(to.cast(), first(self, words), cast(vector)),
                }
            }
        }

        #[inline(always)]
        fn even_words(self, [a, b]: [Self::u32s; 2]) -> Option<Self::u32s> {
            let quarters = self.avx._mm256_shuffle_ps::<0b10_00_10_00>(cast(a), cast(b));
            Some(cast(self.avx2._mm256_permute4x64_epi64::<0b11_01_10_00>(cast(quarters))))
        }

        /// Shuffles across the halves of a vector are slow, so only the last step has them.
        #[inline(always)]
        fn transpose_words(self, rows: &mut [Self::u32s; MAX_LANES]) -> bool {
            let (x86, mut quarters) = (self.avx2, [cast(rows[0]); 8]);
            for half in [0, 4] {
                let [a, b, c, d] = cast([rows[half], rows[half + 1], rows[half + 2], rows[half + 3]]);
                let low = [x86._mm256_unpacklo_epi32(a, b), x86._mm256_unpacklo_epi32(c, d)];
                let high = [x86._mm256_unpackhi_epi32(a, b), x86._mm256_unpackhi_epi32(c, d)];
                for (i, [a, b]) in [(0, low), (2, high)] {
                    quarters[half + i] = x86._mm256_unpacklo_epi64(a, b);
                    quarters[half + i + 1] = x86._mm256_unpackhi_epi64(a, b);
                }
            }
            for i in 0..4 {
                rows[i] = cast(x86._mm256_permute2x128_si256::<0x20>(quarters[i], quarters[i + 4]));
                rows[i + 4] = cast(x86._mm256_permute2x128_si256::<0x31>(quarters[i], quarters[i + 4]));
            }
            true
        }

        #[inline(always)]
        fn zip(self, a: Self::u32s, b: Self::u32s, words: usize) -> [Self::u32s; 2] {
            let (x86, a, b) = (self.avx2, cast(a), cast(b));
            let (low, high) = match words {
                1 => (x86._mm256_unpacklo_epi32(a, b), x86._mm256_unpackhi_epi32(a, b)),
                _ => (x86._mm256_unpacklo_epi64(a, b), x86._mm256_unpackhi_epi64(a, b)),
            };
            cast([
                x86._mm256_permute2x128_si256::<0x20>(low, high),
                x86._mm256_permute2x128_si256::<0x31>(low, high),
            ])
        }
    }

    impl Isa for V4 {
        const WIDTH: usize = 4;

        #[inline(always)]
        unsafe fn add_word_products<const MODE: u8>(
            self,
            a: Self::u32s,
            b: Self::u32s,
            sums: Self::u32s,
        ) -> Self::u32s {
            let (a, b, sums) = (cast(a), cast(b), cast(sums));
            // SAFETY: as for the caller.
            cast(unsafe {
                match MODE {
                    PAIRS => dot_pairs(a, b, sums),
                    HALVES => add(self.avx512bw._mm512_madd_epi16(a, b), sums),
                    QUADS => dot_quads(b, a, sums),
                    _ => dot_quads(a, b, sums),
                }
            })
        }

        #[inline(always)]
        unsafe fn load_words(self, from: *const u32, words: usize) -> Self::u32s {
            // SAFETY: masked lanes are not touched.
            cast(unsafe { self.avx512f._mm512_maskz_loadu_epi32(((1u32 << words) - 1) as u16, from.cast()) })
        }

        #[inline(always)]
        unsafe fn store_words(self, to: *mut u32, words: usize, vector: Self::u32s) {
            // SAFETY: masked lanes are not touched.
            unsafe {
                self.avx512f._mm512_mask_storeu_epi32(to.cast(), ((1u32 << words) - 1) as u16, cast(vector))
            }
        }

        #[inline(always)]
        fn even_words(self, [a, b]: [Self::u32s; 2]) -> Option<Self::u32s> {
            let evens = cast([0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30]);
            Some(cast(self.avx512f._mm512_permutex2var_epi32(cast(a), evens, cast(b))))
        }

        #[inline(always)]
        fn zip(self, a: Self::u32s, b: Self::u32s, words: usize) -> [Self::u32s; 2] {
            const fn sources(words: usize) -> [u32; 32] {
                let (mut sources, mut i) = ([0; 32], 0);
                while i < 32 {
                    sources[i] = zip_source(i, words, 16) as u32;
                    i += 1;
                }
                sources
            }
            let [low, high] = cast(if words == 1 { const { sources(1) } } else { const { sources(2) } });
            let (x86, a, b) = (self.avx512f, cast(a), cast(b));
            cast([x86._mm512_permutex2var_epi32(a, low, b), x86._mm512_permutex2var_epi32(a, high, b)])
        }
    }
}

/// A type that products are summed in.
pub(crate) trait Real: Pod + Send + Sync + std::ops::Add<Output = Self> {
    const WORDS: usize = size_of::<Self>() / 4;

    fn splat<S: Isa>(self, simd: S) -> S::u32s;
    fn mul_add<S: Isa>(simd: S, a: S::u32s, b: S::u32s, c: S::u32s) -> S::u32s;
    fn plus<S: Isa>(simd: S, a: S::u32s, b: S::u32s) -> S::u32s;

    /// Only floats have the kernels that use this and the next.
    fn total<S: Isa>(_: S, _: S::u32s) -> Self {
        const { panic!("integers have only tiles") }
    }

    /// The greater or the lesser; NaN if either is, and with `-0.0` below `0.0`.
    fn extreme<S: Isa>(_: S, _: S::u32s, _: S::u32s, _greater: bool) -> S::u32s {
        const { panic!("integers have only tiles") }
    }

    #[inline(always)]
    fn lanes<S: Isa>() -> usize {
        S::U32_LANES / Self::WORDS
    }

    /// Writes a whole vector, or only its first lanes, in place of what is there or added to it.
    #[inline(always)]
    unsafe fn store<S: Isa>(simd: S, to: *mut Self, lanes: Option<usize>, add: bool, vector: S::u32s) {
        // SAFETY: the caller vouches for the lanes.
        unsafe {
            let vector =
                if add { Self::plus(simd, <Self as Source>::load(simd, to, lanes), vector) } else { vector };
            match lanes {
                None => to.cast::<S::u32s>().write_unaligned(vector),
                Some(lanes) => simd.store_words(to.cast(), lanes * Self::WORDS, vector),
            }
        }
    }
}

macro_rules! real {
    ($ty:ty, $splat:ident, $mul_add:ident, $mul:ident, $add:ident, $total:ident, $less:ident, $equal:ident, $select:ident) => {
        impl Real for $ty {
            #[inline(always)]
            fn splat<S: Isa>(self, simd: S) -> S::u32s {
                cast(simd.$splat(self))
            }

            #[inline(always)]
            fn mul_add<S: Isa>(simd: S, a: S::u32s, b: S::u32s, c: S::u32s) -> S::u32s {
                let (a, b, c) = (cast(a), cast(b), cast(c));
                cast(if S::FUSES { simd.$mul_add(a, b, c) } else { simd.$add(simd.$mul(a, b), c) })
            }

            #[inline(always)]
            fn plus<S: Isa>(simd: S, a: S::u32s, b: S::u32s) -> S::u32s {
                cast(simd.$add(cast(a), cast(b)))
            }

            #[inline(always)]
            fn total<S: Isa>(simd: S, vector: S::u32s) -> Self {
                simd.$total(cast(vector))
            }

            #[inline(always)]
            fn extreme<S: Isa>(simd: S, a: S::u32s, b: S::u32s, greater: bool) -> S::u32s {
                let tie = cast(if greater { simd.and_u32s(a, b) } else { simd.or_u32s(a, b) });
                let (a, b) = (cast(a), cast(b));
                let wins = if greater { simd.$less(b, a) } else { simd.$less(a, b) };
                let best = simd.$select(simd.$equal(a, b), tie, simd.$select(wins, a, b));
                cast(simd.$select(simd.$equal(a, a), best, a))
            }
        }
    };
}

real!(
    f32,
    splat_f32s,
    mul_add_e_f32s,
    mul_f32s,
    add_f32s,
    reduce_sum_f32s,
    less_than_f32s,
    equal_f32s,
    select_f32s
);
real!(
    f64,
    splat_f64s,
    mul_add_e_f64s,
    mul_f64s,
    add_f64s,
    reduce_sum_f64s,
    less_than_f64s,
    equal_f64s,
    select_f64s
);

macro_rules! wrapping {
    ($ty:ty, $splat:ident, $mul:ident, $add:ident) => {
        impl Real for Wrapping<$ty> {
            #[inline(always)]
            fn splat<S: Isa>(self, simd: S) -> S::u32s {
                cast(simd.$splat(self.0))
            }

            #[inline(always)]
            fn mul_add<S: Isa>(simd: S, a: S::u32s, b: S::u32s, c: S::u32s) -> S::u32s {
                Self::plus(simd, cast(simd.$mul(cast(a), cast(b))), c)
            }

            #[inline(always)]
            fn plus<S: Isa>(simd: S, a: S::u32s, b: S::u32s) -> S::u32s {
                cast(simd.$add(cast(a), cast(b)))
            }
        }
    };
}

wrapping!(i32, splat_i32s, mul_i32s, add_i32s);
wrapping!(i64, splat_i64s, mul_i64s, add_i64s);

/// A type that operands are stored in.
pub(crate) trait Source: Copy {
    type Wide: Real;

    fn widen(self) -> Self::Wide;

    /// Reads a whole vector, or only its first lanes with zeros for the rest.
    #[inline(always)]
    unsafe fn load<S: Isa>(_: S, from: *const Self, lanes: Option<usize>) -> S::u32s {
        let mut vector = [S::u32s::zeroed()];
        let wide: &mut [Self::Wide] = bytemuck::cast_slice_mut(&mut vector);
        for i in 0..lanes.unwrap_or(wide.len()) {
            // SAFETY: the caller vouches for the lanes.
            wide[i] = unsafe { *from.add(i) }.widen();
        }
        vector[0]
    }
}

impl<T: Real> Source for T {
    type Wide = T;

    #[inline(always)]
    fn widen(self) -> T {
        self
    }

    #[inline(always)]
    unsafe fn load<S: Isa>(simd: S, from: *const T, lanes: Option<usize>) -> S::u32s {
        // SAFETY: the caller vouches for the lanes.
        unsafe {
            match lanes {
                None => from.cast::<S::u32s>().read_unaligned(),
                Some(lanes) => simd.load_words(from.cast(), lanes * T::WORDS),
            }
        }
    }
}

impl Source for half::bf16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

impl Source for half::f16 {
    type Wide = f32;

    /// Free of branches, unlike `half`'s, so that it vectorises.
    #[inline(always)]
    fn widen(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let magnitude = bits & 0x7fff;
        let bias = if magnitude >= 0x7c00 { 224 << 23 } else { 112 << 23 };
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        f32::from_bits(
            (bits & 0x8000) << 16 | if magnitude < 0x400 { subnormal } else { (magnitude << 13) + bias },
        )
    }
}
