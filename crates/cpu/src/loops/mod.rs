//! Compiles a loop of the schedule, with all that it holds, to machine code with Cranelift.
//!
//! `steps` emits control flow, addresses and checks, and `memory` keeps small arrays in registers. The arithmetic
//! comes as the loop nests of fused regions: `nests` writes out those that are short, strided or masked, and calls
//! tile code for the others. `calls` reaches every other kernel. `layout`, `masks` and `recurrence` prepare the graph.

mod calls;
mod formula;
mod indexed;
mod layout;
mod masks;
mod memory;
mod narrow;
mod nests;
mod recurrence;
mod scalar;
mod steps;
mod trampoline;
mod vector;

use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use calls::{Context, Failure};
use cranelift_codegen::ir::{self, AbiParam, InstBuilder, types};
use cranelift_codegen::isa::TargetFrontendConfig;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
pub use indexed::is_written_out;
pub use layout::transpose_matrices;
pub use masks::sink_masks;
pub use memory::{REGISTER_ELEMENTS, SCALAR_ELEMENTS};
pub use recurrence::forward_elements;
use rustc_hash::FxHashSet;
use tenzr_fused::FusedKernel;

use crate::schedule::Callbacks;
use crate::schedule::buffers::{Addresses, Block, BufferId};
use crate::schedule::run::FUEL;
use crate::schedule::step::Loop;

type Reg = ir::Value;

/// Takes the run's table of addresses and the scratch memory. It leaves any failure in the context.
type Entry = unsafe extern "C" fn(*const usize, *mut u8, &mut Context);

/// A loop as machine code. It holds the addresses of the loop's steps, which must outlive it where they are.
pub struct Compiled {
    entry: Entry,
    module: ManuallyDrop<Mutex<JITModule>>,
    scratch: usize,
    /// The code holds their addresses.
    _kernels: Vec<Arc<FusedKernel>>,
}

struct Emitter<'a> {
    code: FunctionBuilder<'a>,
    target: TargetFrontendConfig,
    trampoline: usize,
    addresses: &'a Addresses,
    registers: memory::Registers,
    regions: nests::Regions,
    /// The addresses of the scratch memory and of the [`Context`].
    scratch: Reg,
    context: Reg,
    /// The bytes of scratch memory that the step being emitted holds, and the most that any has.
    held: usize,
    most_held: usize,
    /// The code holds their addresses.
    kernels: Vec<Arc<FusedKernel>>,
    /// The buffers that the innermost loop around the current step writes.
    written: FxHashSet<BufferId>,
    /// The work that is left until the next poll.
    fuel: Variable,
    /// Returns at once.
    exit: ir::Block,
    /// Takes a check's address and its detail, and fails.
    failed: ir::Block,
}

/// Gives none where the system has no code generator, or forbids executable memory.
pub fn compile(body: &Loop, addresses: &Addresses) -> Result<Option<Compiled>> {
    let verify = if tenzr_ir::verifying() { "true" } else { "false" };
    let flags = [("opt_level", "speed"), ("enable_verifier", verify), ("unwind_info", "false")];
    let Some(trampoline) = trampoline::address() else { return Ok(None) };
    let builder = JITBuilder::with_flags(&flags, default_libcall_names())?;
    let mut module = JITModule::new(builder);
    let (mut function, mut builder_context) = (module.make_context(), FunctionBuilderContext::new());
    function.func.signature.params = vec![AbiParam::new(types::I64); 3];
    let id = module.declare_anonymous_function(&function.func.signature)?;

    let mut code = FunctionBuilder::new(&mut function.func, &mut builder_context);
    let [entry, prologue, start, failed, exit] = std::array::from_fn(|_| code.create_block());
    code.append_block_params_for_function_params(entry);
    code.switch_to_block(entry);
    let &[table, scratch, context] = code.block_params(entry) else {
        unreachable!("there are three parameters")
    };
    let (fuel, full) = (code.declare_var(types::I64), code.ins().iconst(types::I64, FUEL as i64));
    code.def_var(fuel, full);
    code.ins().jump(prologue, &[]);
    let failure = [(); 2].map(|()| code.append_block_param(failed, types::I64));
    code.set_cold_block(failed);
    code.switch_to_block(start);

    let target = module.target_config();
    let (registers, (regions, kernels)) =
        (memory::Registers::new(table, body.times.clone()), Default::default());
    let mut emitter = Emitter {
        code,
        target,
        trampoline,
        addresses,
        registers,
        regions,
        scratch,
        context,
        held: 0,
        most_held: 0,
        written: FxHashSet::default(),
        kernels,
        fuel,
        exit,
        failed,
    };
    emitter.survey(body);
    emitter.repeat(body, true)?;
    emitter.store_registers();
    emitter.code.ins().jump(exit, &[]);
    emitter.code.switch_to_block(failed);
    emitter.fail(failure);
    emitter.code.ins().jump(exit, &[]);
    emitter.code.switch_to_block(exit);
    emitter.code.ins().return_(&[]);
    // Only now is it known what the loop reads.
    emitter.code.switch_to_block(prologue);
    emitter.load_registers();
    emitter.code.ins().jump(start, &[]);
    emitter.code.seal_all_blocks();
    let Emitter { code, most_held, kernels, .. } = emitter;
    code.finalize(target);

    function.set_disasm(crate::shows_plans());
    match module.define_function(id, &mut function) {
        Err(cranelift_module::ModuleError::Allocation { .. }) => return Ok(None),
        outcome => outcome.map_err(|error| anyhow::anyhow!("cannot compile a loop: {error:?}"))?,
    }
    if let Some(listing) = function.compiled_code().and_then(|code| code.vcode.as_ref()) {
        eprintln!("{listing}");
    }
    if module.finalize_definitions().is_err() {
        return Ok(None);
    }
    // SAFETY: the function was declared with this signature, in the platform's calling convention.
    let entry = unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id)) };
    Ok(Some(Compiled {
        entry,
        module: ManuallyDrop::new(Mutex::new(module)),
        scratch: most_held,
        _kernels: kernels,
    }))
}

impl Compiled {
    /// # Safety
    /// `slots` is the table of a run that has reached the loop.
    pub unsafe fn run(&self, slots: &[usize], callbacks: Callbacks) -> Result<()> {
        let mut context = Context { callbacks, failure: None };
        let mut small = MaybeUninit::uninit();
        let scratch = Block::new(self.scratch, &mut small)?;
        // SAFETY: the code does what the loop's steps do, and clamps every computed position.
        unsafe { (self.entry)(slots.as_ptr(), scratch.start(), &mut context) };
        match context.failure {
            None => Ok(()),
            Some(Failure::Error(error)) => Err(error),
            Some(Failure::Unwinding(payload)) => std::panic::resume_unwind(payload),
        }
    }
}

impl Drop for Compiled {
    fn drop(&mut self) {
        // SAFETY: the module is not used again, and no run is under way, since one would borrow `self`.
        unsafe {
            if let Ok(module) = ManuallyDrop::take(&mut self.module).into_inner() {
                module.free_memory();
            }
        }
    }
}
