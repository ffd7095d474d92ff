//! A whole program, compiled: the order of its kernels, and where its values lie.
//!
//! `order` puts reads before updates. `builder` and `control` turn nodes into `step`s over `buffers`, which
//! `arena` packs by their lifetimes. `program` adds arguments and results, and `run` interprets the steps.

mod arena;
pub(crate) mod buffers;
mod builder;
pub(crate) mod callee;
mod control;
mod in_place;
mod order;
mod poison;
mod program;
pub(crate) mod run;
pub(crate) mod step;
pub(crate) mod transfer;
pub(crate) mod view;

use anyhow::Result;
use program::Program;
use smallvec::SmallVec;
use tenzr_ir::{Graph, Handle, Op, Tensor};

/// Finds the host function for the `u64` in a callback's handle.
pub type Callbacks<'a> = &'a dyn Fn(u64) -> Result<Handle>;

/// With room for more, each move of it would be a call of `memmove`.
pub type Results = SmallVec<[Tensor; 1]>;

/// How to compile a program.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Options {
    /// The inputs whose memory a run may take over.
    pub donated: Vec<usize>,
    /// Whether to run op by op on the evaluator, as a second implementation to compare with.
    pub unfused: bool,
}

/// What a run allocates besides its arguments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    pub outputs: usize,
    /// The part of `outputs` that donated arguments can hold.
    pub aliased: usize,
    pub temporaries: usize,
    pub code: usize,
}

/// A compiled program. Any number of threads may run it at once, and a callback may run it again.
pub struct Executable {
    graph: Graph,
    donated: Vec<usize>,
    /// None if the evaluator runs the graph.
    program: Option<Program>,
}

impl Executable {
    /// Optimises, partitions and schedules a graph.
    pub fn compile(graph: &Graph, options: &Options) -> Result<Executable> {
        Executable::schedule(crate::partition(graph, options)?, options)
    }

    /// Schedules what [`crate::partition`] made with the same options.
    pub fn schedule(graph: Graph, options: &Options) -> Result<Executable> {
        let program = (!options.unfused).then(|| Program::new(&graph, &options.donated)).transpose()?;
        Ok(Executable { graph, donated: options.donated.clone(), program })
    }

    /// The partitioned graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn memory(&self) -> Memory {
        let outputs = || self.graph.outputs.iter().map(|&value| self.graph.ty(value).bytes()).sum();
        self.program
            .as_ref()
            .map_or_else(|| Memory { outputs: outputs(), ..Memory::default() }, Program::memory)
    }

    /// Runs on this thread and the pool. `arguments` have the graph's input types and any strides. `donations`
    /// has an entry for each of [`Options::donated`]: the argument itself, to be overwritten if nothing else holds
    /// it, with a placeholder in `arguments`; or none, if it is in `arguments` and must stay as it is.
    pub fn run(
        &self,
        arguments: &[&Tensor],
        donations: &mut [Option<Tensor>],
        callbacks: Callbacks,
    ) -> Result<Results> {
        if let Some(program) = &self.program {
            return program.run(arguments, donations, callbacks);
        }
        let mut inputs: Vec<Tensor> = arguments.iter().map(|&x| x.clone()).collect();
        for (&i, donation) in self.donated.iter().zip(donations) {
            if let Some(tensor) = donation.take() {
                inputs[i] = tensor;
            }
        }
        let bound = self.graph.has_effects().then(|| with_functions(&self.graph, callbacks)).transpose()?;
        let results = tenzr_eval::graph(bound.as_ref().unwrap_or(&self.graph), inputs)?;
        results.iter().map(|x| if x.is_shared() { x.copy() } else { x.dense() }).collect()
    }
}

/// The function that a callback's handle is, or has the number of.
fn resolve(handle: &Handle, callbacks: Callbacks) -> Result<Handle> {
    handle.0.downcast_ref::<u64>().map_or_else(|| Ok(handle.clone()), |&number| callbacks(number))
}

/// The graph with a function in each callback's handle.
pub fn with_functions(graph: &Graph, callbacks: Callbacks) -> Result<Graph> {
    graph.map_nodes(|_, node| {
        if let Op::Callback { function, .. } = &mut node.op {
            *function = resolve(function, callbacks)?;
        }
        for region in node.op.regions_mut().into_iter().filter(|region| region.has_effects()) {
            *region = with_functions(region, callbacks)?.into();
        }
        Ok(())
    })
}
