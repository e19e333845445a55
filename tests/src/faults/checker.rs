//! Judges every change of every pod against what the churn really did.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::{ACK_TIMEOUT, DELAY, OTHER_FINALIZER, Report, SKEWED_NODE, TTL};
use crate::{NODE, TestEnv, Value, json, now, pods, seconds_of, until, until_within};

pub const TIMED_REQUESTS: &str = "releases and deletes timed by the API server";
pub const HOLDS_ENDED: &str = "holds ended";
pub const REAL_HOLDS: &str = "holds ended under the real kubelet";

/// The churn notes each of these before it acts, so the checker never learns of one too late.
#[derive(Default)]
pub struct PodHistory {
    pub stopped: Option<f64>,
    /// When each consumer first sent one.
    pub acks_sent: BTreeMap<&'static str, f64>,
    /// Those answered with 200 before the hold had ended.
    pub acks_accepted: BTreeSet<&'static str>,
    pub deleted: bool,
    pub other_finalizer_removed: bool,
    is_stranded: bool,
    last: Value,
}

impl PodHistory {
    pub fn stop_by(&mut self, time: f64) {
        self.stopped = Some(self.stopped.map_or(time, |earlier| earlier.min(time)));
    }

    fn may_be_released_at(&self, time: f64) -> bool {
        let acks = self
            .acks_sent
            .values()
            .filter(|sent| **sent <= time)
            .count();
        self.has_waited(if acks == 2 { DELAY } else { ACK_TIMEOUT }, time)
    }

    fn has_waited(&self, wait: f64, time: f64) -> bool {
        self.stopped.is_some_and(|stopped| time >= stopped + wait)
    }

    /// Whether podhold still owes the pod a release or a deletion that was due by `time`.
    fn is_overdue(&self, time: f64) -> bool {
        let wait = match pods::is_held(&self.last) {
            true if self.acks_accepted.len() == 2 => DELAY,
            true => ACK_TIMEOUT,
            false if ttl_applies(&self.last) && !is_deleting(&self.last) => TTL,
            false => return false,
        };
        self.stopped.unwrap_or(f64::INFINITY) + wait <= time
    }
}

#[derive(Default)]
struct CheckerState {
    histories: HashMap<String, PodHistory>,
    report: Report,
}

#[derive(Clone, Default)]
pub struct Checker(Arc<Mutex<CheckerState>>);

