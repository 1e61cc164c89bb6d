//! `coda_guard.check`, and what it answers.

use coda_policy::{Case, Verdict};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pythonize::pythonize;
use serde_json::Map;

use crate::convert::to_json;
use crate::policy::policies;

/// Judges the last assistant message of `messages`.
///
/// `policy` is a path, a dict, a `Policy` or a list of those; the strictest verdict wins. `task`
/// is what the user asked for, if the first user message is not. `vars` holds values that the application vouches for, and `approved` the ids of earlier calls that the
/// user approved. Input that cannot be judged raises `ValueError`.
#[pyfunction]
#[pyo3(signature = (policy, messages, tools=None, *, task=None, vars=None, approved=None))]
pub fn check(
    policy: &Bound<'_, PyAny>,
    messages: &Bound<'_, PyAny>,
    tools: Option<&Bound<'_, PyAny>>,
    task: Option<&Bound<'_, PyAny>>,
    vars: Option<&Bound<'_, PyAny>>,
    approved: Option<&Bound<'_, PyAny>>,
) -> PyResult<Decision> {
    let policies = policies(policy)?;
    let mut request = Map::new();
    for (key, value) in [
        ("messages", Some(messages)),
        ("tools", tools),
        ("task", task),
        ("vars", vars),
        ("approved", approved),
    ] {
        request.insert(
            key.into(),
            value.map(to_json).transpose()?.unwrap_or_default(),
        );
    }
    let decision = policy
        .py()
        .detach(|| Case::from_json(request.into())?.check(&policies));
    decision
        .map(Decision)
        .map_err(|error| PyValueError::new_err(error.to_string()))
}

/// The judgement of one reply. It is true only if the verdict is "allow".
#[pyclass(module = "coda_guard", frozen)]
pub struct Decision(pub coda_policy::Decision);

#[pymethods]
impl Decision {
    /// "allow", "ask" or "deny": the strictest among the calls and the answer.
    #[getter]
    fn verdict(&self) -> String {
        self.0.verdict.to_string()
    }

    /// One decision for each call, in order.
    #[getter]
    fn calls(&self) -> Vec<CallDecision> {
        self.0.calls.iter().cloned().map(CallDecision).collect()
    }

    /// Why the text of the reply is denied.
    #[getter]
    fn answer(&self) -> Option<Refusal> {
        self.0.answer.clone().map(Refusal)
    }

    /// The text to show in place of the reply's, if that has links that a client must not fetch.
    #[getter]
    fn inert(&self) -> Option<&str> {
        self.0.inert.as_deref()
    }

    /// The decision as `coda check --json` prints it.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &self.0)?)
    }

    fn __bool__(&self) -> bool {
        self.0.verdict == Verdict::Allow
    }

    fn __repr__(&self) -> String {
        let deciding = self
            .0
            .calls
            .iter()
            .filter(|call| call.verdict == self.0.verdict);
        let refusal = deciding
            .filter_map(|call| call.refusal.as_ref())
            .chain(&self.0.answer)
            .next();
        summary("Decision", self.0.verdict, refusal)
    }
}

/// The judgement of one call. It is true only if the verdict is "allow".
#[pyclass(module = "coda_guard", frozen)]
pub struct CallDecision(coda_policy::CallDecision);

#[pymethods]
impl CallDecision {
    /// The tool's name.
    #[getter]
    fn tool(&self) -> &str {
        &self.0.tool
    }

    /// "allow", "ask" or "deny".
    #[getter]
    fn verdict(&self) -> String {
        self.0.verdict.to_string()
    }

    /// The key of the policy that decided.
    #[getter]
    fn rule(&self) -> &str {
        &self.0.rule
    }

    /// Why it denies or asks.
    #[getter]
    fn refusal(&self) -> Option<Refusal> {
        self.0.refusal.clone().map(Refusal)
    }

    /// What permitted each value.
    #[getter]
    fn origins(&self) -> Vec<Origin> {
        let origins = self.0.origins.iter().cloned();
        origins
            .map(|origin| Origin {
                argument: origin.argument,
                source: origin.from,
                message: origin.message,
            })
            .collect()
    }

    fn __bool__(&self) -> bool {
        self.0.verdict == Verdict::Allow
    }

    fn __repr__(&self) -> String {
        summary(
            &format!("CallDecision {:?}", self.0.tool),
            self.0.verdict,
            self.0.refusal.as_ref(),
        )
    }
}

/// Where a permitted value came from.
#[pyclass(module = "coda_guard", frozen, get_all)]
pub struct Origin {
    /// The argument, as the policy names it.
    argument: String,
    /// "task", "vars.NAME", "source.NAME", "policy" or "free".
    source: String,
    /// The index of the message that held the value, or its bound.
    message: Option<usize>,
}

#[pymethods]
impl Origin {
    fn __repr__(&self) -> String {
        format!("<Origin {} from {}>", self.argument, self.source)
    }
}

/// Why something is denied, or needs approval.
#[pyclass(module = "coda_guard", frozen)]
pub struct Refusal(pub coda_policy::Refusal);

#[pymethods]
impl Refusal {
    /// The key of the policy that refused.
    #[getter]
    fn rule(&self) -> &str {
        &self.0.rule
    }

    /// A sentence that never quotes the refused value, so it is safe to show a model.
    #[getter]
    fn reason(&self) -> &str {
        &self.0.reason
    }

    /// The keys from the argument down to the value.
    #[getter]
    fn path(&self) -> Vec<String> {
        self.0.path.clone()
    }

    /// The line of policy that would allow an unlisted tool.
    #[getter]
    fn fix(&self) -> Option<&str> {
        self.0.fix.as_deref()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<Refusal {}>", self.0)
    }
}

fn summary(name: &str, verdict: Verdict, refusal: Option<&coda_policy::Refusal>) -> String {
    let why = refusal.map_or(String::new(), |refusal| format!(": {refusal}"));
    format!("<{name} {verdict}{why}>")
}
