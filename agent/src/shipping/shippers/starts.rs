//! Works out when a shipper has started, and where it began in the logs that it found.

use super::Shippers;
use crate::pod::Time;
use crate::shipping::probes::{Presence, Probes};
use crate::shipping::shipper_status::{Start, StartPosition};
use crate::shipping::timing::{
    FIRST_SCAN_WITHIN, POLL_EVERY, REMEMBERED_FOR, SETTLE, SLOWEST_SCAN, STATUS_LAG, TAILER_AFTER,
};

impl Shippers {
    /// Returns true while the pod's status may lag behind a start that no agent saw. A checkpoint would show that start.
    pub(super) fn may_hide_start(&self, now: Time) -> bool {
        self.from_logs.stopped_since.is_some()
            && now < self.restored_at + STATUS_LAG
            && !self.has_checkpoint
    }

    /// Describes a start that happened while nobody watched.
    pub(super) fn unseen_start(&self, position: StartPosition, now: Time) -> Start {
        let left_at = self.unwatched.start;
        let scanned_by = match self.scanned_by < self.pod_start.at {
            true => Time::MAX,
            false => self.scanned_by,
        };
        let latest_scan = scanned_by.min(self.pod_start.at + FIRST_SCAN_WITHIN);
        let (after, before) = match self.pod_start.on_node > self.known_start {
            true => (self.pod_start.at, self.unwatched.end.min(latest_scan)),
            false => (left_at, now),
        };
        // All that was written since podhold last looked would be offered, and most of that has been read.
        let is_long_ago = left_at + 2 * SLOWEST_SCAN < now;
        Start {
            left_at,
            after: after.min(before),
            before,
            position: if is_long_ago {
                StartPosition::Unknown
            } else {
                position
            },
            was_watched: false,
            awaited_since: self.awaited_since(now),
        }
    }

    /// Corrects what a probe showed of a start by what the pods show.
    pub(super) fn on_probed_start(&mut self, mut start: Start, now: Time) {
        let is_first_sight = start.was_watched && start.left_at == Time::default();
        let has_pod = self.candidates.likely().any(|pod| pod.started.is_some());
        // A shipper reads a probe that is younger than its start, wherever it began in older files.
        let is_probe_older = !is_first_sight || self.unwatched.end + SETTLE < self.pod_start.at;
        if has_pod && !is_probe_older && self.may_be_later_scan(&start) {
            // It has run all along, and has only now come to the agent's first probe.
            if self.pod_start.on_node > self.known_start {
                self.on_start(self.unseen_start(StartPosition::Unknown, now));
            }
            return;
        }
        let has_missed_events = start.was_watched && self.unwatched.end > start.after;
        // With a checkpoint that podhold can't see, Fluent Bit reads a little of each file that it skips.
        let may_hide_skip =
            start.position != StartPosition::End && !self.has_checkpoint && self.is_fluent_bit();
        if has_missed_events || may_hide_skip {
            start.position = StartPosition::Unknown;
        }
        if start.was_watched && is_probe_older && !has_missed_events
            || start.position == StartPosition::End
        {
            self.position = start.position;
        }
        self.on_start(start);
    }

    /// Returns true if the scan that found the agent's first probe need not have been the shipper's first.
    fn may_be_later_scan(&self, probed: &Start) -> bool {
        let started = self.pod_start.at;
        match probed.position {
            // Only a first scan skips a probe, but a shipper that is paused reads none either.
            StartPosition::End => started + SETTLE < self.unwatched.end,
            _ => started <= self.unwatched.end || started + FIRST_SCAN_WITHIN < probed.after,
        }
    }

    fn is_fluent_bit(&self) -> bool {
        self.candidates
            .likely()
            .any(|pod| pod.is_fluent_bit && pod.started == Some(self.pod_start.on_node))
    }

    fn on_start(&mut self, start: Start) {
        self.start = Some(start);
        self.known_start = self.pod_start.on_node;
    }

    /// Gives [`Start::awaited_since`]. A start long ago is the node's past, as at podhold's install.
    fn awaited_since(&self, now: Time) -> Option<Time> {
        let mut pods = self.candidates.likely();
        let started =
            pods.find(|pod| pod.started == Some(self.pod_start.on_node) && pod.skips_by_default())?;
        let is_recent = now < self.pod_start.at + REMEMBERED_FOR;
        started.first_run_due.filter(|_| is_recent)
    }

