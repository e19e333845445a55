//! The state machine over the logs of all the node's selected pods. It gives the disk one job at a time.

mod observing;
mod planning;
mod restoring;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::account::LogReport;
use super::inputs::{LogInput, LogTerms, ShippingSettings};
use super::job::{DiskAction, LogJob};
use super::listing::History;
use super::names::PodName;
use super::pod_logs::PodLogs;
use super::poll::Needs;
use super::retention::Usage;
use super::shipper_status::ShipperPhase;
use super::shippers::Shippers;
use super::timing::{CHANCE, MIN_PAUSE, POLL_EVERY, POLL_WHILE_BUSY};
use crate::pod::{Consumer, Pod, PodRef, Time, Uid, Undrained};

/// Polling takes no more than about one part in so many of the time.
const PAUSE_PER_POLL: u32 = 10;

#[derive(Debug, PartialEq)]
pub enum LogOutput {
    /// Must be followed by exactly one [`LogInput::Observed`].
    Job(Box<LogJob>),
    Report(PodRef, LogReport),
    /// What is known of the pod's logs has changed, and these shippers are now done with them.
    Progress(Uid, Vec<Consumer>),
    /// Holds have begun or ceased to wait for the node's shippers, so each must be followed anew.
    ShippersChanged,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Until all pods are listed, neither the shippers nor the holds are known.
    Listing,
    Restoring,
    Running,
}

