//! A compiled module: making it, storing it and running it.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tenzr_cpu::{Callbacks, Executable, Options, Results};
use tenzr_ir::{Digest, Graph, Region, Tensor, cost};
use tenzr_simd::FloatMode;
use tenzr_stablehlo::{Module, Transfer};

use crate::buffer::{Buffer, Contents};
use crate::client::VERSION;
use crate::{allocator, host};

/// Enough for control flow nested as deeply as a graph allows, at several levels of CBOR each.
const MAX_CBOR_DEPTH: usize = 1024;

pub struct Program {
    pub name: String,
    pub executable: Executable,
    /// The id of the device that it was compiled for.
    pub device: usize,
    options: Options,
    /// For each argument, its place among the donated ones.
    donations: Vec<Option<usize>>,
    may_be_long: bool,
    needs_much_memory: bool,
}

/// A serialized program, which follows a digest of itself and the build. Scheduling it again is quick.
#[derive(Serialize, Deserialize)]
struct Stored {
    name: String,
    device: usize,
    options: Options,
    partitioned: Region,
}

impl Program {
    fn new(name: String, device: usize, options: Options, partitioned: Graph) -> Result<Program> {
        let mut donations = vec![None; partitioned.num_inputs()];
        options.donated.iter().enumerate().for_each(|(place, &input)| donations[input] = Some(place));
        let may_be_long = cost::work(&partitioned) >= cost::SHORT_WORK;
        let executable = Executable::schedule(partitioned, &options)?;
        let memory = executable.memory();
        let needs_much_memory = memory.outputs.saturating_add(memory.temporaries) >= allocator::CHECKED_BYTES;
        Ok(Program { name, executable, device, options, donations, may_be_long, needs_much_memory })
    }

    pub fn compile(module: &[u8], device: usize, unfused: bool) -> Result<Program> {
        tenzr_cpu::profile::stage("compile", || {
            let read = with_subnormals(|| Module::parse(module)?.import(None))?;
            Transfer::forbid(&read.graph)?;
            Program::from_graph(read.name, &read.graph, device, Options { donated: read.donated, unfused })
        })
    }

    pub fn from_graph(name: String, graph: &Graph, device: usize, options: Options) -> Result<Program> {
        with_subnormals(|| {
            let partitioned = tenzr_cpu::partition(graph, &options)?;
            Program::new(name, device, options, partitioned)
        })
    }

    pub fn graph(&self) -> &Graph {
        self.executable.graph()
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(&(VERSION, self.graph(), &self.options.donated, self.options.unfused))
    }

    pub fn serialize(&self) -> Result<Vec<u8>> {
        let (name, options, partitioned) =
            (self.name.clone(), self.options.clone(), self.graph().clone().into());
        let mut bytes = vec![0; size_of::<Digest>()];
        ciborium::into_writer(&Stored { name, device: self.device, options, partitioned }, &mut bytes)?;
        let (digest, body) = bytes.split_at_mut(size_of::<Digest>());
        digest.copy_from_slice(&Digest::of(&(VERSION, &*body)).0);
        Ok(bytes)
    }

    /// Loads what [`Program::serialize`] gave, for its own device or another.
    pub fn deserialize(bytes: &[u8], device: Option<usize>) -> Result<Program> {
        let parts =
            bytes.split_first_chunk().filter(|(digest, body)| **digest == Digest::of(&(VERSION, *body)).0);
        let Some((_, body)) = parts else {
            fail!(Value, "the executable is damaged, or is of another build")
        };
        let stored: Stored = ciborium::de::from_reader_with_recursion_limit(body, MAX_CBOR_DEPTH)?;
        let graph = Graph::clone(&stored.partitioned);
        with_subnormals(|| Program::new(stored.name, device.unwrap_or(stored.device), stored.options, graph))
    }

    #[cold]
    fn ensure_memory(&self, donates_all: bool) -> Result<()> {
        let memory = self.executable.memory();
        let fresh = memory.outputs.saturating_sub(if donates_all { memory.aliased } else { 0 });
        allocator::ensure_room(fresh.saturating_add(memory.temporaries))
    }