    /// Returns true while a shipper that has started together with the agent may still show by a probe where it begins.
    pub(super) fn may_yet_probe_start(&self, now: Time) -> bool {
        let is_new = self.pod_start.on_node > self.known_start;
        let may_be_scanning = now < self.pod_start.at + FIRST_SCAN_WITHIN
            || self.places.iter().any(Probes::is_any_open);
        is_new && self.used().count() == 0 && may_be_scanning && self.awaited_since(now).is_some()
    }

    /// Finds out what it means that a pod which may be the shipper's has started.
    pub(super) fn explain_pod_start(&mut self, now: Time) {
        let started = self.pod_start.at;
        let was_unwatched = started <= self.unwatched.end;
        let is_sure = self.candidates.likely().count() == 1;
        let awaited_since = self.awaited_since(now);
        let unseen = self.unseen_start(
            if is_sure {
                self.position
            } else {
                StartPosition::Unknown
            },
            now,
        );
        // No probe shows where a shipper that reopens files begins.
        let reopener_position = match self
            .candidates
            .likely()
            .all(|pod| pod.has_collector_storage)
        {
            true => StartPosition::LikelyBeginning,
            false => StartPosition::Unknown,
        };
        let has_opened_probe = self.places.iter().any(Probes::is_any_open);
        let probes = self
            .places
            .iter_mut()
            .find(|probes| probes.presence != Presence::Unseen);
        let Some(probes) = probes else {
            match was_unwatched {
                true if self.may_yet_probe_start(now) => {}
                true => self.on_start(Start {
                    position: StartPosition::Unknown,
                    ..unseen
                }),
                // The probe will tell more than the logs can.
                false if has_opened_probe => {}
                false => self.explain_start_by_logs(now),
            }
            return;
        };
        let silence = probes.passes.silence;
        match probes.presence {
            // The status has only now shown the last of several starts.
            Presence::Starting(earlier) if was_unwatched && !earlier.was_watched => {
                probes.presence = Presence::Starting(Start {
                    before: earlier.before.max(unseen.before),
                    ..earlier
                })
            }
            Presence::Away { .. } if was_unwatched && probes.stopped_at >= self.unwatched.end => {
                probes.on_cut_start(started)
            }
            // Its probe will tell.
            Presence::Unseen | Presence::Away { .. } | Presence::Starting(_) => {}
            Presence::Tailing if was_unwatched => probes.presence = Presence::Starting(unseen),
            Presence::Passing
                if was_unwatched && probes.seen_at < started + SETTLE && now < started + SETTLE => {
            }
            Presence::Passing if was_unwatched => self.on_start(Start {
                position: reopener_position,
                ..unseen
            }),
            // A pod's start is given in whole seconds.
            Presence::Passing
                if silence.after <= started + POLL_EVERY && started <= silence.seen_at =>
            {
                self.on_start(Start {
                    left_at: silence.after,
                    after: started,
                    before: silence.seen_at,
                    position: reopener_position,
                    was_watched: true,
                    awaited_since,
                });
            }
            Presence::Passing if probes.seen_at < started + SETTLE => {}
            // It was back too soon for its silence to show.
            Presence::Passing if is_sure => self.on_start(Start {
                left_at: started - POLL_EVERY,
                after: started,
                before: started + POLL_EVERY,
                position: reopener_position,
                was_watched: true,
                awaited_since,
            }),
            // The shipper has run without a break, so it was another pod.
            Presence::Tailing | Presence::Passing => self.known_start = self.pod_start.on_node,
        }
    }

    /// With no probe, the first scan shows as the first open of a log.
    fn explain_start_by_logs(&mut self, now: Time) {
        let Some(opened_at) = self
            .from_logs
            .first_open_at
            .filter(|time| *time + TAILER_AFTER <= now)
        else {
            return;
        };
        let awaited_since = self.awaited_since(now);
        let reads_to_recognize =
            self.from_logs.reopened_at > opened_at + POLL_EVERY / 2 || self.is_fluent_bit();
        self.on_start(Start {
            left_at: self.from_logs.ran_until.min(self.pod_start.at),
            after: self.pod_start.at,
            before: opened_at,
            position: if reads_to_recognize {
                StartPosition::Unknown
            } else {
                StartPosition::UnknownUnlessRead
            },
            was_watched: true,
            awaited_since,
        });
    }
}
