# A training Job whose pods train only after `meshproof gate` has passed on all of them.
# Put in your own two images, size and command. If the gate stops the job, this says why:
#   kubectl describe pods -l job-name=train
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimitPerIndex: 0 # a pod that starts again alone would find no peers
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - key: nvidia.com/gpu
        operator: Exists
        effect: NoSchedule
      initContainers:
      - name: gate
        # Build it on the trainer's image, so that it tests the torch and NCCL that will train.
        image: registry.example.com/meshproof:v1
        command: [meshproof, gate]
        args: [--timeout=10m, --out=/tmp/gate]
        env: &env
        - name: PET_NNODES # as `completions`
          value: '2'
        - name: PET_NPROC_PER_NODE
          value: '8'
        - name: PET_NODE_RANK
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
        - name: PET_MASTER_ADDR
          value: train-0.train
        - name: MESHPROOF_NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        # The same devices, RDMA resources and rights as the trainer. They are not counted twice.
        resources: &resources
          limits:
            nvidia.com/gpu: 8
        securityContext: &rights
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
        volumeMounts: &mounts
        - name: tmp # to keep the reports, point --out at a claim instead
          mountPath: /tmp
        - name: shm
          mountPath: /dev/shm
      containers:
      - name: trainer
        image: registry.example.com/trainer:v1
        command: [python, -m, torch.distributed.run, /workspace/train.py]
        env: *env
        resources: *resources
        securityContext: *rights
        volumeMounts: *mounts
      volumes:
      - name: tmp
        emptyDir: {}
      - name: shm
        emptyDir:
          medium: Memory
---
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a pod is not ready while its init container runs
  selector:
    job-name: train
