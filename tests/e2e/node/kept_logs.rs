use std::{fs, os::unix::fs::symlink, path::PathBuf};

use harness::{Node, TestEnv, json, pods, until, until_within};

use crate::api::log_root::texts;

const KEEP: &str = "consumers: {a: }\nhold: [{waitFor: [a], ackTimeout: 9m, keepLogs: true}]";
/// Prints enough for the kubelet to rotate the log, and a last line when it is told to stop.
/// Only the long line takes the log past 256 KiB, since containerd can split a line that is printed during a rotation.
const CHATTY: &str = "trap 'echo last words; exit' TERM; seq 5650; printf '%015000d\\n' 0; sleep 9999 & wait";

pub fn entries(node: &Node, folder: &str, part: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(node.path(folder)).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.file_name().unwrap().to_string_lossy().contains(part)).collect()
}

/// The link in `containers/`, once it is podhold's.
pub fn wait_for_offer(node: &Node, pod: &str) -> PathBuf {
    let is_offer = |link: &PathBuf| fs::read_link(link).is_ok_and(|target| target.starts_with("../podhold"));
    until("the log is offered", || entries(node, "/var/log/containers", &format!("{pod}_")).into_iter().find(is_offer))
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn kept_logs_outlast_rotation_a_crash_the_clean_up_a_full_disk_and_respect_the_cap() {
    let env = TestEnv::with_node();
    let node = env.cluster.node.as_ref().unwrap();
    let mut agent = env.agent(KEEP);
    let [rotated, full, capped] =
        ["rotated", "full", "capped"].map(|name| env.create_held(name, pods::running(CHATTY)));
    for uid in [&rotated, &full, &capped] {
        until("both of its files are linked", || {
            entries(node, &format!("/var/log/podhold/{uid}/main"), ".kept").len() == 2
        });
    }

    agent.kill();
    env.delete("rotated");
    until("the kubelet has removed its logs", || entries(node, "/var/log/containers", "rotated_").is_empty());
    agent.restart();
    let offer = wait_for_offer(node, "rotated");
    let every_line: Vec<_> =
        (1..=5650).map(|number| number.to_string()).chain(["0".repeat(15000), "last words".into()]).collect();
    assert!(texts(&offer).unwrap() == every_line);
    let dead_link = node.path(&format!("/var/log/containers/x_y_z-{}.log", "0".repeat(64)));
    symlink("/nowhere", &dead_link).unwrap();

    // Leaves room for the last words, and none to join the two files.
    let filler = node.path("/var/log/filler");
    assert!(fs::write(&filler, vec![0; 256 << 20]).is_err());
    let file = fs::OpenOptions::new().write(true).open(&filler).unwrap();
    file.set_len(file.metadata().unwrap().len() - (64 << 10)).unwrap();
    env.delete("full");
    assert_eq!(texts(&wait_for_offer(node, "full")).unwrap(), ["last words"]);
    file.set_len(0).unwrap();

    let kept = agent.metric("kept_log_bytes");
    agent.reconfigure(&format!("{KEEP}\nlimits: {{maxKeptBytes: {}}}", kept + 100_000.0));
    env.delete("capped");
    assert_eq!(texts(&wait_for_offer(node, "capped")).unwrap(), ["last words"]);
    agent.wait_for_metric("kept_logs_total{result=\"dropped\"}", 1);
    until("the kept bytes are under the cap", || agent.metric("kept_log_bytes") <= kept + 100_000.0);

    until_within(180, "the kubelet has cleaned up", || fs::symlink_metadata(&dead_link).is_err());
    assert!(texts(&offer).unwrap() == every_line);
    for uid in [&rotated, &full, &capped] {
        agent.ack("a", uid).ok();
    }
    until("nothing is left", || {
        entries(node, "/var/log/podhold", "").is_empty() && entries(node, "/var/log/containers", "").is_empty()
    });

    env.create_held("left", pods::running("echo hello; sleep 9999"));
    until("its log is linked", || !entries(node, "/var/log/podhold", pods::uid(&env.get("left"))).is_empty());
    env.delete("left");
    let offer = wait_for_offer(node, "left");
    agent.kill();
    harness::run(node.command("sh").args(["-ec", &harness::snippet("docs/install.md", "What remains", 0)])).ok();
    assert!(!offer.is_symlink() && !node.path("/var/log/podhold").exists());
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn every_try_of_a_job_is_offered_and_its_records_end_the_hold() {
    let env = TestEnv::with_node();
    let node = env.cluster.node.as_ref().unwrap();
    let agent = env.agent(&crate::api::records::SHIPPER.replace("9m", "9m, keepLogs: true"));
    let mut container = pods::container("main", "echo x >>/v/n; echo try$(wc -l </v/n); sleep 1; exit 1");
    container["volumeMounts"] = json!([{"name": "v", "mountPath": "/v"}]);
    let spec =
        json!({"restartPolicy": "OnFailure", "volumes": [{"name": "v", "emptyDir": {}}], "containers": [container]});
    let job = env.create_job("retry", json!({"backoffLimit": 3}), json!({"spec": spec}));
    let pod = until_within(180, "the Job gives up", || Some(env.get(&job)).filter(pods::has_stopped));
    let tries = pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap() as usize + 1;
    let is_offer = |link: &PathBuf| fs::read_link(link).is_ok_and(|target| target.starts_with("../podhold"));
    let offers = until("each try is offered", || {
        Some(entries(node, "/var/log/containers", &job))
            .filter(|links| links.len() == tries && links.iter().all(is_offer))
    });
    let mut offered: Vec<_> = offers.iter().flat_map(|offer| texts(offer).unwrap()).collect();
    offered.sort();
    assert!(tries >= 3 && offered.into_iter().eq((1..=tries).map(|number| format!("try{number}"))));

    for offer in &offers {
        assert!(pods::is_held(&env.get(&job)));
        let id = offer.file_stem().unwrap().to_str().unwrap().rsplit('-').next();
        let kubernetes = json!({"pod_id": pods::uid(&pod), "container_name": "main", "docker_id": id});
        let line = fs::read_to_string(offer).unwrap();
        crate::api::records::send(&agent, &[&json!({"time": line.split(' ').next(), "kubernetes": kubernetes})]);
    }
    env.wait_until_gone(&job);
    agent.wait_for_metric("releases_total{outcome=\"acked\"}", 1);
}
