//! The commands.
//!
//! # Flow
//!
//! `args` parses the command line, and `dispatch` runs the command's own file or folder. `daemon` starts the agent
//! or the sweeper. The other commands find pods with `find_pods` and the installation with `install`, and print
//! through `console`.
//!
//! # Guarantees
//!
//! `status` and `plan` get their answers from the agent's own decisions, through `engine`. They, `check` and `logs` store nothing.
//!
//! # Caveats
//!
//! A command has only its caller's rights. It goes on without what it can't read, and says so where that matters.

mod args;
mod check;
mod check_config;
mod cleanup;
mod console;
mod daemon;
mod dispatch;
mod events;
mod find_pods;
mod help;
mod install;
mod logs;
mod lookups;
mod plan;
mod policy_probe;
mod release;
mod scrape;
mod status;
mod uninstall;
mod unread_logs;
mod wait_reasons;

pub use dispatch::main;
