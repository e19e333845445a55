//! Probes: files with no line in them, which podhold puts where shippers look, and then watches.
//!
//! A shipper that opens a new probe has scanned the folder. One that reads a byte which podhold
//! adds, called a ping, is not paused. One that opens a probe at its start and does not read it
//! has skipped what was written while it was down.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::job::{
    ActionResult, Activity, DiskAction, FileFacts, FileId, FileQuery, Holders, LeftoverProbe,
    LogJob, Observation,
};
use super::names::{Place, probe_path};
use super::shipper_status::{Scan, ShipperPhase, Start, StartPosition};
use super::timing::{
    PAUSED_AFTER, POLL_EVERY, POLL_WHILE_BUSY, RETRY_AFTER, SLOWEST_SCAN, TAILER_AFTER,
};
use crate::pod::Time;

/// A new probe has at most this many bytes.
const NEW_SIZE: u64 = 1;
/// A probe is replaced at this size. Twice as much is still less than any shipper's longest line.
const MAX_SIZE: u64 = 4000;
/// Whoever opens and closes a probe in so many polls, with no long pause, does so at each scan.
const MIN_PASSES: u8 = 3;

/// How a shipper treats the files that it has found.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Style {
    KeepsOpen,
    /// It opens and closes each of them at each scan, and so keeps no probe open.
    Reopens,
}

/// How the shipper in one place stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    /// Leads to `Starting` or `Passing`.
    Unseen,
    /// It has opened a probe after having had none. Leads to `Tailing` once it answers a ping,
    /// which it does only after its first scan.
    Starting(Start),
    /// It keeps a probe open. Leads to `Away`.
    Tailing,
    /// It has let go of its probes. Leads to `Starting`.
    Away {
        since: Time,
        /// When a first scan began whose shipper stopped before podhold had dealt with it.
        /// What that skipped is dealt with at the next start.
        cut_short_at: Option<Time>,
    },
    /// Its style is to reopen files.
    Passing,
}

#[derive(Clone, Copy, PartialEq)]
enum ProbeState {
    Fresh,
    /// Whoever has it open only for a moment is no shipper.
    JustOpened {
        scan: Scan,
        was_read: bool,
    },
    Open,
}

struct Probe {
    number: u64,
    /// `None` until it has been made.
    id: Option<FileId>,
    created: Time,
    size: u64,
    state: ProbeState,
    /// A shipper has skipped it, so a checkpoint can't show a second skip by it.
    is_spent: bool,
}

#[derive(Clone, Copy)]
struct Ping {
    probe: FileId,
    /// `None` until the job that sends it has ended.
    sent: Option<Time>,
}

/// What is known of a shipper that reopens files.
#[derive(Default)]
pub struct Passes {
    count: u8,
    /// The polls just before and just after its latest pass.
    latest: Scan,
    /// The polls at the two ends of its latest break.
    pub silence: Scan,
}

/// Tells when a scan is over: once no log has been opened for longer than one `step` of it.
#[derive(Clone, Copy)]
pub struct ScanPace {
    pub opened_a_log_at: Time,
    pub step: Duration,
}

/// The probes in one place.
pub struct Probes {
    place: Place,
    /// Oldest first.
    probes: Vec<Probe>,
    ping: Option<Ping>,
    create_after: Time,
    awake_at: Time,
    pub presence: Presence,
    pub passes: Passes,
    pub scan: Scan,
    /// When the shipper opened a probe that the agent before this one never saw open.
    pub unseen_scan_at: Option<Time>,
    /// The file system on which the shipper's reads of a probe set its access time.
    pub device_with_access_times: Option<u64>,
    /// The latest sign of a shipper here.
    pub seen_at: Time,
    /// The latest poll at which the shipper had let go of its probes, or owed an answer.
    pub stopped_at: Time,
}

