//! Stores the acknowledgements of consumers that call the sweeper. The node's agent then sees them on the pod.

use std::{rc::Rc, sync::Arc};

use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use crate::config::{Config, Policy};
use crate::engine::{AckResult, Snapshot, read_pod};
use crate::kube::{Api, ApiError, Failure, PodWriter};
use crate::pod::{Consumer, PodRef, SWEEPER_FIELD_MANAGER};
use crate::{hold::HoldWrite, telemetry::LogThrottle};

const MAX_AT_ONCE: usize = 8;

pub struct CentralAcks {
    api: Api,
    config: watch::Receiver<Arc<Config>>,
    dry_run: bool,
    turns: Semaphore,
    throttle: std::cell::RefCell<LogThrottle<u16>>,
}

impl CentralAcks {
    pub fn new(api: Api, config: watch::Receiver<Arc<Config>>, dry_run: bool) -> Self {
        Self {
            api,
            config,
            dry_run,
            turns: Semaphore::new(MAX_AT_ONCE),
            throttle: LogThrottle::every_minute().into(),
        }
    }

    /// The work ends when the receiver is dropped.
    pub fn submit(self: Rc<Self>, consumer: Consumer, pod: PodRef) -> oneshot::Receiver<AckResult> {
        let (mut answer, receiver) = oneshot::channel();
        spawn_local(async move {
            let _turn = tokio::select! {
                turn = self.turns.acquire() => turn,
                () = answer.closed() => return,
            };
            match self.store(consumer, &pod).await {
                Ok(result) => _ = answer.send(result),
                Err(error) if error.failure() == Failure::Gone => {
                    _ = answer.send(AckResult::NoSuchPod)
                }
                Err(error) => {
                    if self.throttle.borrow_mut().allows(error.code()) {
                        warn!(%pod, "cannot store an acknowledgement: {error}");
                    }
                    _ = answer.send(AckResult::CannotStoreNow);
                    // Keeping the turn is what honours a Retry-After.
                    sleep_until(Instant::now() + error.retry_after().unwrap_or_default()).await;
                }
            }
        });
        receiver
    }

    async fn store(&self, consumer: Consumer, id: &PodRef) -> Result<AckResult, ApiError> {
        let Some(pod) = read_pod(&self.api, id).await? else {
            return Ok(AckResult::NoSuchPod);
        };
        if pod.hold.acks.contains(&consumer) {
            return Ok(AckResult::Stored);
        }
        if !self.may_matter(&pod, &consumer) {
            return Ok(AckResult::NothingToStore);
        }
        let write = HoldWrite {
            acks: vec![consumer.clone()],
            ..HoldWrite::default()
        };
        write
            .send(&PodWriter {
                api: &self.api,
                manager: SWEEPER_FIELD_MANAGER,
                pod: id,
            })
            .await?;
        self.api.metrics.count_ack(&consumer, false);
        Ok(AckResult::Stored)
    }

    fn may_matter(&self, pod: &Snapshot, consumer: &Consumer) -> bool {
        if pod.hold.finalizer || pod.hold.release.is_some() {
            return pod.hold.release.is_none() && pod.hold.may_await(pod, consumer);
        }
        // The consumer may be quicker than the agent.
        let wanted = Policy::of(pod, &self.config.borrow()).hold;
        !self.dry_run
            && pod.deletion.is_none()
            && wanted.is_some_and(|terms| terms.wait_for.contains(consumer))
    }
}
