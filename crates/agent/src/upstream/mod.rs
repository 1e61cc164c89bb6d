//! Any OpenAI-compatible server as a backend. Its drafts can only be checked afterwards, unless it
//! is SGLang with coda's plug-in.

mod models;
mod sglang;
mod wire;

use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, RequestBuilder, Url, redirect};
use serde_json::{Map, Value};
use tokio::runtime::Runtime;

use self::models::{Listing, Models};
use self::wire::Answer;
use crate::{Attempt, Backend, BackendError, Draft, Observer, Order, Unobserved};

const MAX_ANSWER_BYTES: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a waiting request asks whether it is still wanted.
const CANCEL_POLL: Duration = Duration::from_millis(50);

/// Requests run here, so that a blocked caller can drop one and so free the server's slot.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("coda-upstream")
        .enable_all()
        .build()
});

/// A server that speaks chat completions. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Upstream {
    client: Client,
    base: Url,
    model: Option<String>,
    options: Map<String, Value>,
    models: Arc<Models>,
}

/// Why an upstream server gave no draft.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UpstreamError {
    /// The address or the key cannot be used.
    #[error("{0}")]
    Settings(String),
    /// There was no exchange, or it broke off.
    #[error("cannot reach the upstream server")]
    Unreachable(#[source] reqwest::Error),
    /// The answer took too long.
    #[error("the upstream server did not answer in time")]
    TimedOut,
    /// The server answered with an error.
    #[error("the upstream server answered {status}: {message}")]
    Status {
        /// The HTTP status.
        status: u16,
        /// The server's explanation.
        message: String,
    },
    /// The answer is not in OpenAI's format.
    #[error("the upstream server's answer cannot be read: {0}")]
    Unreadable(String),
    /// The plug-in gave up the draft.
    #[error("the upstream server's coda plug-in failed: {0}")]
    Plugin(String),
    /// The caller lost interest.
    #[error("the request was cancelled")]
    Cancelled,
}

impl Upstream {
    /// A server at `url`, such as `http://localhost:8000/v1`. A bare host gets `/v1`.
    pub fn new(url: &str, api_key: Option<&str>, timeout: Duration) -> Result<Self, UpstreamError> {
        let base = Url::parse(url).ok();
        let Some(mut base) = base.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return Err(UpstreamError::Settings(
                "the upstream must be a URL such as http://localhost:8000/v1".into(),
            ));
        };
        let path = base.path().trim_end_matches('/');
        let path = path.trim_end_matches("/chat/completions").to_owned();
        base.set_path(if path.is_empty() { "/v1" } else { &path });

        let mut headers = HeaderMap::new();
        if let Some(key) = api_key {
            let mut value =
                HeaderValue::try_from(format!("Bearer {}", key.trim())).map_err(|_| {
                    UpstreamError::Settings("the upstream's key is not valid in a header".into())
                })?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let mut client = Client::builder()
            .default_headers(headers)
            // A redirect would send the conversation somewhere that the operator did not name.
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(timeout);
        if matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            client = client.no_proxy();
        }
        Ok(Self {
            client: client.build()?,
            base,
            model: None,
            options: Map::new(),
            models: Arc::default(),
        })
    }

    /// Asks for this model, rather than the first that the server lists.
    #[must_use]
    pub fn with_model(mut self, name: impl Into<String>) -> Self {
        self.model = Some(name.into());
        self
    }

    /// Passes on those of a client's `fields` that are known to affect only sampling.
    #[must_use]
    pub fn with_options(mut self, fields: &Map<String, Value>) -> Self {
        self.options = wire::known_options(fields);
        self
    }

    /// The model asked for, if one has been named or looked up.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The names of the server's models.
    pub fn models(&self) -> Result<Vec<String>, UpstreamError> {
        self.await_models(&Unobserved).map(|listing| listing.names)
    }

    fn await_models(&self, observer: &dyn Observer) -> Result<Listing, UpstreamError> {
        let listing = Listing::of(&exchange(self.models_request(), observer)?.tree);
        self.models.remember(listing.clone());
        Ok(listing)
    }

    fn models_request(&self) -> RequestBuilder {
        self.client.get(self.url("models")).timeout(CONNECT_TIMEOUT)
    }

    /// Until its list has come, a server is not taken for SGLang: it is sent no policy, and its
    /// drafts are checked afterwards.
    fn draft_with(
        &mut self,
        listing: Listing,
        attempt: &Attempt<'_>,
        observer: &dyn Observer,
    ) -> Result<Draft, UpstreamError> {
        self.model = self.model.take().or(listing.names.into_iter().next());
        let body = wire::request(attempt, self.model(), &self.options);
        let post = |body: &Map<String, Value>| {
            let request = self.client.post(self.url("chat/completions"));
            exchange(request.json(body), observer)
        };
        match listing.is_sglang.then(|| Order::new(attempt)).flatten() {
            Some(order) => sglang::draft(body, &order, attempt.request, post),
            None => wire::draft(&post(&body)?, attempt.request),
        }
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path()));
        url
    }
}

