//! Tells the log and the engine who calls the hook, and who is refused.

use std::{cell::RefCell, net::IpAddr, time::Duration};

use tracing::warn;

use crate::engine::{Contact, EngineHandle, Input};
use crate::pod::{Consumer, sanitize};
use crate::telemetry::LogThrottle;

/// Each change makes the engine look at every waiting pod.
const REPEAT_TO_ENGINE: Duration = Duration::from_secs(1);
const MAX_REFUSAL: usize = 300;

pub struct Contacts {
    engine: EngineHandle,
    sent: RefCell<LogThrottle<(Option<Consumer>, bool)>>,
    logged: RefCell<LogThrottle<Option<Consumer>>>,
}

impl Contacts {
    pub fn new(engine: EngineHandle) -> Self {
        Self {
            engine,
            sent: LogThrottle::every(REPEAT_TO_ENGINE).into(),
            logged: LogThrottle::every_minute().into(),
        }
    }

    pub fn accepted(&self, consumer: &Consumer) {
        self.send(Contact {
            consumer: Some(consumer.clone()),
            refusal: None,
        });
    }

    /// `consumer` is `None` unless the caller named one that is configured.
    pub fn refused(&self, consumer: Option<&Consumer>, from: IpAddr, why: &str) {
        let why = sanitize(why, MAX_REFUSAL);
        if self.logged.borrow_mut().allows(consumer.cloned()) {
            warn!(consumer = consumer.map(|name| &**name), %from, "refusing a request to the hook: {why}");
        }
        self.send(Contact {
            consumer: consumer.cloned(),
            refusal: Some(why.into()),
        });
    }

    /// Call again and again while a consumer would be refused, so that this shows before it calls.
    pub fn would_refuse(&self, consumer: &Consumer, why: &str) {
        self.send(Contact {
            consumer: Some(consumer.clone()),
            refusal: Some(sanitize(why, MAX_REFUSAL).into()),
        });
    }

    fn send(&self, contact: Contact) {
        let mut sent = self.sent.borrow_mut();
        if sent.allows((contact.consumer.clone(), contact.refusal.is_some()))
            && !self.engine.try_send(Input::Contact(contact))
        {
            sent.reset();
        }
    }
}
