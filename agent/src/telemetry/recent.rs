//! How the holds of the last minutes have ended. `podhold check` has no Prometheus to take a rate from the counters.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(15 * 60);
const BUCKET: Duration = Duration::from_secs(60);

/// By consumer and result.
type Counts = BTreeMap<(Box<str>, &'static str), i64>;

/// Each bucket with its start, the oldest first.
#[derive(Default)]
pub struct RecentHolds(VecDeque<(Instant, Counts)>);

impl RecentHolds {
    pub fn add(&mut self, consumer: &str, result: &'static str, now: Instant) {
        self.0.retain(|(start, _)| now < *start + WINDOW);
        let (start, mut counts) = self
            .0
            .pop_back_if(|(start, _)| now < *start + BUCKET)
            .unwrap_or((now, Counts::new()));
        *counts.entry((consumer.into(), result)).or_default() += 1;
        self.0.push_back((start, counts));
    }

    /// A consumer and a result come once for each minute.
    pub fn counts(&self, now: Instant) -> impl Iterator<Item = (&str, &'static str, i64)> {
        let buckets = self
            .0
            .iter()
            .filter(move |(start, _)| now < *start + WINDOW);
        buckets
            .flat_map(|(_, counts)| counts)
            .map(|((consumer, result), count)| (&**consumer, *result, *count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_counts_for_fifteen_minutes() {
        let mut recent = RecentHolds::default();
        let start = Instant::now();
        let at = |minutes: u32| start + BUCKET * minutes;
        for minutes in [0, 0, 10] {
            recent.add("a", "missed", at(minutes));
        }
        assert_eq!(
            [14, 15, 25].map(|minutes| recent
                .counts(at(minutes))
                .map(|(.., count)| count)
                .sum::<i64>()),
            [3, 1, 0]
        );
    }
}
