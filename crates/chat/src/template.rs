//! A checkpoint's chat template, run as transformers runs it.

use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};
use serde_json::{Value, json};

use crate::ChatError;
use crate::jinja::{from_jinja, to_jinja};

const NAME: &str = "chat_template";
const PROBE: &str = "Does this text show";

pub(crate) struct Template {
    environment: Environment<'static>,
    /// It shows a message's text only as a list of parts, as those of vision models do.
    needs_parts: bool,
}

impl Template {
    pub fn new<'a>(
        source: &str,
        named_tokens: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, ChatError> {
        let mut environment = Environment::new();
        let mut syntax = SyntaxConfig::builder();
        let syntax = syntax.trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(ChatError::Template)?);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", tojson);
        environment.add_test("sequence", is_sequence);
        environment.add_test("iterable", is_sequence);
        environment.add_function("strftime_now", strftime_now);
        environment.add_function("raise_exception", raise_exception);
        for (name, text) in named_tokens {
            environment.add_global(name.to_owned(), text.to_owned());
        }
        environment
            .add_template_owned(NAME, portable(source))
            .map_err(ChatError::Template)?;
        let mut template = Self {
            environment,
            needs_parts: false,
        };
        let shows = |content: Value| {
            let message = json!({"role": "user", "content": content});
            (template.render(vec![message], vec![], false)).is_ok_and(|text| text.contains(PROBE))
        };
        template.needs_parts = !shows(PROBE.into()) && shows(parts(PROBE.into()));
        Ok(template)
    }

    /// Whether the template looks at the `tools` variable.
    pub fn reads_tools(&self) -> bool {
        let template = self.environment.get_template(NAME);
        template.is_ok_and(|template| template.undeclared_variables(false).contains("tools"))
    }

    pub fn render(
        &self,
        mut messages: Vec<Value>,
        tools: Vec<Value>,
        thinking: bool,
    ) -> Result<String, ChatError> {
        if self.needs_parts {
            for message in &mut messages {
                message["content"] = parts(message["content"].take());
            }
        }
        self.render_context(&Value::from_iter([
            ("messages", Value::from(messages)),
            ("tools", (!tools.is_empty()).then_some(tools).into()),
            ("add_generation_prompt", true.into()),
            ("enable_thinking", thinking.into()),
        ]))
    }

    fn render_context(&self, context: &Value) -> Result<String, ChatError> {
        self.environment
            .get_template(NAME)
            .and_then(|template| template.render(to_jinja(context)))
            .map_err(ChatError::Render)
    }
}

/// JSON as Python's `json.dumps` writes it, which is what models were trained on.
pub(crate) fn python_json(value: &Value) -> String {
    write_json(value, Spaced)
}

/// Jinja2 reads any line ending as a line feed. transformers adds a `generation` block, which
/// only labels its text for training.
fn portable(source: &str) -> String {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    ["{% ", "{%- "].iter().fold(source, |source, open| {
        source
            .replace(&format!("{open}generation "), &format!("{open}if true "))
            .replace(&format!("{open}endgeneration "), &format!("{open}endif "))
    })
}

fn parts(text: Value) -> Value {
    json!([{"type": "text", "text": text}])
}

/// In UTC, so that every node of a server renders alike.
fn strftime_now(format: &str) -> Result<String, Error> {
    let text = jiff::fmt::strtime::format(format, jiff::Timestamp::now());
    text.or_else(|error| raise_exception(error.to_string()))
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

/// In Jinja2 anything with a length and items is a sequence, and none is not even iterable.
fn is_sequence(value: &minijinja::Value) -> bool {
    use ValueKind::{Iterable, Map, Seq, String, Undefined};
    matches!(value.kind(), Seq | Iterable | Map | String | Undefined)
}

/// transformers' `tojson`: keys in their order, and no escaping of HTML or non-ASCII text.
fn tojson(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let mut value = from_jinja(value)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    let separators = options.get::<Option<Vec<String>>>("separators")?;
    Ok(match options.get::<Option<usize>>("indent")? {
        Some(width) => write_json(&value, PrettyFormatter::with_indent(&vec![b' '; width])),
        None if separators.is_some_and(|pair| pair == [",", ":"]) => value.to_string(),
        None => python_json(&value),
    })
}

fn write_json(value: &Value, formatter: impl Formatter) -> String {
    let mut bytes = Vec::new();
    value
        .serialize(&mut Serializer::with_formatter(&mut bytes, formatter))
        .expect("a JSON value can be written to memory");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}

/// A space after each comma and colon.
struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::PathBuf;

    use super::*;

    /// Each folder under `CODA_TEMPLATES` may hold a published `chat_template.jinja`, and in
    /// `template_cases.json` contexts with what Jinja2 made of them.
    #[test]
    #[ignore = "needs published templates in the folder that CODA_TEMPLATES names"]
    fn published_templates_render_as_in_jinja2() {
        let root = PathBuf::from(std::env::var_os("CODA_TEMPLATES").unwrap());
        let mut compared = 0;
        for folder in fs::read_dir(root).unwrap().map(|one| one.unwrap().path()) {
            let Ok(cases) = fs::read(folder.join("template_cases.json")) else {
                continue;
            };
            let source = fs::read_to_string(folder.join("chat_template.jinja")).unwrap();
            let template = Template::new(&source, std::iter::empty()).unwrap();
            for case in serde_json::from_slice::<Vec<Value>>(&cases).unwrap() {
                let rendered = template.render_context(&case["context"]).ok();
                let place = format!("{} in {}", case["name"], folder.display());
                assert_eq!(rendered.as_deref(), case["rendered"].as_str(), "{place}");
                compared += 1;
            }
        }
        assert!(compared > 0);
    }
}
