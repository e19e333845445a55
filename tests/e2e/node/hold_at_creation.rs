use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use harness::{TestEnv, json, pods, run};

use crate::node::kept_logs::entries;

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn an_uninstall_leaves_no_finalizer_while_jobs_keep_coming_and_a_reinstall_holds_again() {
    let env = TestEnv::with_node();
    let cluster = &env.cluster;
    let node = env.cluster.node.as_ref().unwrap();
    cluster.load_podhold_image();
    let checkpoint = json!({"format": "fluentd", "path": "/run/shipper/pos", "settle": "0s"});
    let hold = json!([{"match": {"ownerKinds": ["Job"]}, "waitFor": ["logs"], "ackTimeout": "9m"}]);
    let values = json!({"holdAtCreation": true, "config": {"consumers": {"logs": {"checkpoint": checkpoint}}, "hold": hold}});
    // Never scheduled, so only the policy can hold them.
    let create_job = || {
        let nowhere = json!({"spec": {"nodeSelector": {"no": "where"}}});
        env.create_job(&cluster.workspace.unique("job"), json!({}), nowhere)
    };
    cluster.helm_install(values.clone()).ok();
    cluster.wait_for_hold_policy(true);
    assert!(pods::is_held(&env.get(&create_job())));

    let is_over = AtomicBool::new(false);
    let uninstall = std::thread::scope(|threads| {
        threads.spawn(|| {
            std::iter::repeat_with(create_job)
                .take(300)
                .find(|_| is_over.load(Relaxed))
        });
        let output =
            run(cluster
                .tool("helm")
                .args(["uninstall", "--namespace=podhold", "podhold"]));
        is_over.store(true, Relaxed);
        output
    });
    uninstall.ok();
    assert_eq!(cluster.held_pods(), 0);

    cluster.helm_install(values).ok();
    cluster.wait_for_hold_policy(true);
    assert!(pods::is_held(&env.get(&create_job())));

    // The chart's unprivileged user can read a checkpoint through its mount.
    let job = env.create_job("hello", json!({}), pods::running("echo hello"));
    env.wait_for_phase(&job, "Succeeded");
    let link = entries(node, "/var/log/containers", &job).remove(0);
    let log = fs::metadata(node.path(fs::read_link(&link).unwrap().to_str().unwrap())).unwrap();
    fs::write(
        node.path("/run/shipper/pos"),
        format!(
            "{}\t{:016x}\t{:016x}\n",
            link.display(),
            log.len(),
            log.ino()
        ),
    )
    .unwrap();
    assert_eq!(env.wait_for_release(&job)["outcome"], "acked");
}
