//! Packs neighbouring terms of a narrow operand into 32-bit words.

use std::mem::MaybeUninit;

use bytemuck::{Zeroable, cast, cast_slice, cast_slice_mut};

use crate::Lane;
use crate::copy::{Block, Side};
use crate::tile::{PAIRS, QUADS};
use crate::vector::{Isa, MAX_LANES};

/// The instruction for bfloat16 flushes subnormals. With no operand between zero and this, 2^-56, none can arise.
const SMALLEST: u16 = (127 - 56) << 7;

/// The top bit of each byte. Flipping it adds 128 to a signed byte, and takes 128 from an unsigned one.
const TOPS: u32 = 0x8080_8080;

/// The most words of a line that wait to be transposed.
const RUN: usize = 128;

/// How an operand's terms are put into words.
#[derive(Clone, Copy)]
pub(crate) struct Wording {
    pub routines: Routines,
    pub element: Lane,
    pub per_word: usize,
    /// The terms in each word, after which come zeros, and the step between them.
    pub count: usize,
    pub next: isize,
    /// Whether the top bit of each byte is flipped. The instructions need one operand signed and the other not.
    pub flips: bool,
}

impl Wording {
    /// Whether words that start this far apart are read from memory in order.
    pub fn is_along(&self, step: isize) -> bool {
        step == 1 || (self.next == 1 && step == self.per_word as isize)
    }

    /// Fills a block with words, and says whether the instruction gives exact products of them.
    ///
    /// # Safety
    /// The block must lie in its buffers, with all the terms of each word. `copy` must be this CPU's.
    pub unsafe fn pack<T>(&self, block: &Block<T>, copy: unsafe fn(&Block<T>)) -> bool {
        let &Block { from, to, sides: [x, y], .. } = block;
        let (x, y) = if y.to == 1 && y.len > 1 { (x, y) } else { (y, x) };
        // SAFETY: the caller vouches for the block, whose parts fit the temporary.
        unsafe {
            if y.to == 1 && (self.is_along(y.from) || !self.is_along(x.from)) {
                return (self.routines.fill)(self, from, to.cast(), [x, y]);
            }
            let (mut lines, mut is_exact) = (MaybeUninit::<[u32; MAX_LANES * RUN]>::uninit(), true);
            for j in (0..y.len).step_by(MAX_LANES) {
                for i in (0..x.len).step_by(RUN) {
                    let (len, count) = ((x.len - i).min(RUN), (y.len - j).min(MAX_LANES));
                    let (i, j) = (i as isize, j as isize);
                    let from = from.offset((i * x.from + j * y.from) * self.element.size() as isize);
                    let sides = [Side { len: count, to: RUN as isize, ..y }, Side { len, to: 1, ..x }];
                    is_exact &= (self.routines.fill)(self, from, lines.as_mut_ptr().cast(), sides);
                    let sides = [Side { len: count, from: RUN as isize, ..y }, Side { len, from: 1, ..x }];
                    copy(&Block {
                        from: lines.as_ptr().cast(),
                        to: to.offset(i * x.to + j * y.to),
                        sides,
                        add: false,
                    });
                }
            }
            is_exact
        }
    }
}

/// The vector code for one mode of tiles.
#[derive(Clone, Copy)]
pub(crate) struct Routines {
    fill: unsafe fn(&Wording, *const u8, *mut u32, [Side; 2]) -> bool,
    pub flip_offsets: unsafe fn(*const u32, [usize; 2], usize, &mut [u32]),
}

impl Routines {
    pub fn new<S: Isa, const MODE: u8>() -> Routines {
        Routines { fill: fill::<S, MODE>, flip_offsets: flip_offsets::<S, MODE> }
    }
}

/// As [`Wording::pack`], where the words of the second side are neighbours.
unsafe fn fill<S: Isa, const MODE: u8>(
    wording: &Wording,
    from: *const u8,
    to: *mut u32,
    sides: [Side; 2],
) -> bool {
    // SAFETY: the caller vouches for the instructions and for the block.
    unsafe {
        let simd = S::assume();
        simd.enabled(
            #[inline(always)]
            || match wording.element {
                _ if MODE >= QUADS => rows::<S, u8, 4>(simd, wording, from, to, sides, false),
                _ if MODE == PAIRS => rows::<S, u16, 2>(simd, wording, from.cast(), to, sides, true),
                Lane::I8 => rows::<S, i8, 2>(simd, wording, from.cast(), to, sides, false),
                Lane::U8 => rows::<S, u8, 2>(simd, wording, from, to, sides, false),
                _ => rows::<S, u16, 2>(simd, wording, from.cast(), to, sides, false),
            },
        )
    }
}

