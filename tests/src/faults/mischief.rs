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
    Cluster, Daemon, Http, NODE, Node, Process, Scene, json, now, pods,
    proxy::{Behaviour, Proxy},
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
const MOST_REFUSED: usize = IN_FLIGHT + 3 * (7 + 4 * REFUSING.as_secs() as usize) + 7;
/// Long enough for retries at a fixed 50 ms to pass that.
const REFUSING: Duration = Duration::from_secs(3);

/// An agent or the sweeper, with a proxy of its own.
struct Subject {
    node: Option<String>,
    daemon: Daemon,
    proxy: Proxy,
}

impl Subject {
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

pub struct Mischief<'a> {
    churn: &'a Churn<'a>,
    api_server: (Command, Process, Http),
    subjects: Vec<Subject>,
}

impl<'a> Mischief<'a> {
    pub fn new(churn: &'a Churn<'a>) -> Self {
        let (scene, cluster) = (churn.scene, &churn.scene.cluster);
        let (mut command, upstream) = cluster.another_api_server();
        let process = cluster.workspace.spawn("kube-apiserver", &mut command);
        let nodes = [None, Some(&*scene.node)].into_iter().chain(cluster.node.is_some().then_some(Some(NODE)));
        let subjects = nodes.map(|node| Subject::start(cluster, node, &upstream)).collect();
        let mischief = Self { churn, api_server: (command, process, upstream), subjects };
        mischief.publish_hooks();
        mischief
    }

    fn publish_hooks(&self) {
        let hook = |subject: &Subject| Some((subject.node.clone()?, subject.daemon.hook.clone()));
        self.churn.hooks.lock().unwrap().extend(self.subjects.iter().filter_map(hook));
    }

    pub fn make(&mut self, count: usize, seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let has_kubelet = self.churn.scene.cluster.node.is_some();
        let checker = self.churn.checker;
        until("the real node's pods are being held", || !has_kubelet || count == 0 || checker.counted(REAL_HOLDS) > 0);
        let possible = ROUND.iter().filter(|(fault, _)| has_kubelet || *fault != Fault::RestartKubelet);
        let round = possible.flat_map(|(fault, times)| repeat_n(*fault, if count <= KINDS { 1 } else { *times }));
        let mut faults: Vec<_> = round.cycle().take(count).collect();
        rng.shuffle(&mut faults);
        for fault in faults {
            sleep(Duration::from_millis(rng.u64(..1500)));
            self.inject(fault, rng.bool());
            let ended = now();
            self.subjects.iter_mut().for_each(|subject| subject.daemon.process().assert_running());
            self.wait_for_recovery();
            // Before the next fault, since a restart would make up for a release that was forgotten.
            checker.await_all_due_by(ended, RECOVERY);
            checker.recovered(format!("{fault:?}"), Duration::from_secs_f64(now() - ended));
        }
    }

    /// Otherwise the agent would be out of action for most of the run, and keep its promises by doing nothing.
    fn wait_for_recovery(&self) {
        let scene = self.churn.scene;
        let name = scene.cluster.workspace.unique("probe");
        let uid = scene.create(&name, json!({}));
        until_within(RECOVERY.as_secs(), "the agent holds new pods again", || pods::is_held(&scene.get(&name)));
        self.churn.finish(&name, &uid, "Succeeded");
        self.churn.delete(&name, &uid, true);
    }

