//! Random generators and iterators, whose state no guard can see. A trace that moves one is found out at its end.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

use super::step::pickled;
use super::walk::Explorer;
use super::watch::Changed;
use crate::py::jit::key::derives_from;

/// The state of a random generator, as bytes. A generator without one gives nothing.
pub fn generator_state<'py>(generator: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    if derives_from(&generator.get_type(), "torch._C.Generator") {
        // Its pickle holds an address.
        return generator
            .call_method0("get_state")
            .ok()?
            .call_method0("numpy")
            .ok()?
            .call_method0("tobytes")
            .ok();
    }
    pickled(generator).ok()
}

/// Whether code that has this value can call PyTorch: it is the package, or a function or tensor of it.
pub fn is_from_torch(value: &Bound<'_, PyAny>) -> bool {
    if let Ok(module) = value.cast::<PyModule>() {
        return module.name().is_ok_and(|name| name == "torch");
    }
    if value.is_instance_of::<PyCFunction>() {
        let module = value.getattr(intern!(value.py(), "__module__"));
        return module
            .is_ok_and(|module| module.extract::<&str>().is_ok_and(|name| name.starts_with("torch")));
    }
    derives_from(&value.get_type(), "torch._C.TensorBase")
}

/// A text that changes whenever the iterator is advanced, if it has one.
pub fn iterator_state(iterator: &Bound<'_, PyAny>) -> Option<String> {
    if derives_from(&iterator.get_type(), "itertools.count") {
        return Some(iterator.to_string());
    }
    Some(iterator.call_method0(intern!(iterator.py(), "__length_hint__")).ok()?.to_string())
}

impl Explorer {
    /// Looks whether a random generator has been drawn from.
    pub fn note_draws(&mut self, py: Python<'_>) {
        let has_moved = |(step, state): &&(usize, Py<PyAny>)| {
            generator_state(&self.object(py, *step)).is_some_and(|now| now.ne(state).unwrap_or(false))
        };
        self.drawn = self.drawn.or_else(|| self.generators.iter().find(has_moved).map(|(step, _)| *step));
    }

    /// The step of an iterator that has been advanced. With `or_unknown`, also of one that does not tell.
    pub fn advanced(&self, py: Python<'_>, or_unknown: bool) -> Option<(usize, Changed)> {
        let has_moved = |(step, state): &&(usize, Option<String>)| {
            let iterator = self.object(py, *step);
            match iterator.getattr(intern!(py, "gi_code")) {
                Ok(code) => self.has_run(&code),
                Err(_) if state.is_none() => or_unknown,
                Err(_) => iterator_state(&iterator) != *state,
            }
        };
        self.iterators.iter().find(has_moved).map(|(step, _)| (*step, Changed::Iterator))
    }
}
