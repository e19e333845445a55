//! Puts into words the one reason for each of a pod's hold, TTL and pending state.

use super::report::{PodStatus, Reason};
use crate::{
    cli::console::countdown,
    config::{
        schema::Config,
        selection::{Exclusion, Selection, unknown_owner},
    },
    decide::{
        hold::HoldStatus,
        outlook::{Outlook, TtlBound, TtlDue},
        ttl::NotDue,
    },
    model::{duration, pending::PendingAction, phase::Phase, pod::Pod, state::StoredTerms, text::sanitize, time::Time},
};

/// The process that acts on the pod: its node's agent, or with no node the sweeper.
pub enum Actor {
    Unknown(String),
    Absent,
    DryRun,
    /// The pod is being explained by a file that is not the installed one.
    OtherConfiguration,
    Ready {
        name: String,
        is_at_limit: Option<bool>,
    },
}

pub struct Facts<'a> {
    pub pod: &'a Pod,
    pub status: &'a PodStatus,
    pub config: &'a Config,
    pub outlook: &'a Outlook<'a>,
    pub actor: &'a Actor,
    pub owner_has_finished: Result<bool, String>,
    /// The pod's Events could be read, or were not needed.
    pub has_evidence: bool,
    pub now: Time,
}

impl Actor {
    /// Why something that is due has not been done.
    fn why_idle(&self, status: &PodStatus) -> String {
        match (self, &status.node) {
            (Self::Absent, Some(node)) => format!("no agent is ready on node {node}"),
            (Self::Absent, None) => "no sweeper is ready".into(),
            (Self::OtherConfiguration, _) => "this is not the installed configuration".into(),
            (Self::DryRun, _) => "podhold is running as a dry run".into(),
            (Self::Ready { name, .. }, _) => format!("{name} has not done so yet; if that lasts, its log says why"),
            (Self::Unknown(why), _) => format!("no agent has done so, and {why}"),
        }
    }
}

/// All that the pod alone shows.
pub fn stored_hold(status: &PodStatus, actor: &Actor, now: Time) -> Reason {
    let message = match (status.held, status.outcome) {
        (false, Some(outcome)) => format!("ended ({outcome})"),
        (false, None) => "not held".into(),
        (true, _) if status.terms.is_none() => "the finalizer is on, with no terms that this version can read".into(),
        (true, _) if status.deadline.is_some_and(|deadline| deadline < now) => {
            format!("overdue: it should have been released, but {}. podhold release ends it", actor.why_idle(status))
        }
        (true, _) if status.stopped_at.is_none() => "held; its clock starts when the pod stops".into(),
        (true, _) if status.waiting_for.is_empty() => "held until its delay has passed".into(),
        (true, _) => "held until every consumer has acknowledged".into(),
    };
    Reason { source: None, message, at: status.deadline }
}

fn source(selection: Selection) -> Option<String> {
    match (selection.rule, selection.is_annotated) {
        _ if !matches!(selection.excluded, None | Some(Exclusion::InvalidAnnotation | Exclusion::UnknownOwner)) => None,
        (Some((_, rule)), true) => Some(format!("rule {rule}, and the pod's annotations")),
        (Some((_, rule)), false) => Some(format!("rule {rule}")),
        (None, _) => Some("the pod's annotations".into()),
    }
}

