//! Probes: files with no line in them, which podhold puts where shippers look, and then watches.
//!
//! A shipper that opens a new probe has scanned the folder. One that reads a byte which podhold adds is not paused.
//! One that opens a probe at its start and does not read it skips what was written while it was down.

use std::time::Duration;

use super::job::{ActionResult, Activity, DiskAction, FileQuery, Holders, Inode, Observation};
use super::names::{Place, probe_link, probe_link_in, probe_path};
use crate::pod::Time;

/// From the start of a shipper's container to its first scan, where no probe shows that.
pub const STARTUP: Duration = Duration::from_secs(5);
/// Shorter than the 5 s after which Fluent Bit drops a rotated file, read or not.
pub const STALLED_AFTER: Duration = Duration::from_secs(3);
/// So that a shipper that finds each probe at once does not get a flood of them.
const NEW_PROBE_AFTER: Duration = Duration::from_secs(2);
/// A shipper has had this long to read a probe that it has opened.
const FIRST_READ: Duration = Duration::from_secs(1);
/// Less than any shipper's limit on the length of a line.
const MAX_SIZE: u64 = 4000;
/// A shipper that opens a probe so often, with no long pause, opens every file again at each scan.
const REOPENINGS: u32 = 5;
const MAX_REOPENING_PAUSE: Duration = Duration::from_secs(6);
pub const MAX_ALIASES: usize = 64;
/// After this long with no sign of a shipper, another may have taken its place.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Probe {
    number: u64,
    /// `None` until it has been made.
    inode: Option<Inode>,
    created: Time,
    size: u64,
    /// The looks just before and just after it was opened by a process that has held it since.
    opened: Option<(Time, Time)>,
    /// The scan that opened it listed the folder after this time.
    listed_after: Time,
    is_held: bool,
    was_read: bool,
    /// A checkpoint has shown it skipped, so it can't show a second skip.
    is_spent: bool,
    /// Its links under the names of other namespaces.
    aliases: Vec<String>,
}

/// The first scan of a shipper that had been away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FirstScan {
    /// The looks just before and just after it.
    pub after: Time,
    pub before: Time,
    /// `None` for a shipper that reads the start of every file just to know it again.
    pub read_the_probe: Option<bool>,
    /// A probe was there, and watched, from then on.
    pub watched_since: Time,
}

/// The probes in one place.
pub struct Probes {
    place: Place,
    /// Oldest first.
    probes: Vec<Probe>,
    next_number: u64,
    retry_at: Time,
    /// Since when there has been a probe.
    watched_since: Option<Time>,
    /// The two latest times after which the shipper was at work, the earlier one first.
    signs: [Time; 2],
    /// When podhold added a byte that has not been read, and to which probe.
    unanswered_ping: Option<(Time, u64)>,
    reopenings: u32,
    reopens: bool,
    /// The kubelet has just removed the probe that the shipper held.
    is_replacing: bool,
    last_seen: Option<Time>,
    /// The shipper has ignored a probe, as one does whose pattern names certain namespaces.
    needs_aliases: bool,
    pub stalled_at: Time,
    /// The shipper has scanned the folder after this time.
    pub scanned_at: Time,
    /// The looks just before and just after it last opened a new probe.
    pub last_scan: Option<(Time, Time)>,
    /// When it last let go of all probes.
    pub left_at: Option<Time>,
    pub first_scan: Option<FirstScan>,
}

impl Probes {
    pub fn new(place: Place) -> Self {
        Self {
            place,
            probes: vec![],
            next_number: 0,
            retry_at: Time::default(),
            watched_since: None,
            signs: Default::default(),
            unanswered_ping: None,
            reopenings: 0,
            reopens: false,
            is_replacing: false,
            last_seen: None,
            needs_aliases: false,
            stalled_at: Time::default(),
            scanned_at: Time::default(),
            last_scan: None,
            left_at: None,
            first_scan: None,
        }
    }

