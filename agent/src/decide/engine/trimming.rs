//! Drops from a pod what this process has no use or no room for. There can be very many, and their authors set their size.

use std::collections::HashSet;

use crate::{
    config::schema::Config,
    model::{
        owner::ARGO_COMPLETED,
        phase::Phase,
        pod::Pod,
        role::Role,
        state::{HoldState, StoredTerms},
    },
};

/// Annotations and labels are kept whole only to hand them to consumers. Past this budget they are fetched on demand.
const BUDGET: usize = 2 << 20;
/// Of a pod outside the budget that has more, only the labels that some decision reads are kept.
const MAX_LABEL_BYTES: usize = 1 << 10;

pub fn budgeted_bytes(pod: &Pod) -> usize {
    pod.annotations.as_ref().map_or(0, |json| json.len() + pod.labels.bytes())
}

/// `used` is what the other pods take of the budget. Returns whether the labels now suit only this configuration.
pub fn trim(pod: &mut Pod, role: Role, config: &Config, used: usize) -> bool {
    if role.is_sweeper() {
        trim_for_sweeper(pod);
    }
    if pod.hold.release.is_some() || used + budgeted_bytes(pod) > BUDGET {
        pod.annotations = None;
    }
    let cuts_labels = pod.annotations.is_none() && pod.labels.bytes() > MAX_LABEL_BYTES;
    if cuts_labels {
        let keys: HashSet<_> = config.selector_keys().chain([ARGO_COMPLETED]).collect();
        pod.labels = pod.labels.iter().filter(|(key, _)| keys.contains(key)).collect();
    }
    cuts_labels
}

fn trim_for_sweeper(pod: &mut Pod) {
    (pod.annotations, pod.containers, pod.hold.undrained, pod.hold.problems) = Default::default();
    if pod.deletion.is_none() && pod.phase == Phase::Pending {
        pod.hold = HoldState { finalizer: pod.hold.finalizer, ..HoldState::default() };
    }
    // Stored terms are all that it needs of a pod that is going.
    if pod.deletion.is_some() && pod.hold.terms != StoredTerms::Absent {
        (pod.labels, pod.overrides, pod.owner) = Default::default();
    }
    if let StoredTerms::Known(terms) = &pod.hold.terms {
        pod.hold.acks = pod.hold.acks.iter().filter(|ack| terms.wait_for.contains(ack)).cloned().collect();
    }
}