impl Probes {
    pub fn new(place: Place) -> Self {
        Self {
            place,
            probes: vec![],
            ping: None,
            create_after: Time::default(),
            awake_at: Time::default(),
            presence: Presence::Unseen,
            passes: Passes::default(),
            scan: Scan::default(),
            unseen_scan_at: None,
            device_with_access_times: None,
            seen_at: Time::default(),
            stopped_at: Time::default(),
        }
    }

    /// Takes over from an earlier agent, which last knew of a shipper in this style at `seen_at`.
    pub fn restore(&mut self, style: Option<Style>, seen_at: Time, seen: &Observation, now: Time) {
        let leftovers = seen
            .leftovers
            .iter()
            .flat_map(|leftovers| &leftovers.probes);
        for &LeftoverProbe { number, id, .. } in leftovers.filter(|probe| probe.place == self.place)
        {
            let mut probe = Probe::new(number, now);
            probe.id = Some(id);
            if let Some(facts) = seen.files.get(&id).filter(|facts| is_open(facts)) {
                probe.state = ProbeState::Open;
                if facts.was_surely_accessed() && style != Some(Style::Reopens) {
                    self.device_with_access_times = Some(id.device);
                }
                // It has had no ping, so its access time is still that of the first read.
                if facts.size <= NEW_SIZE && facts.was_surely_accessed() {
                    self.unseen_scan_at = Some(now - seen.node_time.since(facts.accessed));
                }
            }
            self.probes.push(probe);
        }
        self.probes.sort_unstable_by_key(|probe| probe.number);
        self.seen_at = seen_at;
        self.presence = match style {
            Some(Style::Reopens) => Presence::Passing,
            _ if self.newest_open().is_some() => Presence::Tailing,
            Some(Style::KeepsOpen) => Presence::Away {
                since: seen_at,
                cut_short_at: None,
            },
            None => Presence::Unseen,
        };
        self.passes.latest.seen_at = now;
    }

    pub fn style(&self) -> Option<Style> {
        match self.presence {
            Presence::Unseen => None,
            Presence::Passing => Some(Style::Reopens),
            Presence::Starting(_) | Presence::Tailing | Presence::Away { .. } => {
                Some(Style::KeepsOpen)
            }
        }
    }

    pub fn phase(&self, now: Time) -> ShipperPhase {
        let silent_since = match self.presence {
            Presence::Unseen if self.probes.iter().any(Probe::is_just_opened) => {
                return ShipperPhase::Starting;
            }
            Presence::Unseen => None,
            Presence::Starting(_) => return ShipperPhase::Starting,
            Presence::Away { .. } => return ShipperPhase::Down,
            Presence::Tailing => self.ping.and_then(|ping| ping.sent),
            Presence::Passing => Some(self.passes.latest.seen_at),
        };
        match silent_since {
            Some(since) if since + PAUSED_AFTER <= now => ShipperPhase::Paused,
            _ => ShipperPhase::Running,
        }
    }

    /// Returns true if the kubelet has removed the shipper's probe, as it does under `pods/` each
    /// minute, and the shipper has not yet found the next.
    pub fn is_between_probes(&self) -> bool {
        self.presence == Presence::Tailing && self.newest_open().is_none()
    }

    pub fn awake_at(&self) -> Option<Time> {
        (!self.is_between_probes()).then_some(self.awake_at)
    }

    pub fn unscanned_since(&self) -> Option<Time> {
        let newest = self.probes.last()?;
        let is_waiting = newest.id.is_some() && newest.state == ProbeState::Fresh;
        (is_waiting && self.style() == Some(Style::KeepsOpen)).then_some(newest.created)
    }

    /// Returns true if what a shipper skipped at a start that was cut short has yet to be dealt with.
    pub fn has_cut_start(&self) -> bool {
        matches!(
            self.presence,
            Presence::Away {
                cut_short_at: Some(_),
                ..
            }
        )
    }

