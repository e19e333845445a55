//! Everything that podhold does to the world.

pub mod events;
pub mod kept;
pub mod report;
pub mod write;
