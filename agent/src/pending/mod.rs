//! Flags a pod that stays Pending too long, and fails or deletes it where a rule says so.

mod cause;
mod decide;
mod diagnosis;
mod evidence;
mod flag;
mod job_policy;
mod lookup;
mod outlook;
mod read_events;
mod request;
mod send;
mod settings;
mod since;
mod state;
mod status;
mod withheld;

pub use cause::Cause;
#[cfg(test)]
pub use cause::Diagnosis;
pub use decide::PendingInputs;
pub use diagnosis::diagnose;
#[cfg(test)]
pub use evidence::{EventMeaning, PodEvent};
pub use evidence::{Evidence, Lookup};
#[cfg(test)]
pub use flag::Flag;
pub use lookup::{Unread, has_live_kubelet, read_evidence};
pub use outlook::PendingOutlook;
pub use request::{PendingRequest, PendingWrite, Removal, RemovalMethod};
pub use settings::{PendingAction, PendingPolicy, PendingSettings};
pub use state::PendingState;
pub use status::PendingStatus;
#[cfg(test)]
pub use status::{Scheduling, Startup, StartupProblem, StartupProgress};