    /// Takes over an earlier agent's probe, which the shipper may have open.
    pub fn adopt(
        &mut self,
        number: u64,
        inode: Option<Inode>,
        is_held: bool,
        mut aliases: Vec<String>,
        now: Time,
    ) {
        aliases.retain(|link| *link != probe_link(self.place, number));
        self.needs_aliases |= !aliases.is_empty();
        let probe = Probe {
            number,
            inode,
            created: now,
            is_held,
            aliases,
            ..Probe::default()
        };
        self.probes.insert(
            self.probes.partition_point(|other| other.number < number),
            probe,
        );
        self.watched_since.get_or_insert(now);
        self.next_number = self.next_number.max(number.saturating_add(1));
        self.last_seen = self.last_seen.or(is_held.then_some(now));
    }

    /// Returns true if a shipper looks here, or did a short while ago.
    pub fn is_used(&self) -> bool {
        self.last_seen.is_some()
    }

    /// Returns true if the shipper opens every file again at each scan, and so holds no probe.
    pub fn is_polled(&self) -> bool {
        self.reopens
    }

    /// Call if an earlier agent knew that. Such a shipper shows nothing while its backend is down.
    pub fn expect_polling(&mut self, now: Time) {
        (self.reopens, self.last_seen) = (true, Some(now));
    }

    pub fn is_held(&self) -> bool {
        self.probes.iter().any(|probe| probe.is_held)
    }

    /// The shipper has gone through all its files after this time. `None` if it does not show such things.
    pub fn awake_at(&self) -> Option<Time> {
        (self.reopens || self.is_held() || self.is_replacing || self.unanswered_ping.is_some())
            .then_some(self.signs[0])
    }

    /// A shipper that is running has made no scan since this time.
    pub fn no_scan_since(&self) -> Option<Time> {
        let newest = self
            .probes
            .last()
            .filter(|probe| !probe.is_held && probe.opened.is_none())?;
        (self.is_held() && !self.reopens).then_some(newest.created)
    }

    pub fn queries(&self) -> impl Iterator<Item = FileQuery> {
        let inodes = self.probes.iter().filter_map(|probe| probe.inode);
        inodes.map(|inode| FileQuery {
            inode,
            needs_tail: false,
        })
    }

    /// `offset_of` looks a probe up in a checkpoint. Returns `None` if that lists no probe that is still of use, and
    /// otherwise whether it shows one as skipped. With no newline in a probe, no shipper that reads it gets past its start.
    pub fn has_been_skipped(&self, offset_of: impl Fn(Inode) -> Option<u64>) -> Option<bool> {
        self.probes
            .iter()
            .filter(|probe| !probe.is_spent)
            .filter_map(|probe| Some(offset_of(probe.inode?)? > 0))
            .max()
    }

    pub fn mark_skipped(&mut self, offset_of: impl Fn(Inode) -> Option<u64>) {
        self.probes
            .iter_mut()
            .for_each(|probe| probe.is_spent |= probe.inode.and_then(&offset_of) > Some(0));
    }

