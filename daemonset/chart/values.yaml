image:
  # Where you pushed the image that the Dockerfile builds.
  repository: podhold
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# podhold's configuration file, passed through as it is. A list that you give replaces the one here.
config:
  hold:
    - name: batch
      match:
        ownerKinds: [Job, Workflow, TaskRun]
      delay: 90s
  pending:
    - timeout: 5m

# Puts the finalizer on each pod as it is created, so that none is missed in a rush or a rollout.
# Needs the MutatingAdmissionPolicy API, which is on from Kubernetes 1.36.
holdAtCreation: false

# Runs podhold check-config on the configuration above, in a Job, before each install and upgrade.
configCheck:
  enabled: true

tokens:
  # A Secret in this namespace. Each of its keys becomes the file /etc/podhold/tokens/KEY.
  existingSecret: ""

dryRun: false
logFormat: text
# For every container; for example KUBERNETES_SERVICE_HOST, where the Service address needs the pod network.
extraEnv: []

agent:
  # On the host's network the agent runs while the pod network is down, and takes no pod address.
  # With false, consumers reach it through a Service that stays on their own node.
  hostNetwork: true
  hookPort: 9740
  metricsPort: 9741
  # Where the kubelet keeps pods/ and containers/. Mounted only if the configuration needs it.
  logRoot: /var/log
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  tolerations:
    - operator: Exists
  podAnnotations: {}
  maxUnavailable: 10%

sweeper:
  slack: 30s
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

# Keeps each agent to its own node's pods, and to the fields that podhold writes.
admissionPolicy:
  enabled: true

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: {enabled: false, labels: {}}
  rules: {enabled: false, labels: {}}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
