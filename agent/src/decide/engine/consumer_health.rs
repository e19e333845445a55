//! How each consumer has fared with this agent, to say why an acknowledgement is missing.

use std::collections::BTreeMap;

use super::messages::Contact;
use crate::{
    config::schema::Config,
    model::{
        checkpoint::CheckpointRead,
        missing_ack::{ConsumerProblem, ConsumerState},
        state::Consumer,
    },
};

#[derive(Default)]
pub struct ConsumerHealth {
    /// With why its latest request was refused, if it was.
    callers: BTreeMap<Consumer, Option<Box<str>>>,
    /// The latest refusal of a caller that named no known consumer.
    stranger: Option<Box<str>>,
    checkpoints: BTreeMap<Consumer, CheckpointHealth>,
}

#[derive(Default)]
struct CheckpointHealth {
    error: Option<Box<str>>,
    offset_sum: u64,
}

impl ConsumerHealth {
    /// Returns whether that is news.
    pub fn note_contact(&mut self, Contact { consumer, refusal }: Contact) -> bool {
        match consumer {
            Some(consumer) => self.callers.insert(consumer, refusal.clone()) != Some(refusal),
            None => std::mem::replace(&mut self.stranger, refusal.clone()) != refusal,
        }
    }

    /// Returns whether the checkpoint has become readable or unreadable, and whether the shipper has read anything.
    pub fn note_checkpoint(&mut self, read: &CheckpointRead) -> (bool, bool) {
        let health = self.checkpoints.entry(read.consumer.clone()).or_default();
        let error = read.result.as_ref().err().cloned();
        let offset_sum = read.result.as_ref().map_or(health.offset_sum, |checkpoint| checkpoint.offset_sum);
        let news = (error != health.error, offset_sum > health.offset_sum);
        *health = CheckpointHealth { error, offset_sum };
        news
    }

    pub fn forget_removed(&mut self, config: &Config) {
        self.callers.retain(|name, _| config.consumers.contains_key(name));
        self.checkpoints.retain(|name, _| config.checkpoint_of(name).is_some());
    }

    /// A wrong token can keep a caller from being named, so a consumer that has never been heard from may be that one.
    pub fn refused(&self, config: &Config) -> BTreeMap<Consumer, bool> {
        let callers = config.consumers.iter().filter(|(_, spec)| spec.label.is_none() && spec.checkpoint.is_none());
        let is_refused = |name| self.callers.get(name).map_or(self.stranger.is_some(), Option::is_some);
        callers.map(|(name, _)| (name.clone(), is_refused(name))).collect()
    }

    /// `None` for a consumer that acknowledges by a label, and so never calls.
    pub fn problem_of(&self, consumer: &Consumer, config: &Config) -> Option<ConsumerProblem> {
        let (why, detail) = match (config.consumers.get(consumer), self.callers.get(consumer)) {
            (None, _) => (ConsumerState::NeverHeard, Some("the configuration has no such consumer".into())),
            (Some(spec), _) if spec.label.is_some() => return None,
            (Some(spec), _) if spec.checkpoint.is_some() => match &self.checkpoints.get(consumer)?.error {
                Some(error) => (ConsumerState::CheckpointUnreadable, Some(error.clone())),
                None => (ConsumerState::Behind, None),
            },
            (_, Some(None)) => (ConsumerState::Behind, None),
            (_, Some(refusal)) => (ConsumerState::Refused, refusal.clone()),
            (_, None) => {
                let hint = |refusal| format!("it has refused a caller that may be meant: {refusal}").into();
                (ConsumerState::NeverHeard, self.stranger.as_ref().map(hint))
            }
        };
        Some(ConsumerProblem { consumer: consumer.clone(), why, detail })
    }
}
