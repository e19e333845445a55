//! What the kernel shows of one file: that some process opened it, read it or holds it, but not who or how far.
//! Together with the probes' signs, that tells a shipper from `kubectl logs`, and one that is done from one that is paused.

use std::{collections::VecDeque, time::Duration};

use super::job::{FileFacts, Holders};
use super::probes::STALLED_AFTER;
use super::shippers::{SLOWEST_SCAN, Signs};
use crate::pod::Time;

/// With no read for this long, a tailer that is awake has reached the end.
const QUIET: Duration = Duration::from_secs(1);
/// `kubectl logs -f` lets go of a log sooner than this after the container's end.
const OUTLASTS_KUBECTL: Duration = Duration::from_secs(2);
/// A busy tailer opens all the files that a scan finds, and comes to read the last of them sooner than this.
const FIRST_READ_WITHIN: Duration = Duration::from_secs(5);
/// A tailer that is behind gets at least this much with each read.
const BYTES_PER_READ: u64 = 16 << 10;
/// The API server reports a shipper's start sooner than this.
const HISTORY: Duration = Duration::from_secs(15);

/// Where a file stands, as far as the kernel's signs depend on it.
#[derive(Clone, Copy)]
pub struct Standing {
    /// Nothing more will be written.
    pub sealed_at: Option<Time>,
    /// A scan would find it.
    pub is_in_reach: bool,
    pub is_offered: bool,
    /// A tailer had the file before it, and so may have followed the rotation.
    pub follows_a_tailed_file: bool,
    pub created: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Unknown,
    /// A shipper has read the file after its last write, and wants no more of it.
    CaughtUp {
        is_confirmed: bool,
    },
    /// A shipper has opened it at its end.
    OpenedUnread,
    /// The shipper has scanned, and left it alone.
    PassedOver,
}

#[derive(Default)]
pub struct Tailing {
    /// The kernel shows too little to go by.
    pub is_blind: bool,
    /// Since when a scan would have found the file.
    visible_since: Option<Time>,
    /// When it was known that a scan had come after that.
    scanned_at: Option<Time>,
    size: Option<u64>,
    grew_at: Option<Time>,
    read_at: Option<Time>,
    opened_at: Option<Time>,
    /// The latest look at which nobody had been seen to open or read the file.
    untouched_at: Option<Time>,
    /// The latest write, or read that was not part of a fresh pass over the file.
    busy_at: Time,
    /// Opens less closes. Below zero, a process had the file from before podhold watched it.
    balance: i64,
    pub is_touched: bool,
    /// In how many looks in a row it was opened, read and closed.
    passes: u32,
    /// A shipper opens it again at each scan, as the OpenTelemetry Collector does.
    pub is_polled: bool,
    /// Since when no other process has had it open.
    pub closed_since: Option<Time>,
    /// A size that the file had, when, and the reads since.
    mark: (u64, Time, u64),
    /// The time, how far the file was known to be read, and its size, whenever those changed.
    history: VecDeque<(Time, u64, u64)>,
}

impl Tailing {
    /// Call when the file gets a name at which the shipper can find it.
    pub fn show(&mut self, now: Time) {
        (self.visible_since, self.scanned_at) = (Some(now), None);
    }

    pub fn visible_since(&self) -> Option<Time> {
        self.visible_since
    }

    /// Call when the file is offered. What was seen of it before says nothing about the offer.
    pub fn start_over(&mut self, now: Time) {
        *self = Self {
            size: self.size,
            grew_at: Some(now),
            busy_at: now,
            closed_since: self.closed_since,
            ..Self::default()
        };
    }

