use super::*;
use crate::config::Policy;
use crate::engine::Snapshot;
use crate::fixtures::{annotated, at, config, edited, evidence, owned, running, seconds, waiting};
use crate::pending::evidence::Evidence;
use crate::pending::flag::Flag;
use crate::pending::status::Scheduling;
use crate::pod::Phase;

/// One pod under one configuration. Its writes succeed, and its look-ups find `events`.
struct TestPod {
    yaml: &'static str,
    pod: Snapshot,
    state: PendingState,
    responsibility: Responsibility,
    /// `None` if they can't be read.
    events: Option<&'static [&'static str]>,
    claim_problem: Option<String>,
    job: JobVerdict,
    has_live_kubelet: Option<bool>,
}

impl TestPod {
    fn new(yaml: &'static str, pod: Snapshot) -> Self {
        let state = PendingState::default();
        let responsibility = Responsibility::Primary;
        let (claim_problem, job) = Default::default();
        Self {
            yaml,
            pod,
            state,
            responsibility,
            events: Some(&[]),
            claim_problem,
            job,
            has_live_kubelet: Some(true),
        }
    }

    fn with_events(self, events: &'static [&'static str]) -> Self {
        Self {
            events: Some(events),
            ..self
        }
    }

    fn decide(&self, now: i64) -> Step {
        let config = config(self.yaml);
        let Self { pod, state, .. } = self;
        let policy = Policy::of(pod, &config).pending;
        let status = &pod.pending;
        PendingInputs {
            pod,
            status,
            policy: policy.as_ref(),
            state,
            responsibility: self.responsibility,
        }
        .decide(at(now))
    }

    fn change(&mut self, now: i64, change: impl FnOnce(&mut Snapshot)) {
        let old = self.pod.clone();
        change(&mut self.pod);
        if old.phase != self.pod.phase {
            self.state.on_phase_change();
        }
        self.state
            .observe(Some(&old.pending), &mut self.pod.pending, false, at(now));
    }

    /// Carries out the next request, and says what it was.
    fn step(&mut self, now: i64) -> Option<String> {
        Some(match self.decide(now).request? {
            PendingRequest::ReadEvidence(lookup) => {
                let found = |events| Evidence {
                    claim_problem: self.claim_problem.clone(),
                    job: self.job,
                    ..evidence(events)
                };
                let evidence = self.events.map(found);
                self.state
                    .on_lookup(&self.pod.pending, &lookup, evidence.as_ref(), at(now));
                if lookup.before_removal {
                    "recheck"
                } else if lookup.events {
                    "events"
                } else if lookup.job {
                    "job"
                } else {
                    "claims"
                }
                .into()
            }
            PendingRequest::ReadNode(_) => {
                self.state
                    .on_kubelet(&self.pod.pending, self.has_live_kubelet, at(now));
                "node".into()
            }
            PendingRequest::Write(write) => {
                self.change(now, |pod| write.apply(&mut pod.pod, &mut pod.pending));
                match write {
                    PendingWrite::Flag(diagnosis, FlagChange::First) => {
                        format!("flag {:?}", diagnosis.cause)
                    }
                    PendingWrite::Flag(diagnosis, FlagChange::NewCause) => {
                        format!("now {:?}", diagnosis.cause)
                    }
                    PendingWrite::Flag(..) => "reword".into(),
                    PendingWrite::Remove(removal) => format!("{:?}", removal.method),
                    other => format!("{other:?}"),
                }
            }
        })
    }

    /// All that happens at this second.
    fn run(&mut self, now: i64) -> String {
        let steps: Vec<_> = std::iter::from_fn(|| self.step(now)).take(9).collect();
        steps.join(", ")
    }

    fn message(&self) -> &str {
        &self
            .pod
            .pending
            .flag
            .as_ref()
            .unwrap()
            .condition
            .as_ref()
            .unwrap()
            .message
    }
}

fn reported(cause: Cause) -> StartupProblem {
    StartupProblem::Reported(Diagnosis::new(cause, "why"))
}

fn shown(cause: Cause) -> Snapshot {
    waiting(reported(cause))
}

fn unbound(cause: Cause) -> Snapshot {
    let mut pod = edited(shown(cause), |pod| pod.node = None);
    pod.pending.startup.as_mut().unwrap().scheduling = Scheduling::Unscheduled;
    pod
}

fn flagged(mut pod: Snapshot, cause: Cause) -> Snapshot {
    pod.pending.flag = Flag::read(
        Some(cause.into_str()),
        Some((cause.into_str(), "earlier words")),
    )
    .map(Box::new);
    pod
}

