//! The node's shippers: whether there is one, where it looks, and when it has restarted.

use std::{collections::BTreeMap, time::Duration};

use super::account::UNKNOWN;
use super::job::{DiskAction, LogJob, Observation};
use super::names::Place;
use super::probes::{MAX_ALIASES, Probes, STARTUP};
use crate::pod::{Pod, Time, Uid, labels};

/// A shipper's pod is away for less than this in a rollout.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);
/// No shipper scans less often by default.
pub const SLOWEST_SCAN: Duration = Duration::from_secs(65);
/// A second shipper that has no pod, and has been silent for this long, has been removed.
const REMOVED_AFTER: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 8;
/// These mount the log folder, and ship nothing.
const NOT_SHIPPERS: [&str; 2] = ["kube-proxy", "node-problem-detector"];

/// A shipper's start, and what it did with the logs that it found then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Restart {
    pub started: Time,
    /// It had opened its files by then.
    pub scanned_by: Time,
    /// It may have begun at their ends.
    pub may_skip: bool,
}

/// What the probes show of the shippers in all places.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    /// They have gone through all their files after this time. `None` if they do not show such things.
    pub awake_at: Option<Time>,
    /// The latest time at which one was paused or away.
    pub stalled_at: Time,
    /// They have all scanned after this time. `None` if no shipper opens probes.
    pub scanned_at: Option<Time>,
    pub no_scan_since: Option<Time>,
    /// The looks around the latest scan, if there is only one shipper.
    pub last_scan: Option<(Time, Time)>,
    /// They all open every file again at each scan, several times a second.
    pub is_polled: bool,
    /// There is one in each place, so a read by one says nothing of the other.
    pub are_two: bool,
    /// When one last ended, and so forgot what it had found.
    pub left_at: Time,
    /// The latest start of a shipper's container.
    pub started: Time,
    pub restart: Option<Restart>,
    /// A shipper has just started, and it is not yet known what it did.
    pub is_starting: bool,
}

struct ShipperPod {
    /// Its namespace, and its owner's name or else its own.
    name: Box<str>,
    /// By the node's clock.
    started: Option<Time>,
    is_fluent_bit: bool,
}

pub struct Shippers {
    pods: BTreeMap<Uid, ShipperPod>,
    /// When there last was a shipper's pod.
    pub last_seen: Option<Time>,
    /// The name of the latest shipper whose pod has gone.
    last_name: Box<str>,
    /// The latest start of a shipper's container: by the node's clock, which keeps it exact, and by the engine's.
    started: (Time, Time),
    restart: Option<Restart>,
    /// Those of the node's latest pods, the newest last.
    namespaces: Vec<Box<str>>,
    pub containers: Probes,
    pub under_pods: Probes,
}

impl Shippers {
    pub fn new() -> Self {
        Self {
            pods: BTreeMap::new(),
            last_seen: None,
            last_name: UNKNOWN.into(),
            started: Default::default(),
            restart: None,
            namespaces: vec![],
            containers: Probes::new(Place::Containers),
            under_pods: Probes::new(Place::Pods),
        }
    }

    /// A tenant can forge an image or a label, but not a mount from the host.
    pub fn on_pod(&mut self, pod: &Pod, log_root: &str, now: Time) {
        if !self.namespaces.contains(&pod.id.namespace) {
            self.namespaces
                .drain(..self.namespaces.len().saturating_sub(MAX_ALIASES - 1));
            self.namespaces.push(pod.id.namespace.clone());
        }
        let is_log_folder = |path: &str| {
            let root = path
                .strip_suffix("/pods")
                .or(path.strip_suffix("/containers"))
                .unwrap_or(path);
            root == log_root && !root.is_empty() || root == "/var/log"
        };
        let may_ship = !pod.exempt && !NOT_SHIPPERS.iter().any(|name| pod.id.name.contains(name));
        match pod
            .host_access
            .as_deref()
            .filter(|access| may_ship && access.paths.iter().any(|path| is_log_folder(path)))
        {
            Some(access) => {
                let is_fluent_bit = access.image.contains("fluent-bit");
                let owner = pod
                    .owner_name
                    .as_deref()
                    .and_then(|owner| owner.rsplit('/').next());
                let name = owner
                    .filter(|name| labels::is_dns_name(name))
                    .unwrap_or(&pod.id.name);
                let name = format!("{}/{name}", pod.id.namespace).into();
                self.pods.insert(
                    pod.id.uid.clone(),
                    ShipperPod {
                        name,
                        started: access.started,
                        is_fluent_bit,
                    },
                );
            }
            None => self.on_pod_gone(&pod.id.uid, now),
        }
    }

    pub fn on_pod_gone(&mut self, uid: &Uid, now: Time) {
        if let Some(pod) = self.pods.remove(uid) {
            (self.last_seen, self.last_name) = (Some(now), pod.name);
        }
    }

    /// A shipper that is no pod shows itself by opening a probe.
    pub fn is_present(&self, now: Time) -> bool {
        self.has_pod(now) || self.opens_probes()
    }

    /// Returns each shipper's name, and whether it runs. One whose pod has gone is listed for as long as it is awaited.
    pub fn list(&self, now: Time) -> Vec<(&str, bool)> {
        if !self.pods.is_empty() {
            self.pods
                .values()
                .map(|pod| (&*pod.name, pod.started.is_some()))
                .take(MAX_NAMED)
                .collect()
        } else if self.has_pod(now) {
            vec![(&self.last_name, false)]
        } else {
            self.opens_probes()
                .then_some((UNKNOWN, true))
                .into_iter()
                .collect()
        }
    }

