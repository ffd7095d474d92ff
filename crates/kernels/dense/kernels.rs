//! The vector kernels for this CPU, as tables, so that the code around them is compiled once.

use std::num::Wrapping;
use std::sync::OnceLock;

use half::{bf16, f16};
use pulp::Arch;

use crate::Lane;
use crate::copy::{Block, copy};
use crate::pooling::{Folding, fold};
use crate::streaming::{Dots, Multiples, STREAMS, dots, multiples};
use crate::tile::{HALVES, LANEWISE, PLAIN, Pass, ROWS, Requests, Row, Tile, WIDTH, tile};
use crate::vector::{Isa, Real, Source, Whole};
use crate::wording::Routines;

/// Kernels by their number of rows and then of vectors or columns, each less one.
pub(crate) type Grid<F> = [[F; WIDTH]; ROWS];
pub(crate) type TileKernel<T> = unsafe fn(&Tile, &Pass<T>, &[Row<T>], &Requests);

/// A [`Grid`] of a kernel's instances. Those wider than `$width` are never called, and so never compiled.
macro_rules! grid {
    ($width:expr, $kernel:ident, $T:ty $(, $flag:tt)*) => { grid!(@rows $width, $kernel, $T, [$($flag),*] 1 2 3 4 5 6) };
    (@rows $width:expr, $kernel:ident, $T:ty, $flags:tt $($rows:literal)+) => {
        [$(grid!(@row $width, $kernel, $T, $rows $flags)),+]
    };
    (@row $width:expr, $kernel:ident, $T:ty, $rows:literal [$($flag:tt),*]) => {
        [
            $kernel::<S, $T, $rows, 1 $(, $flag)*>,
            if const { $width >= 2 } { $kernel::<S, $T, $rows, 2 $(, $flag)*> } else { $kernel::<S, $T, $rows, 1 $(, $flag)*> },
            if const { $width >= 3 } { $kernel::<S, $T, $rows, 3 $(, $flag)*> } else { $kernel::<S, $T, $rows, 1 $(, $flag)*> },
            if const { $width >= 4 } { $kernel::<S, $T, $rows, 4 $(, $flag)*> } else { $kernel::<S, $T, $rows, 1 $(, $flag)*> },
        ]
    };
}

/// Calls a function that is generic over [`Isa`] with this CPU's.
macro_rules! for_this_cpu {
    ($function:ident) => {
        match tenzr_simd::arch() {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4(_) => $function::<pulp::x86::V4>(),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3(_) => $function::<pulp::x86::V3>(),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon(_) => $function::<pulp::aarch64::Neon>(),
            _ => $function::<pulp::Scalar128b>(),
        }
    };
}
pub(crate) use for_this_cpu;

/// The kernels that read operands of one type, which may be narrower than `T`.
#[derive(Clone, Copy)]
pub(crate) struct Readers<T> {
    pub copy: unsafe fn(&Block<T>),
    pub multiples: [unsafe fn(&Multiples<T>); STREAMS],
    pub dots: Grid<unsafe fn(&Dots<T>)>,
    pub dots_width: usize,
}

impl<T: Real> Readers<T> {
    fn new<S: Isa, X: Source<Wide = T>>() -> Readers<T> {
        const fn width<S: Isa, X: Source>() -> usize {
            if size_of::<X>() < size_of::<X::Wide>() { 1 } else { S::WIDTH }
        }
        Readers {
            copy: copy::<S, X>,
            multiples: [
                multiples::<S, X, 1>,
                multiples::<S, X, 2>,
                multiples::<S, X, 3>,
                multiples::<S, X, 4>,
            ],
            dots: grid!(width::<S, X>(), dots, X),
            dots_width: width::<S, X>(),
        }
    }
}

pub(crate) struct Kernels<T> {
    pub lanes: usize,
    /// The most vectors that a tile may be wide.
    pub width: usize,
    /// The mode of `whole` and `ragged`. For integers and words, the only other kernel is the copy.
    pub mode: u8,
    pub whole: Grid<TileKernel<T>>,
    pub ragged: Grid<TileKernel<T>>,
    pub lanewise: Grid<TileKernel<T>>,
    pub fold: unsafe fn(&Folding<T>, &mut [T]),
    pub readers: Readers<T>,
    pub words: Option<Routines>,
    /// For bfloat16 and for float16.
    narrow: Option<[Readers<T>; 2]>,
}

impl<T: Real> Kernels<T> {
    fn new<S: Isa>(narrow: Option<[Readers<T>; 2]>) -> Kernels<T> {
        Kernels {
            lanes: T::lanes::<S>(),
            width: S::WIDTH,
            mode: PLAIN,
            whole: grid!(S::WIDTH, tile, T, false, PLAIN),
            ragged: grid!(S::WIDTH, tile, T, true, PLAIN),
            lanewise: grid!(S::WIDTH, tile, T, true, LANEWISE),
            fold: fold::<S, T>,
            readers: Readers::new::<S, T>(),
            words: None,
            narrow,
        }
    }

