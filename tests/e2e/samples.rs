//! The manual's configurations are valid, and none can make an owner replace pods without end.

use std::{fs, process::Command};

use harness::{Value, Workspace, binary, repository, run, yaml};

/// They count a failed pod against a limit of retries.
const GIVE_UP: &[&str] = &["Job", "Workflow", "TaskRun"];
/// podhold waits until these need their finished pod no more.
const AWAITED: &[&str] = &["PyTorchJob", "TFJob", "MPIJob", "SparkApplication"];
/// Pods with no owner, which Airflow does not start again.
const OWNERLESS: &str = "kubernetes_pod_operator=True";

fn configurations() -> Vec<Value> {
    let pages = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain([repository().join("README.md")]).filter(|path| path.is_file());
    let text: String = pages.map(|path| fs::read_to_string(path).unwrap()).collect();
    let blocks = text.split("```yaml\n").skip(1).map(|rest| yaml(rest.split("```").next().unwrap()));
    let configs = blocks.map(|block| block.get("config").cloned().unwrap_or(block));
    configs.filter(|config| ["hold", "ttl", "pending"].iter().any(|key| config.get(key).is_some())).collect()
}

fn names_only(rule: &Value, kinds: &[&str]) -> bool {
    rule["match"]["ownerKinds"]
        .as_array()
        .is_some_and(|named| named.iter().all(|kind| kinds.contains(&kind.as_str().unwrap())))
}

#[test]
fn each_sample_is_valid_and_removes_pods_only_where_that_cannot_loop() {
    let (files, mut removing) = (Workspace::default(), 0);
    for config in configurations() {
        let checked = run(Command::new(binary()).arg("check-config").arg(files.write("config", config.to_string())));
        assert!(
            checked.code == Some(0) && checked.stderr.is_empty() && !checked.stdout.contains("note:"),
            "{config}: {checked:?}"
        );
        let rules = |list: &str| config[list].as_array().cloned().unwrap_or_default();
        for rule in rules("ttl").iter().filter(|rule| rule["skip"] != true) {
            assert!(
                names_only(rule, &[GIVE_UP, AWAITED].concat()) || rule["match"]["labelSelector"] == OWNERLESS,
                "{rule}"
            );
            removing += 1;
        }
        for rule in rules("pending") {
            let causes = rule["causes"].as_object().into_iter().flat_map(|causes| causes.values());
            for action in causes.chain([&rule]).filter_map(|settings| settings["action"].as_str()) {
                assert!(action == "flag" || action == "fail" && names_only(&rule, GIVE_UP), "{rule}");
                removing += 1;
            }
        }
    }
    assert!(removing >= 10, "only {removing} rules were found");
}
