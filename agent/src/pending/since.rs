//! From when a pod counts as Pending, where its status alone cannot say.

use super::status::{Scheduling, Startup, StartupProgress};
use crate::pod::{MAX_REPORT_DELAY, Time};

/// `before` is what this process knew of the pod until now.
pub fn pending_since(
    startup: &Startup,
    before: Option<&Startup>,
    node_clock_is_wrong: bool,
    now: Time,
) -> Time {
    match (startup.scheduling, before) {
        // The kubelet dates progress by its own clock, so progress that is seen now counts from now.
        (Scheduling::Bound { .. }, Some(before)) if before.is_bound() => {
            match has_moved(startup.progress, before.progress) {
                false => before.since,
                true if now < startup.since + MAX_REPORT_DELAY => startup.since,
                true => now,
            }
        }
        (Scheduling::Bound { .. }, _)
            if node_clock_is_wrong
                && startup
                    .progress
                    .init_succeeded
                    .or(startup.progress.init_failed)
                    .is_some() =>
        {
            now
        }
        (Scheduling::Gated | Scheduling::Bound { .. }, _) | (Scheduling::Unscheduled, None) => {
            startup.since
        }
        // The status does not say when a pod was ungated, so the clock of one with no node is kept from first sight.
        (_, Some(before)) if before.scheduling != Scheduling::Gated => before.since,
        _ => now,
    }
}

/// A first failure that drops out of the status is no progress.
fn has_moved(new: StartupProgress, old: StartupProgress) -> bool {
    StartupProgress {
        init_failed: new.init_failed.or(old.init_failed),
        ..new
    } != old
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, waiting};
    use crate::pending::status::StartupProblem;

    #[test]
    fn only_the_first_failure_of_an_init_container_restarts_the_clock() {
        let fresh = *waiting(StartupProblem::None).pending.startup.unwrap();
        let progress = StartupProgress {
            init_failed: Some(at(400)),
            ..fresh.progress
        };
        let failed_once = Startup {
            since: at(400),
            progress,
            ..fresh.clone()
        };
        assert_eq!(
            pending_since(&failed_once, Some(&fresh), false, at(401)),
            at(400)
        );
        assert_eq!(
            pending_since(&fresh, Some(&failed_once), false, at(500)),
            at(400)
        );
    }
}
