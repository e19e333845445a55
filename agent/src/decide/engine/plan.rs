//! Joins the separate decisions about one pod into its next request and its next deadline.

use std::time::Duration;

use super::{Mode, entry::Entry};
use crate::decide::{
    annotations::Ignored,
    config::Config,
    hold::{self, Standing},
    pending,
    policy::Policy,
    request::{Request, Write},
    state::{StoredTerms, Terms, TermsChange},
    time::{Time, earliest},
    ttl,
};

/// How long the sweeper may act on a pod that it has just read, though it has changed again.
/// A pod that is edited without pause would otherwise never be released.
const FRESH: Duration = Duration::from_secs(1);

const MARKED_TRIES: u8 = 5;

pub struct Plan {
    pub request: Option<Request>,
    pub wake: Option<Time>,
    pub standing: Standing,
    pub hold_is_stored: bool,
    pub stopped: bool,
    pub ignored: Vec<Ignored>,
}

impl Plan {
    pub fn of(entry: &Entry, mode: Mode, config: &Config, now: Time) -> Self {
        let pod = &entry.pod;
        let policy = Policy::of(pod, config);
        let hold = plan_hold(entry, mode, config, policy.hold.as_ref(), now);
        let hold_is_stored = hold.change.is_empty();
        // The sweeper is first in line only for pods that have no node.
        let slack = mode.slack.filter(|_| pod.node.is_some() || entry.read_at.is_none());
        let facts = pending::Facts {
            pod,
            policy: policy.pending.as_ref(),
            clue: entry.clue.as_deref(),
            doomed_since: entry.doomed_since,
            slack,
        };
        let mut others = [
            pending::decide(&facts, now),
            ttl::decide(pod, policy.ttl.as_ref().filter(|_| slack.is_none()), &hold.standing, entry.stop(now), now),
        ];
        if entry.removed {
            others = Default::default();
        }

        let hold_request = (!hold_is_stored).then_some(Request::Write(Write::Hold(hold.change)));
        let mut plan = Self {
            wake: others.iter().map(|step| step.wake).fold(hold.wake, earliest),
            request: hold_request.or(others.into_iter().find_map(|step| step.request)),
            standing: hold.standing,
            hold_is_stored,
            stopped: entry.stop(now).has_come(now),
            ignored: if slack.is_none() { policy.ignored } else { vec![] },
        };
        // After a rewind there is no version to guard with until the list has shown the pod again.
        plan.request
            .take_if(|request| pod.id.version == 0 && matches!(request, Request::Write(write) if write.is_guarded()));
        if let Some(since) = entry.stale_since {
            plan.read_first(entry, since + mode.slack.unwrap_or_default(), now);
        }
        plan
    }

    /// The metadata shows a change and not what it was. Most such pods are gone before `look_by`, at no cost.
    fn read_first(&mut self, entry: &Entry, look_by: Time, now: Time) {
        let look_at = match entry.read_at {
            None => {
                (self.request, self.wake) = (None, None);
                look_by
            }
            Some(read) if self.request.is_none() => look_by.max(read + FRESH),
            Some(read) => read + FRESH,
        };
        if look_at <= now {
            self.request = Some(Request::ReadPod);
        } else {
            self.wake = earliest(self.wake, Some(look_at));
        }
    }
}

fn plan_hold(entry: &Entry, mode: Mode, config: &Config, wanted: Option<&Terms>, now: Time) -> hold::Step {
    let pod = &entry.pod;
    let may_only_end = mode.dry_run && entry.has_real_hold();
    let wanted = match &pod.hold.terms {
        StoredTerms::Known(stored) if may_only_end => wanted.and(Some(stored)),
        // A pod that was never bound has no logs to wait for.
        _ => wanted.filter(|_| pod.node.is_some()),
    };
    let facts =
        hold::Facts { pod, wanted, received: &entry.received, stop: entry.stop(now), max_hold: config.limits.max_hold };
    let mut step = match mode.slack {
        None => hold::decide(&facts, now),
        Some(slack) => hold::sweep(&facts, slack, now),
    };
    if may_only_end && matches!(step.change.terms, TermsChange::Set(_)) {
        step.change.terms = TermsChange::Keep;
    }
    // A pod at the size limit for annotations would refuse the release's mark for ever. One that is going needs none.
    step.change.bare =
        step.change.finalizer == Some(false) && pod.deletion.is_some() && entry.refused_releases >= MARKED_TRIES;
    if !may_only_end {
        note_undrained(entry, &mut step, now);
    }
    step
}

/// Progress is in this process's memory, where `podhold status` can't see it.
fn note_undrained(entry: &Entry, step: &mut hold::Step, now: Time) {
    let (Some(logs), Some(stopped), StoredTerms::Known(terms)) =
        (&entry.logs, entry.first_seen_stopped, &entry.pod.hold.terms)
    else {
        return;
    };
    let Some((undrained, due)) = logs.note(stopped, terms.ack_timeout) else { return };
    let expires = step.change.release.as_ref().is_some_and(|release| !release.missing.is_empty());
    let is_news = matches!(&step.standing, Standing::Held(hold) if !hold.missing.is_empty())
        && undrained != entry.pod.hold.undrained;
    if expires || is_news && due <= now {
        step.change.undrained = Some(undrained.into());
    } else if is_news {
        step.wake = earliest(step.wake, Some(due));
    }
}
