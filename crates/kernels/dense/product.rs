//! The safe entry to every product.

use std::num::Wrapping;

use num_complex::{Complex32, Complex64};

use crate::blocked::{Blocked, Finish};
use crate::complex::Parts;
use crate::kernels::{kernels, wide_integer_kernels};
use crate::nest::{A, B, Nest, OUT};
use crate::plain::Plain;
#[cfg(target_arch = "x86_64")]
use crate::tiny::Tiny;
use crate::vector::Whole;
use crate::words::Words;
use crate::{Lane, OutOfMemory};

/// Results that have their final values: `rows` runs of `len` neighbours, `pitch` apart, from element `start`.
#[derive(Clone, Copy, Debug)]
pub struct Finished {
    pub start: usize,
    pub rows: usize,
    pub pitch: usize,
    pub len: usize,
}

/// What the thread that wrote some results calls while they are in its cache. It may overwrite them.
pub type Epilogue<'a> = &'a (dyn Fn(Finished) + Sync);

/// The places in the three buffers where a nest starts.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub a: *const u8,
    pub b: *const u8,
    pub out: *mut u8,
}

// SAFETY: tasks only read the operands, and each writes results of its own.
unsafe impl Sync for Buffers {}

impl Buffers {
    pub fn with_out<T>(&self, out: *mut T) -> Buffers {
        Buffers { out: out.cast(), ..*self }
    }

    #[inline(always)]
    pub fn at<T, U>(&self, offsets: [isize; 3]) -> (*const T, *const T, *mut U) {
        (
            self.a.cast::<T>().wrapping_offset(offsets[A]),
            self.b.cast::<T>().wrapping_offset(offsets[B]),
            self.out.cast::<U>().wrapping_offset(offsets[OUT]),
        )
    }
}

enum Engine {
    Single(Blocked<f32>),
    Double(Blocked<f64>),
    /// The second serves for values that the first cannot take.
    Paired(Box<Words<f32>>, Blocked<f32>),
    Narrow(Box<Words<Whole>>),
    ComplexSingle(Parts<f32>),
    ComplexDouble(Parts<f64>),
    #[cfg(target_arch = "x86_64")]
    Tiny(Tiny),
    Integer(Blocked<Whole>),
    Long(Blocked<Wrapping<i64>>),
    Plain(Plain),
}

/// A planned [`Nest`].
pub struct Product {
    /// What `a`, `b` and `out` hold.
    elements: [Lane; 3],
    start: [isize; 3],
    reach: [std::ops::Range<isize>; 3],
    engine: Engine,
}

impl Product {
    /// Plans for all threads. The operands must have the same [`Lane::sum`], which the result holds. Sums of integers
    /// wrap, so only bytes may be unsigned.
    pub fn new(operands: [Lane; 2], nest: &Nest) -> Product {
        Product::for_threads(operands, nest, tenzr_simd::pool::threads())
    }

    /// Plans for this many threads, which changes no result.
    pub fn for_threads(operands: [Lane; 2], nest: &Nest, threads: usize) -> Product {
        assert!(nest.is_empty() || nest.has_distinct_results(), "the results of a product overlap");
        assert_eq!(operands[A].sum(), operands[B].sum());
        let elements = [operands[A], operands[B], operands[A].sum()];
        assert!(!matches!(elements[OUT], Lane::Bool | Lane::U16 | Lane::U32 | Lane::U64));
        let is_narrow = operands.map(|element| element.size() < element.sum().size());
        assert!(elements[OUT] != Lane::I32 || is_narrow[A] == is_narrow[B], "narrow integers come in twos");
        let reach = [A, B, OUT].map(|which| nest.reach(which));
        let (steps, (single, double)) =
            (nest.loops.iter().map(|l| l.len).fold(1, usize::saturating_mul), kernels());
        let fills_tiles = nest.uses(A).min(nest.uses(B)) >= 4;
        let engine = match elements[OUT] {
            _ if steps == 0 => Engine::Plain(Plain::new(nest)),
            #[cfg(target_arch = "x86_64")]
            Lane::F32
                if operands == [Lane::F32; 2]
                    && let Some(tiny) = Tiny::new::<f32>(nest) =>
            {
                Engine::Tiny(tiny)
            }
            #[cfg(target_arch = "x86_64")]
            Lane::F64 if let Some(tiny) = Tiny::new::<f64>(nest) => Engine::Tiny(tiny),
            Lane::F32
                if operands == [Lane::BF16; 2]
                    && let Some(paired) = Words::paired(nest, threads) =>
            {
                Engine::Paired(paired.into(), Blocked::new(single, nest, operands, threads))
            }
            Lane::F32 => Engine::Single(Blocked::new(single, nest, operands, threads)),
            Lane::C64 if steps > 512 => Engine::ComplexSingle(Parts::new(single, nest, Lane::F32, threads)),
            Lane::C128 if steps > 512 => Engine::ComplexDouble(Parts::new(double, nest, Lane::F64, threads)),
            Lane::F64 => Engine::Double(Blocked::new(double, nest, operands, threads)),
            Lane::I32 if is_narrow[A] => Engine::Narrow(Words::integers(nest, operands, threads).into()),
            Lane::I32 if fills_tiles => {
                Engine::Integer(Blocked::new(&wide_integer_kernels().0, nest, operands, threads))
            }
            Lane::I64 if fills_tiles => {
                Engine::Long(Blocked::new(&wide_integer_kernels().1, nest, operands, threads))
            }
            _ => Engine::Plain(Plain::new(nest)),
        };
        Product { elements, start: nest.start, reach, engine }
    }

