//! Reads a request's body within bounds on its size, its time, and the memory of all bodies together.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use hyper::{body::Body, header::EXPECT};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{error::HookError, server::HttpRequest};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// So much of each body is outside the budget, so that large ones cannot shut out a single acknowledgement.
const FREE_BYTES: usize = 1024;
/// A client that is cut off while it writes sees a broken pipe, not the 413.
const LINGER: Duration = Duration::from_millis(500);

/// Returns `store` with the body pushed into it, and the body's share of `budget`.
/// `None` if the budget ran out, and the body was thrown away.
pub async fn read<S>(
    request: HttpRequest,
    limit: usize,
    budget: &Arc<Semaphore>,
    store: S,
    push: fn(&mut S, &[u8]),
) -> Result<Option<(S, OwnedSemaphorePermit)>, HookError> {
    let awaits_permission = request.headers().contains_key(EXPECT);
    let mut body = request.into_body();
    let mut size = 0;
    let reading = async {
        let reserve = |bytes: usize| budget.clone().try_acquire_many_owned(bytes as u32).ok();
        let mut kept = reserve(0).map(|share| (store, share));
        while body.size_hint().lower().saturating_add(size) <= limit as u64 {
            let Some(frame) = body.frame().await else {
                return Ok(kept);
            };
            let frame = frame
                .map_err(|error| HookError::Malformed(format!("cannot read the body: {error}")))?;
            let chunk = frame.into_data().unwrap_or_default();
            size += chunk.len() as u64;
            if size > limit as u64 {
                break;
            }
            let past_free_bytes = (size as usize).saturating_sub(FREE_BYTES);
            kept = kept.and_then(|(mut store, mut share)| {
                share.merge(reserve(chunk.len().min(past_free_bytes))?);
                push(&mut store, &chunk);
                Some((store, share))
            });
        }
        let limit = if limit < 1 << 20 {
            format!("{} KiB", limit >> 10)
        } else {
            format!("{} MiB", limit >> 20)
        };
        Err(HookError::TooLarge(format!(
            "the body is larger than {limit}"
        )))
    };
    let result = timeout(BODY_TIMEOUT, reading)
        .await
        .unwrap_or(Err(HookError::TooSlow));
    if matches!(result, Err(HookError::TooLarge(_))) && !(awaits_permission && size == 0) {
        let _ = timeout(LINGER, async {
            while let Some(Ok(_)) = body.frame().await {}
        })
        .await;
    }
    result
}
