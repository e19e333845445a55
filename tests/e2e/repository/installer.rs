//! The harness's last resort, downloading the makers' releases, against a folder laid out like theirs.

use std::{fs, os::unix::fs::symlink, process::Command};

use harness::{RunOutput, Workspace, repository, run};

const PUBLISH: &str = r#"
    arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
    mkdir -p k8s/v1.34.3/bin/linux/$arch etcd/v3.5.21 etcd-v3.5.21-linux-$arch
    for program in kubectl kubelet; do
      file=k8s/v1.34.3/bin/linux/$arch/$program
      echo $program >$file
      sha256sum $file | cut -d' ' -f1 >$file.sha256
    done
    echo damaged >>$file
    echo etcd >etcd-v3.5.21-linux-$arch/etcd
    tar -czf etcd/v3.5.21/etcd-v3.5.21-linux-$arch.tar.gz etcd-v3.5.21-linux-$arch
    cd etcd/v3.5.21 && sha256sum *.tar.gz >SHA256SUMS
"#;

#[test]
#[cfg(target_os = "linux")]
fn releases_are_installed_only_if_their_checksums_match() {
    let files = Workspace::default();
    run(Command::new("sh")
        .args(["-ec", PUBLISH])
        .current_dir(files.folder()))
    .ok();
    fs::create_dir(files.path("bin")).unwrap();
    for program in "bash curl sha256sum cut grep tar gzip uname mkdir mktemp mv rm chmod".split(' ')
    {
        let path = run(Command::new("sh").args(["-c", "command -v $0", program])).ok();
        symlink(path.trim(), files.path("bin").join(program)).unwrap();
    }
    let locate = |program: &str| -> RunOutput {
        let mut command = Command::new(repository().join("tests/scripts/locate"));
        command
            .arg(program)
            .env_clear()
            .env("PATH", files.path("bin"))
            .env("PODHOLD_TEST_CACHE", files.path("cache"));
        for (key, folder) in [
            ("PODHOLD_TEST_KUBERNETES_RELEASES", "k8s"),
            ("PODHOLD_TEST_ETCD_RELEASES", "etcd"),
        ] {
            command.env(key, format!("file://{}", files.path(folder).display()));
        }
        run(&mut command)
    };
    for program in ["kubectl", "etcd"] {
        assert_eq!(
            fs::read_to_string(locate(program).ok().trim())
                .unwrap()
                .trim(),
            program
        );
    }
    for _ in 0..2 {
        assert!(locate("kubelet").failed().contains("checksum"));
    }
    assert!(
        locate("kube-scheduler")
            .failed()
            .contains("could not download")
    );
}
