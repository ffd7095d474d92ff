//! The arguments of one call, flattened, and the signature that they make.

mod rebuild;

use std::cell::OnceCell;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use super::guards::{Roots, entries};
use super::key::Key;
use super::numbers;
use super::types::{Leaf, unsupported};
use crate::expr::Expr;
use crate::ir::{DType, Type};
use crate::ops;
use crate::py::array::Array;
use crate::py::error::{Fallible, Raised, raise};
use crate::py::tree::{Kind, Mapping, Objects, Order, Structure, ensure_bounded};

/// Some of a function's parameters, by position and by name.
#[derive(Default, FromPyObject)]
pub struct Selection(Vec<isize>, Vec<String>);

impl Selection {
    fn has_position(&self, position: usize, count: usize) -> bool {
        self.0.iter().any(|&listed| listed + if listed < 0 { count as isize } else { 0 } == position as isize)
    }

    fn has_name(&self, name: &Bound<'_, PyAny>) -> bool {
        name.cast::<PyString>().is_ok_and(|name| self.1.iter().any(|listed| name == listed.as_str()))
    }
}

/// How a function takes its arguments.
#[derive(Default)]
pub struct Convention {
    pub statics: Selection,
    pub donated: Selection,
    /// The names of the positional parameters, for messages.
    pub names: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Traced,
    Donated,
    Static,
    /// A method's `self` that is no pytree.
    Receiver,
}

struct Argument<'py> {
    value: Bound<'py, PyAny>,
    keyword: Option<Bound<'py, PyAny>>,
    role: Role,
    /// The number of leaves up to and including its own.
    end: usize,
}

