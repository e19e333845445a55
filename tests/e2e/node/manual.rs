//! Follows the README and Getting started, on a cluster that limits the critical priority classes as GKE does.

use std::{os::unix::fs::symlink, path::Path, time::Duration};

use harness::shipper::{PlayedKind, PlayedSettings, Shipper};
use harness::{TestEnv, blocks, json, repository};

/// The README's install, in a folder that looks like a checkout.
pub fn readme_install(env: &TestEnv) -> String {
    env.cluster.load_podhold_image();
    symlink(
        repository().join("daemonset"),
        env.cluster.workspace.path("daemonset"),
    )
    .unwrap();
    let [name_image, install] = blocks("README.md", "Install");
    // The harness has built the image and the command. container_image.rs tests the Dockerfile.
    let stand_ins = r#"docker() { echo "docker $*"; }; cargo() { :; }"#;
    format!(
        "cd; {stand_ins}\n{}{install}",
        name_image.replace("registry.example.com", "localhost")
    )
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn a_newcomers_commands_run_as_written() {
    let env = TestEnv::with_node();
    let cluster = &env.cluster;
    let node = env.cluster.node.as_ref().unwrap();
    let critical = env.manifest(
        "critical",
        json!({"spec": {"priorityClassName": "system-node-critical"}}),
    );
    assert!(
        env.api
            .post(&env.collection("pods"), &critical)
            .text
            .contains("insufficient quota")
    );
    node.load_image(
        "docker.io/library/busybox:1.37",
        Path::new("/run/busybox"),
        &[],
    );
    let shipper = Shipper::played(
        cluster,
        PlayedSettings {
            scan_every: Duration::from_secs(5),
            kind: PlayedKind::FluentBitWithCheckpoint,
        },
    );

    let [kill] = blocks("README.md", "Get a log back");
    let [helm_test, own_logs] = blocks("docs/operations.md", "Commands");
    let [hold] = blocks("docs/getting-started.md", "1. See a hold");
    let [preview] = blocks("docs/getting-started.md", "2. Preview a TTL");
    let [turn_on] = blocks("docs/getting-started.md", "3. Turn it on");
    let [uninstall] = blocks("docs/getting-started.md", "4. Uninstall");
    let run = |blocks: &[String]| {
        let script = format!("cd; IMAGE=localhost/podhold\n{}", blocks.concat());
        cluster.shell(&script).ok()
    };
    let mut output = run(&[readme_install(&env), kill, helm_test, own_logs]);
    // These two steps show holds, which would be over if the shipper were quicker than the commands.
    shipper.set_frozen(true);
    output += &run(&[hold, preview]);
    shipper.set_frozen(false);
    output += &run(&[turn_on, uninstall]);
    println!("{output}");
    let mut rest = output.as_str();
    for words in [
        "docker push localhost/podhold:0.1.0",
        "podhold is working.",
        "\nlast words\n",
        "Job/killed",
        " read ",
        "on 1 node: a checkpoint shows how far it has read",
        "1 log since the agents started: 1 read",
        "[pod/podhold-agent-",
        "Terminating",
        "  + ttl: [tidy]\n  + ttl.tidy.afterFailure: 1h\n",
        "after its hold and afterMissedAck; sooner if it is acknowledged",
        "uninstalled",
    ] {
        rest = rest
            .split_once(words)
            .unwrap_or_else(|| panic!("no {words:?} in its place"))
            .1;
    }
    assert!(cluster.held_pods() == 0 && shipper.backend.has_text("last words"));
}
