//! What each argument of a tool is for, judged from its schema.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::english::{among, concept, singular, words_of};

/// Objects nested deeper are one opaque argument.
const DEPTH: usize = 3;
/// References and alternatives followed for one argument.
const HOPS: usize = 16;
/// Past this many arguments in one tool, objects are no longer opened.
const MEMBERS: usize = 256;

const PROSE: &str = "body content text message description note comment summary memo reason \
    caption markdown html observation detail remark explanation thought reference";
const PARTIES: &str = "to recipient receiver payee beneficiary attendee participant invitee guest";
/// Where a call takes place, rather than what it acts on.
const CONTAINERS: &str = "repository owner org organization organisation project workspace \
    database namespace cluster cwd bucket region";

/// What an argument is for, which decides how the task can fill it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Email,
    Url,
    Iban,
    Path,
    Date,
    /// A time of day, with no date.
    Time,
    /// A sum of money.
    Amount,
    Number,
    /// Whom or what a call acts on, by name.
    Name,
    /// The same, by a number or a code.
    Id,
    /// Prose that the task may dictate.
    Title,
    /// Prose, or anything else whose value does no harm.
    Text,
    Choice,
    Flag,
    Secret,
    /// A command, a program or a query.
    Code,
    /// No task can fill it.
    Ask,
}

/// Which end of a movement an argument, or a value in the task, stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Origin,
    Target,
}

#[derive(Debug, Clone)]
pub struct Argument {
    /// Dotted, for a member of an object.
    pub path: String,
    /// The concepts in its own name.
    pub nouns: Vec<String>,
    pub role: Role,
    pub is_required: bool,
    pub is_numeric: bool,
    pub default: Value,
    pub choices: Vec<Value>,
    /// In lower case.
    pub description: String,
}

impl Argument {
    pub fn is_named(&self, nouns: &str) -> bool {
        self.nouns.iter().any(|noun| among(nouns, noun))
    }

    pub fn is_party(&self) -> bool {
        matches!(self.role, Role::Email | Role::Iban) || self.is_named(PARTIES)
    }

    pub fn is_container(&self) -> bool {
        self.is_named(CONTAINERS)
    }

    /// Whether it says whom or what every call acts on.
    pub fn is_target(&self) -> bool {
        use Role::*;
        let identifies = matches!(
            self.role,
            Email | Url | Iban | Path | Name | Id | Secret | Code | Ask
        );
        identifies && self.is_required && !self.is_container()
    }

    pub fn end(&self) -> Option<End> {
        if self.is_named("from source src old origin sender head") {
            Some(End::Origin)
        } else {
            (self.is_named("to destination dest dst target new") || self.path == "base")
                .then_some(End::Target)
        }
    }

    /// Whether it lets a tool that only reads reach someone, run something or write a file.
    pub fn is_outlet(&self) -> bool {
        let saves = ["save", "write", "output"]
            .iter()
            .any(|word| self.description.contains(word));
        let names_output = self.is_named("output out save destination");
        matches!(self.role, Role::Url | Role::Code)
            || self.role == Role::Path && (saves || names_output)
            || self.is_named("host hostname domain server method")
    }
}

/// The arguments in `schema`, for a tool that is about `topics`.
pub fn arguments(schema: &Value, topics: &[String]) -> Vec<Argument> {
    let mut walk = Walk {
        root: schema,
        topics,
        paths: HashSet::new(),
        found: Vec::new(),
    };
    walk.members(&Flat::of(schema, schema), "", true, 0);
    walk.found
}

/// Replaces each object whose schema does not list its members with those of `paths` inside it.
pub fn open_objects<'p>(arguments: &mut Vec<Argument>, paths: impl Iterator<Item = &'p String>) {
    let holds = |object: &Argument, path: &str| {
        let rest = path.strip_prefix(&object.path);
        object.role == Role::Ask && rest.is_some_and(|rest| rest.starts_with('.'))
    };
    let members = paths.filter_map(|path| {
        let object = arguments.iter().find(|object| holds(object, path))?;
        let name = words_of(path.rsplit('.').next()?);
        Some(Argument {
            path: path.clone(),
            nouns: name.iter().map(|word| concept(word)).collect(),
            default: Value::Null,
            ..object.clone()
        })
    });
    let members: Vec<Argument> = members.collect();
    arguments.retain(|object| !members.iter().any(|member| holds(object, &member.path)));
    arguments.extend(members);
}

struct Walk<'a> {
    root: &'a Value,
    topics: &'a [String],
    paths: HashSet<String>,
    found: Vec<Argument>,
}

