//! The process that acts on a pod, and what keeps it from doing so.

use crate::pod::{Pod, Time, countdown};
use crate::{cli::install::Install, cli::scrape::Scrape, engine::Snapshot, kube::Api};

/// The agent of the pod's node, or for a pod with no node the sweeper.
pub enum Actor {
    Unknown(String),
    Absent,
    DryRun,
    /// The pod is being explained by a file that is not the installed one.
    OtherConfiguration,
    Ready {
        name: String,
        is_at_limit: Option<bool>,
    },
}

impl Actor {
    pub async fn find(api: &Api, install: &Result<Install, String>, pod: &Snapshot) -> Self {
        match install
            .as_ref()
            .map(|install| install.in_charge_of(pod.node.as_deref()))
        {
            Err(why) => Self::Unknown(why.clone()),
            Ok(None) => Self::Absent,
            Ok(Some(own)) if own.dry_run => Self::DryRun,
            Ok(Some(own)) => {
                let is_at_limit = match pod.phase.is_terminal() || pod.pending.flag.is_some() {
                    true => Scrape::of(api, own)
                        .await
                        .ok()
                        .and_then(|scrape| scrape.is_on("removal_limit_reached")),
                    false => None,
                };
                Self::Ready {
                    name: own.pod.id.to_string(),
                    is_at_limit,
                }
            }
        }
    }

    /// Says why something that is due has not been done.
    pub fn why_idle(&self, pod: &Pod) -> String {
        match (self, &pod.node) {
            (Self::Absent, Some(node)) => format!("no agent is ready on node {node}"),
            (Self::Absent, None) => "no sweeper is ready".into(),
            (Self::OtherConfiguration, _) => "this is not the installed configuration".into(),
            (Self::DryRun, _) => "podhold is running as a dry run".into(),
            (Self::Ready { name, .. }, _) => {
                format!("{name} has not done so yet; if that lasts, its log says why")
            }
            (Self::Unknown(why), _) => format!("no agent has done so, and {why}"),
        }
    }

    /// Returns words such as "will be deleted in 5m". `limit` is that on removals, if it applies.
    pub fn when(
        &self,
        pod: &Snapshot,
        (done, at): (&str, Time),
        is_dry_run: bool,
        limit: Option<usize>,
        now: Time,
    ) -> String {
        let obstacle = match (self, limit) {
            _ if is_dry_run => "its rule is a dry run".into(),
            (_, Some(0)) => "the rate limit, limits.removalsPerMinute, is 0".into(),
            (Self::DryRun | Self::OtherConfiguration, _) => self.why_idle(pod),
            (Self::Absent, _) if pod.phase.is_terminal() => self.why_idle(pod),
            _ if now < at => return format!("will be {done} {}", countdown(at, now)),
            _ if pod.refusal.is_some() => "the API server keeps refusing podhold's change".into(),
            (
                Self::Ready {
                    is_at_limit: Some(true),
                    ..
                },
                Some(limit),
            ) => {
                format!("waits for the rate limit: limits.removalsPerMinute is {limit}")
            }
            (
                Self::Ready {
                    is_at_limit: None, ..
                }
                | Self::Unknown(_),
                Some(limit),
            ) => format!(
                "has not been. Without the agent's metrics, podhold cannot tell whether the rate limit of {limit} a \
                 minute (limits.removalsPerMinute) is why"
            ),
            _ => self.why_idle(pod),
        };
        match now < at {
            true => format!("would be {done} {}, but {obstacle}", countdown(at, now)),
            false => format!("is due to be {done}, but {obstacle}"),
        }
    }
}