fn is_deleting(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

fn ttl_applies(pod: &Value) -> bool {
    pod["metadata"]["labels"]["ttl"].is_string() && pods::phase(pod) == "Succeeded"
}

fn has_other_finalizer(pod: &Value) -> bool {
    pod["metadata"]["finalizers"]
        .as_array()
        .is_some_and(|finalizers| finalizers.contains(&json!(OTHER_FINALIZER)))
}

impl Checker {
    pub fn start(env: &TestEnv) -> Self {
        let checker = Self::default();
        let api = env.api.clone();
        let mut version = api.get("/api/v1/pods").ok()["metadata"]["resourceVersion"].take();
        let watcher = checker.clone();
        std::thread::spawn(move || {
            while api.get("/livez").status != 0 {
                for event in api.watch(&format!(
                    "/api/v1/pods?watch=1&resourceVersion={}",
                    version.as_str().unwrap()
                )) {
                    if event["type"] == "ERROR" {
                        return watcher.violation("the checker's own watch has a gap", &event);
                    }
                    version = event["object"]["metadata"]["resourceVersion"].clone();
                    watcher.check_change(&event["object"], event["type"] == "DELETED");
                }
            }
        });
        checker
    }

    pub fn note(&self, uid: &str, change: impl FnOnce(&mut PodHistory)) {
        change(
            self.0
                .lock()
                .unwrap()
                .histories
                .entry(uid.into())
                .or_default(),
        );
    }

    pub fn count(&self, what: &str) {
        *self
            .0
            .lock()
            .unwrap()
            .report
            .counts
            .entry(what.into())
            .or_default() += 1;
    }

    pub fn count_most(&self, what: &str, count: usize) {
        let mut state = self.0.lock().unwrap();
        let most = state.report.counts.entry(what.into()).or_default();
        *most = count.max(*most);
    }

    pub fn recovered(&self, fault: String, after: Duration) {
        let mut state = self.0.lock().unwrap();
        let (count, longest) = state.report.faults.entry(fault).or_default();
        *count += 1;
        *longest = after.max(*longest);
    }

    pub fn violation(&self, what: &str, evidence: &Value) {
        let mut shown = evidence.get("metadata").unwrap_or(evidence).clone();
        shown
            .as_object_mut()
            .map(|fields| fields.remove("managedFields"));
        self.0
            .lock()
            .unwrap()
            .report
            .violations
            .push(format!("{what}: {shown}"));
    }

    fn check_change(&self, pod: &Value, is_gone: bool) {
        let mut state = self.0.lock().unwrap();
        let history = state.histories.entry(pods::uid(pod).into()).or_default();
        let before = std::mem::replace(
            &mut history.last,
            if is_gone { Value::Null } else { pod.clone() },
        );
        let is_real = pod["spec"]["nodeName"] == NODE;
        if is_real && pods::has_stopped(pod) {
            let finished = pod.pointer("/status/containerStatuses/0/state/terminated/finishedAt");
            history.stop_by(seconds_of(
                finished
                    .filter(|time| time.is_string())
                    .unwrap_or(&pod["metadata"]["creationTimestamp"]),
            ));
        }
        let has_ack = |pod, consumer| !pods::state(pod, &format!("Acked.{consumer}")).is_null();
        let released = pods::is_held(&before) && (is_gone || !pods::is_held(pod));
        let deleted = (is_gone || is_deleting(pod)) && !is_deleting(&before) && !history.deleted;
        let lost_other = has_other_finalizer(&before) && (is_gone || !has_other_finalizer(pod));
        let findings = [
            (
                "ended early",
                released && !history.may_be_released_at(now()),
            ),
            (
                "acknowledgement lost",
                ["a", "b"]
                    .iter()
                    .any(|consumer| has_ack(&before, consumer) && !has_ack(pod, consumer)),
            ),
            (
                "acknowledgement lost",
                released
                    && !history
                        .acks_accepted
                        .iter()
                        .all(|consumer| has_ack(&before, consumer)),
            ),
            (
                "wrong pod deleted",
                deleted
                    && !(ttl_applies(pod)
                        && !pods::is_held(&before)
                        && history.has_waited(TTL, now())),
            ),
            (
                "other finalizer touched",
                lost_other && !history.other_finalizer_removed,
            ),
        ];
        drop(state);
        findings
            .iter()
            .filter(|(_, found)| *found)
            .for_each(|(what, _)| self.violation(what, pod));
        [
            (HOLDS_ENDED, released),
            (
                "holds ended under a wrong clock",
                released && pod["spec"]["nodeName"] == SKEWED_NODE,
            ),
            (REAL_HOLDS, released && is_real),
            ("pods deleted by TTL", deleted),
        ]
        .iter()
        .filter(|(_, did)| *did)
        .for_each(|(what, _)| self.count(what));
    }

    /// A watch that lags would hide an early write, so each is also checked by when the API server received it.
    pub fn check_request_times(&self, audit: &[Value]) {
        for entry in audit {
            let body = &entry["requestObject"];
            let received = seconds_of(&entry["requestReceivedTimestamp"]);
            let (uid, is_release) = match &body["metadata"]["$deleteFromPrimitiveList/finalizers"] {
                Value::Null => (&body["preconditions"]["uid"], false),
                _ => (&body["metadata"]["uid"], true),
            };
            let Some(uid) = uid.as_str() else { continue };
            let mut is_due = false;
            self.note(uid, |history| {
                is_due = if is_release {
                    history.may_be_released_at(received)
                } else {
                    history.has_waited(TTL, received)
                };
            });
            self.count(TIMED_REQUESTS);
            if !is_due {
                let evidence = json!({"pod": entry["objectRef"], "uid": uid, "received": entry["requestReceivedTimestamp"]});
                self.violation(
                    if is_release {
                        "ended early"
                    } else {
                        "deleted early"
                    },
                    &evidence,
                );
            }
        }
    }

    /// Waits until podhold has done all that was due by `time`. What it has not, in the end, is stranded.
    pub fn await_all_due_by(&self, time: f64, time_limit: Duration) {
        let started = Instant::now();
        let overdue = || {
            let state = self.0.lock().unwrap();
            let overdue = state
                .histories
                .values()
                .filter(|history| history.is_overdue(time) && !history.is_stranded);
            overdue
                .map(|history| history.last.clone())
                .collect::<Vec<_>>()
        };
        let stranded = until_within(u64::MAX, "nothing is due", || {
            Some(overdue()).filter(|overdue| overdue.is_empty() || started.elapsed() > time_limit)
        });
        for pod in stranded {
            self.note(pods::uid(&pod), |history| history.is_stranded = true);
            self.violation("stranded", &pod);
        }
    }

    pub fn counted(&self, what: &str) -> usize {
        self.0
            .lock()
            .unwrap()
            .report
            .counts
            .get(what)
            .copied()
            .unwrap_or(0)
    }

    /// Returns once every change before this pod's creation has been judged.
    pub fn catch_up(&self, uid: &str) {
        until("the checker has caught up", || {
            self.0.lock().unwrap().histories.contains_key(uid)
        });
    }

    pub fn into_report(self) -> Report {
        std::mem::take(&mut self.0.lock().unwrap().report)
    }
}