    /// `since` is the time of the look before.
    pub fn observe(
        &mut self,
        seen: &Observation,
        since: Time,
        now: Time,
        actions: &mut Vec<DiskAction>,
    ) {
        let was_held = self.is_held();
        // A scan can take long, and the shipper answers no probe during it.
        let not_scanning_at = if was_held {
            self.signs[1]
        } else {
            since - STARTUP
        };
        for mut probe in std::mem::take(&mut self.probes) {
            if let Some(ActionResult::Made(inode)) =
                seen.results.get(&probe_path(self.place, probe.number))
            {
                (probe.inode, probe.created) = (Some(*inode), now);
            }
            let has_failed = !matches!(
                seen.results.get(&probe_link(self.place, probe.number)),
                None | Some(ActionResult::Made(_))
            );
            match probe
                .inode
                .and_then(|inode| seen.files.get(&inode))
                .filter(|_| !has_failed)
            {
                // The kubelet removes the link under pods/ every minute.
                Some(facts) if facts.links > u64::from(self.place == Place::Pods) => {
                    probe.size = facts.size;
                    if probe.opened.is_none() {
                        probe.listed_after = not_scanning_at.max(probe.created).min(since);
                    }
                    let is_open = facts
                        .holders
                        .is_some_and(|holders| holders != Holders::Nobody);
                    self.observe_one(
                        &mut probe,
                        facts.activity.unwrap_or_default(),
                        is_open,
                        was_held,
                        (since, now),
                    );
                    self.probes.push(probe);
                }
                facts => {
                    self.on_read(
                        facts.and_then(|facts| facts.activity).unwrap_or_default(),
                        probe.number,
                    );
                    // The shipper had no chance to answer.
                    self.unanswered_ping
                        .take_if(|(time, pinged)| *pinged == probe.number && *time >= since);
                    self.watched_since = self.watched_since.filter(|_| facts.is_some());
                    self.retry_at = if facts.is_some() {
                        now
                    } else {
                        now + NEW_PROBE_AFTER
                    };
                    self.remove(&probe, actions);
                }
            }
        }
        let has_left = self.left_at == Some(since);
        if has_left {
            (self.stalled_at, self.unanswered_ping) = (now, None);
        }
        let is_recent = self.was_used_within(STALLED_AFTER + FIRST_READ, now);
        self.is_replacing =
            (was_held || self.is_replacing) && !self.is_held() && !has_left && is_recent;
        let waiting_since = if self.reopens {
            Some(self.signs[1])
        } else {
            self.unanswered_ping.map(|(time, _)| time)
        };
        if waiting_since.is_some_and(|time| time + STALLED_AFTER <= now) {
            self.stalled_at = now;
        }
        self.forget_after(FORGET_AFTER, now);
        let newest_held = self
            .probes
            .iter()
            .rposition(|probe| probe.is_held || probe.is_spent)
            .unwrap_or(0);
        for old in self.probes.drain(..newest_held).collect::<Vec<_>>() {
            self.remove(&old, actions);
        }
    }

    /// Returns true if a shipper has been here in this time.
    pub fn was_used_within(&self, time: Duration, now: Time) -> bool {
        self.last_seen.is_some_and(|seen| now < seen + time)
    }

    pub fn forget_after(&mut self, silence: Duration, now: Time) {
        if self
            .last_seen
            .take_if(|time| *time + silence <= now)
            .is_some()
        {
            (self.reopens, self.unanswered_ping) = (false, None);
        }
    }

    fn observe_one(
        &mut self,
        probe: &mut Probe,
        activity: Activity,
        is_open: bool,
        was_held: bool,
        (since, now): (Time, Time),
    ) {
        // A shipper can restart between two looks.
        let is_reopened_unread =
            activity.closes > 0 && activity.opens > 0 && activity.reads == 0 && !self.reopens;
        if !is_open || is_reopened_unread && probe.is_held {
            self.left_at = if probe.is_held {
                Some(since)
            } else {
                self.left_at
            };
            (probe.is_held, probe.opened, probe.was_read) = (false, None, false);
        }
        if activity.opens > 0 && activity.closes > 0 {
            self.on_reopened(activity.opens, was_held, since, now);
        }
        if !is_open {
            return;
        }
        probe.was_read |= activity.reads > 0;
        let (after, before) = *probe.opened.get_or_insert((since, now));
        // One that holds it only for a moment is no shipper.
        if !probe.is_held && before + FIRST_READ <= now {
            probe.is_held = true;
            self.last_scan = Some((after, before));
            self.scanned_at = self.scanned_at.max(probe.listed_after);
            if !was_held && !self.reopens {
                let read_the_probe = Some(probe.was_read || probe.size == 0);
                self.first_scan = Some(FirstScan {
                    after,
                    before,
                    read_the_probe,
                    watched_since: self.watched_since.unwrap_or(now),
                });
            }
        }
        if probe.is_held {
            self.last_seen = Some(now);
            self.on_read(activity, probe.number);
        }
    }

    fn on_read(&mut self, activity: Activity, number: u64) {
        if let Some((time, _)) = self
            .unanswered_ping
            .take_if(|(_, pinged)| *pinged == number && activity.reads > 0)
        {
            self.signs = [self.signs[1], time];
        }
    }

