# promtool's clock starts at 0, so a node that was never tested counts as tested then.
rule_files: [alerts.yaml]
evaluation_interval: 30m
tests:
  - name: a node fails, and is repaired
    interval: 30m
    input_series:
      - {series: 'meshproof_node_verdict{node="gpu-17", verdict="failed"}', values: 0 1 0}
      - {series: 'meshproof_node_verdict{node="gpu-17", verdict="qualified"}', values: 1 0 1}
      - {series: 'meshproof_device_blamed{node="gpu-17", device="1", serial="1654"}', values: _ 1}
      - {series: 'meshproof_node_verdict{node="gpu-18", verdict="failed"}', values: 0 1 0}
      - {series: 'meshproof_node_verdict{node="gpu-19", verdict="suspect"}', values: 0 1 0}
      - {series: 'meshproof_node_verdict{node="gpu-20", verdict="untested"}', values: 1 1 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: MeshproofNodeFailed}
      - eval_time: 30m
        alertname: MeshproofNodeFailed
        exp_alerts:
          - exp_labels: {node: gpu-17, verdict: failed, severity: critical}
            exp_annotations:
              summary: gpu-17 failed its test, device 1 (1654)
              description: The top of the run's report.html says what to pull.
          - exp_labels: {node: gpu-18, verdict: failed, severity: critical}
            exp_annotations:
              summary: gpu-18 failed its test
              description: The top of the run's report.html says what to pull.
      - eval_time: 30m
        alertname: MeshproofNodeSuspect
        exp_alerts:
          - exp_labels: {node: gpu-19, verdict: suspect, severity: warning}
            exp_annotations:
              summary: gpu-19 was part of a failure, and is not cleared
              description: The fault may lie in a link or in another node. See the run's report.html.
      - {eval_time: 60m, alertname: MeshproofNodeFailed}
      - {eval_time: 60m, alertname: MeshproofNodeSuspect}
      - {eval_time: 60m, alertname: MeshproofMetricsAbsent}

  - name: one node was never tested, one on the first day, and one every day
    interval: 30m
    input_series:
      - {series: 'meshproof_node_tested_timestamp_seconds{node="never"}', values: 0x400}
      - {series: 'meshproof_node_tested_timestamp_seconds{node="once"}', values: 43200x400}
      - {series: 'meshproof_node_tested_timestamp_seconds{node="often"}', values: 0+1800x400}
    alert_rule_test:
      - {eval_time: 7d, alertname: MeshproofNodeNotTested}
      - eval_time: 7d2h
        alertname: MeshproofNodeNotTested
        exp_alerts:
          - &never
            exp_labels: {node: never, severity: warning}
            exp_annotations:
              summary: never has not been tested for a week
              description: It may always be busy or cordoned, or the nightly run may have stopped.
      - eval_time: 8d
        alertname: MeshproofNodeNotTested
        exp_alerts:
          - *never
          - exp_labels: {node: once, severity: warning}
            exp_annotations:
              summary: once has not been tested for a week
              description: It may always be busy or cordoned, or the nightly run may have stopped.

  - name: a device drifts, and is swapped
    interval: 30m
    input_series:
      - series: 'meshproof_device_drift_ratio{node="gpu-17", device="1", serial="1654", metric="matmul_throughput"}'
        values: 0.07 stale
    alert_rule_test:
      - eval_time: 0m
        alertname: MeshproofDeviceDrifting
        exp_alerts:
          - exp_labels: {node: gpu-17, device: "1", serial: "1654", metric: matmul_throughput, severity: warning}
            exp_annotations:
              summary: gpu-17, device 1 (1654) has lost 7% of its matmul_throughput
              description: "See: meshproof history gpu-17"
      - {eval_time: 30m, alertname: MeshproofDeviceDrifting}

  - name: the Pushgateway forgets everything
    interval: 30m
    input_series:
      - {series: 'meshproof_node_verdict{node="gpu-17", verdict="qualified"}', values: 1 stale}
    alert_rule_test:
      - {eval_time: 1h, alertname: MeshproofMetricsAbsent}
      - eval_time: 2h
        alertname: MeshproofMetricsAbsent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No node has a verdict from meshproof
              description: Check the Pushgateway, and the warnings of the last run.
