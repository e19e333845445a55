//! Waiting for conditions, and the time.

use std::time::{Duration, Instant};

use serde_json::Value;

/// Something that is either not there yet or has come with a value.
pub trait Condition {
    type Value;
    fn value(self) -> Option<Self::Value>;
}

impl Condition for bool {
    type Value = ();
    fn value(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Condition for Option<T> {
    type Value = T;
    fn value(self) -> Option<T> {
        self
    }
}

/// The limit is generous: it only decides how soon a broken test gives up.
#[track_caller]
pub fn until<C: Condition>(what: &str, check: impl FnMut() -> C) -> C::Value {
    until_within(90, what, check)
}

#[track_caller]
pub fn until_within<C: Condition>(
    seconds: u64,
    what: &str,
    mut check: impl FnMut() -> C,
) -> C::Value {
    let started = Instant::now();
    loop {
        if let Some(value) = check().value() {
            return value;
        }
        assert!(
            started.elapsed().as_secs() < seconds,
            "waited {seconds} s in vain until {what}"
        );
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(400)),
        );
    }
}

/// Seconds since the epoch.
pub fn now() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

#[track_caller]
pub fn seconds_of(time: &Value) -> f64 {
    let parsed = time
        .as_str()
        .and_then(|text| text.parse::<jiff::Timestamp>().ok());
    parsed
        .unwrap_or_else(|| panic!("{time} is not a time"))
        .as_duration()
        .as_secs_f64()
}

/// In whole seconds, as Kubernetes stores it.
pub fn timestamp(seconds: f64) -> String {
    jiff::Timestamp::from_second(seconds as i64)
        .unwrap()
        .to_string()
}