impl Backend for Upstream {
    fn draft(
        &mut self,
        attempt: &Attempt<'_>,
        observer: &mut dyn Observer,
    ) -> Result<Draft, BackendError> {
        let listing = match (&self.model, self.models.latest()) {
            (Some(_), Some(listing)) => listing,
            (Some(_), None) if attempt.enforcement.is_none() => Listing::default(),
            _ => self.models.refresh(self.models_request())?,
        };
        match self.draft_with(listing, attempt, observer) {
            // Some servers insist on a model's name, which only the list can give.
            Err(
                refusal @ UpstreamError::Status {
                    status: 400 | 404 | 422,
                    ..
                },
            ) if self.model.is_none() => {
                let listing = self.await_models(observer).ok();
                let listing = listing.filter(|it| !it.names.is_empty()).ok_or(refusal)?;
                Ok(self.draft_with(listing, attempt, observer)?)
            }
            drafted => Ok(drafted?),
        }
    }
}

impl From<reqwest::Error> for UpstreamError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            Self::TimedOut
        } else {
            // The URL may hold credentials.
            Self::Unreachable(error.without_url())
        }
    }
}

impl From<UpstreamError> for BackendError {
    fn from(error: UpstreamError) -> Self {
        match &error {
            UpstreamError::Status {
                status: 400 | 413 | 422,
                message,
            } => {
                let signs = [
                    "context length",
                    "context size",
                    "context window",
                    wire::FULL_CONTEXT,
                ];
                if signs.iter().any(|sign| message.contains(sign)) {
                    Self::ContextLength(error.to_string())
                } else {
                    Self::BadRequest(error.to_string())
                }
            }
            _ => Self::Failed(error.into()),
        }
    }
}

fn runtime() -> Result<&'static Runtime, UpstreamError> {
    let runtime = RUNTIME.as_ref();
    runtime.map_err(|error| UpstreamError::Settings(error.to_string()))
}

fn exchange(request: RequestBuilder, observer: &dyn Observer) -> Result<Answer, UpstreamError> {
    let (sender, receiver) = mpsc::channel();
    let task = runtime()?.spawn(async move { sender.send(fetch(request).await).is_ok() });
    loop {
        match receiver.recv_timeout(CANCEL_POLL) {
            Ok(answer) => return answer,
            Err(mpsc::RecvTimeoutError::Timeout) if !observer.is_cancelled() => {}
            Err(_) => {
                task.abort();
                return Err(UpstreamError::Cancelled);
            }
        }
    }
}

async fn fetch(request: RequestBuilder) -> Result<Answer, UpstreamError> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(UpstreamError::Unreadable("it is over 16 MiB".into()));
        }
    }
    let answer = Answer::parse(body);
    let status = response.status();
    let message = match status.as_u16() {
        200..300 => return answer.map_err(|error| UpstreamError::Unreadable(error.to_string())),
        // Such an answer may quote the operator's key.
        401 | 403 => Some("it refused the key in CODA_UPSTREAM_API_KEY".into()),
        _ => answer.ok().and_then(|it| wire::error_message(&it.tree)),
    };
    Err(UpstreamError::Status {
        status: status.as_u16(),
        message: message.unwrap_or_else(|| status.canonical_reason().unwrap_or("no reason").into()),
    })
}