    pub fn observe(
        &mut self,
        facts: &FileFacts,
        standing: Standing,
        signs: &Signs,
        covered: u64,
        now: Time,
    ) {
        let activity = facts.activity.unwrap_or_default();
        self.is_blind = facts.activity.is_none() || facts.holders.is_none();
        match self.size.replace(facts.size) {
            None => self.busy_at = now,
            Some(size) if size != facts.size => (self.grew_at, self.busy_at) = (Some(now), now),
            Some(_) => {}
        }
        if activity.reads > 0 && activity.opens == 0
            || activity.opens > activity.closes
            || activity.is_incomplete
        {
            self.busy_at = now;
        }
        self.read_at = if activity.reads > 0 || activity.is_incomplete {
            Some(now)
        } else {
            self.read_at
        };
        self.opened_at = if activity.opens > activity.closes {
            Some(now)
        } else {
            self.opened_at
        };
        self.balance += i64::from(activity.opens) - i64::from(activity.closes);
        let is_pass = activity.opens > 0 && activity.reads > 0 && activity.closes > 0;
        self.passes = if is_pass {
            self.passes.saturating_add(1)
        } else {
            0
        };
        self.is_polled |= self.passes >= 3;
        self.mark.2 += u64::from(activity.reads);
        let is_held = facts.holders == Some(Holders::Readers);
        self.is_touched |= is_held || activity != Default::default();
        self.untouched_at = if self.is_touched {
            self.untouched_at
        } else {
            Some(now)
        };
        self.closed_since =
            (facts.holders == Some(Holders::Nobody)).then(|| self.closed_since.unwrap_or(now));

        let went_in_mid_scan =
            !standing.is_in_reach && !self.is_touched && !self.has_ended_its_scan(signs, now);
        self.scanned_at
            .take_if(|time| *time <= signs.left_at || went_in_mid_scan);
        let has_scanned = self
            .visible_since
            .is_some_and(|since| signs.scanned_at > Some(since.max(signs.left_at)));
        let opened_at = self
            .opened_at
            .or((self.balance < 0).then_some(standing.created + QUIET));
        // A scan shows only a second after it, and by then the kubelet may have removed what it found.
        let was_opened_with_a_probe =
            (opened_at.zip(signs.last_scan)).is_some_and(|(time, (after, before))| {
                after.max(signs.left_at) < time && time <= before + QUIET
            });
        if was_opened_with_a_probe
            || has_scanned && (standing.is_in_reach || standing.is_offered && self.is_touched)
        {
            self.scanned_at.get_or_insert(now);
        }
        if self
            .history
            .back()
            .is_none_or(|(_, old, size)| (*old, *size) != (covered, facts.size))
        {
            self.history.push_back((now, covered, facts.size));
        }
        while self
            .history
            .get(1)
            .is_some_and(|(time, ..)| *time + HISTORY < now)
        {
            self.history.pop_front();
        }
    }

    /// Returns how far the file was known to be read at `from`, and its size at `to`.
    pub fn between(&self, from: Time, to: Time) -> Option<(u64, u64)> {
        let at = |time| {
            self.history
                .iter()
                .rfind(|(then, ..)| *then <= time)
                .or(self.history.front())
        };
        Some((at(from)?.1, at(to)?.2))
    }

    pub fn needs_scan(&self) -> bool {
        self.scanned_at.is_none()
    }

    pub fn quiet_for(&self, now: Time) -> Duration {
        now.since(self.busy_at)
    }

    pub fn active_at(&self) -> Time {
        self.busy_at.max(self.closed_since.unwrap_or_default())
    }

    /// After a scan, a file is either the shipper's or excluded. So whoever reads it then, nothing is missed.
    fn was_found(&self, standing: Standing, signs: &Signs, now: Time) -> bool {
        if signs.scanned_at.is_some() {
            return self.scanned_at.is_some() || signs.is_polled && self.is_touched;
        }
        // Shippers that go by the list of pods open no probe.
        let end = standing
            .sealed_at
            .filter(|_| !standing.is_in_reach)
            .unwrap_or(now);
        standing.follows_a_tailed_file
            || self
                .visible_since
                .is_some_and(|since| since.max(signs.started) + SLOWEST_SCAN <= end)
    }

