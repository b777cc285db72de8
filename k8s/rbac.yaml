# All that `meshproof run --on k8s` needs, in one namespace:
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
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: meshproof
  labels: {app.kubernetes.io/name: meshproof}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: meshproof}
subjects:
  - {kind: ServiceAccount, name: meshproof}
