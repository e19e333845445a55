//! The fault suite for logs: real pods print numbered lines while the shipper, the disk and the agent fail.
//! No line may be missing from a log that counts as `shipped` or `late`, and each log must be counted.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;

use super::Report;
use crate::shipper::{CHECKPOINT, PlayedSettings, Shipper};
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
}

impl Agent {
    fn collect(&mut self) {
        for line in self.daemon.logged("logs are lost") {
            self.losses
                .entry(line["pod"].as_str().unwrap().into())
                .or_insert(line["reason"].as_str().unwrap().into());
        }
        for line in self.daemon.logged("is accounted for") {
            let pod = line["pod"].as_str().unwrap().split_once('/').unwrap().1;
            self.results
                .entry(pod.into())
                .or_default()
                .insert(line["result"].as_str().unwrap().into());
        }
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
    let (env, has_checkpoint) = (TestEnv::with_node(), seed % 2 == 1);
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
                has_checkpoint,
            },
        ),
    };
    let daemon = env.agent(CONFIG);
    let (mut agent, mut report) = (
        Agent {
            daemon,
            results: HashMap::new(),
            losses: HashMap::new(),
        },
        Report::default(),
    );
    // The lines of each pod. While the disk is full no pod prints, since the runtime would drop its lines.
    let (printed, is_over, printing) = (
        Mutex::new(BTreeMap::new()),
        AtomicBool::new(false),
        std::sync::RwLock::new(()),
    );
    std::thread::scope(|threads| {
        for worker in 0..3 {
            let (env, printed, is_over, printing) = (&env, &printed, &is_over, &printing);
            threads.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(seed << 8 | worker);
                for number in (0..).take_while(|_| !is_over.load(Relaxed)) {
                    let (name, _turn) =
                        (format!("pod-{worker}-{number}"), printing.read().unwrap());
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
    judge(
        &printed.into_inner().unwrap(),
        &shipper,
        &mut agent,
        &mut report,
    );
    report
}

/// Returns how many lines it has printed. Some pods finish and some are killed; some logs are rotated.
fn run_pod(env: &TestEnv, name: &str, rng: &mut fastrand::Rng) -> usize {
    let (rotations, is_killed) = (rng.choice([0, 0, 0, 1, 2]).unwrap(), rng.bool());
    // Only the last of a round's lines takes the log past the limit, and the pause outlasts the kubelet's look at it.
    // containerd can split a line that is printed during a rotation.
    let rounds = format!(
        "for r in $(seq {rotations}); do seq -w {LINES_PER_ROTATION} | sed \"s/.*/{name}:$r.&.$(printf %0220d 0)/\"; sleep 4; done"
    );
    let ending = if is_killed {
        "sleep 9999 & wait"
    } else {
        "stop"
    };
    let script = format!(
        "stop() {{ echo {name}:last; exit; }}; trap stop TERM; {rounds}; for n in $(seq 9); do echo {name}:$n; sleep 0.2; done; {ending}"
    );
    let pod = pods::merge(
        pods::running(&script),
        json!({"spec": {"terminationGracePeriodSeconds": 30}}),
    );
    let uid = env.create_held(name, pods::merge(pod, pods::of_workflow()));
    if is_killed {
        let log = env.cluster.node.as_ref().unwrap().path(&format!(
            "/var/log/pods/{}_{name}_{uid}/main/0.log",
            env.namespace
        ));
        until("it has printed", || {
            fs::read_to_string(&log).is_ok_and(|text| text.ends_with(":9\n"))
        });
        env.delete(name);
        until("it has stopped", || {
            env.find(name).is_none_or(|pod| pods::has_stopped(&pod))
        });
    } else {
        env.wait_for_phase(name, "Succeeded");
        env.delete(name);
    }
    rotations * LINES_PER_ROTATION + 10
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

fn judge(
    printed: &BTreeMap<String, usize>,
    shipper: &Shipper,
    agent: &mut Agent,
    report: &mut Report,
) {
    let arrivals = || {
        let mut arrivals = HashMap::<String, HashMap<String, usize>>::new();
        for record in shipper.backend.records("pod-") {
            if let Some((pod, line)) = record["log"].as_str().and_then(|text| text.split_once(':'))
            {
                *arrivals
                    .entry(pod.into())
                    .or_default()
                    .entry(line[..line.len().min(12)].into())
                    .or_default() += 1;
            }
        }
        arrivals
    };
    let started = Instant::now();
    while started.elapsed() < RECOVERY
        && (printed.keys().any(|pod| !agent.results.contains_key(pod))
            || agent.daemon.metric("kept_log_bytes") > 0.0)
    {
        sleep(Duration::from_secs(1));
        agent.collect();
    }
    let mut last = 0;
    until("the shipper has emptied its buffer", || {
        sleep(Duration::from_secs(2));
        std::mem::replace(&mut last, shipper.backend.line_count()) == last
    });
    let arrivals = arrivals();
    for reason in agent.losses.values() {
        *report
            .counts
            .entry(format!("lost: logs for the reason {reason}"))
            .or_default() += 1;
    }
    for (pod, lines) in printed {
        let arrived = arrivals.get(pod).into_iter().flat_map(HashMap::values);
        let (missing, twice) = (
            lines.saturating_sub(arrived.clone().count()),
            arrived.filter(|copies| **copies > 1).count(),
        );
        // An agent that is killed just after it has counted a log counts it again.
        let results = agent.results.get(pod);
        let has = |result: &&str| results.is_some_and(|results| results.contains(*result));
        let result = ["shipped", "late", "lost", "skipped", "unverified"]
            .into_iter()
            .find(has)
            .unwrap_or("uncounted");
        for (what, count) in [
            ("logs", 1),
            ("lines", *lines),
            ("lines missing", missing),
            ("lines more than once", twice),
        ] {
            *report
                .counts
                .entry(format!("{result}: {what}"))
                .or_default() += count;
        }
        if missing > 0 && ["shipped", "late"].contains(&result)
            || ["skipped", "uncounted"].contains(&result)
        {
            report.violations.push(format!(
                "{pod} is {result}, with {missing} of {lines} lines missing"
            ));
        }
    }
}
