//! Real shippers from Debian's packages, on a real node.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use harness::{
    NODE_ADDRESS, Process, TestEnv, json, pods, repository, shipper::Shipper, shippers, until,
};

use harness::shipper::{PlayedKind, PlayedSettings};

use super::kept_logs::entries;
use super::log_stories::{LINES_A_SECOND, Stories, install, install_on, metric, wait_for_shipper};

const CONTAINERS: &str = "/var/log/containers/*.log";

/// Nothing can be installed from inside the node's network.
fn with_programs<T>(start: impl FnOnce() -> T) -> T {
    shippers("debian");
    start()
}

fn syslog_ng(env: &TestEnv, config: &Path, hook: &str) -> Process {
    let cluster = &env.cluster;
    let programs = shippers("debian");
    let libraries = programs.join("usr/lib/syslog-ng");
    let mut command = cluster
        .node
        .as_ref()
        .unwrap()
        .command(programs.join("usr/sbin/syslog-ng"));
    command
        .env("LD_LIBRARY_PATH", &libraries)
        .env("no_proxy", "*");
    command
        .env("PODHOLD_URL", format!("{hook}/v1/records/shipper"))
        .env("PODHOLD_TOKEN", "t0ken");
    command.args([
        "--foreground",
        "--stderr",
        "--no-caps",
        "--persist-file=/run/ng.persist",
        "--pidfile=/run/ng.pid",
        "--control=/run/ng.ctl",
    ]);
    cluster.workspace.spawn(
        "syslog-ng",
        command
            .arg("--module-path")
            .arg(libraries.join("3.38"))
            .arg("--cfgfile")
            .arg(config),
    )
}

fn with_rsyslog(pattern: &str, tail_options: &str) -> Stories {
    let env = with_programs(|| install(json!({})));
    let rsyslog = Shipper::rsyslog(&env.cluster, pattern, tail_options, "");
    wait_for_shipper();
    let mut stories = Stories::new(env, rsyslog);
    // It can tell the pod only from a name in containers/.
    stories.has_metadata = pattern == CONTAINERS;
    stories.already_tailed();
    stories.killed_during_an_outage(|stories, is_frozen| stories.shipper.set_frozen(is_frozen));
    stories.read_after_the_pod_and_the_agent_have_gone(10);
    stories
}