    pub fn is_any_open(&self) -> bool {
        self.probes
            .iter()
            .any(|probe| probe.state != ProbeState::Fresh)
    }

    fn newest_open(&self) -> Option<&Probe> {
        self.probes
            .iter()
            .rfind(|probe| probe.state == ProbeState::Open)
    }

    pub fn observe(
        &mut self,
        seen: &Observation,
        this_poll: Scan,
        pace: ScanPace,
        actions: &mut Vec<DiskAction>,
    ) {
        let now = this_poll.seen_at;
        for mut probe in std::mem::take(&mut self.probes) {
            if let Some(ActionResult::Made(id)) =
                seen.results.get(&probe_path(self.place, probe.number))
            {
                probe.id = Some(*id);
                probe.created = now;
            }
            let facts = probe.id.and_then(|id| seen.files.get(&id));
            let Some(facts) = facts.filter(|facts| facts.links > 0) else {
                if facts.is_none() {
                    self.create_after = now + RETRY_AFTER;
                }
                // The shipper has had no chance to answer, unless it was paused already.
                if self.phase(now) == ShipperPhase::Running {
                    self.ping.take_if(|ping| Some(ping.probe) == probe.id);
                }
                self.remove(&probe, actions);
                continue;
            };
            let activity = facts.activity.unwrap_or_default();
            self.observe_probe(&mut probe, facts, this_poll, pace);
            if activity.opens > 0 && activity.closes > 0 {
                self.observe_pass(this_poll);
            }
            if self.observe_ping(&probe, activity, now) {
                // Anyone may have set it once, but only the shipper does so at each ping.
                let is_recent = seen.node_time < facts.accessed + PAUSED_AFTER;
                self.device_with_access_times = match probe.id {
                    Some(id) if is_recent && facts.was_surely_accessed() => Some(id.device),
                    _ => None,
                };
            }
            self.probes.push(probe);
        }
        self.remove_older_probes(actions);
        if self
            .ping
            .and_then(|ping| ping.sent)
            .is_some_and(|sent| sent + PAUSED_AFTER <= now)
        {
            self.stopped_at = now;
        }
    }

    /// Returns the shipper's start, once its first scan is over.
    pub fn take_finished_start(&mut self) -> Option<Start> {
        match self.presence {
            Presence::Starting(start) if self.awake_at >= start.before => {
                self.presence = Presence::Tailing;
                Some(start)
            }
            _ => None,
        }
    }

    fn observe_probe(
        &mut self,
        probe: &mut Probe,
        facts: &FileFacts,
        this_poll: Scan,
        pace: ScanPace,
    ) {
        let activity = facts.activity.unwrap_or_default();
        let now = this_poll.seen_at;
        probe.size = facts.size;
        let has_let_go = match probe.state {
            // A shipper can restart between two polls.
            ProbeState::Open => !is_open(facts) || activity.closes > 0 && activity.ends_with_open,
            ProbeState::Fresh | ProbeState::JustOpened { .. } => {
                !is_open(facts) || activity.closes > 0
            }
        };
        if has_let_go {
            match probe.state {
                ProbeState::Open => self.on_shipper_gone(this_poll),
                ProbeState::JustOpened { scan, .. } => self.on_cut_start(scan.after),
                ProbeState::Fresh => {}
            }
            probe.state = ProbeState::Fresh;
        }
        if !is_open(facts) {
            return;
        }
        let is_read = activity.reads > 0;
        match probe.state {
            ProbeState::Fresh => {
                probe.state = ProbeState::JustOpened {
                    scan: this_poll,
                    was_read: is_read,
                };
                if self.presence == Presence::Tailing {
                    self.scan = this_poll;
                }
            }
            ProbeState::JustOpened { scan, was_read } => {
                let was_read = was_read || is_read;
                // A shipper may open all that its scan finds before it reads any of it.
                let scan_end = pace
                    .opened_a_log_at
                    .clamp(scan.seen_at, scan.seen_at + SLOWEST_SCAN)
                    + pace.step;
                let (position, known_at) = match (probe.size, was_read) {
                    (0, _) => (StartPosition::UnknownUnlessRead, scan.seen_at + POLL_EVERY),
                    (_, true) => (StartPosition::Beginning, scan.seen_at + POLL_EVERY),
                    (_, false) => (StartPosition::End, scan_end),
                };
                if now < known_at {
                    probe.state = ProbeState::JustOpened { scan, was_read };
                    return;
                }
                probe.state = ProbeState::Open;
                probe.is_spent |=
                    position == StartPosition::End && self.presence != Presence::Tailing;
                self.on_shipper_back(scan, position);
                self.seen_at = now;
            }
            ProbeState::Open => self.seen_at = now,
        }
    }