const FAIL: &str = "pending: [{action: fail}]\nannotations: {allow: [pending]}";
const DELETE_SLOW: &str =
    "pending: [{match: {ownerKinds: [Job]}, causes: {Slow: {action: delete}}}]";

#[test]
fn a_pod_is_flagged_at_its_timeout_and_again_only_for_a_new_cause() {
    let mut test = TestPod::new("", shown(Cause::ImagePull));
    assert_eq!(test.decide(299), Step::wait(at(300)));
    assert_eq!(test.run(300), "events, flag ImagePull");
    assert_eq!(
        test.decide(999),
        Step::IDLE,
        "a flag that the status bears out costs no more look-ups"
    );
    test.change(999, |pod| {
        pod.pending.startup.as_mut().unwrap().problem = reported(Cause::ContainerConfig)
    });
    assert_eq!(test.run(999), "events, now ContainerConfig");
}

#[test]
fn events_are_read_only_once_the_pod_is_due_and_then_ever_more_rarely() {
    let mut test = TestPod::new("", waiting(StartupProblem::Unexplained));
    assert_eq!(
        (test.run(299), test.run(300)),
        (String::new(), "events, flag Slow".into())
    );
    let mut now = 300;
    for wait in [2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
        assert_eq!(test.decide(now), Step::wait(at(now + wait)));
        now += wait;
        assert_eq!(test.run(now), "events");
    }
    let mut test =
        TestPod::new("", waiting(StartupProblem::Unexplained)).with_events(&["FailedMount"]);
    assert_eq!(
        (test.run(300), test.decide(300)),
        ("events, flag Volume".into(), Step::wait(at(600)))
    );
}

#[test]
fn a_warning_that_comes_later_is_added_to_a_slow_pods_flag_and_removes_nothing() {
    let mut test = TestPod::new(FAIL, waiting(StartupProblem::Unexplained));
    assert_eq!(test.run(300), "events, flag Slow");
    test.events = Some(&["Novel"]);
    assert_eq!(
        (test.run(302), test.message()),
        ("events, reword".into(), "Warning Novel: about Novel")
    );
}

#[test]
fn a_healthy_init_container_is_never_stuck() {
    assert_eq!(
        TestPod::new("", waiting(StartupProblem::None)).decide(99_999),
        Step::IDLE
    );
}

#[test]
fn a_failing_init_containers_next_try_does_not_clear_the_flag_at_once() {
    let mut test = TestPod::new(
        "",
        flagged(
            waiting(StartupProblem::Retrying(at(400))),
            Cause::InitFailing,
        ),
    );
    assert_eq!(test.decide(401), Step::wait(at(460)));
    assert_eq!(test.run(460), "Unflag");
}

#[test]
fn the_flag_clears_when_the_pod_starts_but_not_when_it_fails_unstarted() {
    assert_eq!(
        TestPod::new("", flagged(running().into(), Cause::Slow)).run(0),
        "Unflag"
    );
    assert_eq!(
        TestPod::new("pending: []", flagged(shown(Cause::Slow), Cause::Slow)).run(999),
        "Unflag"
    );
    let failed = edited(flagged(shown(Cause::Slow), Cause::Slow), |pod| {
        pod.phase = Phase::Failed
    });
    assert_eq!(TestPod::new("", failed).decide(999), Step::IDLE);
}

#[test]
fn a_pod_is_flagged_first_and_then_failed_in_the_way_that_lasts() {
    assert_eq!(
        TestPod::new(FAIL, shown(Cause::ImagePull)).run(300),
        "events, flag ImagePull, Deadline"
    );
    assert_eq!(
        TestPod::new(FAIL, unbound(Cause::Unschedulable)).run(300),
        "job, flag Unschedulable, recheck, Phase"
    );
}

#[test]
fn a_bound_pods_phase_is_set_only_where_no_kubelet_is_alive() {
    let mut test = TestPod::new(FAIL, shown(Cause::ImagePull));
    test.run(300);
    assert_eq!(test.decide(479), Step::wait(at(480)));
    assert_eq!(
        (test.run(480), test.decide(480)),
        ("node".into(), Step::wait(at(510)))
    );
    test.has_live_kubelet = None;
    assert_eq!(test.run(510), "node");
    test.has_live_kubelet = Some(false);
    assert_eq!(test.run(540), "node, PhaseAfterDeadline");
    test.change(541, |pod| pod.phase = Phase::Pending);
    assert_eq!(test.decide(541), Step::wait(at(721)), "the kubelet is back");
}

