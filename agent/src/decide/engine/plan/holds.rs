//! Fits a hold's write to what the process may write, and to what the pod will take.

use crate::{
    decide::engine::{state::EngineOptions, tracked_pod::TrackedPod},
    model::state::{HoldChange, TermsChange},
};

const MAX_REFUSED_RELEASES: u8 = 5;

pub fn keep_stored_terms(change: &mut HoldChange) {
    if matches!(change.terms, TermsChange::Set(_)) {
        change.terms = TermsChange::Keep;
    }
}

pub fn fit_release(tracked: &TrackedPod, options: EngineOptions, change: &mut HoldChange) {
    let (pod, requests) = (&tracked.pod, &tracked.requests);
    // A pod with no room for the release's mark would refuse it for ever. One that is going needs none.
    let refuses_mark = requests.is_full || pod.deletion.is_some() && requests.refused_releases >= MAX_REFUSED_RELEASES;
    if refuses_mark && change.release.is_some() {
        change.finalizer_only = true;
        if !pod.hold.finalizer {
            *change = HoldChange::default();
        }
    }
    if let Some(lingering) = &pod.lingering
        && change.finalizer == Some(false)
    {
        // A dry run undoes only a detaching that a real run has made.
        change.wakes_argo = if options.dry_run { lingering.is_hidden_from_argo() } else { lingering.needs_wake };
    }
}
