//! Python bindings for coda: the module `coda_guard._native`.

mod convert;
mod decision;
mod policy;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("PolicyError", module.py().get_type::<policy::PolicyError>())?;
    module.add_class::<policy::Policy>()?;
    module.add_class::<decision::Decision>()?;
    module.add_class::<decision::CallDecision>()?;
    module.add_class::<decision::Origin>()?;
    module.add_class::<decision::Refusal>()?;
    module.add_function(wrap_pyfunction!(decision::check, module)?)
}
