//! Deletes a finished pod once its time to live has passed.

mod decide;
mod outlook;
mod owners;
mod read_owner;
mod report;
mod settings;

pub use decide::{TtlDeletion, TtlInputs, TtlRequest};
#[cfg(test)]
pub use outlook::TtlBound;
pub use outlook::{TtlOutlook, explain_unknown_owner};
pub use owners::Owners;
pub use read_owner::owner_has_finished;
pub use settings::{TtlPolicy, TtlSettings};
