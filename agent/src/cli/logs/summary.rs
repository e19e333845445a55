//! The totals of a list of logs, for `podhold check`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::shipping::{ListedLog, ListedResult};

const MAX_OWNER_KINDS: usize = 8;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    pub results: BTreeMap<ListedResult, u64>,
    /// For logs that were late because no rule holds their pods: the owner's kind, or `""` with no owner, and one such pod.
    pub late_owners: BTreeMap<String, String>,
}

impl Summary {
    pub fn of(logs: &[ListedLog]) -> Self {
        let mut summary = Self::default();
        for log in logs {
            *summary.results.entry(log.result).or_default() += 1;
            if log.result == ListedResult::Late && !log.held {
                let owner = log.owner.as_deref().unwrap_or_default();
                let kind = owner.split('/').next().unwrap_or_default();
                summary.add_late_owner(kind.into(), format!("{}/{}", log.namespace, log.pod));
            }
        }
        summary
    }

    pub fn add(&mut self, other: Self) {
        for (result, count) in other.results {
            let total = self.results.entry(result).or_default();
            *total = total.saturating_add(count);
        }
        for (kind, pod) in other.late_owners {
            self.add_late_owner(kind, pod);
        }
    }

    fn add_late_owner(&mut self, kind: String, pod: String) {
        if self.late_owners.len() < MAX_OWNER_KINDS {
            self.late_owners.entry(kind).or_insert(pod);
        }
    }
}
