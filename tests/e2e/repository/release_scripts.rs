//! The steps of a release that need no registry.

use std::process::Command;

use harness::{RunOutput, Workspace, binary, locate, repository, run, yaml_documents};

use crate::chart::rendering::find;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn script(name: &str, args: &[&str], files: &Workspace) -> RunOutput {
    let path = format!(
        "{}:{}",
        locate("helm").parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = Command::new(repository().join(".github/scripts").join(name));
    run(command
        .args(args)
        .env("PATH", path)
        .env("HOME", files.folder())
        .current_dir(files.folder()))
}

#[test]
fn a_tag_must_be_the_version_of_the_crate_and_the_chart() {
    let names = |tag: &str| script("names", &[tag, "Some-Owner/PodHold"], &Workspace::default());
    assert_eq!(
        names(&format!("v{VERSION}")).ok(),
        format!("version={VERSION}\nimage=ghcr.io/some-owner/podhold\n")
    );
    assert!(names("v99.0.0").failed().contains("Cargo.toml has no line"));
}

#[test]
fn the_packed_chart_has_the_published_image_and_runbooks_as_its_defaults() {
    let files = Workspace::default();
    script(
        "package-chart",
        &[
            "registry.example/owner/podhold",
            "https://code.example/blob/v1",
            "dist",
        ],
        &files,
    )
    .ok();
    let mut helm = Command::new(locate("helm"));
    helm.env_clear().env("HOME", files.folder()).args([
        "template",
        "podhold",
        "--kube-version=1.30.0",
        "--set=monitoring.rules.enabled=true",
    ]);
    let objects =
        yaml_documents(&run(helm.arg(files.path(&format!("dist/podhold-{VERSION}.tgz")))).ok());
    let image = &find(&objects, "DaemonSet", "podhold-agent")["spec"]["template"]["spec"]["containers"]
        [0]["image"];
    assert_eq!(*image, format!("registry.example/owner/podhold:{VERSION}"));
    let alert =
        &find(&objects, "PrometheusRule", "podhold-alerts")["spec"]["groups"][0]["rules"][0];
    assert_eq!(
        alert["annotations"]["runbook_url"],
        "https://code.example/blob/v1/docs/operations.md#podholddown"
    );
}

#[test]
fn the_packed_command_runs_under_both_names() {
    let files = Workspace::default();
    script(
        "package-command",
        &[binary().to_str().unwrap(), VERSION, "linux", "dist"],
        &files,
    )
    .ok();
    run(Command::new("tar")
        .args(["-xf", &format!("dist/podhold-{VERSION}-linux.tar.gz")])
        .current_dir(files.folder()))
    .ok();
    for name in ["podhold", "kubectl-podhold"] {
        assert_eq!(
            run(Command::new(files.path(name)).arg("--version")).ok(),
            format!("podhold {VERSION}\n")
        );
    }
}

#[test]
fn an_image_of_over_six_megabytes_is_not_published() {
    let check = |bytes: usize| {
        let pipe = format!("head -c {bytes} /dev/urandom | .github/scripts/check-image-size");
        run(Command::new("sh")
            .args(["-c", &pipe])
            .current_dir(repository()))
    };
    check(5_900_000).ok();
    assert!(check(6_100_000).failed().contains("must be"));
    assert!(check(0).failed().contains("must be"));
}
