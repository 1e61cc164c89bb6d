//! One MCP server: starting it, and saying what went wrong with it.

use std::collections::VecDeque;
use std::error::Error;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use miette::{Context, IntoDiagnostic, Report, Result, bail, miette};
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion, Tool};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{Peer, RoleClient};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use super::config::{Address, Entry};

/// How much of a server's standard error is kept, to show if it fails.
const LAST_WORDS: usize = 2000;
/// How long a server that failed has to finish writing them.
const LAST_WORDS_WAIT: Duration = Duration::from_millis(300);

/// What a program needs to run, and a launcher such as npx to download it. Other variables stay
/// here: some servers have a tool that prints their environment.
const INHERITED: &str = "\
    HOME LANG LC_ALL LC_CTYPE LOGNAME PATH SHELL TERM TMPDIR TZ USER VIRTUAL_ENV \
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR \
    APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA \
    PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE WINDIR \
    HTTP_PROXY HTTPS_PROXY NO_PROXY NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE SSL_CERT_DIR \
    SSL_CERT_FILE NPM_CONFIG_CACHE NPM_CONFIG_REGISTRY UV_DEFAULT_INDEX UV_INDEX_URL";

pub type Service = RunningService<RoleClient, ClientConfig>;

/// A server that has listed its tools.
pub struct Connection {
    pub entry: Arc<Entry>,
    pub peer: Peer<RoleClient>,
    pub tools: Vec<Tool>,
    stderr: LastWords,
}

/// The end of what a program wrote to its standard error, which never reaches the terminal raw.
#[derive(Default)]
struct LastWords(Option<watch::Receiver<VecDeque<u8>>>);

impl Connection {
    /// Connects and lists the tools. The server runs for as long as the service is kept.
    pub async fn open(entry: Entry, patience: Duration) -> Result<(Self, Service)> {
        let mut stderr = LastWords::default();
        let opening = async {
            let service = greet(&entry.address, &mut stderr).await?;
            let info = service.peer_info();
            let tools = match info.is_none_or(|info| info.capabilities.tools.is_some()) {
                true => service.list_all_tools().await,
                false => Ok(Vec::new()),
            };
            let tools = tools.map_err(|error| describe(&entry.address, &error));
            Ok((tools.context("it does not list its tools")?, service))
        };
        let opened = timeout(patience, opening).await;
        match opened.unwrap_or_else(|_| Err(too_slow(patience))) {
            Ok((mut tools, service)) => {
                tools.retain(|tool| entry.offers(&tool.name));
                let connection = Self {
                    entry: entry.into(),
                    peer: service.peer().clone(),
                    tools,
                    stderr,
                };
                Ok((connection, service))
            }
            Err(cause) => {
                let what = format!("cannot connect to the MCP server `{}`", entry.name);
                Err(stderr.explain(cause).await.wrap_err(what))
            }
        }
    }

    /// `cause`, with the server's last words.
    pub async fn explain(&self, cause: Report) -> Report {
        self.stderr.explain(cause).await
    }
}

pub fn too_slow(patience: Duration) -> Report {
    let seconds = patience.as_secs();
    miette!("it did not answer in {seconds} s; --mcp-timeout sets how long to wait")
}

