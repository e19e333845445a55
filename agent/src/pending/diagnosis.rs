//! Weighs a pod's status against its Events and claims. The newest evidence decides.

use std::time::Duration;

use super::cause::{Cause, Diagnosis, MAX_MESSAGE, StartStep};
use super::evidence::{EventMeaning, Evidence, PodEvent};
use super::status::{Scheduling, Startup, StartupProblem};
use crate::pod::{Time, sanitize};

/// The kubelet reports a pod's old state just as it begins a new try, and either report may be stored first.
const SAME_TRY: Duration = Duration::from_secs(10);

/// `problem_changed` is when this process saw the status report a different problem.
pub fn diagnose(
    startup: &Startup,
    evidence: &Evidence,
    problem_changed: Option<Time>,
) -> Diagnosis {
    let reported = if let StartupProblem::Reported(diagnosis) = &startup.problem {
        Some(diagnosis)
    } else {
        None
    };
    let events = evidence.events.as_deref().unwrap_or_default();
    match (reported, &evidence.claim_problem) {
        (
            Some(Diagnosis {
                cause: Cause::Slow | Cause::Unschedulable | Cause::Volume,
                ..
            }),
            Some(problem),
        ) => Diagnosis::new(Cause::Volume, problem),
        (Some(reported), _) if reported.cause == Cause::InitFailing => {
            with_probe(reported, startup, events)
        }
        (Some(reported), _) if reported.cause != Cause::Slow => {
            // The kubelet drops Events when a pod has many, so a status that has changed since is the newer word.
            let is_current = |event: &&PodEvent| {
                event
                    .stored
                    .zip(problem_changed)
                    .is_none_or(|(stored, changed)| changed <= stored + SAME_TRY)
            };
            let progress = progress_past(reported.cause, startup, events).filter(is_current);
            progress.map_or_else(
                || reported.clone(),
                |event| Diagnosis::new(Cause::Slow, &event.message),
            )
        }
        (None, _) if evidence.events.is_none() => Diagnosis::new(
            Cause::Slow,
            "the pod's status gives no cause, and its Events have not been read",
        ),
        _ => from_events(reported, startup, events),
    }
}

/// While the kubelet tries again, the status goes on showing the last error.
fn progress_past<'a>(
    cause: Cause,
    startup: &Startup,
    events: &'a [PodEvent],
) -> Option<&'a PodEvent> {
    let first_step = cause.row().passed_at?;
    let counts = |event: &&PodEvent| match event.meaning {
        EventMeaning::ContainerError => true,
        // During any container's pull, the kubelet cannot try this one again.
        EventMeaning::Progress(step) => {
            step >= first_step && (step == StartStep::Pulling || is_about(event, startup))
        }
        _ => false,
    };
    events
        .iter()
        .rfind(counts)
        .filter(|event| event.meaning != EventMeaning::ContainerError)
}

fn is_about(event: &PodEvent, startup: &Startup) -> bool {
    event
        .container
        .as_deref()
        .zip(startup.container.as_deref())
        .is_none_or(|(named, blocked)| named == blocked)
}

fn with_probe(reported: &Diagnosis, startup: &Startup, events: &[PodEvent]) -> Diagnosis {
    match events
        .iter()
        .rfind(|event| event.meaning == EventMeaning::ProbeFailed && is_about(event, startup))
    {
        Some(probe) => Diagnosis::new(
            reported.cause,
            &format!(
                "{}: {}",
                reported.message,
                probe.message.trim_end_matches(':')
            ),
        ),
        None => reported.clone(),
    }
}

