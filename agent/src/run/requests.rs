//! Carries out the engine's requests and hands each result back as an input.

use std::{cell::RefCell, rc::Rc};

use tokio::{sync::watch, task::spawn_local};
use tracing::{debug, warn};

use crate::{
    api::{client::Api, error::ApiError},
    decide::engine::Input,
    input::{
        engine_handle::EngineHandle,
        lookup::{self, Unread},
        pods, related,
        summary::summarize,
    },
    model::{
        pod::PodRef,
        request::{Failure, Reply, Request},
    },
    output::write,
    telemetry::throttle::LogThrottle,
};

pub struct RequestRunner(Rc<RequestContext>);

struct RequestContext {
    api: Api,
    manager: &'static str,
    engine: EngineHandle,
    written: watch::Sender<u64>,
    throttle: RefCell<LogThrottle<(&'static str, u16)>>,
    unreadable: RefCell<LogThrottle<(&'static str, u16)>>,
}

impl RequestRunner {
    pub fn new(api: Api, manager: &'static str, engine: EngineHandle, written: watch::Sender<u64>) -> Self {
        Self(Rc::new(RequestContext {
            api,
            manager,
            engine,
            written,
            throttle: RefCell::new(LogThrottle::every_minute()),
            unreadable: RefCell::new(LogThrottle::once()),
        }))
    }

    pub fn start(&self, pod: PodRef, request: Request) {
        let context = self.0.clone();
        spawn_local(async move {
            let reply =
                context.perform(&pod, &request).await.unwrap_or_else(|error| context.failed(&pod, &request, &error));
            context.engine.send(Input::Reply { uid: pod.uid, reply }).await;
        });
    }
}

impl RequestContext {
    async fn perform(&self, pod: &PodRef, request: &Request) -> Result<Reply, ApiError> {
        match request {
            Request::ReadEvidence(lookup) => {
                let (evidence, unread) = lookup::read(&self.api, pod, lookup).await?;
                for Unread { resource, consequence, error } in unread {
                    self.name_once(resource, consequence, &error);
                }
                Ok(Reply::Evidence(evidence))
            }
            Request::ReadOwner(owner) => {
                let has_finished = related::owner_has_finished(&self.api, &pod.namespace, owner).await?;
                Ok(Reply::Owner { has_finished })
            }
            Request::ReadNode(node) => {
                Ok(Reply::Node { has_live_kubelet: related::has_live_kubelet(&self.api, node).await? })
            }
            Request::ReadPod | Request::ReadAnnotations => {
                let found = pods::refresh(&self.api, pod).await?;
                Ok(found.map_or(Failure::Gone.into(), |pod| Reply::Done(Some(Box::new(pod)))))
            }
            Request::Write(write) => {
                let Some(json) = write::send(&self.api, self.manager, pod, write).await? else {
                    return Ok(Reply::Done(None));
                };
                let stored = summarize(&json, self.api.own_namespace())?;
                if stored.id.uid != pod.uid {
                    return Err(ApiError::Malformed("the answer to a write is not the pod".into()));
                }
                self.written.send_replace(stored.id.resource_version);
                Ok(Reply::Done(Some(Box::new(stored))))
            }
        }
    }

    fn failed(&self, pod: &PodRef, request: &Request, error: &ApiError) -> Reply {
        let failure = error.failure();
        let doing = if matches!(request, Request::Write(_)) { "write to" } else { "read about" };
        let is_trouble = matches!(failure, Failure::Refused | Failure::TooLarge | Failure::Unavailable { .. });
        let lasts = matches!(error.code(), 403 | 404);
        if let Request::ReadOwner(owner) = request
            && lasts
        {
            self.name_once(
                owner.resource,
                &format!("a TTL leaves the pods of such an owner in {} alone", owner.api_version),
                error,
            );
        } else if matches!(request, Request::ReadNode(_)) && lasts {
            self.name_once("nodes", "only its kubelet can fail a pod that the kubelet has taken up", error);
        } else if is_trouble && self.throttle.borrow_mut().allows((doing, error.code())) {
            warn!(%pod, "cannot {doing} a pod: {error}; will keep trying");
        } else {
            debug!(%pod, "cannot {doing} a pod: {error}");
        }
        Reply::Failed(failure, error.to_string())
    }

    fn name_once(&self, resource: &'static str, consequence: &str, error: &ApiError) {
        if self.unreadable.borrow_mut().allows((resource, error.code())) {
            warn!("cannot get {resource}, so {consequence}: {error}");
        }
    }
}
