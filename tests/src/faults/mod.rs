//! The fault suite: pods churn, things break, and a checker judges podhold by a watch of its own.
//!
//! podhold talks to a second API server, through a proxy. So the checker's watch and the churn go on
//! unbroken whatever is done to podhold's side.

mod checker;
mod churn;
mod injector;
mod log_account;
pub mod logs;
mod odd_pods;
mod refusals;
mod target;

use std::{
    collections::BTreeMap,
    iter::repeat_with,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{Cluster, NODE, TestEnv, debian_packages, has_root, json, say};
use checker::{Checker, HOLDS_ENDED};
use churn::Churn;
use injector::FaultInjector;

pub use checker::TIMED_REQUESTS;
pub use injector::KINDS;

const DELAY: f64 = 1.0;
const ACK_TIMEOUT: f64 = 4.0;
const TTL: f64 = 2.0;
/// Its agent and the kubelet that the churn plays share a clock that is wrong by `SKEW` seconds.
const SKEWED_NODE: &str = "skewed-node";
const SKEW: f64 = 300.0;
const OTHER_FINALIZER: &str = "example.com/other";
/// Half of what two cores can take, which leaves podhold room to catch up after each fault.
const PODS_PER_SECOND: f64 = 12.0;
/// Longer than a silent watch takes to be noticed, and any back-off after it.
const RECOVERY: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub struct Report {
    pub counts: BTreeMap<String, usize>,
    /// For each kind of fault: how often it came, and the longest from its end until podhold had caught up.
    pub faults: BTreeMap<String, (usize, Duration)>,
    pub violations: Vec<String>,
}

fn config() -> String {
    format!(
        "consumers: {{a: , b: }}\n\
         hold: [{{waitFor: [a, b], delay: {DELAY}, ackTimeout: {ACK_TIMEOUT}}}]\n\
         ttl: [{{match: {{labelSelector: ttl}}, afterSuccess: {TTL}, afterMissedAck: 0s}}]\n\
         limits: {{removalsPerMinute: 100000}}"
    )
}

/// Runs until there have been at least this many holds and faults. `only` names one kind of fault.
pub fn run(seed: u64, hold_count: usize, fault_count: usize, only: Option<&str>) -> Report {
    // Nothing can be installed from inside the node's network.
    debian_packages(&["libfaketime"]);
    let cluster = if has_root() {
        Cluster::with_kubelet()
    } else {
        say("Without root the fault suite runs without a kubelet.");
        Cluster::control_plane()
    };
    // Not the garbage collector, which would delete the pods of the nodes that the churn only plays.
    cluster.start_controller_manager("namespace,serviceaccount,root-ca-cert-publisher");
    let env = TestEnv {
        node: "played-node".into(),
        ..TestEnv::on(&cluster)
    };
    let checker = Checker::start(&env);
    let churn = Churn {
        env: &env,
        checker: &checker,
        hooks: Mutex::default(),
        skew: Mutex::new(SKEW),
    };
    let mut injector = FaultInjector::new(&churn);

    let begun = AtomicUsize::new(0);
    let faults_are_over = AtomicBool::new(false);
    let start = Instant::now();
    let has_enough = || checker.counted(HOLDS_ENDED) >= hold_count;
    // A build that holds nothing must not keep the run going for ever.
    let is_over =
        |number| faults_are_over.load(Relaxed) && (has_enough() || number >= 4 * hold_count);
    let rng = |number: usize| fastrand::Rng::with_seed(seed << 32 | number as u64);
    std::thread::scope(|threads| {
        for _ in 0..32 {
            threads.spawn(|| {
                for number in repeat_with(|| begun.fetch_add(1, Relaxed))
                    .take_while(|number| !is_over(*number))
                {
                    sleep(
                        Duration::from_secs_f64(number as f64 / PODS_PER_SECOND)
                            .saturating_sub(start.elapsed()),
                    );
                    churn.run_one_pod(
                        if number % 4 == 0 {
                            SKEWED_NODE
                        } else {
                            &env.node
                        },
                        number,
                        rng(number),
                    );
                }
            });
        }
        if cluster.node.is_some() {
            threads.spawn(|| {
                for number in (0..).take_while(|_| !is_over(begun.load(Relaxed))) {
                    churn.run_one_pod(NODE, number, rng(number));
                }
            });
        }
        let faults = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            injector.run(fault_count, seed, only)
        }));
        faults_are_over.store(true, Relaxed);
        faults.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });

    let catch_up =
        |name| checker.catch_up(&env.create(name, json!({"spec": {"nodeName": "nowhere"}})));
    catch_up("after-the-churn");
    checker.await_all_due_by(
        f64::INFINITY,
        if fault_count == 0 {
            RECOVERY / 4
        } else {
            RECOVERY
        },
    );
    catch_up("last");
    checker.check_request_times(&cluster.second_audit());
    if !has_enough() {
        checker.violation(
            "too few pods were held",
            &json!(checker.counted(HOLDS_ENDED)),
        );
    }
    checker.into_report()
}
