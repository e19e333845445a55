# Values for the Helm chart fluent/fluent-bit, for `recordFormat: fluent-bit`. A checkpoint needs none of this.
# They add one file and change none of your settings. docs/shippers.md has the lines that you add to your own values.
config:
  extraFiles:
    podhold.conf: |
      [FILTER]
          Name  rewrite_tag
          Match kube.*
          Rule  $stream ^std podhold.$TAG true
      [FILTER]
          Name                kubernetes
          Match               podhold.*
          Kube_Tag_Prefix     podhold.kube.var.log.containers.
          Labels              Off
          Annotations         Off
          # Otherwise a pod over 32 KB gets no metadata.
          Buffer_Size         0
          # Otherwise a pod that reuses a name gets its predecessor's UID.
          Cache_Use_Docker_Id On
      [OUTPUT]
          Name                http
          Match               podhold.*
          Host                ${PODHOLD_HOST}
          Port                9740
          URI                 /v1/records/shipper
          Header              Authorization Bearer ${PODHOLD_TOKEN}
          Format              json_lines
          # Enough for a busy node. With endless retries, copies would pile up in memory and pause the tail.
          Retry_Limit         2
          net.connect_timeout 10s
          net.io_timeout      10s
          # At info, each POST logs a line, which is tailed and causes another POST.
          Log_Level           warn
