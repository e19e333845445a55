//! What the features' explanations of a pod share.

use std::time::Duration;

use super::{duration, time::Time};

/// What a feature needs, besides its own facts, to explain a pod.
pub struct Explainer<'a> {
    pub now: Time,
    /// Why no rule of the feature applies to the pod.
    pub excluded: Option<String>,
    /// Why something that is due has not been done.
    pub why_idle: &'a str,
    /// Takes a word such as "deleted", the time, and whether the rule is a dry run. Returns "will be deleted in 5m".
    pub when: &'a dyn Fn(&str, Time, bool) -> String,
}

pub fn countdown(deadline: Time, now: Time) -> String {
    if deadline < now {
        format!("{} ago", whole_seconds(now.since(deadline)))
    } else {
        format!("in {}", whole_seconds(deadline.since(now)))
    }
}

pub fn whole_seconds(span: Duration) -> String {
    duration::format(Duration::from_secs(span.as_secs()))
}
