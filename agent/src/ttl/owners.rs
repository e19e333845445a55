//! The owners that finished pods wait for. Each is read once for all of its pods, ever more rarely.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crate::pod::{AwaitedOwner, Backoff, Pod, PodRef, Time, Uid, fingerprint};

const BETWEEN_READS: Backoff = Backoff {
    first: Duration::from_secs(1),
    max: Duration::from_secs(60),
};

/// A hash of the namespace and of the whole reference, so that no pod can answer for another's owner.
fn key(pod: &PodRef, owner: &AwaitedOwner) -> u64 {
    fingerprint(&(&pod.namespace, owner))
}

/// What is known of the owner that a pod waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnerStatus {
    /// The owner has finished or gone, or the pod waits for none.
    Finished,
    /// The owner has not been seen finished, and may be read from this time on.
    Unfinished {
        next_read: Time,
    },
    BeingRead,
}

#[derive(Default)]
pub struct Owners(HashMap<u64, OwnerReads>);

#[derive(Default)]
struct OwnerReads {
    /// The finished pods for which no read has shown the owner finished.
    waiting: BTreeSet<Uid>,
    /// The pods that waited when the read that is under way began. An owner that is run again can have a new pod finish
    /// while an old answer is on its way.
    reading: Option<BTreeSet<Uid>>,
    reads: u32,
    next_read: Time,
}

impl Owners {
    /// Call with the owner that the pod awaited before, and the one that it awaits now. A pod that is gone awaits none.
    pub fn track(&mut self, pod: &PodRef, old: Option<&AwaitedOwner>, new: Option<&AwaitedOwner>) {
        if old == new {
            return;
        }
        if let Some(old) = old {
            self.change(key(pod, old), |owner| _ = owner.waiting.remove(&pod.uid));
        }
        if let Some(new) = new {
            self.0
                .entry(key(pod, new))
                .or_default()
                .waiting
                .insert(pod.uid.clone());
        }
    }

    pub fn status(&self, pod: &Pod) -> OwnerStatus {
        let owner = pod
            .awaited_owner
            .as_ref()
            .and_then(|owner| self.0.get(&key(&pod.id, owner)));
        match owner.filter(|owner| owner.waiting.contains(&pod.id.uid)) {
            None => OwnerStatus::Finished,
            Some(OwnerReads {
                reading: Some(_), ..
            }) => OwnerStatus::BeingRead,
            Some(owner) => OwnerStatus::Unfinished {
                next_read: owner.next_read,
            },
        }
    }

    /// Counts the finished pods of the owners that have been read, and were unfinished or unreadable.
    pub fn waiting_pods(&self) -> usize {
        self.0
            .values()
            .filter(|owner| owner.reads > 0)
            .map(|owner| owner.waiting.len())
            .sum()
    }

    pub fn read_started(&mut self, pod: &PodRef, owner: &AwaitedOwner) {
        self.change(key(pod, owner), |owner| {
            owner.reading = Some(owner.waiting.clone())
        });
    }

    /// Returns the pods that must be decided anew.
    pub fn read_ended(
        &mut self,
        pod: &PodRef,
        owner: &AwaitedOwner,
        has_finished: bool,
        now: Time,
    ) -> Vec<Uid> {
        let mut pods = vec![];
        self.change(key(pod, owner), |owner| {
            pods.extend(owner.waiting.iter().cloned());
            let answered = owner.reading.take().unwrap_or_default();
            if has_finished {
                owner.waiting.retain(|uid| !answered.contains(uid));
            }
            owner.next_read = now + BETWEEN_READS.delay(owner.reads);
            owner.reads = owner.reads.saturating_add(1);
        });
        pods
    }

    fn change(&mut self, key: u64, change: impl FnOnce(&mut OwnerReads)) {
        let Some(owner) = self.0.get_mut(&key) else {
            return;
        };
        change(owner);
        if owner.waiting.is_empty() && owner.reading.is_none() {
            self.0.remove(&key);
        }
    }
}
