//! The commands. They get their answers from `config` and `decide`.

mod args;
mod check_config;
mod console;
mod dispatch;
mod find_pods;
mod policy_probe;
mod release;
mod status;

pub use dispatch::main;
