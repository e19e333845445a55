//! Reads the records that shippers send, in each format.

mod batch;
mod buffer;
mod fields;
mod json;
mod loki;
mod otlp;
mod paths;
mod progress;
mod protobuf;
mod read;
mod repair;
#[cfg(test)]
mod test_messages;
#[cfg(test)]
mod tests;

pub use batch::{Batch, RecordCounts};
pub use buffer::{Buffer, DecodeError, Encoding, MAX_BODY};
pub use progress::{PodRecords, ShipperProgress};
