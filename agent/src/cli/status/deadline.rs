//! Finds the Jobs and pods that have run past their `activeDeadlineSeconds`. Such a Job's pods show only that they are deleted.

use crate::cli::events::{self, ListedEvent};
use crate::kube::Api;
use crate::pod::{Pod, fingerprint};
use crate::shipping::ListedLog;

pub const REASON: &str = "DeadlineExceeded";

pub struct ExceededDeadlines(Vec<ListedEvent>);

impl ExceededDeadlines {
    /// It goes by Events, which outlast a Job with a TTL. If those can't be read, it knows of none.
    pub async fn find(api: &Api, namespace: Option<&str>) -> Self {
        let found = events::list(api, namespace, &format!("reason={REASON}")).await;
        Self(found.unwrap_or_default())
    }

    pub fn has_killed(&self, pod: &Pod) -> bool {
        self.0.iter().any(|event| {
            let uid = &event.involved_object.uid;
            *uid == pod.id.uid || pod.deletion.is_some() && fingerprint(uid) == pod.owner_id
        })
    }

    /// The same for a pod that has gone, and is known only by its log.
    pub fn has_ended(&self, log: &ListedLog) -> bool {
        self.0.iter().any(|event| {
            let about = &event.involved_object;
            about.uid == log.uid
                || log.owner.as_deref() == Some(&format!("{}/{}", about.kind, about.name))
        })
    }
}
