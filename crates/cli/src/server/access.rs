//! Who may use the server.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::error::ApiError;

/// The test that every request but a health check must pass.
#[derive(Clone)]
pub enum Access {
    /// It carries the key with this digest.
    Key([u8; 32]),
    /// It comes from a program on this machine, not from a web page that a browser has open.
    Local,
}

impl Access {
    /// `None` if the server would be open to the network with no key.
    pub fn new(address: IpAddr, key: Option<&str>) -> Option<Self> {
        match key.map(str::trim).filter(|key| !key.is_empty()) {
            Some(key) => Some(Self::Key(Sha256::digest(key).into())),
            None => address.is_loopback().then_some(Self::Local),
        }
    }

    fn check(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let forbidden = |code, message| Err(ApiError::new(StatusCode::FORBIDDEN, code, message));
        match self {
            Self::Key(digest) => {
                let sent = Sha256::digest(bearer(headers).unwrap_or_default());
                if sent.as_slice().ct_eq(digest).into() {
                    return Ok(());
                }
                let message = "send the server's key as `Authorization: Bearer KEY`";
                Err(ApiError::new(
                    StatusCode::UNAUTHORIZED,
                    "invalid_api_key",
                    message,
                ))
            }
            // A page can point its own name at 127.0.0.1, but then it sends that name.
            Self::Local if !headers.get_all(header::HOST).iter().all(is_loopback) => forbidden(
                "host_not_allowed",
                "with no --api-key, the server answers only to localhost",
            ),
            Self::Local if !headers.get_all(header::ORIGIN).iter().all(is_loopback) => forbidden(
                "origin_not_allowed",
                "with no --api-key, the server takes no requests from other sites' pages",
            ),
            Self::Local => Ok(()),
        }
    }
}

pub async fn admit(
    State(access): State<Access>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    access.check(request.headers())?;
    Ok(next.run(request).await)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let value = str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, key) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| key.trim())
}

/// Reads both `host:port` and `scheme://host:port`.
fn is_loopback(value: &HeaderValue) -> bool {
    let uri = Uri::try_from(value.as_bytes()).ok();
    uri.as_ref().and_then(Uri::host).is_some_and(|host| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    })
}
