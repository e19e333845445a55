//! Carries out the engine's requests and hands each result back as an input.

use std::{cell::RefCell, rc::Rc};

use tokio::{sync::watch, task::spawn_local};
use tracing::{debug, warn};

use crate::{
    api::{Api, ApiError},
    complaints::Complaints,
    decide::{
        engine::Input,
        pod::PodRef,
        request::{Failure, Reply, Request},
    },
    input::{clues, mailbox::Mailbox, pods, summary::summarize},
    output::write,
};

pub struct Requests(Rc<Shared>);

struct Shared {
    api: Api,
    manager: String,
    mailbox: Mailbox,
    written: watch::Sender<u64>,
    complaints: RefCell<Complaints<(&'static str, u16)>>,
}

impl Requests {
    pub fn new(api: Api, manager: String, mailbox: Mailbox, written: watch::Sender<u64>) -> Self {
        Self(Rc::new(Shared { api, manager, mailbox, written, complaints: RefCell::default() }))
    }

    pub fn start(&self, pod: PodRef, request: Request) {
        let shared = self.0.clone();
        spawn_local(async move {
            let reply =
                shared.perform(&pod, &request).await.unwrap_or_else(|error| shared.failed(&pod, &request, &error));
            shared.mailbox.tell(Input::Reply { uid: pod.uid, reply }).await;
        });
    }
}

impl Shared {
    async fn perform(&self, pod: &PodRef, request: &Request) -> Result<Reply, ApiError> {
        match request {
            Request::ReadEvents => clues::diagnose(&self.api, pod).await.map(Reply::Diagnosed),
            Request::ReadPod => {
                let found = pods::refresh(&self.api, pod).await?;
                Ok(found.map_or(Reply::Failed(Failure::Gone), |pod| Reply::Done(Some(Box::new(pod)))))
            }
            Request::Write(write) => {
                let Some(json) = write::send(&self.api, &self.manager, pod, write).await? else {
                    return Ok(Reply::Done(None));
                };
                let stored = summarize(&json, self.api.own_namespace())?;
                if stored.id.uid != pod.uid {
                    return Err(ApiError::Malformed("the answer to a write is not the pod".into()));
                }
                self.written.send_replace(stored.id.version);
                Ok(Reply::Done(Some(Box::new(stored))))
            }
        }
    }

    fn failed(&self, pod: &PodRef, request: &Request, error: &ApiError) -> Reply {
        let failure = write::classify(error);
        let doing = if matches!(request, Request::Write(_)) { "write to" } else { "read about" };
        let is_trouble = matches!(failure, Failure::Refused | Failure::Unavailable { .. });
        if is_trouble && self.complaints.borrow_mut().is_due((doing, error.code())) {
            warn!(%pod, "cannot {doing} a pod: {error}; will keep trying");
        } else {
            debug!(%pod, "cannot {doing} a pod: {error}");
        }
        Reply::Failed(failure)
    }
}
