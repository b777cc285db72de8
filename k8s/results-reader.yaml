# A pod through which to copy the nightly run's reports and history:
#   kubectl apply -n NAMESPACE -f k8s/results-reader.yaml
#   kubectl wait -n NAMESPACE --for=condition=Ready pod/meshproof-results
#   kubectl cp -n NAMESPACE meshproof-results:/data nightly
#   kubectl delete -n NAMESPACE pod/meshproof-results
apiVersion: v1
kind: Pod
metadata:
  name: meshproof-results
  labels: {app.kubernetes.io/name: meshproof}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: reader
      image: registry.example.com/meshproof-runner:v1
      command: [sleep, "900"] # then it lets go of the volume, which the next run needs
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /data, readOnly: true}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: meshproof-nightly}
