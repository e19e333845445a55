//! Why a request to the API server failed, and when to try it again.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;

use crate::pod::{Backoff, sanitize};

const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("cannot reach the API server at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("the API server answered {code}: {}", sanitize(.status.message.as_deref().unwrap_or("no reason given"), 600))]
    Status {
        code: u16,
        status: Box<Status>,
        retry_after: Option<Duration>,
    },
    #[error("cannot understand the exchange with the API server: {}", sanitize(.0, 300))]
    Malformed(String),
}

impl ApiError {
    pub fn from_response(code: u16, body: &[u8], retry_after: Option<Duration>) -> Self {
        let text = || Status {
            message: Some(String::from_utf8_lossy(body).trim().to_owned()),
            ..Status::default()
        };
        Self::Status {
            code,
            status: Box::new(serde_json::from_slice(body).unwrap_or_else(|_| text())),
            retry_after,
        }
    }

    /// The HTTP status, or 0 if there was none.
    pub fn code(&self) -> u16 {
        if let Self::Status { code, .. } = self {
            *code
        } else {
            0
        }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Status {
            code, retry_after, ..
        } = self
        else {
            return None;
        };
        Some(
            retry_after
                .or((*code == 429).then_some(DEFAULT_RETRY_AFTER))?
                .min(MAX_RETRY_AFTER),
        )
    }

    pub fn failure(&self) -> Failure {
        let message = if let Self::Status { status, .. } = self {
            status.message.as_deref()
        } else {
            None
        };
        let says = |words: &str| message.is_some_and(|message| message.contains(words));
        match self.code() {
            // A webhook's fault is a 500, and its denial can have any code. Neither is trouble with the API server.
            _ if says("failed calling webhook")
                || says("admission webhook")
                || says("conversion webhook") =>
            {
                Failure::Refused
            }
            404 if self.is_not_found("pods") => Failure::Gone,
            422 if self.has_cause("metadata.uid") => Failure::Gone,
            422 if self.has_cause("metadata.finalizers") => Failure::Terminating,
            422 if self.has_cause("metadata.annotations") => Failure::TooLarge,
            413 => Failure::TooLarge,
            500 if says("request is too large") || says("message larger than max") => {
                Failure::TooLarge
            }
            409 => Failure::Conflict,
            0 | 429 | 500.. => Failure::Unavailable {
                retry_after: self.retry_after(),
            },
            _ => Failure::Refused,
        }
    }

    /// A 404 from a proxy, or for a missing route, says nothing about the object.
    pub fn is_not_found(&self, resource: &str) -> bool {
        matches!(self, Self::Status { code: 404, status, .. }
            if status.details.as_ref().is_some_and(|details| details.kind.as_deref() == Some(resource)))
    }

    /// Returns true if the API server gave this field, or this reason, as a cause.
    pub fn has_cause(&self, field_or_reason: &str) -> bool {
        let Self::Status { status, .. } = self else {
            return false;
        };
        let mut causes = status
            .details
            .iter()
            .flat_map(|details| details.causes.iter().flatten());
        causes.any(|cause| {
            [&cause.field, &cause.reason]
                .iter()
                .any(|given| given.as_deref() == Some(field_or_reason))
        })
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error);
    sanitize(&root.to_string(), 300)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// The pod with this UID no longer exists.
    Gone,
    /// The pod's deletion has begun, so the finalizer can't be added.
    Terminating,
    /// The pod changed under a conditional write.
    Conflict,
    /// The pod has no room for what the write adds.
    TooLarge,
    /// The API server is away, failing, or asks for a pause. A write may have been stored all the same.
    Unavailable { retry_after: Option<Duration> },
    /// Any other error. It concerns this pod, and nothing was stored.
    Refused,
}

/// Retries a request that does not go through the engine's scheduler.
pub struct RetryPolicy {
    pub backoff: Backoff,
    pub max_tries: u32,
    pub is_retryable: fn(&ApiError) -> bool,
}

impl RetryPolicy {
    pub async fn run<T>(
        &self,
        mut request: impl AsyncFnMut() -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let mut retries = 0;
        loop {
            match request().await {
                Err(error) if retries + 1 < self.max_tries && (self.is_retryable)(&error) => {
                    tokio::time::sleep(
                        error.retry_after().unwrap_or_default() + self.backoff.delay(retries),
                    )
                    .await;
                    retries += 1;
                }
                result => return result,
            }
        }
    }
}
