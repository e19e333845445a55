//! `podhold agent` and `podhold sweeper`: starts the parts and joins them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::{sync::watch, task::spawn_local};
use tracing::{error, info};

use super::args::{AgentArgs, SweeperArgs};
use super::console::{CommandResult, Problems};
use super::{uninstall, unread_logs};
use crate::config::{Config, ConfigFile};
use crate::engine::{
    Engine, EngineHandle, EngineOptions, EventLoop, RequestRunner, WatchKind, keep_node,
    start_log_worker, watch_pods,
};
use crate::hook::{Auth, Hook, MAX_HOOK_CONNECTIONS, MAX_PROBE_CONNECTIONS, Probes, listen, serve};
use crate::kube::{Api, ClusterChoice, Recorder};
use crate::pod::{Role, sanitize_path};
use crate::{rollouts::AnalysisRunController, shipping::LogStore};

pub enum Process<'a> {
    Agent(&'a AgentArgs),
    Sweeper(&'a SweeperArgs),
}

/// Runs until SIGTERM or SIGINT. An error means that nothing was touched.
pub async fn run(cluster: &ClusterChoice, process: Process<'_>) -> CommandResult {
    let (args, role, agent) = match process {
        Process::Agent(agent) => (&agent.daemon, Role::Agent, Some(agent)),
        Process::Sweeper(sweeper) => (
            &sweeper.daemon,
            Role::Sweeper {
                slack: sweeper.slack,
            },
            None,
        ),
    };
    let stop = stop_signal().map_err(|error| format!("cannot handle signals: {error}"))?;
    let dry_run = args.dry_run;
    let node = agent.map(|agent| agent.node.clone());
    let file = OptionFuture::from(args.config.as_deref().map(ConfigFile::read)).await;
    let config = Arc::new(
        match file
            .as_ref()
            .map_or_else(|| Ok(Config::default()), ConfigFile::load)
        {
            // The sweeper is all that ends holds when the agents fail on the same file.
            Err(errors) if role != Role::Agent => {
                let errors = errors.join("; ");
                error!(
                    "ending holds by their stored terms, and doing nothing else, until this is fixed: {errors}"
                );
                Config::fallback()
            }
            loaded => loaded.map_err(Problems)?,
        },
    );
    let api = Api::connect(role.name(), cluster).await?;
    let metrics = api.metrics.clone();
    let (engine, messages) = EngineHandle::new();
    let (reloads, configs) = watch::channel(config.clone());
    let (written, own_writes) = watch::channel(0);
    let (positions, new_holds) = watch::channel(0);

    let (listener, metrics_address) = listen(args.metrics_listen, "--metrics-listen")?;
    spawn_local(serve(
        listener,
        MAX_PROBE_CONNECTIONS,
        Probes {
            engine: engine.clone(),
            metrics: metrics.clone(),
        },
    ));
    let hook = match process {
        Process::Agent(agent) => {
            let (listener, address) = listen(agent.listen, "--listen")?;
            let auth = Auth::start(&api, configs.clone(), engine.clone()).await;
            let routes = Hook::of_agent(&api, auth, agent.node.clone(), engine.clone(), new_holds);
            spawn_local(serve(listener, MAX_HOOK_CONNECTIONS, routes));
            Some(address.to_string())
        }
        Process::Sweeper(SweeperArgs {
            central_listen: Some(address),
            ..
        }) => {
            let (listener, address) = listen(*address, "--central-listen")?;
            let auth = Auth::start(&api, configs.clone(), engine.clone()).await;
            spawn_local(serve(
                listener,
                MAX_HOOK_CONNECTIONS,
                Hook::of_sweeper(&api, auth, dry_run),
            ));
            Some(address.to_string())
        }
        Process::Sweeper(_) => None,
    };
    let store = agent.map(|agent| {
        LogStore::new(
            agent.log_root.clone(),
            agent.host_root.clone(),
            metrics.clone(),
        )
    });
    if let Some(store) = &store
        && let Some(socket) = agent.and_then(|agent| agent.log_socket.as_deref())
        && let Err(error) = store.lender().start(socket)
    {
        // Holds matter more.
        error!(
            "podhold logs will get no log from this node: cannot listen on {} (--log-socket): {error}",
            sanitize_path(socket)
        );
    }
    let log_worker = store.map(|store| start_log_worker(store, engine.clone()));
    let version = env!("CARGO_PKG_VERSION");
    info!(role = role.name(), version, node, hook, metrics = %metrics_address, dry_run = dry_run.then_some(true), "started");

    metrics.config_valid.set((!config.is_fallback).into());
    metrics.dry_run.set(dry_run.into());
    metrics.config_reloads.init([["ok"], ["error"]]);
    if let Some(file) = file {
        if !config.is_fallback {
            file.show_as_in_force(&metrics);
        }
        spawn_local(file.follow(reloads, metrics));
    }
    for kind in WatchKind::all_for(role) {
        spawn_local(watch_pods(
            api.clone(),
            *kind,
            node.clone(),
            own_writes.clone(),
            engine.clone(),
        ));
    }
    let recorder = Recorder::start(api.clone(), node, dry_run);
    if let Some(agent) = agent {
        if let Some(uid) = agent.pod_uid.as_deref()
            && !dry_run
        {
            spawn_local(keep_node(api.clone(), uid.into(), engine.clone()));
        }
        let node = agent.node.clone();
        spawn_local(unread_logs::announce(
            node,
            engine.clone(),
            recorder.clone(),
        ));
    } else {
        let api = api.clone();
        let recorder = recorder.clone();
        let reported = HashSet::new();
        spawn_local(follow_analysis_runs(
            AnalysisRunController {
                api,
                recorder,
                dry_run,
                reported,
            },
            configs.clone(),
        ));
    }
    let (log_jobs, log_worker) = log_worker.unzip();
    let log_root = agent
        .map(|agent| agent.log_root.to_string_lossy())
        .unwrap_or_default();
    let mut is_uninstalled = false;
    // The loop goes on meanwhile, so that its watch is up to date.
    let stop = async {
        stop.await;
        if let Some(name) = agent.and_then(|agent| agent.daemon_set.as_deref()) {
            is_uninstalled = uninstall::is_under_way(&api, name, &engine).await;
        }
    };
    let event_loop = EventLoop {
        engine: Engine::new(
            EngineOptions { role, dry_run },
            config,
            fastrand::u64(..),
            api.clock.now(),
        )
        .with_log_root(&log_root),
        clock: api.clock.clone(),
        requests: RequestRunner::new(api.clone(), role.field_manager(), engine.clone(), written)
            .into(),
        recorder,
        log_jobs,
        positions,
        callers: BTreeMap::new(),
    };
    event_loop.run(messages, configs, stop).await;
    if is_uninstalled && let Some((agent, worker)) = agent.zip(log_worker) {
        // A job that is under way could put something back.
        _ = worker.await;
        uninstall::clean_node(&agent.log_root, api.clock.now());
    }
    info!("stopped");
    Ok(())
}

async fn follow_analysis_runs(
    mut controller: AnalysisRunController,
    mut configs: watch::Receiver<Arc<Config>>,
) {
    while configs
        .wait_for(|config| config.analysis_runs)
        .await
        .is_ok()
    {
        controller
            .run_until(configs.wait_for(|config| !config.analysis_runs))
            .await;
    }
}

fn stop_signal() -> std::io::Result<impl Future> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
