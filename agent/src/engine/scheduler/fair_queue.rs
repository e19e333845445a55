//! A queue in which namespaces take turns, and so do the groups within each.

use std::collections::{BTreeMap, HashMap};

use crate::pod::{Time, Uid};

/// A pod's place in the queue. The first two fields are hashes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    pub namespace: u64,
    group: u64,
    arrival: u64,
}

impl QueueKey {
    fn first_of(namespace: u64) -> Self {
        Self {
            namespace,
            group: 0,
            arrival: 0,
        }
    }

    fn last_of_group(namespace: u64, group: u64) -> Self {
        Self {
            namespace,
            group,
            arrival: u64::MAX,
        }
    }

    fn last_of(namespace: u64) -> Self {
        Self::last_of_group(namespace, u64::MAX)
    }
}

#[derive(Default)]
pub struct FairQueue {
    /// Each pod, with the time when it joined.
    pods: BTreeMap<QueueKey, (Uid, Time)>,
    arrivals: u64,
    last_namespace: u64,
    /// For each namespace that has been served and has more waiting.
    last_group: HashMap<u64, u64>,
}

impl FairQueue {
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn has(&self, namespace: u64) -> bool {
        self.first_from(QueueKey::first_of(namespace)).is_some()
    }

    pub fn push(&mut self, namespace: u64, group: u64, uid: Uid, now: Time) {
        self.arrivals += 1;
        let key = QueueKey {
            namespace,
            group,
            arrival: self.arrivals,
        };
        self.pods.insert(key, (uid, now));
    }

    /// Returns the pod whose turn it is among the namespaces of the lowest `rank`, and when it joined.
    /// A namespace that has no rank may not go.
    pub fn peek(&self, rank: impl Fn(u64) -> Option<usize>) -> Option<(QueueKey, Time)> {
        let namespace = self.next_namespace(rank)?;
        if let Some(last) = self.last_group.get(&namespace)
            && let Some(of_later_group) = self.first_from(QueueKey::last_of_group(namespace, *last))
        {
            return Some(of_later_group);
        }
        self.first_from(QueueKey::first_of(namespace))
    }

    /// Returns the first pod of the key's namespace from that key on, and when it joined.
    fn first_from(&self, key: QueueKey) -> Option<(QueueKey, Time)> {
        let mut rest = self.pods.range(key..=QueueKey::last_of(key.namespace));
        rest.next().map(|(key, (_, joined))| (*key, *joined))
    }

    fn next_namespace(&self, rank: impl Fn(u64) -> Option<usize>) -> Option<u64> {
        let first = self.namespace_after(self.last_namespace)?;
        let mut namespace = first;
        let mut best = None;
        let mut best_rank = usize::MAX;
        loop {
            if let Some(rank) = rank(namespace)
                && rank < best_rank
            {
                best = Some(namespace);
                best_rank = rank;
            }
            namespace = self.namespace_after(namespace)?;
            if best_rank == 0 || namespace == first {
                return best;
            }
        }
    }

    /// After the last namespace comes the first.
    fn namespace_after(&self, namespace: u64) -> Option<u64> {
        let later = self.pods.range(QueueKey::last_of(namespace)..).next();
        let (key, _) = later.or(self.pods.first_key_value())?;
        Some(key.namespace)
    }

    pub fn take(&mut self, key: QueueKey) -> Option<Uid> {
        let (uid, _) = self.pods.remove(&key)?;
        let QueueKey {
            namespace, group, ..
        } = key;
        self.last_namespace = namespace;
        if self.has(namespace) {
            self.last_group.insert(namespace, group);
        } else {
            self.last_group.remove(&namespace);
        }
        Some(uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn namespaces_take_turns_and_so_do_their_groups() {
        let mut queue = FairQueue::default();
        for (namespace, group, uid) in [
            (1, 1, "a"),
            (1, 1, "b"),
            (1, 1, "c"),
            (1, 2, "d"),
            (2, 1, "e"),
            (2, 1, "f"),
            (3, 0, "x"),
        ] {
            queue.push(namespace, group, uid.into(), at(0));
        }
        let next = || queue.take(queue.peek(|namespace| (namespace != 3).then_some(1))?.0);
        assert_eq!(
            std::iter::from_fn(next)
                .map(|uid| uid.to_string())
                .collect::<String>(),
            "aedfbc"
        );
        assert!(!queue.is_empty() && queue.last_group.is_empty());
    }
}