    pub fn verdict(&self, standing: Standing, signs: &Signs, covered: u64, now: Time) -> Verdict {
        let is_at_rest =
            self.busy_at + QUIET <= now && signs.awake_at.is_none_or(|time| time > self.busy_at);
        if self.is_blind || signs.is_starting || !is_at_rest {
            return Verdict::Unknown;
        }
        let is_held = standing.sealed_at.is_some() && self.closed_since.is_none();
        if self.balance > 0 && self.read_at < self.opened_at && self.closed_since.is_none() {
            // Skips mostly come with a restart. And a sealed file can wait, since no later line can hide its skip.
            let can_wait = standing.sealed_at.is_some() && signs.started <= standing.created;
            if can_wait && self.quiet_for(now) < FIRST_READ_WITHIN {
                return Verdict::Unknown;
            }
            // With no probe to answer, only a restart tells a skip from a pause.
            let has_restarted =
                signs.started > standing.created && self.quiet_for(now) >= 10 * QUIET;
            return if signs.awake_at.is_some() || has_restarted {
                Verdict::OpenedUnread
            } else {
                Verdict::Unknown
            };
        }
        let had_an_earlier_reader = self.balance < 0 || is_held && self.balance == 0;
        let was_read = self.read_at.is_some() && self.read_at >= self.grew_at
            || self.grew_at.is_none() && had_an_earlier_reader;
        if is_held {
            // The shipper has not scanned since before the file was opened, so someone else has it.
            let opened_after = self
                .untouched_at
                .filter(|_| self.balance > 0)
                .unwrap_or(standing.created);
            let is_too_new = (signs.are_two
                || signs
                    .no_scan_since
                    .is_some_and(|since| since <= opened_after))
                && self.scanned_at.is_none();
            let is_a_shipper = standing
                .sealed_at
                .is_some_and(|time| time + OUTLASTS_KUBECTL <= now)
                && (standing.follows_a_tailed_file || !is_too_new);
            let caught_up = Verdict::CaughtUp {
                is_confirmed: signs.awake_at.is_some(),
            };
            return if was_read && is_a_shipper {
                caught_up
            } else {
                Verdict::Unknown
            };
        }
        // It has let go of the probes, so it is away, and any read was someone else's.
        if signs.scanned_at.is_some() && signs.awake_at.is_none() {
            return Verdict::Unknown;
        }
        // A shipper that was paused or killed meanwhile may have dropped the file half read.
        let was_steady = signs.stalled_at <= self.busy_at
            && signs.started <= self.busy_at
            && !self.was_cut_off(standing, covered);
        let may_yet_be_opened = standing.is_in_reach
            && self.scanned_at.is_some()
            && !self.has_ended_its_scan(signs, now);
        let has_looked_again =
            standing.is_in_reach && signs.scanned_at > Some(self.busy_at.max(signs.left_at));
        match (self.was_found(standing, signs, now), was_read) {
            (true, true) if was_steady && !may_yet_be_opened => Verdict::CaughtUp {
                is_confirmed: false,
            },
            (true, false)
                if self.has_ended_its_scan(signs, now)
                    && (!self.is_touched || has_looked_again) =>
            {
                Verdict::PassedOver
            }
            _ => Verdict::Unknown,
        }
    }

    /// Fluentd reads each new file as it comes to it, so it can reach a log long after the probe.
    fn has_ended_its_scan(&self, signs: &Signs, now: Time) -> bool {
        self.scanned_at.is_some_and(|time| {
            time + QUIET <= now && signs.awake_at.is_none_or(|awake| awake > time)
        })
    }

    /// Returns true if a tailer let go of the file in mid-reading, as Fluent Bit does a few seconds after a rotation.
    fn was_cut_off(&self, standing: Standing, covered: u64) -> bool {
        let Some((sealed_at, closed_since)) = standing.sealed_at.zip(self.closed_since) else {
            return false;
        };
        let has_read_enough =
            Some(covered.saturating_add(self.mark.2.saturating_mul(BYTES_PER_READ))) >= self.size;
        !self.is_polled
            && sealed_at + STALLED_AFTER <= closed_since
            && closed_since <= self.busy_at + 2 * QUIET
            && !has_read_enough
    }

    /// For a file that grows all the time, and so is never at rest. Returns a size that the shipper has reached.
    pub fn keep_pace(&mut self, covered: u64, signs: &Signs, now: Time) -> u64 {
        let (size, since, reads) = self.mark;
        let has_reached = self.has_ended_its_scan(signs, now)
            && signs.awake_at > Some(since)
            && signs.stalled_at <= since
            && covered.saturating_add(reads.saturating_mul(BYTES_PER_READ)) >= size;
        if has_reached || size <= covered || signs.stalled_at > since {
            self.mark = (self.size.unwrap_or(0), now, 0);
        }
        if has_reached {
            size.max(covered)
        } else {
            covered
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_shipper_gets_time_to_read_a_sealed_file_that_it_has_opened() {
        let at = |seconds| Time::default() + Duration::from_secs(seconds);
        let opened = Tailing {
            balance: 1,
            opened_at: Some(at(20)),
            busy_at: at(20),
            ..Tailing::default()
        };
        let verdict = |sealed_at, started, now| {
            let standing = Standing {
                sealed_at,
                is_in_reach: true,
                is_offered: false,
                follows_a_tailed_file: false,
                created: at(10),
            };
            opened.verdict(
                standing,
                &Signs {
                    started,
                    awake_at: Some(now),
                    ..Signs::default()
                },
                0,
                now,
            )
        };
        assert_eq!(verdict(Some(at(11)), at(1), at(22)), Verdict::Unknown);
        assert_eq!(verdict(Some(at(11)), at(1), at(25)), Verdict::OpenedUnread);
        assert_eq!(verdict(Some(at(11)), at(19), at(22)), Verdict::OpenedUnread);
        assert_eq!(verdict(None, at(1), at(22)), Verdict::OpenedUnread);
    }
}
