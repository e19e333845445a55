//! All about logs. [`Shipping`] takes held pods, and gives acknowledgements for the shippers that have read their logs.
//!
//! It asks for work on the node's disk as a [`LogJob`], and hears of the result as a [`LogInput`].

mod checkpoint;
mod checkpoint_polls;
mod disk;
mod drain;
mod inputs;
mod log;
mod read_progress;
mod record_format;
mod records;
mod retention;
mod run;
mod state;
mod tracker;

pub use checkpoint::CheckpointSpec;
pub use disk::LogStore;
#[cfg(any(test, fuzzing))]
pub use disk::{last_lines, parse_line};
pub use inputs::{LogInput, LogTerms, ShippingSettings};
pub use log::LogJob;
pub use record_format::RecordFormat;
pub use records::{Batch, Buffer, DecodeError, Encoding, MAX_BODY, RecordCounts};
pub use state::Shipping;
