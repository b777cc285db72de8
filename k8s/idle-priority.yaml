# Optional. With it, the pods of `meshproof qualify --idle` give way to any other, and preempt none.
#   kubectl apply -f k8s/idle-priority.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: meshproof-idle
  labels: {app.kubernetes.io/name: meshproof}
value: -1000 # below the cluster autoscaler's cutoff, so no node is added for them
preemptionPolicy: Never
description: Tests of idle nodes.
