//! Runs the command that the arguments name.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use super::{
    args::{AgentArgs, Cli, Command, SweeperArgs},
    check, check_config, cleanup,
    console::{CommandResult, print},
    plan, release, status,
};
use crate::{
    api::{client::Api, kubeconfig::ClusterChoice},
    decide::hold::manual_release,
    run::start::{AgentSettings, RoleSettings, run_daemon},
    telemetry::logging,
};

/// Runs the `podhold` command with the process's arguments.
pub fn main() -> ExitCode {
    let Cli { command, kubeconfig, context } = Cli::parse();
    let log = match &command {
        Command::Agent(AgentArgs { daemon, .. }) | Command::Sweeper(SweeperArgs { daemon, .. }) => {
            Some(logging::start(daemon.log_format, daemon.log_level))
        }
        _ => None,
    };
    // One thread is plenty for one node's pods, and the smallest.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(|error| vec![format!("cannot start: {error}")]).and_then(|runtime| {
        let outcome =
            tokio::task::LocalSet::new().block_on(&runtime, execute(command, ClusterChoice { kubeconfig, context }));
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

async fn execute(command: Command, cluster: ClusterChoice) -> CommandResult {
    let connect = async |name| Api::connect(name, &cluster).await.map_err(|problem| vec![problem]);
    match command {
        Command::Agent(AgentArgs { node, listen, log_root, host_root, daemon }) => {
            run_daemon(
                daemon.settings(cluster),
                RoleSettings::Agent(AgentSettings { node, listen, log_root, host_root }),
            )
            .await
        }
        Command::Sweeper(sweeper) => {
            run_daemon(sweeper.daemon.settings(cluster), RoleSettings::Sweeper { slack: sweeper.slack }).await
        }
        Command::CheckConfig(args) => check_config::run(&args),
        Command::Plan(args) => {
            let config = check_config::load(&args.config.file, args.config.values)?;
            plan::run(&connect("plan").await?, &config, &args).await
        }
        Command::Check(args) => check::run(&connect("check").await?, &args).await,
        Command::Status(args) => status::run(&connect("status").await?, &args).await,
        Command::Release(args) => release::run(&connect("release").await?, &args, manual_release).await,
        Command::Cleanup(args) => cleanup::run(&connect("cleanup").await?, &args).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "podhold", &mut script);
            print(&String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}
