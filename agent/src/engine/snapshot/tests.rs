use serde_json::{Value, json};

use super::*;
use crate::fixtures::at;
use crate::pending::{Cause, Diagnosis, StartupProblem};

fn time(second: i64) -> String {
    at(second).to_string()
}

fn pod(status: Value) -> Snapshot {
    let spec = json!({"nodeName": "n1", "initContainers": [{"name": "init"}, {"name": "side", "restartPolicy": "Always"}]});
    let pod = json!({"metadata": {"uid": "u1", "creationTimestamp": time(1)}, "spec": spec, "status": status});
    Snapshot::read(pod.to_string().as_bytes(), None).unwrap()
}

fn condition(kind: &str, status: &str, second: i64) -> Value {
    json!({"type": kind, "status": status, "lastTransitionTime": time(second)})
}

fn ended(name: &str, exit_code: i32, second: i64) -> Value {
    json!({"name": name, "state": {"terminated": {"exitCode": exit_code, "finishedAt": time(second)}}})
}

fn running(name: &str, second: i64) -> Value {
    json!({"name": name, "state": {"running": {"startedAt": time(second)}}})
}

fn waiting(reason: &str) -> Value {
    json!({"name": "main", "state": {"waiting": {"reason": reason}}})
}

#[test]
fn the_stop_is_the_latest_time_that_can_be_trusted() {
    let never_ran =
        json!({"name": "main", "state": {"terminated": {"exitCode": 137, "finishedAt": null}}});
    let sandbox_gone = |second| condition("PodReadyToStartContainers", "False", second);
    let cases = [
        (
            "crash-looping, then deleted",
            json!({"containerStatuses": [ended("main", 1, 20)], "conditions": [sandbox_gone(300)]}),
            Some(300),
        ),
        (
            "never started",
            json!({"containerStatuses": [never_ran], "conditions": [sandbox_gone(300)]}),
            Some(300),
        ),
        (
            "missing volume",
            json!({"containerStatuses": [never_ran], "conditions": [sandbox_gone(11)]}),
            None,
        ),
        ("rejected", json!({}), None),
        (
            "sidecar",
            json!({"containerStatuses": [ended("main", 0, 20)], "initContainerStatuses": [ended("side", 0, 25)]}),
            Some(25),
        ),
        (
            "node deleted",
            json!({"containerStatuses": [running("main", 12)], "conditions": [condition("DisruptionTarget", "True", 90)]}),
            Some(90),
        ),
        (
            "failed by hand",
            json!({"containerStatuses": [running("main", 12)], "initContainerStatuses": [ended("init", 0, 11)]}),
            None,
        ),
    ];
    for (case, mut status, expected) in cases {
        status["phase"] = "Failed".into();
        status["startTime"] = time(10).into();
        assert_eq!(pod(status).reported_stop, expected.map(at), "{case}");
    }
    assert_eq!(
        pod(json!({"phase": "Running", "containerStatuses": [ended("main", 1, 20)]})).reported_stop,
        None
    );
}

#[test]
fn the_pending_clock_starts_at_binding_and_again_after_each_init_container() {
    let since = |inits: Value| {
        let status = json!({"phase": "Pending", "conditions": [condition("PodScheduled", "True", 5)], "initContainerStatuses": inits});
        pod(status).pending.startup.unwrap().since
    };
    assert_eq!(
        since(json!([ended("init", 1, 40)])),
        at(40),
        "its first failure leaves it a whole timeout"
    );
    let mut failing = ended("init", 1, 40);
    failing["restartCount"] = 2.into();
    assert_eq!(since(json!([failing])), at(5));
    assert_eq!(since(json!([ended("init", 0, 40)])), at(40));
    assert_eq!(
        since(json!([ended("init", 0, 40), running("side", 44)])),
        at(44)
    );
}

#[test]
fn the_status_names_the_problem() {
    let problem = |inits: Value, main: Value| {
        pod(json!({"phase": "Pending", "initContainerStatuses": inits, "containerStatuses": main}))
            .pending
            .startup
            .unwrap()
            .problem
    };
    let cause = |problem| {
        if let StartupProblem::Reported(diagnosis) = problem {
            Some(diagnosis.cause)
        } else {
            None
        }
    };
    assert_eq!(
        cause(problem(
            json!([]),
            json!([running("wait", 3), waiting("InvalidImageName")])
        )),
        Some(Cause::InvalidImage)
    );
    assert_eq!(
        cause(problem(
            json!([running("side", 3)]),
            json!([waiting("ErrImagePull")])
        )),
        Some(Cause::ImagePull)
    );
    assert_eq!(
        cause(problem(
            json!([ended("init", 1, 3)]),
            json!([waiting("PodInitializing")])
        )),
        Some(Cause::InitFailing)
    );
    assert_eq!(
        cause(problem(
            json!([]),
            json!([waiting("ErrImagePull"), waiting("InvalidImageName")])
        )),
        Some(Cause::InvalidImage)
    );
    let mut no_command = waiting("CrashLoopBackOff");
    no_command["lastState"] = json!({"terminated": {"reason": "StartError", "exitCode": 128}});
    assert_eq!(
        cause(problem(json!([no_command]), json!([]))),
        Some(Cause::ContainerConfig)
    );
    assert_eq!(
        problem(
            json!([running("init", 3)]),
            json!([waiting("PodInitializing")])
        ),
        StartupProblem::None
    );
    assert_eq!(
        problem(
            json!([running("side", 3)]),
            json!([waiting("PodInitializing")])
        ),
        StartupProblem::Unexplained
    );
}

