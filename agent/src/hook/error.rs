//! The hook's errors, and how they go on the wire.

use hyper::StatusCode;
use hyper::header::{ALLOW, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};

use super::server::{HttpResponse, respond_json};

#[derive(Clone, Debug, thiserror::Error)]
pub enum HookError {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    UnknownConsumer(String),
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    NoSuchPod(&'static str),
    #[error("no such route; see /openapi.yaml")]
    NoSuchRoute,
    #[error("the sweeper takes only acknowledgements; this route is on each node's agent")]
    OnlyOnAgents,
    #[error("this route takes {0}")]
    WrongMethod(&'static str),
    #[error("the body did not arrive in time")]
    TooSlow,
    #[error("{0}")]
    TooLarge(String),
    #[error("the agent has not listed its pods yet")]
    NotReady,
    #[error("{0}; retry")]
    Unavailable(&'static str),
}

impl HookError {
    pub fn status_and_code(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, "malformed"),
            Self::UnknownConsumer(_) => (StatusCode::BAD_REQUEST, "unknown_consumer"),
            Self::Unauthorized(_) => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::NoSuchPod(_) => (StatusCode::NOT_FOUND, "no_such_pod"),
            Self::NoSuchRoute | Self::OnlyOnAgents => (StatusCode::NOT_FOUND, "no_such_route"),
            Self::WrongMethod(_) => (StatusCode::METHOD_NOT_ALLOWED, "wrong_method"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "too_slow"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::NotReady => (StatusCode::SERVICE_UNAVAILABLE, "not_ready"),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        }
    }

    pub fn into_response(self) -> HttpResponse {
        let (status, code) = self.status_and_code();
        let mut response = respond_json(
            status,
            &serde_json::json!({"code": code, "error": self.to_string()}),
        );
        let (name, value) = match self {
            Self::NotReady | Self::Unavailable(_) => (RETRY_AFTER, "1"),
            Self::Unauthorized(_) => (WWW_AUTHENTICATE, "Bearer"),
            Self::WrongMethod(method) => (ALLOW, method),
            _ => return response,
        };
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
        response
    }
}
