//! Finds the Jobs that have run past their `activeDeadlineSeconds`. Such a Job's pods show only that they are deleted.

use crate::cli::events::{self, ListedEvent};
use crate::kube::Api;
use crate::pod::{Pod, fingerprint};

pub const REASON: &str = "DeadlineExceeded";

pub struct ExpiredJobs(Vec<ListedEvent>);

impl ExpiredJobs {
    /// It goes by Events, which outlast a Job with a TTL. If those can't be read, it knows of none.
    pub async fn find(api: &Api, namespace: Option<&str>) -> Self {
        let fields = format!("involvedObject.kind=Job,reason={REASON}");
        Self(
            events::list(api, namespace, &fields)
                .await
                .unwrap_or_default(),
        )
    }

    pub fn has_killed(&self, pod: &Pod) -> bool {
        let is_owner =
            |event: &ListedEvent| fingerprint(&event.involved_object.uid) == pod.owner_id;
        pod.deletion.is_some() && self.0.iter().any(is_owner)
    }

    /// For a pod that has gone. `owner` is as in `Job/NAME`.
    pub fn includes(&self, owner: &str) -> bool {
        let name = owner.strip_prefix("Job/");
        self.0
            .iter()
            .any(|event| Some(&*event.involved_object.name) == name)
    }
}
