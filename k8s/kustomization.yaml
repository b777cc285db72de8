# The runner's rights and the nightly run:
#   kubectl apply -n NAMESPACE -k k8s
# cronjob.yaml says what an administrator has to add.
# job.yaml and pytorchjob.yaml each start a run at once, so they are applied by themselves.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - cronjob.yaml
