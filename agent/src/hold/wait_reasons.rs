//! Why a hold's consumers have not acknowledged it.
//!
//! Only the agent knows that, and someone who may read only their own namespace can't ask it. So the agent
//! says it in an Event. On the pod it would take up room, and no promise needs it there.

use serde::{Deserialize, Serialize};

use crate::pod::{
    ConsumerProblem, MAX_UNDRAINED, Undrained, explain_missing_acks, is_consumer_name, labels,
};

pub const HOLD_WAITING: &str = "HoldWaiting";
pub const HOLD_EXPIRED: &str = "HoldExpired";
/// With their details, more would not fit into an Event.
pub const MAX_PROBLEMS: usize = 8;

/// Its JSON is in the Events, and in the conditions that earlier releases stored.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitReasons {
    #[serde(rename = "consumers")]
    pub problems: Vec<ConsumerProblem>,
    #[serde(rename = "logs")]
    pub undrained: Vec<Undrained>,
}

impl WaitReasons {
    /// Anyone can write an Event, so this keeps only what an agent could have said.
    pub fn checked(mut self) -> Self {
        self.undrained
            .retain(|log| is_consumer_name(&log.consumer) && labels::is_dns_label(&log.container));
        self.undrained.truncate(MAX_UNDRAINED);
        self.problems
            .retain(|problem| is_consumer_name(&problem.consumer));
        self.problems.truncate(MAX_PROBLEMS);
        for problem in &mut self.problems {
            *problem = problem.bounded();
        }
        self
    }

    /// Returns one sentence for each cause.
    pub fn causes(&self) -> Vec<String> {
        explain_missing_acks(&self.problems, &self.undrained)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("plain data serializes")
    }
}
