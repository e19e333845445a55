//! What the sweeper knows of the agents: which nodes have one that is ready.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::messages::WatchEvent;
use crate::pod::{Time, Uid};

/// The kubelet takes up to about this long to give a changed ConfigMap to each pod.
const CONFIG_SPREADS_IN: Duration = Duration::from_secs(120);
/// Longer than any slack that is of use.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Agents {
    /// Each ready agent's node, and the list in which the watch last showed it.
    ready: BTreeMap<Uid, (Box<str>, u32)>,
    /// For each node: how many of those it has, and when that last fell.
    nodes: HashMap<Box<str>, (usize, Time)>,
    list: u32,
    is_listed: bool,
    /// When the sweeper last took a changed configuration.
    pub reloaded_at: Option<Time>,
}

impl Agents {
    /// Returns true if a node may now need the sweeper.
    pub fn on_watch_event(&mut self, event: WatchEvent, now: Time) -> bool {
        match event {
            WatchEvent::ListStarted { .. } => self.list += 1,
            WatchEvent::Seen(agent) => {
                if let Some(node) = &agent.node
                    && self
                        .ready
                        .insert(agent.id.uid.clone(), (node.clone(), self.list))
                        .is_none()
                {
                    self.nodes.entry(node.clone()).or_default().0 += 1;
                }
            }
            WatchEvent::Gone(uid) => return self.remove(&uid, now),
            WatchEvent::ListDone => {
                let unlisted = self
                    .ready
                    .iter()
                    .filter(|(_, (_, list))| *list != self.list);
                for uid in unlisted.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
                    self.remove(&uid, now);
                }
                self.is_listed = true;
                return true;
            }
            WatchEvent::Healthy(_) => {}
        }
        false
    }

    fn remove(&mut self, uid: &Uid, now: Time) -> bool {
        let Some((node, _)) = self.ready.remove(uid) else {
            return false;
        };
        self.nodes
            .entry(node)
            .and_modify(|found| *found = (found.0 - 1, now));
        self.nodes
            .retain(|_, (count, left_at)| *count > 0 || now < *left_at + FORGET_AFTER);
        true
    }

    /// Returns from when on the sweeper may decide for a node's Pending pods, or `None` while that is the agent's job.
    /// The two may run different rules, so it waits out a rollout. It also waits for a changed configuration to reach
    /// an agent that is no pod, and that it can't see.
    pub fn absent_from(&self, node: &str, slack: Duration) -> Option<Time> {
        let (count, left_at) = self.nodes.get(node).copied().unwrap_or_default();
        let has_spread_at = self.reloaded_at.map(|time| time + CONFIG_SPREADS_IN);
        (self.is_listed && count == 0)
            .then(|| (left_at + slack).max(has_spread_at.unwrap_or_default()))
    }
}
