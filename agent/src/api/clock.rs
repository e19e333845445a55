//! The time, proof against a system clock that jumps.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use crate::model::time::Time;

/// A larger difference between the system clock and elapsed time is a jump, not drift.
const JUMP: Duration = Duration::from_secs(1);

/// Follows the system clock, but takes a jump only once the API server's clock sides with it.
/// Otherwise one bad time sync would end every hold on the node at once.
pub struct Clock {
    anchor: Cell<(Time, Instant)>,
}

fn system_time() -> Time {
    jiff::Timestamp::now().into()
}

fn distance(a: Time, b: Time) -> Duration {
    a.max(b).since(a.min(b))
}

impl Clock {
    pub fn new() -> Self {
        Self { anchor: Cell::new((system_time(), Instant::now())) }
    }

    pub fn now(&self) -> Time {
        self.read(system_time(), Instant::now(), None)
    }

    pub fn observe_server_time(&self, server_time: Time) {
        self.read(system_time(), Instant::now(), Some(server_time));
    }

    fn read(&self, system: Time, instant: Instant, server: Option<Time>) -> Time {
        let (anchor, anchored_at) = self.anchor.get();
        let steady = anchor + instant.duration_since(anchored_at);
        let confirmed = server.is_some_and(|server| distance(server, system) < distance(server, steady));
        let now = if confirmed || distance(system, steady) < JUMP { system } else { steady };
        self.anchor.set((now, instant));
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, seconds};

    #[test]
    fn a_jump_counts_only_when_the_api_server_confirms_it() {
        for jumped in [4600, 10] {
            let start = Instant::now();
            let clock = Clock { anchor: Cell::new((at(1000), start)) };
            assert_eq!(clock.read(at(jumped), start + seconds(1), None), at(1001));
            assert_eq!(clock.read(at(jumped + 1), start + seconds(2), Some(at(1002))), at(1002));
            assert_eq!(clock.read(at(jumped + 2), start + seconds(3), Some(at(jumped + 2))), at(jumped + 2));
        }
    }
}
