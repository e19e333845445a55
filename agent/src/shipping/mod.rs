//! All about logs. [`Shipping`] takes pods, and gives acknowledgements and the account of their logs.
//!
//! It asks for work on the node's disk as a [`LogJob`], and hears of the result as a [`LogInput`].

mod account;
mod checkpoint;
mod context;
mod disk;
mod file;
mod inputs;
mod job;
mod keeping;
mod listing;
mod names;
mod pod_logs;
mod probes;
mod record_format;
mod records;
mod report;
mod restore;
mod retention;
mod run;
mod shippers;
#[cfg(test)]
mod simulation;
mod skip;
mod state;
mod tail;
mod tailing;

pub use account::LogReport;
pub use checkpoint::CheckpointSpec;
pub use disk::{LogStore, remove_everything};
#[cfg(any(test, fuzzing))]
pub use disk::{parse_line, search_wal};
pub use inputs::{LogInput, LogTerms, ShippingSettings};
pub use job::LogJob;
pub use record_format::RecordFormat;
pub use records::{Batch, Buffer, DecodeError, Encoding, MAX_BODY, RecordCounts};
pub use state::{LogOutput, Shipping};
#[cfg(any(test, fuzzing))]
pub use tail::last_lines;
