//! Functions, and the inlining of calls.

use anyhow::Result;
use rustc_hash::FxHashMap;
use tenzr_ir::Type;
use tenzr_trace::expr::{Closed, Expr, Exprs, Tracing, trace};

use super::{Importer, Inst, MAX_CALLS, check_depth, check_types, known, threefry, types};
use crate::syntax::{self, Attribute, Operation, Region};

pub struct Function<'a> {
    op: &'a Operation,
    /// Its number of operations with its calls inlined, once they are counted.
    size: Option<usize>,
    /// The argument types that it has been called with. A second such call leaves a graph for the later ones.
    /// With it goes the work that was counted only as the body was read, such as that of its composites.
    instances: FxHashMap<Vec<Type>, Option<(Closed, usize)>>,
}

fn shown(name: &[u8]) -> String {
    format!("@{}", String::from_utf8_lossy(name))
}

impl<'a> Importer<'a> {
    pub fn new(module: &'a Operation) -> Result<Importer<'a>> {
        let mut importer = Importer::default();
        for op in module.regions.iter().flat_map(|region| &region.operations) {
            if let ("func.func", Some(Attribute::Text(name))) = (&*op.name, op.attributes.get("sym_name")) {
                let function = Function { op, size: None, instances: FxHashMap::default() };
                let fresh = importer.functions.insert(name, function).is_none();
                require!(fresh, Value, "the module has two functions named {}", shown(name));
            }
        }
        Ok(importer)
    }

    /// A function and its body.
    pub fn function(&self, name: &[u8]) -> Result<(&'a Operation, &'a Region)> {
        let op = self.functions.get(name).map(|function| function.op);
        let found =
            op.and_then(|op| Some((op, op.regions.first().filter(|body| !body.operations.is_empty())?)));
        found.ok_or_else(|| error!(Value, "the module has no function named {}", shown(name)))
    }

    fn push_call(&mut self, name: &'a [u8]) -> Result<()> {
        require!(!self.calls.contains(&name), Value, "{} is recursive, which is not supported", shown(name));
        require!(self.calls.len() <= MAX_CALLS, Value, "calls may nest at most {MAX_CALLS} deep");
        self.calls.push(name);
        Ok(())
    }

    /// Counts before anything is built, so that calls that multiply are refused at once.
    fn function_size(&mut self, name: &'a [u8], depth: usize) -> Result<usize> {
        let (_, body) = self.function(name)?;
        if let Some(size) = self.functions[name].size {
            return Ok(size);
        }
        self.push_call(name)?;
        let size = self.region_size(body, depth)?;
        self.calls.pop();
        self.functions.entry(name).and_modify(|function| function.size = Some(size));
        Ok(size)
    }

    fn region_size(&mut self, region: &'a Region, depth: usize) -> Result<usize> {
        check_depth(depth)?;
        let mut size = region.parameters.len() / 4;
        for op in &region.operations {
            size = size.saturating_add(1 + (op.operands.len() + op.results.len()) / 4);
            for region in &op.regions {
                size = size.saturating_add(self.region_size(region, depth + 1)?);
            }
            if let ("func.call", Some(Attribute::Text(callee))) = (&*op.name, op.attributes.get("callee")) {
                let inner = self.function_size(callee, depth + 1).map_err(|error| self.locate(op, error))?;
                size = size.saturating_add(inner);
            }
        }
        Ok(size)
    }

    /// Inlines a function that no `func.call` names here, and that is therefore not counted yet.
    pub fn enter(&mut self, name: &'a [u8], inputs: &[Expr]) -> Result<Exprs> {
        let size = self.function_size(name, self.depth)?;
        self.charge(size)?;
        self.invoke(name, inputs)
    }

    pub fn call(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        self.invoke(inst.bytes("callee")?, &inst.inputs)
    }

    fn invoke(&mut self, name: &'a [u8], inputs: &[Expr]) -> Result<Exprs> {
        // A known integer may be a size or a loop's bound, so the body is read again for each.
        let decisive =
            |x: &Expr| !x.is_symbolic() && !x.dtype().is_inexact() && x.ty().size() <= known::MAX_ELEMENTS;
        if inputs.iter().any(decisive) {
            return self.body(name, inputs);
        }
        let (key, operations) = (types(inputs), self.operations);
        let instance = self.functions.get(name).and_then(|function| function.instances.get(&key)).cloned();
        let (results, graph) = match instance {
            Some(Some((graph, work))) => {
                return self.charge(work).and_then(|()| Ok(graph.call(inputs)?.into()));
            }
            Some(None) if !self.outlining => {
                self.outlining = true;
                let graph = trace(Tracing::Region, &key, |params| Ok(self.body(name, params)?.into_vec()))?;
                self.outlining = false;
                (graph.call(inputs)?.into(), Some((graph, self.operations - operations)))
            }
            _ => (self.body(name, inputs)?, None),
        };
        if let Some(function) = self.functions.get_mut(name) {
            function.instances.insert(key, graph);
        }
        Ok(results)
    }

    fn body(&mut self, name: &'a [u8], inputs: &[Expr]) -> Result<Exprs> {
        let (function, body) = self.function(name)?;
        self.push_call(name)?;
        let caller = std::mem::take(&mut self.values);
        let mut results = self.inline(body, inputs)?;
        self.values = caller;
        self.calls.pop();
        if let Some(Attribute::Type(syntax::Type::Function(_, declared))) =
            function.attributes.get("function_type")
        {
            let declared = self.leaves(declared.iter())?;
            check_types("result", &declared, &results).map_err(|error| self.locate(function, error))?;
        }
        threefry::recover(&mut results, &mut self.known)?;
        Ok(results)
    }
}
