//! What to guard of each kind of object, once any code may read it.

use std::rc::Rc;

use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict, PyFunction, PyIterator, PyList, PyString, PyType, PyWeakref};
use pyo3::{ffi, intern};

use super::contents::{Contents, entries, is_container, is_sequence, items};
use super::memory::{Snapshot, View, is_read_only};
use super::origin::{Origin, is_native, is_own_module, modules};
use super::reads::Reflection;
use super::step::{Held, Load, Test, attributes, is_dunder, pickled, values_of};
use super::streams::{generator_state, iterator_state};
use super::walk::{Attribute, Explorer, Rest, Visit, Way, parts};
use crate::py::array::Array;
use crate::py::error::Raised;
use crate::py::jit::function::{BoundJitted, Jitted};
use crate::py::jit::key::{derives_from, is_atom, overrides_equality};
use crate::py::jit::numbers::Number;
use crate::py::tree::registration;

/// A read-only buffer up to this size is compared all the same, in case its flag was lifted for a while.
const SMALL_BYTES: usize = 1 << 12;

/// The most items of a container that a light walk looks at.
const MAX_LIGHT_ITEMS: usize = 64;

const GENERATORS: [&str; 5] = [
    "_random.Random",
    "numpy.random.mtrand.RandomState",
    "numpy.random._generator.Generator",
    "numpy.random.bit_generator.BitGenerator",
    "torch._C.Generator",
];

/// The slots through which C code calls what it wraps: partials, methods, properties and their kin.
const WRAPPED: [&str; 6] = ["func", "args", "keywords", "__func__", "__self__", "fget"];

/// Classes that show another container's contents.
const VIEWS: [&str; 4] = ["mappingproxy", "dict_keys", "dict_values", "dict_items"];

fn is_dataclass(class: &Bound<'_, PyType>) -> PyResult<bool> {
    class.hasattr(intern!(class.py(), "__dataclass_fields__"))
}

/// Whether a buffer is worth trusting not to change.
fn is_constant(value: &Bound<'_, PyAny>, view: &View<'_>) -> PyResult<bool> {
    Ok(view.len() > SMALL_BYTES && is_read_only(value)?)
}

/// The test for an object that is met for the first time, and is neither an array of ours nor an atom.
pub fn test_for(value: &Bound<'_, PyAny>, load: &Load) -> PyResult<Test> {
    let class = value.get_type();
    let by_contents = match load {
        Load::Fixed(..) | Load::Attributes => return Ok(Test::Anything),
        Load::Argument(_) => true,
        _ if value.is_instance_of::<PyFunction>() || value.is_instance_of::<PyModule>() => false,
        _ if is_container(value)
            || derives_from(&class, "method")
            || value.is_instance_of::<BoundJitted>() =>
        {
            true
        }
        _ if derives_from(&class, "numpy.ndarray") => {
            View::of(value).map_or(Ok(false), |view| is_constant(value, &view).map(|constant| !constant))?
        }
        _ if is_native(&class) => derives_from(&class, "types.SimpleNamespace"),
        _ => {
            registration(class.as_type_ptr()).is_some()
                || (is_dataclass(&class)? && overrides_equality(&class)?)
        }
    };
    Ok(match by_contents {
        true => Test::HasClass(class.unbind()),
        false => Test::Is(Held::weakly(value)),
    })
}

pub(super) fn referents<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
    Ok(value.py().import("gc")?.call_method1("get_referents", (value,))?.cast_into()?)
}