    /// About how many cycles it takes on one core, or zero where the engine has no estimate.
    pub(crate) fn cost(&self) -> f32 {
        match &self.engine {
            Engine::Single(blocked) => blocked.strategy.cost,
            Engine::Double(blocked) => blocked.strategy.cost,
            _ => 0.0,
        }
    }

    /// Runs it, and calls the epilogue for each result if it can. The answer says whether it did. A result may be
    /// written afresh after the epilogue has seen it, and is then handed over again.
    pub fn run(
        &self,
        a: &[u8],
        b: &[u8],
        out: &mut [u8],
        epilogue: Option<Epilogue>,
    ) -> Result<bool, OutOfMemory> {
        // SAFETY: the result is borrowed whole.
        unsafe { self.run_shared(a, b, out, [0; 3], false, epilogue) }
    }

    /// Whether it has kernels for a few vectors that read the matrix once, where it lies.
    pub fn streams(&self) -> bool {
        match &self.engine {
            Engine::Single(blocked) => !blocked.strategy.method.uses_tiles(),
            Engine::Double(blocked) => !blocked.strategy.method.uses_tiles(),
            #[cfg(target_arch = "x86_64")]
            Engine::Tiny(_) => true,
            _ => false,
        }
    }

    /// Whether [`Product::run`] calls its epilogue.
    pub fn finishes_tiles(&self) -> bool {
        match &self.engine {
            Engine::Single(blocked) => blocked.finishes_tiles(),
            Engine::Double(blocked) => blocked.finishes_tiles(),
            Engine::Paired(paired, widened) => paired.finishes_tiles() && widened.finishes_tiles(),
            Engine::Narrow(words) => words.finishes_tiles(),
            _ => false,
        }
    }

    /// Runs with a result whose other elements may be in use. The nest starts `shift` elements further on in
    /// each buffer, and with `add` it adds to what the result holds.
    ///
    /// # Safety
    /// `out` must be writable, and nothing else may use the elements of it that the nest reaches.
    pub unsafe fn run_shared(
        &self,
        a: &[u8],
        b: &[u8],
        out: *mut [u8],
        shift: [isize; 3],
        add: bool,
        epilogue: Option<Epilogue>,
    ) -> Result<bool, OutOfMemory> {
        let start = [(A, a as *const [u8]), (B, b), (OUT, out)].map(|(which, buffer)| {
            let (len, element) = (buffer.len(), self.elements[which]);
            assert!(
                len == 0 || buffer.addr().is_multiple_of(element.alignment()),
                "a product's buffers must be aligned"
            );
            let bytes = |index: isize| (index + shift[which]) * self.elements[which].size() as isize;
            let reach = &self.reach[which];
            assert!(
                reach.is_empty() || bytes(reach.start) >= 0 && bytes(reach.end) as usize <= len,
                "a product must lie in its buffers"
            );
            bytes(self.start[which])
        });
        let buffers = Buffers {
            a: a.as_ptr().wrapping_offset(start[A]),
            b: b.as_ptr().wrapping_offset(start[B]),
            out: out.cast::<u8>().wrapping_offset(start[OUT]),
        };
        let origin = self.start[OUT] + shift[OUT];
        let finish = epilogue.filter(|_| self.finishes_tiles()).map(|epilogue| Finish { epilogue, origin });
        // SAFETY: the buffers are as long as the nest reaches.
        unsafe {
            match (&self.engine, self.elements[OUT]) {
                (Engine::Single(blocked), _) => _ = blocked.run(buffers, add, finish)?,
                (Engine::Double(blocked), _) => _ = blocked.run(buffers, add, finish)?,
                (Engine::Paired(paired, widened), _) => {
                    if !paired.run(buffers, add, finish)? {
                        widened.run(buffers, add, finish)?;
                    }
                }
                (Engine::Narrow(words), _) => _ = words.run(buffers, add, finish)?,
                (Engine::ComplexSingle(parts), _) => parts.run(buffers, add)?,
                (Engine::ComplexDouble(parts), _) => parts.run(buffers, add)?,
                #[cfg(target_arch = "x86_64")]
                (Engine::Tiny(tiny), Lane::F32) => tiny.run::<f32>(buffers, add),
                #[cfg(target_arch = "x86_64")]
                (Engine::Tiny(tiny), _) => tiny.run::<f64>(buffers, add),
                (Engine::Integer(blocked), _) => _ = blocked.run(buffers, add, None)?,
                (Engine::Long(blocked), _) => _ = blocked.run(buffers, add, None)?,
                (Engine::Plain(plain), Lane::C64) => plain.run::<Complex32>(buffers, add),
                (Engine::Plain(plain), Lane::C128) => plain.run::<Complex64>(buffers, add),
                // Floats come here only with nothing to sum, and their zero has the same bits.
                (Engine::Plain(plain), Lane::I64 | Lane::F64) => plain.run::<Wrapping<u64>>(buffers, add),
                (Engine::Plain(plain), _) => plain.run::<Wrapping<u32>>(buffers, add),
            }
        }
        Ok(finish.is_some())
    }
}
