//! Carries out the engine's requests, and hands each result back as an input.

use std::{cell::RefCell, rc::Rc};

use tokio::sync::watch;
use tracing::{debug, warn};

use super::{handle::EngineHandle, watches::read_pod};
use crate::engine::messages::Input;
use crate::engine::refusal::REFUSED_CONDITION;
use crate::engine::request::{Failed, Reply, Request, Write};
use crate::engine::snapshot::Snapshot;
use crate::hold::WriteMode;
use crate::kube::{Api, ApiError, Failure, PodWriter};
use crate::pending::{Unread, has_live_kubelet, read_evidence};
use crate::pod::PodRef;
use crate::shipping::lost_with_node;
use crate::telemetry::LogThrottle;
use crate::ttl::owner_has_finished;

pub struct RequestRunner {
    api: Api,
    manager: &'static str,
    engine: EngineHandle,
    written: watch::Sender<u64>,
    throttle: RefCell<LogThrottle<(&'static str, u16)>>,
    unreadable: RefCell<LogThrottle<(&'static str, u16)>>,
}

impl RequestRunner {
    pub fn new(
        api: Api,
        manager: &'static str,
        engine: EngineHandle,
        written: watch::Sender<u64>,
    ) -> Self {
        let throttle = LogThrottle::every_minute().into();
        let unreadable = LogThrottle::once().into();
        Self {
            api,
            manager,
            engine,
            written,
            throttle,
            unreadable,
        }
    }

    pub async fn perform(self: Rc<Self>, pod: PodRef, request: Request) {
        let api = &self.api;
        let read_failed = |error| self.failed(&pod, "read about", error);
        let reply = match request {
            Request::Write(write) => {
                let result = self.write(&pod, &write).await;
                Reply::Write(
                    write,
                    result.map_err(|error| self.failed(&pod, "write to", error)),
                )
            }
            Request::ReadPod => {
                let found = read_pod(api, &pod).await.map_err(read_failed);
                let gone = Failed {
                    failure: Failure::Gone,
                    message: String::new(),
                };
                Reply::Pod(found.and_then(|found| found.map(Box::new).ok_or(gone)))
            }
            Request::ReadEvidence(lookup) => {
                let found = read_evidence(api, &pod, &lookup).await.map_err(read_failed);
                for Unread {
                    resource,
                    consequence,
                    error,
                } in found.iter().flat_map(|(_, unread)| unread)
                {
                    self.name_once(resource, consequence, error);
                }
                Reply::Evidence(lookup, found.map(|(evidence, _)| evidence))
            }
            Request::ReadOwner(owner) => {
                let consequence = format!(
                    "a TTL leaves the pods of such an owner in {} alone",
                    owner.api_version
                );
                let found = owner_has_finished(api, &pod.namespace, &owner).await;
                let found = found.map_err(|error| {
                    self.unreadable(&pod, owner.awaited.resource, &consequence, error)
                });
                Reply::Owner(owner, found)
            }
            Request::ReadNode(node) => {
                let consequence = "only its kubelet can fail a pod that the kubelet has taken up";
                let found = has_live_kubelet(api, &node).await;
                Reply::Node(
                    found.map_err(|error| self.unreadable(&pod, "nodes", consequence, error)),
                )
            }
            Request::ReadLostLogs(unread) => {
                let consequence = "logs that go with their node are not reported as lost";
                let found = lost_with_node(api, &pod, &unread).await;
                Reply::LostLogs(
                    found.map_err(|error| self.unreadable(&pod, "nodes", consequence, error)),
                )
            }
        };
        self.engine.send(Input::Reply(pod.uid, reply)).await;
    }

    async fn write(&self, pod: &PodRef, write: &Write) -> Result<Option<Box<Snapshot>>, ApiError> {
        let writer = PodWriter {
            api: &self.api,
            manager: self.manager,
            pod,
        };
        let answer = match write {
            // The pod has gone, so the answer is not worth parsing.
            Write::Hold(write) if write.mode == WriteMode::LetsPodGo => {
                write.send(&writer).await?;
                None
            }
            Write::Hold(write) => Some(write.send(&writer).await?),
            Write::Detach(detach) => detach.send(&writer).await?,
            Write::Pending(write) => write.send(&writer).await?,
            Write::Ttl(_) => writer.delete_if_unchanged().await.map(|()| None)?,
            Write::Refusal(refusal) => {
                let shown = refusal
                    .as_ref()
                    .map(|refusal| (refusal.attempt.into_str(), &*refusal.message));
                Some(
                    writer
                        .patch(writer.condition(REFUSED_CONDITION, shown))
                        .await?,
                )
            }
        };
        let Some(json) = answer else { return Ok(None) };
        let stored = Snapshot::read(&json, self.api.own_namespace())?;
        if stored.id.uid != pod.uid {
            return Err(ApiError::Malformed(
                "the answer to a write is not the pod".into(),
            ));
        }
        self.written.send_replace(stored.id.resource_version);
        Ok(Some(Box::new(stored)))
    }

    fn failed(&self, pod: &PodRef, doing: &'static str, error: ApiError) -> Failed {
        let failure = error.failure();
        let is_trouble = matches!(
            failure,
            Failure::Refused | Failure::TooLarge | Failure::Unavailable { .. }
        );
        if is_trouble && self.throttle.borrow_mut().allows((doing, error.code())) {
            warn!(%pod, "cannot {doing} a pod: {error}; will keep trying");
        } else {
            debug!(%pod, "cannot {doing} a pod: {error}");
        }
        Failed {
            failure,
            message: error.to_string(),
        }
    }

    /// A missing right or a missing kind lasts, so it is named only once.
    fn unreadable(
        &self,
        pod: &PodRef,
        resource: &'static str,
        consequence: &str,
        error: ApiError,
    ) -> Failed {
        if !matches!(error.code(), 403 | 404) {
            return self.failed(pod, "read about", error);
        }
        self.name_once(resource, consequence, &error);
        Failed {
            failure: error.failure(),
            message: error.to_string(),
        }
    }

    fn name_once(&self, resource: &'static str, consequence: &str, error: &ApiError) {
        if self
            .unreadable
            .borrow_mut()
            .allows((resource, error.code()))
        {
            warn!("cannot get {resource}, so {consequence}: {error}");
        }
    }
}
