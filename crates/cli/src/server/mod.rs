//! The OpenAI-compatible server.

mod access;
mod approvals;
mod chat;
mod connections;
mod error;
mod hints;
mod job;
mod metrics;
mod protocol;
mod queue;
mod responses;
mod service;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{Path, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use access::Access;
pub use approvals::Approvals;
use chat::ChatCompletions;
use error::ApiError;
pub use hints::Hints;
pub use metrics::Metrics;
use protocol::respond;
pub use queue::Queue;
use responses::Responses;
pub use service::Service;

/// How long running turns get to finish after a signal, and then to be told that they will not.
const GRACE: Duration = Duration::from_secs(20);
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Serves until SIGINT or SIGTERM, then lets running turns finish. A second signal cancels them.
pub async fn serve(listener: TcpListener, service: Service, access: Access) -> io::Result<()> {
    let service = Arc::new(service);
    let (stop, stopped) = watch::channel(());
    let router = router(service.clone(), access);
    let capacity = connections::capacity(service.queue.seats());
    let mut server = pin!(connections::serve(listener, router, capacity, stopped));
    tokio::select! {
        biased;
        signal = interrupted() => signal?,
        () = &mut server => return Ok(()),
    }
    service.queue.close();
    drop(stop);
    tokio::select! {
        () = &mut server => return Ok(()),
        _ = interrupted() => {}
        () = sleep(GRACE) => {}
    }
    service.queue.abort();
    let _ = timeout(LAST_WORDS, server).await;
    Ok(())
}

fn router(service: Arc<Service>, access: Access) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(respond::<ChatCompletions>))
        .route("/v1/responses", post(respond::<Responses>))
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route("/v1/approvals/{reply}", get(pending))
        .route("/metrics", get(metrics::expose))
        .fallback(|method, uri| no_route(StatusCode::NOT_FOUND, method, uri))
        .layer(from_fn_with_state(access, access::admit))
        .route("/health", get(async || Json(json!({"status": "ok"}))))
        .method_not_allowed_fallback(|method, uri| {
            no_route(StatusCode::METHOD_NOT_ALLOWED, method, uri)
        })
        .layer(from_fn_with_state(service.clone(), metrics::count_request))
        .with_state(service)
}

async fn models(State(service): State<Arc<Service>>) -> Result<Json<Value>, ApiError> {
    let names = blocking(move || Ok(service.model.names()?)).await?;
    let data: Vec<_> = names.iter().map(|name| model_card(name)).collect();
    Ok(Json(json!({"object": "list", "data": data})))
}

async fn model(
    State(service): State<Arc<Service>>,
    Path(name): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let names = blocking(move || Ok(service.model.names()?)).await?;
    if names.contains(&name) {
        return Ok(Json(model_card(&name)));
    }
    let message = format!("there is no model {name:?}; GET /v1/models lists them");
    Err(ApiError::new(
        StatusCode::NOT_FOUND,
        "model_not_found",
        message,
    ))
}

fn model_card(name: &str) -> Value {
    json!({"id": name, "object": "model", "created": 0, "owned_by": "coda"})
}

/// For frameworks that keep a reply's id but drop its `coda` field.
async fn pending(State(service): State<Arc<Service>>, Path(reply): Path<String>) -> Json<Value> {
    Json(json!({"object": "list", "data": service.approvals.of_reply(&reply)}))
}

async fn no_route(status: StatusCode, method: Method, uri: Uri) -> ApiError {
    let message = format!(
        "there is no {method} {}; the base URL ends in /v1, which has POST /chat/completions, \
         POST /responses and GET /models",
        uri.path()
    );
    ApiError::new(status, "unknown_url", message)
}

async fn interrupted() -> io::Result<()> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            interrupt = tokio::signal::ctrl_c() => interrupt,
            _ = terminate.recv() => Ok(()),
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await
}

/// Runs `work` off the network's threads. A panic costs one request.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|_| ApiError::internal("the request failed inside the server"))?
}

fn random_id(prefix: &str) -> String {
    format!("{prefix}{}", hex(&rand::random::<[u8; 16]>()))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs())
}