/// Diagnoses a pod whose status gives no cause.
fn from_events(reported: Option<&Diagnosis>, startup: &Startup, events: &[PodEvent]) -> Diagnosis {
    let counts = |event: &&PodEvent| match event.meaning {
        EventMeaning::SchedulingError(Cause::Device) => startup.needs_devices,
        // A scheduler that has nominated a node reports this too, and is making room.
        EventMeaning::SchedulingError(_) => !startup.is_bound() && !startup.is_nominated,
        EventMeaning::Error(_) => !startup.has_sandbox,
        EventMeaning::ContainerError | EventMeaning::Progress(_) => true,
        EventMeaning::ProbeFailed | EventMeaning::Warning => false,
    };
    let newest = events.iter().rfind(counts);
    if let Some(PodEvent {
        meaning: EventMeaning::Error(cause) | EventMeaning::SchedulingError(cause),
        message,
        ..
    }) = newest
    {
        return Diagnosis::new(*cause, message);
    }
    let seen = reported
        .map(|reported| &*reported.message)
        .or(newest.map(|event| &*event.message));
    let warning = events.iter().rfind(|event| {
        matches!(
            event.meaning,
            EventMeaning::Warning | EventMeaning::ProbeFailed
        )
    });
    let message = match (
        seen,
        warning.map(|event| format!("Warning {}: {}", event.reason, event.message)),
    ) {
        (Some(seen), Some(warning)) => format!("{}; {warning}", sanitize(seen, MAX_MESSAGE / 2)),
        (Some(seen), None) => seen.into(),
        (None, Some(warning)) => warning,
        (None, None) if startup.scheduling == (Scheduling::Bound { admitted: false }) => {
            "the pod's status and Events have no word from a kubelet".into()
        }
        // Any Event that is left is of an error that the pod has got past.
        (None, None) => match events.last() {
            Some(past) => format!(
                "the pod has got past its last error, {}: {}",
                past.reason, past.message
            ),
            None => "the pod's status and Events show no error".into(),
        },
    };
    Diagnosis::new(Cause::Slow, &message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, evidence, waiting};

    /// Events are written `Reason` or `Reason@container`, oldest first, and all are Warnings stored at second 100.
    fn diagnosis(
        reported: Option<Cause>,
        events: &[&str],
        change: impl FnOnce(&mut Startup),
    ) -> Diagnosis {
        let problem = reported.map_or(StartupProblem::Unexplained, |cause| {
            StartupProblem::Reported(Diagnosis::new(cause, "status"))
        });
        let mut startup = Startup {
            container: Some("main".into()),
            ..*waiting(problem).pending.startup.unwrap()
        };
        change(&mut startup);
        diagnose(&startup, &evidence(events), None)
    }

    #[test]
    fn the_newest_evidence_gives_the_cause() {
        use Cause::*;
        let cases: &[(Option<Cause>, &[&str], Cause)] = &[
            (None, &[], Slow),
            (None, &["FailedMount", "Pulling"], Slow),
            (
                None,
                &["FailedAttachVolume", "SuccessfulAttachVolume"],
                Slow,
            ),
            (
                None,
                &["FailedMount", "VolumePermissionChangeInProgress"],
                Slow,
            ),
            (
                None,
                &[
                    "SuccessfulAttachVolume",
                    "FailedMount",
                    "DNSConfigForming",
                    "PolicyViolation",
                ],
                Volume,
            ),
            (
                None,
                &["FailedMount", "FailedCreatePodSandBox", "SandboxChanged"],
                Network,
            ),
            (None, &["FailedPrepareDynamicResources"], Device),
            (None, &["FailedScheduling", "Scheduled"], Slow),
            (None, &["FailedResourceClaimCreation"], Slow),
            (Some(Slow), &["FailedMount"], Volume),
            (Some(ImagePull), &[], ImagePull),
            (
                Some(ImagePull),
                &["Pulling", "Failed", "BackOff"],
                ImagePull,
            ),
            (
                Some(ImagePull),
                &["Failed", "BackOff", "Pulling@main", "FailedMount"],
                Slow,
            ),
            (Some(ImagePull), &["Failed@main", "Pulling@other"], Slow),
            (
                Some(ImagePull),
                &["Failed@main", "Pulled@other", "Started@other"],
                ImagePull,
            ),
            (Some(InvalidImage), &["InspectFailed", "Pulling"], Slow),
            (
                Some(ContainerConfig),
                &["Failed", "Pulling", "Pulled"],
                ContainerConfig,
            ),
            (
                Some(ContainerConfig),
                &["Failed", "Pulled", "Created", "Started"],
                Slow,
            ),
            (
                Some(InitFailing),
                &["BackOff", "Pulled", "Started"],
                InitFailing,
            ),
        ];
        for (reported, events, expected) in cases {
            assert_eq!(
                diagnosis(*reported, events, |_| {}).cause,
                *expected,
                "{reported:?} {events:?}"
            );
        }
    }

    #[test]
    fn an_error_that_the_status_has_left_behind_is_no_cause() {
        assert_eq!(
            diagnosis(None, &["NetworkNotReady"], |startup| startup.has_sandbox =
                true)
            .cause,
            Cause::Slow
        );
        for (is_nominated, expected) in [(false, Cause::Unschedulable), (true, Cause::Slow)] {
            let unbind = |startup: &mut Startup| {
                startup.scheduling = Scheduling::Unscheduled;
                startup.is_nominated = is_nominated;
            };
            assert_eq!(
                diagnosis(Some(Cause::Slow), &["FailedScheduling"], unbind).cause,
                expected
            );
        }
    }

    #[test]
    fn a_status_that_changed_after_the_progress_outweighs_it() {
        let startup = waiting(StartupProblem::Reported(Diagnosis::new(
            Cause::ImagePull,
            "why",
        )))
        .pending
        .startup
        .unwrap();
        let evidence = evidence(&["Pulling"]);
        assert_eq!(
            [110, 111].map(|second| diagnose(&startup, &evidence, Some(at(second))).cause),
            [Cause::Slow, Cause::ImagePull]
        );
    }

    #[test]
    fn no_error_is_said_only_of_a_pod_whose_events_were_read_and_show_none() {
        let says_no_error = |diagnosis: Diagnosis| diagnosis.message.contains("no error");
        assert!(says_no_error(diagnosis(None, &[], |_| {})));
        for reason in ["Unhealthy", "FailedMount", "FailedScheduling", "Novel"] {
            assert!(
                !says_no_error(diagnosis(None, &[reason], |startup| startup.has_sandbox = true)),
                "{reason}"
            );
        }
        let startup = waiting(StartupProblem::Unexplained)
            .pending
            .startup
            .unwrap();
        assert!(!says_no_error(diagnose(
            &startup,
            &Evidence::default(),
            None
        )));
    }

    #[test]
    fn an_unknown_warning_and_a_failed_probe_are_quoted() {
        let quoted = diagnosis(None, &["Novel", "Pulling"], |_| {});
        assert_eq!(
            quoted,
            Diagnosis::new(Cause::Slow, "about Pulling; Warning Novel: about Novel")
        );
        let probe = |events| diagnosis(Some(Cause::InitFailing), events, |_| {}).message;
        assert_eq!(
            probe(&["Unhealthy@main", "Killing", "Started"]),
            "status: about Unhealthy"
        );
        assert_eq!(probe(&["Unhealthy@other"]), "status");
    }
}
