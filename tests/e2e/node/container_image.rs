use std::{fs::File, path::PathBuf, process::Command};

use harness::{TestEnv, Value, Workspace, debian_packages, json, pods, repository, run, say};

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn the_dockerfile_builds_an_image_that_runs_with_the_default_chart() {
    debian_packages(&["buildah"]);
    let files = Workspace::default();
    let buildah = |args: &[&str]| {
        // The build has no network, and gives way to the other tests.
        let mut command = Command::new("unshare");
        command.args([
            "--net",
            "--mount",
            "--pid",
            "--mount-proc",
            "--kill-child",
            "nice",
            "buildah",
            "--storage-driver=vfs",
        ]);
        command
            .arg("--root")
            .arg(files.path("storage"))
            .arg("--runroot")
            .arg(files.path("run"))
            .env("TMPDIR", files.folder());
        run(command.args(args)).ok()
    };
    let path = |name: &str| files.path(name).display().to_string();

    say("Building the image, which takes some minutes ...");
    run(Command::new(repository().join("tests/scripts/builder-image")).arg(path("rootfs"))).ok();
    let base = buildah(&["from", "scratch"]);
    buildah(&["add", base.trim(), &path("rootfs"), "/"]);
    buildah(&[
        "config",
        "--env=PATH=/rust/bin:/usr/bin",
        "--env=CARGO_HOME=/cargo",
        "--env=CARGO_NET_OFFLINE=true",
        base.trim(),
    ]);
    buildah(&["commit", "--rm", base.trim(), "localhost/builder"]);
    let cargo_home = std::env::var_os("CARGO_HOME").map_or_else(
        || std::env::home_dir().unwrap().join(".cargo"),
        PathBuf::from,
    );
    let crates = format!(
        "--volume={}:/cargo/registry",
        cargo_home.join("registry").display()
    );
    let image = "localhost/podhold:0.1.0";
    let context = repository().to_str().unwrap();
    buildah(&[
        "build",
        "--isolation=chroot",
        "--pull-never",
        "--build-arg=BUILDER=localhost/builder",
        "--build-arg=PROFILE=quick",
        &crates,
        "--tag",
        image,
        context,
    ]);
    buildah(&[
        "push",
        image,
        &format!("docker-archive:{}:{image}", path("image.tar")),
    ]);

    let config = serde_json::from_str::<Value>(&buildah(&["inspect", "--type=image", image]))
        .unwrap()["OCIv1"]["config"]
        .take();
    assert_eq!(
        (&config["User"], &config["Entrypoint"]),
        (&json!("65532:65532"), &json!(["/podhold"]))
    );
    assert_eq!(
        config["Labels"]["org.opencontainers.image.version"],
        env!("CARGO_PKG_VERSION")
    );

    let env = TestEnv::with_node();
    let mut import = env.cluster.node.as_ref().unwrap().command("ctr");
    run(import
        .args(["--namespace=k8s.io", "images", "import", "-"])
        .stdin(File::open(path("image.tar")).unwrap()))
    .ok();
    env.cluster.helm_install(json!({})).ok();
    let job = env.create_job("hello", json!({}), json!({}));
    assert_eq!(
        pods::state(&env.wait_for(&job, "is held", pods::is_held), "Hold")["waitFor"],
        json!(["log-shippers"])
    );
}
