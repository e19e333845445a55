//! The node's shippers: whether there is one, whether it is at work, and when it has started anew.
//!
//! Probes tell the most. For a shipper that opens none, the logs and its pod's status stand in.

mod starts;

use serde::{Deserialize, Serialize};

use super::candidates::{Candidates, Verdicts};
use super::checkpoint::Checkpoint;
use super::job::{DiskAction, LogJob, Observation};
use super::names::{NODE_NOTE, PROBE_POD, Place};
use super::probes::{Presence, Probes, ScanPace, Style};
use super::shipper_status::{LogSigns, Scan, ShipperPhase, ShipperStatus, Start, StartPosition};
use super::timing::{
    POLL_WHILE_BUSY, POLL_WHILE_RESTING, REMEMBERED_FOR, RETRY_AFTER, SETTLE, SLOWEST_SCAN,
    TAILER_AFTER,
};
use crate::pod::Time;

const MAX_NAMED: usize = 8;
/// Stands for the name of a shipper that has no pod.
const NO_POD: &str = "(unknown)";

/// What is remembered across the agent's restarts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeNote {
    /// The latest sign of a shipper or of its pod.
    pub seen_at: Option<Time>,
    pub candidates: Verdicts,
    /// In `containers/` and under `pods/`.
    pub styles: [Option<Style>; 2],
    /// As the shipper's latest start showed it.
    pub position: StartPosition,
    /// The latest start of a shipper's container that has been dealt with, by the node's clock.
    pub known_start: Time,
    /// The first poll after the latest start of that container at which a probe was open.
    pub scanned_by: Time,
}

impl NodeNote {
    pub fn has_shipper(&self, now: Time) -> bool {
        // The note is saved only now and then.
        self.seen_at
            .is_some_and(|time| now < time + POLL_WHILE_RESTING + REMEMBERED_FOR)
    }

    /// Returns false if probes show that the shipper looks only in the other place.
    pub fn may_look_in(&self, place: Place) -> bool {
        self.styles[place as usize].is_some() || self.styles == [None, None]
    }
}

/// The start of a shipper's container, as its pod's status shows it.
#[derive(Clone, Copy, Default)]
struct PodStart {
    /// The node's clock keeps it exact.
    on_node: Time,
    at: Time,
}

/// What stands in for probes.
#[derive(Default)]
struct FromLogs {
    read_at: Time,
    found_at: Time,
    opened_at: Time,
    reopened_at: Time,
    checkpoint_moved_at: Time,
    /// The first open of a log after the pod's latest start.
    first_open_at: Option<Time>,
    /// Since when the shipper's pod has not been running.
    stopped_since: Option<Time>,
    /// The latest time at which it was, before its latest start.
    ran_until: Time,
}

pub struct Shippers {
    pub candidates: Candidates,
    places: [Probes; 2],
    from_logs: FromLogs,
    /// The latest sign of a shipper itself, and of it or its pod.
    tailer_seen_at: Time,
    seen_at: Option<Time>,
    /// With the kernel showing nothing, a candidate has to count as a shipper.
    is_blind: bool,
    /// Nobody watched the shipper between these two times.
    unwatched: std::ops::Range<Time>,
    pod_start: PodStart,
    known_start: Time,
    scanned_by: Time,
    restored_at: Time,
    start: Option<Start>,
    position: StartPosition,
    running_since: Time,
    has_checkpoint: bool,
    saved: NodeNote,
    /// When to try again, if saving it failed.
    save_again_at: Option<Time>,
}

impl Shippers {
    pub fn new() -> Self {
        Self {
            candidates: Candidates::default(),
            places: Place::BOTH.map(Probes::new),
            from_logs: FromLogs::default(),
            tailer_seen_at: Time::default(),
            seen_at: None,
            is_blind: false,
            unwatched: Default::default(),
            pod_start: PodStart::default(),
            known_start: Time::default(),
            scanned_by: Time::default(),
            restored_at: Time::default(),
            start: None,
            position: StartPosition::Unknown,
            running_since: Time::default(),
            has_checkpoint: false,
            saved: NodeNote::default(),
            save_again_at: None,
        }
    }

