//! Commands and flags.

use std::net::{IpAddr, SocketAddr};
use std::{path::PathBuf, time::Duration};

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

use super::help;
use crate::pod::{LabelSelector, duration, labels};
use crate::{kube::ClusterChoice, telemetry::LogFormat};

#[derive(Parser)]
#[command(name = "podhold", version, about, after_long_help = help::PODHOLD)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub cluster: ClusterChoice,
}

#[derive(Subcommand)]
pub enum Command {
    /// Manage the pods of one node
    #[command(after_long_help = help::DAEMON)]
    Agent(AgentArgs),
    /// Do for the whole cluster what no agent can, or has failed to
    #[command(after_long_help = help::DAEMON)]
    Sweeper(SweeperArgs),
    /// Report each error in a configuration file
    #[command(after_long_help = help::CHECK_CONFIG)]
    CheckConfig(ConfigArgs),
    /// Show what a configuration would do to the cluster now, and change nothing
    #[command(after_long_help = help::PLAN)]
    Plan(PlanArgs),
    /// Check that podhold is working
    #[command(after_long_help = help::CHECK)]
    Check(CheckArgs),
    /// Show held and stuck pods, or explain one pod
    #[command(after_long_help = help::STATUS)]
    Status(StatusArgs),
    /// End holds for good
    #[command(after_long_help = help::RELEASE)]
    Release(ReleaseArgs),
    /// After an uninstall, remove every finalizer. Does nothing while podhold is installed
    #[command(after_long_help = help::CLEANUP)]
    Cleanup(CleanupArgs),
    /// Print a script for shell completion
    Completion { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct ConfigArgs {
    /// Configuration file, or - for standard input. With --values there may be several
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The files have Helm values for podhold's chart, and are merged as Helm does it
    #[arg(short = 'f', long, overrides_with = "values")]
    pub values: bool,
}

#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    pub config: ConfigArgs,
    /// Look in every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
    /// Namespace [default: all of them]
    #[arg(short, long, value_parser = object_name)]
    pub namespace: Option<String>,
    /// Form of the output
    #[arg(short, long, default_value = "table")]
    pub output: OutputFormat,
}

#[derive(Args)]
pub struct CheckArgs {
    /// Namespace that podhold runs in [default: wherever its pods are]
    #[arg(short, long, value_parser = object_name)]
    pub namespace: Option<String>,
    /// Form of the output
    #[arg(short, long, default_value = "table")]
    pub output: OutputFormat,
}

#[derive(Args)]
pub struct DaemonArgs {
    /// Configuration file, reloaded when it changes
    #[arg(long, env = "PODHOLD_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Address of /metrics, /healthz and /readyz
    #[arg(long, env = "PODHOLD_METRICS_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:9741", value_parser = address)]
    pub metrics_listen: SocketAddr,
    /// Log and count what would be done; write only to end holds that already exist
    #[arg(long, env = "PODHOLD_DRY_RUN", value_parser = BoolishValueParser::new())]
    pub dry_run: bool,
    /// Form of the log lines on standard error
    #[arg(long, env = "PODHOLD_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// Least important level to log
    #[arg(long, env = "PODHOLD_LOG_LEVEL", default_value = "info", value_parser = log_level())]
    pub log_level: tracing::Level,
}

#[derive(Args)]
pub struct AgentArgs {
    /// Name of this node
    #[arg(long, env = "PODHOLD_NODE", value_parser = object_name)]
    pub node: String,
    /// Address of the hook
    #[arg(long, env = "PODHOLD_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:9740", value_parser = address)]
    pub listen: SocketAddr,
    /// Folder that holds the kubelet's pods/ and containers/
    #[arg(
        long,
        env = "PODHOLD_LOG_ROOT",
        value_name = "FOLDER",
        default_value = "/var/log"
    )]
    pub log_root: PathBuf,
    /// Folder under which the host's paths of checkpoints are mounted
    #[arg(
        long,
        env = "PODHOLD_HOST_ROOT",
        value_name = "FOLDER",
        default_value = "/"
    )]
    pub host_root: PathBuf,
    /// Name of this agent's DaemonSet. If that is gone when the agent is stopped, it removes its files from the node
    #[arg(long, env = "PODHOLD_DAEMON_SET", value_name = "NAME", value_parser = object_name)]
    pub daemon_set: Option<String>,
    #[command(flatten)]
    pub daemon: DaemonArgs,
}

