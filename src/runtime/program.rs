//! A program that is ready to call.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use smallvec::SmallVec;
use tenzr_plugin::Buffer;

use super::backend::ensure_not_forked;
use super::compiled::Compiled;
use super::effects::Effects;
use super::host::{blocking, lock};
use super::lines::Lines;
use super::placement::Site;
use super::resident::{self, Held};
use super::staged::Stages;
use super::{Device, Origin, Placement, Source, Stats, Stored, dump, settings, to_host};
use crate::expr::{Data, Expr};
use crate::ir::{Graph, Region, Type};
use crate::lower::{self, Timings};
use crate::{eval, pjrt};

/// How many other placements of its arguments a program remembers.
const MAX_VARIANTS: usize = 8;

/// How to compile a graph.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// The inputs whose buffers the program may reuse.
    pub donated: Vec<usize>,
    /// Where the arguments will lie, from [`super::placements`]. A call with others compiles for those.
    pub placements: Vec<Option<Placement>>,
}

enum Code {
    Compiled(Arc<Compiled>),
    /// Compiled parts, with work on the host between them.
    Staged(Stages),
    /// A forked process cannot use another plugin than ours.
    Evaluator,
}

/// A graph or module with its executable, ready to call.
pub struct Program {
    source: Source,
    options: Options,
    code: Code,
    effects: Effects,
    lines: Arc<Lines>,
    variants: Mutex<Vec<Arc<Program>>>,
}

/// Finds the graph's executable by digest, in memory or on disk, or else compiles it.
pub fn compile(graph: &Region, options: &Options) -> Result<(Program, Origin)> {
    restore(Source::Graph(graph.clone()), options, None)
}

/// As [`compile`], but prefers a stored executable if it was made for this program and this kind of machine.
pub fn restore(source: Source, options: &Options, stored: Option<&Stored>) -> Result<(Program, Origin)> {
    let (effects, lines) =
        source.graph().map(|graph| (Effects::of(graph), Lines::of(graph))).unwrap_or_default();
    let (options, lines, variants) = (options.clone(), Arc::new(lines), Mutex::default());
    let (code, origin) = Code::new(&source, &options, &lines, stored)?;
    Ok((Program { source, options, code, effects, lines, variants }, origin))
}

impl Code {
    fn new(
        source: &Source,
        options: &Options,
        lines: &Arc<Lines>,
        stored: Option<&Stored>,
    ) -> Result<(Code, Origin)> {
        if let Some(graph) = source.graph() {
            if pjrt::is_forked() && !Device::DEFAULT.backend()?.is_own {
                return Ok((Code::Evaluator, Origin::Memory));
            }
            if graph.contains(&lower::needs_host) {
                let site = Site::new(Some(graph), &options.placements)?;
                if !source.backend(&site, settings::engine())?.is_own {
                    return Stages::new(graph, site).map(|(stages, origin)| (Code::Staged(stages), origin));
                }
            }
        }
        let (compiled, origin) = Compiled::obtain(source, options, lines, stored)?;
        Ok((Code::Compiled(compiled), origin))
    }
}

fn evaluate(graph: &Graph, arguments: Vec<Data>) -> Result<Vec<Data>> {
    let on_host = |(data, ty): (Data, &Type)| match data.host {
        Some(tensor) => Ok(tensor),
        None => to_host(&data, ty),
    };
    let inputs = arguments.into_iter().zip(graph.input_types()).map(on_host).collect::<Result<_>>()?;
    eval::graph(graph, inputs)?.into_iter().map(|tensor| resident::unshared(tensor.into())).collect()
}

impl Program {
    /// An evaluated array's data, for passing to [`Program::run`]. The array keeps what is sent to the default
    /// device, so that later calls send nothing.
    pub fn argument(&self, array: &Expr) -> Result<Data> {
        let mut data = array.data().context("an argument has not been evaluated")?;
        if let (Data { host: Some(tensor), device: None }, Code::Compiled(compiled)) = (&data, &self.code)
            && !compiled.backend.is_own
            && compiled.site.anchor.is_none()
            && !tensor.is_shared()
            && !pjrt::is_forked()
        {
            let dtype = lower::storage(tensor.dtype());
            data.device = Some(Arc::new(Held::send(compiled.backend, tensor, dtype, None, true)?));
            array.resolve(data.clone());
        }
        Ok(data)
    }

