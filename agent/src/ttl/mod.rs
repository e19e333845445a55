//! Deletes a finished pod once its time to live has passed.
//!
//! # Flow
//!
//! 1. `settings` gives the pod a TTL, by its phase and by whether its hold missed a consumer or lost a log.
//! 2. `decide` waits until that has passed since the pod's stop. The engine does not ask while the pod is held.
//! 3. If the pod's owner could run it again, `read_owner` finds out whether that has finished. `owners` shares
//!    one such read among all of the owner's pods.
//! 4. The engine deletes the pod, within `limits.removalsPerMinute`, and `report` tells of it.
//!
//! # Guarantees
//!
//! - A delete names the pod's UID and resourceVersion, so it never hits a pod that has changed since the decision.
//! - An owner that can't be read counts as unfinished.
//!
//! # Caveats
//!
//! A pod whose owner podhold does not know gets a TTL only from a rule that names the owner's kind.

mod decide;
mod outlook;
mod owners;
mod read_owner;
mod report;
mod settings;

pub use decide::{TtlDeletion, TtlInputs, TtlRequest};
#[cfg(test)]
pub use outlook::TtlBound;
pub use outlook::{Miss, TtlOutlook, explain_unknown_owner};
pub use owners::Owners;
pub use read_owner::owner_has_finished;
pub use settings::{TtlPolicy, TtlSettings};
