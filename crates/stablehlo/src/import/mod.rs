//! Builds a graph from a module's tree, by recording each op as our primitives.
//!
//! Tuples are flattened as they are met, so every op takes and gives arrays. Calls are inlined. Shapes come from
//! the operands, and the declared types only have to agree, so a module with dynamic dimensions needs no pass of
//! its own.

mod attributes;
mod bits;
mod calls;
mod comparator;
mod control;
mod counted;
mod custom;
mod einsum;
mod elementwise;
mod known;
mod lapack;
mod layout;
mod products;
mod random;
mod reductions;
mod rules;
mod search;
mod special;
#[cfg(test)]
mod tests;
mod threefry;
mod transfer;

use anyhow::Result;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenzr_ir::error::{Error, ErrorKind};
use tenzr_ir::{DType, Region, Type};
use tenzr_trace::expr::{Closed, Expr, Exprs, Tracing, trace};

use crate::syntax::{self, Attribute, Operation, ValueId};
use calls::Function;
use known::Known;
pub use transfer::Transfer;

/// The most operations that a module may have once its calls are inlined.
const MAX_OPERATIONS: usize = 1 << 22;

/// How deeply calls may nest.
const MAX_CALLS: usize = 256;

/// How deeply calls and regions may nest together, which bounds the native stack.
const MAX_DEPTH: usize = MAX_CALLS + 64;

/// A module's `main`. A token among its arguments or results is a `bool[0]`, and tuples are flattened.
pub struct Program {
    pub name: String,
    /// The handle of each of its callbacks holds a `u64`: the `index` of its custom call. Or it holds a
    /// [`Transfer`].
    pub graph: Region,
    /// The arguments that are marked for donation.
    pub donated: Vec<usize>,
}

/// Declared types that are no tuples.
type Leaves<'a> = SmallVec<[&'a syntax::Type; 2]>;

/// An operation with its operands, as a rule sees it.
struct Inst<'a> {
    op: &'a Operation,
    inputs: Exprs,
    results: Leaves<'a>,
}

/// What a value of the module stands for.
#[derive(Clone)]
struct Binding {
    arrays: Exprs,
    /// For a tuple, where the arrays of each element end.
    ends: Vec<usize>,
}

#[derive(Default)]
struct Importer<'a> {
    functions: FxHashMap<&'a [u8], Function<'a>>,
    /// The current function's values.
    values: Vec<Option<Binding>>,
    /// The functions that are being inlined, outermost first.
    calls: Vec<&'a [u8]>,
    depth: usize,
    operations: usize,
    known: Known,
    /// Whether a function is being traced for reuse.
    outlining: bool,
    /// Whether the error that is being returned names its op already.
    located: bool,
}

pub fn parameters(module: &Operation) -> Result<Vec<syntax::Type>> {
    let mut importer = Importer::new(module)?;
    let (_, body) = importer.function(b"main")?;
    Ok(importer.leaves(body.parameters.iter().map(|(_, ty)| ty))?.into_iter().cloned().collect())
}

pub fn program(module: &Operation, arguments: Option<&[Type]>) -> Result<Program> {
    let mut importer = Importer::new(module)?;
    let (main, body) = importer.function(b"main")?;
    let (mut declared, mut donated) = (Vec::new(), Vec::new());
    for (i, (_, ty)) in body.parameters.iter().enumerate() {
        let first = declared.len();
        declared.extend(importer.leaves([ty])?);
        if is_donated(main, i) {
            donated.extend(first..declared.len());
        }
    }
    let types = argument_types(&declared, arguments)?;
    let traced = trace(Tracing::Jit, &types, |inputs| Ok(importer.enter(b"main", inputs)?.into_vec()))?;
    let name = match module.attributes.get("sym_name") {
        Some(Attribute::Text(name)) => String::from_utf8_lossy(name).into_owned(),
        _ => "main".to_owned(),
    };
    Ok(Program { name, graph: traced.graph, donated })
}

fn is_donated(function: &Operation, argument: usize) -> bool {
    let Some(Attribute::Array(all)) = function.attributes.get("arg_attrs") else { return false };
    let Some(Attribute::Dictionary(own)) = all.get(argument) else { return false };
    own.get("tf.aliasing_output").is_some()
        || own.get("jax.buffer_donor").is_some_and(|flag| *flag != Attribute::Bool(false))
}

