//! The results that `functools` caches hold, such as that of a cached `get_config()`.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFunction, PyType};

use super::contents::{entries, is_container};
use super::open::referents;
use super::origin::{Origin, is_own_module};
use super::step::{Test, attributes};
use super::walk::{Explorer, parts};
use crate::py::jit::function::Jitted;
use crate::py::jit::key::derives_from;
use crate::py::tree::Objects;

/// What a cache holds. Only the garbage collector can see in, and it shows the keys of a bounded cache too.
pub fn held_by<'py>(cache: &Bound<'py, PyAny>) -> PyResult<Objects<'py>> {
    let py = cache.py();
    let (own, mut all) = (attributes(cache), Vec::from_iter(referents(cache)?));
    all.retain(|held| !own.as_ref().is_some_and(|own| own.is(held)) && !held.is_instance_of::<PyType>());
    // The table comes after all the entries. In a bounded cache it leads only to them again.
    let table = all.iter().rposition(|held| held.is_exact_instance_of::<PyDict>()).map(|at| all.remove(at));
    let results = table.iter().filter_map(|table| table.cast::<PyDict>().ok()).flat_map(entries);
    let is_link = |held: &Bound<'_, PyAny>| derives_from(&held.get_type(), "functools._lru_list_elem");
    all.extend(results.map(|(_, result)| result).filter(|result| !is_link(result)));
    let function = cache.getattr_opt(intern!(py, "__wrapped__"))?;
    all.retain(|held| !function.as_ref().is_some_and(|function| function.is(held)));
    Ok(all)
}

impl Explorer {
    /// Guards what the caches hold, now that the trace has filled them.
    pub fn open_caches(&mut self, py: Python<'_>) -> PyResult<()> {
        while let Some(step) = self.caches.pop().filter(|_| !self.is_light) {
            let cache = self.object(py, step);
            let (held, function) = (held_by(&cache)?, cache.getattr_opt(intern!(py, "__wrapped__"))?);
            let function = function.and_then(|function| function.cast_into::<PyFunction>().ok());
            // What a package caches for itself is out of the user's reach, but for the objects that it hands out.
            let is_own = function.map_or(Ok(true), |function| is_own_module(&parts(&function).1))?;
            for result in &held {
                let class = result.get_type();
                let is_data = is_container(result) || super::View::of(result).is_some();
                if (is_own && is_data)
                    || ["types.SimpleNamespace", "Namespace"].iter().any(|name| derives_from(&class, name))
                    || result.is_instance_of::<Jitted>()
                    || Origin::of_class(&class)? == Origin::User
                {
                    self.root_weakly(result)?;
                }
            }
            if is_own {
                self.require(step, Test::Holds(held.into_iter().map(Bound::unbind).collect()));
            }
            self.settle(py)?;
        }
        Ok(())
    }
}
