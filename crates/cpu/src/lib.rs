//! The CPU back end: [`partition`] cuts a graph into kernels, and an [`Executable`] schedules and runs them.

#[macro_use]
extern crate tenzr_ir;

pub mod dense;
pub mod evaluate;
pub mod fused;
mod loops;
mod partition;
pub mod profile;
mod schedule;
mod tiny_linalg;

use anyhow::Result;
pub use partition::partition;
pub use schedule::{Callbacks, Executable, Memory, Options, Results, with_functions};

use tenzr_ir::{Kernel, Region};

/// A prepared `Op::Native`. Buffers are dense and row-major, and may be aligned only for their elements.
pub trait Runner: Send + Sync {
    /// An input that [`aliases`] pairs with an output is empty here: the output already holds its values.
    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()>;

    /// A cheaper way to run it, if its work is small.
    fn direct(&self) -> Option<Direct> {
        None
    }
}

/// An entry that runs on the calling thread, checks and allocates nothing, and never unwinds.
#[derive(Clone, Copy)]
pub struct Direct {
    /// `buffers` holds the addresses of the inputs and then of the outputs. `scratch` is aligned to 64 bytes.
    pub entry: unsafe extern "C" fn(context: *const (), buffers: *const *mut u8, scratch: *mut u8),
    /// It is valid while the runner lives and stays where it is.
    pub context: *const (),
    /// The bytes of scratch memory that a call needs.
    pub scratch: usize,
}

/// The `(input, output)` pairs of a kernel that share a buffer.
pub fn aliases(kernel: Kernel, body: &Region) -> Vec<(usize, usize)> {
    match kernel {
        Kernel::Evaluate => evaluate::aliases(body),
        Kernel::Fused => fused::aliases(body),
        Kernel::Product | Kernel::Attention => Vec::new(),
    }
}

pub fn prepare(kernel: Kernel, body: &Region) -> Result<Box<dyn Runner>> {
    match kernel {
        Kernel::Evaluate => evaluate::prepare(body),
        Kernel::Fused => fused::prepare(body),
        Kernel::Product | Kernel::Attention => dense::prepare(kernel, body),
    }
}

fn shows_plans() -> bool {
    std::env::var_os("TENZR_PLANS").is_some()
}

fn show_plan(plan: &impl std::fmt::Debug) {
    if shows_plans() {
        eprintln!("{plan:?}");
    }
}
