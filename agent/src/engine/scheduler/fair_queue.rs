//! A queue in which namespaces take turns, and so do the groups within each.

use std::collections::{BTreeMap, HashMap};

use crate::pod::{Time, Uid};

/// Hashes of the namespace and the group, and the order of arrival.
pub type QueueKey = (u64, u64, u64);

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
        self.pods
            .range((namespace, 0, 0)..=(namespace, u64::MAX, u64::MAX))
            .next()
            .is_some()
    }

    pub fn push(&mut self, namespace: u64, group: u64, uid: Uid, now: Time) {
        self.arrivals += 1;
        self.pods
            .insert((namespace, group, self.arrivals), (uid, now));
    }

    /// Returns the pod whose turn it is among the namespaces of the lowest `rank`, and when it joined.
    /// A namespace that has no rank may not go.
    pub fn peek(&self, rank: impl Fn(u64) -> Option<usize>) -> Option<(QueueKey, Time)> {
        let after = |namespace| {
            let mut later = self
                .pods
                .range((namespace, u64::MAX, u64::MAX)..)
                .chain(&self.pods);
            later.next().map(|(key, _)| key.0)
        };
        let first = after(self.last_namespace)?;
        let in_turn =
            std::iter::successors(Some(first), |at| after(*at).filter(|next| *next != first));
        let mut ranked = in_turn.filter_map(|namespace| Some((rank(namespace)?, namespace)));
        let mut best = ranked.next()?;
        while best.0 > 0
            && let Some(other) = ranked.next()
        {
            best = std::cmp::min_by_key(best, other, |(rank, _)| *rank);
        }
        let (_, namespace) = best;

        let from = |group, arrival| {
            self.pods
                .range((namespace, group, arrival)..=(namespace, u64::MAX, u64::MAX))
        };
        let later_group = self
            .last_group
            .get(&namespace)
            .and_then(|last| from(*last, u64::MAX).next());
        let (key, (_, joined)) = later_group.or_else(|| from(0, 0).next())?;
        Some((*key, *joined))
    }

    pub fn take(&mut self, key: QueueKey) -> Option<Uid> {
        let (uid, _) = self.pods.remove(&key)?;
        let (namespace, group, _) = key;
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