impl Facts<'_> {
    fn excluded(&self, list: &str, selection: Selection, why: Exclusion) -> String {
        match why {
            Exclusion::Exempt => "the pod is exempt, as mirror pods and podhold's own are".into(),
            Exclusion::NoRule => format!("no {list} rule matches"),
            Exclusion::SkipRule => {
                format!("the pod is exempt by rule {}, which has skip: true", selection.rule.unwrap_or_default().1)
            }
            Exclusion::SkipAnnotation => "the pod is exempt by its annotation podhold.io/skip".into(),
            Exclusion::InvalidAnnotation => {
                "suspended, because an invalid annotation may have been meant to keep the pod".into()
            }
            Exclusion::StatefulSet => "a StatefulSet's pod is held only by a rule that names that kind".into(),
            Exclusion::UnknownOwner => self.pod.owner.as_ref().map(unknown_owner).unwrap_or_default(),
        }
    }

    pub fn hold(&self) -> Reason {
        let (status, selection) = (self.status, self.outlook.policy.selections.hold);
        let stored = Reason { source: source(selection), ..stored_hold(status, self.actor, self.now) };
        let is_waiting = status.deadline.is_none_or(|deadline| self.now <= deadline);
        let unknown = status.waiting_for.iter().find(|name| is_waiting && !self.config.consumers.contains_key(*name));
        let message = match (&self.outlook.hold, selection.excluded) {
            (HoldStatus::Held(_), _) if let Some(name) = unknown => {
                format!(
                    "held for {}, which is no longer configured, so the hold runs to its deadline",
                    sanitize(name, 63)
                )
            }
            (HoldStatus::Free, _) if status.held => {
                format!("its finalizer should come off, but {}", self.actor.why_idle(status))
            }
            (HoldStatus::Held(_), _) if status.held && self.pod.hold.terms == StoredTerms::Absent => {
                format!("the finalizer is on, and its terms should be stored, but {}", self.actor.why_idle(status))
            }
            _ if status.held || status.outcome.is_some() => return stored,
            (HoldStatus::Free, Some(why)) => format!("not held: {}", self.excluded("hold", selection, why)),
            _ if self.config.limits.max_hold.is_zero() => "not held: limits.maxHold is 0s".into(),
            (HoldStatus::Free, None) => "not held: it has no node, and so no logs".into(),
            (HoldStatus::Missed, _) => "not held: its deletion began before the finalizer was on".into(),
            (HoldStatus::Ended { .. }, _) => "not held: its deadline passed before any agent held it".into(),
            (HoldStatus::Held(_), _) => format!("not held: it should be, but {}", self.actor.why_idle(status)),
        };
        Reason { message, ..stored }
    }

    pub fn ttl(&self) -> Reason {
        let selection = self.outlook.policy.selections.ttl;
        let message = match self.outlook.ttl {
            None => {
                format!("none: {}", self.excluded("ttl", selection, selection.excluded.unwrap_or(Exclusion::NoRule)))
            }
            Some(Ok(due)) => self.ttl_due(due),
            Some(Err(NotDue::Deleting)) => "the pod is being deleted already".into(),
            Some(Err(NotDue::UnreadByArgo)) => "waits until Argo has read the pod, and labels it completed=true".into(),
            Some(Err(NotDue::Never)) if self.outlook.ttls()[usize::from(self.pod.phase == Phase::Failed)].is_some() => {
                "none: afterMissedAck is never, and a consumer has not acknowledged".into()
            }
            Some(Err(NotDue::Never)) => format!("none for a pod that has {}", self.pod.phase.into_str()),
            Some(Err(NotDue::Unfinished)) => {
                let [success, failure] = self.outlook.ttls().map(|ttl| ttl.map_or("never".into(), duration::format));
                format!("starts when the pod stops: {success} after a success, {failure} after a failure")
            }
        };
        Reason { source: source(selection), message, at: self.outlook.ttl.and_then(Result::ok).map(|due| due.at) }
    }

    fn ttl_due(&self, due: TtlDue) -> String {
        let is_dry_run = self.outlook.policy.ttl.as_ref().is_some_and(|ttl| ttl.is_dry_run());
        let owner =
            self.pod.awaited_owner.as_ref().map(|owner| format!("{} {}", owner.kind, owner.name)).unwrap_or_default();
        let when = self.when(PendingAction::Delete, due.at, is_dry_run);
        match (&self.owner_has_finished, due.set_by) {
            (Ok(false), _) => format!("waits for its owner, {owner}, which has not finished"),
            (Err(error), _) => format!("needs its owner, {owner}, to have finished, which cannot be read in {error}"),
            (_, TtlBound::Hold) if self.now < due.at => {
                format!("waits for the hold to end. If nothing more is acknowledged, it {when}")
            }
            (_, TtlBound::MissedAck) if self.now < due.at => {
                format!("waits for afterMissedAck, because a consumer has not acknowledged. It {when}")
            }
            _ => format!("it {when}"),
        }
    }

    /// Such as "will be deleted in 5m".
    fn when(&self, action: PendingAction, at: Time, is_dry_run: bool) -> String {
        let done = match action {
            PendingAction::Flag => "flagged",
            PendingAction::Fail => "failed",
            PendingAction::Delete => "deleted",
        };
        let limit = self.config.limits.removals_per_minute;
        let obstacle = match self.actor {
            _ if is_dry_run => "its rule is a dry run".into(),
            _ if action != PendingAction::Flag && limit == 0 => "the rate limit, limits.removalsPerMinute, is 0".into(),
            Actor::DryRun | Actor::OtherConfiguration => self.actor.why_idle(self.status),
            Actor::Absent if self.pod.phase.is_terminal() => self.actor.why_idle(self.status),
            _ if self.now < at => return format!("will be {done} {}", countdown(at, self.now)),
            _ if self.pod.refusal.is_some() => "the API server keeps refusing podhold's change".into(),
            _ if action == PendingAction::Flag => self.actor.why_idle(self.status),
            Actor::Ready { is_at_limit: Some(true), .. } => {
                format!("waits for the rate limit: limits.removalsPerMinute is {limit}")
            }
            Actor::Ready { is_at_limit: None, .. } | Actor::Unknown(_) => {
                format!(
                    "has not been. Without the agent's metrics, podhold cannot tell whether the rate limit of {limit} a minute (limits.removalsPerMinute) is why"
                )
            }
            _ => self.actor.why_idle(self.status),
        };
        match self.now < at {
            true => format!("would be {done} {}, but {obstacle}", countdown(at, self.now)),
            false => format!("is due to be {done}, but {obstacle}"),
        }
    }

    /// `None` for a pod that has started.
    pub fn pending(&self) -> Option<Reason> {
        let (pod, outlook, selection) = (self.pod, &self.outlook.pending, self.outlook.policy.selections.pending);
        let policy = self.outlook.policy.pending.as_ref();
        if pod.phase != Phase::Pending || pod.deletion.is_some() {
            return None;
        }
        let cause =
            outlook.flag.as_ref().map(|(_, flag)| flag.cause).or(pod.flag.as_ref().and_then(|flag| flag.cause()));
        let flag = outlook.flag.as_ref().map(|(at, flag)| {
            format!("{} ({}: {})", self.when(PendingAction::Flag, *at, false), flag.cause.into_str(), flag.message)
        });
        let removal = outlook.removal.as_ref().map(|(at, removal)| self.when(removal.action(), *at, removal.dry_run));
        let mut message = match (selection.excluded, flag, removal) {
            (Some(why), ..) => format!("left alone: {}", self.excluded("pending", selection, why)),
            _ if pod.has_fail_deadline && pod.flag.is_some() => {
                "podhold has failed it, and waits for its kubelet to act".into()
            }
            (_, Some(flag), Some(removal)) => format!("it {flag}, and {removal}"),
            (_, Some(only), None) | (_, None, Some(only)) => format!("it {only}"),
            (_, None, None) if let Some(why) = &outlook.spared => format!("it is only flagged {why}"),
            (_, None, None) if cause.is_some() => "it is flagged, and no action follows".into(),
            (_, None, None) => "as it is now, it will not count as stuck".into(),
        };
        if let Some(why) = policy.and_then(|policy| policy.only_flagged) {
            message += &format!(". No fail or delete: {}", self.excluded("pending", selection, why));
        }
        if !self.has_evidence {
            message += ". You cannot read its Events, claims or Job, so that goes by its status alone";
        }
        let at = outlook.removal.as_ref().map(|(at, _)| *at).or(outlook.flag.as_ref().map(|(at, _)| *at));
        Some(Reason { source: source(selection), message, at })
    }
}
