//! When a pod stopped: the moment from which holds and TTLs count.
//!
//! The kubelet dates a stop by its own clock, and may report it long afterwards. So its time is used only where the API
//! server's clock bears it out. Otherwise podhold dates the stop itself, and stores that on the pod.

use std::time::Duration;

use super::state::HoldState;
use crate::pod::{MAX_REPORT_DELAY, Pod, Time};

/// Times in a status are cut to whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);
/// How far ahead of this clock another process may have dated a stop.
const MAX_STORED_AHEAD: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopTime {
    NotYet,
    /// The pod is being deleted with no stop reported, and counts as stopped from this time, which may lie ahead.
    Assumed(Time),
    At(Time),
    /// Another process could not tell this time from the pod, so it must be stored.
    Unstored(Time),
}

/// How a process came to know of a stop.
#[derive(Clone, Copy, Default)]
pub struct StopObservation {
    /// The process knew the pod from before the stop.
    pub saw_it_stop: bool,
    /// The pod is held, or about to be.
    pub is_held: bool,
    pub node_clock_is_wrong: bool,
}

/// Who dated a stop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopSource {
    /// The status has a time to trust.
    Reported,
    /// The status has none, so podhold's own time counts.
    Observed(Time),
}

/// Returns the stop time in the status, unless the API server took that status before it, or, if `strict`, well after
/// it.
fn credible_report(pod: &Pod, strict: bool, now: Time) -> Option<Time> {
    let reported = pod.reported_stop?;
    let written = pod.status_written.map(|written| written.min(now));
    let is_ahead = reported > written.unwrap_or(now) + ROUNDING;
    let is_late = written.is_some_and(|written| reported + MAX_REPORT_DELAY <= written);
    if is_ahead || strict && is_late {
        None
    } else {
        Some(reported)
    }
}

/// Dates the stop of a pod that has just been found stopped.
pub fn date_stop(pod: &Pod, seen: StopObservation, now: Time) -> StopSource {
    // On a node with a wrong clock, `now` can be up to a second behind the API server.
    let now = pod
        .status_written
        .filter(|written| (now..=now + ROUNDING).contains(written))
        .unwrap_or(now);
    // With no hold no consumer is waiting, so a report that is merely late is still true.
    let strict = seen.is_held || seen.node_clock_is_wrong;
    let report = if seen.node_clock_is_wrong {
        None
    } else {
        credible_report(pod, strict, now)
    };
    if seen.saw_it_stop && strict {
        let is_prompt = report.is_some_and(|reported| now < reported + MAX_REPORT_DELAY);
        return if is_prompt {
            StopSource::Reported
        } else {
            StopSource::Observed(now)
        };
    }
    match (report, pod.reported_stop, pod.status_written) {
        (Some(_), ..) => StopSource::Reported,
        (None, Some(_), Some(written)) => StopSource::Observed(now.min(written + ROUNDING)),
        _ => StopSource::Observed(now),
    }
}

/// A later write to the status can make a prompt report look late, as after a kubelet's restart, or show a later stop.
/// The time that was reported `first` then counts as podhold's own, so that the deadline stays where it is.
pub fn redate_stop(first: Time, pod: &Pod, is_held: bool, now: Time) -> StopSource {
    match credible_report(pod, is_held, now) {
        // The kubelet often reports the sandbox's end a moment after the containers'. That is worth no write.
        Some(report) if report < first + MAX_REPORT_DELAY => StopSource::Reported,
        _ => StopSource::Observed(first),
    }
}

impl StopTime {
    pub fn of(
        pod: &Pod,
        stored: &HoldState,
        source: StopSource,
        max_hold: Duration,
        now: Time,
    ) -> Self {
        if !pod.phase.is_terminal() {
            return pod.deletion.map_or(Self::NotYet, |deletion| {
                Self::Assumed(deletion + pod.grace.min(max_hold))
            });
        }
        // A stop in the far future would hold the pod until then.
        if let Some(at) = stored.stopped
            && at <= now + MAX_STORED_AHEAD
        {
            return Self::At(at);
        }
        match source {
            StopSource::Reported => pod.reported_stop.map_or(Self::Unstored(now), Self::At),
            StopSource::Observed(at) => Self::Unstored(at.min(now + ROUNDING)),
        }
    }

