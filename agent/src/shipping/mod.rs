//! All about logs: it keeps them, gets them to the node's shipper, and accounts for each.
//!
//! # Flow
//!
//! [`Shipping`] is told of each pod, and asks for work on the node's disk as a [`LogJob`], about once
//! a second. `disk` does the job and answers with a [`LogInput`]. Then, in this order:
//!
//! 1. `shippers` works out whether the node has a shipper and whether that is at work, from
//!    `probes` and from the pods that are `candidates`.
//! 2. `listing` matches each run's files with the kubelet's folder.
//! 3. `reading` moves each file's cursor by checkpoints and records, or else by `tailing`.
//!    `start_gaps` finds the bytes that a shipper has left out by beginning at the end of a file.
//! 4. `decide` gives a file that has ended its result, or finds that it is out of the shipper's reach.
//!    `account` names the results, and the few other places that give one.
//! 5. `keeping` and `offers` ask for the links and copies, and `retention` for removals.
//! 6. `run` counts a container's run once its files are done, and `pod_logs` acknowledges the hold.
//!
//! `podhold logs` has a process of its own on the node, the [`Archive`]. It lists logs with `catalog`, from the pods'
//! notes and the `journal`, and turns their files into `text`.
//!
//! The sweeper has one part here. Before it ends a hold that waits for a shipper, `read_node` asks whether the node is
//! still there. If it is not, `node_gone` names the logs that went with it.
//!
//! # Guarantees
//!
//! - A file's bytes are kept whatever is believed of the shipper. So a wrong guess loses nothing.
//! - Bytes are offered only on evidence that they are unread. In doubt the result is `unknown`.
//!   The exception is in `start_gaps`: what a shipper may have skipped at its start, as on a new node.
//! - Only `disk`, `read_node` and `report` do I/O or read a clock. The simulation runs all the rest.
//!
//! # Caveats
//!
//! The kernel shows that a file was read, but not by whom or how far, and nothing shows delivery.
//! A case that would need a flag or a timer of its own is better counted as `unknown`.

mod account;
mod candidates;
mod catalog;
mod checkpoint;
mod decide;
mod disk;
mod file;
mod inputs;
mod job;
mod journal;
mod keeping;
mod listed_log;
mod listing;
mod log_filter;
mod names;
mod node_gone;
mod offers;
mod pod_logs;
mod poll;
mod probes;
mod proofs;
mod read_node;
mod reading;
mod record_format;
mod records;
mod report;
mod retention;
mod run;
mod shipper_status;
mod shippers;
#[cfg(test)]
mod simulation;
mod start_gaps;
mod state;
mod tail;
mod tailing;
mod text;
mod timing;

pub use account::{LogReport, LossReason};
pub use checkpoint::CheckpointSpec;
pub use disk::{Archive, LogStore, removal_command, uninstall};
#[cfg(any(test, fuzzing))]
pub use disk::{parse_line, search_wal};
pub use inputs::{LogInput, LogTerms, ShippingSettings};
pub use job::LogJob;
pub use listed_log::{ListedLog, ListedResult, LogOnNode};
pub use log_filter::{LISTED_FOR, LogFilter, Target};
pub use names::PodName;
#[cfg(test)]
pub use node_gone::lost_logs;
pub use read_node::{UnreadOnNode, lost_with_node};
pub use record_format::RecordFormat;
pub use records::{Batch, Buffer, DecodeError, Encoding, MAX_BODY, RecordCounts};
pub use report::LOGS_LOST;
pub use state::{LogOutput, Shipping};
#[cfg(any(test, fuzzing))]
pub use tail::last_lines;
pub use text::TextOptions;
pub use timing::SLOWEST_SCAN;
