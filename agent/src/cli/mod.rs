//! The command line.

mod args;
mod check_config;
mod logging;
mod release;
mod status;
mod survey;

use std::{io::Write, process::ExitCode};

use args::{Cli, Command};
use clap::Parser;

use crate::run::{self, AgentSettings, Role};

/// One line for each problem.
type Outcome = Result<(), Vec<String>>;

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

async fn execute(command: Command) -> Outcome {
    match command {
        Command::Agent(agent) => {
            logging::start(&agent.daemon);
            let role = Role::Agent(AgentSettings { node: agent.node, listen: agent.listen, log_root: agent.log_root });
            run::run(agent.daemon.settings(), role).await
        }
        Command::Sweeper(sweeper) => {
            logging::start(&sweeper.daemon);
            run::run(sweeper.daemon.settings(), Role::Sweeper { slack: sweeper.slack }).await
        }
        Command::CheckConfig { file } => check_config::run(&file),
        Command::Status(args) => status::run(args).await.map_err(|problem| vec![problem]),
        Command::Release(args) => release::run(args).await,
    }
}

/// Unlike `println!`, does not panic when the reader has gone, as under `| head`.
fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
