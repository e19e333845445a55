//! Carries out the engine's requests and hands each result back as an input.

use std::{cell::RefCell, rc::Rc};

use tokio::{sync::watch, task::spawn_local};
use tracing::{debug, warn};

use crate::{
    api::{client::Api, error::ApiError},
    decide::engine::Input,
    input::{engine_handle::EngineHandle, events, pods, summary::summarize},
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
}

impl RequestRunner {
    pub fn new(api: Api, manager: &'static str, engine: EngineHandle, written: watch::Sender<u64>) -> Self {
        Self(Rc::new(RequestContext {
            api,
            manager,
            engine,
            written,
            throttle: RefCell::new(LogThrottle::every_minute()),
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
            Request::ReadEvents => events::diagnose(&self.api, pod).await.map(Reply::Diagnosed),
            Request::ReadPod | Request::ReadAnnotations => {
                let found = pods::refresh(&self.api, pod).await?;
                Ok(found.map_or(Reply::Failed(Failure::Gone), |pod| Reply::Done(Some(Box::new(pod)))))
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
        if is_trouble && self.throttle.borrow_mut().allows((doing, error.code())) {
            warn!(%pod, "cannot {doing} a pod: {error}; will keep trying");
        } else {
            debug!(%pod, "cannot {doing} a pod: {error}");
        }
        Reply::Failed(failure)
    }
}
