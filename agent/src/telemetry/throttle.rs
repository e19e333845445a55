//! Keeps one outage, or one missing right, from logging a line for every pod and every try.

use std::time::{Duration, Instant};
use std::{collections::HashMap, hash::Hash};

/// `K` tells one kind of trouble from another, and must have few values.
pub struct LogThrottle<K> {
    period: Duration,
    last_logged: HashMap<K, Instant>,
}

impl<K: Eq + Hash> LogThrottle<K> {
    pub fn every(period: Duration) -> Self {
        Self {
            period,
            last_logged: HashMap::new(),
        }
    }

    pub fn every_minute() -> Self {
        Self::every(Duration::from_secs(60))
    }

    /// Allows each kind once, until [`Self::reset`].
    pub fn once() -> Self {
        Self::every(Duration::MAX)
    }

    pub fn allows(&mut self, kind: K) -> bool {
        self.last_logged.retain(|_, at| at.elapsed() < self.period);
        !self.last_logged.contains_key(&kind)
            && self.last_logged.insert(kind, Instant::now()).is_none()
    }

    /// The trouble is over. Returns whether any was logged.
    pub fn reset(&mut self) -> bool {
        self.last_logged.drain().count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_passes_once_in_a_period_and_again_after_a_reset() {
        let mut throttle = LogThrottle::once();
        assert_eq!(
            [1, 1, 2].map(|kind| throttle.allows(kind)),
            [true, false, true]
        );
        assert_eq!(
            (throttle.reset(), throttle.reset(), throttle.allows(1)),
            (true, false, true)
        );
        let mut lapsed = LogThrottle::every(Duration::ZERO);
        assert!(lapsed.allows(1) && lapsed.allows(1));
    }
}
