# Values for the Helm chart fluent/fluentd. In podhold, set `recordFormat: fluentd`.
# Checked against the makers' documentation and source, but not run by podhold's tests.
# YOUR OUTPUT stays in 04_outputs.conf; put drop filters and multi-line rules in 03_dispatch.conf.
env:
  - name: PODHOLD_HOST
    valueFrom: {fieldRef: {fieldPath: status.hostIP}}
  - name: PODHOLD_TOKEN
    valueFrom: {secretKeyRef: {name: podhold-token, key: token}}
fileConfigs:
  01_sources.conf: |-
    <system>
      suppress_config_dump true  # the dump at start would print the token
    </system>
    <source>
      @type tail
      @label @KUBERNETES
      tag kubernetes.*
      path /var/log/containers/*.log
      pos_file /var/log/fluentd-containers.log.pos
      read_from_head true
      refresh_interval 1s  # a hold lasts at least until the file is found: 60 s by default
      <parse>
        @type regexp
        expression /^(?<time>\S+) (?<stream>\S+) \S+ ?(?<log>.*)$/
        time_format %iso8601
        keep_time_key true  # podhold recognizes the last line by this field
      </parse>
    </source>
    <source>
      @type prometheus  # the chart's probes ask this
    </source>
  02_filters.conf: |-
    <label @KUBERNETES>
      <match kubernetes.var.log.containers.fluentd**>
        @type null  # Fluentd's own log would feed itself
      </match>
      <filter kubernetes.**>
        @type kubernetes_metadata
        skip_namespace_metadata true
        skip_master_url true
        # Else a cached status, maybe another run's, sets the container ID. Omits the image fields.
        skip_container_metadata true
      </filter>
      <match **>
        @type copy
        <store ignore_error>
          @type http
          # On IPv6 nodes, put brackets around the host.
          endpoint "http://#{ENV['PODHOLD_HOST']}:9740/v1/records/shipper"
          headers {"Authorization":"Bearer #{ENV['PODHOLD_TOKEN']}"}
          open_timeout 1
          read_timeout 2
          error_response_as_unrecoverable false  # keeps refused chunks off the disk
          <buffer>
            flush_interval 1s
            chunk_limit_size 1m
            total_limit_size 16m
            retry_max_times 1
            overflow_action drop_oldest_chunk  # lose the copy, never hold up the tail
          </buffer>
        </store>
        <store>
          @type relabel
          @label @DISPATCH  # on to YOUR FILTERS AND OUTPUT
        </store>
      </match>
    </label>
