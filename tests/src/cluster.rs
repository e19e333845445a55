//! A real control plane: etcd and the API server, and on request the controllers and a node.

use std::{
    fs,
    net::TcpListener,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex, OnceLock},
};

use serde_json::{Value, json};

use crate::{
    Api, Http, Node, Process, RunOutput, Workspace, binary, locate,
    node::{NODE, NODE_ADDRESS, SERVICE_RANGE},
    run, until, until_within,
};

/// `podhold` may do anything but is throttled like any client; `nobody` may do nothing.
const USERS: [(&str, &str); 3] = [
    ("admin", "system:masters"),
    ("podhold", "testers"),
    ("nobody", "testers"),
];
/// A benchmark is built with optimisation. Its etcd syncs to disk as a real one does, and its audit log is shorter.
const IS_BENCHMARK: bool = !cfg!(debug_assertions);
/// The suite is short of CPU. So a test's Go programs collect garbage less often, and have no threads that spin while
/// they wait for work. A benchmark's run as real ones do.
pub(crate) const GO_SETTINGS: &[(&str, &str)] = match IS_BENCHMARK {
    true => &[],
    false => &[("GOGC", "400"), ("GOMEMLIMIT", "1GiB"), ("GOMAXPROCS", "1")],
};
const BETA_ADMISSION: &str = "admissionregistration.k8s.io/v1beta1";

pub struct Cluster {
    pub api: Api,
    pub node: Option<Node>,
    secret: String,
    api_server: Mutex<(Command, Process)>,
    etcd: Process,
    others: Mutex<Vec<Process>>,
    pub workspace: Workspace,
}

/// Below the range that the system hands out, so that no outgoing connection takes it during a restart.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(12000..32000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Returns a command for one of Kubernetes' own programs, with none of this machine's environment.
fn go_program(name: &str) -> Command {
    let mut command = Command::new(locate(name));
    command.env_clear().envs(GO_SETTINGS.iter().copied());
    command
}

fn kubernetes_version() -> &'static str {
    static VERSION: OnceLock<String> = OnceLock::new();
    VERSION.get_or_init(|| run(Command::new(locate("kube-apiserver")).arg("--version")).ok())
}

/// The API server logs this stage before it acts on a request, and the others only after its answer.
const RECEIVED: &str = "RequestReceived";

fn audit_policy(rule: Value) -> String {
    json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule, {"level": "None"}]})
        .to_string()
}

/// As on GKE, a pod of a critical priority class needs a ResourceQuota for that class.
fn limit_critical_pods() -> String {
    let classes = ["system-node-critical", "system-cluster-critical"];
    let limited = json!([{"resource": "pods", "matchScopes": [{"scopeName": "PriorityClass", "operator": "In", "values": classes}]}]);
    let version = "apiserver.config.k8s.io/v1";
    let quota = json!({"apiVersion": version, "kind": "ResourceQuotaConfiguration", "limitedResources": limited});
    json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": [{"name": "ResourceQuota", "configuration": quota}]}).to_string()
}

impl Cluster {
    /// One control plane for all tests that keep to their own namespace and node.
    pub fn shared() -> Arc<Self> {
        static SHARED: OnceLock<Arc<Cluster>> = OnceLock::new();
        SHARED.get_or_init(Self::control_plane).clone()
    }

    /// A control plane that has no pods, and that no other test uses meanwhile. It is used again afterwards.
    pub fn borrowed() -> Arc<Self> {
        static POOL: Mutex<Vec<Arc<Cluster>>> = Mutex::new(vec![]);
        let is_free = |cluster: &&Arc<Self>| Arc::strong_count(cluster) == 1;
        let free = POOL.lock().unwrap().iter().find(is_free).cloned();
        if let Some(cluster) = free {
            cluster.remove_pods();
            return cluster;
        }
        let cluster = Self::control_plane();
        POOL.lock().unwrap().push(cluster.clone());
        cluster
    }

    fn remove_pods(&self) {
        until("the last test's pods have gone", || {
            let pods = self.api.items("/api/v1/pods");
            for pod in &pods {
                let namespace = pod["metadata"]["namespace"].as_str().unwrap();
                let name = pod["metadata"]["name"].as_str().unwrap();
                let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
                self.api
                    .merge(&path, &json!({"metadata": {"finalizers": null}}));
                self.api.delete(&format!("{path}?gracePeriodSeconds=0"));
            }
            pods.is_empty()
        });
    }

    /// Needs no root. Nothing moves a pod unless the test does.
    pub fn control_plane() -> Arc<Self> {
        Arc::new(Self::start(Workspace::default(), None))
    }

    /// Moves the calling thread into the cluster's network for good. Needs root.
    pub fn with_node() -> Arc<Self> {
        let cluster = Self::with_kubelet();
        cluster.start_controllers();
        until("the node takes pods", || {
            cluster.api.get(&format!("/api/v1/nodes/{NODE}")).ok()["spec"]["taints"].is_null()
        });
        cluster
    }