    pub fn restore(&mut self, note: NodeNote, seen: &Observation, now: Time) {
        let seen_at = note.seen_at.unwrap_or_default();
        for (probes, style) in self.places.iter_mut().zip(note.styles) {
            probes.restore(style, seen_at, seen, now);
        }
        self.candidates.verdicts = note.candidates.clone();
        self.seen_at = note.seen_at;
        if self.candidates.has_all_suspects()
            || self
                .used()
                .any(|probes| probes.presence == Presence::Tailing)
        {
            self.seen_at = Some(now);
        }
        self.position = note.position;
        self.known_start = note.known_start;
        self.scanned_by = note.scanned_by;
        self.restored_at = now;
        self.unwatched = seen_at..now;
        self.from_logs.ran_until = seen_at;
        self.is_blind = seen.is_blind;
        self.saved = note;
    }

    fn used(&self) -> impl Iterator<Item = &Probes> {
        self.places
            .iter()
            .filter(|probes| probes.presence != Presence::Unseen)
    }

    pub fn is_present(&self, now: Time) -> bool {
        let is_remembered = self.seen_at.is_some_and(|time| now < time + REMEMBERED_FOR);
        is_remembered || self.is_blind && !self.candidates.is_empty()
    }

    /// Returns true if holds wait for the built-in consumer.
    pub fn is_awaited(&self, now: Time) -> bool {
        self.is_present(now) || self.candidates.has_untried()
    }

    /// Returns true if the node has a shipper, or a pod that may yet turn out to be one.
    pub fn may_read(&self, now: Time) -> bool {
        self.is_present(now) || self.candidates.has_new(now)
    }

    /// Returns the time of the latest sign of a shipper itself.
    pub fn worked_at(&self) -> Time {
        self.tailer_seen_at
            .max(self.from_logs.read_at)
            .max(self.unwatched.end)
    }

    fn on_tailer(&mut self, now: Time) {
        self.tailer_seen_at = now;
        self.seen_at = Some(now);
        self.candidates.on_tailer();
    }

    /// Call while a shipper is at work. Another that stays silent has then been removed.
    fn forget_silent(&mut self, now: Time) {
        // In a rollout the next pod is there at once, even if it takes long to start.
        let lacks_a_pod = self.used().count() == 2 && self.candidates.count() == 1;
        for probes in &mut self.places {
            let has_let_go = matches!(probes.presence, Presence::Away { .. } | Presence::Passing);
            let patience = if lacks_a_pod && has_let_go {
                SETTLE
            } else {
                SLOWEST_SCAN
            };
            if probes.seen_at.max(self.unwatched.end) + patience <= now {
                probes.presence = Presence::Unseen;
            }
        }
    }

    /// The first step of a poll. `since` is the time of the poll before.
    pub fn observe(
        &mut self,
        seen: &Observation,
        since: Time,
        now: Time,
        actions: &mut Vec<DiskAction>,
    ) {
        self.is_blind = seen.is_blind;
        if seen.results.contains_key(NODE_NOTE) {
            self.save_again_at = Some(now + RETRY_AFTER);
        }
        self.observe_pods(seen.node_time, now);
        let this_poll = Scan {
            after: since,
            seen_at: now,
        };
        // A shipper that skips does nothing else in its first scan, and so is quick.
        let step = if self.position == StartPosition::End {
            POLL_WHILE_BUSY
        } else {
            TAILER_AFTER
        };
        let scan_pace = ScanPace {
            opened_a_log_at: self.from_logs.opened_at,
            step,
        };
        let may_hide_start = self.may_hide_start(now);
        for probes in &mut self.places {
            probes.observe(seen, this_poll, scan_pace, actions);
            if may_hide_start && probes.stopped_at == now {
                probes.on_cut_start(self.unwatched.start);
            }
        }
        if self.scanned_by < self.pod_start.at && self.places.iter().any(Probes::is_any_open) {
            self.scanned_by = now;
        }
        if seen.has_lost_events || self.places.iter().any(Probes::is_between_probes) {
            self.unwatched = since..now;
        }
        if self.places.iter().any(|probes| probes.seen_at == now) {
            self.on_tailer(now);
            self.forget_silent(now);
        }
    }

