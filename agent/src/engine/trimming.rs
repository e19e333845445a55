//! Drops from a pod what this process has no use or no room for. Pods' authors set their number and size.

use std::collections::HashSet;

use super::{freshness::SeenVia, snapshot::Snapshot};
use crate::config::Config;
use crate::hold::{HoldState, StoredTerms, WaitReasons};
use crate::pod::{ARGO_COMPLETED, Labels, Overrides, Role};

/// Details and labels are kept whole only to hand them to consumers. Past this budget they are fetched on demand.
const BUDGET: usize = 2 << 20;
/// A pod outside the budget that has more labels keeps only those that some decision reads.
const MAX_LABEL_BYTES: usize = 1 << 10;

pub fn budgeted_bytes(pod: &Snapshot) -> usize {
    pod.details
        .as_ref()
        .map_or(0, |json| json.len() + pod.labels.bytes())
}

/// `used` is what the other pods take of the budget. Returns true if the labels now suit only this configuration.
pub fn trim(pod: &mut Snapshot, via: SeenVia, role: Role, config: &Config, used: usize) -> bool {
    if role != Role::Agent {
        trim_for_sweeper(pod, via);
    }
    if pod.hold.release.is_some() || used + budgeted_bytes(pod) > BUDGET {
        pod.details = None;
    }
    let cuts_labels = pod.details.is_none() && pod.labels.bytes() > MAX_LABEL_BYTES;
    if cuts_labels {
        let keys: HashSet<_> = config.selector_keys().chain([ARGO_COMPLETED]).collect();
        pod.labels = pod
            .labels
            .iter()
            .filter(|(key, _)| keys.contains(key))
            .collect();
    }
    cuts_labels
}

fn trim_for_sweeper(pod: &mut Snapshot, via: SeenVia) {
    pod.details = None;
    pod.containers = Box::default();
    pod.owner_name = None;
    pod.host_access = None;
    pod.hold.reasons = WaitReasons::default();
    if pod.is_pending() {
        pod.hold = HoldState {
            finalizer: pod.hold.finalizer,
            ..HoldState::default()
        };
    }
    // Stored terms are all that the sweeper needs of a pod that is going, and by its metadata it decides nothing.
    if pod.deletion.is_some() && pod.hold.terms != StoredTerms::Absent || via == SeenVia::Metadata {
        pod.labels = Labels::default();
        pod.overrides = Overrides::default();
        pod.owner = None;
    }
    if let StoredTerms::Known(terms) = &pod.hold.terms {
        pod.hold.acks = pod
            .hold
            .acks
            .iter()
            .filter(|ack| terms.wait_for.contains(ack))
            .cloned()
            .collect();
    }
}
