//! Reads shippers' checkpoints. It takes no lock and writes nothing, so it cannot block or fail a shipper.

mod discovery;
mod entries;
mod fluent_bit;
mod fluentd;
mod reader;
#[cfg(test)]
mod tests;
mod wal;

#[cfg(any(test, fuzzing))]
pub use fluentd::parse_line;
pub use reader::CheckpointReader;
#[cfg(any(test, fuzzing))]
pub use wal::search_wal;