/// An error's causes on one line, without the address's path and query, which may hold a key.
pub fn describe(address: &Address, error: &(dyn Error + 'static)) -> Report {
    // rmcp does not list the HTTP client's error as a cause.
    let error = match error.downcast_ref() {
        Some(StreamableHttpError::<reqwest::Error>::Client(error)) => error,
        _ => error,
    };
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    if let Address::Http { url, .. } = address {
        let tail = &url[url::Position::BeforeHost..url::Position::AfterQuery];
        text = text.replace(
            tail,
            &url[url::Position::BeforeHost..url::Position::AfterPort],
        );
    }
    Report::msg(text)
}

/// `initialize` goes first, since some older servers exit at a method that they do not know.
async fn greet(address: &Address, stderr: &mut LastWords) -> Result<Service> {
    use ClientInitializeError::{ConnectionClosed, JsonRpcError, TransportError};

    let error = match start(address, ClientLifecycleMode::Initialize, stderr).await? {
        Ok(service) => return Ok(service),
        Err(error) => error,
    };
    match (&error, address) {
        (ConnectionClosed(_) | TransportError { .. }, Address::Program { .. }) => {
            bail!("it exited before it answered")
        }
        _ if error.is_authorization_required() => {
            bail!("it wants credentials; give them under `headers`")
        }
        (JsonRpcError(_) | TransportError { .. }, _) => {
            let preferred_versions = vec![ProtocolVersion::LATEST];
            let discover = ClientLifecycleMode::Discover { preferred_versions };
            if let Ok(service) = start(address, discover, stderr).await? {
                return Ok(service);
            }
        }
        _ => {}
    }
    Err(match &error {
        TransportError { error, .. } => describe(address, &*error.error),
        error => describe(address, error),
    })
}

async fn start(
    address: &Address,
    lifecycle: ClientLifecycleMode,
    stderr: &mut LastWords,
) -> Result<Result<Service, ClientInitializeError>> {
    let identity = Implementation::new("coda", env!("CARGO_PKG_VERSION"));
    // No capabilities: a server cannot make the model write, ask the user or be given new roots.
    let client = ClientConfig::new(ClientCapabilities::default(), identity)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    match address {
        Address::Program {
            command,
            args,
            env,
            cwd,
        } => {
            let mut program = Command::new(command);
            program.args(args).env_clear().envs(inherited());
            program.envs(env.iter().cloned()).kill_on_drop(true);
            if let Some(cwd) = cwd {
                miette::ensure!(cwd.is_dir(), "its `cwd`, {}, is no folder", cwd.display());
                program.current_dir(cwd);
            }
            let child = TokioChildProcess::builder(program).stderr(Stdio::piped());
            let (child, pipe) = child.spawn().into_diagnostic().with_context(|| {
                let hint = "; a program's arguments go in `args`";
                let hint = if command.contains(' ') { hint } else { "" };
                format!("cannot start `{command}`{hint}")
            })?;
            *stderr = LastWords(pipe.map(drain));
            Ok(client.serve_with_lifecycle(child, lifecycle).await)
        }
        Address::Http { url, headers } => {
            let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                .custom_headers(headers.iter().cloned().collect());
            let transport = StreamableHttpClientTransport::from_config(config);
            Ok(client.serve_with_lifecycle(transport, lifecycle).await)
        }
    }
}

fn inherited() -> impl Iterator<Item = (std::ffi::OsString, std::ffi::OsString)> {
    let names = || INHERITED.split(' ');
    std::env::vars_os().filter(move |(name, _)| names().any(|it| name.eq_ignore_ascii_case(it)))
}

/// Reads the pipe to its end, or a talkative server would block on it.
fn drain(mut pipe: ChildStderr) -> watch::Receiver<VecDeque<u8>> {
    let (sender, receiver) = watch::channel(VecDeque::new());
    tokio::spawn(async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
            sender.send_modify(|tail| {
                tail.extend(&buffer[..length]);
                tail.drain(..tail.len().saturating_sub(LAST_WORDS));
            });
        }
    });
    receiver
}

impl LastWords {
    async fn explain(&self, cause: Report) -> Report {
        let Some(mut tail) = self.0.clone() else {
            return cause;
        };
        // The wait ends early when the pipe closes.
        let _ = timeout(LAST_WORDS_WAIT, tail.wait_for(|_| false)).await;
        let bytes = Vec::from(tail.borrow().clone());
        match String::from_utf8_lossy(&bytes).trim() {
            "" => cause,
            words => miette!("{cause:#}\nIts standard error ends:\n{words}"),
        }
    }
}
