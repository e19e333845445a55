//! Stopped pods that wait for a consumer, in the order in which they began to. `/v1/holds` pages through it.

use std::{collections::BTreeMap, ops::Bound};

use crate::model::pod::Uid;

#[derive(Default)]
pub struct WaitingList {
    pods: BTreeMap<u64, Uid>,
    last_position: u64,
}

impl WaitingList {
    /// `position` is the pod's own note of its place in the list.
    pub fn set(&mut self, uid: &Uid, position: &mut Option<u64>, is_waiting: bool) {
        match (*position, is_waiting) {
            (None, true) => {
                self.last_position += 1;
                self.pods.insert(self.last_position, uid.clone());
                *position = Some(self.last_position);
            }
            (Some(old), false) => {
                self.pods.remove(&old);
                *position = None;
            }
            _ => {}
        }
    }

    pub fn last_position(&self) -> u64 {
        self.last_position
    }

    pub fn after(&self, position: u64) -> impl Iterator<Item = (&u64, &Uid)> {
        self.pods.range((Bound::Excluded(position), Bound::Unbounded))
    }
}
