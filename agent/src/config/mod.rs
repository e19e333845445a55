//! The configuration file, a pod's annotations, and which rule applies to a pod. Nothing here reads a file.

pub mod annotations;
pub mod matcher;
pub mod owner_kind;
mod parse;
mod parse_checkpoint;
mod parse_match;
mod parse_values;
pub mod policy;
pub mod record_format;
pub mod schema;
pub mod selection;
mod shadowing;
pub mod yaml;