/// What was last concluded of the node's shippers. A change wakes the pods that rest.
#[derive(Clone, Copy, Default, PartialEq)]
struct Demand {
    is_awaited: bool,
    is_present: bool,
    takes_offers: bool,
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
    pods: BTreeMap<Uid, Box<PodLogs>>,
    shippers: Shippers,
    demand: Demand,
    /// By shipper: why its checkpoint can't be read, if it can't.
    checkpoint_errors: BTreeMap<Consumer, Option<Box<str>>>,
    checkpoints_read_at: Time,
    /// These two go into the next job.
    actions: Vec<DiskAction>,
    needs: Needs,
    outbox: VecDeque<LogOutput>,
    /// The pods in the job under way, if there is one.
    polled: Option<Vec<Uid>>,
    last_poll: Time,
    rested_at: Time,
    next_poll: Time,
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
            demand: Demand::default(),
            checkpoint_errors: BTreeMap::new(),
            checkpoints_read_at: Time::default(),
            actions: vec![],
            needs: Needs::default(),
            outbox: VecDeque::new(),
            polled: None,
            last_poll: Time::default(),
            rested_at: Time::default(),
            next_poll: Time::default(),
        }
    }

    pub fn set_log_root(&mut self, log_root: &str) {
        self.log_root = log_root.trim_end_matches('/').into();
    }

    pub fn configure(&mut self, settings: ShippingSettings) {
        self.checkpoint_errors
            .retain(|name, _| settings.checkpoint_of(name).is_some());
        self.settings = settings;
        self.wake_all(self.last_poll);
    }

    fn wake_all(&mut self, now: Time) {
        // The others are due anyway, and may await the result of an action.
        let resting = self.pods.values_mut().filter(|logs| logs.poll_at > now);
        for logs in resting {
            logs.poll_at = Time::default();
        }
    }

    /// Call after each list of all pods.
    pub fn on_listed(&mut self, now: Time) {
        if self.stage == Stage::Listing {
            self.stage = Stage::Restoring;
            self.started = now;
            self.next_poll = now;
        }
    }

    /// Call whenever anything has happened to a pod. It has `terms` if a rule selects it.
    pub fn on_pod(&mut self, pod: &Pod, terms: Option<LogTerms>, now: Time) {
        self.shippers.candidates.on_pod(pod, &self.log_root);
        match terms {
            Some(terms) => self.select(pod, terms, now),
            None => {
                if let Some(logs) = self.pods.get_mut(&pod.id.uid) {
                    logs.deselect();
                }
            }
        }
        if let Some(logs) = self.pods.get_mut(&pod.id.uid)
            && logs.update(pod, now)
        {
            self.next_poll = now;
        }
    }

    fn select(&mut self, pod: &Pod, mut terms: LogTerms, now: Time) {
        let uid = &pod.id.uid;
        terms.keep_logs &= !self.is_read_only;
        terms
            .wait_for
            .retain(|name| self.settings.shippers.contains_key(name));
        terms
            .missing
            .retain(|name| self.settings.shippers.contains_key(name));
        if self.stage == Stage::Running && !self.shippers.is_awaited(now) {
            let nobody: Vec<_> = terms
                .missing
                .extract_if(.., |name| self.settings.is_built_in(name))
                .collect();
            if pod.phase.is_terminal() && !nobody.is_empty() {
                self.outbox
                    .push_back(LogOutput::Progress(uid.clone(), nobody));
            }
        }
        let logs = self.pods.entry(uid.clone()).or_insert_with(|| {
            let history = if pod
                .containers
                .iter()
                .all(|container| container.id.is_none())
            {
                History::Followed
            } else if terms.has_finalizer {
                // An earlier agent selected it, or the admission policy did.
                History::Restored
            } else {
                History::Selected {
                    ack_timeout: terms.ack_timeout,
                }
            };
            let mut logs = PodLogs::new(PodName::of(&pod.id), history);
            logs.note.owner.clone_from(&pod.owner_name);
            logs.pod.selected_at = now;
            logs.into()
        });
        logs.select(terms);
        if logs.poll_at == Time::default() {
            self.next_poll = self.next_poll.min(now + POLL_WHILE_BUSY);
        }
    }

    pub fn on_pod_gone(&mut self, uid: &Uid, now: Time) {
        self.shippers.candidates.on_pod_gone(uid);
        if let Some(logs) = self.pods.get_mut(uid) {
            logs.on_gone(now);
            self.next_poll = self.next_poll.min(now + POLL_WHILE_BUSY);
        }
    }

    /// `find` looks up the pods that exist.
    pub fn handle<'a>(
        &mut self,
        input: LogInput,
        find: impl Fn(&Uid) -> Option<&'a Pod>,
        now: Time,
    ) {
        match input {
            LogInput::Records(shipper, seen) => {
                for (uid, container, progress) in seen {
                    let Some(logs) = self.pods.get_mut(&uid) else {
                        continue;
                    };
                    let is_known = logs
                        .pod
                        .containers
                        .iter()
                        .any(|known| known.name == container)
                        || logs.note.runs.iter().any(|run| run.container == container);
                    if !is_known {
                        continue;
                    }
                    logs.records.add(&shipper, container, progress);
                    if logs.pod.stopped_at.is_some() {
                        self.next_poll = now;
                    }
                }
            }
            LogInput::Observed(mut seen) => {
                let polled = self.polled.take().unwrap_or_default();
                match self.stage {
                    Stage::Running => self.observe(&polled, &seen, now),
                    Stage::Listing | Stage::Restoring => self.restore(&mut seen, find, now),
                }
                // On a busy node the pause grows only with a poll that is really slow.
                let pause = (seen.took * PAUSE_PER_POLL).min(POLL_EVERY.max(2 * seen.took));
                self.rested_at = now + pause.max(MIN_PAUSE);
                self.last_poll = now;
            }
        }
    }

    /// Call until it returns `None`, after each input and at [`Self::poll_timeout`].
    pub fn poll(&mut self, now: Time) -> Option<LogOutput> {
        if let Some(output) = self.outbox.pop_front() {
            return Some(output);
        }
        if self.poll_timeout()? > now {
            return None;
        }
        self.next_poll = Time::MAX;
        Some(LogOutput::Job(self.next_job(now).into()))
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        (self.stage != Stage::Listing && self.polled.is_none())
            .then_some(self.next_poll.max(self.rested_at))
    }

    pub fn undrained(&self, uid: &Uid) -> &[Undrained] {
        let hold = self.pods.get(uid).and_then(|logs| logs.hold.as_ref());
        hold.map_or(&[], |hold| &hold.undrained)
    }

    pub fn has_lost_logs(&self, uid: &Uid) -> bool {
        self.pods.get(uid).is_some_and(|logs| logs.note.has_lost)
    }

    /// Returns why the shipper's checkpoint can't be read, if it can't. `None` until it has been tried.
    pub fn checkpoint_error(&self, shipper: &str) -> Option<Option<&str>> {
        self.checkpoint_errors.get(shipper).map(Option::as_deref)
    }

    pub fn has_shipper(&self) -> bool {
        self.demand.is_present
    }

    /// Returns the name of each of the node's shippers, with the best evidence that podhold has found of its progress.
    pub fn shippers(&self, now: Time) -> Vec<[&str; 2]> {
        self.shippers.describe(now)
    }

    fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for logs in self.pods.values() {
            usage.add(logs.usage);
        }
        usage
    }

    pub fn kept_bytes(&self) -> u64 {
        self.usage().bytes
    }

    /// Returns true if the consumer is a log shipper.
    pub fn is_shipper(&self, consumer: &str) -> bool {
        self.settings.shippers.contains_key(consumer)
    }

    /// Returns the latest deadline of the holds that wait for a shipper.
    pub fn awaited_until(&self) -> Option<Time> {
        // Until the first poll, it is not known whether the node has one.
        if self.stage != Stage::Running {
            return None;
        }
        let holds = self.pods.values().filter_map(|logs| logs.hold.as_ref());
        holds
            .filter(|hold| !hold.awaited.is_empty())
            .filter_map(|hold| hold.deadline)
            .max()
    }

    /// Returns the end of the latest log whose pod was held for it, and that a shipper may still read.
    pub fn latest_unread_end(&self, now: Time) -> Option<Time> {
        if self.stage != Stage::Running {
            return None;
        }
        let may_read = self.shippers.may_read(now);
        let is_awaited =
            |logs: &PodLogs| logs.note.is_awaited && (may_read || logs.note.has_declared_shipper());
        let awaited = self.pods.values().filter(|logs| is_awaited(logs));
        awaited
            .flat_map(|logs| logs.ends_of_files_without_result())
            .max()
    }

    /// Returns true if a finished log waits for a shipper that has stopped, or is far behind.
    pub fn is_shipper_behind(&self, now: Time) -> bool {
        let patience = match self.shippers.status(now).phase {
            ShipperPhase::Running | ShipperPhase::Starting => CHANCE,
            ShipperPhase::Paused | ShipperPhase::Down => Duration::ZERO,
        };
        self.longest_wait(now) > patience
    }

    /// Returns how long the oldest finished log has waited for a shipper.
    pub fn longest_wait(&self, now: Time) -> Duration {
        let is_declared = |name: &Consumer| !self.settings.is_built_in(name);
        let is_awaited = |logs: &PodLogs| {
            self.demand.is_present
                || !logs.awaited().is_empty()
                || logs.note.shippers.iter().any(is_declared)
        };
        let awaited = self.pods.values().filter(|logs| is_awaited(logs));
        awaited
            .map(|logs| logs.longest_wait(now))
            .max()
            .unwrap_or_default()
    }
}
