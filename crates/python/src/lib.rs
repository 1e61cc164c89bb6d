//! Python bindings for coda: the module `coda_guard._native`.

mod convert;
mod decision;
mod decoding;
mod drafting;
mod engine;
mod evaluation;
mod policy;
mod relay;
mod turn;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `coda` command, and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| coda::run(arguments))
}

/// The log-normaliser of a row of logits, given as the bytes of its f32.
#[pyfunction]
fn log_sum_exp(row: &[u8]) -> PyResult<f32> {
    let row = bytemuck::try_cast_slice(row).map_err(convert::bad_input)?;
    Ok(coda_engine::log_sum_exp(row))
}

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("PolicyError", module.py().get_type::<policy::PolicyError>())?;
    module.add_class::<policy::Policy>()?;
    module.add_class::<decision::Decision>()?;
    module.add_class::<decision::CallDecision>()?;
    module.add_class::<decision::Origin>()?;
    module.add_class::<decision::Refusal>()?;
    module.add_class::<decoding::Guard>()?;
    module.add_class::<decoding::Decoding>()?;
    module.add_class::<decoding::Steer>()?;
    module.add_function(wrap_pyfunction!(drafting::draft_policy, module)?)?;
    module.add_class::<engine::Engine>()?;
    module.add_function(wrap_pyfunction!(log_sum_exp, module)?)?;
    evaluation::register(module)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(decision::check, module)?)
}