    /// The same, with no controllers yet.
    pub fn with_kubelet() -> Arc<Self> {
        let workspace = Workspace::default();
        let node = Node::start(&workspace);
        let cluster = Self::start(workspace, Some(node));
        until("the node is ready", || {
            cluster
                .api
                .get(&format!("/api/v1/nodes/{NODE}"))
                .text
                .contains("KubeletReady")
        });
        Arc::new(cluster)
    }

    fn start(workspace: Workspace, node: Option<Node>) -> Self {
        let secret = format!("{:032x}", fastrand::u128(..));
        let [etcd_url, peer_url] =
            [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = go_program("etcd");
        etcd.current_dir(workspace.folder()).envs([
            ("ETCD_LISTEN_CLIENT_URLS", &etcd_url),
            ("ETCD_ADVERTISE_CLIENT_URLS", &etcd_url),
            ("ETCD_LISTEN_PEER_URLS", &peer_url),
        ]);
        etcd.env("ETCD_UNSAFE_NO_FSYNC", (!IS_BENCHMARK).to_string());
        let mut etcd = workspace.spawn("etcd", &mut etcd);

        workspace.write(
            "users.csv",
            USERS
                .map(|(user, group)| format!("{user}-{secret},{user},{user},{group}\n"))
                .concat(),
        );
        let omitted = if IS_BENCHMARK { vec![RECEIVED] } else { vec![] };
        let rule = json!({"level": "Metadata", "users": ["podhold"], "omitStages": omitted});
        workspace.write("audit-policy.json", audit_policy(rule));
        let (bind, advertise, port) = if node.is_some() {
            ("0.0.0.0", NODE_ADDRESS, 443)
        } else {
            ("127.0.0.1", "127.0.0.1", free_port())
        };
        let mut command = go_program("kube-apiserver");
        command.current_dir(workspace.folder()).args([
            &format!("--etcd-servers={etcd_url}"),
            &format!("--bind-address={bind}"),
            &format!("--advertise-address={advertise}"),
            &format!("--secure-port={port}"),
            &format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            "--endpoint-reconciler-type=none",
            // It makes its own certificate, whose key can sign service account tokens too.
            "--cert-dir=.",
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--token-auth-file=users.csv",
            "--authorization-mode=RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=4096",
        ]);
        // 1.34 and 1.35 have this API, but turned off.
        if ["v1.34.", "v1.35."]
            .iter()
            .any(|minor| kubernetes_version().contains(minor))
        {
            command.args([
                "--feature-gates=MutatingAdmissionPolicy=true",
                &format!("--runtime-config={BETA_ADMISSION}=true"),
            ]);
        }
        if node.is_none() {
            command.arg("--disable-admission-plugins=ServiceAccount");
        } else {
            workspace.write("admission.json", limit_critical_pods());
            command.arg("--admission-control-config-file=admission.json");
        }
        let mut api_server = workspace.spawn("kube-apiserver", &mut command);
        let api =
            Api(Http::new(format!("https://{advertise}:{port}"))
                .with_token(&format!("admin-{secret}")));
        until_within(180, "the API server is ready", || {
            etcd.assert_running();
            api_server.assert_running();
            api.get("/readyz").status == 200
        });
        let cluster = Self {
            api,
            node,
            secret,
            api_server: Mutex::new((command, api_server)),
            etcd,
            others: Mutex::default(),
            workspace,
        };
        for (user, _) in USERS {
            let access = json!({"server": cluster.api.base, "certificate-authority": cluster.workspace.path("apiserver.crt")});
            cluster.write_kubeconfig(user, access, &cluster.token(user));
        }
        let binding = json!({
            "metadata": {"name": "podhold-tests"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": "podhold"}],
        });
        cluster
            .api
            .post(
                "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
                &binding,
            )
            .ok();
        let as_podhold = cluster.api.with_token(&cluster.token("podhold"));
        until("the rights take effect", || {
            as_podhold.get("/api/v1/pods").status == 200
        });
        cluster
    }

    /// The controller manager and the scheduler.
    pub fn start_controllers(&self) {
        self.start_controller_manager("*");
        self.start_component("kube-scheduler", &[]);
        until("the controllers run", || {
            self.api
                .get("/api/v1/namespaces/default/serviceaccounts/default")
                .status
                == 200
        });
    }

    pub fn start_controller_manager(&self, controllers: &str) {
        let controllers = format!("--controllers={controllers}");
        let keys = [
            "--root-ca-file=apiserver.crt",
            "--service-account-private-key-file=apiserver.key",
        ];
        self.start_component(
            "kube-controller-manager",
            &[
                &controllers,
                keys[0],
                keys[1],
                "--flex-volume-plugin-dir=flex",
            ],
        );
    }

    fn start_component(&self, program: &str, flags: &[&str]) {
        let mut command = go_program(program);
        command.current_dir(self.workspace.folder()).args(flags);
        command.args([
            "--kubeconfig=admin.kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        self.others
            .lock()
            .unwrap()
            .push(self.workspace.spawn(program, &mut command));
    }

    /// The command for a second API server on the same etcd, and a client for it with no token.
    pub fn another_api_server(&self) -> (Command, Http) {
        let first = &self.api_server.lock().unwrap().0;
        let port = free_port();
        let mut command = go_program("kube-apiserver");
        command.current_dir(self.workspace.folder());
        let rule = json!({"level": "Request", "users": ["podhold"], "verbs": ["patch", "delete"], "omitStages": [RECEIVED]});
        self.workspace
            .write("second-audit-policy.json", audit_policy(rule));
        // The last of each flag counts.
        command
            .args(first.get_args())
            .arg(format!("--secure-port={port}"));
        command.args([
            "--audit-policy-file=second-audit-policy.json",
            "--audit-log-path=second-audit.log",
        ]);
        (command, Http::new(format!("https://127.0.0.1:{port}")))
    }

    pub fn api_server_id(&self) -> u32 {
        self.api_server.lock().unwrap().1.id()
    }

    pub fn etcd_id(&self) -> u32 {
        self.etcd.id()
    }

    pub fn token(&self, user: &str) -> String {
        format!("{user}-{}", self.secret)
    }

    pub fn kubeconfig(&self, name: &str) -> PathBuf {
        self.workspace.path(&format!("{name}.kubeconfig"))
    }

    pub fn write_kubeconfig(&self, name: &str, access: Value, token: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": access}],
            "users": [{"name": "test", "user": {"token": token}}],
        });
        self.workspace
            .write(&format!("{name}.kubeconfig"), config.to_string())
    }

    /// The kubeconfig of a new account that has only these rights, given as to `kubectl create clusterrole`.
    /// Another call with the same name changes the rights.
    pub fn account(&self, name: &str, rights: &str) -> PathBuf {
        let apply = |what: String| {
            format!("kubectl create {what} --dry-run=client -o json | kubectl apply -f - >&2")
        };
        let script = [
            apply(format!("clusterrole {name} {rights}")),
            apply(format!("serviceaccount {name}")),
            apply(format!(
                "clusterrolebinding {name} --clusterrole={name} --serviceaccount=default:{name}"
            )),
            format!("kubectl create token {name}"),
        ];
        let access = json!({"server": self.api.base, "certificate-authority": self.workspace.path("apiserver.crt")});
        self.write_kubeconfig(name, access, self.shell(&script.join("\n")).ok().trim())
    }

    /// kubectl or helm, aimed at this cluster and keeping its files here.
    pub fn tool(&self, program: &str) -> Command {
        let mut command = go_program(program);
        command
            .env("KUBECONFIG", self.kubeconfig("admin"))
            .env("HOME", self.workspace.folder());
        command
    }

    /// Runs a script in which kubectl, helm and podhold are aimed at this cluster.
    pub fn shell(&self, script: &str) -> RunOutput {
        let programs = [locate("kubectl"), locate("helm"), binary()];
        let path = programs
            .map(|program| format!("{}:", program.parent().unwrap().display()))
            .concat()
            + &std::env::var("PATH").unwrap();
        let mut shell = Command::new("sh");
        shell
            .envs(GO_SETTINGS.iter().copied())
            .env("PATH", path)
            .env("KUBECONFIG", self.kubeconfig("admin"))
            .env("HOME", self.workspace.folder());
        run(shell.args(["-ec", script]))
    }

    /// The API server's own record of the requests made as the user `podhold`.
    pub fn audit(&self) -> Vec<Value> {
        self.read_audit("audit.log")
            .into_iter()
            .filter(|entry| entry["stage"] != RECEIVED)
            .collect()
    }

    /// The same requests as they arrived. Each is here before its effect can be seen.
    pub fn received(&self) -> Vec<Value> {
        self.read_audit("audit.log")
            .into_iter()
            .filter(|entry| entry["stage"] == RECEIVED)
            .collect()
    }

    /// podhold's patches and deletes through [`Self::another_api_server`], with their bodies.
    pub fn second_audit(&self) -> Vec<Value> {
        self.read_audit("second-audit.log")
    }

    fn read_audit(&self, file: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.workspace.path(file)).unwrap_or_default();
        log.lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    pub fn stop_api_server(&self) {
        self.api_server.lock().unwrap().1.kill();
    }

    pub fn add_api_server_flag(&self, flag: &str) {
        self.api_server.lock().unwrap().0.arg(flag);
        self.restart_api_server();
    }

    pub fn restart_api_server(&self) {
        let (command, process) = &mut *self.api_server.lock().unwrap();
        process.kill();
        *process = self.workspace.spawn("kube-apiserver", command);
        until_within(180, "the API server is back", || {
            process.assert_running();
            self.api.get("/readyz").status == 200
        });
    }
}
