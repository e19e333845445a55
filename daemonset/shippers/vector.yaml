# Values for the Helm chart vector/vector. In podhold, set `recordFormat: vector`.
# Checked against the makers' documentation and source, but not run by podhold's tests.
role: Agent
env:
  - name: PODHOLD_HOST
    valueFrom: {fieldRef: {fieldPath: status.hostIP}}
  - name: PODHOLD_TOKEN
    valueFrom: {secretKeyRef: {name: podhold-token, key: token}}
  # Since 0.57, Vector expands ${...} only with this set. It applies to the whole configuration.
  - name: VECTOR_DANGEROUSLY_ALLOW_ENV_VAR_INTERPOLATION
    value: "true"
customConfig:
  data_dir: /vector-data-dir
  # As in the chart's default configuration; its Services need at least one port.
  api: {enabled: true, address: "0.0.0.0:8686"}
  sources:
    kubernetes_logs:
      type: kubernetes_logs
      # A hold lasts at least until the file is found: 60 s by default.
      glob_minimum_cooldown_ms: 1000
      # Log namespacing would move the fields that podhold reads out of the record.
      log_namespace: false
  # YOUR TRANSFORMS stay here.
  sinks:
    podhold:
      type: http
      # Straight from the source, before any transform drops, joins or rewrites a line.
      inputs: [kubernetes_logs]
      # On IPv6 nodes, put brackets around the host.
      uri: "http://${PODHOLD_HOST}:9740/v1/records/shipper"
      auth: {strategy: bearer, token: "${PODHOLD_TOKEN}"}
      encoding:
        codec: json
        only_fields: [timestamp, stream, message, file, kubernetes.pod_uid, kubernetes.container_name]
      framing: {method: newline_delimited}
      batch: {timeout_secs: 1, max_bytes: 524288}
      request: {timeout_secs: 2, retry_attempts: 1}
      # By default a full buffer stops the source, and with it your own sinks.
      buffer: {type: memory, max_events: 10000, when_full: drop_newest}
    # YOUR SINKS replace this placeholder.
    your_output:
      type: blackhole
      inputs: [kubernetes_logs]