    /// The third step of a poll, after the checkpoints.
    pub fn conclude(&mut self, now: Time) {
        if let Some(start) = self.places.iter_mut().find_map(Probes::take_finished_start) {
            self.on_probed_start(start, now);
        } else if self.pod_start.on_node > self.known_start {
            self.explain_pod_start(now);
        }
        if self.phase(now) != ShipperPhase::Running
            || self.from_logs.stopped_since.is_some() && self.used().count() == 0
        {
            self.running_since = now;
        }
        self.candidates.end_chance(now);
        if self
            .seen_at
            .take_if(|time| *time + REMEMBERED_FOR <= now)
            .is_some()
        {
            self.forget();
        }
    }

    fn forget(&mut self) {
        self.candidates.on_shipper_forgotten();
        self.has_checkpoint = false;
        for probes in &mut self.places {
            probes.presence = Presence::Unseen;
        }
    }

    fn observe_pods(&mut self, node_time: Time, now: Time) {
        if self.candidates.has_all_suspects() {
            self.seen_at = Some(now);
        }
        if let Some(on_node) = self.candidates.likely().filter_map(|pod| pod.started).max()
            && on_node > self.pod_start.on_node
        {
            self.pod_start = PodStart {
                on_node,
                at: now - node_time.since(on_node),
            };
            self.from_logs
                .first_open_at
                .take_if(|time| *time < self.pod_start.at);
        }
        if self.candidates.has_stopped_suspect() {
            self.from_logs.stopped_since.get_or_insert(now);
            return;
        }
        self.from_logs.stopped_since = None;
        if self.pod_start.on_node <= self.known_start {
            self.from_logs.ran_until = now;
        }
    }

    /// The last step of a poll, after the logs.
    pub fn observe_logs(&mut self, signs: LogSigns, now: Time) {
        let logs = &mut self.from_logs;
        logs.found_at = logs.found_at.max(signs.found_at);
        if signs.read {
            logs.read_at = now;
        }
        if signs.opened {
            logs.opened_at = now;
        }
        if signs.reopened {
            logs.reopened_at = now;
        }
        // The pod's status shows a start a second or two after it.
        if signs.opened
            && logs
                .first_open_at
                .is_none_or(|time| self.pod_start.on_node <= self.known_start && time < now)
        {
            logs.first_open_at = Some(now);
        }
        if signs.checkpoint_moved {
            logs.checkpoint_moved_at = now;
        }
        if signs.has_tailer || signs.checkpoint_moved {
            self.on_tailer(now);
        }
        // A shipper that is paused keeps its logs open too.
        if signs.has_tailer && now < self.from_logs.read_at + SETTLE {
            self.forget_silent(now);
        }
    }

    /// The second step of a poll. Returns false if the checkpoint is left over from an earlier shipper.
    pub fn read_checkpoint(&mut self, checkpoint: &Checkpoint, now: Time) -> bool {
        let unseen = self.unseen_start(StartPosition::End, now);
        let offset_of = |id: super::job::FileId| {
            checkpoint.offset_of(id.inode, |path| path.contains(PROBE_POD))
        };
        let mut lists_probe = false;
        for probes in &mut self.places {
            lists_probe |= probes.read_checkpoint(offset_of, unseen);
        }
        if self.used().any(|probes| {
            matches!(probes.presence, Presence::Away { .. }) || probes.is_between_probes()
        }) {
            return true;
        }
        let has_moved =
            self.from_logs.checkpoint_moved_at >= self.pod_start.at.max(self.unwatched.end);
        self.has_checkpoint = lists_probe || has_moved;
        self.has_checkpoint || self.used().count() == 0
    }

    fn phase(&self, now: Time) -> ShipperPhase {
        let last_sign = self.tailer_seen_at.max(self.from_logs.read_at);
        let has_no_pod = self
            .from_logs
            .stopped_since
            .is_some_and(|since| since > last_sign);
        if has_no_pod
            && self
                .used()
                .all(|probes| probes.presence == Presence::Passing)
        {
            return ShipperPhase::Down;
        }
        self.places
            .iter()
            .map(|probes| probes.phase(now))
            .max()
            .unwrap_or_default()
    }

