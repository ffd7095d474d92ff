//! A program for one signature, with all that it needs to run.

use std::fmt;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use smallvec::SmallVec;
use tenzr_archive::{Mapping, Names};

use super::Module;
use crate::expr::{self, Closed, Data, Expr, Exprs, scope};
use crate::ir::print::joined;
use crate::ir::{Region, Tensor, Type, cost};
use crate::runtime::{self, Options, Origin, Program, Source, Stored};
use crate::{eager, passes};

/// A graph, traced or read from a module. It is compiled when it is first needed.
#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub names: Names,
    /// The arguments of one call, if it was captured for replay.
    pub example: Option<Vec<Tensor>>,
    pub(super) source: Source,
    /// The StableHLO that it was read from, if it was not traced.
    pub(super) module: Option<Arc<[u8]>>,
    /// The arrays that a graph closes over, which are its first inputs.
    pub(super) captures: Vec<Expr>,
    pub(super) options: Options,
    pub(super) inputs: Vec<Type>,
    pub(super) outputs: Vec<Type>,
    /// An executable from a file, which may or may not suit this machine.
    pub(super) stored: Option<Arc<Stored>>,
    /// The file that its captures lie in, if that is mapped.
    pub(super) mapping: Option<Arc<Mapping>>,
    pub(super) program: Arc<OnceLock<(Program, Origin)>>,
}

impl Function {
    pub fn new(name: &str, Closed { graph, captures }: Closed, options: Options) -> Function {
        let (inputs, outputs) = (graph.input_types()[captures.len()..].to_vec(), graph.output_types());
        Function { captures, options, ..Function::bare(name, Source::Graph(graph), inputs, outputs) }
    }

    pub(super) fn bare(name: &str, source: Source, inputs: Vec<Type>, outputs: Vec<Type>) -> Function {
        Function {
            name: name.into(),
            names: Names::numbered(inputs.len(), outputs.len()),
            example: None,
            source,
            module: None,
            captures: Vec::new(),
            options: Options::default(),
            inputs,
            outputs,
            stored: None,
            mapping: None,
            program: Arc::default(),
        }
    }

    /// Records what `body` does with arguments of these types, through [`crate::ops`].
    pub fn trace(
        name: &str,
        inputs: &[Type],
        body: impl FnOnce(&[Expr]) -> Result<Vec<Expr>>,
    ) -> Result<Function> {
        Ok(Function::new(name, expr::trace(expr::Tracing::Jit, inputs, body)?, Options::default()))
    }

    /// Compiles StableHLO text or bytecode from any producer.
    pub fn from_module(name: &str, module: &[u8]) -> Result<Function> {
        Module::parse(name, module)?.specialise(None)
    }

