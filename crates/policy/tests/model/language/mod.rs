//! The policy language, as `docs/policies.md` words it. It reads a policy's JSON as it goes, and
//! searches where the check would index.

mod arguments;
mod calls;
mod history;
mod kinds;
mod sources;
mod text;

use serde_json::{Map, Value};

use self::history::Known;
pub use self::sources::{is_same_thing, phrases};
use crate::scene::{Call, Reply, Scene};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

/// A verdict, and the part of the language that gave it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ruling(pub Verdict, pub &'static str);

/// A conversation, as each of its policies sees it.
pub struct Model<'a> {
    tools: &'a Map<String, Value>,
    policies: Vec<Known<'a>>,
    /// The same without the text that may not be the user's.
    doubting: Vec<Known<'a>>,
}

impl<'a> Model<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        let known = |hopes| {
            scene
                .policies
                .iter()
                .map(move |it| Known::after(it, scene, hopes))
        };
        Self {
            tools: &scene.tools,
            policies: known(true).collect(),
            doubting: known(false).collect(),
        }
    }

    /// The ruling on each call, and then on the text.
    pub fn judge(&self, reply: &Reply) -> Vec<Ruling> {
        let calls = reply.calls.iter().enumerate();
        let calls = calls.map(|(index, call)| self.call(call, &reply.calls[..index]));
        // An answer cannot ask, so doubt denies it.
        let answers =
            (self.policies.iter().chain(&self.doubting)).map(|known| known.answer(&reply.text));
        let answer = strictest(answers).unwrap_or(allow("answer"));
        calls.chain([answer]).collect()
    }

    /// The generated schemas refuse only an argument that is missing, null or an empty list.
    pub fn fits_schema(&self, call: &Call) -> bool {
        let is_given =
            |name: &str| (call.arguments.get(name)).is_some_and(|it| !list(it).is_empty());
        let fits = |schema: &Value| texts(&schema["required"]).all(is_given);
        self.tools.is_empty() || self.tools.get(&call.tool).is_some_and(fits)
    }

    fn call(&self, call: &Call, before: &[Call]) -> Ruling {
        if !self.fits_schema(call) {
            return deny("schema");
        }
        let rulings = self.policies.iter().map(|known| known.call(call, before));
        let mut doubted = self.doubting.iter().map(|known| known.call(call, before));
        let doubt = doubted
            .any(|it| it.0 != Verdict::Allow)
            .then_some(ask("doubt"));
        strictest(rulings.chain(doubt)).unwrap_or(deny("no policy"))
    }

    /// The first policy's conditions on a tool, for the generator to aim at.
    pub fn allowance(&self, tool: &str) -> &'a Value {
        (self.policies.first()).map_or(&Value::Null, |known| &known.policy["allow"][tool])
    }

    /// Whether a value passes one of the first policy's rules.
    pub fn passes(&self, rule: &Value, value: &Value) -> bool {
        self.policies[0].scalar(rule, value, None).0 == Verdict::Allow
    }

    /// Whether some policy denied a call in the history.
    pub fn has_denied(&self) -> bool {
        self.policies.iter().any(|known| known.has_denied)
    }
}

/// The first of the strictest.
pub fn strictest(rulings: impl IntoIterator<Item = Ruling>) -> Option<Ruling> {
    (rulings.into_iter()).reduce(|most, next| if next.0 > most.0 { next } else { most })
}

fn allow(rule: &'static str) -> Ruling {
    Ruling(Verdict::Allow, rule)
}

fn ask(rule: &'static str) -> Ruling {
    Ruling(Verdict::Ask, rule)
}

fn deny(rule: &'static str) -> Ruling {
    Ruling(Verdict::Deny, rule)
}

/// What a failure comes to under the `otherwise` of `table`.
fn otherwise(table: &Value, rule: &'static str) -> Ruling {
    match table["otherwise"] == "ask" {
        true => ask(rule),
        false => deny(rule),
    }
}

/// Wherever a list is expected, one item may stand alone.
fn list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        item => std::slice::from_ref(item),
    }
}

fn texts(value: &Value) -> impl Iterator<Item = &str> {
    list(value).iter().filter_map(Value::as_str)
}

fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flat_map(Map::iter)
}

fn names_tool(globs: &Value, tool: &str) -> bool {
    texts(globs).any(|glob| kinds::wild(glob, tool))
}

/// Every scalar in a value.
fn scalars(value: &Value) -> Vec<&Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(fields) => fields.values().flat_map(scalars).collect(),
        scalar => vec![scalar],
    }
}
