//! The faults, one after another.

use std::{
    iter::repeat_n,
    process::Command,
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use super::{ACK_TIMEOUT, RECOVERY, checker::REAL_HOLDS, churn::Churn, config};
use crate::{
    Cluster, Daemon, Http, NODE, Node, Process, TestEnv, json, now, pods,
    proxy::{Proxy, ProxyMode},
    until, until_within,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillAgent,
    KillSweeper,
    RestartApiServer,
    ApiServerAway,
    Silence,
    Refuse(u16),
    Unavailable,
    Gone,
    LostReplies,
    ClockJump,
    BrokenReload,
    NamespaceDeleted,
    ConstantEdits,
    RestartKubelet,
}

/// Each kind comes once in every round; the quick ones more often.
const ROUND: &[(Fault, usize)] = &[
    (Fault::KillAgent, 7),
    (Fault::KillSweeper, 5),
    (Fault::RestartApiServer, 1),
    (Fault::ApiServerAway, 1),
    (Fault::Silence, 1),
    (Fault::Refuse(429), 3),
    (Fault::Refuse(500), 3),
    (Fault::Refuse(403), 3),
    (Fault::Unavailable, 2),
    (Fault::Gone, 3),
    (Fault::LostReplies, 5),
    (Fault::ClockJump, 3),
    (Fault::BrokenReload, 2),
    (Fault::NamespaceDeleted, 2),
    (Fault::ConstantEdits, 1),
    (Fault::RestartKubelet, 1),
];
pub const KINDS: usize = ROUND.len();
/// The requests that podhold may have under way when it first hears of trouble.
const IN_FLIGHT: usize = 16;
/// Those; for each of three kinds of write, seven probes at doubling intervals and four repeats a second;
/// and a few for Events and watches.
const MAX_REFUSED: usize = IN_FLIGHT + 3 * (7 + 4 * REFUSING.as_secs() as usize) + 7;
const REFUSING: Duration = Duration::from_secs(3);
/// Once pauses have doubled from 50 ms for `REFUSING`, each kind of request goes at most twice in as long again.
/// This also allows for one kind that begins late. Retries at a fixed 50 ms would be 60 to 120 for each kind.
const MAX_LATE_REQUESTS: usize = 25;

/// An agent or the sweeper, with a proxy of its own.
struct Target {
    node: Option<String>,
    daemon: Daemon,
    proxy: Proxy,
}

impl Target {
    fn start(cluster: &Arc<Cluster>, node: Option<&str>, upstream: &Http) -> Self {
        let proxy = Proxy::start(upstream.clone());
        let args = node.map_or(vec!["sweeper", "--slack=2s"], |node| vec!["agent", "--node", node]);
        let daemon = Daemon::new(cluster, &args, &config())
            .env("KUBECONFIG", proxy.kubeconfig(cluster))
            .env("LD_PRELOAD", format!("/usr/lib/{}-linux-gnu/faketime/libfaketime.so.1", std::env::consts::ARCH))
            .env("FAKETIME_TIMESTAMP_FILE", cluster.workspace.write("clock", "+0"))
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("FAKETIME_DISABLE_SHM", "1")
            .start();
        Self { node: node.map(Into::into), daemon, proxy }
    }
}

pub struct FaultInjector<'a> {
    churn: &'a Churn<'a>,
    api_server: (Command, Process, Http),
    targets: Vec<Target>,
}

impl<'a> FaultInjector<'a> {
    pub fn new(churn: &'a Churn<'a>) -> Self {
        let (env, cluster) = (churn.env, &churn.env.cluster);
        let (mut command, upstream) = cluster.another_api_server();
        let process = cluster.workspace.spawn("kube-apiserver", &mut command);
        let nodes = [None, Some(&*env.node)].into_iter().chain(cluster.node.is_some().then_some(Some(NODE)));
        let targets = nodes.map(|node| Target::start(cluster, node, &upstream)).collect();
        let injector = Self { churn, api_server: (command, process, upstream), targets };
        injector.publish_hooks();
        injector
    }

    fn publish_hooks(&self) {
        let hook = |target: &Target| Some((target.node.clone()?, target.daemon.hook.clone()));
        self.churn.hooks.lock().unwrap().extend(self.targets.iter().filter_map(hook));
    }