#[derive(Args)]
pub struct SweeperArgs {
    /// How long to give an agent to act before stepping in
    #[arg(long, env = "PODHOLD_SLACK", value_name = "DURATION", default_value = "30s", value_parser = duration::parse, allow_hyphen_values = true)]
    pub slack: Duration,
    /// Address at which to take central consumers' acknowledgements [default: none]
    #[arg(long, env = "PODHOLD_CENTRAL_LISTEN", value_name = "IP:PORT", value_parser = address)]
    pub central_listen: Option<SocketAddr>,
    #[command(flatten)]
    pub daemon: DaemonArgs,
}

#[derive(Args)]
pub struct StatusArgs {
    /// Explain these pods
    #[arg(value_name = "POD", value_parser = pod_name, conflicts_with_all = ["all_namespaces", "selector", "node", "watch"])]
    pub pods: Vec<String>,
    /// Namespace [default: the kubeconfig's]
    #[arg(short, long, value_parser = object_name)]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only pods with these labels, as for kubectl
    #[arg(short = 'l', long, value_parser = selector)]
    pub selector: Option<String>,
    /// Only pods of this node
    #[arg(long, value_parser = object_name)]
    pub node: Option<String>,
    /// Go on printing each change
    #[arg(short, long)]
    pub watch: bool,
    /// Explain a pod by this configuration file [default: the installed one]
    #[arg(long, env = "PODHOLD_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Form of the output
    #[arg(short, long, default_value = "table")]
    pub output: OutputFormat,
}

#[derive(Args, Default)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct ReleaseArgs {
    /// Release this pod
    #[arg(group = "which", value_parser = pod_name)]
    pub pod: Option<String>,
    /// Release every pod of this node
    #[arg(long, group = "which", value_parser = object_name)]
    pub node: Option<String>,
    /// Release every pod
    #[arg(long, group = "which")]
    pub all: bool,
    /// First wait until the admission policy of holdAtCreation has stopped acting
    #[arg(long)]
    pub wait_for_policy: bool,
    /// List the holds that would be ended, and change nothing
    #[arg(long, conflicts_with = "wait_for_policy")]
    pub dry_run: bool,
    /// Namespace [default: the kubeconfig's for one pod, else all]
    #[arg(short, long, value_parser = object_name)]
    pub namespace: Option<String>,
}

#[derive(Args)]
pub struct CleanupArgs {
    /// Namespace that podhold ran in [default: any]
    #[arg(short, long, value_parser = object_name)]
    pub namespace: Option<String>,
    /// First wait until the admission policy of holdAtCreation has stopped acting
    #[arg(long)]
    pub wait_for_policy: bool,
    /// Delete this pod of podhold's namespace, such as the one that helm test leaves
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "namespace")]
    pub delete_pod: Option<String>,
    /// Last, delete the ClusterRole and the ClusterRoleBinding of this name
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub delete_role: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OutputFormat {
    Table,
    Json,
}

/// Takes brackets round IPv4 too, so that one manifest's `[$(HOST_IP)]:9740` suits both families.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let parsed = text.rsplit_once(':').and_then(|(host, port)| {
        let ip = match host.trim_start_matches('[').trim_end_matches(']') {
            "" => IpAddr::from([0, 0, 0, 0]),
            "localhost" => IpAddr::from([127, 0, 0, 1]),
            ip => ip.parse().ok()?,
        };
        Some(SocketAddr::new(ip, port.parse().ok()?))
    });
    parsed.ok_or("expected an IP address and a port, such as 127.0.0.1:9740")
}

fn log_level() -> impl TypedValueParser<Value = tracing::Level> {
    PossibleValuesParser::new(["error", "warn", "info", "debug"]).try_map(|word| word.parse())
}

fn selector(text: &str) -> Result<String, String> {
    LabelSelector::parse(text).map(|_| text.into())
}

fn object_name(text: &str) -> Result<String, &'static str> {
    if labels::is_dns_name(text) {
        Ok(text.into())
    } else {
        Err("a Kubernetes name has only lower-case letters, digits, '-' and '.'")
    }
}

/// Also as `kubectl get -o name` prints it.
fn pod_name(text: &str) -> Result<String, &'static str> {
    match text.split_once('/') {
        None => object_name(text),
        Some(("pod" | "pods", name)) => object_name(name),
        Some(_) => Err("expected a pod, as NAME or pod/NAME; its namespace goes with -n"),
    }
}