    /// Call if the shipper, which is away, may have made a first scan at this time.
    pub fn on_cut_start(&mut self, began: Time) {
        if let Presence::Away { cut_short_at, .. } = &mut self.presence {
            cut_short_at.get_or_insert(began);
        }
    }

    fn on_shipper_gone(&mut self, this_poll: Scan) {
        self.stopped_at = this_poll.seen_at;
        self.ping = None;
        self.presence = match self.presence {
            Presence::Starting(start) if start.left_at > Time::default() => Presence::Away {
                since: start.left_at,
                cut_short_at: Some(start.after),
            },
            Presence::Starting(start) => Presence::Away {
                since: this_poll.after,
                cut_short_at: Some(start.after),
            },
            Presence::Tailing => Presence::Away {
                since: this_poll.after,
                cut_short_at: None,
            },
            other => other,
        };
    }

    fn on_shipper_back(&mut self, scan: Scan, position: StartPosition) {
        let (left_at, cut_short_at) = match self.presence {
            Presence::Unseen | Presence::Passing => (Time::default(), None),
            Presence::Away {
                since,
                cut_short_at,
            } => (since, cut_short_at),
            Presence::Starting(_) | Presence::Tailing => return,
        };
        self.scan = scan;
        self.presence = Presence::Starting(Start {
            left_at,
            after: cut_short_at.unwrap_or(scan.after),
            before: scan.seen_at,
            position,
            was_watched: true,
            awaited_since: None,
        });
    }

    fn observe_pass(&mut self, this_poll: Scan) {
        let passes = &mut self.passes;
        if matches!(self.presence, Presence::Starting(_) | Presence::Tailing)
            || passes.latest == this_poll
        {
            return;
        }
        let previous = std::mem::replace(&mut passes.latest, this_poll);
        let pause = this_poll.after.since(previous.seen_at);
        if pause >= 2 * POLL_WHILE_BUSY {
            passes.silence = Scan {
                after: previous.seen_at,
                seen_at: this_poll.seen_at,
            };
        }
        passes.count = if pause > 2 * PAUSED_AFTER {
            1
        } else {
            passes.count.saturating_add(1)
        };
        if passes.count >= MIN_PASSES {
            self.presence = Presence::Passing;
        }
        if self.presence == Presence::Passing {
            // A new pass means that the one before it has ended.
            self.awake_at = previous.after;
            self.scan = Scan {
                after: previous.after,
                seen_at: this_poll.seen_at,
            };
            self.seen_at = this_poll.seen_at;
        }
    }

    /// Returns true if the shipper has answered a ping.
    fn observe_ping(&mut self, probe: &Probe, activity: Activity, now: Time) -> bool {
        let Some(ping) = self
            .ping
            .as_mut()
            .filter(|ping| Some(ping.probe) == probe.id)
        else {
            return false;
        };
        let Some(sent) = ping.sent else {
            ping.sent = Some(now);
            return false;
        };
        if activity.reads == 0 || activity.opens > 0 {
            return false;
        }
        self.awake_at = sent;
        // The job that showed the answer has sent the next ping.
        ping.sent = Some(now);
        true
    }