#[test]
fn a_sidecar_is_failing_only_while_it_has_ended_and_holds_up_the_start() {
    let sidecar = |started: bool, restarts: u32| json!({"name": "side", "started": started, "restartCount": restarts, "state": {"running": {"startedAt": time(3)}}});
    let cause =
        |inits: Value| match pod(json!({"phase": "Pending", "initContainerStatuses": inits}))
            .pending
            .startup
            .unwrap()
            .problem
        {
            StartupProblem::Reported(diagnosis) => Some(diagnosis.cause),
            _ => None,
        };
    assert_eq!(cause(json!([sidecar(false, 1)])), Some(Cause::InitFailing));
    assert_eq!(
        cause(json!([ended("side", 0, 3)])),
        Some(Cause::InitFailing)
    );
    assert_eq!(
        [sidecar(false, 0), sidecar(true, 1)].map(|sidecar| cause(json!([sidecar]))),
        [None, None]
    );
    assert_eq!(
        cause(json!([ended("side", 1, 9), running("init", 5)])),
        None,
        "the kubelet is past it"
    );
}

#[test]
fn an_unknown_waiting_reason_is_quoted_and_gives_no_cause() {
    let problem = pod(json!({"phase": "Pending", "containerStatuses": [waiting("NovelError")]}))
        .pending
        .startup
        .unwrap()
        .problem;
    assert_eq!(
        problem,
        StartupProblem::Reported(Diagnosis::new(
            Cause::Slow,
            "container main waits: NovelError"
        ))
    );
}

#[test]
fn an_error_that_gives_no_cause_is_quoted() {
    let mut crashing = waiting("CrashLoopBackOff");
    crashing["lastState"] = json!({"terminated": {"exitCode": 3, "reason": "Error"}});
    let cases = [
        (
            json!({"reason": "ProviderFailed", "message": "no quota"}),
            "the pod's status says: ProviderFailed no quota",
        ),
        (
            json!({"containerStatuses": [crashing, waiting("ContainerCreating")]}),
            "container main exited with code 3 (Error)",
        ),
    ];
    for (mut status, words) in cases {
        status["phase"] = "Pending".into();
        assert_eq!(
            pod(status).pending.startup.unwrap().problem,
            StartupProblem::Reported(Diagnosis::new(Cause::Slow, words))
        );
    }
}

#[test]
fn the_scheduler_tells_a_volume_from_a_lack_of_nodes() {
    let cause = |message: &str, nominated: &str| {
        let condition = json!({"type": "PodScheduled", "status": "False", "message": message});
        let status =
            json!({"phase": "Pending", "conditions": [condition], "nominatedNodeName": nominated});
        match Snapshot::read(json!({"status": status}).to_string().as_bytes(), None)
            .unwrap()
            .pending
            .startup
            .unwrap()
            .problem
        {
            StartupProblem::Reported(diagnosis) => diagnosis.cause,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(
        cause(
            "1 node(s) didn't find available persistent volumes to bind",
            ""
        ),
        Cause::Volume
    );
    assert_eq!(
        cause(
            "running PreBind plugin \"VolumeBinding\": binding volumes: timed out",
            ""
        ),
        Cause::Volume
    );
    assert_eq!(
        cause("1 node(s) had volume node affinity conflict", ""),
        Cause::Unschedulable
    );
    assert_eq!(
        cause(
            "pod using PersistentVolumeClaim with the same name and ReadWriteOncePod",
            ""
        ),
        Cause::Unschedulable
    );
    assert_eq!(cause("1 Insufficient cpu", "n1"), Cause::Slow);
}

#[test]
fn a_finished_pod_awaits_its_controller_before_any_other_owner() {
    let owner = |name, controller| json!({"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "name": name, "controller": controller});
    let json = json!({"metadata": {"ownerReferences": [owner("a", false), owner("b", true)]}, "status": {"phase": "Failed"}});
    assert_eq!(
        &*Snapshot::read(json.to_string().as_bytes(), None)
            .unwrap()
            .pod
            .awaited_owner
            .unwrap()
            .name,
        "b"
    );
}

#[test]
fn a_claim_that_has_been_made_from_its_template_is_not_missed() {
    let needs_devices = |made: Value| {
        let claims = json!([{"resourceClaimTemplateName": "t"}, {"resourceClaimName": "c"}]);
        let json = json!({"spec": {"resourceClaims": claims}, "status": {"phase": "Pending", "resourceClaimStatuses": made}});
        Snapshot::read(json.to_string().as_bytes(), None)
            .unwrap()
            .pending
            .startup
            .unwrap()
            .needs_devices
    };
    assert_eq!(
        [json!([]), json!([{"name": "g"}])].map(needs_devices),
        [true, false]
    );
}

#[test]
fn only_podholds_own_namespace_can_claim_its_exemption() {
    let json =
        json!({"metadata": {"namespace": "team", "labels": {"app.kubernetes.io/name": "podhold"}}})
            .to_string();
    let exempt = |own| Snapshot::read(json.as_bytes(), own).unwrap().exempt;
    assert_eq!(
        [exempt(Some("team")), exempt(Some("podhold")), exempt(None)],
        [true, false, true]
    );
    assert!(
        Snapshot::read(
            br#"{"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}"#,
            None
        )
        .unwrap()
        .exempt
    );
}

#[test]
fn a_pod_that_is_pending_again_after_its_node_restarted_has_started() {
    let mut main = waiting("PodInitializing");
    main["restartCount"] = 1.into();
    assert_eq!(
        pod(json!({"phase": "Pending", "containerStatuses": [main]}))
            .pending
            .startup,
        None
    );
}
