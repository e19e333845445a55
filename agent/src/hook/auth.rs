//! Who may call the hook, and as which consumer.

use std::{rc::Rc, sync::Arc};

use hyper::header::AUTHORIZATION;
use tokio::sync::watch;

use super::tokens::{Caller, Tokens};
use super::{contacts::Contacts, error::HookError, server::HttpRequest};
use crate::pod::{Consumer, quoted};
use crate::{config::Config, shipping::RecordFormat};

#[derive(Clone)]
pub struct Auth {
    pub config: watch::Receiver<Arc<Config>>,
    pub tokens: Tokens,
    pub contacts: Rc<Contacts>,
}

impl Auth {
    pub fn authorize(&self, caller: &Caller, name: &str) -> Result<Consumer, HookError> {
        self.identify(caller, name).inspect(|consumer| self.contacts.accepted(consumer))
    }

    /// The same, for a consumer that must have a `recordFormat`.
    pub fn authorize_records(&self, caller: &Caller, name: &str) -> Result<(Consumer, RecordFormat), HookError> {
        let consumer = self.identify(caller, name)?;
        let Some(format) = self.config.borrow().consumers.get(name).and_then(|spec| spec.record_format.clone()) else {
            let why = format!("consumer {consumer} has no recordFormat");
            self.contacts.refused(Some(&consumer), caller.address, &why);
            return Err(HookError::UnknownConsumer(why));
        };
        self.contacts.accepted(&consumer);
        Ok((consumer, format))
    }

    fn identify(&self, caller: &Caller, name: &str) -> Result<Consumer, HookError> {
        let config = self.config.borrow();
        let consumer = match config.consumer(name) {
            Ok((consumer, _)) => consumer,
            Err(message) => {
                // The message lists the consumers, which is not for an unknown caller to see.
                self.require_known_caller(caller)?;
                // A token in the wrong field must not reach the log.
                let shown = if self.tokens.contains(name) { "a token".into() } else { quoted(name) };
                let why = format!("it gave {shown} as its name, and no consumer is called that");
                self.contacts.refused(None, caller.address, &why);
                return Err(HookError::UnknownConsumer(message));
            }
        };
        if let Err(why) = self.tokens.check(caller, consumer, &config) {
            self.contacts.refused(Some(consumer), caller.address, &why);
            return Err(HookError::Unauthorized(why));
        }
        Ok(consumer.clone())
    }

    pub fn require_known_caller(&self, caller: &Caller) -> Result<(), HookError> {
        let config = self.config.borrow();
        let is_a_consumer =
            config.consumers.keys().any(|consumer| self.tokens.check(caller, consumer, &config).is_ok());
        if is_a_consumer || caller.address.to_canonical().is_loopback() {
            return Ok(());
        }
        let why = if caller.token.is_some() { "its token is in no consumer's tokenFile" } else { "it sent no token" };
        self.contacts.refused(None, caller.address, why);
        Err(HookError::Unauthorized(
            "a caller that is not on loopback must send a token from its consumer's tokenFile".into(),
        ))
    }
}

pub fn bearer_token(request: &HttpRequest) -> Option<Vec<u8>> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii().to_vec())
}
