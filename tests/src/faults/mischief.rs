//! The faults, one after another.

use std::{
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use super::{
    ACK_TIMEOUT, RECOVERY,
    churn::Churn,
    config,
    proxy::{Behaviour, Proxy},
};
use crate::{Daemon, Http, Process, Scene, json, now, pods, until_within};

#[derive(Clone, Copy, Debug)]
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
];
/// Eight at once, then a probe of each kind of request at doubling intervals, and a few for the watches.
const MOST_REFUSED: usize = 60;

pub struct Mischief<'a> {
    churn: &'a Churn<'a>,
    api_server: (Command, Process, Http),
    /// The agent's and the sweeper's.
    proxies: [Proxy; 2],
    agent: Daemon,
    sweeper: Daemon,
}

impl<'a> Mischief<'a> {
    pub fn new(churn: &'a Churn<'a>) -> Self {
        let (scene, cluster) = (churn.scene, &churn.scene.cluster);
        let (mut command, upstream) = cluster.another_api_server();
        let process = cluster.workspace.spawn("kube-apiserver", &mut command);
        let proxies = [(); 2].map(|()| Proxy::start(upstream.clone()));
        let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketime.so.1", std::env::consts::ARCH);
        let start = |args: &[&str], proxy: &Proxy| {
            Daemon::new(cluster, args, &config())
                .env(
                    "KUBECONFIG",
                    cluster.write_kubeconfig(args[0], json!({"server": proxy.url}), &cluster.token("podhold")),
                )
                .env("LD_PRELOAD", &library)
                .env("FAKETIME_TIMESTAMP_FILE", cluster.workspace.write("clock", "+0"))
                .env("FAKETIME_NO_CACHE", "1")
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
                .env("FAKETIME_DISABLE_SHM", "1")
                .start()
        };
        let (agent, sweeper) =
            (start(&["agent", "--node", &scene.node], &proxies[0]), start(&["sweeper", "--slack=2s"], &proxies[1]));
        *churn.hook.lock().unwrap() = agent.hook.clone();
        Self { churn, api_server: (command, process, upstream), proxies, agent, sweeper }
    }

    pub fn make(&mut self, count: usize, seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut faults: Vec<_> = match count {
            count if count <= ROUND.len() => ROUND.iter().map(|(fault, _)| *fault).take(count).collect(),
            _ => ROUND
                .iter()
                .flat_map(|(fault, times)| std::iter::repeat_n(*fault, *times))
                .cycle()
                .take(count)
                .collect(),
        };
        rng.shuffle(&mut faults);
        for fault in faults {
            sleep(Duration::from_millis(rng.u64(..1500)));
            self.inject(fault, Duration::from_millis(rng.u64(200..1500)), rng.bool());
            self.churn.checker.count(&format!("fault: {fault:?}"));
            self.agent.process().assert_running();
            self.sweeper.process().assert_running();
            self.wait_for_recovery();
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

    fn inject(&mut self, fault: Fault, length: Duration, forwards: bool) {
        let workspace = &self.churn.scene.cluster.workspace;
        match fault {
            Fault::KillAgent => {
                self.agent.launch();
                *self.churn.hook.lock().unwrap() = self.agent.hook.clone();
            }
            Fault::KillSweeper => self.sweeper.launch(),
            Fault::RestartApiServer => self.restart_api_server(Duration::ZERO),
            Fault::ApiServerAway => self.restart_api_server(Duration::from_secs_f64(ACK_TIMEOUT)),
            Fault::Silence => self.proxies.iter().for_each(Proxy::silence_open_connections),
            Fault::Refuse(code) => self.misbehave(Behaviour::Refuse(code), length),
            Fault::Gone => self.misbehave(Behaviour::Expire, length),
            Fault::LostReplies => self.misbehave(Behaviour::LoseReplies, length),
            Fault::ClockJump => {
                workspace.write("clock", if forwards { "+1h" } else { "-1h" });
                sleep(length);
                workspace.write("clock", "+0");
            }
            Fault::BrokenReload => {
                self.agent.write_config("hold: [{delay: 0s");
                self.agent.wait_for_metric("config_valid", 0);
                self.agent.write_config(&config());
            }
            Fault::NamespaceDeleted => self.delete_a_namespace(),
            Fault::ConstantEdits => self.edit_without_pause(),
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

    fn misbehave(&self, behaviour: Behaviour, length: Duration) {
        self.proxies.iter().for_each(|proxy| drop(proxy.behave(behaviour)));
        sleep(length);
        for refused in self.proxies.iter().map(|proxy| proxy.behave(Behaviour::Honest)) {
            // Eight may be under way when the first is told to wait.
            let patches: Vec<_> = refused.iter().filter(|(_, method)| method == "PATCH").map(|(at, _)| *at).collect();
            let is_impatient = behaviour == Behaviour::Refuse(429)
                && patches.windows(9).any(|run| run[8] - run[0] < Duration::from_secs(1));
            if refused.len() > MOST_REFUSED || is_impatient {
                self.churn
                    .checker
                    .violation("no back-off", &json!({"refused": refused.len(), "within": format!("{length:?}")}));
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
