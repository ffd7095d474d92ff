//! Calls from a compiled loop. No panic may cross generated code, so each is caught here and resumed after it.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, types};
use smallvec::SmallVec;
use tenzr_elementwise::{Func, Lane, Routine};
use tenzr_fused::FusedKernel;

use super::memory::Array;
use super::vector::VECTOR_BYTES;
use super::{Emitter, Reg, trampoline};
use crate::Direct;
use crate::schedule::Callbacks;
use crate::schedule::run::{Move, settle};
use crate::schedule::step::{Action, Check, Rotating};

pub enum Failure {
    Error(anyhow::Error),
    Unwinding(Box<dyn Any + Send>),
}

pub struct Context<'a> {
    pub callbacks: Callbacks<'a>,
    pub failure: Option<Failure>,
}

impl Context<'_> {
    /// Gives 1 if the work failed.
    fn guard(&mut self, work: impl FnOnce() -> Result<()>) -> u64 {
        self.failure = match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => return 0,
            Ok(Err(error)) => Some(Failure::Error(error)),
            Err(payload) => Some(Failure::Unwinding(payload)),
        };
        1
    }
}

/// # Safety
/// `table` holds the addresses of the action's places.
unsafe extern "C" fn perform(context: &mut Context, action: &Action, table: *const *mut u8) -> u64 {
    let callbacks = context.callbacks;
    // SAFETY: the caller's promise.
    context.guard(|| unsafe { action.run(|i| *table.add(i), callbacks) })
}

/// # Safety
/// `table` holds the addresses of the kernel's inputs and outputs, and after them the bytes of each.
unsafe extern "C" fn run_kernel(
    context: &mut Context,
    kernel: &FusedKernel,
    table: *const usize,
    inputs: usize,
    count: usize,
) -> u64 {
    // SAFETY: the caller's promise. The buffers do not overlap.
    context.guard(|| unsafe {
        let (start, len) =
            (|i| std::ptr::with_exposed_provenance_mut(*table.add(i)), |i| *table.add(count + i));
        let read: SmallVec<[&[u8]; 16]> =
            (0..inputs).map(|i| std::slice::from_raw_parts(start(i), len(i))).collect();
        let mut written: SmallVec<[_; 8]> =
            (inputs..count).map(|i| std::slice::from_raw_parts_mut(start(i), len(i))).collect();
        crate::Runner::run(kernel, &read, &mut written)
    })
}

extern "C" fn poll(context: &mut Context, _: usize) -> u64 {
    context.guard(|| {
        tenzr_simd::interrupt::poll();
        Ok(())
    })
}

extern "C" fn fail(context: &mut Context, check: &Check, detail: i64) -> u64 {
    context.guard(|| Err(check.failure(detail)))
}

/// # Safety
/// As for [`settle`], with `count` moves.
unsafe extern "C" fn settle_all(moves: *mut Move, count: usize) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { settle(std::slice::from_raw_parts_mut(moves, count)) };
    0
}

/// Runs a routine on one element of each input.
#[expect(improper_ctypes_definitions, reason = "generated code only passes the routine on")]
extern "C" fn element(routine: Routine, x: u64, y: u64, input_bytes: usize, output_bytes: usize) -> u64 {
    let mut result = 0u64;
    let inputs = [&x, &y].map(|word| &bytemuck::bytes_of(word)[..input_bytes]);
    routine(&inputs, &mut bytemuck::bytes_of_mut(&mut result)[..output_bytes]);
    result
}

/// Runs a routine on the first two vectors, and leaves the result in the third.
#[expect(improper_ctypes_definitions, reason = "generated code only passes the routine on")]
extern "C" fn vector(routine: Routine, [x, y, result]: &mut [[u64; 2]; 3]) -> u64 {
    routine(&[bytemuck::bytes_of(x), bytemuck::bytes_of(y)], bytemuck::bytes_of_mut(result));
    0
}

