//! From Python objects to JSON.

use coda_policy::json;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};
use serde::de::DeserializeOwned;
use serde_json::{Map, Number, Value};

/// What a JSON parser would accept. The limit also stops a list that holds itself.
const DEPTH: usize = 128;

/// `object` as JSON. A pydantic model, such as a message from OpenAI's client, gives its fields.
pub fn to_json(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    convert(object, DEPTH)
}

/// `object` as a `T`. An error names the argument.
pub fn from_python<T: DeserializeOwned>(object: &Bound<'_, PyAny>, name: &str) -> PyResult<T> {
    serde_json::from_value(to_json(object)?).map_err(|error| bad_input(format!("{name}: {error}")))
}

/// A `ValueError`.
pub fn bad_input(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// An error and each of its causes in turn.
pub fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let messages: Vec<_> = chain.map(ToString::to_string).collect();
    messages.join(": ")
}

fn convert(object: &Bound<'_, PyAny>, levels: usize) -> PyResult<Value> {
    let Some(levels) = levels.checked_sub(1) else {
        return Err(PyValueError::new_err(format!(
            "the input nests more than {DEPTH} levels"
        )));
    };
    let field = |key: Bound<'_, PyAny>, value: Bound<'_, PyAny>| match key.cast::<PyString>() {
        Ok(key) if json::is_reserved(key.to_str()?) => {
            Err(bad_input(format!("the key {key} is reserved")))
        }
        Ok(key) => Ok((key.to_str()?.to_owned(), convert(&value, levels)?)),
        Err(_) => Err(PyTypeError::new_err(format!(
            "a key must be a string, not {}",
            key.get_type().name()?
        ))),
    };
    if let Ok(text) = object.cast::<PyString>() {
        Ok(text.to_str()?.into())
    } else if let Ok(fields) = object.cast::<PyDict>() {
        fields
            .iter()
            .map(|(key, value)| field(key, value))
            .collect::<PyResult<Map<_, _>>>()
            .map(Value::Object)
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        object
            .try_iter()?
            .map(|item| convert(&item?, levels))
            .collect()
    } else if object.is_none() {
        Ok(Value::Null)
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Ok(flag.is_true().into())
    } else if object.is_instance_of::<PyInt>() {
        if let Ok(small) = object.extract::<i64>() {
            return Ok(small.into());
        }
        // Not the object's own `repr`, which a subclass may have changed.
        let digits = (object.py().get_type::<PyInt>()).call_method1("__repr__", (object,))?;
        json::parse(digits.cast::<PyString>()?.to_str()?).map_err(bad_input)
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Number::from_f64(number.value())
            .map(Value::Number)
            .ok_or_else(|| PyValueError::new_err("nan and inf are not JSON"))
    } else if let Ok(mapping) = object.cast::<PyMapping>() {
        let fields = PyDict::new(object.py());
        fields.update(mapping)?;
        convert(&fields, levels)
    } else if let Some(dump) = object.getattr_opt("model_dump")? {
        let options = PyDict::new(object.py());
        options.set_item("mode", "json")?;
        options.set_item("by_alias", true)?;
        convert(&dump.call((), Some(&options))?, levels)
    } else {
        Err(PyTypeError::new_err(format!(
            "{} is not JSON",
            object.get_type().name()?
        )))
    }
}