    /// Runs it on evaluated arrays of its input types, and donates none of them.
    pub fn call(&self, arguments: &[&Expr]) -> Result<Vec<Data>> {
        if let Code::Compiled(compiled) = &self.code
            && compiled.backend.is_own
            && compiled.site.anchor.is_none()
            && super::preferred_device().is_none()
        {
            let mut buffers = SmallVec::<[Buffer; 4]>::new();
            buffers.reserve_exact(arguments.len());
            for array in arguments {
                array.inspect(|_, data| {
                    if let Some(Data { host: Some(tensor), device: None }) = data {
                        buffers.push(Buffer::lent(tensor.clone()));
                    }
                });
            }
            if buffers.len() == arguments.len() {
                return self.lines.running(|| compiled.run_on_host(&buffers, &self.effects));
            }
        }
        let mut data = Vec::with_capacity(arguments.len());
        for array in arguments {
            data.push(self.argument(array)?);
        }
        self.run(data)
    }

    /// Runs it on arguments of its input types. Donated data is consumed if nothing else holds it.
    pub fn run(&self, arguments: Vec<Data>) -> Result<Vec<Data>> {
        let (expected, given) = (self.input_types().len(), arguments.len());
        require!(given == expected, Type, "the program takes {expected} arguments, but got {given}");
        if let Some(graph) = self.source.graph().filter(|_| pjrt::is_forked() && !self.is_own()) {
            return blocking(|| evaluate(graph, arguments));
        }
        let as_planned = |(index, data): (usize, &Data)| {
            resident::placement(data) == self.options.placements.get(index).and_then(Option::as_ref)
        };
        if !arguments.iter().enumerate().all(as_planned) {
            return self.variant(resident::placements(&arguments))?.run(arguments);
        }
        if let Some(device) = super::preferred_device().filter(|_| self.options.placements.is_empty()) {
            // A placement beyond those of the arguments anchors the program and nothing else.
            let mut placements = vec![None; given];
            placements.push(Some(Placement::Device(device)));
            return self.variant(placements)?.run(arguments);
        }
        if let Code::Staged(stages) = &self.code {
            return stages.run(arguments);
        }
        self.lines.running(|| self.compiled()?.run(arguments, &self.effects))
    }

    /// Whether our own plugin runs it.
    pub fn is_own(&self) -> bool {
        matches!(&self.code, Code::Compiled(compiled) if compiled.backend.is_own)
    }

    /// The same program, for arguments that lie elsewhere.
    fn variant(&self, placements: Vec<Option<Placement>>) -> Result<Arc<Program>> {
        if let Some(known) = lock(&self.variants).iter().find(|known| known.options.placements == placements)
        {
            return Ok(known.clone());
        }
        let options = Options { donated: self.options.donated.clone(), placements };
        let program = Arc::new(restore(self.source.clone(), &options, None)?.0);
        let mut variants = lock(&self.variants);
        let evicted = (variants.len() == MAX_VARIANTS).then(|| variants.remove(0));
        variants.push(program.clone());
        drop(variants);
        drop(evicted);
        Ok(program)
    }

    fn compiled(&self) -> Result<&Arc<Compiled>> {
        if !self.is_own() {
            ensure_not_forked()?;
        }
        match &self.code {
            Code::Compiled(compiled) => Ok(compiled),
            Code::Staged(_) | Code::Evaluator => {
                fail!(
                    NotImplemented,
                    "this program runs in several parts here, since some of it needs the host"
                )
            }
        }
    }

    pub fn input_types(&self) -> &[Type] {
        match &self.code {
            Code::Compiled(compiled) => &compiled.inputs,
            Code::Staged(_) | Code::Evaluator => self.source.graph().map_or(&[], Graph::input_types),
        }
    }

    pub fn output_types(&self) -> Vec<Type> {
        match &self.code {
            Code::Compiled(compiled) => compiled.outputs.clone(),
            Code::Staged(_) | Code::Evaluator => self.source.graph().map_or(Vec::new(), Graph::output_types),
        }
    }

    /// The module that the plugin compiles.
    pub fn module(&self) -> Result<Vec<u8>> {
        self.source.lower(&self.compiled()?.target)
    }

    /// A graph after every pass that runs for this program's device.
    pub fn tuned(&self, graph: &Graph) -> Result<Graph> {
        let compiled = self.compiled()?;
        dump::tuned(graph, &compiled.target, compiled.engine)
    }

    /// XLA's optimised program, as text. It costs a compile.
    pub fn optimized_hlo(&self) -> Result<String> {
        self.compiled()?.optimized_hlo(&self.source)
    }

    pub fn stats(&self) -> Result<Stats> {
        Ok(self.compiled()?.stats())
    }

    /// How long each stage took when this process got the executable.
    pub fn timings(&self) -> Timings {
        self.compiled().map_or(Vec::new(), |compiled| compiled.timings.clone())
    }

    /// The executable for [`restore`], unless there is no single one or the plugin cannot serialize it.
    pub fn export(&self) -> Option<Stored> {
        let compiled = self.compiled().ok()?;
        Some(Stored { identity: compiled.identity.0, bytes: compiled.executable.serialize().ok()? })
    }
}