    pub fn run(&mut self, count: usize, seed: u64, only: Option<&str>) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let has_kubelet = self.churn.env.cluster.node.is_some();
        let checker = self.churn.checker;
        until("the real node's pods are being held", || !has_kubelet || count == 0 || checker.counted(REAL_HOLDS) > 0);
        let possible = ROUND.iter().filter(|(fault, _)| has_kubelet || *fault != Fault::RestartKubelet);
        let possible = possible.filter(|(fault, _)| only.is_none_or(|only| format!("{fault:?}") == only));
        let round = possible.flat_map(|(fault, times)| repeat_n(*fault, if count <= KINDS { 1 } else { *times }));
        let mut faults: Vec<_> = round.cycle().take(count).collect();
        assert_eq!(faults.len(), count, "there is no fault {only:?}");
        rng.shuffle(&mut faults);
        for fault in faults {
            sleep(Duration::from_millis(rng.u64(..1500)));
            self.inject(fault, rng.bool());
            let ended = now();
            self.targets.iter_mut().for_each(|target| target.daemon.process().assert_running());
            self.wait_for_recovery();
            // Before the next fault, since a restart would make up for a release that was forgotten.
            checker.await_all_due_by(ended, RECOVERY);
            checker.recovered(format!("{fault:?}"), Duration::from_secs_f64(now() - ended));
        }
    }

    /// Otherwise the agent would be out of action for most of the run, and keep its promises by doing nothing.
    fn wait_for_recovery(&self) {
        let env = self.churn.env;
        let name = env.cluster.workspace.unique("probe");
        let uid = env.create(&name, json!({}));
        until_within(RECOVERY.as_secs(), "the agent holds new pods again", || pods::is_held(&env.get(&name)));
        self.churn.finish(&name, &uid, "Succeeded");
        self.churn.delete(&name, &uid, true);
    }

    fn inject(&mut self, fault: Fault, forwards: bool) {
        let workspace = &self.churn.env.cluster.workspace;
        match fault {
            Fault::KillAgent | Fault::KillSweeper => {
                let is_meant = |target: &&mut Target| target.node.is_some() == (fault == Fault::KillAgent);
                self.targets.iter_mut().filter(is_meant).for_each(|target| target.daemon.launch());
                self.publish_hooks();
            }
            Fault::RestartApiServer => self.restart_api_server(Duration::ZERO),
            Fault::ApiServerAway => self.restart_api_server(Duration::from_secs_f64(ACK_TIMEOUT)),
            Fault::Silence => self.targets.iter().for_each(|target| target.proxy.silence_open_connections()),
            Fault::Refuse(code) => self.fail_requests(ProxyMode::Refuse(code)),
            Fault::Unavailable => self.check_backoff(),
            Fault::Gone => self.fail_requests(ProxyMode::Expire),
            Fault::LostReplies => self.fail_requests(ProxyMode::LoseReplies),
            Fault::ClockJump => {
                workspace.write("clock", if forwards { "+1h" } else { "-1h" });
                sleep(Duration::from_secs(1));
                workspace.write("clock", "+0");
            }
            Fault::BrokenReload => {
                let daemons = || self.targets.iter().map(|target| &target.daemon);
                daemons().for_each(|daemon| daemon.write_config("hold: [{delay: 0s"));
                daemons().for_each(|daemon| daemon.wait_for_metric("config_valid", 0));
                daemons().for_each(|daemon| daemon.write_config(&config()));
            }
            Fault::NamespaceDeleted => self.delete_a_namespace(),
            Fault::ConstantEdits => self.edit_without_pause(),
            Fault::RestartKubelet => self.churn.env.cluster.node.iter().for_each(Node::restart_kubelet),
        }
    }

    fn restart_api_server(&mut self, away: Duration) {
        let (command, process, client) = &mut self.api_server;
        process.kill();
        sleep(away);
        let cluster = &self.churn.env.cluster;
        *process = cluster.workspace.spawn("kube-apiserver", command);
        until_within(180, "the API server is back", || {
            client.with_token(&cluster.token("admin")).get("/readyz").status == 200
        });
    }

    fn fail_requests(&self, mode: ProxyMode) {
        self.targets.iter().for_each(|target| drop(target.proxy.set_mode(mode)));
        sleep(REFUSING);
        for refused in self.targets.iter().map(|target| target.proxy.set_mode(ProxyMode::Forward)) {
            let patches: Vec<_> = refused.iter().filter(|(_, method)| method == "PATCH").map(|(at, _)| *at).collect();
            let ignores_retry_after = mode == ProxyMode::Refuse(429)
                && patches.windows(IN_FLIGHT + 1).any(|run| run[IN_FLIGHT] - run[0] < Duration::from_secs(1));
            self.churn.checker.count_most(&format!("requests at most in 3 s of {mode:?}"), refused.len());
            if refused.len() > MAX_REFUSED || ignores_retry_after {
                self.churn.checker.violation(
                    "too many requests",
                    &json!({"refused": refused.len(), "within": format!("{REFUSING:?}")}),
                );
            }
        }
    }

    /// Counts only once the requests in flight and the first quick retries are over.
    fn check_backoff(&self) {
        self.targets.iter().for_each(|target| drop(target.proxy.set_mode(ProxyMode::Refuse(503))));
        let late = Instant::now() + REFUSING;
        sleep(2 * REFUSING);
        for refused in self.targets.iter().map(|target| target.proxy.set_mode(ProxyMode::Forward)) {
            let count = refused.iter().filter(|(at, _)| (late..late + REFUSING).contains(at)).count();
            self.churn.checker.count_most("requests at most in seconds 3 to 6 of an outage", count);
            if count > MAX_LATE_REQUESTS {
                self.churn.checker.violation("no back-off", &json!({"lateRequests": count}));
            }
        }
    }

    /// A held pod, in a namespace of its own, that stops this many seconds from now.
    fn held_pod(&self, stops_in: f64) -> TestEnv {
        let env = TestEnv { node: self.churn.env.node.clone(), ..TestEnv::on(&self.churn.env.cluster) };
        let (uid, stopped) =
            (env.create("pod", json!({"metadata": {"finalizers": [pods::FINALIZER]}})), now().floor() + stops_in);
        self.churn.checker.note(&uid, |history| (history.stopped, history.deleted) = (Some(stopped), true));
        env.set_status("pod", pods::finished("Succeeded", stopped));
        env
    }

    fn delete_a_namespace(&self) {
        // The controller waits 5 s before it deletes the pods, and the hold must outlast that.
        let env = self.held_pod(8.0);
        env.api.delete(&format!("/api/v1/namespaces/{}", env.namespace)).ok();
    }

    fn edit_without_pause(&self) {
        let (env, started) = (self.held_pod(0.0), Instant::now());
        let edit = || {
            env.api.merge(&env.path("pod"), &json!({"metadata": {"annotations": {"edited": now().to_string()}}})).ok()
        };
        if let Some(pod) = std::iter::repeat_with(edit).take_while(pods::is_held).find(|_| started.elapsed() > RECOVERY)
        {
            self.churn.checker.violation("stranded", &pod);
        }
    }
}
