//! Reads a request's body within bounds on its size, its time, and the memory of all bodies together.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::{body::Body, header::EXPECT};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::Refusal;
use crate::server::Request;

const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that is cut off while it writes sees a broken pipe, not the 413.
const LINGER: Duration = Duration::from_millis(500);

/// Returns the body's share of `budget`, or `None` if the budget ran out and the rest was thrown away.
pub async fn read(
    request: Request,
    limit: usize,
    budget: &Semaphore,
    mut keep: impl FnMut(&[u8]),
) -> Result<Option<SemaphorePermit<'_>>, Refusal> {
    let awaits_permission = request.headers().contains_key(EXPECT);
    let mut body = request.into_body();
    let too_large = Refusal::TooLarge(format!("the body is larger than {} KiB", limit / 1024));
    let mut size = 0;
    let mut share = budget.try_acquire_many(0).ok();
    let reading = async {
        while body.size_hint().lower().saturating_add(size) <= limit as u64 {
            let Some(frame) = body.frame().await else { return Ok(()) };
            let frame = frame.map_err(|error| Refusal::Malformed(format!("cannot read the body: {error}")))?;
            let chunk = frame.into_data().unwrap_or_default();
            size += chunk.len() as u64;
            share = share.take().filter(|_| size <= limit as u64).and_then(|mut share| {
                share.merge(budget.try_acquire_many(chunk.len() as u32).ok()?);
                keep(&chunk);
                Some(share)
            });
        }
        Err(too_large)
    };
    match timeout(BODY_TIMEOUT, reading).await.unwrap_or(Err(Refusal::TooSlow)) {
        Ok(()) => Ok(share),
        Err(refusal) => {
            if matches!(refusal, Refusal::TooLarge(_)) && !(awaits_permission && size == 0) {
                let _ = timeout(LINGER, async { while let Some(Ok(_)) = body.frame().await {} }).await;
            }
            Err(refusal)
        }
    }
}
