//! The state machine over the logs of all the node's held pods. It looks at them all at once, one job at a time.

mod observing;
mod planning;
mod restoring;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::account::{LogEvent, LogReport};
use super::file::{FileState, LogFile};
use super::inputs::{LogInput, LogTerms, ShipperKind, ShippingSettings};
use super::job::{DiskAction, LogJob};
use super::{context::Effects, names::PodName, restore::NodeState, retention::Usage};
use super::{pod_logs::PodLogs, shippers::Shippers, skip::Skip};
use crate::pod::{Consumer, LOG_SHIPPERS, Pod, PodRef, Time, Uid, Undrained, earliest};

/// The kubelet removes a deleted pod's logs about a second after it stops, and tailers let go soon after.
const WHILE_BUSY: Duration = Duration::from_millis(250);
const WHILE_FOLLOWING: Duration = Duration::from_secs(1);
/// Looking takes no more than about this share of the time.
const REST_PER_LOOK: u32 = 10;
const MIN_REST: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq)]
pub enum LogOutput {
    /// Must be followed by exactly one [`LogInput::Observed`].
    Job(Box<LogJob>),
    Report(PodRef, LogReport),
    /// What is known of the pod's logs has changed, and these shippers are now done with them.
    Progress(Uid, Vec<Consumer>),
    /// The node has got its first shipper or lost its last, so every hold must be followed anew.
    ShippersChanged,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Until all pods are listed, neither the shippers nor the holds are known.
    Listing,
    Restoring,
    Running,
}

pub struct Shipping {
    /// As pods mount it from the host.
    log_root: Box<str>,
    /// In a dry run nothing on the disk is changed.
    is_read_only: bool,
    settings: ShippingSettings,
    stage: Stage,
    /// When this process began to take records.
    started: Time,
    pods: BTreeMap<Uid, PodLogs>,
    shippers: Shippers,
    has_shipper: bool,
    /// Pods that are first followed before the next look were there before podhold, or before the shipper.
    is_inheriting: bool,
    /// By shipper: why its checkpoint can't be read, if it can't.
    checkpoint_errors: BTreeMap<Consumer, Option<Box<str>>>,
    /// The latest look for a held pod found a checkpoint that can be read.
    has_checkpoint: bool,
    /// The latest of each shipper.
    skips: BTreeMap<Consumer, Skip>,
    saved_node: Option<NodeState>,
    actions: Vec<DiskAction>,
    outbox: VecDeque<LogOutput>,
    is_looking: bool,
    last_look: Time,
    rested_at: Time,
    next_look: Time,
}

impl Shipping {
    pub fn new(is_read_only: bool) -> Self {
        Self {
            log_root: Box::default(),
            is_read_only,
            settings: ShippingSettings::default(),
            stage: Stage::Listing,
            started: Time::default(),
            pods: BTreeMap::new(),
            shippers: Shippers::new(),
            has_shipper: false,
            is_inheriting: false,
            checkpoint_errors: BTreeMap::new(),
            has_checkpoint: false,
            skips: BTreeMap::new(),
            saved_node: None,
            actions: vec![],
            outbox: VecDeque::new(),
            is_looking: false,
            last_look: Time::default(),
            rested_at: Time::default(),
            next_look: Time::default(),
        }
    }

    pub fn set_log_root(&mut self, log_root: &str) {
        self.log_root = log_root.trim_end_matches('/').into();
    }

    pub fn configure(&mut self, settings: ShippingSettings) {
        self.checkpoint_errors
            .retain(|name, _| settings.checkpoint_of(name).is_some());
        self.skips
            .retain(|name, _| settings.shippers.contains_key(name));
        self.settings = settings;
    }

    /// Call after each list of all pods.
    pub fn on_listed(&mut self, now: Time) {
        if self.stage == Stage::Listing {
            (self.stage, self.started, self.next_look) = (Stage::Restoring, now, now);
        }
    }

    /// Call whenever anything has happened to a pod, held or not.
    pub fn on_pod(&mut self, pod: &Pod, now: Time) {
        self.shippers.on_pod(pod, &self.log_root, now);
        self.check_for_shipper(now);
        if self
            .pods
            .get_mut(&pod.id.uid)
            .is_some_and(|logs| logs.update(pod, now))
        {
            self.next_look = now;
        }
    }

