//! When to look at the disk next, and what to do and to measure then.

use std::{collections::BTreeMap, time::Duration};

use super::{MIN_REST, Shipping, WHILE_BUSY, WHILE_FOLLOWING};
use crate::pod::Time;
use crate::shipping::file::{FileState, LogFile};
use crate::shipping::job::{DiskAction, LogJob};
use crate::shipping::{
    inputs::ShipperKind, names::NODE_STATE, pod_logs::PodLogs, restore::NodeState,
};

const WHILE_IDLE: Duration = Duration::from_secs(5);
/// A finished file that was written, opened or closed this recently is worth the faster looks.
const BUSY_FOR: Duration = Duration::from_secs(4);
const SAVE_NODE_EVERY: Duration = Duration::from_secs(60);

impl Shipping {
    pub(super) fn schedule(&mut self, now: Time) {
        let active = || self.pods.values().filter(|logs| !logs.is_idle());
        let is_stopping = |logs: &PodLogs| {
            logs.live.is_deleted && logs.live.stopped_at.is_none() && logs.stored.gone_at.is_none()
        };
        let is_busy = |file: &LogFile| {
            file.sealed_at.is_some()
                && file.state == FileState::Waiting
                && now < file.tailing.active_at() + BUSY_FOR
        };
        let interval = match active().next() {
            // A file that was found just now has yet to be linked, or to be seen as finished.
            _ if !self.actions.is_empty() || active().any(|logs| logs.has_just_stopped(now)) => {
                MIN_REST
            }
            _ if active().any(is_stopping) || self.files().any(is_busy) => WHILE_BUSY,
            Some(_) => WHILE_FOLLOWING,
            None => WHILE_IDLE,
        };
        let wake = active()
            .filter_map(|logs| logs.live.wake)
            .fold(now + interval, Time::min);
        self.next_look = self.next_look.min(wake);
    }

    pub(super) fn job(&mut self, now: Time) -> LogJob {
        let mut job = LogJob::default();
        // The state goes first, so that it names each offer before that exists.
        job.actions
            .extend(self.pods.values_mut().filter_map(|logs| logs.save(now)));
        job.actions.append(&mut self.actions);
        let (seen_at, is_polled) = (
            self.shippers.last_seen,
            self.shippers.under_pods.is_polled(),
        );
        let is_stale = |saved: NodeState| {
            saved.is_polled != is_polled
                || seen_at > saved.shipper_seen_at.map(|time| time + SAVE_NODE_EVERY)
        };
        if self.saved_node.is_none_or(is_stale) {
            let node = self.saved_node.insert(NodeState {
                shipper_seen_at: seen_at,
                is_polled,
            });
            job.actions.push(DiskAction::Save {
                path: NODE_STATE.into(),
                text: serde_json::to_string(node).expect("plain data"),
            });
        }

        let unread = || {
            self.files()
                .filter(|file| file.state == FileState::Waiting && file.read_at().is_none())
        };
        let needs_scan = unread().any(|file| file.is_in_reach() && (file.tailing.needs_scan() || file.sealed_at.is_some() && !file.is_open()))
            // So that the scan which finds a new log does not go unseen.
            || self.pods.values().any(|logs| logs.expects_a_log(now));
        let needs_ping = unread().any(|file| file.covered < file.size || file.sealed_at.is_some())
            || self
                .skips
                .values()
                .any(|skip| skip.is_under_way(self.last_look));
        if !self.is_read_only {
            self.shippers.plan(needs_scan, needs_ping, now, &mut job);
        }
        let mut shippers = BTreeMap::new();
        for logs in self
            .pods
            .values_mut()
            .filter(|logs| !logs.is_idle() || logs.is_over())
        {
            logs.add_to(&mut job);
            for name in logs
                .stored
                .shippers
                .iter()
                .filter(|name| *self.settings.kind_of(name) != ShipperKind::Records)
            {
                if !shippers.contains_key(name) {
                    shippers.insert(name.clone(), self.settings.checkpoint_of(name).cloned());
                }
            }
        }
        job.checkpoints = shippers.into_iter().collect();
        job
    }
}
