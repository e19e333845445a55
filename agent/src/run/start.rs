//! Starts the parts and joins them.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::spawn_local,
};
use tracing::{error, info};

use super::{
    analysis_runs::AnalysisRunLoop,
    event_loop::{EventLoop, OpenCalls},
    log_worker::LogWorker,
    requests::RequestRunner,
};
use crate::{
    api::{client::Api, kubeconfig::ClusterChoice},
    config::schema::Config,
    decide::{
        analysis_run::AnalysisRunPlanner,
        engine::{Engine, EngineOptions, WatchKind},
    },
    input::{
        config_file::ConfigFile,
        engine_handle::EngineHandle,
        hook::{self, Hook},
        pods::watch_pods,
        probes::{self, Probes},
        server::{listen, serve},
        tokens::Tokens,
    },
    logs::store::LogStore,
    model::role::Role,
    output::{events::EventSender, report::Reporter},
};

/// Spreads the first lists of agents that start together.
const START_JITTER: Duration = Duration::from_millis(250);

pub struct Settings {
    pub cluster: ClusterChoice,
    pub config: Option<PathBuf>,
    pub metrics_listen: SocketAddr,
    pub dry_run: bool,
}

pub enum RoleSettings {
    Agent(AgentSettings),
    Sweeper { slack: Duration },
}

pub struct AgentSettings {
    pub node: String,
    pub listen: SocketAddr,
    pub log_root: PathBuf,
    pub host_root: PathBuf,
}

/// Runs until SIGTERM or SIGINT. An error, one line for each problem, means that nothing was touched.
pub async fn run_daemon(settings: Settings, role: RoleSettings) -> Result<(), Vec<String>> {
    let one = |problem: String| vec![problem];
    let stop = stop_signal().map_err(|error| one(format!("cannot handle signals: {error}")))?;
    let (role, agent) = match role {
        RoleSettings::Agent(agent) => (Role::Agent, Some(agent)),
        RoleSettings::Sweeper { slack } => (Role::Sweeper { slack }, None),
    };
    let options = EngineOptions { role, dry_run: settings.dry_run };
    let node = agent.as_ref().map(|agent| agent.node.clone());

    let file = OptionFuture::from(settings.config.as_deref().map(ConfigFile::read)).await;
    let config = Arc::new(match file.as_ref().map_or_else(|| Ok(Config::default()), ConfigFile::load) {
        // It is all that ends holds when the agents fail on the same file.
        Err(errors) if role.is_sweeper() => {
            error!(
                "ending holds by their stored terms, and doing nothing else, until this is fixed: {}",
                errors.join("; ")
            );
            Config::fallback()
        }
        loaded => loaded?,
    });
    let api = Api::connect(role.name(), &settings.cluster).await.map_err(one)?;
    let metrics = api.metrics.clone();
    let (engine, messages) = EngineHandle::new();
    let (reloads, configs) = watch::channel(config.clone());
    let (written, own_writes) = watch::channel(0);
    let (positions, new_holds) = watch::channel(0);

    let (listener, metrics_address) = listen(settings.metrics_listen, "--metrics-listen").map_err(one)?;
    spawn_local(serve(listener, probes::MAX_CONNECTIONS, Probes { engine: engine.clone(), metrics: metrics.clone() }));
    let (mut hook_address, mut log_worker) = (None, None);
    if let Some(agent) = agent {
        let tokens = Tokens::load(&config).await?;
        let (listener, address) = listen(agent.listen, "--listen").map_err(one)?;
        hook_address = Some(address.to_string());
        let store = LogStore::new(agent.log_root, agent.host_root, metrics.clone());
        log_worker = Some(LogWorker::start(store, engine.clone()));
        spawn_local(tokens.clone().follow(configs.clone()));
        let hook = Hook::new(&api, agent.node, engine.clone(), configs.clone(), tokens, new_holds);
        spawn_local(serve(listener, hook::MAX_CONNECTIONS, hook));
    }
    info!(
        role = role.name(),
        version = env!("CARGO_PKG_VERSION"),
        node,
        hook = hook_address,
        metrics = %metrics_address,
        dry_run = options.dry_run.then_some(true),
        "started"
    );

    metrics.config_valid.set((!config.is_fallback).into());
    metrics.dry_run.set(options.dry_run.into());
    metrics.init_series(&config);
    if let Some(file) = file {
        spawn_local(file.follow(reloads, metrics.clone()));
    }
    for kind in WatchKind::all_for(role) {
        let watch = watch_pods(api.clone(), *kind, node.clone(), own_writes.clone(), engine.clone());
        spawn_local(async {
            tokio::time::sleep(START_JITTER.mul_f64(fastrand::f64())).await;
            watch.await;
        });
    }

    let events = (!options.dry_run).then(|| EventSender::start(api.clone(), node));
    if role.is_sweeper() {
        let planner = AnalysisRunPlanner::new(options.dry_run);
        spawn_local(AnalysisRunLoop { api: api.clone(), events: events.clone(), planner }.run(configs.clone()));
    }

    let event_loop = EventLoop {
        engine: Engine::new(options, config, fastrand::u64(..), api.clock.now()),
        log_worker,
        clock: api.clock.clone(),
        reporter: Reporter { metrics, events },
        requests: RequestRunner::new(api, role.field_manager(), engine, written),
        positions,
        acks: OpenCalls::new(),
        annotation_reads: OpenCalls::new(),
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
