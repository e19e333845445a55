//! The fault suite for logs: real pods print numbered lines while the shipper, the disk and the agent fail.
//! Each pod has a twin that podhold leaves alone. `log_account` judges what arrives.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    os::unix::fs::OpenOptionsExt,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::fs::OFlags;
use serde_json::{Value, json};

use super::Report;
use super::log_account::{Arrivals, LogAccount};
use crate::shipper::{CHECKPOINT, PlayedKind, PlayedSettings, Shipper};
use crate::{Daemon, TestEnv, pods, until};

/// Short, so that some holds expire and their logs are late.
const CONFIG: &str =
    "hold: [{match: {ownerKinds: [Workflow]}, waitFor: [log-shippers], ackTimeout: 20s}]";
const SCAN_SECONDS: u64 = 5;
/// So many padded lines take a log past the test node's limit.
const LINES_PER_ROTATION: usize = 1100;
const RECOVERY: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, Debug)]
enum Fault {
    RestartShipper,
    ShipperOutage,
    FullDisk,
    KillAgent,
    RestartShipperAndAgent,
}

const ROUND: [Fault; 5] = [
    Fault::RestartShipper,
    Fault::ShipperOutage,
    Fault::FullDisk,
    Fault::KillAgent,
    Fault::RestartShipperAndAgent,
];
pub const LOG_KINDS: usize = ROUND.len();

/// The agent, and the results that it and the ones before it have logged.
struct Agent {
    daemon: Daemon,
    results: HashMap<String, HashSet<String>>,
    /// The first reason for a loss, by pod.
    losses: HashMap<String, String>,
    doubts: HashMap<String, String>,
}

impl Agent {
    fn collect(&mut self) {
        for line in self.daemon.logged("logs are lost") {
            self.losses
                .entry(line["pod"].as_str().unwrap().into())
                .or_insert(line["reason"].as_str().unwrap().into());
        }
        for line in self.daemon.logged("is in doubt") {
            self.doubts.insert(
                line["pod"].as_str().unwrap().into(),
                line["message"].as_str().unwrap().into(),
            );
        }
        for line in self.daemon.logged("is accounted for") {
            let pod = line["pod"].as_str().unwrap().split_once('/').unwrap().1;
            self.results
                .entry(pod.into())
                .or_default()
                .insert(line["result"].as_str().unwrap().into());
        }
    }

    /// An agent that is killed just after it has counted a log counts it again. The boldest claim is judged.
    fn result_of(&self, pod: &str) -> Option<&'static str> {
        let results = self.results.get(pod)?;
        ["read", "late", "lost", "skipped", "unknown"]
            .into_iter()
            .find(|result| results.contains(*result))
    }

    fn restart(&mut self, meanwhile: impl FnOnce()) {
        self.daemon.kill();
        self.collect();
        meanwhile();
        self.daemon.restart();
    }
}

/// With `PODHOLD_TEST_FLUENT_BIT` the shipper is the real one, and otherwise a played one. Either has a checkpoint
/// if `seed` is odd.
pub fn run(seed: u64, fault_count: usize) -> Report {
    let env = TestEnv::with_node();
    let has_checkpoint = seed % 2 == 1;
    let mut shipper = match std::env::var_os("PODHOLD_TEST_FLUENT_BIT") {
        Some(_) => Shipper::fluent_bit(
            &env.cluster,
            &format!(
                "Refresh_Interval {SCAN_SECONDS}\n{}",
                if has_checkpoint { CHECKPOINT } else { "" }
            ),
            &[],
        ),
        None => Shipper::played(
            &env.cluster,
            PlayedSettings {
                scan_every: Duration::from_secs(SCAN_SECONDS),
                kind: PlayedKind::fluent_bit(has_checkpoint),
            },
        ),
    };
    let daemon = env
        .unstarted_agent(CONFIG)
        .env("PODHOLD_LOG_LEVEL", "debug")
        .start();
    let mut agent = Agent {
        daemon,
        results: HashMap::new(),
        losses: HashMap::new(),
        doubts: HashMap::new(),
    };
    let mut report = Report::default();
    // The lines of each pod. While the disk is full no pod prints, since the runtime would drop its lines.
    let printed = Mutex::new(BTreeMap::new());
    let is_over = AtomicBool::new(false);
    let printing = std::sync::RwLock::new(());
    std::thread::scope(|threads| {
        for worker in 0..3 {
            let env = &env;
            let printed = &printed;
            let is_over = &is_over;
            let printing = &printing;
            threads.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(seed << 8 | worker);
                for number in (0..).take_while(|_| !is_over.load(Relaxed)) {
                    let name = format!("pod-{worker}-{number}");
                    let _turn = printing.read().unwrap();
                    let lines = run_pod(env, &name, &mut rng);
                    printed.lock().unwrap().insert(name, lines);
                }
            });
        }
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut faults: Vec<_> = ROUND.into_iter().cycle().take(fault_count).collect();
        rng.shuffle(&mut faults);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for fault in faults {
                sleep(Duration::from_millis(rng.u64(500..4000)));
                let _no_printing =
                    matches!(fault, Fault::FullDisk).then(|| printing.write().unwrap());
                crate::say(&format!("{} {fault:?}", jiff::Timestamp::now()));
                inject(
                    fault,
                    &env,
                    &mut shipper,
                    &mut agent,
                    Duration::from_millis(rng.u64(500..7000)),
                );
                report.faults.entry(format!("{fault:?}")).or_default().0 += 1;
            }
        }));
        is_over.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    let printed = printed.into_inner().unwrap();
    wait_for_results(&printed, &shipper, &mut agent);
    let arrivals = Arrivals::of(&shipper.backend);
    let mut account = LogAccount::default();
    for (pod, lines) in &printed {
        account.add(pod, *lines, agent.result_of(pod), &arrivals);
    }
    for reason in agent.losses.values() {
        *report
            .counts
            .entry(format!("lost: logs for the reason {reason}"))
            .or_default() += 1;
    }
    for doubt in agent.doubts.values() {
        *report
            .counts
            .entry(format!("unknown: {doubt}"))
            .or_default() += 1;
    }
    account.judge(has_checkpoint, LINES_PER_ROTATION, &mut report);
    report
}

