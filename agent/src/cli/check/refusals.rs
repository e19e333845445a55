//! Checks that no flag, removal or detaching keeps being refused.

use super::finding::{Check, Finding};
use super::holds::RefusedPods;
use crate::cli::console::{counted, examples};
use crate::{cli::install::OwnPod, cli::scrape::Scrape};

const CHECK: Check = Check("refusals");
const FIX: &str = "Give podhold the right that is missing, or let its service accounts past that policy or webhook.";

/// Nothing if all is well.
pub fn check(shown: &RefusedPods, scrapes: &[(&OwnPod, Scrape)]) -> Vec<Finding> {
    let of_pods = shown.values().map(|(refusal, pods)| {
        CHECK.failed(
            format!(
                "for {} ({}), {refusal}",
                counted(pods.len(), "pod"),
                examples(pods)
            ),
            FIX,
        )
    });
    // Whatever refuses the change may refuse the condition too.
    let refused = scrapes
        .iter()
        .filter(|(_, scrape)| scrape.is_on("refused_pods") == Some(true));
    let names: Vec<_> = refused.map(|(own, _)| &*own.pod.id.name).collect();
    let of_processes = (shown.is_empty() && !names.is_empty()).then(|| {
        CHECK.failed(
            format!(
                "a change to a pod keeps being refused; see the log of {}",
                examples(&names)
            ),
            FIX,
        )
    });
    of_pods.chain(of_processes).collect()
}