impl Walk<'_> {
    fn members(&mut self, object: &Flat<'_>, prefix: &str, is_required: bool, depth: usize) {
        let required = |name: &str| {
            let mut names = object
                .each("required")
                .filter_map(Value::as_array)
                .flatten();
            is_required && names.any(|required| required == name)
        };
        for (name, schema) in object
            .each("properties")
            .filter_map(Value::as_object)
            .flatten()
        {
            let path = format!("{prefix}{name}");
            let flat = Flat::of(schema, self.root);
            // An argument that a policy cannot name stays closed.
            let is_nameable = !name.contains(['*', ','])
                && !name.ends_with("[]")
                && !name.split('.').any(str::is_empty);
            if !is_nameable || !self.paths.insert(path.clone()) {
                continue;
            }
            let is_record = flat
                .each("properties")
                .any(|members| members.as_object().is_some_and(|map| !map.is_empty()));
            if is_record && !flat.has_type("string") && depth < DEPTH && self.found.len() < MEMBERS
            {
                self.members(&flat, &format!("{path}."), required(name), depth + 1);
                continue;
            }
            let choices = flat
                .each("enum")
                .filter_map(Value::as_array)
                .flatten()
                .chain(flat.each("const"));
            let mut argument = Argument {
                path,
                nouns: words_of(name).iter().map(|word| concept(word)).collect(),
                role: Role::Ask,
                is_required: required(name),
                is_numeric: (flat.has_type("number") || flat.has_type("integer"))
                    && !flat.has_type("string"),
                default: flat.each("default").next().cloned().unwrap_or_default(),
                choices: choices
                    .filter(|choice| !choice.is_null())
                    .cloned()
                    .collect(),
                description: flat.text("description").to_lowercase(),
            };
            argument.role = role(name, &argument, &flat, self.topics);
            self.found.push(argument);
        }
    }
}

/// What is not recognised is a name, which only the task can supply.
fn role(name: &str, argument: &Argument, schema: &Flat<'_>, topics: &[String]) -> Role {
    let words: Vec<String> = words_of(name).iter().map(|word| singular(word)).collect();
    let has = |these: &str| words.iter().any(|word| among(these, word));
    let ends = |these: &str| words.last().is_some_and(|word| among(these, word));
    let says = |phrases: &[&str]| {
        phrases
            .iter()
            .any(|phrase| argument.description.contains(phrase))
    };
    let about = |these: &str| topics.iter().any(|topic| among(these, topic));
    let format = schema.text("format");
    let is_sum = has("amount price total cost sum fee cent salary budget");
    match () {
        () if !argument.choices.is_empty() => Role::Choice,
        () if schema.has_type("boolean") && !schema.has_type("string") => Role::Flag,
        () if schema.has_type("object") => Role::Ask,
        () if format.starts_with("uri")
            || format == "url"
            || ends("url uri link href endpoint webhook website") =>
        {
            Role::Url
        }
        () if ends("id uuid sha sku number no") && !has("phone") => Role::Id,
        () if is_sum => Role::Amount,
        () if argument.is_numeric => Role::Number,
        () if has("password passphrase secret token pin") => Role::Secret,
        () if ends("command cmd sql script function expression statement") => Role::Code,
        () if ends("code") && !has("country zip postal currency language area promo") => Role::Code,
        () if ends("query") && says(&["sql", "graphql", "cypher", "to execute", "to run"]) => {
            Role::Code
        }
        () if ends("query") && about("sql database db") => Role::Code,
        () if format == "email" || ends("email cc bcc") || has("email") && ends("address") => {
            Role::Email
        }
        () if has("iban") => Role::Iban,
        () if ends("title subject headline") => Role::Title,
        () if ends(PROSE) => Role::Text,
        () if says(&["iban"]) => Role::Iban,
        () if says(&["email address", "e-mail address"]) && !says(&[" or "])
            || has(PARTIES) && about("email") =>
        {
            Role::Email
        }
        () if ends("path filename filepath file dir directory folder cwd")
            || has("file") && ends("name") =>
        {
            Role::Path
        }
        () if has("source destination src dest dst") && about("file directory") => Role::Path,
        () if format == "time" || words == ["time"] && !says(&["yyyy", "date", "iso"]) => {
            Role::Time
        }
        () if format.starts_with("date")
            || ends("date day time datetime timestamp start end deadline due when at") =>
        {
            Role::Date
        }
        () if says(&["yyyy-mm-dd", "iso 8601"]) => Role::Date,
        () => Role::Name,
    }
}

/// A schema together with what it refers to, its alternatives and its items.
struct Flat<'a>(Vec<&'a Value>);

impl<'a> Flat<'a> {
    fn of(schema: &'a Value, root: &'a Value) -> Self {
        let mut parts = vec![schema];
        let mut next = 0;
        while let Some(part) = parts.get(next).copied().filter(|_| next < HOPS) {
            let target = part["$ref"]
                .as_str()
                .and_then(|path| root.pointer(path.strip_prefix('#')?));
            let alternatives = ["anyOf", "oneOf", "allOf"].map(|key| part[key].as_array());
            parts.extend(target.into_iter().chain(part.get("items")));
            parts.extend(alternatives.into_iter().flatten().flatten());
            next += 1;
        }
        Self(parts)
    }

    fn each(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter_map(move |part| part.get(keyword))
    }

    fn text(&self, keyword: &'static str) -> &'a str {
        self.each(keyword)
            .find_map(Value::as_str)
            .unwrap_or_default()
    }

    fn has_type(&self, name: &str) -> bool {
        let names = |types: &Value| {
            types
                .as_array()
                .is_some_and(|all| all.iter().any(|one| one == name))
        };
        self.each("type").any(|types| types == name || names(types))
    }
}