    /// Tiles and a copy, and nothing else.
    fn of_tiles<S: Isa, const MODE: u8>() -> Kernels<T> {
        let ragged: Grid<TileKernel<T>> = grid!(S::WIDTH, tile, T, true, MODE);
        let readers = Readers {
            copy: copy::<S, T>,
            multiples: [|_| unreachable!("there are only tiles"); STREAMS],
            dots: [[|_| unreachable!("there are only tiles"); WIDTH]; ROWS],
            dots_width: 0,
        };
        Kernels {
            lanes: T::lanes::<S>(),
            width: S::WIDTH,
            mode: MODE,
            whole: ragged,
            ragged,
            lanewise: ragged,
            fold: |_, _| unreachable!("there are only tiles"),
            readers,
            words: None,
            narrow: None,
        }
    }

    /// Tiles over words that hold several terms.
    pub fn of_words<S: Isa, const MODE: u8>() -> Kernels<T> {
        Kernels {
            whole: grid!(S::WIDTH, tile, T, false, MODE),
            words: Some(Routines::new::<S, MODE>()),
            ..Kernels::of_tiles::<S, MODE>()
        }
    }

    pub fn readers_of(&self, source: Lane) -> &Readers<T> {
        match (source, &self.narrow) {
            (Lane::BF16, Some([of_bf16, _])) => of_bf16,
            (Lane::F16, Some([_, of_f16])) => of_f16,
            _ => &self.readers,
        }
    }
}

/// The kernels for float32 and for float64.
pub(crate) fn kernels() -> &'static (Kernels<f32>, Kernels<f64>) {
    fn both<S: Isa>() -> (Kernels<f32>, Kernels<f64>) {
        (
            Kernels::new::<S>(Some([Readers::new::<S, bf16>(), Readers::new::<S, f16>()])),
            Kernels::new::<S>(None),
        )
    }
    static KERNELS: OnceLock<(Kernels<f32>, Kernels<f64>)> = OnceLock::new();
    KERNELS.get_or_init(|| for_this_cpu!(both))
}

/// The kernels for integers of 32 and of 64 bits.
pub(crate) fn wide_integer_kernels() -> &'static (Kernels<Whole>, Kernels<Wrapping<i64>>) {
    fn both<S: Isa>() -> (Kernels<Whole>, Kernels<Wrapping<i64>>) {
        (Kernels::of_tiles::<S, PLAIN>(), Kernels::of_tiles::<S, PLAIN>())
    }
    static KERNELS: OnceLock<(Kernels<Whole>, Kernels<Wrapping<i64>>)> = OnceLock::new();
    KERNELS.get_or_init(|| for_this_cpu!(both))
}

/// Kernels whose operands hold two bfloat16 in each element, if this CPU has them.
pub(crate) fn pair_kernels() -> Option<&'static Kernels<f32>> {
    static KERNELS: OnceLock<Option<Kernels<f32>>> = OnceLock::new();
    let make = || match tenzr_simd::arch() {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(_) if is_x86_feature_detected!("avx512bf16") => {
            Some(Kernels::of_words::<pulp::x86::V4, { crate::tile::PAIRS }>())
        }
        _ => None,
    };
    KERNELS.get_or_init(make).as_ref()
}

/// Kernels whose operands hold four bytes in each element if they can and this CPU has VNNI, and else two integers.
pub(crate) fn integer_kernels(elements: [Lane; 2]) -> &'static Kernels<Whole> {
    #[cfg(target_arch = "x86_64")]
    use pulp::x86::{V3, V4};
    #[cfg(target_arch = "x86_64")]
    fn of_bytes<S: Isa>(is_signed: bool) -> Kernels<Whole> {
        use crate::tile::{QUADS, UNSIGNED_QUADS};
        if is_signed { Kernels::of_words::<S, QUADS>() } else { Kernels::of_words::<S, UNSIGNED_QUADS>() }
    }
    static KERNELS: [[OnceLock<Kernels<Whole>>; 2]; 2] = [const { [const { OnceLock::new() }; 2] }; 2];
    let (bytes, is_signed) = (elements.iter().all(|element| element.size() == 1), elements[0].is_signed());
    KERNELS[usize::from(bytes)][usize::from(is_signed)].get_or_init(|| match tenzr_simd::arch() {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(_) if bytes && is_x86_feature_detected!("avx512vnni") => of_bytes::<V4>(is_signed),
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) if bytes && is_x86_feature_detected!("avxvnni") => of_bytes::<V3>(is_signed),
        #[cfg(target_arch = "x86_64")]
        Arch::V4(_) => Kernels::of_words::<V4, HALVES>(),
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) => Kernels::of_words::<V3, HALVES>(),
        _ => Kernels::of_words::<pulp::Scalar128b, HALVES>(),
    })
}