    /// `offset_of` looks a probe up in a checkpoint. Returns true if that lists one which is open.
    ///
    /// With no newline in a probe, a shipper that reads it never gets past its start. So a greater
    /// offset shows a skip, even one that no agent saw.
    pub fn read_checkpoint(
        &mut self,
        offset_of: impl Fn(FileId) -> Option<u64>,
        unseen: Start,
    ) -> bool {
        let offset_of = |probe: &Probe| offset_of(probe.id?);
        if let Some(newest) = self.probes.last_mut()
            && offset_of(newest) > Some(0)
        {
            let is_news = !std::mem::replace(&mut newest.is_spent, true);
            match &mut self.presence {
                Presence::Starting(start) => start.position = StartPosition::End,
                Presence::Tailing if is_news => self.presence = Presence::Starting(unseen),
                _ => {}
            }
        }
        let is_up_to_date =
            |probe: &Probe| offset_of(probe).is_some_and(|offset| offset > 0 || !probe.is_spent);
        self.probes
            .iter()
            .any(|probe| probe.state != ProbeState::Fresh && is_up_to_date(probe))
    }

    /// Adds the work on probes to the job. `needs_scan`: some log waits to learn of the next scan.
    pub fn plan(&mut self, needs_scan: bool, may_create: bool, now: Time, job: &mut LogJob) {
        let needs_new = self.probes.last().is_none_or(|newest| {
            let is_used_up = needs_scan || newest.is_spent || newest.size >= MAX_SIZE;
            is_used_up && newest.state == ProbeState::Open && self.presence == Presence::Tailing
        });
        if needs_new && may_create && self.create_after <= now {
            // A shipper that finds each probe at once must not get a flood of them.
            self.create_after = now + TAILER_AFTER;
            // Numbered by the time, so that no old checkpoint has an entry of that name.
            let number = now.timestamp().as_millisecond().unsigned_abs();
            self.probes.push(Probe::new(number, now));
            job.actions
                .push(DiskAction::CreateProbe(probe_path(self.place, number)));
        }
        for id in self.probes.iter().filter_map(|probe| probe.id) {
            job.files.push(FileQuery {
                id,
                needs_tail: false,
            });
        }
        let Some(open) = self.newest_open() else {
            return;
        };
        let Some(probe) = open.id else {
            return;
        };
        // Each job pings, even while the shipper is silent, so that the job which shows an answer sends the next ping.
        if open.size < 2 * MAX_SIZE {
            job.pings.push(probe);
            // A shipper that left an earlier probe unread has been paused since then.
            let sent = self.ping.and_then(|ping| ping.sent);
            self.ping = Some(Ping { probe, sent });
        }
    }

    fn remove_older_probes(&mut self, actions: &mut Vec<DiskAction>) {
        let newest_open = self
            .probes
            .iter()
            .rposition(|probe| probe.state == ProbeState::Open);
        let older: Vec<_> = self.probes.drain(..newest_open.unwrap_or(0)).collect();
        for probe in older {
            self.remove(&probe, actions);
        }
    }

    fn remove(&self, probe: &Probe, actions: &mut Vec<DiskAction>) {
        let Some(id) = probe.id else { return };

        actions.push(DiskAction::Withdraw {
            id,
            path: probe_path(self.place, probe.number),
        });
        actions.push(DiskAction::Close(id));
    }
}

impl Probe {
    fn is_just_opened(&self) -> bool {
        matches!(self.state, ProbeState::JustOpened { .. })
    }

    fn new(number: u64, now: Time) -> Self {
        Self {
            number,
            id: None,
            created: now,
            size: 0,
            state: ProbeState::Fresh,
            is_spent: false,
        }
    }
}

fn is_open(facts: &FileFacts) -> bool {
    facts.holders == Some(Holders::Readers)
}
