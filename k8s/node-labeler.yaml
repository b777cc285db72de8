# Optional, for `meshproof qualify --label` and `--quarantine`. RBAC cannot limit a patch: whoever
# holds this role can cordon and taint any node. Bind it only to those who may.
#   kubectl apply -f k8s/node-labeler.yaml
#   kubectl create clusterrolebinding meshproof-node-labeler \
#     --clusterrole meshproof-node-labeler --serviceaccount NAMESPACE:meshproof
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: meshproof-node-labeler
  labels: {app.kubernetes.io/name: meshproof}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
