//! The Events that wait to be sent. Namespaces take turns, so that no flood of one's delays another's.

use std::collections::{BTreeMap, VecDeque};

/// Flags wait for their Events, but releases cannot, and every hold on a node may expire at once.
const MAX_EVENTS: usize = 16_384;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub namespace: String,
    pub reason: &'static str,
}

pub struct EventQueue<T> {
    lanes: BTreeMap<Lane, VecDeque<T>>,
    last_served: Lane,
    /// By reason.
    counts: BTreeMap<&'static str, usize>,
}

impl<T> EventQueue<T> {
    pub fn new() -> Self {
        Self {
            lanes: BTreeMap::new(),
            last_served: Lane::default(),
            counts: BTreeMap::new(),
        }
    }

    pub fn count(&self, reason: &str) -> usize {
        self.counts.get(reason).copied().unwrap_or(0)
    }

    /// Returns false if there is no room for the event.
    pub fn push(&mut self, lane: Lane, max_in_lane: usize, event: T) -> bool {
        let has_room = self.counts.values().sum::<usize>() < MAX_EVENTS
            && self
                .lanes
                .get(&lane)
                .is_none_or(|waiting| waiting.len() < max_in_lane);
        if has_room {
            *self.counts.entry(lane.reason).or_default() += 1;
            self.lanes.entry(lane).or_default().push_back(event);
        }
        has_room
    }

    pub fn pop(&mut self) -> Option<T> {
        let later = self
            .lanes
            .range(self.last_served.clone()..)
            .find(|(lane, _)| **lane != self.last_served);
        let (lane, _) = later.or(self.lanes.first_key_value())?;
        self.last_served = lane.clone();
        let mut waiting = self.lanes.remove(&self.last_served)?;
        let event = waiting.pop_front();
        *self.counts.entry(self.last_served.reason).or_default() -= 1;
        if !waiting.is_empty() {
            self.lanes.insert(self.last_served.clone(), waiting);
        }
        event
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_take_turns_and_each_has_its_own_room() {
        let mut queue = EventQueue::new();
        let events = [
            ("a", "X", '1'),
            ("a", "X", '2'),
            ("a", "X", '3'),
            ("a", "Y", '4'),
            ("b", "X", '5'),
        ];
        let taken = events.map(|(namespace, reason, event)| {
            queue.push(
                Lane {
                    namespace: namespace.into(),
                    reason,
                },
                2,
                event,
            )
        });
        assert_eq!(
            (taken, queue.count("X")),
            ([true, true, false, true, true], 3)
        );
        assert_eq!(
            std::iter::from_fn(|| queue.pop()).collect::<String>(),
            "1452"
        );
        assert_eq!(queue.count("X"), 0);
    }
}
