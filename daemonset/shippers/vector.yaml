# Values for the Helm chart vector/vector, for `recordFormat: vector`. They add one sink to your own customConfig.
# Checked against the makers' documentation and source, but not run.
#
# In your own values:
# - Add PODHOLD_HOST and PODHOLD_TOKEN to `env`, as docs/shippers.md shows. Since Vector 0.57, also add
#   VECTOR_DANGEROUSLY_ALLOW_ENV_VAR_INTERPOLATION=true, which applies to the whole configuration.
# - If your kubernetes_logs source has another name, give that in `inputs` below.
# - On that source, leave log_namespace off and read_from at beginning, and keep data_dir on the host.
#   A hold lasts at least until the file is found, so lower glob_minimum_cooldown_ms from its 60000.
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
