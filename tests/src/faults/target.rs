//! An agent or the sweeper under test, with a proxy and a clock of its own.

use std::sync::Arc;

use super::{SKEW, SKEWED_NODE, config};
use crate::{cluster::Cluster, http::Http, podhold::Daemon, proxy::Proxy};

pub struct Target {
    pub node: Option<String>,
    pub daemon: Daemon,
    pub proxy: Proxy,
}

impl Target {
    pub fn start(cluster: &Arc<Cluster>, node: Option<&str>, upstream: &Http) -> Self {
        let proxy = Proxy::start(upstream.clone());
        let args = node.map_or(vec!["sweeper", "--slack=2s"], |node| {
            vec!["agent", "--node", node]
        });
        let clock = match node {
            Some(SKEWED_NODE) => cluster.workspace.write("skewed-clock", format!("{SKEW:+}")),
            _ => cluster.workspace.write("clock", "+0"),
        };
        let daemon =
            Daemon::new(cluster, &args, &config()).env("KUBECONFIG", proxy.kubeconfig(cluster));
        Self {
            node: node.map(Into::into),
            daemon: daemon.with_clock(&clock).start(),
            proxy,
        }
    }
}
