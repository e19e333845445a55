//! Until when the node is to be kept.

use std::time::Duration;

use crate::pod::Time;

/// Karpenter needs this long to take a node: it polls each 10 s, checks again 15 s later, and then drains.
const TIME_TO_REMOVE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy)]
pub struct NodeState {
    /// The latest deadline of the holds that wait for a shipper.
    pub awaited_until: Option<Time>,
    /// When the latest log ended that is still unread. It can outlast its hold, as when the shipper starts late.
    pub latest_unread_end: Option<Time>,
    /// A held pod still runs, which keeps the node by itself.
    pub is_busy: bool,
    pub max_hold: Duration,
}

/// Holds with too little time between them for Karpenter to take the node.
struct Chain {
    ends_by: Time,
    last_kept_at: Time,
}

#[derive(Default)]
pub struct Keeper {
    until: Option<Time>,
    chain: Option<Chain>,
}

impl Keeper {
    /// Returns `None` if the node is free to go.
    pub fn decide(&mut self, node: NodeState, now: Time) -> Option<Time> {
        if let Some(chain) = &mut self.chain
            && let Some(until) = self.until
        {
            chain.last_kept_at = until.min(now);
        }
        self.chain
            .take_if(|chain| chain.last_kept_at + TIME_TO_REMOVE <= now);
        let until = match self.wanted(node, now) {
            None => None,
            Some(_) if node.is_busy => self.until,
            Some(deadline) => {
                // The first hold gets all its time. The others leave Karpenter enough to act within `maxHold`.
                let chain = self.chain.get_or_insert(Chain {
                    ends_by: deadline.max(now + node.max_hold - TIME_TO_REMOVE),
                    last_kept_at: now,
                });
                Some(deadline.min(chain.ends_by))
            }
        };
        self.until = until.filter(|until| now < *until);
        self.until
    }

    fn wanted(&self, node: NodeState, now: Time) -> Option<Time> {
        if node.awaited_until.is_some() {
            return node.awaited_until;
        }
        let limit = node.latest_unread_end? + node.max_hold - TIME_TO_REMOVE;
        // With no deadline left to go by, it is kept in short steps, so that an agent that dies soon lets it go.
        let running = self.until.filter(|until| now < *until);
        let until = running.unwrap_or(now + TIME_TO_REMOVE).min(limit);
        (now < until).then_some(until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, seconds};

    fn waiting(deadline: Option<i64>) -> NodeState {
        NodeState {
            awaited_until: deadline.map(at),
            latest_unread_end: None,
            is_busy: false,
            max_hold: seconds(600),
        }
    }

    fn busy(deadline: Option<i64>) -> NodeState {
        NodeState {
            is_busy: true,
            ..waiting(deadline)
        }
    }

    #[test]
    fn a_node_is_kept_until_the_latest_deadline_and_no_longer_than_a_hold_waits() {
        let mut keeper = Keeper::default();
        assert_eq!(keeper.decide(waiting(None), at(0)), None);
        assert_eq!(keeper.decide(waiting(Some(90)), at(1)), Some(at(90)));
        assert_eq!(keeper.decide(waiting(Some(99)), at(9)), Some(at(99)));
        assert_eq!(keeper.decide(waiting(Some(90)), at(20)), Some(at(90)));
        assert_eq!(keeper.decide(waiting(None), at(30)), None);
    }

    #[test]
    fn a_busy_node_is_neither_kept_nor_kept_longer() {
        let mut keeper = Keeper::default();
        assert_eq!(keeper.decide(busy(Some(90)), at(0)), None);
        assert_eq!(keeper.decide(waiting(Some(91)), at(1)), Some(at(91)));
        assert_eq!(keeper.decide(busy(Some(99)), at(9)), Some(at(91)));
        assert_eq!(keeper.decide(busy(None), at(30)), None);
    }

    #[test]
    fn a_log_that_outlasts_its_hold_keeps_the_node_in_steps_and_not_past_max_hold() {
        let unread = |deadline| NodeState {
            latest_unread_end: Some(at(0)),
            ..waiting(deadline)
        };
        let mut keeper = Keeper::default();
        assert_eq!(keeper.decide(unread(Some(120)), at(0)), Some(at(120)));
        assert_eq!(keeper.decide(unread(None), at(90)), Some(at(120)));
        assert_eq!(keeper.decide(unread(None), at(120)), Some(at(165)));
        for second in 121..2000 {
            let is_kept = keeper.decide(unread(None), at(second)).is_some();
            assert_eq!(is_kept, second < 555, "{second}");
        }
    }

    #[test]
    fn one_hold_gets_all_of_max_hold() {
        let mut keeper = Keeper::default();
        assert_eq!(keeper.decide(waiting(Some(600)), at(0)), Some(at(600)));
    }

    #[test]
    fn holds_that_come_each_minute_leave_time_to_remove_the_node_within_max_hold() {
        for wait in 1..=60 {
            let mut keeper = Keeper::default();
            let mut is_kept = vec![];
            for second in 0..1200 {
                let stop = second - second % 60;
                let deadline = (second < stop + wait).then_some(stop + 90);
                is_kept.push(keeper.decide(waiting(deadline), at(second)).is_some());
            }
            let is_free = |span: &[bool]| !span.contains(&true);
            assert!(is_kept[..600].windows(45).any(is_free), "{wait}");
            assert!(is_kept[600..].contains(&true), "{wait}");
        }
    }
}
