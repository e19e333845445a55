//! Takes in one poll of the disk.

use std::collections::{BTreeMap, VecDeque};

use super::{Demand, LogOutput, Shipping};
use crate::pod::{PodRef, Time, Uid};
use crate::shipping::account::{LogEvent, LogReport, LossReason};
use crate::shipping::checkpoint::CheckpointRead;
use crate::shipping::job::{DiskAction, Observation};
use crate::shipping::journal::JournalEntry;
use crate::shipping::pod_logs::PodLogs;
use crate::shipping::poll::{Effects, Poll};
use crate::shipping::retention::{Budget, Usage, worth};
use crate::shipping::shipper_status::ShipperPhase;
use crate::shipping::timing::{MIN_PAUSE, POLL_EVERY, POLL_WHILE_BUSY, SLOWEST_SCAN};

/// So that one poll never keeps the engine for long. The next goes on.
const MAX_EVICTIONS: usize = 256;

impl Shipping {
    /// `polled` are the pods that were in the job.
    pub(super) fn observe(&mut self, polled: &[Uid], seen: &Observation, now: Time) {
        self.note_checkpoint_errors(&seen.checkpoints);
        let readable = seen
            .checkpoints
            .iter()
            .filter_map(|read| Some((&read.consumer, read.result.as_ref().ok()?)));
        let mut checkpoints: Vec<_> = readable.collect();
        self.shippers
            .observe(seen, self.last_poll, now, &mut self.actions);
        checkpoints.retain(|(shipper, checkpoint)| {
            let is_current = self.shippers.read_checkpoint(checkpoint, now);
            is_current || !self.settings.is_built_in(shipper)
        });
        self.shippers.conclude(now);
        let poll = Poll {
            seen,
            settings: &self.settings,
            shipper: self.shippers.status(now),
            checkpoints: &checkpoints,
            process_started: self.started,
            now,
        };

        let mut out = Effects::default();
        let mut progress = vec![];
        for uid in polled {
            let Some(logs) = self.pods.get_mut(uid) else {
                continue;
            };
            let undrained = logs.hold.as_ref().map(|hold| hold.undrained.clone());
            if logs.poll_at == Time::default() {
                // So that its namespace's account shows zeros before the first result.
                out.events.push(LogEvent::Followed);
            }
            let finished = logs.observe(&poll, &mut out);
            if !finished.is_empty()
                || undrained.as_ref() != logs.hold.as_ref().map(|hold| &hold.undrained)
            {
                progress.push(LogOutput::Progress(uid.clone(), finished));
            }
            if !poll.shipper.is_present
                && logs
                    .hold
                    .as_ref()
                    .is_some_and(|hold| !hold.awaited.is_empty() && !hold.undrained.is_empty())
            {
                self.shippers.candidates.begin_chance(now);
            }
            take_effects(logs, &poll, &mut out, &mut self.actions, &mut self.outbox);
            if logs.is_over() {
                self.actions.push(DiskAction::Remove(logs.name.note_path()));
                self.pods.remove(uid);
            }
        }
        enforce_budget(
            &mut self.pods,
            &poll,
            &mut out,
            &mut self.actions,
            &mut self.outbox,
        );
        // After the reports, so that a hold's end is decided with all that is known of its logs.
        self.outbox.extend(progress);

        // The first scan of a shipper that comes back should be dated closely.
        let is_restarting = poll.shipper.phase >= ShipperPhase::Starting
            && now < self.shippers.worked_at() + SLOWEST_SCAN;
        if is_restarting {
            out.needs.poll_within(POLL_WHILE_BUSY);
        }
        if !self.actions.is_empty() {
            out.needs.poll_within(MIN_PAUSE);
        }
        self.shippers.observe_logs(out.signs, now);
        self.needs = out.needs;
        self.next_poll = self
            .next_poll
            .min(now + out.needs.pause.unwrap_or(POLL_EVERY).min(POLL_EVERY));
        self.update_demand(now);
    }

