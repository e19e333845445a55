//! Why a request to the API server failed.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;

use crate::decide::text::plain;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("cannot reach the API server at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("the API server answered {code}: {}", plain(.status.message.as_deref().unwrap_or("no reason given"), 600))]
    Answered { code: u16, status: Box<Status>, retry_after: Option<Duration> },
    #[error("cannot understand the exchange with the API server: {}", plain(.0, 300))]
    Malformed(String),
}

impl ApiError {
    pub fn answered(code: u16, body: &[u8], retry_after: Option<Duration>) -> Self {
        let text = || Status { message: Some(String::from_utf8_lossy(body).trim().to_owned()), ..Status::default() };
        Self::Answered { code, status: Box::new(serde_json::from_slice(body).unwrap_or_else(|_| text())), retry_after }
    }

    /// The HTTP status, or 0 if there was none.
    pub fn code(&self) -> u16 {
        if let Self::Answered { code, .. } = self { *code } else { 0 }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Answered { retry_after, .. } = self { *retry_after } else { None }
    }

    /// A 404 from a proxy, or for a missing route, says nothing about the object.
    pub fn is_missing(&self, resource: &str) -> bool {
        matches!(self, Self::Answered { code: 404, status, .. }
            if status.details.as_ref().is_some_and(|details| details.kind.as_deref() == Some(resource)))
    }

    /// Whether the API server gave this field, or this reason, as a cause.
    pub fn blames(&self, field_or_reason: &str) -> bool {
        let Self::Answered { status, .. } = self else { return false };
        let mut causes = status.details.iter().flat_map(|details| details.causes.iter().flatten());
        causes.any(|cause| [&cause.field, &cause.reason].iter().any(|given| given.as_deref() == Some(field_or_reason)))
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    plain(&root.to_string(), 300)
}
