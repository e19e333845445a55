# Values for the Helm chart vector/vector, for `recordFormat: vector`. They add one sink to your own customConfig.
# Your own values need a few changes too: see "Records from Vector" in docs/shippers.md.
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
