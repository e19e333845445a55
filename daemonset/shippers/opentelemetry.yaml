# Values for the Helm chart open-telemetry/opentelemetry-collector. In podhold, set `recordFormat: otlp`.
# Checked against the makers' documentation and source, but not run by podhold's tests.
# Uses the component names of chart 0.170; older collectors say filelog, k8sattributes and otlphttp.
mode: daemonset
# YOUR `image` stays here: the k8s or the contrib distribution.
presets:
  # Looks for new files every 200 ms, so the scan needs no shortening.
  # Do not add filter or recombine operators to its receiver: they would act before the copy.
  logsCollection: {enabled: true}
  # Adds k8s.pod.start_time, podhold's proof that the pod's metadata was found.
  kubernetesAttributes: {enabled: true}
extraEnvs:
  - name: PODHOLD_HOST
    valueFrom: {fieldRef: {fieldPath: status.hostIP}}
  - name: PODHOLD_TOKEN
    valueFrom: {secretKeyRef: {name: podhold-token, key: token}}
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
      timeout: 2s
      # Drop the copy while podhold is away. The queue drops when full, too.
      retry_on_failure: {enabled: false}
      sending_queue: {enabled: true, num_consumers: 2, queue_size: 32}
    # YOUR EXPORTERS stay here.
  service:
    pipelines:
      # A pipeline of its own, so that your processors cannot hide the last line.
      logs/podhold:
        receivers: [file_log]
        processors: [k8s_attributes, batch/podhold]
        exporters: [otlp_http/podhold]
      # YOUR PIPELINE stays here, with your exporters in place of this placeholder.
      logs:
        exporters: [debug]
