//! Commands and flags.

use std::net::{IpAddr, SocketAddr};
use std::{path::PathBuf, time::Duration};

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand, ValueEnum};

use super::help;
use crate::pod::{LabelSelector, duration, labels, parse_variant};
use crate::shipping::{ListedResult, Target};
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
    /// Print a pod's log, also once the pod has gone, or list or save many logs
    #[command(after_long_help = help::LOGS)]
    Logs(LogsArgs),
    /// Answer podhold logs on standard input and output. That command runs this one in an agent's pod
    #[command(hide = true)]
    ServeLogs(ServeLogsArgs),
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
    /// Check the pods and logs of every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
    /// Check only this namespace's pods and logs. podhold's own namespace stands for all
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
    /// Unix socket at which to lend logs to podhold logs [default: none]
    #[arg(long, env = "PODHOLD_LOG_SOCKET", value_name = "FILE")]
    pub log_socket: Option<PathBuf>,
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
    /// UID of this agent's pod. With it, the agent keeps Karpenter from removing the node while logs wait for a shipper
    #[arg(long, env = "PODHOLD_POD_UID", value_name = "UID", value_parser = object_name)]
    pub pod_uid: Option<String>,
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

#[derive(Args)]
#[command(group = ArgGroup::new("many").args(["list", "output_dir"]))]
#[command(group = ArgGroup::new("what").args(["target", "list", "output_dir"]).required(true).multiple(true))]
pub struct LogsArgs {
    /// A pod, or its owner as in job/NAME
    #[arg(value_name = "POD|KIND/NAME", value_parser = Target::parse)]
    pub target: Option<Target>,
    /// Namespace [default: the kubeconfig's]
    #[arg(short, long, value_parser = object_name)]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Container [default: the one that kubectl logs would choose]
    #[arg(short, long, value_parser = object_name)]
    pub container: Option<String>,
    /// Print the log of each container
    #[arg(long, conflicts_with_all = ["container", "many"], num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = ArgAction::Set, hide_possible_values = true, hide_default_value = true, value_name = "BOOL")]
    pub all_containers: bool,
    /// Print the container's run before its latest
    #[arg(short, long, conflicts_with = "many")]
    pub previous: bool,
    /// Begin each line with its time
    #[arg(long, conflicts_with = "list")]
    pub timestamps: bool,
    /// Begin each line with its pod and container
    #[arg(long, conflicts_with = "many")]
    pub prefix: bool,
    /// Print only so many of the last lines, or with -1 all
    #[arg(long, value_name = "LINES", conflicts_with = "many", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    pub tail: Option<i64>,
    /// Only the lines of this last while. With --list or --output-dir, the whole logs that ran or were lost in it
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, allow_hyphen_values = true)]
    pub since: Option<Duration>,
    /// Only the pod whose UID begins with this
    #[arg(long, value_parser = object_name)]
    pub uid: Option<String>,
    /// Ask only this node's agent
    #[arg(long, value_parser = object_name)]
    pub node: Option<String>,
    /// List the logs of the last hour, with what became of each
    #[arg(long)]
    pub list: bool,
    /// Save each log as a file in this folder
    #[arg(long, value_name = "FOLDER")]
    pub output_dir: Option<PathBuf>,
    /// List or save only logs with these results, such as lost,waiting
    #[arg(long, requires = "many", value_delimiter = ',', value_parser = parse_variant::<ListedResult>)]
    pub result: Vec<ListedResult>,
    /// Form of the list
    #[arg(short, long, default_value = "table", requires = "list")]
    pub output: OutputFormat,
    /// Namespace that podhold runs in [default: wherever its pods are]
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name)]
    pub podhold_namespace: Option<String>,
    /// These two are kubectl's, and are taken only to say why they can't work.
    #[arg(short, long, hide = true)]
    pub follow: bool,
    #[arg(short = 'l', long, hide = true, group = "what")]
    pub selector: Option<String>,
}

#[derive(Args)]
pub struct ServeLogsArgs {
    #[arg(long)]
    pub log_root: PathBuf,
    #[arg(long)]
    pub log_socket: PathBuf,
    #[arg(long, env = "PODHOLD_CONFIG")]
    pub config: Option<PathBuf>,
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
    /// The agents' log root, for the command that removes the logs which they have left
    #[arg(long, value_name = "FOLDER", default_value = "/var/log")]
    pub log_root: String,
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
