# Values for the Helm chart fluent/fluent-bit. In podhold, set `recordFormat: fluent-bit`.
# Checked against the makers' documentation and source, but not run by podhold's tests.
env:
  - name: PODHOLD_HOST
    valueFrom: {fieldRef: {fieldPath: status.hostIP}}
  - name: PODHOLD_TOKEN
    valueFrom: {secretKeyRef: {name: podhold-token, key: token}}
config:
  inputs: |
    [INPUT]
        Name             tail
        Tag              kube.*
        Path             /var/log/containers/*.log
        multiline.parser cri
        Mem_Buf_Limit    5MB
        Skip_Long_Lines  On
        # A hold lasts at least until the file is found: 60 s by default.
        Refresh_Interval 1
    # YOUR OTHER INPUTS stay here.
  filters: |
    # Copy first: later filters may drop or join lines, and Merge_Log can overwrite `time`.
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
        # Otherwise a pod that reuses a name gets its predecessor's UID.
        Cache_Use_Docker_Id On
    # YOUR FILTERS stay here. Match kube.*, since * would catch the copy too.
    [FILTER]
        Name                kubernetes
        Match               kube.*
        Merge_Log           On
        Cache_Use_Docker_Id On
  outputs: |
    [OUTPUT]
        Name                http
        Match               podhold.*
        Host                ${PODHOLD_HOST}
        Port                9740
        URI                 /v1/records/shipper
        Header              Authorization Bearer ${PODHOLD_TOKEN}
        Format              json_lines
        # Give up at once: copies that pile up in memory would pause the tail.
        Retry_Limit         no_retries
        net.connect_timeout 1s
        net.io_timeout      2s
        # At info, each POST logs a line, which is tailed and causes another POST.
        Log_Level           warn
    # YOUR OUTPUTS replace this placeholder. Again match kube.*, not *.
    [OUTPUT]
        Name  null
        Match kube.*