    fn inject(&mut self, fault: Fault, forwards: bool) {
        let workspace = &self.churn.scene.cluster.workspace;
        match fault {
            Fault::KillAgent | Fault::KillSweeper => {
                let is_meant = |subject: &&mut Subject| subject.node.is_some() == (fault == Fault::KillAgent);
                self.subjects.iter_mut().filter(is_meant).for_each(|subject| subject.daemon.launch());
                self.publish_hooks();
            }
            Fault::RestartApiServer => self.restart_api_server(Duration::ZERO),
            Fault::ApiServerAway => self.restart_api_server(Duration::from_secs_f64(ACK_TIMEOUT)),
            Fault::Silence => self.subjects.iter().for_each(|subject| subject.proxy.silence_open_connections()),
            Fault::Refuse(code) => self.misbehave(Behaviour::Refuse(code)),
            Fault::Gone => self.misbehave(Behaviour::Expire),
            Fault::LostReplies => self.misbehave(Behaviour::LoseReplies),
            Fault::ClockJump => {
                workspace.write("clock", if forwards { "+1h" } else { "-1h" });
                sleep(Duration::from_secs(1));
                workspace.write("clock", "+0");
            }
            Fault::BrokenReload => {
                let daemons = || self.subjects.iter().map(|subject| &subject.daemon);
                daemons().for_each(|daemon| daemon.write_config("hold: [{delay: 0s"));
                daemons().for_each(|daemon| daemon.wait_for_metric("config_valid", 0));
                daemons().for_each(|daemon| daemon.write_config(&config()));
            }
            Fault::NamespaceDeleted => self.delete_a_namespace(),
            Fault::ConstantEdits => self.edit_without_pause(),
            Fault::RestartKubelet => self.churn.scene.cluster.node.iter().for_each(Node::restart_kubelet),
        }
    }

    fn restart_api_server(&mut self, away: Duration) {
        let (command, process, client) = &mut self.api_server;
        process.kill();
        sleep(away);
        let cluster = &self.churn.scene.cluster;
        *process = cluster.workspace.spawn("kube-apiserver", command);
        until_within(180, "the API server is back", || {
            client.with_token(&cluster.token("admin")).get("/readyz").status == 200
        });
    }

    fn misbehave(&self, behaviour: Behaviour) {
        self.subjects.iter().for_each(|subject| drop(subject.proxy.behave(behaviour)));
        sleep(REFUSING);
        for refused in self.subjects.iter().map(|subject| subject.proxy.behave(Behaviour::Honest)) {
            let patches: Vec<_> = refused.iter().filter(|(_, method)| method == "PATCH").map(|(at, _)| *at).collect();
            let is_impatient = behaviour == Behaviour::Refuse(429)
                && patches.windows(IN_FLIGHT + 1).any(|run| run[IN_FLIGHT] - run[0] < Duration::from_secs(1));
            self.churn.checker.count_most(&format!("requests at most in 3 s of {behaviour:?}"), refused.len());
            if refused.len() > MOST_REFUSED || is_impatient {
                self.churn
                    .checker
                    .violation("no back-off", &json!({"refused": refused.len(), "within": format!("{REFUSING:?}")}));
            }
        }
    }

    /// A held pod, in a namespace of its own, that stops this many seconds from now.
    fn held_pod(&self, stops_in: f64) -> Scene {
        let scene = Scene { node: self.churn.scene.node.clone(), ..Scene::on(&self.churn.scene.cluster) };
        let (uid, stopped) =
            (scene.create("pod", json!({"metadata": {"finalizers": [pods::FINALIZER]}})), now().floor() + stops_in);
        self.churn.checker.note(&uid, |life| (life.stopped, life.deleted) = (Some(stopped), true));
        scene.set_status("pod", pods::finished("Succeeded", stopped));
        scene
    }

    fn delete_a_namespace(&self) {
        // The controller waits 5 s before it deletes the pods, and the hold must outlast that.
        let scene = self.held_pod(8.0);
        scene.api.delete(&format!("/api/v1/namespaces/{}", scene.namespace)).ok();
    }

    fn edit_without_pause(&self) {
        let (scene, started) = (self.held_pod(0.0), Instant::now());
        let edit = || {
            scene
                .api
                .merge(&scene.path("pod"), &json!({"metadata": {"annotations": {"edited": now().to_string()}}}))
                .ok()
        };
        if let Some(pod) = std::iter::repeat_with(edit).take_while(pods::is_held).find(|_| started.elapsed() > RECOVERY)
        {
            self.churn.checker.violation("stranded", &pod);
        }
    }
}
