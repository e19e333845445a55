//! A start at which a shipper saved each file that was new to it as read. Its checkpoint shows that of a probe.

use std::{ops::Range, time::Duration};

use super::shippers::{SLOWEST_SCAN, Signs};
use crate::pod::Time;

/// Where nothing shows more, the shipper's first scan is taken to reach each log this close to the probe.
const SCAN_TAKES: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Skip {
    /// When the checkpoint showed it.
    pub found_at: Time,
    /// The first scan lies between these.
    from: Time,
    until: Time,
}

impl Skip {
    pub fn new(signs: &Signs, now: Time) -> Self {
        let from = signs
            .started
            .max(signs.left_at + SCAN_TAKES)
            .clamp(now - SLOWEST_SCAN, now - SCAN_TAKES);
        Self {
            found_at: now,
            from,
            until: now + SCAN_TAKES,
        }
    }

    /// A shipper answers no probe until its first scan has ended.
    pub fn observe(&mut self, signs: &Signs, since: Time, now: Time) {
        if self.is_under_way(since) && signs.awake_at.is_some_and(|time| time <= self.found_at) {
            self.until = self.until.max(now).min(self.found_at + SLOWEST_SCAN);
        }
    }

    pub fn is_under_way(&self, now: Time) -> bool {
        now <= self.until
    }

    /// Returns true if that scan may have made an entry that appeared between these times.
    pub fn may_explain(&self, appeared: &Range<Time>) -> bool {
        appeared.start < self.until && self.from < appeared.end
    }
}
