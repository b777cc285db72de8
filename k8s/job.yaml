# A run that needs kubectl alone. For another image or size, print it again:
#   meshproof render --name meshproof --image registry.example.com/meshproof:v1 --nodes 2 --ranks-per-node 8
# Apply it, and then either `meshproof attach meshproof`, or once its pods have ended:
#   kubectl logs -l app.kubernetes.io/instance=meshproof --tail=-1 | meshproof report -
apiVersion: batch/v1
kind: Job
metadata:
  name: meshproof
  labels:
    app.kubernetes.io/name: meshproof
    app.kubernetes.io/instance: meshproof
  annotations:
    meshproof/settings: '{"ranks_per_node": 8, "image": "registry.example.com/meshproof:v1"}'
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: 22500
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        app.kubernetes.io/name: meshproof
        app.kubernetes.io/instance: meshproof
      annotations:
        sidecar.istio.io/inject: 'false'
        linkerd.io/inject: disabled
        cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
        karpenter.sh/do-not-disrupt: 'true'
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                app.kubernetes.io/name: meshproof
                app.kubernetes.io/instance: meshproof
      tolerations:
      - key: nvidia.com/gpu
        operator: Exists
        effect: NoSchedule
      containers:
      - name: pytorch
        image: registry.example.com/meshproof:v1
        command:
        - /usr/local/bin/meshproof-node
        args:
        - --run=meshproof
        - --nodes=2
        - --ranks-per-node=8
        - --image=registry.example.com/meshproof:v1
        - --address=meshproof-0.meshproof
        - --port=29500
        env:
        - name: MESHPROOF_CAVEAT
          value: 8 nvidia.com/gpu per node were tested, and the nodes may have more
        - name: MESHPROOF_NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: MESHPROOF_TOKEN
          valueFrom:
            fieldRef:
              fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        - name: shm
          mountPath: /dev/shm
        resources:
          limits:
            nvidia.com/gpu: 8
      volumes:
      - name: tmp
        emptyDir: {}
      - name: shm
        emptyDir:
          medium: Memory
      subdomain: meshproof
---
apiVersion: v1
kind: Service
metadata:
  name: meshproof
  labels:
    app.kubernetes.io/name: meshproof
    app.kubernetes.io/instance: meshproof
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: meshproof
    app.kubernetes.io/instance: meshproof
