//! What the sweeper knows of the agents: which nodes have one that is ready.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::messages::WatchEvent;
use crate::pod::{Time, Uid};

/// The kubelet takes up to about this long to give a changed ConfigMap to each pod.
const CONFIG_SPREADS_IN: Duration = Duration::from_secs(120);
/// Longer than any slack that is of use.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

struct ReadyAgent {
    node: Box<str>,
    /// The list in which the watch last showed it.
    list: u32,
}

#[derive(Clone, Copy, Default)]
struct NodeAgents {
    ready: usize,
    /// When one last ceased to be ready.
    left_at: Time,
}

#[derive(Default)]
pub struct Agents {
    ready: BTreeMap<Uid, ReadyAgent>,
    nodes: HashMap<Box<str>, NodeAgents>,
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
                if let Some(node) = &agent.node {
                    self.add(&agent.id.uid, node);
                }
            }
            WatchEvent::Gone(uid) => return self.remove(&uid, now),
            WatchEvent::ListDone => {
                let unlisted = self
                    .ready
                    .iter()
                    .filter(|(_, agent)| agent.list != self.list);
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

    fn add(&mut self, uid: &Uid, node: &str) {
        let agent = ReadyAgent {
            node: node.into(),
            list: self.list,
        };
        if self.ready.insert(uid.clone(), agent).is_none() {
            self.nodes.entry(node.into()).or_default().ready += 1;
        }
    }

    fn remove(&mut self, uid: &Uid, now: Time) -> bool {
        let Some(agent) = self.ready.remove(uid) else {
            return false;
        };
        if let Some(node) = self.nodes.get_mut(&agent.node) {
            node.ready -= 1;
            node.left_at = now;
        }
        self.nodes
            .retain(|_, node| node.ready > 0 || now < node.left_at + FORGET_AFTER);
        true
    }

    /// Returns from when on the sweeper may decide for a node's Pending pods, or `None` while that is the agent's job.
    /// The two may run different rules, so it waits out a rollout. It also waits for a changed configuration to reach
    /// an agent that is no pod, and that it can't see.
    pub fn absent_from(&self, node: &str, slack: Duration) -> Option<Time> {
        let node = self.nodes.get(node).copied().unwrap_or_default();
        if !self.is_listed || node.ready > 0 {
            return None;
        }
        let has_spread_at = self.reloaded_at.map(|time| time + CONFIG_SPREADS_IN);
        Some((node.left_at + slack).max(has_spread_at.unwrap_or_default()))
    }
}
