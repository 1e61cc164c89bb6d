//! The `mcpServers` file, as the various MCP clients have their users write it.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use jsonc_parser::{ParseOptions, ast};
use miette::{Context, IntoDiagnostic, Result, bail, miette};
use regex::Regex;
use reqwest::header::{HeaderName, HeaderValue};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use url::Url;

const MAX_BYTES: u64 = 16 << 20;
const SHAPE: &str = r#"write {"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}"#;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(?:env:)?([\w:./-]+?)(?::-([^}]*))?\}").expect("the expression is valid")
});

/// One server to connect to.
pub struct Entry {
    pub name: String,
    pub address: Address,
    only_tools: Option<Vec<String>>,
    without_tools: Vec<String>,
}

/// How a server is reached.
pub enum Address {
    Program {
        command: String,
        args: Vec<String>,
        env: Vec<(String, String)>,
        cwd: Option<PathBuf>,
    },
    Http {
        url: Url,
        headers: Vec<(HeaderName, HeaderValue)>,
    },
}

impl Entry {
    /// Whether the file leaves `tool` switched on.
    pub fn offers(&self, tool: &str) -> bool {
        let holds = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.only_tools.as_ref().is_none_or(holds) && !holds(&self.without_tools)
    }
}

/// Reads the servers that are switched on.
pub fn load(path: &Path) -> Result<Vec<Entry>> {
    let load = || {
        let mut bytes = Vec::new();
        let file = std::fs::File::open(path).into_diagnostic()?;
        let read = file.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        if read.into_diagnostic()? as u64 > MAX_BYTES {
            bail!("it is larger than {} MiB", MAX_BYTES >> 20);
        }
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        if is_damaged {
            bail!("it is not UTF-8; save it in that encoding");
        }
        parse(&text, &workspace_of(path)?)
    };
    load().with_context(|| format!("cannot read the MCP servers in {}", path.display()))
}

/// The file's folder, or the one above an editor's own.
fn workspace_of(file: &Path) -> Result<PathBuf> {
    let mut folder = std::path::absolute(file).into_diagnostic()?;
    folder.pop();
    if folder.ends_with(".vscode") || folder.ends_with(".cursor") {
        folder.pop();
    }
    Ok(folder)
}

fn parse(text: &str, workspace: &Path) -> Result<Vec<Entry>> {
    let options = ParseOptions {
        // Under JSON5's escapes, a Windows path would quietly lose its backslashes.
        allow_extended_string_escapes: false,
        allow_missing_commas: false,
        ..ParseOptions::default()
    };
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options);
    let root = parsed.into_diagnostic()?.value;
    let root = root.as_ref().and_then(ast::Value::as_object);
    let sections = root.iter().flat_map(|root| {
        let nested = root.get_object("mcp").map_or(&[][..], |it| &it.properties);
        root.properties.iter().chain(nested)
    });
    let sections = sections.filter(|it| matches!(it.name.as_str(), "mcpServers" | "servers"));
    let sections = sections.filter_map(|section| section.value.as_object());

    let mut names = HashSet::new();
    let mut entries = Vec::new();
    for server in sections.flat_map(|section| &section.properties) {
        let name = server.name.as_str();
        if !names.insert(name) {
            bail!("two servers are named `{name}`");
        }
        let Value::Object(fields) = Value::from(server.value.clone()) else {
            bail!(help = SHAPE, "the server `{name}` is not an object");
        };
        let entry = Fields { fields, workspace }.entry(name);
        entries.extend(entry.with_context(|| format!("in the server `{name}`"))?);
    }
    match (names.is_empty(), entries.is_empty()) {
        (true, _) => bail!(help = SHAPE, "it lists no server under `mcpServers`"),
        (_, true) => bail!("every server in it is disabled"),
        _ => Ok(entries),
    }
}

/// One server's settings. Those that we do not know belong to other clients.
struct Fields<'a> {
    fields: Map<String, Value>,
    workspace: &'a Path,
}

