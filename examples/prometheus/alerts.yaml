# Alerts on meshproof's metrics. After a change: promtool test rules alerts-test.yaml
groups:
  - name: meshproof
    rules:
      - alert: MeshproofNodeFailed
        expr: meshproof_node_verdict{verdict="failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} failed its test
            {{- range printf "meshproof_device_blamed{node=%q}" $labels.node | query | sortByLabel "device" -}}
            , device {{ .Labels.device }}{{ with .Labels.serial }} ({{ . }}){{ end }}
            {{- end }}
          description: The top of the run's report.html says what to pull.

      - alert: MeshproofNodeSuspect
        expr: meshproof_node_verdict{verdict="suspect"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} was part of a failure, and is not cleared"
          description: The fault may lie in a link or in another node. See the run's report.html.

      - alert: MeshproofNodeNotTested
        expr: time() - meshproof_node_tested_timestamp_seconds > 7 * 24 * 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has not been tested for a week"
          description: It may always be busy or cordoned, or the nightly run may have stopped.

      - alert: MeshproofDeviceDrifting
        expr: meshproof_device_drift_ratio > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }}, device {{ $labels.device }}{{ with $labels.serial }} ({{ . }}){{ end }}
            has lost {{ $value | humanizePercentage }} of its {{ $labels.metric }}
          description: "See: meshproof history {{ $labels.node }}"

      # A Pushgateway that restarts without --persistence.file would silence all the others.
      - alert: MeshproofMetricsAbsent
        expr: absent(meshproof_node_verdict)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No node has a verdict from meshproof
          description: Check the Pushgateway, and the warnings of the last run.
