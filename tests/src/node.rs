//! The node tier: a real kubelet and containerd in a sandbox that `tests/scripts/node` builds.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use crate::{
    Process, Workspace,
    cluster::GO_SETTINGS,
    debian_packages, locate, repository, run,
    tools::{script, try_locate},
    until,
};

pub const NODE: &str = "test-node";
/// These exist only inside the sandbox's own network namespace.
pub const NODE_ADDRESS: &str = "10.77.0.1";
const POD_RANGE: &str = "10.77.0.0/16";
pub const SERVICE_RANGE: &str = "10.78.0.0/24";
const API_SERVICE_ADDRESS: &str = "10.78.0.1";

const PACKAGES: &[&str] = &[
    "containerd",
    "runc",
    "containernetworking-plugins",
    "busybox-static",
    "iproute2",
    "iptables",
];

pub struct Node {
    sandbox: Process,
    folder: PathBuf,
}

pub fn has_root() -> bool {
    cfg!(target_os = "linux") && rustix::process::geteuid().is_root()
}

impl Node {
    pub(crate) fn start(workspace: &Workspace) -> Self {
        assert!(has_root(), "the node tier needs root on Linux");
        debian_packages(PACKAGES);
        // Nothing can be downloaded from inside the sandbox's network.
        for program in [
            "etcd",
            "helm",
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kube-proxy",
            "kubectl",
        ] {
            try_locate(program);
        }
        write_settings(workspace);
        let mut start = script("node");
        start
            .envs(GO_SETTINGS.iter().copied())
            .arg("start")
            .arg(workspace.folder())
            .arg(locate("kubelet"))
            .args([NODE_ADDRESS, API_SERVICE_ADDRESS]);
        let mut node = Self {
            sandbox: workspace.spawn("node", &mut start),
            folder: workspace.folder().into(),
        };
        node.set_network(true);
        until("the sandbox has its network", || {
            node.sandbox.assert_running();
            workspace.path("network-ready").exists()
        });
        #[cfg(target_os = "linux")]
        {
            use std::os::fd::AsFd;
            let network = fs::File::open(node.namespace("net")).unwrap();
            rustix::thread::move_into_link_name_space(
                network.as_fd(),
                Some(rustix::thread::LinkNameSpaceType::Network),
            )
            .unwrap();
        }
        node
    }

    fn namespace(&self, kind: &str) -> String {
        format!("/proc/{}/ns/{kind}", self.sandbox.id())
    }

    /// A command that sees the node's files.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--mount={}", self.namespace("mnt")))
            .arg(program);
        command
    }

    /// One of the node's files, as seen from outside.
    pub fn path(&self, absolute: &str) -> PathBuf {
        format!("/proc/{}/root{absolute}", self.sandbox.id()).into()
    }

    /// Returns true if one of the node's processes has this argument.
    pub fn runs(&self, argument: &str) -> bool {
        let processes = fs::read_dir(self.path("/proc")).unwrap().flatten();
        let mut commands =
            processes.filter_map(|process| fs::read_to_string(process.path().join("cmdline")).ok());
        commands.any(|command| command.split('\0').any(|own| own == argument))
    }

    pub fn load_image(&self, name: &str, rootfs: &Path, entrypoint: &[&str]) {
        let mut load = self.command(repository().join("tests/scripts/node"));
        run(load
            .args(["image", name])
            .arg(rootfs)
            .arg(json!(entrypoint).to_string()))
        .ok();
    }

    /// Without its network configuration the node is like a new one whose CNI has not arrived.
    pub fn set_network(&self, present: bool) {
        let ipam = json!({"type": "host-local", "subnet": POD_RANGE, "dataDir": "/run/addresses", "routes": [{"dst": "0.0.0.0/0"}]});
        let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "ipam": ipam}]});
        let file = self.folder.join("cni/pods.conflist");
        if present {
            fs::write(file, network.to_string()).unwrap()
        } else {
            fs::remove_file(file).unwrap()
        }
    }

    /// As on nodes with a local disk. Call before any pod runs.
    pub fn give_pods_their_own_file_system(&self) {
        run(self.command("mount").args([
            "-t",
            "tmpfs",
            "-o",
            "size=128m,X-mount.mkdir",
            "none",
            "/var/log/pods",
        ]))
        .ok();
    }

    /// Kills the kubelet, which the sandbox then starts again.
    pub fn restart_kubelet(&self) {
        let pid = || {
            fs::read_to_string(self.folder.join("kubelet.pid"))
                .unwrap()
                .trim()
                .to_owned()
        };
        let old = pid();
        run(Command::new("nsenter")
            .arg(format!("--pid={}", self.namespace("pid_for_children")))
            .args(["sh", "-c", "kill -9 $0", &old]))
        .ok();
        until("the kubelet is back", || {
            ![old.as_str(), ""].contains(&pid().as_str())
        });
    }
}

fn write_settings(workspace: &Workspace) {
    let cni = workspace.path("cni");
    fs::create_dir(&cni).unwrap();
    let containerd = format!(
        r#"version = 2
        root = "/run/containerd-data"
        plugins."io.containerd.internal.v1.opt".path = "/run/containerd-extras"
        [plugins."io.containerd.grpc.v1.cri"]
        cni = {{ conf_dir = {cni:?}, bin_dir = "/usr/lib/cni" }}
        disable_hugetlb_controller = true
        restrict_oom_score_adj = true
        sandbox_image = "localhost/pause:test"
        "#
    );
    workspace.write("containerd.toml", containerd);
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        // Nothing outside the sandbox can reach it.
        "authentication": {"webhook": {"enabled": false}, "anonymous": {"enabled": true}},
        "authorization": {"mode": "AlwaysAllow"},
        // It shares a machine that it does not own.
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failCgroupV1": false,
        "failSwapOn": false,
        "imageGCHighThresholdPercent": 100,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": "/run/flex",
        // So that tests see rotations and updated volumes soon.
        "containerLogMaxSize": "256Ki",
        "containerLogMonitorInterval": "3s",
        "syncFrequency": "5s",
    });
    workspace.write("kubelet.yaml", kubelet.to_string());
}
