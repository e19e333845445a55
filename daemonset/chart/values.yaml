image:
  # A published chart names the published image. In a checkout, name the one that you built and pushed.
  repository: podhold
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:abc... It decides which image runs, whatever the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# For every object and every pod.
commonLabels: {}

# podhold's configuration file, passed through as it is. A list that you give replaces the one here.
config:
  hold:
    - name: batch
      match:
        ownerKinds: [Job, Workflow, TaskRun, EphemeralRunner.actions.github.com]
      # Built in: whatever tails logs on the node.
      waitFor: [log-shippers]
    # The pods of Airflow's KubernetesExecutor. docs/workloads.md says why those of its pod operator are left out.
    - name: airflow
      match:
        labelSelector: kubernetes_executor=True
      waitFor: [log-shippers]
    # No driver, since its executors would run on. SparkConnect reuses its executors' names.
    - name: spark
      match:
        labelSelector: spark-role=executor,!sparkoperator.k8s.io/connect-name
      waitFor: [log-shippers]
    # Holds nothing and writes nothing to a pod. It keeps every other pod's log on its node for an hour.
    - name: others
      delay: 0s
  pending:
    - timeout: 5m

# Puts the finalizer on each pod as it is created, so that none is missed in a rush or a rollout.
# Needs the MutatingAdmissionPolicy API, which is on from Kubernetes 1.36. Left out with dryRun or limits.maxHold: 0s.
holdAtCreation: false

# Runs podhold check-config on the configuration above, in a Job, before each install and upgrade.
# Helm 4 prints its error. With an older Helm, read the log of the Job podhold-config-check.
configCheck:
  enabled: true

tokens:
  # A Secret in this namespace. Each of its keys becomes the file /etc/podhold/tokens/KEY.
  existingSecret: ""

# Only log and count what podhold would do.
dryRun: false
# text or json; and error, warn, info or debug.
logFormat: text
logLevel: info
# For every container; for example KUBERNETES_SERVICE_HOST, where the Service address needs the pod network.
extraEnv: []

agent:
  # On the host's network the agent runs while the pod network is down, and takes no pod address.
  # With false, consumers reach it through a Service that stays on their own node.
  hostNetwork: true
  hookPort: 9740
  metricsPort: 9741
  # Where the kubelet keeps pods/ and containers/. With "", nothing is mounted, no log is kept, and the agent is not root.
  logRoot: /var/log
  # Keeps Karpenter from removing a node while logs there wait for the shipper, and in the agent's first minute.
  keepNode: true
  # The request covers a full node's pods, and the limit 12,000 pods or a flood of records.
  # A CPU limit would delay finalizers.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  tolerations:
    - operator: Exists
  # No agent goes to a node with one of these labels. A DaemonSet's pod would stay Pending there.
  excludedNodes:
    eks.amazonaws.com/compute-type: fargate
    type: virtual-kubelet
  podAnnotations: {}
  podLabels: {}
  # Each key replaces that key of the container's securityContext, such as runAsUser or seLinuxOptions.
  securityContext: {}
  extraVolumes: []
  extraVolumeMounts: []
  # A rollout replaces this many agents at a time, and goes on only once they have stayed ready for minReadySeconds.
  maxUnavailable: 10%
  minReadySeconds: 10

# Its placement, resources and securityContext also apply to the chart's Jobs.
sweeper:
  # How long it gives an agent to act before it steps in.
  slack: 30s
  # More than one are spread over the nodes, and get a disruption budget.
  replicas: 1
  # Its memory follows the number of Pending pods, and of held pods that are being deleted.
  resources:
    requests: {cpu: 10m, memory: 24Mi}
    limits: {memory: 128Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  # It is needed most when a node dies, so it leaves a dead one sooner than the default five minutes.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  podAnnotations: {}
  podLabels: {}
  securityContext: {}
  extraVolumes: []
  extraVolumeMounts: []

# GKE admits the system-*-critical priority classes outside kube-system only with a ResourceQuota for them.
priorityQuota:
  enabled: true

# Keeps each agent to its own node's pods, and to the fields that podhold writes.
admissionPolicy:
  enabled: true

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: {enabled: false, labels: {}}
  rules:
    enabled: false
    labels: {}
    # Where you can read docs/operations.md. Each alert's runbook_url is this, and its section after a #.
    runbookUrl: docs/operations.md
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