#[test]
fn a_failed_pod_keeps_its_flag_whatever_follows() {
    let mut test = TestPod::new(FAIL, shown(Cause::ImagePull));
    test.run(300);
    test.events = Some(&["Pulling"]);
    test.change(301, |pod| {
        pod.pending.startup.as_mut().unwrap().problem = StartupProblem::Unexplained
    });
    assert_eq!(test.run(301), "");
    for phase in [Phase::Running, Phase::Failed] {
        test.change(302, |pod| (pod.pending.startup, pod.phase) = (None, phase));
        assert_eq!(test.run(302), "");
    }
}

#[test]
fn a_pull_that_is_tried_again_is_slow_until_it_fails_again() {
    let mut test = TestPod::new(FAIL, flagged(shown(Cause::ImagePull), Cause::ImagePull))
        .with_events(&["Failed", "Pulling"]);
    assert_eq!(test.run(300), "recheck, now Slow");
    test.events = Some(&[]);
    assert_eq!(test.run(4000), "events", "its Events have expired");
    test.events = Some(&["Pulling", "Failed"]);
    assert_eq!(test.run(4010), "events, now ImagePull, Deadline");
}

#[test]
fn slow_pods_exempt_pods_and_those_with_invalid_annotations_are_only_flagged() {
    let stuck = || shown(Cause::ImagePull);
    for pod in [
        edited(stuck(), |pod| pod.exempt = true),
        annotated(stuck(), &[("pending-timeout", "1 h")]),
    ] {
        assert_eq!(TestPod::new(FAIL, pod).run(9999), "events, flag ImagePull");
    }
    assert_eq!(
        TestPod::new(FAIL, shown(Cause::Slow)).run(9999),
        "events, flag Slow"
    );
    assert_eq!(
        TestPod::new(DELETE_SLOW, shown(Cause::Slow)).run(300),
        "events, flag Slow, Delete"
    );
}

#[test]
fn a_pod_that_its_owner_would_replace_without_limit_is_removed_only_by_a_rule_that_names_the_kind()
{
    const DELETE: &str = "pending: [{action: delete}]";
    let bad_image = || {
        waiting(StartupProblem::Reported(Diagnosis::new(
            Cause::InvalidImage,
            &"é".repeat(999),
        )))
    };
    for (yaml, api_version, kind, name) in [
        (FAIL, "apps/v1", "ReplicaSet", "ReplicaSet"),
        (FAIL, "apps/v1", "StatefulSet", "StatefulSet"),
        (FAIL, "apps/v1", "DaemonSet", "DaemonSet"),
        (FAIL, "kubeflow.org/v1", "PyTorchJob", "PyTorchJob"),
        (FAIL, "example.com/v1", "Job", "Job.example.com"),
        (DELETE, "batch/v1", "Job", "Job"),
        (DELETE, "argoproj.io/v1alpha1", "Workflow", "Workflow"),
    ] {
        let mut test = TestPod::new(yaml, owned(api_version, kind, bad_image()));
        assert_eq!(test.run(300), "events, flag InvalidImage", "{kind}");
        assert!(
            test.message().contains(&format!("name {name} under")) && test.message().len() <= 800,
            "{kind}"
        );
        test.yaml = format!("pending: [{{match: {{ownerKinds: [{name}]}}, action: fail}}]").leak();
        assert_eq!(test.run(301), "reword, Deadline", "{kind}");
    }
    assert_eq!(
        TestPod::new(DELETE, edited(bad_image(), |pod| pod.owner = None)).run(300),
        "events, flag InvalidImage, Delete"
    );

    let asks_for_it = annotated(
        owned("apps/v1", "ReplicaSet", bad_image()),
        &[("pending-action", "fail")],
    );
    assert_eq!(
        TestPod::new("annotations: {allow: [pending]}", asks_for_it).run(300),
        "events, flag InvalidImage"
    );
    let no_network = owned(
        "apps/v1",
        "ReplicaSet",
        waiting(StartupProblem::Unexplained),
    );
    assert_eq!(
        TestPod::new(FAIL, no_network)
            .with_events(&["NetworkNotReady"])
            .run(300),
        "events, flag Network"
    );
}

