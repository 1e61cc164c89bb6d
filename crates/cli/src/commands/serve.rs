//! `coda serve`.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use coda_agent::{Agent, Mode};
use coda_draft::Turns;
use miette::{Context, IntoDiagnostic, miette};
use tokio::net::TcpSocket;

use crate::backend::{self, Model};
use crate::drafting;
use crate::record;
use crate::server::{self, Access, Approvals, Hints, Metrics, Queue, Service};
use crate::terminal::{self, safe_line};

/// Signs the ids of approved calls. Servers that share it recognise each other's.
const APPROVAL_SECRET: &str = "CODA_APPROVAL_SECRET";
const MIN_SECRET_BYTES: usize = 16;
/// Threads for parsing requests and redeeming approvals, beside those that run turns.
const SPARE_THREADS: usize = 4;
const BACKLOG: u32 = 4096;

/// The options of `coda serve`.
#[derive(clap::Args)]
pub struct Args {
    /// A policy for every request, in TOML or JSON. With several, the strictest verdict wins.
    /// `auto` drafts one from each request's task
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,

    /// Draft from every user message, not only the first. Safe only if clients never put a tool's
    /// output in one
    #[arg(long)]
    every_turn: bool,

    /// The address to listen on. Any but loopback needs --api-key
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = address)]
    host: IpAddr,

    /// The port to listen on; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 8000)]
    port: u16,

    /// The key that clients must send
    #[arg(long, value_name = "KEY", env = "CODA_API_KEY", hide_env_values = true)]
    api_key: Option<String>,

    /// How many requests may wait for the model before the next gets a 429
    #[arg(long, value_name = "N", default_value_t = 256)]
    max_queue: u16,

    /// How many turns may be at the upstream at once
    #[arg(long, value_name = "N", default_value_t = 64, requires = "upstream",
          value_parser = value_parser!(u16).range(1..))]
    max_running: u16,

    /// How long a call may wait for approval
    #[arg(long, value_name = "SECONDS", default_value_t = 900,
          value_parser = value_parser!(u32).range(1..))]
    approval_lifetime: u32,

    #[command(flatten)]
    backend: backend::Args,

    #[command(flatten)]
    drafting: drafting::Args,

    #[command(flatten)]
    records: record::Args,
}

/// Serves until interrupted.
pub fn run(args: Args) -> miette::Result<u8> {
    let access = Access::new(args.host, args.api_key.as_deref()).ok_or_else(|| {
        miette!(
            help = "set CODA_API_KEY or --api-key, and have clients send it as their API key",
            "listening on {} needs an API key",
            args.host
        )
    })?;
    let (policies, drafts) = drafting::load_policies(&args.policy)?;
    miette::ensure!(
        drafts || !(args.every_turn || args.drafting.are_given()),
        "--profile, --selector and --every-turn are for --policy auto"
    );
    for warning in policies.iter().flat_map(|policy| policy.warnings(&[])) {
        anstream::eprint!("{}", terminal::report(&warning));
    }
    let lifetime = Duration::from_secs(args.approval_lifetime.into());
    let approvals = Approvals::new(approval_secret()?.as_deref(), lifetime);
    let records = args.records.open()?;

    // A port that is taken should not come to light only after a long load.
    let address = SocketAddr::new(args.host, args.port);
    let cannot_listen = || format!("cannot listen on {address}; choose another --port or --host");
    let socket = bind(address)
        .into_diagnostic()
        .with_context(cannot_listen)?;
    let author = drafts.then(|| args.drafting.open()).transpose()?;
    let turns = if args.every_turn {
        Turns::Every
    } else {
        Turns::First
    };
    let model = args.backend.open()?;
    let running = match model {
        Model::Local { .. } => 1,
        Model::Upstream(_) => args.max_running.into(),
    };
    let service = Service {
        agent: Agent::new(args.backend.mode()),
        model,
        policies,
        drafting: author.map(|author| (author, turns)),
        approvals,
        queue: Queue::new(running, args.max_queue.into()),
        metrics: Metrics::new(),
        records,
        hints: Hints::default(),
    };

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(running + SPARE_THREADS)
        .enable_all()
        .build();
    let runtime = runtime.into_diagnostic()?;
    let served = runtime.block_on(async {
        let listener = socket.listen(BACKLOG);
        let listener = listener.into_diagnostic().with_context(cannot_listen)?;
        announce(&service, listener.local_addr().into_diagnostic()?);
        server::serve(listener, service, access)
            .await
            .into_diagnostic()
    });
    // A cancelled turn may be in the middle of a long pass.
    runtime.shutdown_background();
    served.map(|()| 0)
}

fn address(text: &str) -> Result<IpAddr, std::net::AddrParseError> {
    match text {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => text.trim_matches(['[', ']']).parse(),
    }
}

fn approval_secret() -> miette::Result<Option<Vec<u8>>> {
    match std::env::var_os(APPROVAL_SECRET).map(|secret| secret.into_encoded_bytes()) {
        Some(secret) if secret.len() < MIN_SECRET_BYTES => {
            miette::bail!("{APPROVAL_SECRET} must have at least {MIN_SECRET_BYTES} characters")
        }
        secret => Ok(secret),
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    // On Windows this option would let another program take the port over.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok(socket)
}

fn announce(service: &Service, address: SocketAddr) {
    let mode = service.agent.mode();
    let what = match &service.model {
        Model::Local { name, .. } => format!("{} (enforce: {mode})", safe_line(name)),
        Model::Upstream(_) => "the upstream's models".into(),
    };
    anstream::eprintln!("Serving {what} at http://{address}/v1");
    if mode == Mode::Off {
        anstream::eprintln!("Nothing is checked: any call that the model writes is released.");
    } else if service.policies.is_empty() && service.drafting.is_none() {
        anstream::eprintln!("With no --policy, a request with tools must bring its own `policy`.");
    }
}
