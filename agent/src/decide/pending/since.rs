//! From when a pod counts as Pending, where its status alone cannot say.

use crate::{
    decide::stop::MAX_REPORT_DELAY,
    model::{
        pending::{Scheduling, Startup},
        time::Time,
    },
};

/// `before` is what this process knew of the pod until now.
pub fn pending_since(startup: &Startup, before: Option<&Startup>, node_clock_is_wrong: bool, now: Time) -> Time {
    match (startup.scheduling, before) {
        // The kubelet dates progress by its own clock, so progress that is seen now counts from now.
        (Scheduling::Bound { .. }, Some(before)) if before.is_bound() => match startup.progress == before.progress {
            true => before.since,
            false if now < startup.since + MAX_REPORT_DELAY => startup.since,
            false => now,
        },
        (Scheduling::Bound { .. }, _) if node_clock_is_wrong && startup.progress.init_succeeded.is_some() => now,
        (Scheduling::Gated | Scheduling::Bound { .. }, _) | (Scheduling::Unscheduled, None) => startup.since,
        // The status does not say when a pod was ungated, so the clock of one with no node is kept from first sight.
        (_, Some(before)) if before.scheduling != Scheduling::Gated => before.since,
        _ => now,
    }
}