    fn on_reopened(&mut self, opens: u32, was_held: bool, since: Time, now: Time) {
        let pause = now.since(self.signs[1]).saturating_sub(now.since(since));
        let earlier = if pause > MAX_REOPENING_PAUSE {
            0
        } else {
            self.reopenings
        };
        // One look alone is never enough.
        self.reopenings = earlier.saturating_add(opens.min(REOPENINGS - 1));
        if was_held {
            return;
        }
        let last_sign = self.signs[1];
        self.signs = [last_sign, now];
        if since > last_sign + Duration::from_millis(600) {
            self.first_scan = Some(FirstScan {
                after: since,
                before: now,
                read_the_probe: None,
                watched_since: self.watched_since.unwrap_or(now),
            });
        }
        self.reopens |= self.reopenings >= REOPENINGS;
        if self.reopens {
            // The pass that made the sign before this one has ended, and it began after the look before that.
            (self.scanned_at, self.last_seen) = (last_sign - now.since(since), Some(now));
        }
    }

    /// Adds what should be done before the next look.
    pub fn plan(
        &mut self,
        needs_scan: bool,
        needs_ping: bool,
        now: Time,
        actions: &mut Vec<DiskAction>,
    ) {
        let needs_new = self.probes.last().is_none_or(|newest| {
            let is_used_up = needs_scan && !self.reopens || newest.size >= MAX_SIZE;
            newest.is_spent
                || newest.is_held && is_used_up && newest.created + NEW_PROBE_AFTER <= now
        });
        if needs_new && self.retry_at <= now {
            let number = self.next_number;
            self.adopt(number, None, false, vec![], now);
            let (path, link) = (
                probe_path(self.place, number),
                probe_link(self.place, number),
            );
            // The OpenTelemetry Collector would send a last line with no newline.
            actions.push(DiskAction::Create {
                path: path.clone(),
                size: usize::from(self.place == Place::Containers),
            });
            actions.push(match self.place {
                Place::Containers => DiskAction::Symlink {
                    path: link,
                    target: path,
                },
                Place::Pods => DiskAction::HardLink {
                    from: path,
                    path: link,
                },
            });
        }
        let held = self
            .probes
            .iter()
            .rfind(|probe| probe.is_held && probe.size < 2 * MAX_SIZE);
        let is_due = |probe: &&Probe| {
            self.unanswered_ping
                .map_or(needs_ping, |(_, pinged)| pinged != probe.number)
        };
        if let Some(probe) = held.filter(is_due).filter(|_| !self.reopens) {
            actions.extend(probe.inode.map(|inode| DiskAction::Append {
                inode,
                path: probe_path(self.place, probe.number),
            }));
            // A shipper that left an earlier probe unread has been stalled since then.
            self.unanswered_ping = Some((
                self.unanswered_ping.map_or(now, |(time, _)| time),
                probe.number,
            ));
        }
    }

    /// Links the newest probe under each of these namespaces too, if the shipper has ignored one that was there by
    /// `scanned_since`.
    pub fn plan_aliases(
        &mut self,
        namespaces: &[Box<str>],
        scanned_since: Time,
        actions: &mut Vec<DiskAction>,
    ) {
        let is_held = self.is_held();
        let Some(probe) = self.probes.last_mut() else {
            return;
        };
        self.needs_aliases |= !is_held && probe.created <= scanned_since;
        for namespace in namespaces.iter().filter(|_| self.needs_aliases) {
            let path = probe_link_in(namespace, probe.number);
            if probe.aliases.len() < MAX_ALIASES && !probe.aliases.contains(&path) {
                probe.aliases.push(path.clone());
                actions.push(DiskAction::Symlink {
                    path,
                    target: probe_path(self.place, probe.number),
                });
            }
        }
    }

    fn remove(&self, probe: &Probe, actions: &mut Vec<DiskAction>) {
        if let Some(inode) = probe.inode {
            let links = probe
                .aliases
                .iter()
                .cloned()
                .chain([probe_link(self.place, probe.number)]);
            actions.extend(links.map(|path| DiskAction::Withdraw { inode, path }));
            actions.push(DiskAction::Remove(probe_path(self.place, probe.number)));
            actions.push(DiskAction::Close(inode));
        }
    }
}
