# AWS p5.48xlarge nodes with the EFA device plugin. Build the image on a base that has libfabric
# and aws-ofi-nccl, such as a PyTorch training Deep Learning Container: the default base has neither.
# Not run on such hardware: only its manifests are tested, against an API server.
#   meshproof preflight --config examples/efa/meshproof.yaml
#   meshproof run --config examples/efa/meshproof.yaml
on: k8s
image: registry.example.com/meshproof:v1-efa
namespace: meshproof
nodes: 4
device: cuda
accelerator: nvidia.com/gpu
ranks-per-node: 8
selector: node.kubernetes.io/instance-type=p5.48xlarge
resource:
  vpc.amazonaws.com/efa: 32
  hugepages-2Mi: 5120Mi
  cpu: 96
  memory: 512Gi # /dev/shm counts towards it
# Root with IPC_LOCK, so the namespace must allow privileged pods. Leave it out on Bottlerocket,
# which raises the limit where it finds EFA, or where the runtime has LimitMEMLOCK=infinity.
lock-memory: true
env:
  FI_PROVIDER: efa
  NCCL_DEBUG: WARN
