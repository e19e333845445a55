//! Who may call the hook, and as which consumer.

use std::sync::Arc;

use hyper::header::AUTHORIZATION;
use tokio::sync::watch;

use super::error::HookError;
use crate::{
    config::schema::Config,
    input::{
        server::HttpRequest,
        tokens::{Caller, Tokens},
    },
    model::state::Consumer,
};

#[derive(Clone)]
pub struct Auth {
    pub config: watch::Receiver<Arc<Config>>,
    pub tokens: Tokens,
}

impl Auth {
    pub fn authorize(&self, caller: &Caller, name: &str) -> Result<Consumer, HookError> {
        let config = self.config.borrow();
        let consumer = match config.consumer(name) {
            Ok((consumer, _)) => consumer,
            Err(message) => {
                // The message lists the consumers, which is not for an unknown caller to see.
                self.require_known_caller(caller)?;
                return Err(HookError::UnknownConsumer(message));
            }
        };
        self.tokens.check(caller, consumer, &config).map_err(HookError::Unauthorized)?;
        Ok(consumer.clone())
    }

    pub fn require_known_caller(&self, caller: &Caller) -> Result<(), HookError> {
        let config = self.config.borrow();
        let is_a_consumer =
            config.consumers.keys().any(|consumer| self.tokens.check(caller, consumer, &config).is_ok());
        if is_a_consumer || caller.address.to_canonical().is_loopback() {
            return Ok(());
        }
        Err(HookError::Unauthorized(
            "a caller that is not on loopback must send a token from its consumer's tokenFile".into(),
        ))
    }
}

pub fn bearer_token(request: &HttpRequest) -> Option<Vec<u8>> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii().to_vec())
}
