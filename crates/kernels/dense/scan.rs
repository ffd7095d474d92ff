//! Quick looks at operands, which tell when part of a product can be left out.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tenzr_simd::{pool, vectorized};

use crate::Lane;

/// A pattern of bits, repeated every eight bytes, that marks a column as having no effect.
#[derive(Clone, Copy)]
pub struct Idle {
    bits: u64,
    /// The bits that are compared.
    care: u64,
    size: usize,
}

impl Idle {
    pub fn boolean(value: bool) -> Idle {
        Idle { bits: u64::from_ne_bytes([value.into(); 8]), care: u64::MAX, size: 1 }
    }

    /// A zero of either sign, in float32 or float64.
    pub fn zero(element: Lane) -> Idle {
        let signs = if element.size() == 4 { 1 << 63 | 1 << 31 } else { 1 << 63 };
        Idle { bits: 0, care: !signs, size: element.size() }
    }

    #[inline(always)]
    fn fills(self, bytes: &[u8]) -> bool {
        let (words, rest) = bytes.as_chunks::<8>();
        let mut last = self.bits.to_ne_bytes();
        last.iter_mut().zip(rest).for_each(|(to, &byte)| *to = byte);
        let differ = |word: [u8; 8]| u64::from_ne_bytes(word) ^ self.bits;
        words.iter().fold(differ(last), |all, &word| all | differ(word)) & self.care == 0
    }

    /// The columns of a row-major block that are left after idle ones are dropped from both ends, `unit` at a time.
    pub fn trim(self, block: &[u8], width: usize, unit: usize) -> Range<usize> {
        vectorized(
            #[inline(always)]
            || {
                let (mut start, mut end) = (0, width);
                let rows = || block.chunks_exact(width * self.size);
                while end > 0 {
                    let first = (end - 1) / unit * unit;
                    // Under a causal mask the last row is the longest.
                    if !rows().rev().all(|row| self.fills(&row[first * self.size..end * self.size])) {
                        break;
                    }
                    end = first;
                }
                while start + unit < end
                    && rows().all(|row| self.fills(&row[start * self.size..][..unit * self.size]))
                {
                    start += unit;
                }
                start..end
            },
        )
    }
}

/// Whether no float in `bytes` is infinite or NaN.
pub fn all_finite(element: Lane, bytes: &[u8]) -> bool {
    all_below(element, bytes, 1)
}

/// Whether every float in `bytes` is so far from overflow, below 2^40 for float32, that no short sum of their
/// products comes near it.
pub fn all_moderate(element: Lane, bytes: &[u8]) -> bool {
    all_below(element, bytes, if element == Lane::F16 { 1 } else { 89 })
}

/// Whether no float has one of the `top` highest exponents.
fn all_below(element: Lane, bytes: &[u8], top: u64) -> bool {
    const CHUNK: usize = 1 << 17;
    // Adding `top` to just those exponents carries into the sign's place.
    let (exponents, signs): (u64, u64) = match element {
        Lane::BF16 => (0x7f80_7f80_7f80_7f80, 0x8000_8000_8000_8000),
        Lane::F16 => (0x7c00_7c00_7c00_7c00, 0x8000_8000_8000_8000),
        Lane::F32 | Lane::C64 => (0x7f80_0000_7f80_0000, 0x8000_0000_8000_0000),
        Lane::F64 | Lane::C128 => (0x7ff0 << 48, 1 << 63),
        _ => return true,
    };
    let (ones, finite) = ((exponents & !(exponents << 1)) * top, AtomicBool::new(true));
    pool::run(bytes.len().div_ceil(CHUNK), &|chunk| {
        let (words, rest) = bytes[chunk * CHUNK..bytes.len().min((chunk + 1) * CHUNK)].as_chunks::<8>();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        let carries = |word: [u8; 8]| (u64::from_ne_bytes(word) & exponents) + ones;
        let all = vectorized(
            #[inline(always)]
            || words.iter().fold(carries(last), |all, &word| all | carries(word)),
        );
        if all & signs != 0 {
            finite.store(false, Relaxed);
        }
    });
    finite.into_inner()
}
