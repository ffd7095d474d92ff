//! The jitted function: signatures, guards and dispatch.

mod cache;
mod call;
mod dispatch;
pub(super) mod effects;
mod explain;
mod function;
mod guards;
mod inputs;
mod key;
mod mutation;
mod numbers;
mod repeat;
mod retrace;
mod trace;
mod types;

pub use key::{describe, same_value};
pub use numbers::Number;
use pyo3::prelude::*;
pub use repeat::trace_body;
pub use trace::Outline;
pub use types::{ShapeDtypeStruct, argument};

/// Makes jitted functions run op by op on this thread, or no longer, and returns whether they did.
#[pyfunction]
fn set_jit_disabled(disabled: bool) -> bool {
    dispatch::DISABLED.replace(disabled)
}

/// Whether `disable_jit` is in force on this thread.
#[pyfunction]
fn is_jit_disabled() -> bool {
    dispatch::DISABLED.get()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    numbers::register(module)?;
    module.add_function(wrap_pyfunction!(guards::decode_bytecode, module)?)?;
    module.add_function(wrap_pyfunction!(guards::tests_for_true, module)?)?;
    module.add_class::<function::Jitted>()?;
    module.add_class::<function::BoundJitted>()?;
    module.add_class::<cache::CacheInfo>()?;
    module.add_class::<ShapeDtypeStruct>()?;
    module.add_class::<types::StaticType>()?;
    module.add_function(wrap_pyfunction!(types::type_of, module)?)?;
    module.add_function(wrap_pyfunction!(types::typeof_register, module)?)?;
    module.add_function(wrap_pyfunction!(function::trace_once, module)?)?;
    module.add_function(wrap_pyfunction!(effects::record_check, module)?)?;
    module.add_function(wrap_pyfunction!(effects::record_callback, module)?)?;
    module.add_function(wrap_pyfunction!(effects::watch_nans, module)?)?;
    module.add_function(wrap_pyfunction!(set_jit_disabled, module)?)?;
    module.add_function(wrap_pyfunction!(is_jit_disabled, module)?)
}