#[test]
fn a_jobs_pod_is_failed_only_once_its_policy_is_known_to_count_that() {
    // A read that failed is tried again sooner, at growing intervals.
    for (job, why, rechecks) in [
        (JobVerdict::Ignores, "podFailurePolicy would ignore", 2),
        (JobVerdict::Unreadable, "cannot get its Job", 8),
    ] {
        let mut test = TestPod {
            job,
            ..TestPod::new(FAIL, shown(Cause::ImagePull))
        };
        assert_eq!(test.run(300), "events, flag ImagePull");
        assert!(test.message().contains(why), "{}", test.message());
        let later: Vec<_> = (301..1000)
            .map(|now| test.run(now))
            .filter(|steps| !steps.is_empty())
            .collect();
        assert_eq!(later, vec!["recheck"; rechecks]);
        test.yaml = "pending: [{match: {ownerKinds: [Job]}, action: fail}]";
        assert_eq!(test.run(1000), "reword, recheck, Deadline");
    }

    let mut test = TestPod::new(
        "pending: [{match: {ownerKinds: [Job]}, action: fail}]",
        shown(Cause::ImagePull),
    );
    assert_eq!(
        [test.step(300), test.step(300)].map(Option::unwrap),
        ["events", "flag ImagePull"]
    );
    test.yaml = FAIL;
    test.job = JobVerdict::Ignores;
    assert_eq!(
        test.run(300),
        "recheck, reword",
        "the first look-up did not read the Job"
    );
}

#[test]
fn old_evidence_fails_no_pod_and_a_refused_removal_reads_it_ever_more_rarely() {
    let yaml = "pending: [{timeout: 10, causes: {Volume: {timeout: 300, action: fail}}}]";
    let mut test = TestPod::new(
        yaml,
        flagged(waiting(StartupProblem::Unexplained), Cause::Volume),
    )
    .with_events(&["FailedMount"]);
    test.step(299);
    assert_eq!(
        test.step(300).as_deref(),
        Some("recheck"),
        "that look-up came before the pod was due"
    );
    let is_removal = |decision: Step| matches!(decision.request, Some(PendingRequest::Write(PendingWrite::Remove(removal))) if removal.method == RemovalMethod::Deadline);
    let mut rechecks = vec![];
    for now in 300..400 {
        if !is_removal(test.decide(now)) && test.step(now).is_some() {
            rechecks.push(now);
        }
    }
    assert_eq!(rechecks, [305, 310, 318, 334, 366]);
}

#[test]
fn a_claim_is_read_for_a_pod_with_no_node_and_outranks_the_scheduler() {
    let mut pod = unbound(Cause::Unschedulable);
    pod.pending.startup.as_mut().unwrap().has_claims = true;
    let mut test = TestPod::new("", pod);
    assert_eq!(test.run(300), "claims, flag Unschedulable");
    test.claim_problem = Some("it waits".into());
    assert_eq!(test.run(600), "claims, now Volume");
    assert_eq!(TestPod::new("", unbound(Cause::Slow)).run(300), "flag Slow");
}

#[test]
fn the_sweeper_comes_later_and_leaves_an_agents_flag_alone() {
    let sweep = |yaml, pod| TestPod {
        responsibility: Responsibility::Backup { slack: seconds(30) },
        ..TestPod::new(yaml, pod)
    };
    let mut test = sweep("", shown(Cause::ImagePull));
    assert_eq!(
        (test.run(329), test.run(330)),
        (String::new(), "events, flag ImagePull".into())
    );
    assert_eq!(
        sweep(FAIL, flagged(shown(Cause::ImagePull), Cause::ImagePull)).run(310),
        ""
    );
    assert_eq!(
        sweep(
            "",
            flagged(waiting(StartupProblem::Unexplained), Cause::Volume)
        )
        .decide(999),
        Step::IDLE
    );
}

#[test]
fn events_that_could_not_be_read_remove_no_pod_and_the_flag_says_so() {
    for (yaml, pod, cause) in [
        (DELETE_SLOW, waiting(StartupProblem::Unexplained), "Slow"),
        (FAIL, shown(Cause::ImagePull), "ImagePull"),
    ] {
        let mut test = TestPod {
            events: None,
            ..TestPod::new(yaml, pod)
        };
        assert_eq!(test.run(300), format!("events, flag {cause}"));
        assert!(test.message().ends_with("cannot read its Events)"));
        let lookups = (301..900)
            .map(|now| test.run(now))
            .filter(|steps| !steps.is_empty());
        assert!(
            lookups
                .inspect(|steps| assert!(["events", "recheck"].contains(&&**steps), "{steps}"))
                .count()
                < 20
        );
        test.events = Some(&[]);
        assert!(test.run(2000).ends_with(if cause == "Slow" {
            "reword, Delete"
        } else {
            "reword, Deadline"
        }));
    }
}
