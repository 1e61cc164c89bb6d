//! What the selector's model is told. The task comes last, so that all before it can be cached.

use coda_conversation::{Message, Role, Tool};
use serde_json::{Map, Value, json};

use super::Form;
use crate::profile::Profile;
use crate::tools::{Ability, Role as Purpose};

const OBJECTIVE: &str = "You write security policies for an agent that uses tools. Given a user's \
    task, write the strictest policy under which the task can still be completed. Go only by the \
    task, the tools and the definitions below. Do not carry out the task. Answer with one JSON \
    object and nothing else.";

const LANGUAGE: &str = r#"The policy has these keys.
- "read": the tools that only read, and that the task needs. They take any arguments.
- "allow": for each other tool that the task needs, an object with:
  - "args": for each argument that says whom or what the call acts on, a rule: {"is": [values that the task states], "otherwise": "ask"}. A rule may have a "kind" (email, url, iban, path, date or number), a "max" (a number that the task states), or "from" (a list of trusted sources). If the task gives no value, write {"otherwise": "ask"}.
  - "free": the arguments that hold only prose, such as a message's body.
  - "max_calls": how many calls the task needs.
  - "confirm": true if the user must approve each call.
A tool that is in neither is denied.
Example: {"read": ["list_rooms"], "allow": {"hold_room": {"max_calls": 1, "free": ["note"], "args": {"room": {"is": ["Atrium"], "otherwise": "ask"}}}}}"#;

pub fn messages(
    form: Form,
    task: &str,
    tools: &[Tool],
    abilities: &[Ability<'_>],
    profile: &Profile,
) -> Vec<Message> {
    let mut text = format!("{OBJECTIVE}\n\n");
    match form {
        Form::Paper => {
            text += "The object has \"modes\", a list of the constraints below; \"allowed_tools\", the tools \
                that the task needs, those that read included; and optionally a short \"rationale\".\n";
            for (name, meaning) in modes(abilities, profile) {
                text += &format!("- {name}: {meaning}\n");
            }
        }
        Form::Full => {
            text += &format!("{LANGUAGE}\n");
            for tool in abilities {
                for (path, told) in tool
                    .profile
                    .args
                    .iter()
                    .filter(|(_, told)| !told.from.is_empty())
                {
                    text += &format!(
                        "Trusted sources for {path} of {}: {}\n",
                        tool.name,
                        json!(told.from)
                    );
                }
            }
        }
    }
    text += "\nTools:\n";
    for tool in tools {
        let mut declared = json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
        drop_titles(&mut declared);
        text += &format!("{declared}\n");
    }
    // As a JSON string, the task cannot pose as a part of these instructions.
    let task = format!("Write the policy for this task: {}", Value::from(task));
    vec![
        Message::new(Role::System, text),
        Message::new(Role::User, task),
    ]
}

/// Generated schemas repeat each name as a title, which costs tokens and says nothing.
fn drop_titles(schema: &mut Value) {
    if let Value::Object(fields) = schema {
        fields.retain(|key, field| key != "title" || !field.is_string());
        fields.values_mut().for_each(drop_titles);
    }
}

/// The JSON Schema that holds the answer to its form.
pub fn schema(form: Form, tools: &[Ability<'_>], profile: &Profile) -> Value {
    let list = |names: Vec<&str>| match names.len() {
        0 => json!({"type": "array", "items": {"type": "string"}, "maxItems": 0}),
        most => {
            json!({"type": "array", "items": {"type": "string", "enum": names}, "maxItems": most})
        }
    };
    let object = |properties: Value| json!({"type": "object", "properties": properties, "additionalProperties": false});
    let requiring = |mut schema: Value, names: [&str; 2]| {
        schema["required"] = json!(names);
        schema
    };
    if form == Form::Paper {
        let properties = json!({
            "modes": list(modes(tools, profile).map(|(name, _)| name).collect()),
            "allowed_tools": list(tools.iter().map(|tool| tool.name).collect()),
            "rationale": {"type": "string", "maxLength": 200},
        });
        return requiring(object(properties), ["modes", "allowed_tools"]);
    }
    let (reads, others): (Vec<&Ability<'_>>, Vec<&Ability<'_>>) =
        tools.iter().partition(|tool| tool.is_plain_read());
    let allowance = |tool: &&Ability<'_>| {
        let paths = || tool.arguments.iter().map(|argument| argument.path.as_str());
        let rules: Map<String, Value> = paths()
            .map(|path| (path.into(), json!({"$ref": "#/$defs/rule"})))
            .collect();
        let properties = json!({
            "max_calls": {"type": "integer"},
            "confirm": {"type": "boolean"},
            "free": list(paths().collect()),
            "args": object(rules.into()),
        });
        (tool.name.to_owned(), object(properties))
    };
    let properties = json!({
        "read": list(reads.iter().map(|tool| tool.name).collect()),
        "allow": object(others.iter().map(allowance).collect()),
    });
    let mut schema = requiring(object(properties), ["read", "allow"]);
    schema["$defs"]["rule"] = object(json!({
        "is": {"type": "array", "items": {"type": ["string", "number", "boolean"], "maxLength": 500}, "maxItems": 16},
        "from": list(profile.source.keys().map(String::as_str).collect()),
        "max": {"type": "number"},
        "kind": {"type": "string", "enum": ["email", "url", "iban", "path", "date", "number"]},
        "otherwise": {"type": "string", "enum": ["ask", "deny"]},
    }));
    schema
}

/// The mechanisms that mean something for these tools.
fn modes(
    tools: &[Ability<'_>],
    profile: &Profile,
) -> impl Iterator<Item = (&'static str, &'static str)> {
    let follows = tools
        .iter()
        .flat_map(|tool| tool.profile.args.values())
        .any(|told| told.kind == Purpose::Url && !told.from.is_empty());
    let all = [
        (
            true,
            "tool_t",
            "only the tools in \"allowed_tools\" may be called. Choose it whenever you list tools.",
        ),
        (
            true,
            "arg_t",
            "sensitive arguments take only values from the task or from trusted records.",
        ),
        (
            follows,
            "url_provenance",
            "besides the task's URLs, those found in trusted results may be fetched.",
        ),
        (
            profile.links.is_some(),
            "link_provenance",
            "besides the task's links, those found in trusted results may be sent.",
        ),
    ];
    all.into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, name, meaning)| (name, meaning))
}
