//! Runs the command that the arguments name.

use std::process::ExitCode;

use clap::Parser;

use super::{
    args::{Cli, Command},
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
    let is_daemon = matches!(command, Command::Agent(_) | Command::Sweeper(_));
    // One thread is plenty for one node's pods, and the smallest.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(|error| vec![format!("cannot start: {error}")]).and_then(|runtime| {
        let outcome = tokio::task::LocalSet::new().block_on(&runtime, execute(command));
        // A name look-up that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    let Err(problems) = outcome else { return ExitCode::SUCCESS };
    for problem in problems {
        if is_daemon { tracing::error!("{problem}") } else { eprintln!("podhold: {problem}") }
    }
    ExitCode::FAILURE
}

async fn execute(command: Command) -> CommandResult {
    match command {
        Command::Agent(agent) => {
            logging::start(agent.daemon.log_format, agent.daemon.log_level);
            let role =
                RoleSettings::Agent(AgentSettings { node: agent.node, listen: agent.listen, log_root: agent.log_root });
            run_daemon(agent.daemon.settings(), role).await
        }
        Command::Sweeper(sweeper) => {
            logging::start(sweeper.daemon.log_format, sweeper.daemon.log_level);
            run_daemon(sweeper.daemon.settings(), RoleSettings::Sweeper { slack: sweeper.slack }).await
        }
        Command::CheckConfig { file } => check_config::run(&file),
        Command::Status(args) => status::run(args).await.map_err(|problem| vec![problem]),
        Command::Release(args) => release::run(args).await,
    }
}
