//! Says which pods are flagged as stuck in Pending. That is no fault of podhold's, so it never fails.

use super::finding::{Check, Finding};
use crate::cli::console::{counted, examples};

const CHECK: Check = Check("stuck");

/// Each pod is given with its cause. Nothing if the pods could not be listed.
pub fn check(pods: Option<&[String]>) -> Option<Finding> {
    let pods = pods?;
    if pods.is_empty() {
        return Some(CHECK.ok("no pod is stuck in Pending"));
    }
    let message = format!(
        "{} stuck in Pending: {}",
        counted(pods.len(), "pod"),
        examples(pods)
    );
    Some(CHECK.warning(
        message,
        "podhold status -n NAMESPACE POD says what is in its way.",
    ))
}
