//! How each consumer has fared with this agent, to say why an acknowledgement is missing.

use std::{collections::BTreeMap, time::Duration};

use super::messages::Contact;
use crate::pod::{Consumer, ConsumerProblem, ConsumerState, LOG_SHIPPERS, Role, Time};
use crate::{config::Config, shipping::Shipping};

/// The consumer's next request, which would end the refusal, may go to another sweeper or to an agent.
const SWEEPER_REMEMBERS: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct ConsumerHealth {
    /// Each consumer, with why its latest request was refused, if it was.
    callers: BTreeMap<Consumer, Option<Box<str>>>,
    /// The latest refusal of a caller that named no known consumer.
    unknown_caller: Option<Box<str>>,
    last_contacts: BTreeMap<Consumer, Time>,
}

impl ConsumerHealth {
    /// Returns true if the contact is news.
    pub fn on_contact(&mut self, Contact { consumer, refusal }: Contact, now: Time) -> bool {
        self.last_contacts
            .extend(consumer.clone().map(|name| (name, now)));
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
        self.last_contacts
            .retain(|name, _| config.consumers.contains_key(name));
    }

    /// A wrong token can keep a caller from being named, so a consumer that has never been heard from may be that one.
    /// Most consumers never call the sweeper, so it draws no such conclusion.
    pub fn refused(&self, config: &Config, role: Role, now: Time) -> BTreeMap<Consumer, bool> {
        let callers = config
            .consumers
            .iter()
            .filter(|(_, spec)| spec.calls_the_hook());
        let may_be_meant = role == Role::Agent && self.unknown_caller.is_some();
        let is_refused = |name| self.callers.get(name).map_or(may_be_meant, Option::is_some);
        let is_current = |name| {
            role == Role::Agent
                || self
                    .last_contacts
                    .get(name)
                    .is_some_and(|at| now < *at + SWEEPER_REMEMBERS)
        };
        callers
            .map(|(name, _)| (name.clone(), is_refused(name) && is_current(name)))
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
