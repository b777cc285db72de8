# NVIDIA GPUs on InfiniBand, with the network operator's shared RDMA device plugin.
# Not run on such hardware: only its manifests are tested, against an API server.
#   meshproof preflight --config examples/infiniband/meshproof.yaml
#   meshproof run --config examples/infiniband/meshproof.yaml
on: k8s
image: registry.example.com/meshproof:v1
namespace: meshproof
nodes: 4
device: cuda
accelerator: nvidia.com/gpu
ranks-per-node: 8
selector: nvidia.com/gpu.present=true
resource:
  rdma/rdma_shared_device_a: 1 # your plugin's name is in `kubectl describe node`
  cpu: 64
  memory: 256Gi # /dev/shm counts towards it
# Root with IPC_LOCK, so the namespace must allow privileged pods. Leave it out where the container
# runtime has LimitMEMLOCK=infinity.
lock-memory: true
env:
  # Every adapter but the bonded Ethernet ones, which NCCL cannot pair with InfiniBand. If storage
  # has adapters too, list those for compute, after a = for whole names: "=mlx5_0,mlx5_1,mlx5_4"
  NCCL_IB_HCA: ^mlx5_bond
  NCCL_DEBUG: WARN
# With SR-IOV, ask for that plugin's resource instead, and attach its networks:
# annotation:
#   k8s.v1.cni.cncf.io/networks: ib-0,ib-1
