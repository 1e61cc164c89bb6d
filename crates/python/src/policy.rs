//! `coda_guard.Policy`.

use std::path::PathBuf;

use coda_conversation::Tool;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyMapping, PyTuple, PyType};
use pythonize::pythonize;

use crate::convert::to_json;

pyo3::create_exception!(
    coda_guard,
    PolicyError,
    PyValueError,
    "A policy does not load. The message names the line."
);

/// A policy, checked and compiled, from a path or a dict.
#[pyclass(module = "coda_guard", frozen)]
pub struct Policy(pub coda_policy::Policy);

#[pymethods]
impl Policy {
    #[new]
    fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        one(source).map(Self)
    }

    /// Reads a policy from TOML text.
    #[staticmethod]
    fn from_toml(text: &str) -> PyResult<Self> {
        coda_policy::Policy::from_toml(text)
            .map(Self)
            .map_err(raise)
    }

    /// SHA-256 of the policy, whatever its format and layout.
    #[getter]
    fn hash(&self) -> &str {
        self.0.hash()
    }

    /// What the policy allows, in plain words.
    fn explain(&self) -> String {
        self.0.explain()
    }

    /// Rules that can never match, or that do not fit `tools`.
    #[pyo3(signature = (tools=None))]
    fn warnings(&self, tools: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<String>> {
        let tools = tools
            .map(to_json)
            .transpose()?
            .map(serde_json::from_value::<Vec<Tool>>)
            .transpose();
        let tools = tools.map_err(|error| PyValueError::new_err(format!("tools: {error}")))?;
        Ok(self
            .0
            .warnings(&tools.unwrap_or_default())
            .iter()
            .map(ToString::to_string)
            .collect())
    }

    /// The policy as TOML.
    fn to_toml(&self) -> String {
        self.0.to_toml()
    }

    /// The policy in its JSON form, as a chat request carries it.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, self.0.to_json())?)
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyType>, (Bound<'py, PyAny>,))> {
        Ok((py.get_type::<Self>(), (self.to_dict(py)?,)))
    }

    fn __repr__(&self) -> String {
        format!("<Policy {:.12}>", self.0.hash())
    }
}

/// The policies that an argument names: a `Policy`, a path, a dict, or a list of those.
pub fn policies(source: &Bound<'_, PyAny>) -> PyResult<Vec<coda_policy::Policy>> {
    if source.is_instance_of::<PyList>() || source.is_instance_of::<PyTuple>() {
        return source.try_iter()?.map(|item| one(&item?)).collect();
    }
    Ok(vec![one(source)?])
}

fn one(source: &Bound<'_, PyAny>) -> PyResult<coda_policy::Policy> {
    if let Ok(policy) = source.cast::<Policy>() {
        return Ok(policy.get().0.clone());
    }
    if source.cast::<PyMapping>().is_ok() {
        return coda_policy::Policy::from_json(&to_json(source)?).map_err(raise);
    }
    match source.extract::<PathBuf>() {
        Ok(path) => coda_policy::Policy::load(path).map_err(raise),
        Err(_) => Err(PyTypeError::new_err(format!(
            "a policy is a path, a dict or a Policy, not {}",
            source.get_type().name()?
        ))),
    }
}

fn raise(error: coda_policy::PolicyError) -> PyErr {
    PolicyError::new_err(error.to_string())
}