    pub fn on_pod_gone(&mut self, uid: &Uid, now: Time) {
        self.shippers.on_pod_gone(uid, now);
        self.pods
            .get_mut(uid)
            .map(|logs| *logs.stored.gone_at.get_or_insert(now));
        self.on_released(uid, now);
    }

    /// Call for a pod that is not held. Its logs stay until they are read.
    pub fn on_released(&mut self, uid: &Uid, now: Time) {
        if let Some(logs) = self.pods.get_mut(uid).filter(|logs| logs.live.is_held) {
            (logs.live.is_held, logs.live.awaited) = (false, vec![]);
            self.next_look = self.next_look.min(now + WHILE_BUSY);
        }
    }

    /// Call whenever anything has happened to a held pod.
    pub fn follow(&mut self, pod: &Pod, mut terms: LogTerms, now: Time) {
        let uid = &pod.id.uid;
        terms
            .wait_for
            .retain(|name| self.settings.shippers.contains_key(name));
        terms
            .missing
            .retain(|name| self.settings.shippers.contains_key(name));
        let is_built_in = |name: &Consumer| *self.settings.kind_of(name) == ShipperKind::BuiltIn;
        if self.stage == Stage::Running && !self.has_shipper {
            let nobody: Vec<_> = terms
                .missing
                .extract_if(.., |name| is_built_in(name))
                .collect();
            if pod.phase.is_terminal() && !nobody.is_empty() {
                self.outbox
                    .push_back(LogOutput::Progress(uid.clone(), nobody));
            }
        }
        if !self.pods.contains_key(uid) {
            let may_have_shipper =
                self.has_shipper || self.stage != Stage::Running && terms.is_ending;
            if !may_have_shipper && terms.wait_for.iter().all(is_built_in) {
                return;
            }
            let mut logs = PodLogs::new(name_of(&pod.id), now);
            logs.stored.is_inherited = self.is_inheriting;
            logs.stored.owner = pod.owner_name.clone();
            logs.update(pod, now);
            self.pods.insert(uid.clone(), logs);
            self.next_look = self.next_look.min(now + WHILE_BUSY);
        }
        let Some(logs) = self.pods.get_mut(uid) else {
            return;
        };
        logs.stored.shippers = if terms.wait_for.is_empty() {
            vec![LOG_SHIPPERS.into()]
        } else {
            terms.wait_for
        };
        logs.stored.keep_logs = terms.keep_logs && !self.is_read_only;
        (logs.live.is_held, logs.live.awaited) = (true, terms.missing);
    }

    fn check_for_shipper(&mut self, now: Time) {
        if self.shippers.is_present(now) != self.has_shipper && self.stage == Stage::Running {
            (self.has_shipper, self.is_inheriting, self.next_look) = (!self.has_shipper, true, now);
            self.outbox.push_back(LogOutput::ShippersChanged);
        }
    }

    /// `find` looks up the pods that exist, each with its hold's terms if it is held.
    pub fn handle<'a>(
        &mut self,
        input: LogInput,
        find: impl Fn(&Uid) -> Option<(&'a Pod, Option<LogTerms>)>,
        now: Time,
    ) {
        match input {
            LogInput::Records(shipper, seen) => {
                for (uid, container, progress) in seen {
                    let Some(logs) = self.pods.get_mut(&uid) else {
                        continue;
                    };
                    let is_known = logs
                        .live
                        .containers
                        .iter()
                        .any(|known| known.name == container)
                        || logs
                            .stored
                            .runs
                            .iter()
                            .any(|run| run.container == container);
                    if is_known {
                        logs.live.records.add(&shipper, container, progress);
                        self.next_look = if logs.live.stopped_at.is_some() {
                            now
                        } else {
                            self.next_look
                        };
                    }
                }
            }
            LogInput::Observed(seen) => {
                match &seen.leftovers {
                    Some(leftovers) => self.restore(leftovers, &seen, find, now),
                    None => self.observe(&seen, now),
                }
                // On a busy node the rest grows only with a look that is really slow.
                let rest = (seen.took * REST_PER_LOOK).min(WHILE_FOLLOWING.max(2 * seen.took));
                (self.is_looking, self.last_look, self.rested_at) =
                    (false, now, now + rest.max(MIN_REST));
            }
        }
    }

