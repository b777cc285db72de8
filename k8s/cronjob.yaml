# A run every night, with the runner inside the cluster under the rights of rbac.yaml.
# Its Job fails unless the verdict is a pass. Set both images, and the run's options.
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
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: runner
              image: registry.example.com/meshproof-runner:v1 # from runner.Dockerfile
              args:
                - run
                - --on=k8s
                - --image=registry.example.com/meshproof:v1 # from `meshproof build`
                - --nodes=2
                - --out=/results
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: results, mountPath: /results}
          volumes:
            # The verdict is in the pod's log. To keep the reports too, put a claim here.
            - {name: results, emptyDir: {}}
