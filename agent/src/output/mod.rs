//! Everything that podhold does to the world.

pub mod events;
pub mod report;
pub mod write;
