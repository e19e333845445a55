//! The pods that mount the node's log folders. Any of them may be a shipper, and many are not.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::timing::CHANCE;
use crate::pod::{Pod, Time, Uid, labels};

/// No node has so many. It bounds what is stored.
const MAX_CANDIDATES: usize = 64;
/// These are known to mount the log folder and to ship nothing, so they need no chance.
const NOT_SHIPPERS: [&str; 2] = ["kube-proxy", "node-problem-detector"];

pub struct Candidate {
    /// Its namespace, and its owner's name or else its own. So the name outlasts a rollout.
    pub name: Box<str>,
    /// When its container started, by the node's clock. `None` while that is not running.
    pub started: Option<Time>,
    /// When its pod was created, unless its container has been restarted.
    pub first_run_due: Option<Time>,
    pub has_finished: bool,
    pub is_fluent_bit: bool,
    pub is_collector: bool,
    pub has_collector_storage: bool,
}

impl Candidate {
    /// Returns true if, as its chart comes, it begins at the end of the logs that it finds at its start.
    pub fn skips_by_default(&self) -> bool {
        self.is_fluent_bit || self.is_collector && !self.has_collector_storage
    }
}

/// What is remembered of candidates across the agent's restarts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Verdicts {
    /// The candidates that were there when a tailer was seen. The shipper is one of them.
    pub suspects: BTreeSet<Box<str>>,
    /// The candidates that have had their chance.
    pub tried: BTreeSet<Box<str>>,
}

#[derive(Default)]
pub struct Candidates {
    pods: BTreeMap<Uid, Candidate>,
    pub verdicts: Verdicts,
    /// The end of the chance that is under way.
    chance_until: Option<Time>,
}

impl Candidates {
    /// A tenant can forge an image or a label, but not a mount from the host.
    pub fn on_pod(&mut self, pod: &Pod, log_root: &str) {
        let is_log_folder = |path: &str| {
            let root = path
                .strip_suffix("/pods")
                .or(path.strip_suffix("/containers"))
                .unwrap_or(path);
            root == log_root && !root.is_empty() || root == "/var/log"
        };
        self.pods.remove(&pod.id.uid);
        let Some(access) = &pod.host_access else {
            return;
        };
        let may_ship = !pod.exempt && !NOT_SHIPPERS.iter().any(|name| pod.id.name.contains(name));
        if !may_ship
            || !access.paths.iter().any(|path| is_log_folder(path))
            || self.pods.len() >= MAX_CANDIDATES
        {
            return;
        }
        let owner = pod
            .owner_name
            .as_deref()
            .and_then(|owner| owner.rsplit('/').next());
        let name = owner
            .filter(|name| labels::is_dns_name(name))
            .unwrap_or(&pod.id.name);
        let candidate = Candidate {
            name: format!("{}/{name}", pod.id.namespace).into(),
            started: access.started,
            first_run_due: access.first_run_due,
            has_finished: pod.phase.is_terminal(),
            is_fluent_bit: access.image.contains("fluent-bit"),
            is_collector: access.image.contains("opentelemetry-collector"),
            has_collector_storage: access.has_collector_storage,
        };
        self.pods.insert(pod.id.uid.clone(), candidate);
    }

    pub fn on_pod_gone(&mut self, uid: &Uid) {
        self.pods.remove(uid);
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn count(&self) -> usize {
        self.pods.len()
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Candidate> {
        self.pods.values().filter(move |pod| *pod.name == *name)
    }

    /// Returns true if the shipper's pod is surely on the node.
    pub fn has_all_suspects(&self) -> bool {
        let suspects = &self.verdicts.suspects;
        !suspects.is_empty()
            && suspects
                .iter()
                .all(|name| self.named(name).next().is_some())
    }

    /// Returns true if the shipper may be down.
    pub fn has_stopped_suspect(&self) -> bool {
        let is_running = |name: &str| self.named(name).any(|pod| pod.started.is_some());
        !self.verdicts.suspects.iter().all(|name| is_running(name))
    }

    /// Returns the pods of which one is the shipper's. One that came later than the shipper is not among them.
    pub fn likely(&self) -> impl Iterator<Item = &Candidate> {
        let has_all = self.has_all_suspects();
        self.pods
            .values()
            .filter(move |pod| !has_all || self.verdicts.suspects.contains(&pod.name))
    }

    /// Call at each sign of a shipper.
    pub fn on_tailer(&mut self) {
        if !self.has_all_suspects() {
            self.verdicts.suspects = self.pods.values().map(|pod| pod.name.clone()).collect();
        }
    }

    /// Returns true if a finished log should wait, in case a candidate comes for it.
    pub fn has_untried(&self) -> bool {
        self.pods
            .values()
            .any(|pod| !self.verdicts.tried.contains(&pod.name))
    }

    /// Returns true if a candidate has yet to start, or to run for long enough to show that it is no shipper.
    pub fn has_new(&self, now: Time) -> bool {
        self.pods.values().any(|pod| match pod.started {
            Some(started) => now < started + CHANCE,
            None => !pod.has_finished,
        })
    }

    /// Call while a finished log waits for a candidate.
    pub fn begin_chance(&mut self, now: Time) {
        self.chance_until.get_or_insert(now + CHANCE);
    }

    /// Ends the chance if its time is up.
    pub fn end_chance(&mut self, now: Time) {
        if self.chance_until.take_if(|until| *until <= now).is_none() {
            return;
        }
        let tried = &mut self.verdicts.tried;
        if tried.len() >= MAX_CANDIDATES {
            tried.clear();
        }
        tried.extend(self.pods.values().map(|pod| pod.name.clone()));
    }

    /// Call once the shipper has been away for so long that the node has none.
    pub fn on_shipper_forgotten(&mut self) {
        self.verdicts.suspects.clear();
    }
}