    fn files(&self) -> impl Iterator<Item = &LogFile> {
        self.pods
            .values()
            .filter(|logs| !logs.is_idle())
            .flat_map(PodLogs::files)
    }

    fn usage(&self) -> Usage {
        Usage::of(self.pods.values().flat_map(PodLogs::files))
    }

    /// Call until it returns `None`, after each input and at [`Self::poll_timeout`].
    pub fn poll(&mut self, now: Time) -> Option<LogOutput> {
        if let Some(output) = self.outbox.pop_front() {
            return Some(output);
        }
        self.poll_timeout().filter(|due| *due <= now)?;
        (self.is_looking, self.is_inheriting, self.next_look) = (true, false, Time::MAX);
        let mut job = if self.stage == Stage::Restoring {
            LogJob {
                restore: true,
                ..LogJob::default()
            }
        } else {
            self.job(now)
        };
        if self.is_read_only {
            job.actions
                .retain(|action| matches!(action, DiskAction::Close(_) | DiskAction::Open(_)));
        }
        Some(LogOutput::Job(job.into()))
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        (self.stage != Stage::Listing && !self.is_looking)
            .then_some(self.next_look.max(self.rested_at))
    }

    pub fn undrained(&self, uid: &Uid) -> &[Undrained] {
        self.pods.get(uid).map_or(&[], |logs| &logs.live.undrained)
    }

    pub fn has_lost_logs(&self, uid: &Uid) -> bool {
        self.pods.get(uid).is_some_and(|logs| logs.stored.has_lost)
    }

    /// Returns why the shipper's checkpoint can't be read, if it can't. `None` until it has been tried.
    pub fn checkpoint_error(&self, shipper: &str) -> Option<Option<&str>> {
        self.checkpoint_errors.get(shipper).map(Option::as_deref)
    }

    pub fn has_shipper(&self) -> bool {
        self.has_shipper
    }

    /// Returns the name of each of the node's shippers, with the best evidence that podhold has found of its progress.
    pub fn shippers(&self, now: Time) -> impl Iterator<Item = [&str; 2]> {
        let evidence = if self.has_checkpoint {
            "checkpoint"
        } else if self.shippers.opens_probes() {
            "probes"
        } else {
            "none"
        };
        let listed = self.shippers.list(now).into_iter();
        listed.map(move |(name, is_running)| [name, if is_running { evidence } else { "stopped" }])
    }

    pub fn kept_bytes(&self) -> u64 {
        self.usage().bytes
    }

    /// Returns how long the oldest finished log has waited for a shipper.
    pub fn longest_wait(&self, now: Time) -> Duration {
        let unread = self.files().filter(|file| {
            file.state == FileState::Waiting && file.read_at().is_none() && file.size > 0
        });
        unread
            .map(|file| file.sealed_at)
            .fold(None, earliest)
            .map_or(Duration::ZERO, |time| now.since(time))
    }
}

fn name_of(pod: &PodRef) -> PodName {
    PodName {
        uid: pod.uid.clone(),
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
    }
}

fn report(logs: &PodLogs, event: LogEvent) -> LogOutput {
    let PodName {
        uid,
        namespace,
        name,
    } = logs.name.clone();
    let pod = PodRef {
        uid,
        namespace,
        name,
        resource_version: 0,
        static_uid: None,
    };
    LogOutput::Report(
        pod,
        LogReport {
            owner: logs.stored.owner.clone(),
            event,
        },
    )
}

fn take_effects(
    logs: &mut PodLogs,
    out: Effects,
    actions: &mut Vec<DiskAction>,
    outbox: &mut VecDeque<LogOutput>,
) {
    logs.stored.has_lost |= out
        .events
        .iter()
        .any(|event| matches!(event, LogEvent::Lost(_)));
    actions.extend(out.actions);
    outbox.extend(out.events.into_iter().map(|event| report(logs, event)));
}
