//! The consumers' bearer tokens, kept in step with their files.

use std::{cell::RefCell, collections::BTreeMap, net::IpAddr, rc::Rc, sync::Arc};

use subtle::ConstantTimeEq;
use tokio::{sync::watch, task::spawn_local};
use tracing::error;

use super::{contacts::Contacts, service_accounts::Verdict};
use crate::config::{Config, FileReader, POLL};
use crate::pod::{Consumer, sanitize_path};

const MAX_TOKEN_FILE: usize = 64 * 1024;

/// Has no `Debug`, so that no token can reach a log.
#[derive(Clone, Default)]
pub struct Tokens(Rc<RefCell<TokenFiles>>);

type TokenFiles = BTreeMap<Consumer, Result<Vec<String>, String>>;

pub struct Caller {
    pub token: Option<Vec<u8>>,
    /// Present if the token is a service account's.
    pub account: Option<Verdict>,
    pub address: IpAddr,
}

async fn read_tokens(reader: &mut FileReader) -> Result<Vec<String>, String> {
    let text = reader.read().await?;
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let tokens: Vec<_> = lines.map(str::to_owned).collect();
    if tokens.is_empty() {
        Err(format!("{} holds no token", sanitize_path(&reader.path)))
    } else {
        Ok(tokens)
    }
}

/// Keeps `readers` in step with the configuration.
async fn read_all(config: &Config, readers: &mut BTreeMap<Consumer, FileReader>) -> TokenFiles {
    readers.retain(|name, reader| {
        config
            .consumers
            .get(name)
            .is_some_and(|spec| spec.token_file.as_ref() == Some(&reader.path))
    });
    for (name, spec) in &config.consumers {
        if let Some(path) = &spec.token_file {
            readers
                .entry(name.clone())
                .or_insert_with(|| FileReader::new(path, MAX_TOKEN_FILE));
        }
    }
    let mut files = TokenFiles::new();
    for (name, reader) in readers {
        files.insert(
            name.clone(),
            read_tokens(reader)
                .await
                .map_err(|why| format!("consumers.{name}.tokenFile: {why}")),
        );
    }
    files
}

impl Tokens {
    /// A file that can't be read refuses only its own consumer.
    pub async fn start(mut config: watch::Receiver<Arc<Config>>, contacts: Rc<Contacts>) -> Self {
        let tokens = Self::default();
        let mut readers = BTreeMap::new();
        tokens.read(&mut config, &mut readers, &contacts).await;
        let followed = tokens.clone();
        spawn_local(async move {
            loop {
                tokio::select! {
                    Ok(()) = config.changed() => {}
                    () = tokio::time::sleep(POLL) => {}
                }
                followed.read(&mut config, &mut readers, &contacts).await;
            }
        });
        tokens
    }

    async fn read(
        &self,
        config: &mut watch::Receiver<Arc<Config>>,
        readers: &mut BTreeMap<Consumer, FileReader>,
        contacts: &Contacts,
    ) {
        let current = config.borrow_and_update().clone();
        let before = self.0.replace(read_all(&current, readers).await);
        for (name, file) in &*self.0.borrow() {
            if before.get(name) != Some(file)
                && let Some(problem) = file.as_ref().err()
            {
                error!("{problem}; its requests are refused until that is fixed");
            }
            match (file, before.get(name)) {
                _ if current.consumers[name].service_account.is_some() => {}
                (Err(problem), _) => contacts.would_refuse(name, problem),
                (Ok(_), Some(Err(_))) => contacts.accepted(name),
                (Ok(_), _) => {}
            }
        }
    }

    pub fn contains(&self, text: &str) -> bool {
        self.0
            .borrow()
            .values()
            .flatten()
            .flatten()
            .any(|token| token.as_bytes().ct_eq(text.as_bytes()).into())
    }

    /// The error says what the caller must change.
    pub fn check(&self, caller: &Caller, consumer: &str, config: &Config) -> Result<(), String> {
        let spec = config
            .consumers
            .get(consumer)
            .ok_or("there is no such consumer")?;
        if !spec.has_credentials() {
            let is_local = caller.address.to_canonical().is_loopback();
            return if is_local {
                Ok(())
            } else {
                Err(format!(
                    "consumer {consumer} has no serviceAccount and no tokenFile, so it may call only from loopback"
                ))
            };
        }
        let Some(given) = &caller.token else {
            return Err(format!(
                "consumer {consumer} must send its token as \"Authorization: Bearer TOKEN\""
            ));
        };
        let files = self.0.borrow();
        let file = files.get(consumer);
        if file
            .into_iter()
            .flatten()
            .flatten()
            .any(|token| token.as_bytes().ct_eq(given).into())
        {
            return Ok(());
        }
        match (&caller.account, file) {
            (Some(Ok(account)), _) if spec.is_run_by(account) => Ok(()),
            (Some(Ok(account)), _) => Err(format!(
                "{account} is not the serviceAccount of consumer {consumer}"
            )),
            (Some(Err(why)), _) if spec.service_account.is_some() => Err(why.clone()),
            (_, None) if spec.token_file.is_none() => Err(format!(
                "consumer {consumer} must send a projected token of its serviceAccount"
            )),
            (_, Some(Err(_))) => Err(format!(
                "podhold cannot read the tokenFile of consumer {consumer}"
            )),
            _ => Err(format!(
                "the token is not in the tokenFile of consumer {consumer}"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::config;

    #[test]
    fn a_consumer_without_credentials_may_call_only_from_loopback() {
        let config = config("consumers: {a: }");
        let tokens = Tokens::default();
        let accepted = |address: &str| {
            tokens
                .check(
                    &Caller {
                        token: None,
                        account: None,
                        address: address.parse().unwrap(),
                    },
                    "a",
                    &config,
                )
                .is_ok()
        };
        assert_eq!(
            ["127.0.0.1", "::1", "::ffff:127.0.0.1", "192.0.2.1"].map(accepted),
            [true, true, true, false]
        );
    }
}
