//! Real shippers from Debian's packages, on a real node.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, path::PathBuf};

use harness::{NODE_ADDRESS, Process, TestEnv, Value, json, pods, repository, shippers, until, until_within};
use rustix::process::Signal;

use crate::node::kept_logs::{entries, wait_for_offer};

struct ShipperEnv {
    env: TestEnv,
    programs: PathBuf,
}

impl ShipperEnv {
    fn new() -> Self {
        let programs = shippers("debian");
        Self { env: TestEnv::with_node(), programs }
    }

    /// Tails `containers/`, runs `before`, asks the API server for metadata, and appends JSON lines to the returned file.
    fn rsyslog(&self, tail_options: &str, before: &str) -> (Process, PathBuf) {
        let cluster = &self.env.cluster;
        let folder = cluster.workspace.path(&cluster.workspace.unique("rsyslog"));
        let (output, ca) = (folder.join("output"), cluster.workspace.path("apiserver.crt"));
        let config = format!(
            r#"global(workDirectory={folder:?})
            module(load="imfile" {tail_options})
            module(load="mmkubernetes" kubernetesURL={:?} token={:?} tls.cacert={ca:?})
            template(name="json" type="string" string="%$!%\n")
            input(type="imfile" file="/var/log/containers/*.log" tag="pods" addMetadata="on")
            if $syslogtag != "pods" then stop
            {before}
            action(type="mmkubernetes")
            set $!time = field($rawmsg, 32, 1);
            set $!text = field($rawmsg, 32, 4);
            action(type="omfile" file={output:?} template="json")
            "#,
            cluster.api.base,
            cluster.token("admin"),
        );
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("config"), config).unwrap();
        let modules = self.programs.join(format!("usr/lib/{}-linux-gnu/rsyslog", std::env::consts::ARCH));
        let mut command = cluster.node.as_ref().unwrap().command(self.programs.join("usr/sbin/rsyslogd"));
        command.env("no_proxy", "*").args(["-n", "-iNONE", "-M"]).arg(modules).arg("-f").arg(folder.join("config"));
        (cluster.workspace.spawn("rsyslog", &mut command), output)
    }

    fn syslog_ng(&self, config: &PathBuf, hook: &str) -> Process {
        let (cluster, libraries) = (&self.env.cluster, self.programs.join("usr/lib/syslog-ng"));
        let mut command = cluster.node.as_ref().unwrap().command(self.programs.join("usr/sbin/syslog-ng"));
        command.env("LD_LIBRARY_PATH", &libraries).env("no_proxy", "*");
        command.env("PODHOLD_URL", format!("{hook}/v1/records/shipper")).env("PODHOLD_TOKEN", "t0ken");
        command.args([
            "--foreground",
            "--stderr",
            "--no-caps",
            "--persist-file=/run/ng.persist",
            "--pidfile=/run/ng.pid",
            "--control=/run/ng.ctl",
        ]);
        cluster
            .workspace
            .spawn("syslog-ng", command.arg("--module-path").arg(libraries.join("3.38")).arg("--cfgfile").arg(config))
    }
}