    /// Runs it. Donated arguments are spent, but for the lent ones and those at the positions in `kept`.
    #[inline]
    pub fn run(&self, arguments: &[&Buffer], kept: &[i64], callbacks: Callbacks) -> Result<Results> {
        let types = self.graph().input_types();
        let (wanted, given) = (types.len(), arguments.len());
        require!(wanted == given, Type, "the program takes {wanted} arguments, but got {given}");
        if let Some(i) = (0..given).find(|&i| !arguments[i].matches(&types[i])) {
            fail!(Type, "argument {i} must be {}, but is {}", types[i], arguments[i].ty());
        }
        if self.needs_much_memory {
            self.ensure_memory(kept.is_empty())?;
        }
        let mut lent = SmallVec::<[&Tensor; 14]>::with_capacity(given);
        for buffer in arguments {
            let Contents::Lent(tensor) = &buffer.0 else { return self.run_owned(arguments, kept, callbacks) };
            lent.push(tensor);
        }
        match self.options.donated.is_empty() {
            true => self.run_tensors(&lent, &mut [], callbacks),
            false => self.run_owned(arguments, kept, callbacks),
        }
    }

    #[inline]
    fn run_tensors(
        &self,
        tensors: &[&Tensor],
        donations: &mut [Option<Tensor>],
        callbacks: Callbacks,
    ) -> Result<Results> {
        let mut run = || with_subnormals(|| self.executable.run(tensors, donations, callbacks));
        if self.may_be_long { host::watched(run) } else { run() }
    }

    /// The rest of [`Program::run`], where a buffer may be deleted or donated.
    #[inline(never)]
    fn run_owned(&self, arguments: &[&Buffer], kept: &[i64], callbacks: Callbacks) -> Result<Results> {
        let mut spent = SmallVec::<[bool; 16]>::from_elem(true, self.options.donated.len());
        for place in kept.iter().filter_map(|&i| *self.donations.get(i as usize)?) {
            spent[place] = false;
        }
        let donation = |i: usize| self.donations[i].filter(|&place| spent[place]);

        // Every argument is read before any is spent, so that a deleted one costs the caller nothing.
        let mut held = SmallVec::<[Tensor; 4]>::new();
        for buffer in arguments {
            if let Contents::Owned(owned) = &buffer.0 {
                held.push(owned.tensor()?);
            }
        }
        let mut donations = SmallVec::<[Option<Tensor>; 2]>::new();
        if !spent.is_empty() {
            donations.resize(spent.len(), None);
            let owned = arguments.iter().enumerate().filter_map(|(i, buffer)| match &buffer.0 {
                Contents::Owned(owned) => Some((i, owned)),
                Contents::Lent(_) => None,
            });
            for ((i, owned), tensor) in owned.zip(&mut held) {
                if let Some(place) = donation(i) {
                    // A buffer that is passed twice is gone by its second turn, and its memory is then shared.
                    _ = owned.take();
                    donations[place] = Some(std::mem::replace(tensor, PLACEHOLDER.clone()));
                }
            }
        }
        let mut rest = held.iter();
        let tensors: SmallVec<[&Tensor; 16]> = (arguments.iter())
            .filter_map(
                |buffer| if let Contents::Lent(tensor) = &buffer.0 { Some(tensor) } else { rest.next() },
            )
            .collect();
        self.run_tensors(&tensors, &mut donations, callbacks)
    }
}

/// Stands among the arguments for one that is donated.
static PLACEHOLDER: std::sync::LazyLock<Tensor> =
    std::sync::LazyLock::new(|| Tensor::scalar(tenzr_ir::DType::Bool, false));

/// Another library may have told this thread to flush them.
#[inline]
fn with_subnormals<R>(work: impl FnOnce() -> R) -> R {
    FloatMode::current().with_subnormals(true).during(work)
}