impl Emitter<'_> {
    /// Calls an `extern "C"` function of words. What it gives means nothing if the function returns nothing.
    pub fn call(&mut self, function: *const (), arguments: &[Reg]) -> Reg {
        let mut signature = Signature::new(self.target.default_call_conv);
        signature.params = vec![AbiParam::new(types::I64); arguments.len()];
        signature.returns.push(AbiParam::new(types::I64));
        let (signature, callee) = (self.code.import_signature(signature), self.pointer_to(function));
        let call = self.code.ins().call_indirect(signature, callee, arguments);
        self.code.inst_results(call)[0]
    }

    /// Calls a function of two words, more slowly but at no cost to the code around the call.
    fn call_rarely(&mut self, function: *const (), [a, b]: [Reg; 2]) -> Reg {
        let (signature, entry) =
            (self.code.import_signature(trampoline::signature()), self.int(self.trampoline as isize));
        let (function, result) = (self.pointer_to(function), self.reserve(size_of::<u64>()));
        self.code.ins().call_indirect(signature, entry, &[function, a, b, result]);
        self.read(types::I64, result, 0)
    }

    /// Calls a function that takes the context first, and leaves the loop if it fails.
    fn call_guarded(&mut self, function: *const (), arguments: &[Reg]) {
        let failed = self.call(function, &[&[self.context], arguments].concat());
        self.leave_if(failed, self.exit);
    }

    /// The address of these words in scratch memory.
    fn table(&mut self, words: &[Reg]) -> Reg {
        let table = self.reserve(words.len() * size_of::<usize>());
        (0..).zip(words).for_each(|(i, &word)| self.store(&Array::at(table), i, word));
        table
    }

    /// Calls what `call` emits with a table of the arrays' addresses. It reads the first `inputs` of them, and
    /// writes the others.
    fn with_table(
        &mut self,
        arrays: &[Array],
        inputs: usize,
        more: &[Reg],
        call: impl FnOnce(&mut Self, Reg),
    ) {
        arrays[..inputs].iter().for_each(|array| self.spill(array));
        let words: Vec<Reg> = arrays.iter().map(|array| array.address).chain(more.iter().copied()).collect();
        let table = self.table(&words);
        call(self, table);
        arrays[inputs..].iter().for_each(|array| self.reload(array));
    }

    pub fn call_action(&mut self, action: &Action, arrays: &[Array]) {
        let address = self.pointer_to(action);
        self.with_table(arrays, action.inputs(), &[], |e, table| {
            e.call_guarded(perform as _, &[address, table])
        });
    }

    pub fn call_direct(&mut self, direct: Direct, arrays: &[Array], inputs: usize) {
        let (context, scratch) = (self.pointer_to(direct.context), self.reserve(direct.scratch));
        self.with_table(arrays, inputs, &[], |e, table| {
            _ = e.call(direct.entry as _, &[context, table, scratch])
        });
    }

    /// `sizes` are the arrays' bytes. The kernel must outlive the code.
    pub fn call_kernel(&mut self, kernel: &FusedKernel, arrays: &[Array], inputs: usize, sizes: &[usize]) {
        if let Some(direct) = crate::Runner::direct(kernel) {
            self.call_direct(direct, arrays, inputs);
        } else {
            let sizes: Vec<Reg> = sizes.iter().map(|&bytes| self.int(bytes as isize)).collect();
            let (address, [reads, count]) =
                (self.pointer_to(kernel), [inputs, arrays.len()].map(|n| self.int(n as isize)));
            self.with_table(arrays, inputs, &sizes, |e, table| {
                e.call_guarded(run_kernel as _, &[address, table, reads, count])
            });
        }
    }

    /// The bits of a routine's result, from those of one or two inputs.
    pub fn call_routine(&mut self, routine: Routine, words: [Reg; 2], bytes: [usize; 2]) -> Reg {
        let (routine, [input, output]) =
            (self.pointer_to(routine as *const ()), bytes.map(|n| self.int(n as isize)));
        self.call(element as _, &[routine, words[0], words[1], input, output])
    }

    /// Applies a function of floats to whole vectors.
    pub fn vector_by_routine(&mut self, func: Func, lane: Lane, inputs: [Reg; 2]) -> Reg {
        let routine = tenzr_elementwise::routine(func, lane).expect("every formula has a routine");
        let (routine, area) = (self.pointer_to(routine as *const ()), self.reserve(3 * VECTOR_BYTES));
        (0..).zip(inputs).for_each(|(i, input)| self.store(&Array::at(area), i, input));
        self.call_rarely(vector as _, [routine, area]);
        self.read(self.type_of(inputs[0]), area, 2 * VECTOR_BYTES as isize)
    }

    pub fn poll(&mut self) {
        let failed = self.call_rarely(poll as _, [self.context; 2]);
        self.leave_if(failed, self.exit);
    }

    pub fn fail(&mut self, [check, detail]: [Reg; 2]) {
        self.call(fail as _, &[self.context, check, detail]);
    }

    pub fn settle(&mut self, carries: &[Rotating]) {
        let mut words = Vec::new();
        for carry in carries {
            words.extend([
                self.address(carry.pointer.into()),
                self.address(carry.home),
                self.int(carry.kept as isize),
            ]);
        }
        let arguments = [self.table(&words), self.int(carries.len() as isize)];
        self.call(settle_all as _, &arguments);
    }
}