fn played(env: &TestEnv, kind: PlayedKind) -> Shipper {
    Shipper::played(
        &env.cluster,
        PlayedSettings {
            kind,
            scan_every: Duration::from_secs(5),
        },
    )
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn restarts_repeat_no_line_and_any_pods_log_is_saved() {
    let env = install(json!({}));
    let shipper = played(&env, PlayedKind::FluentBit);
    wait_for_shipper();
    let mut stories = Stories::new(env, shipper);
    stories.has_metadata = false;
    stories.the_agent_restarts_and_another_pod_mounts_the_logs();
    let (own, twins) = stories.the_shipper_is_rolled_twice();
    assert!(
        own.missing == 0 && own.repeated <= 2 * 2 * LINES_A_SECOND && twins.missing > 0,
        "{own:?} {twins:?}"
    );
    stories.a_bare_pod_is_killed_before_the_scan();
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn on_a_file_system_of_its_own_logs_are_saved_and_no_offer_gets_a_pod_evicted() {
    let env = TestEnv::with_node();
    env.cluster
        .node
        .as_ref()
        .unwrap()
        .give_pods_their_own_file_system();
    install_on(&env, json!({}));
    // With no probe, only the node's other logs show a shipper's first scan, and that it is not paused.
    env.create(
        "neighbour",
        pods::running("while echo hello; do sleep 1; done"),
    );
    env.create("earlier", pods::running("echo hello"));
    env.wait_for_phase("earlier", "Succeeded");
    let node = env.cluster.node.as_ref().unwrap();
    until("its log is kept", || {
        !entries(node, "/var/log/podhold", "_earlier_").is_empty()
    });
    let shipper = played(&env, PlayedKind::PodList);
    wait_for_shipper();
    let mut stories = Stories::new(env, shipper);
    stories.has_metadata = false;
    stories.already_tailed();
    stories.killed_during_an_outage(|stories, is_frozen| stories.shipper.set_frozen(is_frozen));
    stories.a_job_prints_twice_its_storage_limit(|stories, is_frozen| {
        stories.shipper.set_frozen(is_frozen)
    });
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn the_chart_as_it_comes_saves_the_logs_for_a_tailer_of_containers() {
    let mut stories = with_rsyslog(CONTAINERS, r#"mode="polling" pollingInterval="1""#);
    stories.killed_by_a_deadline_or_evicted();
    stories.a_swarm(50);
}

/// Returns the path of the offer under `pods/`.
fn kill_and_see_offered(env: &TestEnv, name: &str) -> PathBuf {
    let node = env.cluster.node.as_ref().unwrap();
    let pod = pods::running(&format!("echo hello-{name}; sleep 9999"));
    let uid = env.create_held(name, pods::merge(pod, pods::of_workflow()));
    let folder = format!("{}_{name}_{uid}", env.namespace);
    let kept = node.path(&format!("/var/log/podhold/{folder}/main/0.0.kept"));
    until("its line is kept", || {
        fs::metadata(&kept).is_ok_and(|file| file.len() > 0)
    });
    env.delete(name);
    let offer = node.path(&format!("/var/log/pods/{folder}/main/0.log"));
    until("it is offered", || {
        let note = fs::read_to_string(node.path(&format!("/var/log/podhold/{folder}/note.json")));
        note.is_ok_and(|note| note.contains("main/0.log")) && offer.exists()
    });
    offer
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn the_chart_as_it_comes_saves_the_logs_for_a_tailer_of_pods_and_its_uninstall_leaves_nothing() {
    let stories = with_rsyslog("/var/log/pods/*/*/*.log", "");
    let env = &stories.env;
    let node = stories.env.cluster.node.as_ref().unwrap();
    stories.shipper.set_frozen(true);
    let offer = kill_and_see_offered(env, "first");

    // The agent's token dies with its pod, as it does in an uninstall.
    let agent = env.cluster.agent_pod()["metadata"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    env.cluster
        .shell(&format!(
            "kubectl -n podhold delete pod {agent} --force --grace-period=0"
        ))
        .ok();
    until("the next agent runs", || {
        env.cluster.agent_pod()["metadata"]["name"] != *agent
    });
    env.cluster.wait_for_rollout();
    stories.shipper.set_frozen(false);
    until("the log that outlived its agent arrives", || {
        stories.shipper.backend.has_text("hello-first")
    });

    env.wait_until_gone("first");
    until("no log waits", || metric("oldest_unread_log_seconds") == 0);
    env.cluster
        .shell("helm uninstall podhold --namespace podhold")
        .ok();
    until("podhold's folder has gone", || {
        !node.path("/var/log/podhold").exists()
    });
    assert!(!offer.exists() && !node.path("/var/log/containers/.podhold").exists());
    for folder in ["/var/log/pods", "/var/log/containers"] {
        assert_eq!(
            entries(node, folder, "probe").len()
                + entries(node, "/var/log/containers", "first_").len(),
            0
        );
    }
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn a_backlog_costs_rsyslog_a_short_lived_pods_metadata_unless_the_pod_is_held() {
    let env = &with_programs(TestEnv::with_node);
    let has_metadata = |name: &str| {
        // The backlog: a line that has been read waits in a filter until the pod has been deleted.
        let read = env.cluster.workspace.path(name);
        let go_on = env.cluster.workspace.path(&format!("{name}.deleted"));
        let filter = format!(
            "#!/bin/sh\nwhile read -r line; do echo \"$line\" >>{read:?}; until [ -e {go_on:?} ]; do sleep 0.1; done; echo {{}}; done"
        );
        let filter = env.cluster.workspace.write(&format!("{name}.sh"), filter);
        fs::set_permissions(&filter, fs::Permissions::from_mode(0o755)).unwrap();
        let backlog =
            format!(r#"module(load="mmexternal") action(type="mmexternal" binary={filter:?})"#);
        let rsyslog = Shipper::rsyslog(&env.cluster, CONTAINERS, "", &backlog);
        let uid = env.create(name, pods::running(&format!("echo {name}")));
        env.wait_for_phase(name, "Succeeded");
        until("rsyslog has read the line", || {
            fs::read_to_string(&read).is_ok_and(|text| text.contains(name))
        });
        env.delete(name);
        fs::write(go_on, "").unwrap();
        let record = until("the line is shipped", || {
            rsyslog
                .backend
                .records(name)
                .into_iter()
                .find(|record| record["log"] == name)
        });
        record["kubernetes"]["pod_id"] == *uid
    };
    assert!(!has_metadata("without"));
    let _agent = env.agent("hold: [{delay: 90s}]");
    assert!(has_metadata("with"));
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn syslog_ng_releases_the_charts_holds_by_configuration_alone() {
    let env = &with_programs(TestEnv::with_node);
    let cluster = &env.cluster;
    cluster.load_podhold_image();
    env.kubectl(&["create", "namespace", "podhold"]).ok();
    env.kubectl(&[
        "--namespace=podhold",
        "create",
        "secret",
        "generic",
        "tokens",
        "--from-literal=shipper=t0ken",
    ])
    .ok();
    let format = json!({"file": "file", "time": "time", "stream": "stream", "text": "text"});
    let consumers =
        json!({"shipper": {"recordFormat": format, "tokenFile": "/etc/podhold/tokens/shipper"}});
    let config =
        json!({"consumers": consumers, "hold": [{"waitFor": ["shipper"], "ackTimeout": "9m"}]});
    cluster
        .helm_install(json!({"tokens": {"existingSecret": "tokens"}, "config": config}))
        .ok();

    let scripts = [
        ("streams", "seq 2000; echo oops >&2; seq 3"),
        (
            "long-line",
            "echo a; head -c 40000 /dev/zero | tr '\\0' x; echo",
        ),
        ("no-newline", "printf 'a\\n\\377 b'"),
    ];
    let sidecar = pods::merge(
        pods::container("side", "trap 'echo bye; exit' TERM; sleep 9999 & wait"),
        json!({"restartPolicy": "Always"}),
    );
    for (name, script) in scripts {
        env.create_held(
            name,
            pods::merge(
                pods::running(script),
                json!({"spec": {"initContainers": [pods::container("init", "echo init"), sidecar]}}),
            ),
        );
    }
    env.create_held("silent", json!({}));
    assert_eq!(env.wait_for_release("silent")["outcome"], "acked");
    for (name, _) in scripts {
        until("it waits for the shipper", || {
            env.wait_reasons(name)["logs"][0]["why"] == "lastLineNotSent"
        });
    }
    let _syslog_ng = syslog_ng(
        env,
        &repository().join("daemonset/shippers/syslog-ng.conf"),
        &format!("http://{NODE_ADDRESS}:9740"),
    );
    for (name, _) in scripts {
        assert_eq!(env.wait_for_release(name)["outcome"], "acked");
    }
}
