//! The journal says what became of a log. Unlike a pod's note, it outlasts the log's files.

use serde::{Deserialize, Serialize};

use super::account::{LogEvent, LogResult, LossReason};
use super::names::PodName;
use super::pod_logs::PodLogs;
use crate::pod::Time;

/// One line of the journal.
#[derive(Serialize, Deserialize)]
pub struct JournalEntry {
    pub at: Time,
    pub pod: PodName,
    pub owner: Option<Box<str>>,
    pub container: Box<str>,
    pub restart: u32,
    pub fact: Fact,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Fact {
    Counted(LogResult),
    Lost(LossReason),
    Removed {
        reason: LossReason,
        started_at: Option<Time>,
        ended_at: Option<Time>,
        bytes: u64,
    },
}

impl JournalEntry {
    /// `None` for an event that the journal leaves out.
    pub fn of(event: &LogEvent, logs: &PodLogs, now: Time) -> Option<Self> {
        let entry = |container: &str, restart: u32, fact| Self {
            at: now,
            pod: logs.name.clone(),
            owner: logs.note.owner.clone(),
            container: container.into(),
            restart,
            fact,
        };
        match event {
            LogEvent::Counted {
                container,
                restart,
                result,
            } => Some(entry(container, *restart, Fact::Counted(*result))),
            LogEvent::Lost(loss) => Some(entry(
                &loss.container,
                loss.restart,
                Fact::Lost(loss.reason),
            )),
            LogEvent::Removed(removal) => {
                let fact = Fact::Removed {
                    reason: removal.reason,
                    started_at: removal.started_at,
                    ended_at: removal.ended_at,
                    bytes: removal.bytes,
                };
                Some(entry(&removal.container, removal.restart, fact))
            }
            _ => None,
        }
    }

    /// The newline comes first, so that a line which a crash has cut short spoils no other.
    pub fn to_line(&self) -> String {
        let json = serde_json::to_string(self).expect("plain data serializes");
        format!("\n{json}")
    }
}
