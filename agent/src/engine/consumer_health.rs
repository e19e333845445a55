//! How each consumer has fared with this agent, to say why an acknowledgement is missing.

use std::{collections::BTreeMap, time::Duration};

use super::messages::Contact;
use crate::pod::{Consumer, ConsumerProblem, ConsumerState, LOG_SHIPPERS, Role, Time};
use crate::{config::Config, shipping::Shipping};

/// The consumer's next request, which would end the refusal, may be long in coming, or go to another process.
const REFUSAL_LASTS: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct ConsumerHealth {
    /// Each consumer, with why its latest request was refused, if it was.
    callers: BTreeMap<Consumer, Option<Box<str>>>,
    /// The latest refusal of a caller that named no known consumer.
    unknown_caller: Option<Box<str>>,
    /// `None` stands for callers that named no known consumer.
    last_contacts: BTreeMap<Option<Consumer>, Time>,
}

impl ConsumerHealth {
    /// Returns true if the contact is news.
    pub fn on_contact(&mut self, Contact { consumer, refusal }: Contact, now: Time) -> bool {
        self.last_contacts.insert(consumer.clone(), now);
        match consumer {
            Some(consumer) => self.callers.insert(consumer, refusal.clone()) != Some(refusal),
            None => std::mem::replace(&mut self.unknown_caller, refusal.clone()) != refusal,
        }
    }

    /// A central consumer calls the sweeper, so the pods are all that this agent hears from it.
    pub fn on_stored_acks(&mut self, acks: &[Consumer], config: &Config) {
        for consumer in acks
            .iter()
            .filter(|name| config.consumers.contains_key(*name))
        {
            self.callers.entry(consumer.clone()).or_default();
        }
    }

    pub fn forget_removed(&mut self, config: &Config) {
        self.callers
            .retain(|name, _| config.consumers.contains_key(name));
        let is_known = |name: &Consumer| config.consumers.contains_key(name);
        self.last_contacts
            .retain(|name, _| name.as_ref().is_none_or(is_known));
    }

    /// A wrong token can keep a caller from being named, so a consumer that has never been heard from may be that one.
    /// Most consumers never call the sweeper, so it draws no such conclusion.
    pub fn refused(&self, config: &Config, role: Role, now: Time) -> BTreeMap<Consumer, bool> {
        let callers = config
            .consumers
            .iter()
            .filter(|(_, spec)| spec.calls_the_hook());
        let is_recent = |name: Option<&Consumer>| {
            let last = self.last_contacts.get(&name.cloned());
            last.is_some_and(|at| now < *at + REFUSAL_LASTS)
        };
        let may_be_meant = role == Role::Agent && self.unknown_caller.is_some() && is_recent(None);
        let is_refused = |name| match self.callers.get(name) {
            Some(refusal) => refusal.is_some() && is_recent(Some(name)),
            None => may_be_meant,
        };
        callers
            .map(|(name, _)| (name.clone(), is_refused(name)))
            .collect()
    }

    /// `None` for a consumer that acknowledges by a label, and so never calls.
    pub fn problem_of(
        &self,
        consumer: &Consumer,
        config: &Config,
        shipping: &Shipping,
    ) -> Option<ConsumerProblem> {
        let (why, detail) = match (config.consumers.get(consumer), self.callers.get(consumer)) {
            (None, _) if **consumer == *LOG_SHIPPERS => (ConsumerState::Behind, None),
            (None, _) => (
                ConsumerState::NeverHeard,
                Some("the configuration has no such consumer".into()),
            ),
            (Some(spec), _) if spec.label.is_some() => return None,
            (Some(spec), _) if spec.checkpoint.is_some() => {
                match shipping.checkpoint_error(consumer)? {
                    Some(error) => (ConsumerState::CheckpointUnreadable, Some(error.into())),
                    None => (ConsumerState::Behind, None),
                }
            }
            (_, Some(None)) => (ConsumerState::Behind, None),
            (_, Some(refusal)) => (ConsumerState::Refused, refusal.clone()),
            (_, None) => {
                let hint = |refusal| {
                    format!("it has refused a caller that may be meant: {refusal}").into()
                };
                (
                    ConsumerState::NeverHeard,
                    self.unknown_caller.as_ref().map(hint),
                )
            }
        };
        Some(ConsumerProblem {
            consumer: consumer.clone(),
            why,
            detail,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, config};

    fn refused(health: &ConsumerHealth, second: i64) -> Vec<Consumer> {
        let config = config("consumers: {a: , b: }");
        let all = health.refused(&config, Role::Agent, at(second));
        let refused = all.into_iter().filter(|(_, is_refused)| *is_refused);
        refused.map(|(name, _)| name).collect()
    }

    #[test]
    fn a_refusal_that_is_not_repeated_is_forgotten() {
        for (named, expected) in [(Some("a"), 1), (None, 2)] {
            let mut health = ConsumerHealth::default();
            let contact = Contact {
                consumer: named.map(Into::into),
                refusal: Some("wrong token".into()),
            };
            health.on_contact(contact, at(0));
            assert_eq!(refused(&health, 119).len(), expected);
            assert_eq!(refused(&health, 120), []);
        }
    }
}
