//! The state machine over the logs of all held pods.

use std::collections::{BTreeMap, BTreeSet};

use super::checkpoint::{Checkpoint, CheckpointRead};
use super::inputs::{LogInput, LogTerms, ShippingSettings};
use super::{checkpoint_polls::CheckpointPolls, log::LogJob, tracker::LogTracker};
use crate::pod::{Consumer, Decision, Pod, Time, Uid, Undrained};

#[derive(Default)]
pub struct Shipping {
    settings: ShippingSettings,
    /// In a dry run nothing on the disk is linked or removed.
    is_read_only: bool,
    pods: BTreeMap<Uid, LogTracker>,
    polls: CheckpointPolls,
    checkpoints: BTreeMap<Consumer, CheckpointHealth>,
}

#[derive(Default)]
pub struct CheckpointHealth {
    pub error: Option<Box<str>>,
    offset_sum: u64,
}

impl Shipping {
    pub fn new(is_read_only: bool) -> Self {
        Self { is_read_only, ..Self::default() }
    }

    pub fn configure(&mut self, settings: ShippingSettings) {
        self.checkpoints.retain(|name, _| settings.checkpoint_of(name).is_some());
        self.settings = settings;
    }

    /// Call whenever anything has happened to a held pod.
    pub fn follow(&mut self, pod: &Pod, mut terms: LogTerms, now: Time) -> Decision<LogJob> {
        terms.wait_for.retain(|name| self.settings.shippers.contains_key(name));
        terms.missing.retain(|name| self.settings.shippers.contains_key(name));
        terms.keep_logs &= !self.is_read_only;
        if !terms.keep_logs && terms.missing.is_empty() {
            return Decision { request: self.forget(&pod.id.uid), wake: None };
        }
        let tracker = self.pods.entry(pod.id.uid.clone()).or_default();
        let decision = tracker.poll(pod, terms, &self.settings, now);
        self.polls.set(&pod.id.uid, tracker.poll_rate(pod));
        decision
    }

    /// Call when a hold has ended. Returns the job that cleans up after it.
    pub fn forget(&mut self, uid: &Uid) -> Option<LogJob> {
        let tracker = self.pods.remove(uid)?;
        self.polls.set(uid, None);
        tracker.has_scanned().then(|| LogJob::Forget { uid: uid.clone(), unlink: !self.is_read_only })
    }

    /// Call after a list of all pods. The files that are kept for any other pod are left over from before.
    pub fn prune(&self) -> Option<LogJob> {
        let keeping = self.pods.iter().filter(|(_, tracker)| tracker.terms.keep_logs).map(|(uid, _)| uid.clone());
        (!self.is_read_only).then(|| LogJob::KeepOnly(keeping.collect()))
    }

    /// Returns the pods that must be followed anew, each with the shippers that now acknowledge it.
    pub fn handle<'a>(
        &mut self,
        input: LogInput,
        pods: impl Fn(&Uid) -> Option<&'a Pod>,
        now: Time,
    ) -> BTreeMap<Uid, Vec<Consumer>> {
        let mut changed = BTreeMap::new();
        match input {
            LogInput::Records(shipper, seen) => {
                for (uid, container, progress) in seen {
                    if let Some((pod, tracker)) = pods(&uid).zip(self.pods.get_mut(&uid))
                        && tracker.on_records(pod, &shipper, container, progress, now)
                    {
                        changed.insert(uid, vec![]);
                    }
                }
            }
            LogInput::Scanned(uid, found) => {
                if let Some((pod, tracker)) = pods(&uid).zip(self.pods.get_mut(&uid)) {
                    tracker.on_scan(pod, found, now);
                    changed.insert(uid, tracker.read_progress(pod, &self.settings, now));
                }
            }
            LogInput::CheckpointsRead { reads, took } => {
                self.polls.finished(took, now);
                for CheckpointRead { consumer, result } in reads {
                    let (is_news, is_busy) = self.checkpoints.entry(consumer.clone()).or_default().add(&result);
                    // An unreadable checkpoint shows no file as open, so kept logs are offered.
                    let checkpoint = result.unwrap_or_default();
                    for uid in self.polls.pods() {
                        if let Some((pod, tracker)) = pods(uid).zip(self.pods.get_mut(uid))
                            && (tracker.on_checkpoint(pod, &consumer, &checkpoint, is_busy, now) || is_news)
                        {
                            // This only starts the settling: the scan at its end acknowledges.
                            tracker.read_progress(pod, &self.settings, now);
                            changed.insert(uid.clone(), vec![]);
                        }
                    }
                }
            }
        }
        changed
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.polls.poll_timeout()
    }

    /// Returns the read of the checkpoints, if one is due.
    pub fn poll_job(&mut self, now: Time) -> Option<LogJob> {
        self.poll_timeout().filter(|due| *due <= now)?;
        self.polls.started();
        let trackers = || self.polls.pods().filter_map(|uid| self.pods.get(uid));
        let names: BTreeSet<_> = trackers().flat_map(|tracker| &tracker.checkpoints).collect();
        let with_spec = |name: &Consumer| Some((name.clone(), self.settings.checkpoint_of(name)?.clone()));
        let consumers = names.into_iter().filter_map(with_spec).collect();
        Some(LogJob::ReadCheckpoints { consumers, wanted: trackers().flat_map(LogTracker::wanted_files).collect() })
    }

    pub fn undrained(&self, uid: &Uid) -> &[Undrained] {
        self.pods.get(uid).map_or(&[], |tracker| &tracker.undrained)
    }

    /// `None` until the shipper's checkpoint has been read.
    pub fn checkpoint_health(&self, shipper: &str) -> Option<&CheckpointHealth> {
        self.checkpoints.get(shipper)
    }
}

impl CheckpointHealth {
    /// Returns whether the checkpoint has become readable or unreadable, and whether the shipper has read anything.
    fn add(&mut self, result: &Result<Checkpoint, Box<str>>) -> (bool, bool) {
        let error = result.as_ref().err().cloned();
        let offset_sum = result.as_ref().map_or(self.offset_sum, |checkpoint| checkpoint.offset_sum);
        let news = (error != self.error, offset_sum > self.offset_sum);
        *self = Self { error, offset_sum };
        news
    }
}
