//! Chooses the faults and injects them.

use std::{
    iter::repeat_n,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use super::{
    ACK_TIMEOUT, RECOVERY, SKEWED_NODE,
    checker::REAL_HOLDS,
    churn::Churn,
    config, odd_pods,
    refusals::{self, REFUSING},
    target::Target,
};
use crate::{Http, NODE, Process, json, now, proxy::ProxyMode, until, until_within};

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
    /// The wrong clock of [`SKEWED_NODE`] turns from ahead to behind, or back.
    SkewReversed,
    LateReport,
    RefuseSome(u16),
    OddPod,
    StalledClients,
    TwoAtOnce,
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
    (Fault::SkewReversed, 2),
    (Fault::LateReport, 2),
    (Fault::RefuseSome(403), 1),
    (Fault::RefuseSome(500), 1),
    (Fault::OddPod, 2),
    (Fault::StalledClients, 2),
    (Fault::TwoAtOnce, 4),
];
pub const KINDS: usize = ROUND.len();
/// A third of the time after which podhold closes a silent connection anyway.
const MAX_LOCKOUT: Duration = Duration::from_secs(10);

pub struct FaultInjector<'a> {
    churn: &'a Churn<'a>,
    api_server: (Command, Process, Http),
    targets: Vec<Target>,
}

impl<'a> FaultInjector<'a> {
    pub fn new(churn: &'a Churn<'a>) -> Self {
        let env = churn.env;
        let cluster = &churn.env.cluster;
        let (mut command, upstream) = cluster.another_api_server();
        let process = cluster.workspace.spawn("kube-apiserver", &mut command);
        let nodes = [None, Some(&*env.node), Some(SKEWED_NODE)]
            .into_iter()
            .chain(cluster.node.is_some().then_some(Some(NODE)));
        let targets = nodes
            .map(|node| Target::start(cluster, node, &upstream))
            .collect();
        let injector = Self {
            churn,
            api_server: (command, process, upstream),
            targets,
        };
        injector.publish_hooks();
        injector
    }

    fn publish_hooks(&self) {
        let hook = |target: &Target| Some((target.node.clone()?, target.daemon.hook.clone()));
        self.churn
            .hooks
            .lock()
            .unwrap()
            .extend(self.targets.iter().filter_map(hook));
    }

