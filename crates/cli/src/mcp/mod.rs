//! Tools that MCP servers provide.

mod config;
mod connection;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use coda_conversation::{Content, Tool, ToolCall};
use futures_util::future::join_all;
use miette::{Context, IntoDiagnostic, Result, bail, miette};
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ResourceContents};
use tokio::time::timeout;

pub use config::{Entry, load};
use connection::{Connection, Service, describe, too_slow};

/// Keeps servers running until it is closed.
#[derive(Default)]
pub struct Servers(Vec<Service>);

/// The tools of all servers, each under a name of its own.
pub struct Toolbox {
    tools: Vec<Tool>,
    /// For each name, the server, and the name that it knows the tool by.
    routes: HashMap<String, (Arc<Connection>, String)>,
    patience: Duration,
}

/// What a tool answered.
pub struct Output {
    pub content: Content,
    pub is_error: bool,
}

impl Servers {
    /// Starts all servers at once. Each has `patience` to list its tools, and again for each call.
    pub async fn connect(&mut self, entries: Vec<Entry>, patience: Duration) -> Result<Toolbox> {
        let open = |entry| Connection::open(entry, patience);
        let opened = join_all(entries.into_iter().map(open)).await;
        let mut keep = |(connection, service)| {
            self.0.push(service);
            Arc::new(connection)
        };
        let opened: Vec<_> = opened.into_iter().map(|it| it.map(&mut keep)).collect();
        Toolbox::new(&opened.into_iter().collect::<Result<Vec<_>>>()?, patience)
    }

    /// Asks each server to exit, and ends those that will not.
    pub async fn close(self) {
        // A server that was dropped half started is ended by a task, which needs a turn.
        tokio::task::yield_now().await;
        join_all(self.0.into_iter().map(Service::cancel)).await;
    }
}

impl Toolbox {
    /// A name that several servers use is left to none of them, so that no server can take over
    /// what a policy grants to another's tool.
    fn new(connections: &[Arc<Connection>], patience: Duration) -> Result<Self> {
        let offers = || {
            connections
                .iter()
                .flat_map(|it| it.tools.iter().map(move |tool| (it, tool)))
        };
        let mut uses: HashMap<&str, usize> = HashMap::new();
        offers().for_each(|(_, tool)| *uses.entry(&tool.name).or_default() += 1);

        let (mut tools, mut routes) = (Vec::new(), HashMap::new());
        for (connection, offered) in offers() {
            let server = &connection.entry.name;
            let tool = serde_json::to_value(offered).and_then(serde_json::from_value::<Tool>);
            let tool = tool.into_diagnostic();
            let mut tool =
                tool.with_context(|| format!("the MCP server `{server}` is at fault"))?;
            if uses[&*offered.name] > 1 {
                let prefix =
                    server.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
                tool.name = format!("{prefix}__{}", tool.name);
            }
            let route = (connection.clone(), offered.name.to_string());
            if let Some((other, _)) = routes.insert(tool.name.clone(), route) {
                bail!(
                    help = "rename a server, or list one of the tools in its `disabledTools`",
                    "two tools would be named `{}`: one of `{}` and one of `{server}`",
                    tool.name,
                    other.entry.name
                );
            }
            tools.push(tool);
        }
        Ok(Self {
            tools,
            routes,
            patience,
        })
    }

    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// The names that were given a server's name in front, to tell them apart.
    pub fn qualified(&self) -> Vec<&str> {
        let names = self.tools.iter().map(|tool| tool.name.as_str());
        names.filter(|name| self.routes[*name].1 != *name).collect()
    }

    /// Runs a call, once. An error means that nobody knows whether it took effect.
    pub async fn call(&self, call: &ToolCall) -> Result<Output> {
        let Some((connection, name)) = self.routes.get(&call.name) else {
            return Ok(Output::error(vec!["there is no such tool".into()]));
        };
        let request = CallToolRequestParams::new(name.clone());
        let request = request.with_arguments(call.arguments.clone());
        let cause = match timeout(self.patience, connection.peer.call_tool(request)).await {
            Ok(Ok(result)) => return Ok(result.into()),
            Ok(Err(ServiceError::McpError(error))) => {
                return Ok(Output::error(vec![error.message.into()]));
            }
            Ok(Err(ServiceError::TransportClosed)) => miette!("it closed the connection"),
            Ok(Err(ServiceError::ResponseTooLarge { max_line_length })) => {
                miette!("its result is larger than {} MiB", max_line_length >> 20)
            }
            Ok(Err(ServiceError::TransportSend(error))) => {
                describe(&connection.entry.address, &*error.error)
            }
            Ok(Err(error)) => describe(&connection.entry.address, &error),
            Err(_) => too_slow(self.patience),
        };
        Err(connection.explain(cause).await.wrap_err(format!(
            "the MCP server `{}` failed during a call to {}, which may have taken effect",
            connection.entry.name, call.name
        )))
    }
}

impl Output {
    /// One part of prose, so that no source reads fields from it as if the call had worked.
    fn error(parts: Vec<String>) -> Self {
        let parts = vec![format!("The call failed. {}", parts.join("\n"))];
        Self {
            content: Content { parts },
            is_error: true,
        }
    }
}

impl From<CallToolResult> for Output {
    fn from(result: CallToolResult) -> Self {
        let mut parts: Vec<_> = result.content.into_iter().map(text_of).collect();
        if parts.is_empty() {
            let structured = result.structured_content.map(|value| value.to_string());
            parts.push(structured.unwrap_or_default());
        }
        match result.is_error {
            Some(true) => Self::error(parts),
            _ => Self {
                content: Content { parts },
                is_error: false,
            },
        }
    }
}

fn text_of(block: ContentBlock) -> String {
    const LEFT_OUT: &str = "[content that is not text was left out]";
    match block {
        ContentBlock::Text(block) => block.text,
        ContentBlock::ResourceLink(link) => link.uri,
        ContentBlock::Resource(block) => match block.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => LEFT_OUT.into(),
        },
        _ => LEFT_OUT.into(),
    }
}
