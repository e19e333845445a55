//! Reads shippers' checkpoints. It takes no lock and writes nothing, so it cannot block or fail a shipper.

mod entries;
mod fluent_bit;
pub mod fluentd;
mod reader;
#[cfg(test)]
mod tests;
mod wal;

pub use reader::CheckpointReader;