    pub fn opens_probes(&self) -> bool {
        self.places().any(Probes::is_used)
    }

    pub fn has_pod(&self, now: Time) -> bool {
        !self.pods.is_empty()
            || self
                .last_seen
                .is_some_and(|time| now < time + REMEMBERED_FOR)
    }

    fn places(&self) -> impl Iterator<Item = &Probes> {
        [&self.containers, &self.under_pods].into_iter()
    }

    /// Until a probe shows where the shipper looks, a log is offered in both places.
    pub fn looks_in(&self, place: Place) -> bool {
        let probes = if place == Place::Containers {
            &self.containers
        } else {
            &self.under_pods
        };
        probes.is_used() || !self.opens_probes()
    }

    /// Adds the work on probes to the job.
    pub fn plan(&mut self, needs_scan: bool, needs_ping: bool, now: Time, job: &mut LogJob) {
        self.containers
            .plan(needs_scan, needs_ping, now, &mut job.actions);
        let scanned_since = now - SLOWEST_SCAN;
        let has_scanned =
            self.pods.values().any(|pod| pod.started.is_some()) && self.started.1 <= scanned_since;
        let scanned_since = if has_scanned && !self.under_pods.is_used() {
            scanned_since
        } else {
            Time::default()
        };
        self.containers
            .plan_aliases(&self.namespaces, scanned_since, &mut job.actions);
        // The kubelet fights this probe, so it is there only while a shipper's pod is.
        if self.has_pod(now) {
            self.under_pods
                .plan(needs_scan, needs_ping, now, &mut job.actions);
        }
        job.files.extend(self.places().flat_map(Probes::queries));
    }

    pub fn observe(
        &mut self,
        seen: &Observation,
        since: Time,
        now: Time,
        actions: &mut Vec<DiskAction>,
    ) {
        self.containers.observe(seen, since, now, actions);
        self.under_pods.observe(seen, since, now, actions);
        if self.pods.len() < 2
            && self
                .places()
                .any(|probes| probes.was_used_within(STARTUP, now))
        {
            self.containers.forget_after(REMOVED_AFTER, now);
            self.under_pods.forget_after(REMOVED_AFTER, now);
        }
        self.last_seen = if self.pods.is_empty() {
            self.last_seen
        } else {
            Some(now)
        };
        if let Some(start) = self
            .pods
            .values()
            .filter_map(|pod| pod.started)
            .max()
            .filter(|start| *start > self.started.0)
        {
            self.started = (start, now - seen.node_time.since(start));
        }
        self.restart = self.newer_restart(now).or(self.restart);
    }

    fn newer_restart(&self, now: Time) -> Option<Restart> {
        let (started, known) = (
            self.started.1,
            self.restart
                .map_or(Time::default(), |restart| restart.scanned_by),
        );
        let is_unexplained = started > known;
        let used = || self.places().filter(|probes| probes.is_used());
        for (probes, scan) in used().filter_map(|probes| Some((probes, probes.first_scan?))) {
            let is_after_start = is_unexplained && scan.before >= started;
            let saw_the_start = is_after_start && scan.watched_since < started;
            let (started, scanned_by, may_skip) = match scan.read_the_probe {
                _ if scan.before <= known => continue,
                // Its pause may have been an outage of its backend.
                None if !is_after_start => continue,
                None if saw_the_start => (started, scan.before, true),
                None => (started, scan.before.min(started + STARTUP), true),
                Some(false) => (scan.after, scan.before, true),
                // With a checkpoint that podhold can't see, Fluent Bit reads a little of a file that it skips.
                Some(true) => {
                    let has_restarted = saw_the_start || probes.left_at > Some(known);
                    (
                        scan.after,
                        scan.before,
                        has_restarted && self.pods.values().any(|pod| pod.is_fluent_bit),
                    )
                }
            };
            return Some(Restart {
                started,
                scanned_by,
                may_skip,
            });
        }
        // It is at work, and its start went unseen.
        let is_back = used().any(|probes| match probes.is_held() {
            true => started + STARTUP <= now,
            false => probes.awake_at() > Some(started + STARTUP),
        });
        (is_unexplained && is_back).then_some(Restart {
            started,
            scanned_by: started + STARTUP,
            may_skip: true,
        })
    }

    pub fn signs(&self, now: Time) -> Signs {
        let used = || self.places().filter(|probes| probes.is_used());
        Signs {
            awake_at: used().filter_map(Probes::awake_at).min(),
            stalled_at: used()
                .map(|probes| probes.stalled_at)
                .max()
                .unwrap_or_default(),
            scanned_at: used().map(|probes| probes.scanned_at).min(),
            no_scan_since: used().filter_map(Probes::no_scan_since).min(),
            is_polled: self.under_pods.is_polled() && !self.containers.is_used(),
            last_scan: used()
                .next()
                .filter(|_| used().count() == 1)
                .and_then(|probes| probes.last_scan),
            are_two: used().count() == 2,
            left_at: used()
                .filter_map(|probes| probes.left_at)
                .max()
                .unwrap_or_default(),
            started: self.started.1,
            restart: self.restart,
            is_starting: now <= self.started.1 + 2 * STARTUP
                && self
                    .restart
                    .is_none_or(|restart| restart.scanned_by < self.started.1),
        }
    }
}
