//! Follows the chains of the code that runs through the objects that exist, and leaves a guard at each hop.
//!
//! A chain that starts at a global or a closure cell is followed exactly. An object at which a chain ends
//! can reach any code, so each attribute name that any running code uses is then followed on it too. All of
//! this happens as each function starts, so the guards hold the values from before it could change them.

use std::rc::Rc;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyCode, PyDict, PyFunction, PyList, PyString, PyTuple};
use pyo3::{ffi, intern};
use rustc_hash::{FxHashMap, FxHashSet};

use super::origin::{Origin, modules};
use super::reads::{Link, Reads, Reflection, Root};
use super::step::{Held, Load, Step, Test, node_of};
use crate::expr::Expr;
use crate::py::jit::key::{derives_from, is_atom};
use crate::py::tree::Objects;

/// What is left of a chain: how a value is used from here on.
#[derive(Clone)]
pub struct Rest(Option<(Arc<[Link]>, usize)>);

impl Rest {
    /// The value may be used in any way.
    pub const WHOLE: Rest = Rest(None);

    fn new(links: &Arc<[Link]>, position: usize) -> Rest {
        Rest((position < links.len()).then(|| (links.clone(), position)))
    }

    fn first(&self) -> Option<&Link> {
        self.0.as_ref().map(|(links, position)| &links[*position])
    }

    fn next(&self) -> Rest {
        self.0.as_ref().map_or(Rest::WHOLE, |(links, position)| Rest::new(links, position + 1))
    }
}

/// An attribute that some object has: the step that fetched its holder, and the way from there.
#[derive(Clone)]
pub struct Attribute {
    pub holder: usize,
    pub way: Way,
    pub key: Rc<Py<PyAny>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// `key` is its name in a dict.
    Name,
    /// `key` is the descriptor of a slot.
    Slot,
    /// `key` is the descriptor of a value that C code computes.
    Getter,
}

/// Code that has run during a trace.
pub struct Ran {
    pub code: Py<PyCode>,
    pub globals: Py<PyDict>,
    /// Its function, if that is older than the trace and no chain led to it.
    pub unreached: Option<Py<PyFunction>>,
}

/// Work that is done at most once for an object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Visit {
    Open,
    Attributes,
    Reflect,
    Layout,
    Called,
}

#[derive(Default)]
pub struct Explorer {
    pub steps: Vec<Step>,
    /// Whether the guards only have to show what the trace itself changes. Nothing large is looked into then.
    pub is_light: bool,
    objects: Vec<Option<Py<PyAny>>>,
    by_address: FxHashMap<usize, usize>,
    by_place: FxHashMap<(Option<usize>, std::mem::Discriminant<Load>, usize), Option<usize>>,
    /// For each array's node, by id, the step that fetched it first.
    pub by_node: FxHashMap<usize, (usize, Expr)>,
    visited: FxHashSet<(usize, Visit)>,
    pending: Vec<(usize, Rest)>,
    /// By the hash of an attribute name: what running code does with it, and the objects that have it.
    pub uses: FxHashMap<isize, Vec<Rest>>,
    holders: FxHashMap<isize, Vec<Attribute>>,
    /// The attributes of each opened object, for reads by computed name.
    pub attributes: FxHashMap<usize, Vec<Attribute>>,
    pub reflection: Reflection,
    pub ran: Vec<Ran>,
    running: FxHashMap<usize, Vec<usize>>,
    /// The code that running code can make functions of.
    defined: FxHashSet<usize>,
    /// By the address of code that has yet to run: functions that have it, and special methods that do.
    functions: FxHashMap<usize, Vec<usize>>,
    special_methods: FxHashMap<usize, Vec<Attribute>>,
    /// What an import may yet complete.
    missing: Vec<(usize, Rest)>,
    imports: Vec<String>,
    pub open_modules: Vec<usize>,
    /// Random generators with their state, and caches, which are looked at again when the trace ends.
    pub generators: Vec<(usize, Py<PyAny>)>,
    pub caches: Vec<usize>,
    has_met_torch: bool,
    /// A generator that has been drawn from.
    pub drawn: Option<usize>,
    /// Iterators that the code may advance, each with its state if it tells.
    pub iterators: Vec<(usize, Option<String>)>,
    /// Whether a clock or the like has come within reach.
    pub may_read_outside: bool,
    /// The values of the call that `Load::Argument` fetches.
    pub arguments: Vec<Py<PyAny>>,
}

