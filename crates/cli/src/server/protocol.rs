//! The life of a request, whichever of OpenAI's two APIs it uses.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use coda_conversation::json;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;
use tokio::time::timeout;

use super::error::ApiError;
use super::job::{Fields, Job};
use super::service::{Answer, Service};

const MAX_BODY_BYTES: usize = 4 << 20;
/// A client that is still sending would see a broken pipe rather than our 413.
const MAX_DISCARDED_BYTES: usize = 64 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A stream stays unopened this long, so that an early error has its own status. Then it is kept
/// alive with comments.
const PATIENCE: Duration = Duration::from_secs(10);

/// One API's wire format. A value holds what the reply needs to remember of the request.
pub trait Protocol: Sized + Send + 'static {
    fn read(fields: Fields) -> Result<(Self, Job), ApiError>;

    fn body(&self, answer: &Answer) -> Value;

    /// The same reply as a stream. It is complete and checked before the first event.
    fn events(&self, answer: &Answer) -> Vec<Event>;

    fn error_event(error: &ApiError) -> Event;
}

/// Answers one request. Dropping the future, as a closed connection does, cancels the turn.
pub async fn respond<P: Protocol>(
    State(service): State<Arc<Service>>,
    body: Body,
) -> Result<Response, ApiError> {
    let bytes = timeout(BODY_TIMEOUT, receive(body)).await.map_err(|_| {
        let message = "the request's body did not arrive within 30 seconds";
        ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message)
    })??;
    let (protocol, job) = super::blocking(move || P::read(parse(&bytes)?)).await?;
    if !job.stream {
        let answer = service.answer(job).await?;
        return Ok(Json(protocol.body(&answer)).into_response());
    }

    let mut answer = service.answer(job).boxed();
    if let Ok(early) = timeout(PATIENCE, &mut answer).await {
        answer = std::future::ready(Ok(early?)).boxed();
    }
    let events = answer.map(move |answer| match answer {
        Ok(answer) => stream::iter(protocol.events(&answer)),
        Err(error) => stream::iter(vec![P::error_event(&error)]),
    });
    let events = Sse::new(events.flatten_stream().map(Ok::<_, Infallible>));
    let keep_alive = KeepAlive::new().interval(PATIENCE);
    Ok(events.keep_alive(keep_alive).into_response())
}

async fn receive(body: Body) -> Result<Vec<u8>, ApiError> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut length = 0;
    while length <= MAX_DISCARDED_BYTES
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|error| malformed(format!("the body broke off: {error}")))?;
        length += chunk.len();
        if length <= MAX_BODY_BYTES {
            bytes.extend_from_slice(&chunk);
        }
    }
    if length > MAX_BODY_BYTES {
        let message = format!(
            "the request is over the limit of {} MiB",
            MAX_BODY_BYTES >> 20
        );
        let status = StatusCode::PAYLOAD_TOO_LARGE;
        return Err(ApiError::new(status, "request_too_large", message));
    }
    Ok(bytes)
}

fn parse(bytes: &[u8]) -> Result<Fields, ApiError> {
    let refuse = |why: &dyn Display| malformed(format!("the body is not a JSON object: {why}"));
    let text = str::from_utf8(bytes).map_err(|error| refuse(&error))?;
    match json::parse(text).map_err(|error| refuse(&error))? {
        Value::Object(fields) => Ok(Fields(fields)),
        _ => Err(refuse(&"it is a value of another type")),
    }
}

fn malformed(message: String) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", message)
}
