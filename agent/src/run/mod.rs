//! Starts the parts and joins them.

mod event_loop;
mod probes;
mod requests;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use event_loop::EventLoop;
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

pub struct AgentSettings {
    pub node: String,
    pub listen: SocketAddr,
}

/// Runs until SIGTERM or SIGINT. An error, one line for each problem, means that nothing was touched.
pub async fn run(settings: Settings, agent: AgentSettings) -> Result<(), Vec<String>> {
    let one = |problem: String| vec![problem];
    let handler = |kind| signal(kind).map_err(|error| one(format!("cannot handle signals: {error}")));
    let (mut terminate, mut interrupt) = (handler(SignalKind::terminate())?, handler(SignalKind::interrupt())?);

    let file = settings.config.as_deref().map(ConfigFile::read);
    let config = Arc::new(file.as_ref().map_or_else(|| Ok(Config::default()), ConfigFile::parse)?);
    let tokens = Tokens::load(&config)?;
    let api = Api::connect("agent").await.map_err(one)?;
    let (metrics_listener, metrics_address) = listen(settings.metrics_listen, "--metrics-listen").await.map_err(one)?;
    let (hook_listener, hook_address) = listen(agent.listen, "--listen").await.map_err(one)?;
    info!(
        version = env!("CARGO_PKG_VERSION"),
        node = agent.node,
        hook = %hook_address,
        metrics = %metrics_address,
        dry_run = settings.dry_run.then_some(true),
        "started"
    );

    let metrics = api.metrics.clone();
    metrics.config_valid.set(1);
    metrics.dry_run.set(settings.dry_run.into());
    metrics.expect(&config);
    let (mailbox, messages) = Mailbox::new();
    let (reloads, configs) = watch::channel(config.clone());
    let (written, echoes) = watch::channel(0);
    let (positions, new_holds) = watch::channel(0);

    if let Some(file) = file {
        spawn_local(file.follow(reloads, metrics.clone()));
    }
    spawn_local(tokens.clone().follow(configs.clone()));
    spawn_local(serve(
        metrics_listener,
        probes::MAX_CONNECTIONS,
        Probes { mailbox: mailbox.clone(), metrics: metrics.clone() },
    ));
    let hook = Hook::new(api.clone(), mailbox.clone(), configs.clone(), tokens, new_holds);
    spawn_local(serve(hook_listener, hook::MAX_CONNECTIONS, hook));
    let watch = pods::watch_node(api.clone(), agent.node.clone(), echoes, mailbox.clone());
    spawn_local(async {
        tokio::time::sleep(START_JITTER.mul_f64(fastrand::f64())).await;
        watch.await;
    });

    let event_loop = EventLoop {
        engine: Engine::new(Mode { dry_run: settings.dry_run }, config, fastrand::u64(..)),
        clock: api.clock.clone(),
        reporter: Reporter {
            metrics,
            events: (!settings.dry_run).then(|| Events::start(api.clone(), Some(agent.node))),
        },
        requests: Requests::new(api, "podhold-agent", mailbox, written),
        positions,
        callers: Default::default(),
        last_ticket: 0,
    };
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    event_loop.run(messages, configs, stop).await;
    info!("stopped");
    Ok(())
}
