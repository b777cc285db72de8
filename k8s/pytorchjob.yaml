# A run under Kubeflow's training operator. For another image or size, print it again:
#   meshproof render --kind pytorchjob --name meshproof --image registry.example.com/meshproof:v1 --nodes 2 --ranks-per-node 8
# Apply it, and then `meshproof attach meshproof` for the reports.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: meshproof
  labels:
    app.kubernetes.io/name: meshproof
    app.kubernetes.io/instance: meshproof
  annotations:
    meshproof/settings: '{"ranks_per_node": 8, "image": "registry.example.com/meshproof:v1"}'
spec:
  nprocPerNode: '8'
  runPolicy:
    cleanPodPolicy: None
    activeDeadlineSeconds: 108900
    ttlSecondsAfterFinished: 86400
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: Never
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
            - --address=meshproof-worker-0
            - --port=29500
            env:
            - name: MESHPROOF_CAVEAT
              value: 8 nvidia.com/gpu per node were tested, and the nodes may have more
            - name: MESHPROOF_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: PET_NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['training.kubeflow.org/replica-index']
            - name: MESHPROOF_TOKEN
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['meshproof/submission']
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
            ports:
            - name: pytorchjob-port
              containerPort: 29500
          volumes:
          - name: tmp
            emptyDir: {}
          - name: shm
            emptyDir:
              medium: Memory
          activeDeadlineSeconds: 22500
