//! `limits.removalsPerMinute`, shared so that one namespace cannot make the others wait for the next minute.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::pod::Time;

const MINUTE: Duration = Duration::from_secs(60);
/// Spread over a minute, so few would be too far apart to help anyone.
const MIN_BURST: usize = 10;

/// Who has a share of the limit.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Remover {
    /// A hash.
    pub namespace: u64,
    /// A TTL's deletes and the actions on stuck pods each have their own share.
    pub is_ttl: bool,
}

pub struct RemovalLimit {
    pub per_minute: usize,
    /// Each removal of the last minute, oldest first.
    recent: VecDeque<(Time, Remover)>,
    counts: HashMap<Remover, usize>,
}

impl RemovalLimit {
    pub fn new(per_minute: usize) -> Self {
        Self {
            per_minute,
            recent: VecDeque::new(),
            counts: HashMap::new(),
        }
    }

    pub fn add(&mut self, remover: Remover, now: Time) {
        self.recent.push_back((now, remover));
        *self.counts.entry(remover).or_default() += 1;
    }

    pub fn forget_old(&mut self, now: Time) {
        while let Some((_, remover)) = self.recent.pop_front_if(|(at, _)| *at + MINUTE <= now) {
            let count = self.counts.entry(remover).or_default();
            *count -= 1;
            if *count == 0 {
                self.counts.remove(&remover);
            }
        }
    }

    pub fn used_by(&self, remover: Remover) -> usize {
        self.counts.get(&remover).copied().unwrap_or(0)
    }

    /// So many may go at once. The rest are spread over the minute, so that a turn always comes soon.
    fn burst(&self) -> usize {
        self.per_minute
            .div_ceil(2)
            .max(self.per_minute.min(MIN_BURST))
    }

    /// So many are kept free for those that have had few.
    pub fn reserve(&self) -> usize {
        (self.per_minute - self.burst()) / 5
    }

    /// Whoever has had fewer than this may use the reserve: few at all, or far fewer than the busiest.
    pub fn few(&self) -> usize {
        let most = self.counts.values().max().unwrap_or(&0);
        most.saturating_sub(self.reserve()).max(self.reserve())
    }

    /// From when one more may go, with `taken` places in flight or reserved. `None` if no time will do.
    pub fn next_at(&self, taken: usize) -> Option<Time> {
        let free = self.burst().checked_sub(taken).filter(|free| *free > 0)?;
        let steps = self.per_minute + 1 - self.burst();
        let past_burst = self.recent.iter().rev().skip(free - 1).zip(1..=steps);
        let times = past_burst.map(|((at, _), step)| *at + MINUTE * step as u32 / steps as u32);
        Some(times.max().unwrap_or_default())
    }

    pub fn has_room(&self, taken: usize, now: Time) -> bool {
        self.next_at(taken).is_some_and(|at| at <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, seconds};

    #[test]
    fn no_minute_has_more_than_the_limit_and_no_gap_is_long() {
        for (per_minute, longest_gap) in [(1, 60), (10, 60), (33, 4), (120, 1), (1000, 1)] {
            let mut limit = RemovalLimit::new(per_minute);
            let mut times = vec![at(0)];
            while times.len() <= 5 * per_minute {
                let now = limit.next_at(0).unwrap().max(times[times.len() - 1]);
                limit.forget_old(now);
                limit.add(Remover::default(), now);
                times.push(now);
            }
            assert!(
                times[1..]
                    .windows(per_minute + 1)
                    .all(|run| run[0] + MINUTE <= run[per_minute]),
                "{per_minute}"
            );
            assert!(
                times
                    .windows(2)
                    .all(|pair| pair[1] <= pair[0] + seconds(longest_gap)),
                "{per_minute}"
            );
            assert!(
                times[5 * per_minute] < at(300),
                "{per_minute}: the whole limit is there to use"
            );
        }
        assert_eq!(RemovalLimit::new(0).next_at(0), None);
    }
}