pub struct Call<'a, 'py> {
    pub py: Python<'py>,
    convention: &'a Convention,
    arguments: SmallVec<[Argument<'py>; 4]>,
    /// One tree for each argument, of which a static one is a single leaf. A cached call needs none.
    structure: OnceCell<Structure>,
    /// Each leaf as it was passed, and as it is understood.
    pub leaves: Vec<(Bound<'py, PyAny>, Leaf<'py>)>,
    pub key: Key,
    /// Where each node's words start in the key.
    starts: SmallVec<[u32; 8]>,
    /// The objects that the key holds by address.
    pub roots: Objects<'py>,
    /// The static values that the key holds by a type of the user's.
    pub typed: Objects<'py>,
    with_values: bool,
}

/// The first word of a node in a key.
#[derive(Clone, Copy)]
enum Tag {
    Array,
    Static,
    None,
    Tuple,
    List,
    NamedTuple,
    Dict,
    OrderedDict,
    DefaultDict,
    Custom,
}

/// Whether the leaf is a Python number, or the type of one.
fn is_number(leaf: &Leaf<'_>) -> bool {
    match leaf {
        Leaf::Abstract(ty) => ops::is_python_scalar(ty) || **ty == Type::scalar(DType::Bool).with_weak(true),
        _ => matches!(leaf, Leaf::Number(_)),
    }
}

impl<'a, 'py> Call<'a, 'py> {
    /// Reads the arguments. `is_method` says that the first is `self`. Without `with_values`, arrays may be
    /// given by their types alone.
    pub fn read(
        convention: &'a Convention,
        args: &[Bound<'py, PyAny>],
        kwargs: Option<&Bound<'py, PyDict>>,
        py: Python<'py>,
        is_method: bool,
        with_values: bool,
    ) -> Fallible<Call<'a, 'py>> {
        let mut call = Call {
            py,
            convention,
            arguments: SmallVec::new(),
            structure: OnceCell::new(),
            leaves: Vec::with_capacity(args.len()),
            key: Key::default(),
            starts: SmallVec::new(),
            roots: Vec::new(),
            typed: Vec::new(),
            with_values,
        };
        let role = |is_static, is_donated| match (is_static, is_donated) {
            (true, _) => Role::Static,
            (_, true) => Role::Donated,
            _ => Role::Traced,
        };
        let (Convention { statics, donated, .. }, count) = (convention, args.len());
        for (position, value) in args.iter().enumerate() {
            let mut role = role(statics.has_position(position, count), donated.has_position(position, count));
            if is_method && position == 0 && !value.is_instance_of::<Array>() {
                let is_leaf = matches!(Kind::open(value, &mut Vec::new(), Order::Inserted)?, Kind::Leaf);
                role = if is_leaf || role == Role::Static { Role::Receiver } else { role };
            }
            call.arguments.push(Argument { value: value.clone(), keyword: None, role, end: 0 });
        }
        let keywords = kwargs.map_or(0, |kwargs| kwargs.len());
        call.key.push_word(ops::default_float() as u64 | (count as u64) << 8 | (keywords as u64) << 32);
        crate::transform::axes::for_each_open(|name, size| {
            [size as u64]
                .into_iter()
                .chain(name.bytes().map(u64::from))
                .for_each(|word| call.key.push_word(word));
        });
        for (name, value) in kwargs.into_iter().flatten() {
            let role = role(statics.has_name(&name), donated.has_name(&name));
            call.key.push_value(&name, &mut call.roots)?;
            call.arguments.push(Argument { value, keyword: Some(name), role, end: 0 });
        }
        for index in 0..call.arguments.len() {
            let value = call.arguments[index].value.clone();
            match call.arguments[index].role {
                Role::Traced | Role::Donated => call.push_tree(value, 0)?,
                role => call.push_static(value, role)?,
            }
            call.arguments[index].end = call.leaves.len();
        }
        Ok(call)
    }

    #[inline]
    fn start_node(&mut self, tag: Tag, detail: usize) {
        self.starts.push(self.key.len() as u32);
        self.key.push_word(tag as u64 | (detail as u64) << 8);
    }

    #[inline]
    fn push_type(&mut self, ty: &Type, flags: usize) {
        self.start_node(
            Tag::Array,
            flags | usize::from(ty.weak) | (ty.dtype as usize) << 8 | ty.rank() << 16,
        );
        ty.shape.iter().for_each(|&size| self.key.push_word(size as u64));
    }

    fn push_static(&mut self, value: Bound<'py, PyAny>, role: Role) -> Fallible<()> {
        if value.is_instance_of::<Array>() {
            raise!(Type, "{} is static, so it cannot be an array; pass a Python value", self.next_name()?);
        }
        let value = numbers::plain(&value)?;
        self.start_node(Tag::Static, 0);
        match role {
            Role::Receiver => self.key.push_identity(&value, &mut self.roots),
            _ => self.key.push_value(&value, &mut self.roots)?,
        }
        self.leaves.push((value, Leaf::Static));
        Ok(())
    }

    fn push_leaf(&mut self, value: Bound<'py, PyAny>) -> Fallible<()> {
        if value.is_exact_instance_of::<PyBool>() && !numbers::is_lowering() {
            return self.push_static(value, Role::Static);
        }
        let leaf = match Leaf::read(&value, self.with_values) {
            Ok(leaf) => leaf,
            // No graph holds an integer past 64 bits, but Python can compute with it.
            Err(_) if value.is_exact_instance_of::<PyInt>() => return self.push_static(value, Role::Static),
            Err(raised) => return Err(self.blame(raised)),
        };
        match (&leaf, leaf.ty()) {
            (Leaf::Abstract(_), _) if self.with_values => {
                raise!(
                    Type,
                    "{} is a ShapeDtypeStruct, which only lower and eval_shape take",
                    self.next_name()?
                )
            }
            (_, Some(ty)) => {
                let flags = match leaf {
                    Leaf::NumPyScalar(_) => 2,
                    Leaf::Number(_) => 4 | usize::from(numbers::is_lowering()) << 3,
                    Leaf::Abstract(_) if is_number(&leaf) => 16 | usize::from(numbers::is_lowering()) << 3,
                    _ => 0,
                };
                self.push_type(ty, flags);
            }
            (Leaf::Typed(ty), _) => {
                self.start_node(Tag::Static, 1);
                self.key.push_identity(value.get_type().as_any(), &mut self.roots);
                self.key.push_value(ty, &mut self.roots)?;
                self.typed.push(value.clone());
            }
            (Leaf::Static, _) => return self.push_static(value, Role::Static),
            _ => raise!(Type, "cannot trace {}: {}", self.next_name()?, unsupported(&value)?),
        }
        self.leaves.push((value, leaf));
        Ok(())
    }

    /// Appends a tree's nodes to the key, in the order of its [`Structure`] but without building one.
    fn push_tree(&mut self, value: Bound<'py, PyAny>, depth: usize) -> Fallible<()> {
        if let Ok(array) = value.cast_exact::<Array>()
            && !array.get().is_numpy_scalar
            && let Ok(node) = array.get().expr()
        {
            self.push_type(node.ty(), 0);
            self.leaves.push((value, Leaf::Array(node)));
            return Ok(());
        }
        if value.is_exact_instance_of::<Array>() {
            return self.push_leaf(value);
        }
        ensure_bounded(depth, self.starts.len())?;
        if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.start_node(Tag::Dict, dict.len());
            entries(dict).try_for_each(|(name, _)| self.key.push_value(&name, &mut self.roots))?;
            return entries(dict).try_for_each(|(_, child)| self.push_tree(child, depth + 1));
        }
        if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.start_node(Tag::Tuple, tuple.len());
            return tuple.iter().try_for_each(|child| self.push_tree(child, depth + 1));
        }
        if let Ok(list) = value.cast_exact::<PyList>() {
            self.start_node(Tag::List, list.len());
            return list.iter().try_for_each(|child| self.push_tree(child, depth + 1));
        }
        let (py, mut children) = (self.py, Vec::new());
        match Kind::open(&value, &mut children, Order::Inserted)? {
            Kind::Leaf => return self.push_leaf(value),
            Kind::None => self.start_node(Tag::None, 0),
            Kind::NamedTuple(class) => {
                self.start_node(Tag::NamedTuple, children.len());
                self.key.push_identity(class.bind(py), &mut self.roots);
            }
            Kind::Mapping(Mapping::Ordered, names, _) => {
                self.start_node(Tag::OrderedDict, children.len());
                self.key.push_value(names.bind(py), &mut self.roots)?;
            }
            Kind::Mapping(Mapping::Default(factory), names, _) => {
                self.start_node(Tag::DefaultDict, children.len());
                self.key.push_value(factory.bind(py), &mut self.roots)?;
                self.key.push_value(names.bind(py), &mut self.roots)?;
            }
            Kind::Custom(entry, data) => {
                self.start_node(Tag::Custom, children.len());
                self.key.push_identity(entry.class.bind(py), &mut self.roots);
                self.key.push_value(data.bind(py), &mut self.roots)?;
            }
            Kind::Tuple | Kind::List | Kind::Mapping(Mapping::Dict, ..) => {
                unreachable!("these are taken above")
            }
        }
        children.into_iter().try_for_each(|child| self.push_tree(child, depth + 1))
    }

