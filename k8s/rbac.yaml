# All that meshproof needs on a cluster, in one namespace:
#   kubectl apply -n NAMESPACE -f k8s/rbac.yaml
# It is for the runner. The pods that run the checks get no token at all.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: meshproof
  labels: {app.kubernetes.io/name: meshproof}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshproof
  labels: {app.kubernetes.io/name: meshproof}
rules:
  # For --kind job.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create, list, delete]}
  # For --kind pytorchjob.
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [create, list, delete]}
  # For --checks.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, list, delete]}
  # To follow the pods, and to say why they wait.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # Optional: the quota, why a queue holds a run, and this namespace's own Pod Security level.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, workloads], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: meshproof
  labels: {app.kubernetes.io/name: meshproof}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: meshproof}
subjects:
  - {kind: ServiceAccount, name: meshproof}