fn shipped(output: &PathBuf) -> Vec<Value> {
    fs::read_to_string(output).unwrap_or_default().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn a_backlog_costs_rsyslog_a_short_lived_pods_metadata_unless_the_pod_is_held() {
    let shipper_env = ShipperEnv::new();
    let env = &shipper_env.env;
    let has_metadata = |name: &str| {
        // The backlog: a line that has been read waits in a filter until the pod has been deleted.
        let (read, go_on) = (env.cluster.workspace.path(name), env.cluster.workspace.path(&format!("{name}.deleted")));
        let filter = format!(
            "#!/bin/sh\nwhile read -r line; do echo \"$line\" >>{read:?}; until [ -e {go_on:?} ]; do sleep 0.1; done; echo {{}}; done"
        );
        let filter = env.cluster.workspace.write(&format!("{name}.sh"), filter);
        fs::set_permissions(&filter, fs::Permissions::from_mode(0o755)).unwrap();
        let backlog = format!(r#"module(load="mmexternal") action(type="mmexternal" binary={filter:?})"#);
        let (_rsyslog, output) = shipper_env.rsyslog("", &backlog);
        let uid = env.create(name, pods::running(&format!("echo {name}")));
        env.wait_for_phase(name, "Succeeded");
        until("rsyslog has read the line", || fs::read_to_string(&read).is_ok_and(|text| text.contains(name)));
        env.delete(name);
        fs::write(go_on, "").unwrap();
        let record =
            until("the line is shipped", || shipped(&output).into_iter().find(|record| record["text"] == name));
        record["kubernetes"]["pod_id"] == *uid
    };
    assert!(!has_metadata("without"));
    let _agent = env.agent("hold: [{delay: 90s}]");
    assert!(has_metadata("with"));
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn syslog_ng_releases_the_charts_holds_by_configuration_alone() {
    let shipper_env = ShipperEnv::new();
    let (env, cluster) = (&shipper_env.env, &shipper_env.env.cluster);
    cluster.load_podhold_image();
    env.kubectl(&["create", "namespace", "podhold"]).ok();
    env.kubectl(&["--namespace=podhold", "create", "secret", "generic", "tokens", "--from-literal=shipper=t0ken"]).ok();
    let values = |keep_logs: bool| {
        let format = json!({"file": "file", "time": "time", "stream": "stream", "text": "text"});
        let consumers = json!({"shipper": {"recordFormat": format, "tokenFile": "/etc/podhold/tokens/shipper"}});
        let hold = json!([{"waitFor": ["shipper"], "ackTimeout": "9m", "keepLogs": keep_logs}]);
        json!({"tokens": {"existingSecret": "tokens"}, "config": {"consumers": consumers, "hold": hold}})
    };
    cluster.helm_install(values(false)).ok();

    let scripts = [
        ("streams", "seq 2000; echo oops >&2; seq 3"),
        ("long-line", "echo a; head -c 40000 /dev/zero | tr '\\0' x; echo"),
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
        env.wait_for(name, "waits for the shipper", |pod| {
            pods::state(pod, "undrained")["logs"][0]["why"] == "lastLineNotSent"
        });
    }
    let syslog_ng = shipper_env
        .syslog_ng(&repository().join("daemonset/shippers/syslog-ng.conf"), &format!("http://{NODE_ADDRESS}:9740"));
    for (name, _) in scripts {
        assert_eq!(env.wait_for_release(name)["outcome"], "acked");
    }
    drop(syslog_ng);

    // The chart's root without capabilities is enough to keep logs.
    cluster.helm_install(values(true)).ok();
    let (node, uid) =
        (cluster.node.as_ref().unwrap(), env.create_held("deleted", pods::running("echo hello; sleep 9999")));
    until("its log is linked", || !entries(node, &format!("/var/log/podhold/{uid}/main"), ".kept").is_empty());
    env.wait_for_phase("deleted", "Running");
    env.delete("deleted");
    assert!(fs::read_to_string(wait_for_offer(node, "deleted")).unwrap().ends_with(" hello\n"));
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn a_slow_scanner_gets_every_line_of_fifty_pods_once() {
    let shipper_env = ShipperEnv::new();
    let env = &shipper_env.env;
    let format =
        "{uid: kubernetes.pod_id, container: kubernetes.container_name, containerId: docker.container_id, time: time}";
    let agent = env.agent(&format!("consumers: {{shipper: {{recordFormat: {format}}}}}\nhold: [{{waitFor: [shipper], ackTimeout: 9m, keepLogs: true}}]"));
    // rsyslog is the shipper. It has no HTTP output, so syslog-ng posts the copy of what it ships.
    let (rsyslog, output) = shipper_env.rsyslog(r#"mode="polling" pollingInterval="1""#, "");
    // Its next scan comes after all the pods. A log that it had begun before its removal would be offered whole, and repeat.
    rsyslog.signal(Signal::STOP);
    let relay = format!(
        r#"@version: 3.38
        log {{
          source {{ file({output:?} flags(no-parse) follow-freq(0.1)); }};
          destination {{ http(url("`PODHOLD_URL`") method("POST") body("$MESSAGE") batch-lines(100) batch-timeout(100)); }};
        }};"#
    );
    let _syslog_ng = shipper_env.syslog_ng(&env.cluster.workspace.write("relay.conf", relay), &agent.hook.base);

    let mut expected = BTreeMap::new();
    for wave in 0..5 {
        let names: Vec<_> = (0..10).map(|number| (format!("pod-{wave}-{number}"), number % 2 == 0)).collect();
        for (name, finishes) in &names {
            let ending = if *finishes { format!("echo {name}.10") } else { "sleep 9999 & wait".into() };
            let script =
                format!("trap 'echo {name}.10; exit' TERM; for line in $(seq 9); do echo {name}.$line; done; {ending}");
            let uid = env.create(
                name,
                pods::merge(pods::running(&script), json!({"spec": {"terminationGracePeriodSeconds": 30}})),
            );
            expected.extend((1..=10).map(|line| (format!("{name}.{line}"), vec![json!(uid)])));
        }
        for (name, finishes) in &names {
            env.wait_for_phase(name, if *finishes { "Succeeded" } else { "Running" });
            if !finishes {
                until("it has set its trap", || env.api.get(&format!("{}/log", env.path(name))).text.contains(".9\n"));
            }
            env.delete(name);
        }
    }
    agent.wait_for_metric("kept_logs_total{result=\"offered\"}", 25);
    rsyslog.signal(Signal::CONT);
    until_within(180, "every pod has gone", || env.api.items(&env.collection("pods")).is_empty());

    let mut got: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for record in shipped(&output) {
        got.entry(record["text"].as_str().unwrap().into()).or_default().push(record["kubernetes"]["pod_id"].clone());
    }
    let wrong: Vec<_> = expected
        .iter()
        .filter(|(line, uid)| got.get(*line) != Some(uid))
        .map(|(line, _)| (line, got.get(line)))
        .collect();
    assert!(wrong.is_empty() && got.len() == 500, "{wrong:?}");
    agent.wait_for_metric("releases_total{outcome=\"acked\"}", 50);
}
