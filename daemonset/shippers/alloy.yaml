# Values for the Helm chart grafana/alloy (Alloy 1.14 or later). In podhold, set `recordFormat: loki`.
# Checked against the makers' documentation and source, but not run by podhold's tests.
alloy:
  stabilityLevel: experimental # Alloy refuses queue_config at any other level
  mounts: {varlog: true}
  extraEnv:
    - name: PODHOLD_HOST
      valueFrom: {fieldRef: {fieldPath: status.hostIP}}
    - name: PODHOLD_TOKEN
      valueFrom: {secretKeyRef: {name: podhold-token, key: token}}
  configMap:
    content: |
      discovery.kubernetes "node" {
        role = "pod"
        selectors {
          role  = "pod"
          field = "spec.nodeName=" + sys.env("K8S_NODE_NAME")
        }
      }
      discovery.relabel "files" {
        targets = discovery.kubernetes.node.targets
        rule {
          source_labels = ["__meta_kubernetes_pod_uid", "__meta_kubernetes_pod_container_name"]
          regex         = "(.+);(.+)"
          replacement   = "/var/log/pods/*_$1/$2/*.log"
          target_label  = "__path__"
        }
        // YOUR LABEL RULES stay here.
      }
      // Not loki.source.kubernetes: podhold needs the label `filename`.
      loki.source.file "pods" {
        targets    = discovery.relabel.files.output
        forward_to = [loki.process.cri.receiver]
        file_match {
          enabled     = true
          sync_period = "1s" // 10 s by default; discovering a new pod can add 5 s
        }
      }
      // Gives each entry the line's own time and stream. Add no other stage before the copy.
      loki.process "cri" {
        stage.cri { }
        forward_to = [loki.write.podhold.receiver, loki.process.yours.receiver]
      }
      loki.write "podhold" {
        endpoint {
          // On IPv6 nodes, put brackets around the host.
          url                 = "http://" + sys.env("PODHOLD_HOST") + ":9740/v1/records/shipper"
          bearer_token        = sys.env("PODHOLD_TOKEN")
          batch_wait          = "1s"
          remote_timeout      = "2s"
          max_backoff_retries = 2
          queue_config {
            block_on_overflow = false // by default a full queue stops your own output too
            drain_timeout     = "2s"
          }
        }
      }
      // YOUR STAGES go here, and YOUR OUTPUT in forward_to.
      loki.process "yours" {
        forward_to = []
      }