fn argument_types(declared: &[&syntax::Type], arguments: Option<&[Type]>) -> Result<Vec<Type>> {
    let Some(arguments) = arguments else { return declared.iter().map(|ty| concrete(ty)).collect() };
    let (wanted, given) = (declared.len(), arguments.len());
    require!(wanted == given, Type, "the module takes {wanted} arguments, but was given {given}");
    for (i, (declared, ty)) in declared.iter().zip(arguments).enumerate() {
        require!(agrees(declared, ty)?, Type, "argument {i} must be {}, not {ty}", show(declared));
    }
    Ok(arguments.iter().map(|ty| ty.with_weak(false)).collect())
}

/// The dtype and dimensions of the arrays that have a declared type.
fn array(ty: &syntax::Type) -> Result<(DType, &[Option<usize>])> {
    match ty {
        syntax::Type::Tensor(dtype, dims) => Ok((*dtype, dims)),
        syntax::Type::Token => Ok((DType::Bool, &[Some(0)])),
        syntax::Type::Other(words) => fail!(NotImplemented, "{words} is not supported"),
        syntax::Type::Tuple(_) | syntax::Type::Function(..) => fail!(Value, "a value must be a tensor here"),
    }
}

fn concrete(declared: &syntax::Type) -> Result<Type> {
    let (dtype, dims) = array(declared)?;
    let Some(shape) = dims.iter().copied().collect() else {
        fail!(Value, "{} has a dynamic dimension, whose size is not known", show(declared))
    };
    let ty = Type { dtype, shape, weak: false };
    ty.validate().map(|()| ty)
}

fn agrees(declared: &syntax::Type, ty: &Type) -> Result<bool> {
    let (dtype, dims) = array(declared)?;
    let sizes = dims.iter().zip(&ty.shape).all(|(dim, n)| dim.is_none_or(|dim| dim == *n));
    Ok(dtype == ty.dtype && dims.len() == ty.rank() && sizes)
}

fn show(declared: &syntax::Type) -> String {
    let Ok((dtype, dims)) = array(declared) else { return "another type".to_owned() };
    let dims: Vec<String> = dims.iter().map(|dim| dim.map_or("?".to_owned(), |n| n.to_string())).collect();
    format!("{}[{}]", dtype.short_name(), dims.join(","))
}

/// Checks that values have their declared types. `role` says what they are.
fn check_types(role: &str, declared: &[&syntax::Type], values: &[Expr]) -> Result<()> {
    let (wanted, given) = (declared.len(), values.len());
    require!(wanted == given, Value, "{wanted} {role}s are declared, but there are {given}");
    for (i, (declared, x)) in declared.iter().zip(values).enumerate() {
        require!(
            agrees(declared, x.ty())?,
            Value,
            "{role} {i} is declared {}, but is {}",
            show(declared),
            x.ty()
        );
    }
    Ok(())
}

impl<'a> Importer<'a> {
    /// Counts work against the limit.
    fn charge(&mut self, operations: usize) -> Result<()> {
        self.operations = self.operations.saturating_add(operations);
        require!(
            self.operations <= MAX_OPERATIONS,
            Value,
            "a module may have {MAX_OPERATIONS} operations once its calls are inlined, but this one has more"
        );
        Ok(())
    }

