//! StableHLO that others wrote, as a source of functions.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tenzr_stablehlo::{Transfer, syntax};

use super::Function;
use crate::error::{Error, ErrorKind};
use crate::expr::Closed;
use crate::ir::{Handle, HostFunction, Op, Region, Type};
use crate::runtime::{self, Options, Source};

/// A parsed module. One with dynamic dimensions gives a function for each list of argument types.
pub struct Module {
    pub name: String,
    bytes: Arc<[u8]>,
    parsed: Arc<tenzr_stablehlo::Module>,
    /// Gives the function that makes a transfer, whose results have these types.
    pub host: Option<Box<Transfers>>,
}

pub type Transfers = dyn Fn(&Transfer, &[Type]) -> Result<HostFunction> + Send + Sync;

impl Module {
    /// Reads StableHLO text or bytecode from any producer.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Module> {
        let bytes: Arc<[u8]> = bytes.into();
        let source = bytes.clone();
        let parsed = runtime::interruptible(move || tenzr_stablehlo::Module::parse(&source))?;
        Ok(Module { name: name.into(), bytes, parsed: Arc::new(parsed), host: None })
    }

    pub fn open(path: &Path) -> Result<Module> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Module::parse(&name, &bytes).with_context(|| path.display().to_string())
    }

    /// Whether some argument has a dynamic dimension.
    pub fn is_polymorphic(&self) -> Result<bool> {
        let is_dynamic =
            |ty: &syntax::Type| matches!(ty, syntax::Type::Tensor(_, dims) if dims.contains(&None));
        Ok(self.parsed.parameters()?.iter().any(is_dynamic))
    }

    /// Its graph as a function. The caller's arrays are never donated, whatever the module asks.
    fn import(&self, arguments: Option<&[Type]>) -> Result<Function> {
        let (parsed, arguments) = (self.parsed.clone(), arguments.map(<[Type]>::to_vec));
        let graph = runtime::interruptible(move || parsed.import(arguments.as_deref()))?.graph;
        if self.host.is_none() {
            Transfer::forbid(&graph)?;
        }
        let graph = self.connected(&graph)?;
        let function = Function::new(&self.name, Closed { graph, captures: Vec::new() }, Options::default());
        Ok(Function { module: Some(self.bytes.clone()), ..function })
    }

    /// The graph with the host's function in each of its transfers.
    fn connected(&self, graph: &Region) -> Result<Region> {
        if !graph.has_effects() {
            return Ok(graph.clone());
        }
        let connected = graph.map_nodes(|_, node| {
            match (Transfer::of(&node.op).cloned(), &mut node.op, &self.host) {
                (Some(transfer), Op::Callback { function, results }, Some(host)) => {
                    *function = Handle(Arc::new(host(&transfer, results)?))
                }
                (_, Op::Callback { .. }, _) => {
                    fail!(Value, "the module calls back into the process that made it")
                }
                (_, op, _) => op
                    .regions_mut()
                    .into_iter()
                    .try_for_each(|body| self.connected(body).map(|new| *body = new))?,
            }
            Ok(())
        });
        Ok(connected?.into())
    }

    /// The function that hands the module to XLA as it is.
    fn verbatim(&self, inputs: Vec<Type>, outputs: Vec<Type>) -> Function {
        let function = Function::bare(&self.name, Source::Module(self.bytes.clone()), inputs, outputs);
        Function { module: Some(self.bytes.clone()), ..function }
    }

    /// Compiles it. Only a polymorphic module needs the types of its arguments.
    pub fn specialise(&self, arguments: Option<&[Type]>) -> Result<Function> {
        match self.import(arguments) {
            Ok(function) => function.compile().map(drop).map(|()| function),
            // Another plugin may know the op, such as a call of its own library.
            Err(error) if is_unsupported(&error) && arguments.is_none() && !runtime::is_own()? => {
                let source = Source::Module(self.bytes.clone());
                let (program, origin) = runtime::restore(source, &Options::default(), None)?;
                let function = self.verbatim(program.input_types().to_vec(), program.output_types());
                Ok(Function { program: Arc::new((program, origin).into()), ..function })
            }
            Err(error) => Err(error),
        }
    }

    /// The function for a module in a kernel file, which may have been saved where only XLA could read it.
    pub(super) fn restore(
        name: &str,
        bytes: &[u8],
        inputs: Vec<Type>,
        outputs: Vec<Type>,
    ) -> Result<Function> {
        let module = Module::parse(name, bytes)?;
        match module.import(Some(&inputs)) {
            Err(error) if is_unsupported(&error) => Ok(module.verbatim(inputs, outputs)),
            Err(error) => fail!(Value, "it is damaged: {error:#}"),
            Ok(function) => Ok(Function { inputs, outputs, ..function }),
        }
    }
}

fn is_unsupported(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Error>().is_some_and(|error| error.kind == ErrorKind::NotImplemented)
}
