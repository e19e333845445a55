//! Keeps one outage, or one missing right, from logging a line for every pod and every try.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

const REPEAT: Duration = Duration::from_secs(60);

/// `K` tells one kind of trouble from another, and must have few values.
#[derive(Default)]
pub struct Complaints<K>(HashMap<K, Instant>);

impl<K: Eq + Hash> Complaints<K> {
    /// True at most once a minute for each kind.
    pub fn is_due(&mut self, kind: K) -> bool {
        self.0.retain(|_, made| made.elapsed() < REPEAT);
        !self.0.contains_key(&kind) && self.0.insert(kind, Instant::now()).is_none()
    }
}
