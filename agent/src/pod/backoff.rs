//! Exponential back-off.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The wait after this many earlier tries.
    pub fn delay(self, retries: u32) -> Duration {
        self.first
            .saturating_mul(2_u32.saturating_pow(retries))
            .min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::seconds;

    #[test]
    fn the_delay_doubles_up_to_its_maximum() {
        let backoff = Backoff {
            first: seconds(1),
            max: seconds(5),
        };
        assert_eq!(
            [0, 1, 2, 3, u32::MAX].map(|retries| backoff.delay(retries)),
            [1, 2, 4, 5, 5].map(seconds)
        );
    }
}
