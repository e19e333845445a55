//! A rollout in mid-hold, between a release's own binary and this build.

use std::{fs, path::PathBuf};

use harness::{Daemon, binary, json, pods, until};

use crate::log_root::LogRoot;

const CONFIG: &str = "consumers: {a: , b: , c: }\nhold: [{waitFor: [a, b, c], ackTimeout: 9m, keepLogs: true}]";

#[test]
#[cfg_attr(not(has_release_binary), ignore = "needs PODHOLD_TEST_RELEASE_BINARY")]
fn holds_outlast_an_upgrade_and_a_rollback() {
    let released = PathBuf::from(std::env::var_os("PODHOLD_TEST_RELEASE_BINARY").unwrap());
    let root = LogRoot::new();
    let env = &root.env;
    let start = |program: &PathBuf| {
        let agent = Daemon::of_binary(program, &env.cluster, &["agent", "--node", &env.node], CONFIG);
        agent.env("PODHOLD_LOG_ROOT", root.files.folder()).start()
    };
    // One pod has a kept log, and the other a stop time that only podhold knows.
    let begin_holds = |suffix: &str| {
        let (kept, rejected) = (format!("kept-{suffix}"), format!("rejected-{suffix}"));
        let (log, _) = root.kept_pod(&kept);
        root.remove_pod_folder(&log);
        env.set_status(&kept, log.pod_succeeded());
        let uid = env.create_held(&rejected, json!({}));
        env.set_status(&rejected, json!({"phase": "Failed"}));
        env.wait_for(&rejected, "has a stop time", |pod| !pods::state(pod, "stopped").is_null());
        [log.uid, uid]
    };
    let waiting = |agent: &Daemon| {
        let mut items = agent.holds("consumer=c")["items"].as_array().unwrap().clone();
        items.sort_by_key(|item| item["name"].to_string());
        items.iter().map(|item| json!([item["name"], item["deadline"]])).collect::<Vec<_>>()
    };

    let (mut uids, mut before) = (Vec::new(), Vec::new());
    for (program, suffix, consumer) in [(&released, "old", "a"), (&binary(), "new", "b")] {
        let agent = start(program);
        assert_eq!(waiting(&agent), before);
        uids.extend(begin_holds(suffix));
        for uid in &uids {
            assert_eq!(agent.ack(consumer, uid).ok()["code"], "stored");
        }
        before = waiting(&agent);
    }
    let agent = start(&released);
    assert_eq!((waiting(&agent), before.len()), (before.clone(), 4));
    assert_eq!(agent.holds("consumer=b")["items"], json!([]));
    let count = |folder| fs::read_dir(root.files.path(folder)).unwrap().count();
    until("both logs are offered", || count("containers") == 2);

    for (consumer, uid) in uids.iter().map(|uid| ("c", uid)).chain(uids[2..].iter().map(|uid| ("a", uid))) {
        agent.ack(consumer, uid).ok();
    }
    for name in ["kept-old", "rejected-old", "kept-new", "rejected-new"] {
        assert_eq!(env.wait_for_release(name)["outcome"], "acked");
    }
    until("nothing is left on the disk", || count("podhold") + count("containers") == 0);
}