#[inline(always)]
unsafe fn rows<S: Isa, X: Copy + Into<i32>, const N: usize>(
    simd: S,
    &Wording { count, next, flips, .. }: &Wording,
    from: *const X,
    to: *mut u32,
    [x, y]: [Side; 2],
    has_floats: bool,
) -> bool {
    let (lanes, flips) = (S::U32_LANES, simd.splat_u32s(if flips { TOPS } else { 0 }));
    let mut least = simd.splat_u16s(u16::MAX);
    // Each kind of step gets a loop of its own, in which the compiler knows it.
    macro_rules! each_vector {
        ($len:expr, |$first:ident| $words:expr) => {
            for i in 0..x.len as isize {
                for j in (0..y.len).step_by(lanes) {
                    // A last vector overlaps the one before it, if there is one.
                    let j = j.min(y.len - $len) as isize;
                    // SAFETY: the caller vouches for these words and their terms.
                    unsafe {
                        let ($first, to) = (from.offset(i * x.from + j * y.from), to.offset(i * x.to + j));
                        let words = $words;
                        if has_floats {
                            // One less than a zero wraps around.
                            let sizes = cast(simd.and_u32s(words, simd.splat_u32s(0x7fff_7fff)));
                            least = simd.min_u16s(least, simd.sub_u16s(sizes, simd.splat_u16s(1)));
                        }
                        match $len == lanes {
                            true => to.cast::<S::u32s>().write_unaligned(simd.xor_u32s(words, flips)),
                            false => simd.store_words(to, $len, simd.xor_u32s(words, flips)),
                        }
                    }
                }
            }
        };
    }
    let (len, is_full) = (y.len.min(lanes), count == N && y.len >= lanes);
    if is_full && (y.from, next) == (N as isize, 1) && N * size_of::<X>() == 4 {
        each_vector!(lanes, |first| first.cast::<S::u32s>().read_unaligned())
    } else if is_full && (y.from, next) == (N as isize, 1) {
        each_vector!(lanes, |first| {
            let mut vector = [S::u32s::zeroed()];
            for (i, half) in cast_slice_mut::<_, u16>(&mut vector).iter_mut().enumerate() {
                *half = (*first.add(i)).into() as u16;
            }
            vector[0]
        })
    } else if is_full && y.from == 1 {
        each_vector!(lanes, |first| words::<S, X, N>(simd, first, [1, next], [lanes, N]))
    } else {
        each_vector!(len, |first| words::<S, X, N>(simd, first, [y.from, next], [len, count]))
    }
    !has_floats || cast_slice::<_, u16>(&[least]).iter().fold(u16::MAX, |a, &b| a.min(b)) >= SMALLEST - 1
}

/// `len` words of `count` terms, which lie `next` apart. The words' first terms lie `step` apart.
#[inline(always)]
unsafe fn words<S: Isa, X: Copy + Into<i32>, const N: usize>(
    simd: S,
    from: *const X,
    [step, next]: [isize; 2],
    [len, count]: [usize; 2],
) -> S::u32s {
    let mut words = S::u32s::zeroed();
    for t in 0..count {
        let mut terms = [S::u32s::zeroed()];
        for i in 0..len {
            // SAFETY: the caller vouches for these terms.
            let term: i32 = unsafe { *from.offset(i as isize * step + t as isize * next) }.into();
            cast_slice_mut::<_, u32>(&mut terms)[i] = term as u32 & u32::MAX >> (32 - 32 / N);
        }
        words =
            simd.or_u32s(words, simd.wrapping_dyn_shl_u32s(terms[0], simd.splat_u32s((32 / N * t) as u32)));
    }
    words
}

/// What the sums of packed rows of `a` begin with, so that flipping the bytes of `b` cancels out: the negated product
/// of each with flipped zeros. `steps` are those between rows and between terms, and one of them is 1.
///
/// # Safety
/// The CPU must have the instruction, and `a` must hold `depth` words of each row.
unsafe fn flip_offsets<S: Isa, const MODE: u8>(
    a: *const u32,
    steps: [usize; 2],
    depth: usize,
    offsets: &mut [u32],
) {
    // SAFETY: as for the caller.
    unsafe {
        let simd = S::assume();
        simd.enabled(
            #[inline(always)]
            || {
                let (lanes, tops, zero) = (S::U32_LANES, simd.splat_u32s(TOPS), S::u32s::zeroed());
                let (rows, terms) = if steps[1] == 1 { (1, lanes) } else { (lanes, 1) };
                for (index, offsets) in offsets.chunks_mut(rows).enumerate() {
                    let (first, mut sums) = (a.add(index * rows * steps[0]), zero);
                    for term in (0..depth).step_by(terms) {
                        let words = simd.load_words(
                            first.add(term * steps[1]),
                            offsets.len().max(terms.min(depth - term)),
                        );
                        sums = simd.add_u32s(sums, simd.add_word_products::<MODE>(words, tops, zero));
                    }
                    let negated = [simd.sub_u32s(zero, sums)];
                    match cast_slice::<_, u32>(&negated) {
                        lanes if rows == 1 => {
                            offsets[0] = lanes.iter().fold(0, |sum, &x| sum.wrapping_add(x))
                        }
                        lanes => offsets.copy_from_slice(&lanes[..offsets.len()]),
                    }
                }
            },
        )
    }
}
