//! Runs the command that the arguments name.

use std::process::ExitCode;

use clap::Parser;

use super::{
    args::{AgentArgs, Cli, Command, SweeperArgs},
    check_config,
    console::CommandResult,
    release, status,
};
use crate::{
    run::start::{AgentSettings, RoleSettings, run_daemon},
    telemetry::logging,
};

/// Runs the `podhold` command with the process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let log = match &command {
        Command::Agent(AgentArgs { daemon, .. }) | Command::Sweeper(SweeperArgs { daemon, .. }) => {
            Some(logging::start(daemon.log_format, daemon.log_level))
        }
        _ => None,
    };
    // One thread is plenty for one node's pods, and the smallest.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(|error| vec![format!("cannot start: {error}")]).and_then(|runtime| {
        let outcome = tokio::task::LocalSet::new().block_on(&runtime, execute(command));
        // A name look-up or a file read that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    for problem in outcome.as_ref().err().into_iter().flatten() {
        if log.is_some() { tracing::error!("{problem}") } else { eprintln!("podhold: {problem}") }
    }
    if let Some(log) = log {
        log.flush();
    }
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn execute(command: Command) -> CommandResult {
    match command {
        Command::Agent(AgentArgs { node, listen, log_root, host_root, daemon }) => {
            run_daemon(daemon.settings(), RoleSettings::Agent(AgentSettings { node, listen, log_root, host_root }))
                .await
        }
        Command::Sweeper(sweeper) => {
            run_daemon(sweeper.daemon.settings(), RoleSettings::Sweeper { slack: sweeper.slack }).await
        }
        Command::CheckConfig { file } => check_config::run(&file),
        Command::Status(args) => status::run(args).await.map_err(|problem| vec![problem]),
        Command::Release(args) => release::run(args).await,
    }
}
