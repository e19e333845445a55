//! The consumers' bearer tokens, kept in step with their files.

use std::{cell::RefCell, collections::BTreeMap, net::IpAddr, rc::Rc, sync::Arc};

use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tracing::error;

use crate::config::{Config, FileReader, POLL};
use crate::pod::{Consumer, sanitize_path};

const MAX_TOKEN_FILE: usize = 64 * 1024;

/// Has no `Debug`, so that no token can reach a log.
#[derive(Clone)]
pub struct Tokens(Rc<RefCell<TokenFiles>>);

type TokenFiles = BTreeMap<Consumer, Result<Vec<String>, String>>;

pub struct Caller {
    pub token: Option<Vec<u8>>,
    pub address: IpAddr,
}

async fn read_tokens(reader: &mut FileReader) -> Result<Vec<String>, String> {
    let text = reader.read().await?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
    let tokens: Vec<_> = lines.map(str::to_owned).collect();
    if tokens.is_empty() { Err(format!("{} holds no token", sanitize_path(&reader.path))) } else { Ok(tokens) }
}

/// Keeps `readers` in step with the configuration.
async fn read_all(config: &Config, readers: &mut BTreeMap<Consumer, FileReader>) -> TokenFiles {
    readers.retain(|name, reader| {
        config.consumers.get(name).is_some_and(|spec| spec.token_file.as_ref() == Some(&reader.path))
    });
    for (name, spec) in &config.consumers {
        if let Some(path) = &spec.token_file {
            readers.entry(name.clone()).or_insert_with(|| FileReader::new(path, MAX_TOKEN_FILE));
        }
    }
    let mut files = TokenFiles::new();
    for (name, reader) in readers {
        files.insert(
            name.clone(),
            read_tokens(reader).await.map_err(|why| format!("consumers.{name}.tokenFile: {why}")),
        );
    }
    files
}

impl Tokens {
    pub async fn load(config: &Config) -> Result<Self, Vec<String>> {
        let files = read_all(config, &mut BTreeMap::new()).await;
        let problems: Vec<_> = files.values().filter_map(|file| file.as_ref().err().cloned()).collect();
        if problems.is_empty() { Ok(Self(Rc::new(RefCell::new(files)))) } else { Err(problems) }
    }

    pub async fn follow(self, mut config: watch::Receiver<Arc<Config>>) {
        let mut readers = BTreeMap::new();
        loop {
            tokio::select! {
                Ok(()) = config.changed() => {}
                () = tokio::time::sleep(POLL) => {}
            }
            let current = config.borrow_and_update().clone();
            let before = self.0.replace(read_all(&current, &mut readers).await);
            for (name, file) in &*self.0.borrow() {
                if let Some(problem) = file.as_ref().err().filter(|_| before.get(name) != Some(file)) {
                    error!("{problem}; its requests are refused until that is fixed");
                }
            }
        }
    }

    pub fn contains(&self, text: &str) -> bool {
        self.0.borrow().values().flatten().flatten().any(|token| token.as_bytes().ct_eq(text.as_bytes()).into())
    }

    /// The error says what the caller must change.
    pub fn check(&self, caller: &Caller, consumer: &str, config: &Config) -> Result<(), String> {
        if config.consumers.get(consumer).is_some_and(|spec| spec.token_file.is_none()) {
            let is_local = caller.address.to_canonical().is_loopback();
            return if is_local {
                Ok(())
            } else {
                Err(format!("consumer {consumer} has no tokenFile, so it may call only from loopback"))
            };
        }
        let Some(given) = &caller.token else {
            return Err(format!("consumer {consumer} must send its token as \"Authorization: Bearer TOKEN\""));
        };
        let files = self.0.borrow();
        let mut tokens = files.get(consumer).into_iter().flatten().flatten();
        match tokens.any(|token| token.as_bytes().ct_eq(given).into()) {
            true => Ok(()),
            false => Err(format!("the token is not in the tokenFile of consumer {consumer}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::config;

    #[tokio::test]
    async fn a_consumer_without_a_token_file_may_call_only_from_loopback() {
        let config = config("consumers: {a: }");
        let tokens = Tokens::load(&config).await.ok().unwrap();
        let accepted = |address: &str| {
            tokens.check(&Caller { token: None, address: address.parse().unwrap() }, "a", &config).is_ok()
        };
        assert_eq!(["127.0.0.1", "::1", "::ffff:127.0.0.1", "192.0.2.1"].map(accepted), [true, true, true, false]);
    }
}
