//! The configurations of a run, each with the terms that it must give.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;

use crate::fixtures::{config, terms};
use crate::{config::Config, hold::Terms};

pub const MAX_HOLD: Duration = Duration::from_secs(40);
pub const TTL: Duration = Duration::from_secs(3);
pub const PENDING_TIMEOUT: Duration = Duration::from_secs(5);
pub const SLACK: Duration = Duration::from_secs(6);
/// No rule selects its pods.
pub const UNTOUCHABLE: &str = "untouchable";
/// Writes to its pods fail until long after all other faults have ended.
pub const REFUSING: &str = "refusing";

#[derive(Clone)]
pub struct SimSettings {
    pub config: Arc<Config>,
    pub terms: Option<Terms>,
}

impl SimSettings {
    pub fn random(rng: &mut Rng) -> Self {
        let (rule, terms) = match rng.u8(..5) {
            0 => ("{delay: 7}", Some(terms(&[], 7, 40))),
            1 => ("{waitFor: [a], ackTimeout: 15}", Some(terms(&["a"], 0, 15))),
            2 => (
                "{waitFor: [a, b], delay: 4, ackTimeout: 25}",
                Some(terms(&["a", "b"], 4, 25)),
            ),
            3 => ("{waitFor: [b], ackTimeout: 1h}", Some(terms(&["b"], 0, 40))),
            _ => ("{skip: true}", None),
        };
        let spared = format!("{{match: {{namespaces: [{UNTOUCHABLE}]}}, skip: true}}");
        let action = ["flag", "fail", "delete"][rng.usize(..3)];
        let yaml = format!(
            "consumers: {{a: , b: }}\nhold: [{spared}, {rule}]\nttl: [{spared}, {{afterSuccess: {TTL:?}, afterMissedAck: 0}}]\n\
             pending: [{spared}, {{match: {{ownerKinds: [Job]}}, timeout: {PENDING_TIMEOUT:?}, action: {action}}}]\nlimits: {{maxHold: {MAX_HOLD:?}}}"
        );
        Self {
            config: Arc::new(config(&yaml)),
            terms,
        }
    }
}
