# Values for the Helm chart vector/vector, for `recordFormat: vector`. They add one sink to your own customConfig.
#
# In your own values:
# - Add PODHOLD_HOST and PODHOLD_TOKEN to `env`, as docs/logs.md shows. From Vector 0.57, also set
#   VECTOR_DANGEROUSLY_ALLOW_ENV_VAR_INTERPOLATION to "true", which applies to your whole configuration.
# - The chart drops its default pipeline once customConfig is set. If you have none yet, copy it from Vector's ConfigMap.
# - If your source is not named kubernetes_logs, change `inputs` below.
# - A hold lasts at least until the file is found, so lower that source's glob_minimum_cooldown_ms, to 500 for example.
# - Leave log_namespace and read_from at their defaults, and keep data_dir on the host.
#
# Vector waits 30 s for the rest of a last line that has no newline, so that pod is held 30 s longer.
customConfig:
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
      request: {timeout_secs: 10, retry_attempts: 4}
      # By default a full buffer stops the source, and with it your own sinks.
      buffer: {type: memory, max_events: 10000, when_full: drop_newest}
