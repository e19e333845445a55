//! Runs the command that the arguments name.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use super::args::{AgentArgs, Cli, Command, SweeperArgs};
use super::console::{CommandResult, print};
use super::daemon::Process;
use super::{check, check_config, cleanup, daemon, logs, plan, release, status};
use crate::kube::{Api, ClusterChoice};
use crate::telemetry::logging;

/// Runs the `podhold` command with the process's arguments.
pub fn main() -> ExitCode {
    let Cli { command, cluster } = Cli::parse();
    let log = match &command {
        Command::Agent(AgentArgs { daemon, .. }) | Command::Sweeper(SweeperArgs { daemon, .. }) => {
            Some(logging::start(daemon.log_format, daemon.log_level))
        }
        _ => None,
    };
    // One thread is plenty for one node's pods, and the smallest.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = runtime
        .map_err(|error| format!("cannot start: {error}").into())
        .and_then(|runtime| {
            let outcome =
                tokio::task::LocalSet::new().block_on(&runtime, execute(command, cluster));
            // A name look-up or a file read that hangs must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    for problem in outcome
        .as_ref()
        .err()
        .into_iter()
        .flat_map(|problems| &problems.0)
    {
        if log.is_some() {
            tracing::error!("{problem}")
        } else {
            eprintln!("podhold: {problem}")
        }
    }
    if let Some(log) = log {
        log.flush();
    }
    if outcome.is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

async fn execute(command: Command, cluster: ClusterChoice) -> CommandResult {
    let connect = async |name| Api::connect(name, &cluster).await;
    match command {
        Command::Agent(args) => daemon::run(&cluster, Process::Agent(&args)).await,
        Command::Sweeper(args) => daemon::run(&cluster, Process::Sweeper(&args)).await,
        Command::CheckConfig(args) => check_config::run(&args),
        Command::Plan(args) => {
            let files = check_config::read(&args.config.files)?;
            let config = check_config::load(&files, args.config.values)?;
            plan::run(&connect("plan").await?, &config, &files, &args).await
        }
        Command::Check(args) => check::run(&connect("check").await?, &args).await,
        Command::Logs(args) => logs::run(&connect("logs").await?, &args).await,
        Command::ServeLogs(args) => logs::serve(args).await,
        Command::Status(args) => status::run(&connect("status").await?, &args).await,
        Command::Release(args) => {
            release::run(&connect("release").await?, &args, release::EndHold::ForGood).await
        }
        Command::Cleanup(args) => cleanup::run(&connect("cleanup").await?, &args).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "podhold", &mut script);
            print(&String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}