impl Fields<'_> {
    fn entry(&self, name: &str) -> Result<Option<Entry>> {
        let flag = |key| self.field(&[key], "true or false");
        if flag("disabled")? == Some(true) || flag("enabled")? == Some(false) {
            return Ok(None);
        }
        let names = |keys| self.field(keys, "a list of tool names");
        Ok(Some(Entry {
            name: name.into(),
            address: self.address()?,
            only_tools: names(&["includeTools"])?,
            without_tools: names(&["disabledTools", "excludeTools"])?.unwrap_or_default(),
        }))
    }

    fn address(&self) -> Result<Address> {
        if self.fields.contains_key("envFile") {
            bail!(
                help = "name each variable under `env`",
                "`envFile` is not supported"
            );
        }
        let kind = self.text(&["type", "transportType"])?.unwrap_or_default();
        let kind = kind.to_lowercase().replace(['-', '_'], "");
        let url = self.text(&["url", "serverUrl", "httpUrl"])?;
        match (kind.as_str(), self.text(&["command"])?, url) {
            ("" | "stdio" | "local", Some(command), None) | ("stdio", Some(command), _) => {
                let args: Option<Vec<Value>> = self.field(&["args"], "a list")?;
                let args = args.iter().flatten().map(|arg| self.scalar("args", arg));
                Ok(Address::Program {
                    command,
                    args: args.collect::<Result<_>>()?,
                    env: self.pairs("env")?,
                    cwd: self.text(&["cwd"])?.map(PathBuf::from),
                })
            }
            ("" | "remote", None, Some(url)) | ("http" | "streamablehttp", _, Some(url)) => {
                let url = Url::parse(&url).ok();
                let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
                let headers = self.pairs("headers")?.into_iter().map(header);
                Ok(Address::Http {
                    url: url.context("`url` must be an http:// or https:// address")?,
                    headers: headers.collect::<Result<_>>()?,
                })
            }
            ("sse", ..) => bail!(
                help = "use the server's Streamable HTTP address, often /mcp, as type \"http\"",
                "the deprecated SSE transport is not supported"
            ),
            (_, None, None) => bail!(help = SHAPE, "it has neither `command` nor `url`"),
            ("", ..) => bail!("it has both `command` and `url`; keep one, or give a `type`"),
            _ => bail!("`type` must be \"stdio\" with a `command`, or \"http\" with a `url`"),
        }
    }

    /// The field that goes by one of `keys`. An error does not quote it, since it may be a secret.
    fn field<T: DeserializeOwned>(&self, keys: &[&str], expected: &str) -> Result<Option<T>> {
        let fields = self.fields.iter();
        let mut found = fields.filter(|(key, value)| keys.contains(&&***key) && !value.is_null());
        match (found.next(), found.next()) {
            (None, _) => Ok(None),
            (Some((key, value)), Some((other, differing))) if value != differing => {
                bail!("`{key}` and `{other}` mean the same; keep one")
            }
            (Some((key, value)), _) => {
                let value = T::deserialize(value).map(Some);
                value.map_err(|_| miette!("`{key}` must be {expected}"))
            }
        }
    }

    fn text(&self, keys: &[&str]) -> Result<Option<String>> {
        let text: Option<String> = self.field(keys, "a string")?;
        let text = text.as_deref().map(str::trim).filter(|it| !it.is_empty());
        text.map(|text| self.expand(text)).transpose()
    }

    fn pairs(&self, key: &str) -> Result<Vec<(String, String)>> {
        let pairs: Option<BTreeMap<String, Value>> = self.field(&[key], "an object")?;
        let pairs = pairs.into_iter().flatten().filter(|it| !it.1.is_null());
        let pairs = pairs.map(|(name, value)| Ok((name, self.scalar(key, &value)?)));
        pairs.collect()
    }

    fn scalar(&self, key: &str, value: &Value) -> Result<String> {
        match value {
            Value::String(text) => self.expand(text),
            // A version such as 1.10 would not come back as it was written.
            Value::Number(_) | Value::Bool(_) if !value.is_f64() => Ok(value.to_string()),
            _ => bail!("each item of `{key}` must be a string"),
        }
    }

    /// Fills in a leading `~/`, `${NAME}`, `${env:NAME}` and `${NAME:-default}`.
    fn expand(&self, text: &str) -> Result<String> {
        let (mut expanded, text) = match text.strip_prefix("~/") {
            Some(rest) => (self.variable("userHome", None)? + "/", rest),
            None => (String::new(), text),
        };
        let mut done = 0;
        for found in VARIABLE.captures_iter(text) {
            expanded += &text[done..found.get_match().start()];
            expanded += &self.variable(&found[1], found.get(2).map(|it| it.as_str()))?;
            done = found.get_match().end();
        }
        Ok(expanded + &text[done..])
    }

    fn variable(&self, name: &str, default: Option<&str>) -> Result<String> {
        let value = match name {
            "workspaceFolder" => Some(self.workspace.display().to_string()),
            "userHome" => std::env::home_dir().map(|home| home.display().to_string()),
            "/" | "pathSeparator" => Some(std::path::MAIN_SEPARATOR.into()),
            _ if name.contains(':') => bail!(
                help = "take the value from the environment, as ${env:NAME}",
                "only an editor can fill in ${{{name}}}"
            ),
            _ => std::env::var(name).ok(),
        };
        let value = value.filter(|value| !value.is_empty() || default.is_none());
        let value = value.or(default.map(Into::into));
        value.with_context(|| format!("the environment variable {name} is not set"))
    }
}

fn header((name, value): (String, String)) -> Result<(HeaderName, HeaderValue)> {
    match (
        HeaderName::try_from(&name),
        HeaderValue::try_from(value.trim()),
    ) {
        (Ok(name), Ok(value)) => Ok((name, value)),
        _ => bail!("the header `{name}` holds a character that HTTP forbids"),
    }
}
