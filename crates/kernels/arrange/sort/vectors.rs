//! What the sorting networks need of a vector, for AVX-512 and AVX2.

use std::arch::x86_64::{__m256i, __m512i};

use bytemuck::cast;
use pulp::x86::{V3, V4};

use crate::key::Word;

/// An instruction set and a word width.
pub trait Vectors: Copy {
    type Word: Word;
    type Vector: bytemuck::Pod;
    const LANES: usize;
    /// How many vectors a network may hold.
    const REGISTERS: usize;

    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T;
    fn splat(self, word: Self::Word) -> Self::Vector;
    /// The first words, with the greatest word in any lanes left over.
    fn load(self, words: &[Self::Word]) -> Self::Vector;
    /// Stores as many lanes as fit.
    fn store(self, words: &mut [Self::Word], vector: Self::Vector);
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// A bit for each lane in which `a` is the lesser.
    fn less(self, a: Self::Vector, b: Self::Vector) -> u32;
    /// Lane `i` takes lane `i ^ bits`.
    fn exchange(self, vector: Self::Vector, bits: usize) -> Self::Vector;
    /// Lane `i` comes from `clear` if `i & bit` is zero, or else from `set`.
    fn blend(self, bit: usize, clear: Self::Vector, set: Self::Vector) -> Self::Vector;
    /// The lanes of both, in turn.
    fn zip(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// Stores the lanes below the pivot from `left` on, and the others just before `right`. Counts the former.
    ///
    /// # Safety
    /// One vector from `left` and one before `right` must be writable, and be either the same or apart.
    unsafe fn split(
        self,
        vector: Self::Vector,
        pivots: Self::Vector,
        left: *mut Self::Word,
        right: *mut Self::Word,
    ) -> usize;
}

/// As [`Word::below`].
#[inline(always)]
pub fn below<S: Vectors>(simd: S, words: [S::Word; 16], bound: S::Word) -> u32 {
    let mut mask = 0;
    for (i, lanes) in words.chunks_exact(S::LANES).enumerate() {
        let vector = bytemuck::pod_read_unaligned(bytemuck::cast_slice(lanes));
        mask |= simd.less(vector, simd.splat(bound)) << (i * S::LANES);
    }
    mask
}

/// For each mask of `N` lanes, the bytes of a permutation of 8 units that brings its set lanes to the front.
const fn orders<const N: usize, const MASKS: usize>() -> [[u8; 8]; MASKS] {
    let mut table = [[0; 8]; MASKS];
    let mut mask = 0;
    while mask < MASKS {
        let (mut next, mut visit) = (0, 0);
        while visit < 16 {
            let unit = visit % 8;
            if (mask >> (unit * N / 8) & 1 == 1) == (visit < 8) {
                table[mask][next] = unit as u8;
                next += 1;
            }
            visit += 1;
        }
        mask += 1;
    }
    table
}

static ORDERS_OF_8: [[u8; 8]; 256] = orders::<8, 256>();
static ORDERS_OF_4: [[u8; 8]; 16] = orders::<4, 16>();

/// An array whose entries the compiler works out.
macro_rules! lanes {
    ($word:ty, $count:expr, |$lane:ident| $value:expr) => {{
        let mut lanes = [0; $count];
        for ($lane, entry) in lanes.iter_mut().enumerate() {
            *entry = ($value) as $word;
        }
        cast(lanes)
    }};
}

/// # Safety
/// As for [`Vectors::split`].
#[inline(always)]
unsafe fn store_twice<W, V: Copy>(ordered: V, left: *mut W, right: *mut W) {
    // SAFETY: the caller vouches for both places.
    unsafe {
        left.cast::<V>().write_unaligned(ordered);
        right.cast::<V>().sub(1).write_unaligned(ordered);
    }
}

macro_rules! avx512 {
    ($name:ident, $word:ty, $lanes:literal, $mask:ty: $splat:ident $load:ident $store:ident $min:ident $max:ident
     $permute:ident $blend:ident $permute2:ident $less:ident; $split:item) => {
        #[derive(Clone, Copy)]
        pub struct $name(pub V4);

        impl Vectors for $name {
            type Word = $word;
            type Vector = __m512i;
            const LANES: usize = $lanes;
            const REGISTERS: usize = 16;

            #[inline(always)]
            fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
                self.0.vectorize(work)
            }

            #[inline(always)]
            fn splat(self, word: $word) -> __m512i {
                self.0.avx512f.$splat(word)
            }

            #[inline(always)]
            fn load(self, words: &[$word]) -> __m512i {
                let mask = ((1u32 << words.len().min($lanes)) - 1) as $mask;
                // SAFETY: the mask covers only words of the slice.
                unsafe { self.0.avx512f.$load(self.splat(<$word>::MAX), mask, words.as_ptr()) }
            }

            #[inline(always)]
            fn store(self, words: &mut [$word], vector: __m512i) {
                let mask = ((1u32 << words.len().min($lanes)) - 1) as $mask;
                // SAFETY: the mask covers only words of the slice.
                unsafe { self.0.avx512f.$store(words.as_mut_ptr(), mask, vector) }
            }

            #[inline(always)]
            fn min(self, a: __m512i, b: __m512i) -> __m512i {
                self.0.avx512f.$min(a, b)
            }

            #[inline(always)]
            fn max(self, a: __m512i, b: __m512i) -> __m512i {
                self.0.avx512f.$max(a, b)
            }

            #[inline(always)]
            fn less(self, a: __m512i, b: __m512i) -> u32 {
                self.0.avx512f.$less(a, b).into()
            }

            #[inline(always)]
            fn exchange(self, vector: __m512i, bits: usize) -> __m512i {
                self.0.avx512f.$permute(lanes!($word, $lanes, |i| i ^ bits), vector)
            }

            #[inline(always)]
            fn blend(self, bit: usize, clear: __m512i, set: __m512i) -> __m512i {
                let mask = [0xaaaa_u16, 0xcccc, 0xf0f0, 0xff00][bit.trailing_zeros() as usize % 4];
                self.0.avx512f.$blend(mask as $mask, clear, set)
            }

            #[inline(always)]
            fn zip(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
                let low = lanes!($word, $lanes, |i| i / 2 + i % 2 * $lanes);
                let high = lanes!($word, $lanes, |i| (i + $lanes) / 2 + i % 2 * $lanes);
                [self.0.avx512f.$permute2(a, low, b), self.0.avx512f.$permute2(a, high, b)]
            }

            #[inline(always)]
            $split
        }
    };
}

