//! Starts the parts and joins them.

mod analysis_runs;
mod event_loop;
mod log_work;
mod probes;
mod requests;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use analysis_runs::AnalysisRuns;
use event_loop::EventLoop;
use log_work::LogWork;
use probes::Probes;
use requests::Requests;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::spawn_local,
};
use tracing::info;

use crate::{
    api::Api,
    decide::{
        config::Config,
        engine::{Engine, Mode},
    },
    input::{
        config_file::ConfigFile,
        hook::{self, Hook},
        mailbox::Mailbox,
        pods,
        tokens::Tokens,
    },
    output::{events::Events, report::Reporter},
    server::{listen, serve},
};

/// Spreads the first lists of agents that start together.
const START_JITTER: Duration = Duration::from_millis(250);

pub struct Settings {
    pub config: Option<PathBuf>,
    pub metrics_listen: SocketAddr,
    pub dry_run: bool,
}

pub enum Role {
    Agent(AgentSettings),
    Sweeper { slack: Duration },
}

pub struct AgentSettings {
    pub node: String,
    pub listen: SocketAddr,
    pub log_root: PathBuf,
}

/// Runs until SIGTERM or SIGINT. An error, one line for each problem, means that nothing was touched.
pub async fn run(settings: Settings, role: Role) -> Result<(), Vec<String>> {
    let one = |problem: String| vec![problem];
    let stop = stop_signal().map_err(|error| one(format!("cannot handle signals: {error}")))?;
    let (name, agent, slack) = match role {
        Role::Agent(agent) => ("agent", Some(agent), None),
        Role::Sweeper { slack } => ("sweeper", None, Some(slack)),
    };
    let mode = Mode { dry_run: settings.dry_run, slack };
    let node = agent.as_ref().map(|agent| agent.node.clone());

    let file = settings.config.as_deref().map(ConfigFile::read);
    let config = Arc::new(file.as_ref().map_or_else(|| Ok(Config::default()), ConfigFile::parse)?);
    let api = Api::connect(name).await.map_err(one)?;
    let metrics = api.metrics.clone();
    let (mailbox, messages) = Mailbox::new();
    let (reloads, configs) = watch::channel(config.clone());
    let (written, echoes) = watch::channel(0);
    let (positions, new_holds) = watch::channel(0);

    let (listener, metrics_address) = listen(settings.metrics_listen, "--metrics-listen").map_err(one)?;
    spawn_local(serve(
        listener,
        probes::MAX_CONNECTIONS,
        Probes { mailbox: mailbox.clone(), metrics: metrics.clone() },
    ));
    let (mut hook_address, mut log_work) = (None, None);
    if let Some(agent) = agent {
        let tokens = Tokens::load(&config)?;
        let (listener, address) = listen(agent.listen, "--listen").map_err(one)?;
        hook_address = Some(address.to_string());
        log_work = Some(LogWork::start(agent.log_root, mailbox.clone(), metrics.clone()));
        spawn_local(tokens.clone().follow(configs.clone()));
        let hook = Hook::new(api.clone(), mailbox.clone(), configs.clone(), tokens, new_holds);
        spawn_local(serve(listener, hook::MAX_CONNECTIONS, hook));
    }
    info!(
        role = name,
        version = env!("CARGO_PKG_VERSION"),
        node,
        hook = hook_address,
        metrics = %metrics_address,
        dry_run = mode.dry_run.then_some(true),
        "started"
    );

    metrics.config_valid.set(1);
    metrics.dry_run.set(mode.dry_run.into());
    metrics.expect(&config);
    if let Some(file) = file {
        spawn_local(file.follow(reloads, metrics.clone()));
    }
    for source in mode.sources() {
        let watch = pods::watch(api.clone(), *source, node.clone(), echoes.clone(), mailbox.clone());
        spawn_local(async {
            tokio::time::sleep(START_JITTER.mul_f64(fastrand::f64())).await;
            watch.await;
        });
    }

    let events = (!mode.dry_run).then(|| Events::start(api.clone(), node));
    if slack.is_some() {
        spawn_local(AnalysisRuns::new(api.clone(), events.clone()).run(configs.clone()));
    }

    let event_loop = EventLoop {
        engine: Engine::new(mode, config, fastrand::u64(..), api.clock.now()),
        log_work,
        clock: api.clock.clone(),
        reporter: Reporter { metrics, events },
        requests: Requests::new(api, format!("podhold-{name}"), mailbox, written),
        positions,
        callers: Default::default(),
        last_ticket: 0,
    };
    event_loop.run(messages, configs, stop).await;
    info!("stopped");
    Ok(())
}

fn stop_signal() -> std::io::Result<impl Future> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