    pub(super) fn update_demand(&mut self, now: Time) {
        let status = self.shippers.status(now);
        let demand = Demand {
            is_awaited: self.shippers.is_awaited(now),
            is_present: status.is_present,
            takes_offers: !status.places.is_empty(),
        };
        let before = std::mem::replace(&mut self.demand, demand);
        if demand.is_awaited != before.is_awaited {
            self.outbox.push_back(LogOutput::ShippersChanged);
        }
        if demand.is_present && !before.is_present || demand.takes_offers && !before.takes_offers {
            self.wake_all(now);
            self.next_poll = now;
        }
    }

    fn note_checkpoint_errors(&mut self, reads: &[CheckpointRead]) {
        for CheckpointRead { consumer, result } in reads {
            if self.settings.checkpoint_of(consumer).is_none() {
                continue;
            }
            let error = result.as_ref().err().cloned();
            if self
                .checkpoint_errors
                .insert(consumer.clone(), error.clone())
                == Some(error)
            {
                continue;
            }
            for logs in self
                .pods
                .values()
                .filter(|logs| logs.awaited().contains(consumer))
            {
                self.outbox
                    .push_back(LogOutput::Progress(logs.name.uid.clone(), vec![]));
            }
        }
    }
}

/// Moves a pod's actions and events out of `out`.
fn take_effects(
    logs: &mut PodLogs,
    poll: &Poll,
    out: &mut Effects,
    actions: &mut Vec<DiskAction>,
    outbox: &mut VecDeque<LogOutput>,
) {
    logs.finish_poll(poll, out);
    actions.append(&mut out.actions);
    for event in out.events.drain(..) {
        if let Some(entry) = JournalEntry::of(&event, logs, poll.now) {
            actions.push(DiskAction::Journal(entry.to_line()));
        }
        let pod = PodRef {
            uid: logs.name.uid.clone(),
            namespace: logs.name.namespace.clone(),
            name: logs.name.name.clone(),
            resource_version: 0,
            static_uid: None,
        };
        outbox.push_back(LogOutput::Report(
            pod,
            LogReport {
                owner: logs.note.owner.clone(),
                event,
            },
        ));
    }
}

fn enforce_budget(
    pods: &mut BTreeMap<Uid, Box<PodLogs>>,
    poll: &Poll,
    out: &mut Effects,
    actions: &mut Vec<DiskAction>,
    outbox: &mut VecDeque<LogOutput>,
) {
    let mut budget = None;
    for _ in 0..MAX_EVICTIONS {
        let mut usage = Usage::default();
        for logs in pods.values() {
            usage.add(logs.usage);
        }
        let budget = budget.get_or_insert_with(|| {
            Budget::new(poll.settings.max_kept_bytes, usage, poll.seen.space)
        });
        let Some(reason) = budget.exceeded_by(usage) else {
            return;
        };
        let holders = pods.values_mut().filter(|logs| logs.usage.files > 0);
        let Some(logs) = holders.min_by_key(|logs| logs.usage.turn(reason)) else {
            return;
        };
        if !evict_one(logs, reason, poll, actions, out) {
            return;
        }
        take_effects(logs, poll, out, actions, outbox);
    }
}

/// Returns false if no file can go yet.
fn evict_one(
    logs: &mut PodLogs,
    reason: LossReason,
    poll: &Poll,
    planned: &mut Vec<DiskAction>,
    out: &mut Effects,
) -> bool {
    let mut candidates = vec![];
    for (run_index, run) in logs.note.runs.iter().enumerate() {
        for (file_index, file) in run.files.iter().enumerate() {
            if file.removed_at().is_some() {
                candidates.push((worth(file), run_index, file_index));
            }
        }
    }
    let Some((_, run_index, file_index)) = candidates.into_iter().min() else {
        return false;
    };
    let has_shipper = logs.has_shipper(poll);
    let run = &mut logs.note.runs[run_index];
    // Removing it would free nothing while it is open, and in a moment it will have its result.
    if let Some(open) = &run.files[file_index].open
        && open.tailing.was_just_opened(poll.now)
    {
        return false;
    }
    let cancelled = run.files[file_index].planned_paths(run.name(&logs.name));
    planned.retain(|action| {
        action
            .path()
            .is_none_or(|path| !cancelled.iter().any(|own| own == path))
    });
    run.discard(file_index, reason, &logs.name, logs.note.gone_at, out);
    run.account(has_shipper, out);
    true
}
