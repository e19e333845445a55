//! Retries a request that does not go through the engine's scheduler.

use super::error::ApiError;
use crate::model::backoff::Backoff;

pub struct RetryPolicy {
    pub backoff: Backoff,
    pub max_tries: u32,
    pub is_retryable: fn(&ApiError) -> bool,
}

impl RetryPolicy {
    pub async fn run<T>(&self, mut request: impl AsyncFnMut() -> Result<T, ApiError>) -> Result<T, ApiError> {
        let mut retries = 0;
        loop {
            match request().await {
                Err(error) if retries + 1 < self.max_tries && (self.is_retryable)(&error) => {
                    tokio::time::sleep(error.retry_after().unwrap_or_default() + self.backoff.delay(retries)).await;
                    retries += 1;
                }
                result => return result,
            }
        }
    }
}