/// Runs a pod and its twin, and returns how many lines each has printed.
/// Some pods finish and some are killed; some logs are rotated.
fn run_pod(env: &TestEnv, name: &str, rng: &mut fastrand::Rng) -> usize {
    let rotations = rng.choice([0, 0, 0, 1, 2]).unwrap();
    let is_killed = rng.bool();
    let twin = format!("twin-{name}");
    let uid = env.create_held(
        name,
        pods::merge(printing(name, rotations, is_killed), pods::of_workflow()),
    );
    let twin_uid = env.create(&twin, printing(&twin, rotations, is_killed));
    std::thread::scope(|threads| {
        threads.spawn(|| end_pod(env, &twin, &twin_uid, is_killed));
        end_pod(env, name, &uid, is_killed);
    });
    rotations * LINES_PER_ROTATION + 10
}

fn printing(name: &str, rotations: usize, is_killed: bool) -> Value {
    // Only the last of a round's lines takes the log past the limit, and the pause outlasts the kubelet's look at it.
    // containerd can split a line that is printed during a rotation.
    let padding = 229 - name.len().min(20);
    let rounds = format!(
        "for r in $(seq {rotations}); do seq -w {LINES_PER_ROTATION} | sed \"s/.*/{name}:$r.&.$(printf %0{padding}d 0)/\"; sleep 4; done"
    );
    let ending = if is_killed {
        "sleep 9999 & wait"
    } else {
        "stop"
    };
    let script = format!(
        "stop() {{ echo {name}:last; exit; }}; trap stop TERM; {rounds}; for n in $(seq 9); do echo {name}:$n; sleep 0.2; done; {ending}"
    );
    pods::merge(
        pods::running(&script),
        json!({"spec": {"terminationGracePeriodSeconds": 30}}),
    )
}

fn end_pod(env: &TestEnv, name: &str, uid: &str, is_killed: bool) {
    if !is_killed {
        env.wait_for_phase(name, "Succeeded");
        env.delete(name);
        return;
    }
    let node = env.cluster.node.as_ref().unwrap();
    let log = node.path(&format!(
        "/var/log/pods/{}_{name}_{uid}/main/0.log",
        env.namespace
    ));
    // A node's logs are not read many times a second, so this leaves their access times alone.
    let mut options = fs::File::options();
    options
        .read(true)
        .custom_flags(OFlags::NOATIME.bits().cast_signed());
    until("it has printed", || {
        let text = options.open(&log).and_then(std::io::read_to_string);
        text.is_ok_and(|text| text.ends_with(":9\n"))
    });
    env.delete(name);
    until("it has stopped", || {
        env.find(name).is_none_or(|pod| pods::has_stopped(&pod))
    });
}

fn inject(
    fault: Fault,
    env: &TestEnv,
    shipper: &mut Shipper,
    agent: &mut Agent,
    duration: Duration,
) {
    let restart = |shipper: &mut Shipper| {
        shipper.stop();
        sleep(duration);
        shipper.start();
    };
    match fault {
        Fault::RestartShipper => restart(shipper),
        Fault::ShipperOutage => {
            shipper.set_frozen(true);
            sleep(2 * duration);
            shipper.set_frozen(false);
        }
        Fault::FullDisk => {
            let filler = env.cluster.node.as_ref().unwrap().path("/var/log/filler");
            assert!(
                fs::write(&filler, vec![0; 256 << 20]).is_err(),
                "the disk is not full"
            );
            sleep(duration);
            fs::remove_file(filler).unwrap();
        }
        Fault::KillAgent => agent.restart(|| sleep(duration / 2)),
        Fault::RestartShipperAndAgent => agent.restart(|| restart(shipper)),
    }
}

fn wait_for_results(printed: &BTreeMap<String, usize>, shipper: &Shipper, agent: &mut Agent) {
    let started = Instant::now();
    while started.elapsed() < RECOVERY && printed.keys().any(|pod| !agent.results.contains_key(pod))
    {
        sleep(Duration::from_secs(1));
        agent.collect();
    }
    let mut last = 0;
    until("the shipper has emptied its buffer", || {
        sleep(Duration::from_secs(2));
        std::mem::replace(&mut last, shipper.backend.line_count()) == last
    });
}