    /// Notes on an exception that the argument being read caused it.
    #[cold]
    fn blame(&self, raised: Raised) -> Raised {
        _ = self.next_name().and_then(|name| raised.0.add_note(self.py, format!("in {name}")));
        raised
    }

    fn structure(&self) -> PyResult<&Structure> {
        if let Some(structure) = self.structure.get() {
            return Ok(structure);
        }
        let mut structure = Structure::default();
        for Argument { value, role, .. } in &self.arguments {
            match role {
                Role::Traced | Role::Donated => {
                    structure.push(Order::Inserted, value, None, &mut Vec::new())?
                }
                Role::Static | Role::Receiver => structure.push_leaf(),
            }
        }
        Ok(self.structure.get_or_init(|| structure))
    }

    /// The structure of all the arguments, once they have been read.
    pub(super) fn whole_structure(&self) -> PyResult<&Structure> {
        let structure = self.structure()?;
        if (structure.nodes.len(), structure.num_leaves()) != (self.starts.len(), self.leaves.len()) {
            raise!(Value, "the arguments changed their structure while they were being read");
        }
        Ok(structure)
    }

    /// A hash of the call's own words in the key, and then of each node's.
    pub(super) fn hashes(&self) -> impl Iterator<Item = u64> {
        let ends = self.starts.iter().map(|&start| start as usize).chain([self.key.len()]);
        ends.scan(0, |start, end| Some(self.key.hash_of(std::mem::replace(start, end)..end)))
    }

    /// The arguments as the caller wrote them, with a star for each value.
    pub(super) fn form(&self) -> String {
        let form = |argument: &Argument<'_>| {
            argument.keyword.as_ref().map_or("*".into(), |name| format!("{name}=*"))
        };
        format!("({})", self.arguments.iter().map(form).collect::<Vec<String>>().join(", "))
    }

    /// Where the reads of a trace of `function` start.
    pub fn roots<'r>(&'r self, function: &'r Bound<'py, PyAny>) -> Roots<'r, 'py> {
        let receiver =
            self.arguments.first().filter(|first| first.role == Role::Receiver).map(|first| &first.value);
        Roots {
            py: self.py,
            function: Some(function),
            receiver,
            objects: &self.roots,
            arguments: &self.typed,
        }
    }

    /// The leaves that are Python numbers.
    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        (0..self.leaves.len()).filter(|&leaf| matches!(self.leaves[leaf].1, Leaf::Number(_)))
    }

    pub fn types(&self) -> Vec<Type> {
        // A Python bool is not weak: that flag only says that its type stands for one.
        let types = self.leaves.iter().filter_map(|(_, leaf)| Some((leaf.ty()?, is_number(leaf))));
        types
            .map(|(ty, is_number)| ty.with_weak(ty.weak && !(is_number && ty.dtype == DType::Bool)))
            .collect()
    }

    /// The arrays among the leaves.
    pub fn nodes(&self) -> impl Iterator<Item = &Expr> {
        self.leaves.iter().filter_map(|(_, leaf)| leaf.node())
    }

    /// For each array that is donated: its position among the arrays, and the object that was passed.
    pub fn donated(&self) -> impl Iterator<Item = (usize, &Bound<'py, PyAny>)> {
        let role =
            |leaf| self.arguments[self.arguments.partition_point(|argument| argument.end <= leaf)].role;
        let arrays = self.leaves.iter().enumerate().filter(|(_, (_, leaf))| leaf.ty().is_some()).enumerate();
        arrays.filter_map(move |(array, (leaf, (object, _)))| {
            (role(leaf) == Role::Donated).then_some((array, object))
        })
    }

    /// Names the node at a position, such as "argument `params['w']`".
    pub(super) fn name(&self, position: usize) -> PyResult<String> {
        let structure = self.structure()?;
        let roots = structure.siblings(0, self.arguments.len());
        let (index, root) = roots.take_while(|&root| root <= position).enumerate().last().unwrap_or_default();
        let name = match (&self.arguments[index].keyword, self.convention.names.get(index)) {
            (Some(keyword), _) => keyword.to_string(),
            (None, Some(name)) => name.clone(),
            (None, None) => format!("args[{index}]"),
        };
        Ok(format!("argument `{name}{}`", structure.path(self.py, root, position)?))
    }

    /// Names the node that is being read.
    fn next_name(&self) -> PyResult<String> {
        self.name(self.starts.len())
    }
}
