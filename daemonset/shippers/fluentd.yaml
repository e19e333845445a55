# Values for the Helm chart fluent/fluentd, for `recordFormat: fluentd`. A checkpoint needs none of this.
# They add one file and change none of your settings. docs/shippers.md has the lines that you change in your own values.
fileConfigs:
  05_podhold.conf: |-
    <system>
      suppress_config_dump true  # the dump at start would print the token
    </system>
    <label @PODHOLD>
      <match **>
        @type copy
        <store ignore_error>
          @type http
          # On IPv6 nodes, put brackets around the host.
          endpoint "http://#{ENV['PODHOLD_HOST']}:9740/v1/records/shipper"
          # Fluentd fills in #{...} only between double quotes that enclose the whole value.
          headers "{\"Authorization\":\"Bearer #{ENV['PODHOLD_TOKEN']}\"}"
          open_timeout 10
          read_timeout 10
          error_response_as_unrecoverable false  # keeps refused chunks off the disk
          <buffer>
            flush_interval 1s
            chunk_limit_size 1m
            total_limit_size 16m
            retry_max_times 4
            overflow_action drop_oldest_chunk  # lose the copy, never hold up the tail
          </buffer>
        </store>
        <store>
          @type relabel
          @label @DISPATCH  # on to your filters and your output
        </store>
      </match>
    </label>
