//! Errors in OpenAI's shape.

use std::error::Error;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use coda_agent::{BackendError, TurnError, UpstreamError};
use coda_draft::DraftError;
use serde_json::{Value, json};

/// An error may quote the request, which can be long.
const MAX_MESSAGE_CHARS: usize = 2000;

/// Why a request gets no reply.
#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    /// The field at fault.
    pub param: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl AsRef<str>) -> Self {
        Self {
            status,
            code,
            message: message.as_ref().chars().take(MAX_MESSAGE_CHARS).collect(),
            param: None,
        }
    }

    /// A 400 that blames one field.
    pub fn field(param: &str, code: &'static str, message: impl AsRef<str>) -> Self {
        Self {
            param: Some(param.into()),
            ..Self::new(StatusCode::BAD_REQUEST, code, message)
        }
    }

    pub fn invalid(param: &str, cause: impl std::fmt::Display) -> Self {
        Self::field(param, "invalid_value", format!("`{param}`: {cause}"))
    }

    pub fn internal(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "server_error", message)
    }

    pub fn shutting_down() -> Self {
        let message = "the server is shutting down";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "shutting_down", message)
    }

    pub fn body(&self) -> Value {
        let kind = match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            429 => "rate_limit_error",
            400..500 => "invalid_request_error",
            _ => "server_error",
        };
        json!({"error": {
            "message": self.message, "type": kind, "param": self.param, "code": self.code,
        }})
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body())).into_response();
        let (name, value) = match self.status.as_u16() {
            401 => (header::WWW_AUTHENTICATE, "Bearer"),
            429 | 503 => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        let headers = response.headers_mut();
        headers.insert(name, HeaderValue::from_static(value));
        response
    }
}

impl From<TurnError> for ApiError {
    fn from(error: TurnError) -> Self {
        let message = with_causes(&error);
        match error {
            TurnError::BadRequest(_) | TurnError::Backend(BackendError::BadRequest(_)) => {
                Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
            }
            TurnError::NoPermittedTool(_) => {
                Self::field("tool_choice", "no_permitted_tool", message)
            }
            TurnError::Judge(_) => Self::new(StatusCode::BAD_REQUEST, "cannot_judge", message),
            TurnError::Backend(BackendError::ContextLength(_)) => {
                Self::field("messages", "context_length_exceeded", message)
            }
            TurnError::Backend(BackendError::Failed(cause)) => match cause.downcast() {
                Ok(upstream) => <Self as From<UpstreamError>>::from(*upstream),
                Err(_) => Self::internal(message),
            },
            // Nobody reads this if the client has left.
            TurnError::Cancelled => Self::shutting_down(),
        }
    }
}

impl From<DraftError> for ApiError {
    fn from(error: DraftError) -> Self {
        let (status, code) = match error {
            DraftError::Cancelled => return Self::shutting_down(),
            DraftError::Backend(_) | DraftError::Refused { .. } => {
                (StatusCode::BAD_GATEWAY, "selector_error")
            }
            _ => (StatusCode::BAD_REQUEST, "cannot_draft"),
        };
        Self::new(status, code, with_causes(&error))
    }
}

impl From<UpstreamError> for ApiError {
    fn from(error: UpstreamError) -> Self {
        let (status, code) = match error {
            UpstreamError::TimedOut => (StatusCode::GATEWAY_TIMEOUT, "upstream_timeout"),
            UpstreamError::Status { status: 429, .. } => {
                (StatusCode::TOO_MANY_REQUESTS, "upstream_busy")
            }
            _ => (StatusCode::BAD_GATEWAY, "upstream_error"),
        };
        Self::new(status, code, with_causes(&error))
    }
}

fn with_causes(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
