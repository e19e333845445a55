//! The commands. They get their answers from the features, through `engine`.

mod args;
mod check;
mod check_config;
mod cleanup;
mod console;
mod daemon;
mod dispatch;
mod find_pods;
mod help;
mod hold_notes;
mod install;
mod lookups;
mod plan;
mod policy_probe;
mod release;
mod scrape;
mod status;
mod uninstall;

pub use dispatch::main;