    pub fn run(&mut self, count: usize, seed: u64, only: Option<&str>) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let has_kubelet = self.churn.env.cluster.node.is_some();
        let checker = self.churn.checker;
        until("the real node's pods are being held", || {
            !has_kubelet || count == 0 || checker.counted(REAL_HOLDS) > 0
        });
        let possible = ROUND
            .iter()
            .filter(|(fault, _)| has_kubelet || *fault != Fault::RestartKubelet);
        let possible =
            possible.filter(|(fault, _)| only.is_none_or(|only| format!("{fault:?}") == only));
        let round = possible
            .flat_map(|(fault, times)| repeat_n(*fault, if count <= KINDS { 1 } else { *times }));
        let mut faults: Vec<_> = round.cycle().take(count).collect();
        assert_eq!(faults.len(), count, "there is no fault {only:?}");
        rng.shuffle(&mut faults);
        for fault in faults {
            sleep(Duration::from_millis(rng.u64(..1500)));
            self.inject(fault, &mut rng);
            let ended = now();
            for target in &mut self.targets {
                target.daemon.process().assert_running();
            }
            // Otherwise the agent would be out of action for most of the run, and keep its promises by doing nothing.
            self.churn.probe(false);
            // Before the next fault, since a restart would make up for a release that was forgotten.
            checker.await_all_due_by(ended, RECOVERY);
            checker.recovered(format!("{fault:?}"), Duration::from_secs_f64(now() - ended));
        }
    }

    fn inject(&mut self, fault: Fault, rng: &mut fastrand::Rng) {
        let churn = self.churn;
        let workspace = &self.churn.env.cluster.workspace;
        let fail_requests = |mode| refusals::fail_requests(&self.targets, churn.checker, mode);
        match fault {
            Fault::KillAgent | Fault::KillSweeper => {
                let is_meant =
                    |target: &&mut Target| target.node.is_some() == (fault == Fault::KillAgent);
                for target in self.targets.iter_mut().filter(is_meant) {
                    target.daemon.launch();
                }
                self.publish_hooks();
            }
            Fault::RestartApiServer => self.without_api_server(|_| {}),
            Fault::ApiServerAway => {
                self.without_api_server(|_| sleep(Duration::from_secs_f64(ACK_TIMEOUT)))
            }
            Fault::Silence => {
                for target in &self.targets {
                    target.proxy.silence_open_connections();
                }
            }
            Fault::Refuse(code) => fail_requests(ProxyMode::Refuse(code)),
            Fault::Unavailable => refusals::check_backoff(&self.targets, churn.checker),
            Fault::Gone => fail_requests(ProxyMode::Expire),
            Fault::LostReplies => fail_requests(ProxyMode::LoseReplies),
            Fault::ClockJump => {
                workspace.write("clock", if rng.bool() { "+1h" } else { "-1h" });
                sleep(Duration::from_secs(1));
                workspace.write("clock", "+0");
            }
            Fault::BrokenReload => {
                let daemons = || self.targets.iter().map(|target| &target.daemon);
                for daemon in daemons() {
                    daemon.write_config("hold: [{delay: 0s");
                }
                for daemon in daemons() {
                    daemon.wait_for_metric("config_valid", 0);
                }
                for daemon in daemons() {
                    daemon.write_config(&config());
                }
            }
            Fault::NamespaceDeleted => odd_pods::delete_its_namespace(churn),
            Fault::ConstantEdits => odd_pods::edit_without_pause(churn),
            Fault::LateReport => odd_pods::report_the_stop_late(churn),
            Fault::OddPod => odd_pods::give_odd_content(churn),
            Fault::RefuseSome(code) => refusals::refuse_some(&self.targets, churn, code),
            Fault::SkewReversed => {
                let mut skew = churn.skew.lock().unwrap();
                *skew = -*skew;
                workspace.write("skewed-clock", format!("{:+}", *skew));
            }
            Fault::StalledClients => self.stall_clients(),
            Fault::TwoAtOnce => self.inject_two(rng),
            Fault::RestartKubelet => {
                if let Some(node) = &self.churn.env.cluster.node {
                    node.restart_kubelet();
                }
            }
        }
    }

    fn stall_clients(&self) {
        let agent = &self.targets[1].daemon;
        let _stalled = agent.stall_connections();
        let started = Instant::now();
        // On new connections.
        for (client, path) in [(&agent.probes, "/healthz"), (&agent.hook, "/openapi.yaml")] {
            if Http::new(client.base.clone()).get(path).status != 200
                || started.elapsed() > MAX_LOCKOUT
            {
                self.churn
                    .checker
                    .violation("locked out by stalled clients", &json!(path));
            }
        }
        sleep(REFUSING);
    }

    /// Something happens to podhold while its connection to the API server is bad.
    fn inject_two(&mut self, rng: &mut fastrand::Rng) {
        use Fault::{BrokenReload, ClockJump, KillAgent, KillSweeper, SkewReversed};
        let second = rng
            .choice([
                KillAgent,
                KillSweeper,
                ClockJump,
                SkewReversed,
                BrokenReload,
            ])
            .unwrap();
        let modes = [
            Some(ProxyMode::Refuse(500)),
            Some(ProxyMode::LoseReplies),
            Some(ProxyMode::Expire),
            None,
        ];
        let Some(mode) = rng.choice(modes).unwrap() else {
            return self.without_api_server(|injector| injector.inject(second, rng));
        };
        refusals::set_mode(&self.targets, mode);
        sleep(REFUSING / 2);
        self.inject(second, rng);
        sleep(REFUSING / 2);
        refusals::set_mode(&self.targets, ProxyMode::Forward);
    }

    fn without_api_server(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        self.api_server.1.kill();
        meanwhile(self);
        let (command, process, client) = &mut self.api_server;
        let cluster = &self.churn.env.cluster;
        *process = cluster.workspace.spawn("kube-apiserver", command);
        until_within(180, "the API server is back", || {
            client
                .with_token(&cluster.token("admin"))
                .get("/readyz")
                .status
                == 200
        });
    }
}