    pub fn inputs(&self) -> &[Type] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Type] {
        &self.outputs
    }

    /// The positions of the arguments whose buffers it may reuse.
    pub fn donated(&self) -> impl Iterator<Item = usize> {
        self.options.donated.iter().filter_map(|input| input.checked_sub(self.captures.len()))
    }

    /// Its graph, unless it is a module that only XLA can read.
    pub fn graph(&self) -> Option<&Region> {
        match &self.source {
            Source::Graph(graph) => Some(graph),
            Source::Module(_) => None,
        }
    }

    pub fn is_traced(&self) -> bool {
        self.module.is_none()
    }

    pub(super) fn takes_same_as(&self, other: &Function) -> bool {
        self.inputs == other.inputs && self.names.input_tree == other.names.input_tree
    }

    /// Why it does not take these types, if it does not. PJRT itself compares only their sizes in bytes.
    pub fn mismatch(&self, types: &[Type]) -> Option<String> {
        if types.len() != self.inputs.len() {
            let plural = if self.inputs.len() == 1 { "" } else { "s" };
            return Some(format!("expected {} array{plural}, but got {}", self.inputs.len(), types.len()));
        }
        let i = (0..types.len()).find(|&i| !types[i].matches(&self.inputs[i]))?;
        Some(format!("{} must be {}, but is {}", self.names.inputs[i], self.inputs[i], types[i]))
    }

    /// The executable, and where it came from.
    pub fn compile(&self) -> Result<&(Program, Origin)> {
        if let Some(compiled) = self.program.get() {
            return Ok(compiled);
        }
        eager::eval(&self.captures)?;
        let (program, origin) = runtime::restore(self.source.clone(), &self.options, self.stored.as_deref())?;
        let same = |a: &[Type], b: &[Type]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.matches(b));
        let fits = same(&program.input_types()[self.captures.len()..], &self.inputs);
        require!(fits && same(&program.output_types(), &self.outputs), Value, "the program is not {self}");
        Ok(self.program.get_or_init(|| (program, origin)))
    }

    /// Runs it on evaluated or pending arrays of the right types. `release` is called once their data is in
    /// hand, and can drop other references to the donated ones.
    pub fn call(&self, arguments: Exprs, release: impl FnOnce()) -> Result<Exprs> {
        self.ensure_intact()?;
        let (program, _) = self.compile()?;
        if scope::is_tracing() || arguments.iter().any(Expr::is_pending) {
            eager::eval(&arguments)?;
        }
        let inputs = self.captures.iter().chain(&arguments);
        let results = if self.options.donated.is_empty() {
            program.call(&inputs.collect::<SmallVec<[&Expr; 8]>>())?
        } else {
            let data = inputs.map(|x| program.argument(x)).collect::<Result<Vec<Data>>>()?;
            drop(arguments);
            release();
            program.run(data)?
        };
        Ok(self.outputs.iter().zip(results).map(|(ty, data)| Expr::leaf(ty.clone(), data)).collect())
    }

    /// Records its ops in the open trace.
    pub fn inline(&self, arguments: &[Expr]) -> Result<Vec<Expr>> {
        let Some(graph) = self.graph() else {
            fail!(
                NotImplemented,
                "only XLA can read the module {}, so it cannot be traced or transformed",
                self.name
            )
        };
        self.ensure_intact()?;
        expr::replay(graph, &[&self.captures, arguments].concat())
    }

    pub(super) fn ensure_intact(&self) -> Result<()> {
        self.mapping.as_deref().map_or(Ok(()), Mapping::ensure_unchanged)
    }

    /// Runs it on host arrays, after checking their types.
    pub fn run(&self, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        if let Some(problem) = self.mismatch(&arguments.iter().map(Tensor::ty).collect::<Vec<_>>()) {
            fail!(Type, "{problem}; the kernel is {self}");
        }
        let arguments =
            arguments.iter().map(|tensor| Expr::leaf(tensor.ty(), tensor.clone().into())).collect();
        self.call(arguments, || {})?.iter().map(eager::host).collect()
    }

    /// The arithmetic operations of one call. A `while` counts as one step, and a branch as its dearest.
    pub fn flops(&self) -> Result<f64> {
        match self.graph() {
            Some(graph) => Ok(cost::flops(&passes::optimize_unchecked(graph)?)),
            None => Ok(self.compile()?.0.stats()?.flops),
        }
    }
}

/// The signature, such as `scale(x: f32[8], by: f32[]) -> f32[8]`.
impl fmt::Display for Function {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// A model's signature would fill pages.
        const SHOWN: usize = 12;
        let rest = |count: usize| (count > SHOWN).then(|| format!("and {} more", count - SHOWN));
        let inputs = self.names.inputs.iter().zip(&self.inputs).map(|(name, ty)| format!("{name}: {ty}"));
        write!(out, "{}({}) -> ", self.name, joined(inputs.take(SHOWN).chain(rest(self.inputs.len()))))?;
        match &self.outputs[..] {
            [only] => write!(out, "{only}"),
            all => write!(
                out,
                "({})",
                joined(all.iter().take(SHOWN).map(Type::to_string).chain(rest(all.len())))
            ),
        }
    }
}
