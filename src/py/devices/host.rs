//! Python as the runtime's host: the GIL, Ctrl-C and `sys.path`.

use std::path::PathBuf;

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::runtime::{self, Host};

fn release(work: &mut (dyn FnMut() + Send)) {
    // SAFETY: this may be called on any thread at any time.
    match unsafe { pyo3::ffi::PyGILState_Check() } {
        0 => work(),
        _ => Python::attach(|py| py.detach(work)),
    }
}

/// Python runs signal handlers only on its main thread, and elsewhere this does nothing.
fn interrupted() -> anyhow::Result<()> {
    // `check_signals` first runs any collection that is due. The handler would then run in a finalizer or in a
    // callback of the collector, as JAX has one, and Python drops the exceptions of those.
    let check = |py: Python<'_>| {
        // SAFETY: this thread is attached.
        let collects = unsafe { pyo3::ffi::PyGC_Disable() } != 0;
        let outcome = py.check_signals();
        if collects {
            // SAFETY: as above.
            unsafe { pyo3::ffi::PyGC_Enable() };
        }
        outcome
    };
    Ok(Python::try_attach(check).unwrap_or(Ok(()))?)
}

/// JAX turns every error into one of its own, so Ctrl-C is raised again when it returns to Python.
fn handed_over(error: &anyhow::Error) {
    let is_ctrl_c = |error: &PyErr| Python::try_attach(|py| error.is_instance_of::<PyKeyboardInterrupt>(py));
    if error.downcast_ref().and_then(is_ctrl_c) == Some(true) {
        // SAFETY: this may be called on any thread at any time.
        unsafe { pyo3::ffi::PyErr_SetInterrupt() };
    }
}

fn packages() -> Vec<PathBuf> {
    let list = |py: Python<'_>| -> PyResult<Vec<PathBuf>> {
        let entries = py.import("sys")?.getattr("path")?.try_iter()?;
        Ok(entries.filter_map(|entry| entry.ok()?.extract().ok()).collect())
    };
    Python::try_attach(list).and_then(Result::ok).unwrap_or_default()
}

pub fn install() {
    runtime::install(Host { release, interrupted, packages });
    tenzr_plugin::install(tenzr_plugin::Host { interrupted, callback: super::jax::callback, handed_over });
}
