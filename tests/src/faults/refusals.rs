//! Faults in which requests are refused, and the limits on how often podhold may try meanwhile.

use std::{
    collections::HashSet,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{ACK_TIMEOUT, RECOVERY, checker::Checker, churn::Churn, target::Target};
use crate::{
    proxy::{ProxyMode, RefusedRequest},
    wait::now,
};

/// The requests that podhold may have under way when it first hears of trouble: its five pools, added up.
/// They share no limit, so that none can hold up another.
const IN_FLIGHT: usize = 8 + 8 + 4 + 4 + 4;
/// Those; for each of three kinds of write, seven probes at doubling intervals and four repeats a second;
/// and a few for Events and watches.
const MAX_REFUSED: usize = IN_FLIGHT + 3 * (7 + 4 * REFUSING.as_secs() as usize) + 7;
pub const REFUSING: Duration = Duration::from_secs(3);
/// Once pauses have doubled from 50 ms for `REFUSING`, each kind of request goes at most twice in as long again.
/// This also allows for one kind that begins late. Retries at a fixed 50 ms would be 60 to 120 for each kind.
const MAX_LATE_REQUESTS: usize = 25;

pub fn set_mode(targets: &[Target], mode: ProxyMode) -> Vec<Vec<RefusedRequest>> {
    targets
        .iter()
        .map(|target| target.proxy.set_mode(mode))
        .collect()
}

pub fn fail_requests(targets: &[Target], checker: &Checker, mode: ProxyMode) {
    set_mode(targets, mode);
    sleep(REFUSING);
    for refused in set_mode(targets, ProxyMode::Forward) {
        let patches: Vec<_> = refused
            .iter()
            .filter(|request| request.method == "PATCH")
            .map(|request| request.at)
            .collect();
        let ignores_retry_after = mode == ProxyMode::Refuse(429)
            && patches
                .windows(IN_FLIGHT + 1)
                .any(|run| run[IN_FLIGHT] - run[0] < Duration::from_secs(1));
        // A 403 concerns one pod, so every other pod is owed its first try.
        let first_tries = refused
            .iter()
            .map(|request| &request.content)
            .collect::<HashSet<_>>()
            .len();
        let (what, count) = match mode {
            ProxyMode::Refuse(403) => ("repeats", refused.len() - first_tries),
            _ => ("requests", refused.len()),
        };
        checker.count_most(&format!("{what} at most in 3 s of {mode:?}"), count);
        if count > MAX_REFUSED || ignores_retry_after {
            let times: Vec<_> = patches
                .iter()
                .map(|at| (*at - patches[0]).as_millis() as u64)
                .collect();
            checker.violation(
                "too many requests",
                &json!({what: count, "of": format!("{mode:?}"), "patchMs": times}),
            );
        }
    }
}

/// Counts only once the requests in flight and the first quick retries are over.
pub fn check_backoff(targets: &[Target], checker: &Checker) {
    set_mode(targets, ProxyMode::Refuse(503));
    let late = Instant::now() + REFUSING;
    sleep(2 * REFUSING);
    for refused in set_mode(targets, ProxyMode::Forward) {
        let count = refused
            .iter()
            .filter(|request| (late..late + REFUSING).contains(&request.at))
            .count();
        checker.count_most("requests at most in seconds 3 to 6 of an outage", count);
        if count > MAX_LATE_REQUESTS {
            checker.violation("no back-off", &json!({"lateRequests": count}));
        }
    }
}

/// One namespace takes no writes, and the others' pods must be held, acknowledged and released all the same.
pub fn refuse_some(targets: &[Target], churn: &Churn, code: u16) {
    let env = churn.new_namespace();
    let checker = churn.checker;
    set_mode(targets, ProxyMode::RefuseSome(code));
    let names: Vec<_> = (0..30).map(|number| format!("refused-{number}")).collect();
    let uids: Vec<_> = names
        .iter()
        .map(|name| env.create(name, json!({})))
        .collect();
    sleep(REFUSING);
    churn.probe(true);
    checker.await_all_due_by(now(), RECOVERY);
    set_mode(targets, ProxyMode::Forward);
    for (name, uid) in names.iter().zip(&uids) {
        churn.end(&env, name, uid);
    }
    // The proxy picks pods by name, so the next fault of this kind would refuse these pods' releases too.
    checker.await_all_due_by(now() + ACK_TIMEOUT, RECOVERY);
}