impl Explorer {
    /// Guards what C code may read of a value, and offers its attributes to Python code. With `by_name`,
    /// the next use is known to be of an attribute.
    pub fn open(&mut self, py: Python<'_>, step: usize, by_name: bool) -> PyResult<()> {
        let value = self.object(py, step);
        if let Ok(function) = value.cast::<PyFunction>() {
            if self.is_first(step, Visit::Open) {
                self.offer_function(step, function)?;
            }
            if by_name || attributes(&value).map_or(Ok(false), |own| own.is_truthy())? {
                self.open_attributes(py, step)?;
            }
            return Ok(());
        }
        if let Ok(class) = value.cast::<PyType>() {
            if !by_name && self.is_first(step, Visit::Called) {
                self.presume_called(class, "__init__", 13)?;
            }
            return self.open_class(step, class);
        }
        if !self.is_first(step, Visit::Open)
            || value.is_instance_of::<Array>()
            || value.is_instance_of::<Number>()
        {
            return Ok(());
        }
        // Everything in the process lies behind this table, so only constant keys are followed into it.
        if value.is(modules(py)) {
            return Ok(());
        }
        let class = value.get_type();
        if value.is_instance_of::<PyModule>() {
            self.open_modules.push(step);
        } else if let Ok(jitted) = value.cast::<Jitted>() {
            self.root_weakly(jitted.get().function.bind(py))?;
        } else if value.is_instance_of::<BoundJitted>() {
            for name in [intern!(py, "__func__"), intern!(py, "__self__")] {
                self.reach(py, step, Load::Getattr(name.clone().unbind()), Rest::WHOLE)?;
            }
        } else if value.is_instance_of::<PyCFunction>() {
            self.may_read_outside |= super::outside::source_of(&value)?.is_some();
            let name = intern!(py, "__self__");
            let owner = value.getattr(name)?;
            if !owner.is_none() && !owner.is_instance_of::<PyModule>() {
                self.reach(py, step, Load::Getattr(name.clone().unbind()), Rest::WHOLE)?;
            }
            return Ok(());
        } else if value.is_instance_of::<PyWeakref>() {
            return self.reach(py, step, Load::Referent, Rest::WHOLE);
        } else if is_container(&value) {
            if self.is_light && value.len().is_ok_and(|len| len > MAX_LIGHT_ITEMS) {
                return self.load(py, Some(step), Load::Length).map(drop);
            }
            self.open_container(step, &value)?;
        } else if let Some(view) = View::of(&value) {
            self.open_buffer(step, &value, &view)?;
        } else if GENERATORS.iter().any(|name| derives_from(&class, name)) {
            self.generators.extend(generator_state(&value).map(|state| (step, state.unbind())));
            return Ok(());
        } else if VIEWS.iter().any(|name| derives_from(&class, name)) {
            return referents(&value)?.iter().try_for_each(|shown| self.root_weakly(&shown));
        } else if derives_from(&class, "_contextvars.ContextVar") {
            return self.reach(py, step, Load::Context, Rest::WHOLE);
        } else if derives_from(&class, "functools._lru_cache_wrapper") {
            self.caches.push(step);
            return Ok(());
        } else if derives_from(&class, "operator.attrgetter") || derives_from(&class, "operator.methodcaller")
        {
            return self.widen_reflection(py, Reflection::Anything);
        } else if !by_name
            && is_native(&class)
            && value.is_instance_of::<PyIterator>()
            && !class.hasattr("write")?
        {
            self.iterators.push((step, iterator_state(&value)));
            return Ok(());
        } else if class.hasattr(intern!(py, "__dlpack__"))? {
            return if self.is_light { Ok(()) } else { self.open_foreign(step, &value) };
        }
        let is_plain = is_container(&value) || derives_from(&class, "numpy.ndarray");
        if is_plain && is_native(&class) { Ok(()) } else { self.open_instance(step, &value, &class) }
    }

    /// Takes a special method as having run. One version of CPython each calls `__init__` and `__getitem__`
    /// past the frame hook, once the calling code is hot.
    fn presume_called(&mut self, class: &Bound<'_, PyType>, method: &str, minor_version: u8) -> PyResult<()> {
        if class.py().version_info().minor == minor_version
            && !is_native(class)
            && let Some(Ok(method)) = class.getattr_opt(method)?.map(Bound::cast_into::<PyFunction>)
        {
            let (code, globals) = parts(&method);
            self.run_code(&code, &globals)?;
        }
        Ok(())
    }