    /// What a process that starts now would make of the pod.
    pub fn at_first_sight(pod: &Pod, stored: &HoldState, max_hold: Duration, now: Time) -> Self {
        let seen = StopObservation {
            is_held: stored.finalizer,
            ..StopObservation::default()
        };
        Self::of(pod, stored, date_stop(pod, seen, now), max_hold, now)
    }

    pub fn time(self) -> Option<Time> {
        match self {
            Self::NotYet => None,
            Self::Assumed(at) | Self::At(at) | Self::Unstored(at) => Some(at),
        }
    }

    /// Returns the time once the stop has come.
    pub fn past(self, now: Time) -> Option<Time> {
        if self.has_come(now) {
            self.time()
        } else {
            None
        }
    }

    pub fn unstored(self) -> Option<Time> {
        if let Self::Unstored(at) = self {
            Some(at)
        } else {
            None
        }
    }

    pub fn has_come(self, now: Time) -> bool {
        match self {
            Self::NotYet => false,
            Self::Assumed(at) => at <= now,
            Self::At(_) | Self::Unstored(_) => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, finished, running, seconds};

    #[test]
    fn a_reported_time_counts_only_where_the_api_server_bears_it_out() {
        // Reported, written, saw it stop, held, wrong clock; and podhold's own time, at second 1000.
        let cases = [
            ("prompt", 998, 999, true, true, false, None),
            (
                "a slow kubelet, or a clock behind",
                880,
                1000,
                true,
                true,
                false,
                Some(1000),
            ),
            ("a clock ahead", 1120, 1000, true, true, false, Some(1000)),
            (
                "the agent was cut off",
                880,
                880,
                true,
                true,
                false,
                Some(1000),
            ),
            (
                "a clock slightly wrong",
                998,
                1000,
                true,
                true,
                true,
                Some(1000),
            ),
            (
                "podhold's clock a little late",
                1120,
                1001,
                true,
                true,
                true,
                Some(1001),
            ),
            ("after a restart", 880, 881, false, true, false, None),
            (
                "reported late, with no agent there",
                700,
                950,
                false,
                true,
                false,
                Some(951),
            ),
            (
                "a clock ahead, with no agent there",
                990,
                870,
                false,
                true,
                false,
                Some(871),
            ),
            (
                "reported late, and not held",
                700,
                1000,
                true,
                false,
                false,
                None,
            ),
            (
                "a clock behind, and not held",
                700,
                950,
                false,
                false,
                true,
                Some(951),
            ),
            (
                "a clock slightly wrong, with no agent there",
                948,
                950,
                false,
                false,
                true,
                Some(951),
            ),
        ];
        for (case, reported, written, saw_it_stop, is_held, node_clock_is_wrong, expected) in cases
        {
            let pod = Pod {
                status_written: Some(at(written)),
                ..finished(reported)
            };
            let seen = StopObservation {
                saw_it_stop,
                is_held,
                node_clock_is_wrong,
            };
            assert_eq!(
                date_stop(&pod, seen, at(1000)),
                expected
                    .map(at)
                    .map_or(StopSource::Reported, StopSource::Observed),
                "{case}"
            );
        }
    }

    #[test]
    fn a_status_that_is_rewritten_with_a_later_stop_keeps_the_first() {
        let reported_at = |second| Pod {
            status_written: Some(at(second)),
            ..finished(second)
        };
        let redated = |second| redate_stop(at(100), &reported_at(second), true, at(second));
        assert_eq!(redated(101), StopSource::Reported);
        assert_eq!(redated(160), StopSource::Observed(at(100)));
    }

    #[test]
    fn a_long_grace_period_is_cut_to_max_hold() {
        let pod = Pod {
            deletion: Some(at(10)),
            grace: seconds(86_400),
            ..running()
        };
        assert_eq!(
            StopTime::at_first_sight(&pod, &HoldState::default(), seconds(3), at(10)),
            StopTime::Assumed(at(13))
        );
    }
}