/// A function's code and globals.
pub fn parts<'py>(function: &Bound<'py, PyFunction>) -> (Bound<'py, PyCode>, Bound<'py, PyDict>) {
    let (py, function) = (function.py(), function.as_ptr());
    // SAFETY: a function always has both, and lends them.
    unsafe {
        let code = Bound::from_borrowed_ptr(py, ffi::PyFunction_GetCode(function));
        let globals = Bound::from_borrowed_ptr(py, ffi::PyFunction_GetGlobals(function));
        (code.cast_into_unchecked(), globals.cast_into_unchecked())
    }
}

/// Whether a function carries values of its own.
fn has_state(function: &Bound<'_, PyFunction>) -> bool {
    let getters = [ffi::PyFunction_GetClosure, ffi::PyFunction_GetDefaults, ffi::PyFunction_GetKwDefaults];
    // SAFETY: the object is a function.
    getters.iter().any(|get| unsafe { !get(function.as_ptr()).is_null() })
}

impl Explorer {
    pub fn object<'py>(&self, py: Python<'py>, step: usize) -> Bound<'py, PyAny> {
        self.objects[step].as_ref().expect("only steps that found a value are followed").bind(py).clone()
    }

    pub fn has_run(&self, code: &Bound<'_, PyAny>) -> bool {
        self.running.contains_key(&(code.as_ptr() as usize))
    }

    pub fn is_first(&mut self, step: usize, visit: Visit) -> bool {
        self.visited.insert((step, visit))
    }

    fn push(&mut self, step: Step, value: Option<Bound<'_, PyAny>>) -> usize {
        self.steps.push(step);
        self.objects.push(value.map(Bound::unbind));
        self.steps.len() - 1
    }

    /// Adds a further test of a value.
    pub fn require(&mut self, parent: usize, test: Test) {
        self.push(Step { parent, load: Load::Parent, test }, None);
    }

    /// Guards a value, and gives the step that stands for it if there may be more to read inside.
    pub fn load(&mut self, py: Python<'_>, parent: Option<usize>, load: Load) -> PyResult<Option<usize>> {
        let from = parent.map(|parent| self.object(py, parent));
        let arguments: Objects = match load {
            Load::Argument(_) => self.arguments.iter().map(|argument| argument.bind(py).clone()).collect(),
            _ => Vec::new(),
        };
        let value = load.fetch(py, from.as_ref(), &arguments)?;
        let address = value.as_ref().map_or(0, |value| value.as_ptr() as usize);
        let place = match (&load, load.id()) {
            (Load::Fixed(..), _) if self.by_address.contains_key(&address) => {
                return Ok(Some(self.by_address[&address]));
            }
            (Load::Fixed(..), (kind, _)) => (None, kind, address),
            (_, (kind, detail)) => (parent, kind, detail),
        };
        if let Some(&known) = self.by_place.get(&place) {
            return Ok(known);
        }
        let own = self.steps.len();
        let (test, result) = match &value {
            None => (Test::Missing, None),
            Some(value) if is_atom(value) => (Test::Equals(value.clone().unbind()), None),
            Some(value) => match (node_of(value), self.by_address.get(&address)) {
                (Some(node), _) => match self.by_node.get(&node.id()) {
                    Some(&(first, _)) => (Test::SameArray(first), None),
                    None => {
                        let test = if self.is_light {
                            Test::Pinned(node.clone())
                        } else {
                            Test::Array(node.ty().clone())
                        };
                        self.by_node.insert(node.id(), (own, node));
                        (test, None)
                    }
                },
                (None, Some(&first)) => (Test::SameAs(first), Some(first)),
                (None, None) => {
                    self.by_address.insert(address, own);
                    (super::open::test_for(value, &load)?, Some(own))
                }
            },
        };
        self.push(Step { parent: parent.unwrap_or(own), load, test }, value);
        self.by_place.insert(place, result);
        Ok(result)
    }

    /// Guards a value, and later what `rest` reads of it.
    pub fn reach(&mut self, py: Python<'_>, parent: usize, load: Load, rest: Rest) -> PyResult<()> {
        let step = self.load(py, Some(parent), load)?;
        self.pending.extend(step.map(|step| (step, rest)));
        Ok(())
    }

    /// Takes an object as given, and guards what is read of it.
    pub fn root(&mut self, py: Python<'_>, load: Load) -> PyResult<()> {
        let step = self.load(py, None, load)?;
        self.pending.extend(step.map(|step| (step, Rest::WHOLE)));
        Ok(())
    }

    pub fn root_weakly(&mut self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.root(value.py(), Load::Fixed(Held::weakly(value), None))
    }

    /// The step for a dict that lasts, such as a module's globals.
    fn fixed_dict(&mut self, dict: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
        self.load(dict.py(), None, Load::Fixed(Held::Strong(dict.clone().unbind()), Some(String::new())))
    }

    pub fn read_attribute(&mut self, py: Python<'_>, attribute: &Attribute, rest: Rest) -> PyResult<()> {
        let key = attribute.key.clone_ref(py);
        let load = if attribute.way == Way::Name { Load::Name(key) } else { Load::Field(key) };
        if attribute.way == Way::Getter {
            // A getter that makes a new object each time would fail its guard on every call.
            let holder = self.object(py, attribute.holder);
            let (Some(a), Some(b)) =
                (load.fetch(py, Some(&holder), &[])?, load.fetch(py, Some(&holder), &[])?)
            else {
                return Ok(());
            };
            // Only if it is guarded by its contents may it be a new one. An array's views would lead on for ever.
            let by_contents = || {
                let is_array = |value: &Bound<'_, PyAny>| derives_from(&value.get_type(), "numpy.ndarray");
                (a.is_exact_instance_of::<PyList>() || is_array(&a)) && !is_array(&holder)
            };
            if !a.is(&b) && !is_atom(&a) && !by_contents() {
                return Ok(());
            }
        }
        self.reach(py, attribute.holder, load, rest)
    }

    /// Lets running code read an attribute, now and later.
    pub fn offer(&mut self, name: &Bound<'_, PyAny>, attribute: Attribute) -> PyResult<()> {
        let hash = name.hash()?;
        for rest in self.uses.get(&hash).cloned().unwrap_or_default() {
            self.read_attribute(name.py(), &attribute, rest)?;
        }
        self.holders.entry(hash).or_default().push(attribute);
        Ok(())
    }

    /// Guards a special method if it runs, since Python calls those without naming them.
    pub fn offer_special(&mut self, method: &Bound<'_, PyFunction>, attribute: Attribute) -> PyResult<()> {
        let code = parts(method).0.as_ptr() as usize;
        if self.running.contains_key(&code) {
            return self.read_attribute(method.py(), &attribute, Rest::WHOLE);
        }
        self.special_methods.entry(code).or_default().push(attribute);
        Ok(())
    }

    /// Guards a function's own values if it runs.
    pub fn offer_function(&mut self, step: usize, function: &Bound<'_, PyFunction>) -> PyResult<()> {
        let code = parts(function).0;
        if self.running.contains_key(&(code.as_ptr() as usize)) {
            return self.enter_function(step, &code);
        }
        self.functions.entry(code.as_ptr() as usize).or_default().push(step);
        Ok(())
    }

    fn enter_function(&mut self, step: usize, code: &Bound<'_, PyCode>) -> PyResult<()> {
        let (py, reads) = (code.py(), Reads::of(code)?);
        if reads.origin == Origin::User {
            self.load(py, Some(step), Load::Code)?;
        }
        self.reach(py, step, Load::Defaults, Rest::WHOLE)?;
        self.reach(py, step, Load::KeywordDefaults, Rest::WHOLE)?;
        for chain in &reads.chains {
            if let Root::Cell(position, name) = &chain.root {
                self.reach(py, step, Load::Cell(*position, name.clone_ref(py)), Rest::new(&chain.links, 0))?;
            }
        }
        Ok(())
    }

    fn use_name(&mut self, name: &Bound<'_, PyString>, rest: Rest) -> PyResult<()> {
        let hash = name.hash()?;
        let uses = self.uses.entry(hash).or_default();
        // A whole use covers all others, and is by far the most common.
        if rest.0.is_none() && uses.iter().any(|known| known.0.is_none()) {
            return Ok(());
        }
        uses.push(rest.clone());
        for attribute in self.holders.get(&hash).cloned().unwrap_or_default() {
            self.read_attribute(name.py(), &attribute, rest.clone())?;
        }
        Ok(())
    }

    fn use_global(&mut self, globals: &Bound<'_, PyDict>, name: &Py<PyString>, rest: Rest) -> PyResult<()> {
        let py = globals.py();
        let mut scope = Some(globals.clone().into_any());
        while let Some(dict) = scope.take() {
            if let Some(step) = self.fixed_dict(&dict)? {
                self.reach(py, step, Load::Name(name.clone_ref(py).into_any()), rest.clone())?;
            }
            if dict.is(globals) && !globals.contains(name)? {
                scope = modules(py)
                    .get_item(intern!(py, "builtins"))?
                    .and_then(|module| super::attributes(&module));
            }
        }
        Ok(())
    }

    /// Notes an import, and each package above it, since `import a.b` gives the package `a`.
    fn use_module(&mut self, globals: &Bound<'_, PyDict>, name: &str, level: usize) -> PyResult<()> {
        let package = globals.get_item("__package__")?.and_then(|package| package.extract::<String>().ok());
        let mut path: Vec<&str> =
            package.iter().filter(|_| level > 0).flat_map(|package| package.split('.')).collect();
        path.truncate((path.len() + 1).saturating_sub(level));
        path.extend(name.split('.').filter(|part| !part.is_empty()));
        self.imports.extend((1..=path.len()).map(|len| path[..len].join(".")));
        self.reach_imports(globals.py())
    }

    fn reach_imports(&mut self, py: Python<'_>) -> PyResult<()> {
        for name in std::mem::take(&mut self.imports) {
            if !modules(py).contains(&name)? {
                self.imports.push(name);
            } else if let Some(table) = self.fixed_dict(&modules(py))? {
                self.reach(
                    py,
                    table,
                    Load::Name(PyString::intern(py, &name).into_any().unbind()),
                    Rest::WHOLE,
                )?;
            }
        }
        Ok(())
    }

    /// Looks again for what was missing, now that an import has finished.
    pub fn imported(&mut self, py: Python<'_>) -> PyResult<()> {
        // A module's body runs once, so what it drew does not matter.
        for index in 0..self.generators.len() {
            if let Some(state) = super::streams::generator_state(&self.object(py, self.generators[index].0)) {
                self.generators[index].1 = state.unbind();
            }
        }
        self.pending.append(&mut self.missing);
        for module in self.open_modules.clone() {
            self.offer_submodules(py, module)?;
        }
        self.reach_imports(py)?;
        self.settle(py)
    }

    /// Follows all that this code can read with these globals.
    pub fn run_code(&mut self, code: &Bound<'_, PyCode>, globals: &Bound<'_, PyDict>) -> PyResult<()> {
        let (py, reads, address) = (code.py(), Reads::of(code)?, code.as_ptr() as usize);
        let known = self.running.entry(address).or_default();
        if known.contains(&(globals.as_ptr() as usize)) {
            return Ok(());
        }
        known.push(globals.as_ptr() as usize);
        self.ran.push(Ran {
            code: code.clone().unbind(),
            globals: globals.clone().unbind(),
            unreached: None,
        });
        self.defined.extend(&reads.nested);
        self.may_read_outside |= reads.names_outside;
        for chain in &reads.chains {
            let rest = Rest::new(&chain.links, 0);
            match &chain.root {
                _ if reads.origin != Origin::User => {}
                Root::Global(name) => {
                    // `sys.modules[__name__]` is how code names its own module.
                    if matches!(&*chain.links, [Link::Attribute(table)] if table.bind(py) == "modules")
                        && let Some(Ok(own)) =
                            globals.get_item("__name__")?.map(|own| own.extract::<String>())
                    {
                        self.use_module(globals, &own, 0)?;
                    }
                    self.use_global(globals, name, rest)?;
                }
                Root::Globals => {
                    let step = self.fixed_dict(globals)?;
                    self.pending.extend(step.map(|step| (step, rest)));
                }
                Root::Module(name, level) => self.use_module(globals, name.to_str(py)?, *level)?,
                Root::Cell(..) | Root::Unknown => {}
            }
            for (position, link) in chain.links.iter().enumerate() {
                match link {
                    Link::Attribute(name) => {
                        self.use_name(name.bind(py), Rest::new(&chain.links, position + 1))?
                    }
                    Link::Get(name, _) => self.use_name(name.bind(py), Rest::WHOLE)?,
                    Link::Item(_) | Link::AnyAttribute | Link::Store => {}
                }
            }
        }
        for step in self.functions.remove(&address).unwrap_or_default() {
            self.enter_function(step, code)?;
        }
        for method in self.special_methods.remove(&address).unwrap_or_default() {
            self.read_attribute(py, &method, Rest::WHOLE)?;
        }
        self.widen_reflection(py, reads.reflection)
    }

    /// Follows all that a function can read.
    pub fn run(&mut self, function: &Bound<'_, PyFunction>) -> PyResult<()> {
        let (py, (code, globals)) = (function.py(), parts(function));
        let origin = Reads::of(&code)?.origin;
        if matches!(origin, Origin::Silent | Origin::Import) {
            return Ok(());
        }
        self.run_code(&code, &globals)?;
        self.settle(py)?;
        // Some table that guards cannot see into, such as that of `singledispatch`, has led here.
        if origin == Origin::User
            && has_state(function)
            && !self.by_address.contains_key(&(function.as_ptr() as usize))
            && !self.defined.contains(&(code.as_ptr() as usize))
        {
            self.ran.push(Ran {
                code: code.unbind(),
                globals: globals.unbind(),
                unreached: Some(function.clone().unbind()),
            });
            self.root(py, Load::Fixed(Held::Strong(function.clone().into_any().unbind()), None))?;
            self.settle(py)?;
        }
        Ok(())
    }

    /// Follows all that the code of another trace could read.
    pub fn rerun(&mut self, py: Python<'_>, ran: &[Ran]) -> PyResult<()> {
        for Ran { code, globals, unreached } in ran {
            match unreached {
                Some(function) => self.run(function.bind(py))?,
                None => self.run_code(code.bind(py), globals.bind(py))?,
            }
        }
        self.settle(py)
    }

    pub fn settle(&mut self, py: Python<'_>) -> PyResult<()> {
        while let Some((step, rest)) = self.pending.pop() {
            self.follow(py, step, &rest)?;
        }
        Ok(())
    }

    /// Takes the next link of a chain exactly if that is possible, or else opens the value to all code.
    fn follow(&mut self, py: Python<'_>, step: usize, rest: &Rest) -> PyResult<()> {
        let value = self.object(py, step);
        if super::streams::is_from_torch(&value) && !std::mem::replace(&mut self.has_met_torch, true) {
            let generator =
                super::outside::torch_generator(py).map(|generator| Held::Strong(generator.unbind()));
            generator.map_or(Ok(()), |held| self.root(py, Load::Fixed(held, Some("torch".into()))))?;
        }
        let is_dict = value.is_exact_instance_of::<PyDict>();
        let is_sequence = value.is_exact_instance_of::<PyList>() || value.is_exact_instance_of::<PyTuple>();
        let is_container = || super::contents::is_container(&value) && super::is_native(&value.get_type());
        let is_ndarray =
            || derives_from(&value.get_type(), "numpy.ndarray") && super::is_native(&value.get_type());
        match rest.first() {
            Some(Link::Item(key)) if is_dict => {
                self.reach(py, step, Load::Item(key.clone_ref(py)), rest.next())
            }
            Some(Link::Get(_, key)) if is_dict => {
                self.reach(py, step, Load::Item(key.clone_ref(py)), Rest::WHOLE)
            }
            Some(Link::Item(key)) if is_sequence && key.extract::<isize>(py).is_ok() => {
                self.reach(py, step, Load::Index(key.extract(py)?), rest.next())
            }
            Some(Link::Store) if is_container() => Ok(()),
            Some(Link::Attribute(name)) => match name.to_str(py)? {
                _ if value.is_exact_instance_of::<PyModule>() => {
                    self.follow_module(step, name.bind(py), rest)
                }
                "append" | "appendleft" | "add" | "extend" if is_container() => Ok(()),
                "shape" | "ndim" | "size" | "dtype" if is_ndarray() => self.open_layout(py, step),
                _ => self.open(py, step, true),
            },
            Some(Link::AnyAttribute) => {
                self.open(py, step, true)?;
                self.reflect(py, step)
            }
            _ => self.open(py, step, false),
        }
    }

    fn follow_module(&mut self, step: usize, name: &Bound<'_, PyString>, rest: &Rest) -> PyResult<()> {
        let py = name.py();
        let globals = self.object(py, step).cast_into::<PyModule>()?.dict();
        // Nearly every body names tenzr's functions, and none changes them.
        let is_ours = |module: Bound<'_, PyAny>| {
            module.extract::<&str>().is_ok_and(|name| name.split('.').next() == Some("tenzr"))
        };
        if self.is_light && globals.get_item(intern!(py, "__name__"))?.is_some_and(is_ours) {
            return Ok(());
        }
        if !globals.contains(name)? {
            self.missing.push((step, rest.clone()));
            // A library that lacks a name is about to import it.
            if Origin::of_globals(&globals)? != Origin::User {
                return Ok(());
            }
        }
        let Some(dict) = self.load(py, Some(step), Load::Attributes)? else { return Ok(()) };
        // NumPy's other global draws are methods of their generator, but these two call its `random` from C.
        if (name == "ranf" || name == "sample") && globals.contains("random_sample")? {
            self.reach(py, dict, Load::Name(intern!(py, "random").clone().into_any().unbind()), Rest::WHOLE)?;
        }
        self.reach(py, dict, Load::Name(name.clone().into_any().unbind()), rest.next())
    }
}
