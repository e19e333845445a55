//! Holds a pod's deletion with a finalizer, until its consumers have acknowledged or its time is up.
//!
//! # Flow
//!
//! 1. `settings` turns the pod's rule and annotations into [`Terms`]: whom to wait for, and for how long.
//! 2. `decide` asks for the finalizer and the terms. The terms follow the rule until the pod stops or is deleted.
//! 3. `stop` dates the pod's stop. All waits count from then.
//! 4. Acknowledgements come from the hook, from a label or from `shipping`. `decide` ends the hold once the
//!    delay has passed and nobody is missing, or else at the deadline.
//! 5. `tracker` fits that write to what came of earlier ones, `send` makes it, and `report` tells of it.
//!
//! A hold can end in three more ways:
//!
//! - If the agent is away, the sweeper calls [`sweep`]. That makes the same decision a little later, and only for a
//!   pod that is being deleted.
//! - `podhold release` writes [`HoldState::manual_release`].
//! - It is cancelled, which leaves no mark, so the pod can be held again. `decide` cancels the hold of a running pod
//!   that no rule selects any more, or if `maxHold` is `0s`. The uninstall's `podhold cleanup` cancels every hold.
//!
//! While a hold lasts, `detach` makes a deleted pod look gone to its owner, and `slow_holds` has an Event say why
//! it is slow. `state_format` reads and writes the pod's conditions, and `migration` moves older formats into them.
//!
//! # Guarantees
//!
//! - All that a deadline depends on is on the pod. So a restarted agent, or the sweeper, finds the same one.
//! - Each fact has a condition of its own. So a write that arrives late removes no acknowledgement and no release.
//! - Only `send` and `report` do I/O.
//!
//! # Caveats
//!
//! A pod whose deletion began before the finalizer was on can't be held, and is reported as missed.

mod decide;
mod detach;
mod explain;
mod finalizer_conflict;
pub mod migration;
mod report;
mod send;
mod settings;
mod slow_holds;
mod state;
mod state_format;
mod stop;
mod tracker;
mod wait_reasons;

pub use decide::{HoldDecision, HoldInputs, HoldStatus, decide, sweep};
pub use detach::{Detach, Lingering};
pub use explain::{HoldSummary, consumer_names};
pub use report::{init_metrics, report_conflict, report_missed, report_waiting};
pub use settings::{HoldSettings, Terms};
pub use slow_holds::SlowHold;
pub use state::{FINALIZER, HoldChange, HoldState, HoldWrite, StoredTerms, WriteMode};
#[cfg(test)]
pub use state::{Outcome, Release};
#[cfg(any(test, fuzzing))]
pub use state_format::{FORMAT_1_TERMS, PROBLEMS, RELEASED, STOPPED, TERMS, UNDRAINED};
pub use stop::{StopObservation, StopTime};
pub use tracker::HoldTracker;
pub use wait_reasons::{HOLD_WAITING, WaitReasons};
