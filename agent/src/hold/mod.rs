//! Holds a pod's deletion: the terms, the stop, the state on the pod, and when a hold ends.

mod decide;
mod detach;
mod explain;
mod finalizer_conflict;
pub mod migration;
mod note;
mod noting;
mod report;
mod send;
mod settings;
mod state;
mod state_format;
mod stop;
mod tracker;

pub use decide::{HoldDecision, HoldInputs, HoldStatus, decide, sweep};
pub use detach::{Detach, Lingering};
pub use explain::{HoldSummary, consumer_names};
pub use note::{HOLD_WAITING, HoldNote};
pub use noting::Noting;
pub use report::{init_metrics, report_conflict, report_missed, report_waiting};
pub use settings::{HoldSettings, Terms};
pub use state::{FINALIZER, HoldChange, HoldState, HoldWrite, StoredTerms};
#[cfg(test)]
pub use state::{Outcome, Release};
#[cfg(any(test, fuzzing))]
pub use state_format::{FORMAT_1_TERMS, PROBLEMS, RELEASED, STOPPED, TERMS, UNDRAINED};
pub use stop::{StopObservation, StopTime};
pub use tracker::HoldTracker;
