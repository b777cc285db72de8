# Tests the idle nodes every night. Its Job fails unless the verdict is a pass.
# 1. Have an administrator apply idle-priority.yaml, and apply and bind node-reader.yaml as it says.
#    For --quarantine, node-labeler.yaml too.
# 2. Set both images and the options below, and run: kubectl apply -n NAMESPACE -k k8s
# 3. To copy the reports and the history out, see results-reader.yaml.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: meshproof-nightly
  labels: {app.kubernetes.io/name: meshproof}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: meshproof-nightly
  labels: {app.kubernetes.io/name: meshproof}
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      backoffLimit: 0 # a run that is tried until it passes proves nothing
      template:
        metadata:
          labels: {app.kubernetes.io/name: meshproof}
          annotations:
            sidecar.istio.io/inject: "false"
            linkerd.io/inject: disabled
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          serviceAccountName: meshproof
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            fsGroup: 65532 # so that it may write the claim
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: runner
              image: registry.example.com/meshproof-runner:v1 # from runner.Dockerfile
              args:
                - qualify
                - --on=k8s
                - --image=registry.example.com/meshproof:v1 # from `meshproof build`
                - --idle
                - --max-nodes=64
                - --history=/data/history.db
                - --out=/data/results
                # - --quarantine
                # - --push-metrics=http://pushgateway.monitoring:9091
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: meshproof-nightly}
