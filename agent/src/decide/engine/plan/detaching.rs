//! When a deleted pod that is held is detached from its owner.

use std::time::Duration;

use crate::{
    decide::{
        decision::Decision,
        engine::{state::EngineOptions, tracked_pod::TrackedPod},
    },
    model::{
        request::{Request, Write},
        role::Responsibility,
        state::StoredTerms,
        time::Time,
    },
};

/// Argo looks at a pod ten seconds after it changes, so the sweeper cannot give an agent its usual slack.
const MAX_LAG: Duration = Duration::from_secs(1);

/// `other` is the request that the pod needs besides. A request in the decision takes its place.
pub fn decide(tracked: &TrackedPod, options: EngineOptions, other: Option<&Request>, now: Time) -> Decision {
    let pod = &tracked.pod;
    let Some(lingering) = pod.lingering.as_ref().filter(|lingering| !lingering.detach.is_empty() && !options.dry_run)
    else {
        return Decision::default();
    };
    let due = lingering.since + Responsibility::of(options.role, true).lag().min(MAX_LAG);
    if now < due {
        return Decision::wait(due);
    }
    // A rule may select the pod by the label that is about to change, so its terms are stored first.
    if pod.hold.terms == StoredTerms::Absent && !lingering.detach.relabels.is_empty() {
        return Decision { request: tracked.freshness.stale_since.map(|_| Request::ReadPod), wake: None };
    }
    let goes_first = match other {
        None => true,
        Some(Request::ReadAnnotations) => false,
        // It ends the lingering at less cost.
        Some(Request::Write(write)) if write.can_remove() && tracked.requests.refused_releases == 0 => false,
        Some(_) => !tracked.requests.detach_has_failed,
    };
    Decision { request: goes_first.then(|| Request::Write(Write::Detach(lingering.detach.clone()))), wake: None }
}
