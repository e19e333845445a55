//! All that this feature reads from a pod.

use super::{containers, scheduling, startup::Startup};
use crate::pending::cause::{Cause, Diagnosis};
use crate::pending::flag::{Flag, STUCK_CONDITION, STUCK_LABEL};
use crate::pod::{AGENT_FIELD_MANAGER, Phase, SWEEPER_FIELD_MANAGER, WirePod};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PendingStatus {
    /// Present until the pod is reported as started.
    pub startup: Option<Box<Startup>>,
    pub flag: Option<Box<Flag>>,
    /// The pod has the `activeDeadlineSeconds` by which podhold fails it.
    pub has_fail_deadline: bool,
}

impl PendingStatus {
    pub fn read(pod: &WirePod, phase: Phase) -> Self {
        let WirePod {
            metadata,
            spec,
            status,
        } = pod;
        let all_ran = !status.container_statuses.is_empty()
            && status.container_statuses.iter().all(containers::has_run);
        let startup = match phase {
            Phase::Pending | Phase::Failed if !all_ran && spec.node_name.is_empty() => {
                Some(scheduling::unbound(pod))
            }
            Phase::Pending | Phase::Failed if !all_ran => Some(containers::bound(pod)),
            _ => None,
        };
        let last_write = |name| {
            metadata
                .managed_fields
                .iter()
                .filter(|entry| entry.manager == name)
                .map(|entry| entry.time)
                .max()
        };
        let by_sweeper = last_write(SWEEPER_FIELD_MANAGER) > last_write(AGENT_FIELD_MANAGER);
        let condition = status
            .condition(STUCK_CONDITION, "True")
            .map(|stuck| (&*stuck.reason, &*stuck.message));
        Self {
            startup: startup.map(Box::new),
            flag: Flag::read(metadata.label(STUCK_LABEL), condition)
                .map(|flag| Box::new(Flag { by_sweeper, ..flag })),
            has_fail_deadline: spec.active_deadline_seconds == Some(1),
        }
    }

    /// Returns what the flag's condition says.
    pub fn shown(&self) -> Option<&Diagnosis> {
        self.flag.as_ref()?.condition.as_ref()
    }

    pub fn flagged_as(&self) -> Option<Cause> {
        self.flag.as_ref()?.cause()
    }
}
