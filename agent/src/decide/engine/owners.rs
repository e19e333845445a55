//! The owners that finished pods wait for. Each is read once for all of its pods, ever more rarely.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use super::tracked_pod::TrackedPod;
use crate::{
    decide::ttl::OwnerStatus,
    model::{
        backoff::Backoff,
        hash::fingerprint,
        owner::AwaitedOwner,
        pod::{PodRef, Uid},
        time::Time,
    },
};

const BETWEEN_READS: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(60) };

/// A hash of the namespace and of the whole reference, so that no pod can answer for another's owner.
pub fn key(pod: &PodRef, owner: &AwaitedOwner) -> u64 {
    fingerprint(&(&pod.namespace, owner))
}

#[derive(Default)]
pub struct Owners(HashMap<u64, OwnerReads>);

#[derive(Default)]
struct OwnerReads {
    /// Its finished pods that no read has shown it finished for.
    waiting: BTreeSet<Uid>,
    /// Those that waited when the read that is under way began. An owner that is run again can have a new pod finish
    /// while an old answer is on its way.
    reading: Option<BTreeSet<Uid>>,
    reads: u32,
    next_read: Time,
}

impl Owners {
    /// Call after each change of the pod, and with `is_gone` at its end.
    pub fn track(&mut self, tracked: &mut TrackedPod, is_gone: bool) {
        let (id, owner) = (&tracked.pod.id, tracked.pod.awaited_owner.as_ref());
        let key = owner.filter(|_| !is_gone).map(|owner| key(id, owner));
        if key == tracked.owner {
            return;
        }
        if let Some(old) = std::mem::replace(&mut tracked.owner, key) {
            self.change(old, |owner| _ = owner.waiting.remove(&id.uid));
        }
        if let Some(key) = key {
            self.0.entry(key).or_default().waiting.insert(id.uid.clone());
        }
    }

    pub fn status(&self, tracked: &TrackedPod) -> OwnerStatus {
        let owner = tracked.owner.and_then(|key| self.0.get(&key));
        match owner.filter(|owner| owner.waiting.contains(&tracked.pod.id.uid)) {
            None => OwnerStatus::Finished,
            Some(OwnerReads { reading: Some(_), .. }) => OwnerStatus::BeingRead,
            Some(owner) => OwnerStatus::Unfinished { next_read: owner.next_read },
        }
    }

    /// The finished pods of the owners that have been read, and were unfinished or unreadable.
    pub fn waiting_pods(&self) -> usize {
        self.0.values().filter(|owner| owner.reads > 0).map(|owner| owner.waiting.len()).sum()
    }

    pub fn read_started(&mut self, key: u64) {
        self.change(key, |owner| owner.reading = Some(owner.waiting.clone()));
    }

    /// Returns the pods that must be decided anew.
    pub fn read_ended(&mut self, key: u64, has_finished: bool, now: Time) -> Vec<Uid> {
        let mut pods = vec![];
        self.change(key, |owner| {
            pods.extend(owner.waiting.iter().cloned());
            let answered = owner.reading.take().filter(|_| has_finished).unwrap_or_default();
            owner.waiting.retain(|uid| !answered.contains(uid));
            owner.next_read = now + BETWEEN_READS.delay(owner.reads);
            owner.reads = owner.reads.saturating_add(1);
        });
        pods
    }

    fn change(&mut self, key: u64, change: impl FnOnce(&mut OwnerReads)) {
        let Some(owner) = self.0.get_mut(&key) else { return };
        change(owner);
        if owner.waiting.is_empty() && owner.reading.is_none() {
            self.0.remove(&key);
        }
    }
}
