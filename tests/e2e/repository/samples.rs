//! The manual's configurations are valid, and none asks for a loop with an owner that replaces its pods.

use std::{fs, process::Command};

use harness::{Value, Workspace, binary, repository, run, yaml};

fn configurations() -> Vec<Value> {
    let pages = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain([repository().join("README.md")]).filter(|path| path.is_file());
    let text: String = pages.map(|path| fs::read_to_string(path).unwrap()).collect();
    let blocks = text.split("```yaml\n").skip(1).map(|rest| yaml(rest.split("```").next().unwrap()));
    let configs = blocks.map(|block| block.get("config").cloned().unwrap_or(block));
    configs.filter(|config| ["hold", "ttl", "pending"].iter().any(|key| config.get(key).is_some())).collect()
}

#[test]
fn each_sample_is_valid_and_removes_pending_pods_only_where_that_cannot_loop() {
    let (files, mut removing) = (Workspace::default(), 0);
    for config in configurations() {
        let checked = run(Command::new(binary()).arg("check-config").arg(files.write("config", config.to_string())));
        assert!(
            checked.code == Some(0) && checked.stderr.is_empty() && !checked.stdout.contains("note:"),
            "{config}: {checked:?}"
        );
        for rule in config["pending"].as_array().into_iter().flatten() {
            // Naming a kind turns the guard off, and only these give up whatever their settings.
            let mut kinds = rule["match"]["ownerKinds"].as_array().into_iter().flatten();
            let is_guarded = kinds.all(|kind| kind == "Workflow" || kind == "TaskRun");
            let causes = rule["causes"].as_object().into_iter().flat_map(|causes| causes.values());
            for action in causes.chain([rule]).filter_map(|settings| settings["action"].as_str()) {
                assert!(action == "flag" || action == "fail" && is_guarded, "{rule}");
                removing += 1;
            }
        }
    }
    assert!(removing >= 6, "only {removing} rules were found");
}