avx512! {
    Avx512Narrow, i32, 16, u16: _mm512_set1_epi32 _mm512_mask_loadu_epi32 _mm512_mask_storeu_epi32 _mm512_min_epi32
    _mm512_max_epi32 _mm512_permutexvar_epi32 _mm512_mask_blend_epi32 _mm512_permutex2var_epi32 _mm512_cmplt_epi32_mask;

    unsafe fn split(self, vector: __m512i, pivots: __m512i, left: *mut i32, right: *mut i32) -> usize {
        let isa = self.0.avx512f;
        let less = isa._mm512_cmplt_epi32_mask(vector, pivots);
        let below = less.count_ones() as usize;
        // Compressing straight to memory is very slow on some AMD cores.
        let (low, high) = (isa._mm512_maskz_compress_epi32(less, vector), isa._mm512_maskz_compress_epi32(!less, vector));
        // SAFETY: both stores are within the vectors that the caller vouches for.
        unsafe {
            left.cast::<__m512i>().write_unaligned(low);
            isa._mm512_mask_storeu_epi32(right.sub(16 - below), (0xffff_u32 >> below) as u16, high);
        }
        below
    }
}

avx512! {
    Avx512Wide, i64, 8, u8: _mm512_set1_epi64 _mm512_mask_loadu_epi64 _mm512_mask_storeu_epi64 _mm512_min_epi64
    _mm512_max_epi64 _mm512_permutexvar_epi64 _mm512_mask_blend_epi64 _mm512_permutex2var_epi64 _mm512_cmplt_epi64_mask;

    unsafe fn split(self, vector: __m512i, pivots: __m512i, left: *mut i64, right: *mut i64) -> usize {
        let isa = self.0.avx512f;
        let less = isa._mm512_cmplt_epi64_mask(vector, pivots);
        let order = isa._mm512_cvtepu8_epi64(cast([ORDERS_OF_8[usize::from(less)], [0; 8]]));
        // SAFETY: the caller's promise is the same.
        unsafe { store_twice(isa._mm512_permutexvar_epi64(order, vector), left, right) };
        less.count_ones() as usize
    }
}

