use std::{fs, path::PathBuf};

use harness::faults::logs::{self, LOG_KINDS};
use harness::log_root::texts;
use harness::{Node, TestEnv, json, pods, until, until_within};

pub fn entries(node: &Node, folder: &str, part: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(node.path(folder))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    paths
        .filter(|path| path.file_name().unwrap().to_string_lossy().contains(part))
        .collect()
}

/// The shipper has a checkpoint if the seed is odd.
fn assert_true_account(seed: u64) {
    let report = logs::run(seed, 2 * LOG_KINDS);
    assert!(report.violations.is_empty(), "{report:#?}");
    let count = |what: &str| report.counts.get(what).copied().unwrap_or(0);
    assert!(
        count("read: logs") + count("late: logs") >= 5,
        "too few logs were read to show anything: {report:#?}"
    );
    assert!(
        count("twins: lines missing") > 0,
        "the faults cost the twins nothing: {report:#?}"
    );
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn with_a_checkpoint_the_account_is_true_through_two_faults_of_each_kind() {
    assert_true_account(1);
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn with_no_checkpoint_the_account_is_true_through_two_faults_of_each_kind() {
    assert_true_account(2);
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn every_try_of_a_job_is_offered_and_its_records_end_the_hold() {
    let env = TestEnv::with_node();
    let node = env.cluster.node.as_ref().unwrap();
    let agent = env.agent(crate::api::records::SHIPPER);
    let mut container = pods::container(
        "main",
        "echo x >>/v/n; echo try$(wc -l </v/n); sleep 1; exit 1",
    );
    container["volumeMounts"] = json!([{"name": "v", "mountPath": "/v"}]);
    let spec = json!({"restartPolicy": "OnFailure", "volumes": [{"name": "v", "emptyDir": {}}], "containers": [container]});
    let job = env.create_job("retry", json!({"backoffLimit": 3}), json!({"spec": spec}));
    let pod = until_within(180, "the Job gives up", || {
        Some(env.get(&job)).filter(pods::has_stopped)
    });
    let tries = pod["status"]["containerStatuses"][0]["restartCount"]
        .as_u64()
        .unwrap() as usize
        + 1;
    let is_offer =
        |link: &PathBuf| fs::read_link(link).is_ok_and(|target| target.starts_with(".podhold"));
    let offers = until("each try is offered", || {
        Some(entries(node, "/var/log/containers", &job))
            .filter(|links| links.len() == tries && links.iter().all(is_offer))
    });
    let mut offered: Vec<_> = offers
        .iter()
        .flat_map(|offer| texts(offer).unwrap())
        .collect();
    offered.sort();
    assert!(
        tries >= 3
            && offered
                .into_iter()
                .eq((1..=tries).map(|number| format!("try{number}")))
    );

    for offer in &offers {
        assert!(pods::is_held(&env.get(&job)));
        let id = offer
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap()
            .rsplit('-')
            .next();
        let kubernetes =
            json!({"pod_id": pods::uid(&pod), "container_name": "main", "docker_id": id});
        let line = fs::read_to_string(offer).unwrap();
        crate::api::records::send(
            &agent,
            &[&json!({"time": line.split(' ').next(), "kubernetes": kubernetes})],
        );
    }
    env.wait_until_gone(&job);
    agent.wait_for_metric("releases_total{outcome=\"acked\"}", 1);
}
