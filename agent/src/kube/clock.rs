//! The API server's time. Deadlines are on it, so that a node with a wrong clock shortens and lengthens nothing.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::pod::Time;

/// A `Date` header is cut to whole seconds.
const SECOND: Duration = Duration::from_secs(1);
/// Clocks that NTP keeps in step, those of several API servers included, differ by less.
const TOLERANCE: Duration = Duration::from_millis(100);
/// Elapsed time may be off by one part in this many.
const DRIFT: u32 = 2000;

/// The server's time at `at` was between these two.
#[derive(Clone, Copy)]
struct ServerTime {
    earliest: Time,
    latest: Time,
    at: Instant,
}

impl ServerTime {
    fn at(self, at: Instant) -> Self {
        let elapsed = at.duration_since(self.at);
        let drift = elapsed / DRIFT;
        Self {
            earliest: self.earliest + (elapsed - drift),
            latest: self.latest + elapsed + drift,
            at,
        }
    }

    fn allows(self, time: Time, tolerance: Duration) -> bool {
        (self.earliest - tolerance..=self.latest + tolerance).contains(&time)
    }
}

/// Each response narrows down the server's time. The system clock is used while it agrees, since it is more precise.
pub struct Clock {
    server: Cell<Option<ServerTime>>,
    last_reading: Cell<(Time, Instant)>,
}

pub fn system_time() -> Time {
    jiff::Timestamp::now().into()
}

fn distance(a: Time, b: Time) -> Duration {
    a.max(b).since(a.min(b))
}

impl Clock {
    pub fn new() -> Self {
        Self::starting(system_time(), Instant::now())
    }

    fn starting(system: Time, at: Instant) -> Self {
        Self {
            server: Cell::new(None),
            last_reading: Cell::new((system, at)),
        }
    }

    pub fn now(&self) -> Time {
        self.read(system_time(), Instant::now())
    }

    /// Returns true if the node's clock, by which the kubelet dates things, differs from the API server's.
    pub fn is_node_clock_wrong(&self) -> bool {
        self.differs(system_time(), Instant::now())
    }

    fn differs(&self, system: Time, instant: Instant) -> bool {
        distance(system, self.read(system, instant)) > SECOND
    }

    /// `date` is from the response to a request that was under way from `sent` to `received`.
    pub fn observe_date(&self, date: Time, sent: Instant, received: Instant) {
        let new = ServerTime {
            earliest: date,
            latest: date + SECOND + received.duration_since(sent),
            at: received,
        };
        let narrowed = self
            .server
            .get()
            .map(|old| old.at(received))
            .map(|old| ServerTime {
                earliest: old.earliest.max(new.earliest),
                latest: old.latest.min(new.latest),
                at: received,
            });
        // If the two do not overlap, the server's own clock has stepped.
        self.server.set(
            narrowed
                .filter(|both| both.earliest <= both.latest)
                .or(Some(new)),
        );
    }

    fn read(&self, system: Time, instant: Instant) -> Time {
        let (last, read_at) = self.last_reading.get();
        let steady = last + instant.duration_since(read_at);
        let now = match self.server.get().map(|server| server.at(instant)) {
            Some(server) if server.allows(system, TOLERANCE) => system,
            Some(server) if server.allows(steady, Duration::ZERO) => steady,
            // Up to a second late, and never early.
            Some(server) => server.earliest,
            None if distance(system, steady) < SECOND => system,
            None => steady,
        };
        self.last_reading.set((now, instant));
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    const SERVER_START: i64 = 100_000;

    /// Makes a request every 330 ms for a minute. Returns how late the clock is after each, in milliseconds.
    fn lateness(node_offset: impl Fn(u64) -> i64, server_offset: impl Fn(u64) -> i64) -> Vec<i64> {
        let start = Instant::now();
        let time =
            |offset: i64, millis| at(SERVER_START + offset) + Duration::from_millis(millis + 900);
        let clock = Clock::starting(time(node_offset(0), 0), start);
        let after_request = |millis: u64| {
            let server = time(server_offset(millis), millis);
            let instant = start + Duration::from_millis(millis);
            clock.observe_date(
                at(server.0 / at(1).0),
                instant - Duration::from_millis(5),
                instant,
            );
            let system = time(node_offset(millis), millis);
            assert_eq!(clock.differs(system, instant), system != server);
            (server.0 - clock.read(system, instant).0) / 1_000_000
        };
        (330..60_000).step_by(330).map(after_request).collect()
    }

    #[test]
    fn a_right_clock_is_exact_and_a_step_of_it_changes_nothing() {
        for step in [0, 3600, -3600, 3] {
            assert!(
                lateness(|millis| if millis > 5000 { step } else { 0 }, |_| 0)
                    .iter()
                    .all(|late| *late == 0)
            );
        }
    }

    #[test]
    fn a_wrong_clock_is_never_early_and_soon_hardly_late() {
        let wrong_node = [120, -120].map(|offset| lateness(|_| offset, |_| 0));
        let stepped_server =
            [60, -60].map(|step| lateness(|_| 0, |millis| if millis > 5000 { step } else { 0 }));
        for late in wrong_node.iter().chain(&stepped_server) {
            assert!(
                late.iter().all(|late| (0..1000).contains(late)) && late[late.len() - 1] < 50,
                "{late:?}"
            );
        }
    }
}