    fn leaves(&mut self, types: impl IntoIterator<Item = &'a syntax::Type>) -> Result<Leaves<'a>> {
        let (mut leaves, mut pending) = (Leaves::new(), Leaves::new());
        for ty in types {
            pending.push(ty);
            while let Some(ty) = pending.pop() {
                let syntax::Type::Tuple(parts) = ty else {
                    leaves.push(ty);
                    continue;
                };
                self.charge(parts.len())?;
                pending.extend(parts.iter().rev());
            }
        }
        Ok(leaves)
    }

    fn value(&self, id: ValueId) -> Result<&Binding> {
        let defined = self.values.get(id as usize).and_then(Option::as_ref);
        defined.ok_or_else(|| error!(Value, "an operand is used before it is defined"))
    }

    fn operands(&mut self, op: &Operation) -> Result<Exprs> {
        let mut inputs = Exprs::new();
        for &id in &op.operands {
            let parts = &self.value(id)?.arrays;
            parts.iter().for_each(|x| inputs.push(x.clone()));
            self.charge(parts.len().saturating_sub(1))?;
        }
        Ok(inputs)
    }

    /// Gives names to values that have been checked against the names' types.
    fn define(&mut self, names: &'a [(ValueId, syntax::Type)], values: Exprs) -> Result<()> {
        let mut values = values.into_iter();
        for (id, ty) in names {
            let (mut count, mut ends) = (1, Vec::new());
            if let syntax::Type::Tuple(elements) = ty {
                count = 0;
                for element in elements.iter() {
                    count += self.leaves([element])?.len();
                    ends.push(count);
                }
            }
            if self.values.len() <= *id as usize {
                self.values.resize(*id as usize + 1, None);
            }
            self.values[*id as usize] = Some(Binding { arrays: values.by_ref().take(count).collect(), ends });
        }
        Ok(())
    }

    /// Records a region's ops on `inputs`, and gives what it returns.
    fn inline(&mut self, region: &'a syntax::Region, inputs: &[Expr]) -> Result<Exprs> {
        let (last, operations) = terminated(region)?;
        check_types("argument", &self.leaves(region.parameters.iter().map(|(_, ty)| ty))?, inputs)?;
        self.define(&region.parameters, inputs.iter().cloned().collect())?;
        check_depth(self.depth)?;
        self.depth += 1;
        for op in operations {
            self.operation(op).map_err(|error| self.locate(op, error))?;
        }
        self.depth -= 1;
        self.operands(last)
    }

    /// Traces a region as a function of these types.
    fn closed(&mut self, region: &'a syntax::Region, types: &[Type]) -> Result<Closed> {
        trace(Tracing::Region, types, |inputs| Ok(self.inline(region, inputs)?.into_vec()))
    }

    fn operation(&mut self, op: &'a Operation) -> Result<()> {
        op.loc.enter();
        let results = self.leaves(op.results.iter().map(|(_, ty)| ty))?;
        // Copying a long tuple for each of its elements would be quadratic.
        let inputs =
            if &*op.name == "stablehlo.get_tuple_element" { Exprs::new() } else { self.operands(op)? };
        let inst = Inst { op, inputs, results };
        let values = rules::apply(self, &inst)?;
        check_types("result", &inst.results, &values)?;
        self.define(&op.results, values)
    }

    /// Puts the innermost op and its place into an error. A fault of types there is a malformed module.
    fn locate(&mut self, op: &Operation, error: anyhow::Error) -> anyhow::Error {
        if std::mem::replace(&mut self.located, true) {
            return error;
        }
        let kind = match error.downcast_ref::<Error>().map(|error| error.kind) {
            Some(kind @ (ErrorKind::NotImplemented | ErrorKind::Memory)) => kind,
            _ => ErrorKind::Value,
        };
        Error { kind, message: format!("{}: {error}", origin(op)) }.into()
    }
}

/// An op's name and its place.
fn origin(op: &Operation) -> String {
    let line =
        op.position.map(|at| format!(" at line {}, column {}", at.line, at.column)).unwrap_or_default();
    let source = op.loc.site().map(|_| format!(" (from {})", op.loc)).unwrap_or_default();
    format!("{}{line}{source}", op.name)
}

/// A region's terminator, and the ops before it.
fn terminated(region: &syntax::Region) -> Result<(&Operation, &[Operation])> {
    let split = region.operations.split_last().filter(|(last, _)| &*last.name == "stablehlo.return");
    split.ok_or_else(|| error!(Value, "a region must end with a return"))
}

fn check_depth(depth: usize) -> Result<()> {
    require!(depth < MAX_DEPTH, Value, "calls and regions may nest at most {MAX_DEPTH} deep");
    Ok(())
}

fn types(values: &[Expr]) -> Vec<Type> {
    values.iter().map(|x| x.ty().clone()).collect()
}
