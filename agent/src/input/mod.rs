//! Everything that reaches podhold from outside, cut down to the types of [`crate::decide`].

pub mod clues;
pub mod config_file;
pub mod hook;
pub mod log_files;
pub mod log_tail;
pub mod mailbox;
pub mod pods;
pub mod records;
pub mod summary;
pub mod tokens;
pub mod watch;