    fn open_container(&mut self, step: usize, container: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, mut all) = (container.py(), Vec::new());
        items(container, |item| {
            all.push(item.clone());
            Ok(true)
        })?;
        let is_dict = container.is_instance_of::<PyDict>();
        let (mut expected, mut inside) = (Vec::with_capacity(all.len()), Vec::new());
        for (position, item) in all.iter().enumerate() {
            let load = match is_atom(item) {
                true => None,
                false if is_sequence(container) => Some(Load::Index(position as isize)),
                false if is_dict && position % 2 == 1 => Some(Load::Item(all[position - 1].clone().unbind())),
                false => Some(Load::Fixed(Held::weakly(item), None)),
            };
            expected.push(matches!(load, None | Some(Load::Fixed(..))).then(|| item.clone().unbind()));
            inside.extend(load);
        }
        self.require(step, Test::Items(Contents::new(container, expected)));
        inside.into_iter().try_for_each(|load| self.reach(py, step, load, Rest::WHOLE))
    }

    /// Guards a buffer's shape and element type.
    pub fn open_layout(&mut self, py: Python<'_>, step: usize) -> PyResult<()> {
        if self.is_first(step, Visit::Layout) {
            for name in [intern!(py, "shape"), intern!(py, "dtype")] {
                self.load(py, Some(step), Load::Getattr(name.clone().unbind()))?;
            }
        }
        Ok(())
    }

    fn open_buffer(&mut self, step: usize, value: &Bound<'_, PyAny>, view: &View<'_>) -> PyResult<()> {
        let py = value.py();
        if self.is_light && view.len() > SMALL_BYTES {
            return Ok(());
        }
        if derives_from(&value.get_type(), "numpy.ndarray") {
            self.open_layout(py, step)?;
            let dtype = value.getattr(intern!(py, "dtype"))?;
            if dtype.getattr(intern!(py, "kind"))?.eq("T")? {
                // Its strings lie elsewhere, and change in place.
                return self.open_opaque(step, value);
            }
            if dtype.getattr(intern!(py, "hasobject"))?.is_truthy()? {
                // The memory holds only addresses, which are valid while this list keeps the objects.
                let objects = value.call_method0("tolist")?;
                self.root(py, Load::Fixed(Held::Strong(objects.unbind()), None))?;
            }
        }
        let test =
            if is_constant(value, view)? { Test::ReadOnly } else { Test::Memory(Snapshot::take(view)?) };
        self.require(step, test);
        Ok(())
    }

    /// Guards an array whose memory cannot be read, by its pickle.
    fn open_opaque(&mut self, step: usize, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let state = || pickled(value).map(|bytes| bytes.unbind());
        match (state(), state()) {
            (Ok(first), Ok(second)) if first.bind(value.py()).eq(&second)? => {
                self.require(step, Test::Pickles(first))
            }
            _ => self.require(step, Test::Refused(value.get_type().name()?.to_string())),
        }
        Ok(())
    }

    /// Guards the values of another library's array.
    fn open_foreign(&mut self, step: usize, value: &Bound<'_, PyAny>) -> PyResult<()> {
        match values_of(value) {
            Some(tensor) => self.require(step, Test::Imports(tensor.dense().map_err(Raised::from)?)),
            // JAX's arrays cannot change, and PyTorch's meta and fake tensors have no values.
            None if Origin::of_class(&value.get_type())? == Origin::Silent => {}
            None if value
                .getattr(intern!(value.py(), "is_meta"))
                .is_ok_and(|flag| flag.is_truthy().unwrap_or(false)) => {}
            None if value.hasattr(intern!(value.py(), "aval"))? => {}
            None => self.open_opaque(step, value)?,
        }
        // A PyTorch tensor that takes gradients holds them in an attribute.
        match value.getattr_opt(intern!(value.py(), "requires_grad"))? {
            Some(flag) if flag.is_truthy()? => self.open_instance(step, value, &value.get_type()),
            _ => Ok(()),
        }
    }

    fn open_instance(
        &mut self,
        step: usize,
        value: &Bound<'_, PyAny>,
        class: &Bound<'_, PyType>,
    ) -> PyResult<()> {
        let py = value.py();
        match Origin::of_class(class)? {
            Origin::Silent | Origin::Import => return Ok(()),
            Origin::Library => {}
            Origin::User => {
                if let Some(own) = self.load(py, Some(step), Load::Class)? {
                    self.open_class(own, class)?;
                }
            }
        }
        self.presume_called(class, "__getitem__", 11)?;
        // SAFETY: the pointer is a live type.
        let wraps = value.is_callable() || unsafe { (*class.as_type_ptr()).tp_descr_get.is_some() };
        for base in class.mro().iter().filter(|base| !base.is(py.get_type::<PyAny>())) {
            for entry in
                base.getattr(intern!(py, "__dict__"))?.call_method0(intern!(py, "items"))?.try_iter()?
            {
                let (name, field): (Bound<PyAny>, Bound<PyAny>) = entry?.extract()?;
                let way = match field.get_type_ptr() {
                    kind if kind == &raw mut ffi::PyMemberDescr_Type => Way::Slot,
                    kind if kind == &raw mut ffi::PyGetSetDescr_Type && !is_dunder(&name) => Way::Getter,
                    _ => continue,
                };
                let attribute = Attribute { holder: step, way, key: Rc::new(field.unbind()) };
                if wraps
                    && name.cast::<PyString>().is_ok_and(|name| WRAPPED.iter().any(|known| name == known))
                {
                    self.read_attribute(py, &attribute, Rest::WHOLE)?;
                } else if way == Way::Slot && !is_dunder(&name) {
                    self.attributes.entry(step).or_default().push(attribute.clone());
                }
                self.offer(&name, attribute)?;
            }
        }
        self.open_attributes(py, step)?;
        // Flattening a registered dataclass reads its fields by computed names.
        if registration(class.as_type_ptr()).is_some_and(|entry| entry.fields.is_some()) {
            self.reflect_own(py, step)?;
        }
        Ok(())
    }

    fn open_class(&mut self, step: usize, class: &Bound<'_, PyType>) -> PyResult<()> {
        let py = class.py();
        if !self.is_first(step, Visit::Open) || Origin::of_class(class)? != Origin::User {
            return Ok(());
        }
        self.open_attributes(py, step)?;
        for other in class.bases().iter().chain([class.get_type().into_any()]) {
            if let Ok(other) = other.cast::<PyType>()
                && !is_native(other)
                && let Some(step) = self.load(py, None, Load::Fixed(Held::weakly(other), None))?
            {
                self.open_class(step, other)?;
            }
        }
        Ok(())
    }

    /// Offers the entries of an object's `__dict__`, and guards against new ones.
    fn open_attributes(&mut self, py: Python<'_>, step: usize) -> PyResult<()> {
        if !self.is_first(step, Visit::Attributes) {
            return Ok(());
        }
        let value = self.object(py, step);
        let load = match derives_from(&value.get_type(), "_thread._local") {
            true => Load::Getattr(intern!(py, "__dict__").clone().unbind()),
            false => Load::Attributes,
        };
        let holder = match load.fetch(py, Some(&value), &[])? {
            Some(_) => self.load(py, Some(step), load)?,
            None => None,
        };
        let (mut keys, mut own) = (Vec::new(), Vec::new());
        if let Some(holder) = holder {
            let dict = self.object(py, holder).cast_into::<PyDict>()?;
            for (name, entry) in entries(&dict).collect::<Vec<_>>() {
                let attribute = Attribute { holder, way: Way::Name, key: Rc::new(name.clone().unbind()) };
                match entry.cast::<PyFunction>() {
                    _ if !is_dunder(&name) => own.push(attribute.clone()),
                    _ if !value.is_instance_of::<PyType>() => {}
                    Ok(method) => self.offer_special(method, attribute.clone())?,
                    Err(_) if is_wrapped_method(&entry) => {
                        self.read_attribute(py, &attribute, Rest::WHOLE)?
                    }
                    Err(_) => {}
                }
                self.offer(&name, attribute)?;
                keys.push(name.unbind());
            }
            if !value.is_instance_of::<PyModule>() || Origin::of_globals(&dict)? == Origin::User {
                self.require(holder, Test::Keys(keys, false));
            }
        }
        self.attributes.entry(step).or_default().extend(own);
        if self.is_reflected(&value)? { self.reflect_own(py, step) } else { Ok(()) }
    }

    /// Offers the modules that an import has added to a package.
    pub fn offer_submodules(&mut self, py: Python<'_>, step: usize) -> PyResult<()> {
        let Some(holder) = self.load(py, Some(step), Load::Attributes)? else { return Ok(()) };
        let dict = self.object(py, holder).cast_into::<PyDict>()?;
        let modules: Vec<_> =
            entries(&dict).filter(|(_, entry)| entry.is_instance_of::<PyModule>()).collect();
        modules.into_iter().try_for_each(|(name, _)| {
            self.offer(&name, Attribute { holder, way: Way::Name, key: Rc::new(name.clone().unbind()) })
        })
    }

    fn is_reflected(&self, value: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(match (self.reflection, value.cast::<PyModule>()) {
            (Reflection::Nothing, _) => false,
            (Reflection::Dataclasses, _) => is_dataclass(&value.get_type())?,
            (Reflection::Anything, Ok(module)) => is_own_module(&module.dict())?,
            (Reflection::Anything, Err(_)) => true,
        })
    }

    /// Notes that running code reads attributes by computed names, of objects that no chain names.
    pub fn widen_reflection(&mut self, py: Python<'_>, reflection: Reflection) -> PyResult<()> {
        if reflection > self.reflection {
            self.reflection = reflection;
            let mut opened: Vec<usize> = self.attributes.keys().copied().collect();
            opened.sort_unstable();
            for step in opened {
                if self.is_reflected(&self.object(py, step))? {
                    self.reflect_own(py, step)?;
                }
            }
        }
        Ok(())
    }

    fn reflect_own(&mut self, py: Python<'_>, step: usize) -> PyResult<()> {
        if self.is_first(step, Visit::Reflect) {
            for attribute in self.attributes.get(&step).cloned().unwrap_or_default() {
                self.read_attribute(py, &attribute, Rest::WHOLE)?;
            }
        }
        Ok(())
    }

    /// Guards every attribute of one object, those of its classes included.
    pub fn reflect(&mut self, py: Python<'_>, step: usize) -> PyResult<()> {
        let value = self.object(py, step);
        if let Ok(module) = value.cast::<PyModule>()
            && Origin::of_globals(&module.dict())? != Origin::User
        {
            return Ok(());
        }
        let class = value.cast::<PyType>().cloned().unwrap_or_else(|_| value.get_type());
        for owner in class.mro().iter().chain([value]) {
            if owner.cast::<PyType>().is_ok_and(is_native) {
                continue;
            }
            let Some(owner_step) = self.load(py, None, Load::Fixed(Held::weakly(&owner), None))? else {
                continue;
            };
            self.reflect_own(py, owner_step)?;
            if let Some(Ok(dict)) = attributes(&owner).map(Bound::cast_into::<PyDict>)
                && let Some(holder) = self.load(py, Some(owner_step), Load::Attributes)?
                && self.is_first(holder, Visit::Reflect)
            {
                self.require(
                    holder,
                    Test::Keys(entries(&dict).map(|(name, _)| name.unbind()).collect(), true),
                );
            }
        }
        Ok(())
    }
}

/// Whether a class attribute may be a decorated method, such as `__call__ = jit(...)`.
fn is_wrapped_method(entry: &Bound<'_, PyAny>) -> bool {
    let class = entry.get_type();
    entry.is_instance_of::<Jitted>()
        || ["functools.partial", "staticmethod", "classmethod"].iter().any(|name| derives_from(&class, name))
        || (!is_native(&class) && (entry.is_callable() || derives_from(&class, "partialmethod")))
}
