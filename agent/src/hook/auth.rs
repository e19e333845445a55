//! Who may call the hook, and as which consumer.

use std::{net::IpAddr, rc::Rc, sync::Arc};

use hyper::header::AUTHORIZATION;
use tokio::sync::watch;

use super::tokens::{Caller, Tokens};
use super::{
    contacts::Contacts, error::HookError, jwt::Jwt, server::HttpRequest,
    service_accounts::ServiceAccounts,
};
use crate::pod::{Consumer, quoted};
use crate::{config::Config, engine::EngineHandle, kube::Api, shipping::RecordFormat};

#[derive(Clone)]
pub struct Auth {
    pub config: watch::Receiver<Arc<Config>>,
    tokens: Tokens,
    accounts: Rc<ServiceAccounts>,
    contacts: Rc<Contacts>,
}

impl Auth {
    pub async fn start(
        api: &Api,
        config: watch::Receiver<Arc<Config>>,
        engine: EngineHandle,
    ) -> Self {
        let contacts = Rc::new(Contacts::new(engine));
        let tokens = Tokens::start(config.clone(), contacts.clone()).await;
        Self {
            config,
            tokens,
            accounts: ServiceAccounts::new(api.clone()).into(),
            contacts,
        }
    }

    pub(super) async fn caller(
        &self,
        token: Option<Vec<u8>>,
        address: IpAddr,
    ) -> Result<Caller, HookError> {
        let config = self.config.borrow().clone();
        let account = match &token {
            Some(token) => self.accounts.identify(token, &config).await?,
            None => None,
        };
        Ok(Caller {
            token,
            account,
            address,
        })
    }

    pub(super) fn authorize(&self, caller: &Caller, name: &str) -> Result<Consumer, HookError> {
        self.identify(caller, name)
            .inspect(|consumer| self.contacts.accepted(consumer))
    }

    /// The same, for a consumer that must have a `recordFormat`.
    pub(super) fn authorize_records(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(Consumer, RecordFormat), HookError> {
        let consumer = self.identify(caller, name)?;
        let Some(format) = self
            .config
            .borrow()
            .consumers
            .get(name)
            .and_then(|spec| spec.record_format.clone())
        else {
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
                let shown = if self.tokens.contains(name) || Jwt::parse(name.as_bytes()).is_some() {
                    "a token".into()
                } else {
                    quoted(name)
                };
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

    pub(super) fn require_known_caller(&self, caller: &Caller) -> Result<(), HookError> {
        let config = self.config.borrow();
        let is_a_consumer = config
            .consumers
            .keys()
            .any(|consumer| self.tokens.check(caller, consumer, &config).is_ok());
        if is_a_consumer || caller.address.to_canonical().is_loopback() {
            return Ok(());
        }
        let why = match (&caller.token, &caller.account) {
            (None, _) => "it sent no token",
            (_, Some(Err(why))) => why,
            _ => "its token is in no consumer's tokenFile",
        };
        let claimed = caller
            .token
            .as_deref()
            .and_then(Jwt::parse)
            .map(|jwt| jwt.account())
            .unwrap_or_default();
        let meant = config
            .consumers
            .iter()
            .find(|(_, spec)| spec.is_run_by(&claimed));
        self.contacts
            .refused(meant.map(|(name, _)| name), caller.address, why);
        Err(HookError::Unauthorized(format!(
            "a caller that is not on loopback must send its consumer's token: {why}"
        )))
    }
}

pub fn bearer_token(request: &HttpRequest) -> Option<Vec<u8>> {
    let (scheme, token) = request
        .headers()
        .get(AUTHORIZATION)?
        .as_bytes()
        .split_at_checked("Bearer ".len())?;
    scheme
        .eq_ignore_ascii_case(b"Bearer ")
        .then(|| token.trim_ascii().to_vec())
}
