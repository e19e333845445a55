//! The fault suite: pods churn, things break, and a checker judges podhold by a watch of its own.
//!
//! podhold talks to a second API server, through a proxy. So the checker's watch and the churn go on
//! unbroken whatever is done to podhold's side.

mod checker;
mod churn;
mod mischief;
mod proxy;

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use checker::Checker;
use churn::Churn;
use mischief::Mischief;

use crate::{Scene, debian_packages, json, pods, skip};

const DELAY: f64 = 1.0;
const ACK_TIMEOUT: f64 = 4.0;
const TTL: f64 = 2.0;
const OTHER_FINALIZER: &str = "example.com/other";
const PODS_PER_SECOND: f64 = 25.0;
/// Longer than a silent watch takes to be noticed, and any back-off after it.
const RECOVERY: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub struct Report {
    pub counts: BTreeMap<String, usize>,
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

/// Runs until there have been at least this many pods and faults. `None` if it must be skipped.
pub fn run(seed: u64, pod_count: usize, fault_count: usize) -> Option<Report> {
    if !debian_packages(&["libfaketime"]) {
        skip("the clock faults need Debian's libfaketime");
        return None;
    }
    let scene = Scene::alone();
    scene.cluster.start_controller_manager("namespace");
    let checker = Checker::start(&scene);
    let hook = Mutex::new(crate::Http::new(String::new()));
    let churn = Churn { scene: &scene, checker: &checker, hook: &hook };
    let mut mischief = Mischief::new(&churn);

    let (begun, faults_are_over, start) = (AtomicUsize::new(0), AtomicBool::new(false), Instant::now());
    std::thread::scope(|threads| {
        for _ in 0..32 {
            threads.spawn(|| {
                loop {
                    let number = begun.fetch_add(1, Relaxed);
                    if number >= pod_count && faults_are_over.load(Relaxed) {
                        break;
                    }
                    std::thread::sleep(
                        Duration::from_secs_f64(number as f64 / PODS_PER_SECOND).saturating_sub(start.elapsed()),
                    );
                    churn.live_one_life(number, fastrand::Rng::with_seed(seed << 32 | number as u64));
                }
            });
        }
        let faults = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| mischief.make(fault_count, seed)));
        faults_are_over.store(true, Relaxed);
        faults.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });

    let calm = Instant::now();
    let unfinished = loop {
        let is_due = |pod: &crate::Value| {
            pods::is_held(pod) || checker::ttl_applies(pod) && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let due: Vec<_> = scene.api.items("/api/v1/pods").into_iter().filter(is_due).collect();
        if due.is_empty() || calm.elapsed() > if fault_count == 0 { RECOVERY / 4 } else { RECOVERY } {
            break due;
        }
        std::thread::sleep(Duration::from_secs(1));
    };
    unfinished.iter().for_each(|pod| checker.violation("stranded", pod));
    checker.catch_up(&scene.create("last", json!({"spec": {"nodeName": "nowhere"}})));
    Some(checker.into_report())
}
