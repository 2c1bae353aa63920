# Alerts for again-proxy. Name this file under rule_files in Prometheus's configuration, and scrape
# /metrics on the proxy's admin port.
groups:
  - name: again-proxy
    rules:
      - alert: AgainProxyKeysInDoubt
        expr: again_proxy_keys_in_doubt > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot tell whether some writes ran"
          description: Find them with again-keys list --in-doubt, and complete or release each.

      - alert: AgainProxyStoreDown
        expr: again_proxy_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its key store"
          description: Keyed requests get 503 and do not run. The proxy's stderr has the cause.

      - alert: AgainProxyBudgetSpent
        expr: increase(again_proxy_route_stops_total{reason="budget"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The retry budget of {{ with $labels.service }}{{ . }}/{{ end }}{{ $labels.route }} is spent on {{ $labels.instance }}"
          description: Failures reach clients without a retry. The retries by cause say what fails.

      - alert: AgainProxyBreakerOpen
        expr: again_proxy_route_breaker_open == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ with $labels.service }}{{ . }}/{{ end }}{{ $labels.route }} is open on {{ $labels.instance }}"
          description: Its requests get 502 until the upstream answers a probe.

      - alert: AgainProxyErrors
        expr: >
          sum without (status) (rate(again_proxy_route_requests_total{status=~"5.."}[5m]))
          / sum without (status) (rate(again_proxy_route_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ with $labels.service }}{{ . }}/{{ end }}{{ $labels.route }} fails on {{ $labels.instance }}"
          description: These got a 5xx after any retries. The access log has their failures.

      - alert: AgainProxyGrpcErrors
        expr: >
          sum without (status) (rate(again_proxy_route_grpc_calls_total{status=~"DEADLINE_EXCEEDED|INTERNAL|UNAVAILABLE|DATA_LOSS"}[5m]))
          / sum without (status) (rate(again_proxy_route_grpc_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the gRPC calls of {{ with $labels.service }}{{ . }}/{{ end }}{{ $labels.route }} fail on {{ $labels.instance }}"
          description: These failed after any retries. The access log has their grpc_status and failures.

      - alert: AgainProxyLogLinesLost
        expr: increase(again_proxy_log_lines_lost_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops lines of its access log"
          description: The log's reader is too slow, or its disk is full.

      - alert: AgainProxyReloadFailed
        expr: again_proxy_last_reload_ok == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new settings"
          description: It runs on the old ones, but may not start again. Run it with --check.

      - alert: AgainProxyConnectionsRefused
        expr: increase(again_proxy_problems_total{type="too-many-connections"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} turns clients away"
          description: It has reached max-connections. Look for a slow upstream before you raise it.

      - alert: AgainProxyUpstreamUnreachable
        expr: increase(again_proxy_problems_total{type="upstream-unreachable"}[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot connect to its upstream"
          description: These requests were never sent. The access log has their failures.

      - alert: AgainProxyOutage
        expr: again_proxy_route_concurrency_state{state="down"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The service behind {{ with $labels.service }}{{ . }}/{{ end }}{{ $labels.route }} is down for {{ $labels.instance }}"
          description: Requests get 503 unsent until a probe is answered. The access log has the failures.

      - alert: AgainProxyOverload
        expr: again_proxy_route_concurrency_state{state="overloaded"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The service behind {{ with $labels.service }}{{ . }}/{{ end }}{{ $labels.route }} is overloaded for {{ $labels.instance }}"
          description: Requests wait in the proxy, and callers take turns. The service needs more capacity.

      # The status counts both the upstream's throttles and the refusals of a rate.
      - alert: AgainProxyThrottled
        expr: >
          increase(again_proxy_route_requests_total{status="429"}[5m]) > 0
          or increase(again_proxy_route_grpc_calls_total{status="RESOURCE_EXHAUSTED"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Callers of {{ with $labels.service }}{{ . }}/{{ end }}{{ $labels.route }} are being throttled on {{ $labels.instance }}"
          description: A caller is over the upstream's rate limit, or all are. The access log says who.

      # The other endpoints hide this from clients, until the last one fails too.
      - alert: AgainProxyEndpointOut
        expr: again_proxy_endpoint_in_service == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.endpoint }} of {{ $labels.upstream }} is out of service on {{ $labels.instance }}"
          description: >
            The proxy's stderr has the cause. If the name has an address where nothing listens, as
            localhost often has ::1, give the proxy the right address instead.
