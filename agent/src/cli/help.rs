//! What `--help` adds below the flags.

pub const PODHOLD: &str = "\
Only agent, sweeper, release and cleanup write to the cluster. A command that fails names the
cause and exits with 1, or with 2 for a wrong flag.

Credential plugins, OIDC tokens, and HTTP and SOCKS5 proxies work. podhold never writes to your
kubeconfig, so if your OIDC provider replaces the refresh token at each use, let kubectl refresh
an expired token first.

If this program is on your PATH as kubectl-podhold, then `kubectl podhold` works too.";

pub const CHECK: &str = "\
Checks, and when each fails:
  install           podhold has no pods.
  agents, sweeper   An agent is not ready, or no sweeper is.
  nodes             A node that should have an agent has none.
  configuration     The ConfigMap is invalid, or a process has refused a reload.
                    A process that still runs an older configuration gets a warning.
  dry-run           podhold runs as a dry run. A rule's dryRun, or maxHold: 0s, gets a warning.
  holds             A hold has outlasted its deadline.
  stuck             Never. A pod that is flagged as stuck in Pending gets a warning.
  refusals          A flag, a delete, a fail or a detaching keeps being refused.
  log-root          The log root is missing or cannot be written, on a node that has a shipper.
  shippers          A finished log has waited for a shipper for over five minutes.
                    A node whose shipper is missing or not running gets a warning.
  logs              Never. It counts the logs of the last hour. A loss gets a warning.
  late-logs         Never. An owner whose logs are late for lack of a hold gets a warning.
  consumers         A consumer was refused in the last 2 minutes, its checkpoint cannot be read,
                    or it has missed half of its holds in the last 15. Fewer get a warning.
  autoscaler        Never. It names Karpenter or the Cluster Autoscaler. A Karpenter that is too old
                    to keep a node for its logs gets a warning.
  drains            Never. A shipper that would not outlast a drained node's pods gets a warning.
  hold-at-creation  Never. It says whether the cluster can use holdAtCreation.

With -n, the lines about pods and logs are about that namespace alone.

Rights: it must list podhold's pods. It also lists all pods, nodes and events, and the ConfigMaps
named cluster-autoscaler-status. In podhold's namespace it lists daemonsets, and gets configmaps and
pods/proxy. What it may not read is marked as unchecked, which is no failure. `helm test` has all of
these. Without the right that podhold logs needs, it counts the logs since the agents started, and
names no owners.

With -o json it prints `ok`, and `checks` with `check`, `result`, `message` and `fix`.";

pub const PLAN: &str = "\
It prints what differs from the installed configuration, or before the first install from the
chart's defaults. Then it counts the pods for each action and each rule, gives warnings, and
lists each action with its time. With -o json these are `changes`, `summary`, `rules`,
`warnings` and `items`.

It runs the agent's own decisions, and assumes that no pod changes, that every node has an agent,
and that podhold is not a dry run. It reads Events and owners for up to 500 pods that are due now,
and judges the others by their status.

With --values, give the files that you give to Helm, in the same order. A later list replaces an
earlier one. Put quotes round `no` and `0600`, which Helm reads as other types. Keys outside
`config` are left to Helm to check.";

pub const CHECK_CONFIG: &str = "\
It prints each error with its line, and notes settings that are valid but probably not meant.
It needs no cluster, and opens no token file.";

pub const STATUS: &str = "\
With no POD it lists the pods that are held or stuck, or that show a refusal. It reads only pods
and Events, so it works with no agent running. FOR is how long a held pod has been stopped, or a
stuck one Pending. PHASE is DeadlineExceeded for a pod that was killed by its own or its Job's
activeDeadlineSeconds. With -o json the pods are under `items`; with --watch too, each line is one
object, which does not say why a hold waits, or that a deadline was exceeded.

With POD it says which rule or annotation decides the pod's hold, its TTL and its time in Pending,
what happens next, and what is in the way. With -o json that is under `why`, and several pods are
under `items`. To see that a deletion waits for the rate limit, it must be allowed to get
pods/proxy in podhold's namespace.

If podhold has failed or deleted the pod, it names the rule for as long as the pod's Events last.
With the right that podhold logs needs, it also gives the result of each log, under `logs`.
A pod that has gone has the phase Gone while its logs are known. After that it is an error.";

pub const LOGS: &str = "\
Examples:
  podhold logs -n team-a train-x7k2p
  podhold logs -n team-a job/train
  podhold logs --list -A --result lost,waiting --since 30m
  podhold logs -A --since 30m --output-dir rescued

It prints what is kept of one run of one container, and chooses that as kubectl logs does. If
several pods fit, it takes the newest, and names the others on standard error.

--list has each log that is kept, and each that ended or was lost in the last hour. RESULT is read,
late, skipped, lost or unknown. Until there is one it is running, waiting or noShipper. KEPT FOR is
a dash while the pod still has the log. With -o json the logs are under `items`, and the nodes
that could not be asked under `problems`. If you may list Events, it also has the logs that were
lost with their node.

--output-dir writes NAMESPACE_POD_UID/CONTAINER/RESTART.log for each log that --list would show,
and replaces any such file.

It exits with 1 if a log can't be had, or if a list or a folder lacks a node's logs.

Rights: in podhold's namespace it needs list on pods, and create and get on pods/exec. That lets
you read every pod's log on every node, and act with the agents' own rights. If you may also get
the pod or list its Events, it asks only that node's agent.";

pub const RELEASE: &str = "\
It leaves other finalizers alone, retries a write that fails, and goes on past a pod that it cannot
release. It exits with 1 if a hold remains, or if the node is unknown.";

pub const CLEANUP: &str = "\
Unlike release it leaves no mark on a pod, so a later install holds a running pod again.
The chart's uninstall Job runs it.";

pub const DAEMON: &str = "\
/healthz answers while the main loop runs, whatever the API server does. /readyz answers once the
first list of pods is in. /metrics has Prometheus's text format, or OpenMetrics on request.

A dry run sends no Events. It stores acknowledgements only for holds that already exist, and
answers nothing_to_store for any other pod.";