/// Both widths move 32-bit units, of which a word takes `8 / $lanes`.
macro_rules! avx2 {
    ($name:ident, $word:ty, $lanes:literal, $greatest:expr, $orders:ident: $splat:ident $greater:ident $low:ident $high:ident $signs:ident;
     $($min_max:item)+) => {
        #[derive(Clone, Copy)]
        pub struct $name(pub V3);

        impl $name {
            #[inline(always)]
            fn first(self, count: usize) -> __m256i {
                self.0.avx2.$greater(self.splat(count.min($lanes) as $word), lanes!($word, $lanes, |i| i))
            }
        }

        impl Vectors for $name {
            type Word = $word;
            type Vector = __m256i;
            const LANES: usize = $lanes;
            const REGISTERS: usize = 16;

            #[inline(always)]
            fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
                self.0.vectorize(work)
            }

            #[inline(always)]
            fn splat(self, word: $word) -> __m256i {
                self.0.avx.$splat(word)
            }

            #[inline(always)]
            fn load(self, words: &[$word]) -> __m256i {
                let mask = self.first(words.len());
                // SAFETY: the mask covers only words of the slice.
                let loaded = unsafe { self.0.avx2._mm256_maskload_epi32(words.as_ptr().cast(), mask) };
                self.0.avx2._mm256_blendv_epi8(self.splat($greatest), loaded, mask)
            }

            #[inline(always)]
            fn store(self, words: &mut [$word], vector: __m256i) {
                // Masked stores are slow on AMD cores.
                let lanes: [$word; $lanes] = cast(vector);
                match words.first_chunk_mut() {
                    Some(whole) => *whole = lanes,
                    None => words.iter_mut().zip(lanes).for_each(|(word, lane)| *word = lane),
                }
            }

            $(#[inline(always)] $min_max)+

            #[inline(always)]
            fn less(self, a: __m256i, b: __m256i) -> u32 {
                self.0.avx.$signs(cast(self.0.avx2.$greater(b, a))) as u32
            }

            #[inline(always)]
            fn exchange(self, vector: __m256i, bits: usize) -> __m256i {
                self.0.avx2._mm256_permutevar8x32_epi32(vector, lanes!(i32, 8, |i| i ^ (bits * (8 / $lanes))))
            }

            #[inline(always)]
            fn blend(self, bit: usize, clear: __m256i, set: __m256i) -> __m256i {
                self.0.avx2._mm256_blendv_epi8(clear, set, lanes!($word, $lanes, |i| -i8::from(i & bit != 0)))
            }

            #[inline(always)]
            fn zip(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
                let isa = self.0.avx2;
                let (low, high) = (isa.$low(a, b), isa.$high(a, b));
                [isa._mm256_permute2x128_si256::<0x20>(low, high), isa._mm256_permute2x128_si256::<0x31>(low, high)]
            }

            #[inline(always)]
            unsafe fn split(self, vector: __m256i, pivots: __m256i, left: *mut $word, right: *mut $word) -> usize {
                let isa = self.0.avx2;
                let less = self.less(vector, pivots) as usize % $orders.len();
                let order = isa._mm256_cvtepu8_epi32(cast([$orders[less], [0; 8]]));
                // SAFETY: the caller's promise is the same.
                unsafe { store_twice(isa._mm256_permutevar8x32_epi32(vector, order), left, right) };
                less.count_ones() as usize
            }
        }
    };
}

avx2! {
    Avx2Narrow, i32, 8, i32::MAX, ORDERS_OF_8:
    _mm256_set1_epi32 _mm256_cmpgt_epi32 _mm256_unpacklo_epi32 _mm256_unpackhi_epi32 _mm256_movemask_ps;

    fn min(self, a: __m256i, b: __m256i) -> __m256i {
        self.0.avx2._mm256_min_epi32(a, b)
    }

    fn max(self, a: __m256i, b: __m256i) -> __m256i {
        self.0.avx2._mm256_max_epi32(a, b)
    }
}

avx2! {
    Avx2Wide, i64, 4, i64::MAX, ORDERS_OF_4:
    _mm256_set1_epi64x _mm256_cmpgt_epi64 _mm256_unpacklo_epi64 _mm256_unpackhi_epi64 _mm256_movemask_pd;

    fn min(self, a: __m256i, b: __m256i) -> __m256i {
        self.0.avx2._mm256_blendv_epi8(a, b, self.0.avx2._mm256_cmpgt_epi64(a, b))
    }

    fn max(self, a: __m256i, b: __m256i) -> __m256i {
        self.0.avx2._mm256_blendv_epi8(b, a, self.0.avx2._mm256_cmpgt_epi64(a, b))
    }
}

// For words that are the bits of positive normal doubles. AVX2 has one instruction for the least of those.
avx2! {
    Avx2Doubles, i64, 4, f64::MAX.to_bits() as i64, ORDERS_OF_4:
    _mm256_set1_epi64x _mm256_cmpgt_epi64 _mm256_unpacklo_epi64 _mm256_unpackhi_epi64 _mm256_movemask_pd;

    fn min(self, a: __m256i, b: __m256i) -> __m256i {
        cast(self.0.avx._mm256_min_pd(cast(a), cast(b)))
    }

    fn max(self, a: __m256i, b: __m256i) -> __m256i {
        cast(self.0.avx._mm256_max_pd(cast(a), cast(b)))
    }
}

/// Whether [`Avx2Doubles`] takes these words.
pub fn are_doubles(simd: V3, words: &[i64]) -> bool {
    let (least, greatest) = (f64::MIN_POSITIVE.to_bits() as i64, f64::MAX.to_bits() as i64);
    let outside = |signs: i64, &word: &i64| signs | word.wrapping_sub(least) | greatest.wrapping_sub(word);
    simd.vectorize(
        #[inline(always)]
        || words.chunks(256).all(|words| words.iter().fold(0, outside) >= 0),
    )
}
