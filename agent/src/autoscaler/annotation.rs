//! What to write so that the agent's pod keeps its node until a given time.

use crate::pod::{Time, duration};

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

pub struct OwnPod<'a> {
    /// Karpenter counts the duration from this time.
    pub started_at: Time,
    pub value: Option<&'a str>,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Set(String),
    Remove,
    Leave,
}

impl OwnPod<'_> {
    /// `has_set` is true if this process has set the annotation, or has tried to.
    pub fn change(&self, until: Option<Time>, has_set: bool) -> Change {
        let is_ours = has_set && self.value.is_some_and(is_in_seconds);
        let Some(until) = until else {
            return if is_ours {
                Change::Remove
            } else {
                Change::Leave
            };
        };
        // Karpenter takes no duration of zero.
        let seconds = until.since(self.started_at).as_secs().max(1);
        let may_set = match self.value.map(duration::parse) {
            None => true,
            // An equal one is that of this agent's last run, and becomes ours.
            Some(Ok(given)) => is_ours || given.as_secs() <= seconds,
            // Such as "true".
            Some(Err(_)) => false,
        };
        if may_set {
            Change::Set(format!("{seconds}s"))
        } else {
            Change::Leave
        }
    }
}

fn is_in_seconds(value: &str) -> bool {
    value
        .strip_suffix('s')
        .is_some_and(|number| number.parse::<u64>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    fn change(value: Option<&str>, until: Option<i64>, has_set: bool) -> Change {
        let pod = OwnPod {
            started_at: at(100),
            value,
        };
        pod.change(until.map(at), has_set)
    }

    #[test]
    fn the_duration_counts_from_the_pods_start() {
        for value in [None, Some("1m"), Some("90s")] {
            assert_eq!(change(value, Some(190), false), Change::Set("90s".into()));
        }
        assert_eq!(change(None, Some(50), false), Change::Set("1s".into()));
    }

    #[test]
    fn only_the_agents_own_value_is_shortened_or_removed() {
        let own = Some("120s");
        assert_eq!(change(own, Some(190), true), Change::Set("90s".into()));
        assert_eq!(change(own, None, true), Change::Remove);
        for until in [Some(190), None] {
            assert_eq!(change(Some("120s"), until, false), Change::Leave);
            for users in ["true", "2h", ""] {
                assert_eq!(change(Some(users), until, true), Change::Leave);
            }
        }
    }
}
