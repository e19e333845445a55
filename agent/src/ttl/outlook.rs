//! When a TTL would delete a pod if nothing about it changed, also in words.

use std::time::Duration;

use super::decide::{NotDue, TtlInputs};
use super::settings::TtlPolicy;
use crate::pod::{Explainer, Owner, Phase, Pod, Time, duration};

pub struct TtlOutlook<'a> {
    /// The pod's owner and the rate limit may make the deletion later still.
    pub due: Result<(Time, &'a str), NotDue>,
    pub set_by: TtlBound,
    pub is_dry_run: bool,
    miss: Miss,
    /// The pod's TTL if it succeeds, and if it fails.
    ttls: [Option<Duration>; 2],
}

/// Whether the TTL will wait for `afterMissedAck`.
#[derive(Clone, Copy, PartialEq)]
pub enum Miss {
    None,
    /// The hold lasts, and the missing acknowledgement may yet come.
    Possible,
    /// A log is lost, or the hold has ended without an acknowledgement.
    Certain,
}

/// The last of the things that a deletion waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TtlBound {
    Ttl,
    Hold,
    MissedAck,
}

impl<'a> TtlOutlook<'a> {
    /// While the pod is held, `hold_end` is when that ends.
    pub fn new(
        pod: &Pod,
        policy: &TtlPolicy<'a>,
        stopped: Option<Time>,
        miss: Miss,
        hold_end: Option<Time>,
    ) -> Self {
        let due_if = |missed_anything| {
            TtlInputs {
                pod,
                policy,
                stopped,
                missed_anything,
            }
            .due()
        };
        let plain = due_if(false);
        let earliest = due_if(miss == Miss::Certain);
        let mut due = due_if(miss != Miss::None);
        let mut set_by = match (plain, due) {
            (Ok((plain, _)), Ok((at, _))) if plain < at => TtlBound::MissedAck,
            _ => TtlBound::Ttl,
        };
        if let Some(end) = hold_end
            && earliest.is_ok_and(|(at, _)| at < end)
            && let Ok((at, rule)) = due
        {
            due = Ok((at.max(end), rule));
            set_by = TtlBound::Hold;
        }
        let ttls = [Phase::Succeeded, Phase::Failed]
            .map(|phase| policy.after(phase, false).map(|(ttl, _)| ttl));
        Self {
            due,
            set_by,
            is_dry_run: policy.is_dry_run(),
            miss,
            ttls,
        }
    }

    pub fn at(&self) -> Option<Time> {
        self.due.ok().map(|(at, _)| at)
    }

    /// Explains the TTL for `podhold status POD`. The error says why the owner cannot be read.
    pub fn explain(
        &self,
        pod: &Pod,
        owner_has_finished: Result<bool, String>,
        explainer: &Explainer,
    ) -> String {
        let [success, failure] = self.ttls;
        let usual_ttl = if pod.phase == Phase::Failed {
            failure
        } else {
            success
        };
        let at = match self.due {
            Ok((at, _)) => at,
            Err(NotDue::Deleting) => return "the pod is being deleted already".into(),
            Err(NotDue::UnreadByArgo) => {
                return "waits until Argo has read the pod, and labels it completed=true".into();
            }
            Err(NotDue::Never) if usual_ttl.is_some() => {
                return "none: afterMissedAck is never, and a consumer has not acknowledged or a log was lost".into();
            }
            Err(NotDue::Never) => {
                return format!("none for a pod that has {}", pod.phase.into_str());
            }
            Err(NotDue::Unfinished) => {
                let [success, failure] = self
                    .ttls
                    .map(|ttl| ttl.map_or("never".into(), duration::format));
                return format!(
                    "starts when the pod stops: {success} after a success, {failure} after a failure"
                );
            }
        };
        let owner = pod
            .awaited_owner
            .as_ref()
            .map(|owner| format!("{} {}", owner.kind, owner.name))
            .unwrap_or_default();
        let when = (explainer.when)("deleted", at, self.is_dry_run);
        match (owner_has_finished, self.set_by) {
            (Ok(false), _) => format!("waits for its owner, {owner}, which has not finished"),
            (Err(error), _) => format!(
                "needs its owner, {owner}, to have finished, which cannot be read in {error}"
            ),
            (_, TtlBound::Hold) if explainer.now < at => {
                format!("waits for the hold to end. If nothing more is acknowledged, it {when}")
            }
            (_, TtlBound::MissedAck) if explainer.now < at => {
                format!(
                    "waits for afterMissedAck, because a consumer has not acknowledged or a log was lost. It {when}"
                )
            }
            _ => format!("it {when}"),
        }
    }

    /// Returns a line of `podhold plan`: the time, if there is one, and the words.
    /// `None` if the pod would never be deleted.
    pub fn describe(&self, pod: &Pod, owner_has_finished: bool) -> Option<(Option<Time>, String)> {
        Some(match (self.due, &pod.awaited_owner) {
            (Ok(_), Some(owner)) if !owner_has_finished => (
                None,
                format!(
                    "after its TTL, once {} {} has finished",
                    owner.kind, owner.name
                ),
            ),
            (Ok((at, _)), _) => {
                let detail = match self.set_by {
                    TtlBound::Ttl => "its TTL",
                    TtlBound::Hold if self.miss == Miss::Possible => {
                        "after its hold and afterMissedAck; sooner if it is acknowledged"
                    }
                    TtlBound::Hold => "after its hold",
                    TtlBound::MissedAck => "afterMissedAck",
                };
                (Some(at), detail.into())
            }
            (Err(NotDue::UnreadByArgo), _) => (None, "after its TTL, once Argo has read it".into()),
            (Err(NotDue::Unfinished), _) if self.ttls != [None; 2] => {
                let case = |(ttl, end): (Option<_>, _)| {
                    Some(format!("{} after it {end}", duration::format(ttl?)))
                };
                let cases: Vec<_> = self
                    .ttls
                    .into_iter()
                    .zip(["succeeds", "fails"])
                    .filter_map(case)
                    .collect();
                (None, cases.join(", "))
            }
            (Err(NotDue::Unfinished | NotDue::Deleting | NotDue::Never), _) => return None,
        })
    }
}

pub fn explain_unknown_owner(owner: &Owner) -> String {
    format!(
        "podhold does not know the owner {owner}, which may run a deleted pod again. For a TTL to delete its pods, name \
         {owner} under ownerKinds in a ttl rule of their own, above any that matches them now"
    )
}
