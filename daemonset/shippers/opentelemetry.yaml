# Values for the Helm chart open-telemetry/opentelemetry-collector, for `recordFormat: otlp`. They add one pipeline.
# Checked against the makers' documentation and source, but not run.
# Uses the component names of chart 0.170; older collectors say filelog, k8sattributes and otlphttp.
#
# In your own values:
# - Add PODHOLD_HOST and PODHOLD_TOKEN to `extraEnvs`, as docs/logs.md shows.
# - Use mode: daemonset with the presets logsCollection and kubernetesAttributes. The second adds k8s.pod.start_time,
#   podhold's proof that the pod's metadata was found.
# - Set presets.logsCollection.storeCheckpoints: true and config.receivers.file_log.start_at: beginning. Otherwise the
#   collector skips what was written while it restarted.
# - Keep filter and recombine operators off that receiver: they would act before the copy.
config:
  processors:
    # Also keeps a full queue's error from the receiver, which would stall
    # and send the same lines down your own pipeline again.
    batch/podhold: {timeout: 1s, send_batch_size: 1024, send_batch_max_size: 1024}
  exporters:
    otlp_http/podhold:
      # Not `endpoint`, which appends /v1/logs. On IPv6 nodes, put brackets around the host.
      logs_endpoint: "http://${env:PODHOLD_HOST}:9740/v1/records/shipper"
      headers:
        Authorization: "Bearer ${env:PODHOLD_TOKEN}"
      timeout: 10s
      # Drop the copy if podhold stays away. The queue drops when full, too.
      retry_on_failure: {enabled: true, initial_interval: 1s, max_interval: 5s, max_elapsed_time: 30s}
      sending_queue: {enabled: true, num_consumers: 2, queue_size: 32}
  service:
    pipelines:
      # A pipeline of its own, so that your processors cannot hide the last line.
      logs/podhold:
        receivers: [file_log]
        processors: [k8s_attributes, batch/podhold]
        exporters: [otlp_http/podhold]