    pub fn status(&self, now: Time) -> ShipperStatus {
        let styles = self.places.each_ref().map(Probes::style);
        let phase = self.phase(now);
        let reopens = styles.contains(&Some(Style::Reopens));
        let places: &[Place] = match styles {
            // It would skip what it finds at its start. One that reopens files may be starting while it is silent.
            _ if phase > ShipperPhase::Paused || phase == ShipperPhase::Paused && reopens => &[],
            _ if self.candidates.likely().count() > 1 => &Place::BOTH,
            [Some(_), None] => &[Place::Containers],
            [None, Some(_)] => &[Place::Pods],
            _ => &Place::BOTH,
        };

        ShipperStatus {
            is_present: self.is_present(now),
            has_candidate: !self.candidates.is_empty(),
            phase,
            places,
            running_since: self.running_since,
            stopped_at: self
                .places
                .iter()
                .map(|probes| probes.stopped_at)
                .max()
                .unwrap_or_default(),
            awake_at: self.used().filter_map(Probes::awake_at).min(),
            scan: self.used().map(|probes| probes.scan).min(),
            unscanned_since: match styles {
                // One of them having a file says nothing of the other.
                [Some(_), Some(_)] => Some(Time::default()),
                _ => self.used().find_map(Probes::unscanned_since),
            },
            unseen_scan_at: self.used().find_map(|probes| probes.unseen_scan_at),
            read_a_log_at: self.from_logs.read_at,
            found_a_log_at: self.from_logs.found_at,
            reopens,
            has_checkpoint: self.has_checkpoint,
            start: self.start,
            may_be_skipping: phase == ShipperPhase::Starting
                || self.places.iter().any(Probes::has_cut_start)
                || self.may_hide_start(now)
                || self.may_yet_probe_start(now),
            device_with_access_times: self
                .used()
                .find_map(|probes| probes.device_with_access_times),
        }
    }

    /// Adds the work on probes to the job, and the saving of the node's note if that is due.
    pub fn plan(&mut self, needs_scan: bool, now: Time, job: &mut LogJob) {
        let [in_containers, under_pods] = &mut self.places;
        in_containers.plan(needs_scan, true, now, job);
        // The kubelet removes this probe each minute, so it is made only where it may be of use.
        let may_be_found = !self.candidates.is_empty() || under_pods.style().is_some();
        under_pods.plan(needs_scan, may_be_found, now, job);

        let is_recent = self.seen_at <= self.saved.seen_at.map(|time| time + POLL_WHILE_RESTING);
        let note = NodeNote {
            seen_at: if is_recent {
                self.saved.seen_at
            } else {
                self.seen_at
            },
            candidates: self.candidates.verdicts.clone(),
            styles: self.places.each_ref().map(Probes::style),
            position: self.position,
            known_start: self.known_start,
            scanned_by: self.scanned_by,
        };
        if note != self.saved || self.save_again_at.take_if(|time| *time <= now).is_some() {
            let text = serde_json::to_string(&note).expect("plain data serializes");
            job.actions.push(DiskAction::Save {
                path: NODE_NOTE.into(),
                text,
            });
            self.saved = note;
        }
    }

    /// Returns the names of the pods that may be the shipper's, each with the best evidence of its progress.
    pub fn describe(&self, now: Time) -> Vec<[&str; 2]> {
        let evidence = match self.used().count() {
            _ if self.has_checkpoint => "checkpoint",
            0 => "none",
            _ => "probes",
        };
        let mut shippers = vec![];
        if !self.is_present(now) {
            let has_had_chance = |name| self.candidates.verdicts.tried.contains(name);
            let untried = self
                .candidates
                .likely()
                .filter(|pod| !has_had_chance(&pod.name));
            shippers.extend(untried.map(|pod| {
                [
                    &*pod.name,
                    if pod.started.is_some() {
                        "candidate"
                    } else {
                        "stopped"
                    },
                ]
            }));
        } else if self.candidates.likely().count() > 0 {
            let likely = self.candidates.likely();
            shippers.extend(likely.map(|pod| {
                [
                    &*pod.name,
                    if pod.started.is_some() {
                        evidence
                    } else {
                        "stopped"
                    },
                ]
            }));
        } else if let Some(name) = self.candidates.verdicts.suspects.first() {
            shippers.push([name, "stopped"]);
        } else {
            shippers.push([NO_POD, evidence]);
        }
        shippers.truncate(MAX_NAMED);
        shippers
    }
}
