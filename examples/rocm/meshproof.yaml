# AMD Instinct GPUs with AMD's device plugin. Build the image on a rocm/pytorch base.
# Not run on such hardware: only its manifests are tested, against an API server.
#   meshproof preflight --config examples/rocm/meshproof.yaml
#   meshproof run --config examples/rocm/meshproof.yaml
on: k8s
image: registry.example.com/meshproof:v1-rocm
namespace: meshproof
nodes: 4
device: cuda # torch's name for ROCm devices too
accelerator: amd.com/gpu
ranks-per-node: 8
resource:
  rdma/rdma_shared_device_a: 1 # your plugin's name is in `kubectl describe node`
  cpu: 64
  memory: 256Gi # /dev/shm counts towards it
env:
  NCCL_DEBUG: WARN # RCCL reads NCCL's variables
pod-patch: pod.yaml
