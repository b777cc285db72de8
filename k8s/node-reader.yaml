# Optional. With it, meshproof reads the nodes' accelerators and conditions, and says at once when
# there are too few:
#   kubectl apply -f k8s/node-reader.yaml
#   kubectl create clusterrolebinding meshproof-node-reader \
#     --clusterrole meshproof-node-reader --serviceaccount NAMESPACE:meshproof
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: meshproof-node-reader
  labels: {app.kubernetes.io/name: meshproof}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  # To know which nodes are free. It shows every pod's spec, with its variables, so drop it
  # where that is too much.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # To know which busy nodes --priority-class can take over, and to find the class of --idle.
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  # To have --queue admit a run for the nodes that it is meant for.
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, resourceflavors, topologies]
    verbs: [list]
