//! The state machine over the logs of all the node's held pods. It looks at them all at once, one job at a time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use strum::VariantArray;

use super::account::{LogEvent, LogReport, LossReason, UNKNOWN};
use super::checkpoint::{Checkpoint, CheckpointRead};
use super::context::{CheckpointView, Effects, Look};
use super::file::{FileState, LogFile};
use super::inputs::{LogInput, LogTerms, ShipperKind, ShippingSettings};
use super::job::{DiskAction, Holders, Leftovers, LogJob, Observation};
use super::names::{NODE_STATE, POD_STATE, PROBE_FOLDER, PROBE_POD, Place, PodName};
use super::restore::{self, NodeState};
use super::retention::{Budget, Usage, evict_one};
use super::{pod_logs::PodLogs, run::Run, shippers::Shippers, skip::Skip};
use crate::pod::{Consumer, LOG_SHIPPERS, Pod, PodRef, Time, Uid, Undrained, earliest};

/// The kubelet removes a deleted pod's logs about a second after it stops, and tailers let go soon after.
const WHILE_BUSY: Duration = Duration::from_millis(250);
const WHILE_FOLLOWING: Duration = Duration::from_secs(1);
const WHILE_IDLE: Duration = Duration::from_secs(5);
/// A finished file that was written, opened or closed this recently is worth the faster looks.
const BUSY_FOR: Duration = Duration::from_secs(4);
/// Looking takes no more than about this share of the time.
const REST_PER_LOOK: u32 = 10;
const MIN_REST: Duration = Duration::from_millis(20);
const SAVE_NODE_EVERY: Duration = Duration::from_secs(60);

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
        self.checkpoint_errors.retain(|name, _| settings.checkpoint_of(name).is_some());
        self.skips.retain(|name, _| settings.shippers.contains_key(name));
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
        if self.pods.get_mut(&pod.id.uid).is_some_and(|logs| logs.update(pod, now)) {
            self.next_look = now;
        }
    }

    pub fn on_pod_gone(&mut self, uid: &Uid, now: Time) {
        self.shippers.on_pod_gone(uid, now);
        self.pods.get_mut(uid).map(|logs| *logs.stored.gone_at.get_or_insert(now));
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
        terms.wait_for.retain(|name| self.settings.shippers.contains_key(name));
        terms.missing.retain(|name| self.settings.shippers.contains_key(name));
        let is_built_in = |name: &Consumer| *self.settings.kind_of(name) == ShipperKind::BuiltIn;
        if self.stage == Stage::Running && !self.has_shipper {
            let nobody: Vec<_> = terms.missing.extract_if(.., |name| is_built_in(name)).collect();
            if pod.phase.is_terminal() && !nobody.is_empty() {
                self.outbox.push_back(LogOutput::Progress(uid.clone(), nobody));
            }
        }
        if !self.pods.contains_key(uid) {
            let may_have_shipper = self.has_shipper || self.stage != Stage::Running && terms.is_ending;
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
        let Some(logs) = self.pods.get_mut(uid) else { return };
        logs.stored.shippers = if terms.wait_for.is_empty() { vec![LOG_SHIPPERS.into()] } else { terms.wait_for };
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
                    let Some(logs) = self.pods.get_mut(&uid) else { continue };
                    let is_known = logs.live.containers.iter().any(|known| known.name == container)
                        || logs.stored.runs.iter().any(|run| run.container == container);
                    if is_known {
                        logs.live.records.add(&shipper, container, progress);
                        self.next_look = if logs.live.stopped_at.is_some() { now } else { self.next_look };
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
                (self.is_looking, self.last_look, self.rested_at) = (false, now, now + rest.max(MIN_REST));
            }
        }
    }

    fn restore<'a>(
        &mut self,
        leftovers: &Leftovers,
        seen: &Observation,
        find: impl Fn(&Uid) -> Option<(&'a Pod, Option<LogTerms>)>,
        now: Time,
    ) {
        self.saved_node = leftovers.texts.get(NODE_STATE).and_then(|text| serde_json::from_str(text).ok());
        self.shippers.last_seen = self.shippers.last_seen.max(self.saved_node.and_then(|node| node.shipper_seen_at));
        if self.saved_node.is_some_and(|node| node.is_polled) {
            self.shippers.under_pods.expect_polling(now);
        }
        for (path, inode) in &leftovers.files {
            let probe = path.strip_prefix(PROBE_FOLDER).and_then(|name| name.strip_prefix('/')?.split_once('.'));
            let Some((place, Ok(number))) = probe.map(|(place, number)| (place, number.parse())) else { continue };
            let is_held = seen.files.get(inode).is_some_and(|facts| facts.holders == Some(Holders::Readers));
            let probes = if place == Place::Pods.into_str() {
                &mut self.shippers.under_pods
            } else {
                &mut self.shippers.containers
            };
            probes.adopt(number, Some(*inode), is_held, now);
        }
        (self.stage, self.has_shipper, self.next_look) = (Stage::Running, self.shippers.is_present(now), now);
        self.pods.retain(|_, logs| self.has_shipper || logs.stored.shippers.iter().any(|name| **name != *LOG_SHIPPERS));
        if self.saved_node.is_none() {
            self.is_inheriting = true;
            self.pods.values_mut().for_each(|logs| logs.stored.is_inherited = true);
        }
        for mut logs in restore::stored_pods(leftovers) {
            match find(&logs.name.uid) {
                Some((pod, _)) => _ = logs.update(pod, now),
                None => _ = logs.stored.gone_at.get_or_insert(now),
            }
            self.pods.insert(logs.name.uid.clone(), logs);
        }
        // Files that are kept for a held pod are taken over even if the node shows no shipper.
        let had_shipper = std::mem::replace(&mut self.has_shipper, true);
        for uid in leftovers.files.keys().filter_map(|path| path.split('/').nth(1)) {
            if let Some((pod, Some(terms))) = find(&uid.into()) {
                self.follow(pod, terms, now);
            }
        }
        self.has_shipper = had_shipper;
        let (signs, process_started) = (self.shippers.signs(now), self.started);
        let look = Look { seen, settings: &self.settings, signs, places: &[], checkpoints: &[], process_started, now };
        for (uid, bytes) in restore::orphans(&self.pods, leftovers, seen) {
            let (mut out, name) = (Effects::default(), PodName { name: (*uid).into(), uid, namespace: UNKNOWN.into() });
            Run::new(UNKNOWN, 0).report_loss(Some(bytes), LossReason::CannotKeep, &mut out);
            take_effects(&mut PodLogs::new(name, now), out, &mut self.actions, &mut self.outbox);
        }
        self.actions.extend(restore::adopt_files(&mut self.pods, leftovers, &look));
        self.outbox.push_back(LogOutput::ShippersChanged);
    }

    fn observe(&mut self, seen: &Observation, now: Time) {
        self.shippers.observe(seen, self.last_look, now, &mut self.actions);
        self.check_for_shipper(now);
        let checkpoints = self.read_checkpoints(&seen.checkpoints, now);
        let places: Vec<_> = Place::VARIANTS.iter().copied().filter(|place| self.shippers.looks_in(*place)).collect();
        let (signs, process_started) = (self.shippers.signs(now), self.started);
        let look = Look {
            seen,
            settings: &self.settings,
            signs,
            places: &places,
            checkpoints: &checkpoints,
            process_started,
            now,
        };
        let mut progress = vec![];
        for logs in self.pods.values_mut().filter(|logs| logs.live.is_in_job) {
            let (mut out, undrained) = (Effects::default(), logs.live.undrained.clone());
            logs.live.is_in_job = false;
            if !std::mem::replace(&mut logs.live.was_observed, true) {
                out.events.push(LogEvent::Followed);
                restore::drop_vanished(logs, &look, &mut out);
            }
            if seen.results.contains_key(&logs.name.own_path(POD_STATE)) {
                logs.on_save_failed();
            }
            let finished = logs.observe(&look, &mut out);
            if !finished.is_empty() || undrained != logs.live.undrained {
                progress.push(LogOutput::Progress(logs.name.uid.clone(), finished));
            }
            take_effects(logs, out, &mut self.actions, &mut self.outbox);
        }
        self.enforce_budget(seen);
        self.outbox.extend(progress);
        for (_, logs) in self.pods.extract_if(.., |_, logs| logs.is_over()) {
            let mut out = Effects::default();
            logs.discard(&mut out);
            self.actions.extend(out.actions);
        }
        self.schedule(now);
    }

    fn read_checkpoints<'a>(&mut self, reads: &'a [CheckpointRead], now: Time) -> Vec<CheckpointView<'a>> {
        let signs = self.shippers.signs(now);
        self.skips.values_mut().for_each(|skip| skip.observe(&signs, self.last_look, now));
        let readable = || reads.iter().filter_map(|read| Some((&read.consumer, read.result.as_ref().ok()?)));
        let offset_in =
            |checkpoint: &'a Checkpoint| move |inode| checkpoint.offset_of(inode, |path| path.contains(PROBE_POD));
        let view = |(shipper, checkpoint)| {
            let has_skipped = self.shippers.containers.has_been_skipped(offset_in(checkpoint));
            if has_skipped == Some(true) {
                self.skips.insert(Consumer::clone(shipper), Skip::new(&signs, now));
            }
            CheckpointView {
                shipper,
                checkpoint,
                shows_skips: has_skipped.is_some(),
                skip: self.skips.get(shipper).copied(),
            }
        };
        let views = readable().map(view).collect();
        readable().for_each(|(_, checkpoint)| self.shippers.containers.mark_skipped(offset_in(checkpoint)));
        for CheckpointRead { consumer, result } in
            reads.iter().filter(|read| self.settings.checkpoint_of(&read.consumer).is_some())
        {
            let error = result.as_ref().err().cloned();
            if self.checkpoint_errors.insert(consumer.clone(), error.clone()) != Some(error) {
                let waiting = self.pods.values().filter(|logs| logs.live.awaited.contains(consumer));
                self.outbox.extend(waiting.map(|logs| LogOutput::Progress(logs.name.uid.clone(), vec![])));
            }
        }
        views
    }

    fn enforce_budget(&mut self, seen: &Observation) {
        let budget = Budget::new(self.settings.max_kept_bytes, self.usage(), seen.space);
        while let Some((reason, measure)) = budget.exceeded_by(self.usage())
            && let Some(largest) = self.pods.values_mut().max_by_key(|logs| measure(Usage::of(logs.files())))
        {
            let mut out = Effects::default();
            evict_one(largest, reason, &mut out);
            take_effects(largest, out, &mut self.actions, &mut self.outbox);
        }
    }

    fn files(&self) -> impl Iterator<Item = &LogFile> {
        self.pods.values().filter(|logs| !logs.is_idle()).flat_map(PodLogs::files)
    }

    fn usage(&self) -> Usage {
        Usage::of(self.pods.values().flat_map(PodLogs::files))
    }

    fn schedule(&mut self, now: Time) {
        let active = || self.pods.values().filter(|logs| !logs.is_idle());
        let is_stopping =
            |logs: &PodLogs| logs.live.is_deleted && logs.live.stopped_at.is_none() && logs.stored.gone_at.is_none();
        let is_busy = |file: &LogFile| {
            file.sealed_at.is_some() && file.state == FileState::Waiting && now < file.tailing.active_at() + BUSY_FOR
        };
        let interval = match active().next() {
            // A file that was found just now has yet to be linked, or to be seen as finished.
            _ if !self.actions.is_empty() || active().any(|logs| logs.has_just_stopped(now)) => MIN_REST,
            _ if active().any(is_stopping) || self.files().any(is_busy) => WHILE_BUSY,
            Some(_) => WHILE_FOLLOWING,
            None => WHILE_IDLE,
        };
        let wake = active().filter_map(|logs| logs.live.wake).fold(now + interval, Time::min);
        self.next_look = self.next_look.min(wake);
    }

    /// Call until it returns `None`, after each input and at [`Self::poll_timeout`].
    pub fn poll(&mut self, now: Time) -> Option<LogOutput> {
        if let Some(output) = self.outbox.pop_front() {
            return Some(output);
        }
        self.poll_timeout().filter(|due| *due <= now)?;
        (self.is_looking, self.is_inheriting, self.next_look) = (true, false, Time::MAX);
        let mut job =
            if self.stage == Stage::Restoring { LogJob { restore: true, ..LogJob::default() } } else { self.job(now) };
        if self.is_read_only {
            job.actions.retain(|action| matches!(action, DiskAction::Close(_) | DiskAction::Open(_)));
        }
        Some(LogOutput::Job(job.into()))
    }

    fn job(&mut self, now: Time) -> LogJob {
        let mut job = LogJob::default();
        // The state goes first, so that it names each offer before that exists.
        job.actions.extend(self.pods.values_mut().filter_map(|logs| logs.save(now)));
        job.actions.append(&mut self.actions);
        let (seen_at, is_polled) = (self.shippers.last_seen, self.shippers.under_pods.is_polled());
        let is_stale = |saved: NodeState| {
            saved.is_polled != is_polled || seen_at > saved.shipper_seen_at.map(|time| time + SAVE_NODE_EVERY)
        };
        if self.saved_node.is_none_or(is_stale) {
            let node = self.saved_node.insert(NodeState { shipper_seen_at: seen_at, is_polled });
            job.actions.push(DiskAction::Save {
                path: NODE_STATE.into(),
                text: serde_json::to_string(node).expect("plain data"),
            });
        }

        let unread = || self.files().filter(|file| file.state == FileState::Waiting && file.read_at().is_none());
        let needs_scan = unread().any(|file| file.is_in_reach() && (file.tailing.needs_scan() || file.sealed_at.is_some() && !file.is_open()))
            // So that the scan which finds a new log does not go unseen.
            || self.pods.values().any(|logs| logs.expects_a_log(now));
        let needs_ping = unread().any(|file| file.covered < file.size || file.sealed_at.is_some())
            || self.skips.values().any(|skip| skip.is_under_way(now));
        if !self.is_read_only {
            self.shippers.plan(needs_scan, needs_ping, now, &mut job);
        }
        let mut shippers = BTreeMap::new();
        for logs in self.pods.values_mut().filter(|logs| !logs.is_idle() || logs.is_over()) {
            logs.add_to(&mut job);
            for name in logs.stored.shippers.iter().filter(|name| *self.settings.kind_of(name) != ShipperKind::Records)
            {
                if !shippers.contains_key(name) {
                    shippers.insert(name.clone(), self.settings.checkpoint_of(name).cloned());
                }
            }
        }
        job.checkpoints = shippers.into_iter().collect();
        job
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        (self.stage != Stage::Listing && !self.is_looking).then_some(self.next_look.max(self.rested_at))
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

    pub fn kept_bytes(&self) -> u64 {
        self.usage().bytes
    }

    /// Returns how long the oldest finished log has waited for a shipper.
    pub fn longest_wait(&self, now: Time) -> Duration {
        let unread =
            self.files().filter(|file| file.state == FileState::Waiting && file.read_at().is_none() && file.size > 0);
        unread.map(|file| file.sealed_at).fold(None, earliest).map_or(Duration::ZERO, |time| now.since(time))
    }
}

fn name_of(pod: &PodRef) -> PodName {
    PodName { uid: pod.uid.clone(), namespace: pod.namespace.clone(), name: pod.name.clone() }
}

fn report(logs: &PodLogs, event: LogEvent) -> LogOutput {
    let PodName { uid, namespace, name } = logs.name.clone();
    let pod = PodRef { uid, namespace, name, resource_version: 0, static_uid: None };
    LogOutput::Report(pod, LogReport { owner: logs.stored.owner.clone(), event })
}

fn take_effects(logs: &mut PodLogs, out: Effects, actions: &mut Vec<DiskAction>, outbox: &mut VecDeque<LogOutput>) {
    logs.stored.has_lost |= out.events.iter().any(|event| matches!(event, LogEvent::Lost(_)));
    actions.extend(out.actions);
    outbox.extend(out.events.into_iter().map(|event| report(logs, event)));
}
