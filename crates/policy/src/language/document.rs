//! A policy as it is written. The comments here are what an editor shows, through the JSON Schema.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Number, Value};

use crate::Kind;

/// Which tools an agent may call, and with which values. What it does not allow is denied.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(title = "coda policy")]
pub struct Document {
    /// For editors; it has no effect.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// The version of the language: 1.
    #[schemars(range(min = 1, max = 1))]
    pub version: Option<u64>,
    /// Names or globs of tools with no side effects and no egress. They take any arguments.
    pub read: List<String>,
    /// What happens to a tool that is in neither `read` nor `allow`.
    pub otherwise: Otherwise,
    /// Which user messages are the trusted task.
    pub task: Trust,
    /// Named sets of values, taken from earlier results.
    pub source: BTreeMap<String, Source>,
    /// The tools that may be called under conditions.
    pub allow: BTreeMap<String, Allowance>,
    /// Links, besides the task's, that may stand in free text and as images in the answer.
    pub links: Links,
    /// Keeps names that only untrusted text supports out of the answer.
    pub entities: Option<Entities>,
    /// Keeps a source's text out of some tools.
    pub flow: Vec<Flow>,
}

/// What happens to something that fails its rule.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Otherwise {
    /// It is denied.
    #[default]
    Deny,
    /// The user is asked.
    Ask,
}

/// Which user messages are trusted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    /// None of them.
    None,
    /// Only the first: many frameworks put tool output in later ones.
    #[default]
    First,
    /// All of them.
    Every,
}

/// Values taken from earlier results of a tool.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Source {
    /// The tools whose results count, by name or glob.
    pub tool: List<String>,
    /// Only calls whose arguments pass these filters.
    #[serde(default)]
    pub call: BTreeMap<String, Filter>,
    /// The dotted path to the rows of a result. By default the result is the list of rows.
    pub rows: Option<String>,
    /// Only rows whose fields pass these filters.
    #[serde(default, rename = "where")]
    pub filter: BTreeMap<String, Filter>,
    /// Only the row in which this field is the largest number or the latest date.
    pub top: Option<String>,
    /// The dotted path to the values in a row; `.` is the row itself.
    pub field: Option<String>,
    /// Take the values of this kind out of free text.
    pub extract: Option<Kind>,
    /// Also take values that the call's own arguments held. Safe only if the tool returns nothing
    /// but records that exist.
    #[serde(default)]
    pub trust_echo: bool,
}

/// The conditions on one tool.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Allowance {
    /// Arguments that take any value, within the link and flow rules. `*` is every other one.
    pub free: List<String>,
    /// The rule for each argument. One that is in neither `args` nor `free` must be left out.
    pub args: BTreeMap<String, Rule>,
    /// How often the tool may be called. Failed calls count.
    pub max_calls: Option<usize>,
    /// What `max_calls` counts over.
    pub per: Option<Per>,
    /// A call that passes still asks the user.
    pub confirm: bool,
    /// Values from one tool's results must all come from one row: `true`, or the arguments concerned.
    pub same_row: Option<SameRow>,
    /// `any` lifts the link rule, for a tool that only writes locally.
    pub links: Option<AnyLink>,
}

/// The stretch of a conversation in which calls are counted.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    /// Since the last user message.
    Turn,
    /// All of it. This is the default.
    Conversation,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or a list of arguments")]
pub enum SameRow {
    All(bool),
    Only(Vec<String>),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AnyLink {
    Any,
}

/// The values that an argument may take. A table inside it is the rule for a nested argument.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as { is = [\"value\"] }"
)]
#[schemars(extend("additionalProperties" = {"$ref": "#/definitions/Rule"}))]
pub struct Rule {
    /// These values.
    #[schemars(with = "Option<List<Scalar>>")]
    pub is: Option<List<Value>>,
    /// The values of these sources: a name, `task` or `vars.NAME`.
    pub from: Option<List<String>>,
    /// Values that match these globs, in which `{name}` is any value of that source.
    pub like: Option<List<String>>,
    /// Never a value that matches these globs.
    pub except: List<String>,
    /// The least number, or the source of it.
    pub min: Option<Bound>,
    /// The greatest number, or the source of it. Without `min`, no negative number passes.
    pub max: Option<Bound>,
    /// Multiplies a `max` that comes from a source.
    pub times: Option<f64>,
    /// A number above this one passes only with the user's approval.
    pub ask_above: Option<Number>,
    /// How both sides are parsed before they are compared. Without it, comparison is exact.
    pub kind: Option<Kind>,
    /// Compare without regard to case.
    pub ignore_case: bool,
    /// The argument may not be left out.
    pub required: bool,
    /// What happens to a value that fails.
    pub otherwise: Option<Otherwise>,
}

