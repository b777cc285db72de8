"""Whose fault an error is, by the words of CUDA, NCCL and gloo. Supervisors read them too."""

import re

# NCCL's watchdog aborts the ranks that wait, and gloo can throw in a thread of its own.
ABORTED_AS_VICTIM = re.compile(
    r"Watchdog caught collective|watchdog thread terminated|watchdog got stuck"
    r"|taking the entire process down|Terminating the process after attempting to dump"
    r"|what\(\):.*(by peer|gloo/transport)"
)
LOST_PEER = re.compile(r"gloo/transport|by peer|NCCL communicator was aborted|Gloo connectFullMesh")
# What no other machine can cause: the device's errors, and memory or queues that cannot be had.
OWN_MACHINE = re.compile(
    r"(CUDA|HIP) error: .*|ncclUnhandledCudaError.*|Cuda failure .*"
    r"|(Call to )?ibv_(reg|create|alloc)_\w+ failed.*|Unable to register memory.*"
    r"|Error while creating shared memory segment.*|failed to extend /dev/shm/.*"
)
WRONG_USE = re.compile(r"ncclInvalidUsage|ncclInvalidArgument")
# The GPU that meets it only read from a link, a switch or a peer that is at fault.
OVER_NVLINK = re.compile(r"peer GPU memory over nvlink|uncorrectable NVLink error", re.IGNORECASE)
