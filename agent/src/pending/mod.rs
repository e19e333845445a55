//! Flags a pod that stays Pending too long, and fails or deletes it where a rule says so.
//!
//! # Flow
//!
//! 1. `status` reads from the pod what is in the way of its start, and `since` from when that counts.
//! 2. `decide` waits for the first timeout that could apply.
//! 3. The status often hides the cause. Then `lookup` reads the pod's Events and claims, and `diagnosis` picks
//!    the cause from the table in `cause`.
//! 4. `flag` gives the pod a label and a condition. They go again when the pod starts.
//! 5. If the rule says so, `decide` reads the evidence once more, and then asks for the fail or the delete.
//!
//! # Guarantees
//!
//! - A pod is flagged before it is failed or deleted, and the evidence for a fail or a delete is at most a few seconds old.
//! - A pod whose owner would replace it without limit is only flagged, unless the rule names the owner's kind.
//!   `withheld` says so in the flag.
//!
//! # Caveats
//!
//! Events expire, and a kubelet drops some. Where nothing shows a cause, it is `Slow`.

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