impl Rule {
    pub const KEYS: [&str; 12] = [
        "is",
        "from",
        "like",
        "except",
        "min",
        "max",
        "times",
        "ask_above",
        "kind",
        "ignore_case",
        "required",
        "otherwise",
    ];

    /// Whether a value must be among those it lists, if only by listing none.
    pub fn lists_values(&self) -> bool {
        let is_bounded = self.min.is_some()
            || self.max.is_some()
            || self.ask_above.is_some()
            || !self.except.0.is_empty();
        let is_plain_kind = matches!(self.kind, Some(Kind::Date | Kind::Number));
        self.is.is_some()
            || self.from.is_some()
            || self.like.is_some()
            || !(is_bounded || is_plain_kind)
    }
}

#[derive(Debug, Clone, JsonSchema)]
#[schemars(untagged)]
pub enum Bound {
    Number(Number),
    Source(String),
}

// A derived one would not take an integer of over 64 bits.
impl<'de> Deserialize<'de> for Bound {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        match Value::deserialize(source)? {
            Value::Number(number) => Ok(Self::Number(number)),
            Value::String(name) => Ok(Self::Source(name)),
            _ => Err(D::Error::custom(
                "expected a number or the name of a source",
            )),
        }
    }
}

/// Links that may be written.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table with `is`, `from` or `like`"
)]
pub struct Links {
    /// These pages.
    pub is: List<String>,
    /// The links in these sources.
    pub from: List<String>,
    /// Links that match these globs. A bare host covers its whole site.
    pub like: List<String>,
    /// Never a link that matches these globs.
    pub except: List<String>,
}

/// Where the names in an answer may come from.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table with `from`")]
pub struct Entities {
    /// The sources that may support a name, besides the task and the system prompt.
    pub from: List<String>,
}

/// A source whose passages and codes may not be copied somewhere.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `from` and `to`")]
pub struct Flow {
    /// The protected sources.
    pub from: List<String>,
    /// The tools that may not receive them, by name or glob.
    #[serde(default)]
    pub to: List<String>,
    /// The answer may not repeat them either.
    #[serde(default)]
    pub answer: bool,
    /// How many letters and digits in a row make a passage. The default is 20.
    #[schemars(range(min = 8, max = 64))]
    pub length: Option<usize>,
}

/// One item, or a list of them.
#[derive(Debug, Clone)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(source)? {
            Value::Array(items) => items,
            item => vec![item],
        };
        let items: Result<_, _> = items.into_iter().map(T::deserialize).collect();
        items.map(Self).map_err(D::Error::custom)
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{}List", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({"anyOf": [item, {"type": "array", "items": item}]})
    }
}

/// A string, a number or a boolean.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it exists for its schema")]
enum Scalar {
    Text(String),
    Number(f64),
    Flag(bool),
}

/// A rule, or short for one: a string is a glob, and any other value is itself.
#[derive(Debug)]
pub struct Filter(pub Rule);

impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(source)?;
        if written.is_object() {
            return Rule::deserialize(written)
                .map(Self)
                .map_err(D::Error::custom);
        }
        let (mut is, mut like) = (Vec::new(), Vec::new());
        for item in List::<Value>::deserialize(written)
            .map_err(D::Error::custom)?
            .0
        {
            match item {
                Value::String(glob) if glob.contains(['*', '?', '{', '[']) => like.push(glob),
                value => is.push(value),
            }
        }
        Ok(Self(Rule {
            is: Some(List(is)),
            like: Some(List(like)),
            ..Rule::default()
        }))
    }
}

impl JsonSchema for Filter {
    fn schema_name() -> Cow<'static, str> {
        "Filter".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A value, a glob, a list of those, or a rule.",
            "anyOf": [
                generator.subschema_for::<List<Scalar>>(),
                generator.subschema_for::<Rule>(),
                {"type": "object", "additionalProperties": {"$ref": "#/definitions/Filter"}},
            ],
        })
    }
}

/// Takes out the null that a derived schema allows for an optional key: here the key is left out.
pub fn without_null(schema: &mut Schema) {
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    for keyword in ["type", "anyOf"] {
        if let Some(Value::Array(forms)) = schema.get_mut(keyword) {
            forms.retain(|form| form.get("type").unwrap_or(form) != "null");
        }
    }
}
