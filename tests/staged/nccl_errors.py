"""Errors of CUDA and NCCL in their public words, on three nodes of one CPU rank."""

import os
import sys

import torch
import torch.distributed as dist

RETRIES = (
    "NET/IB: Got completion from peer 192.0.2.12<40001> with status=12 opcode=0 len=0 "
    "vendor err 129 (Recv) hca mlx5_3"
)


def watchdog_aborts(why):
    said = f"[Rank 1] Process group watchdog thread terminated with exception: {why}"
    frames = "".join(f"frame #{n}: <unknown function> (in libtorch_cuda.so)\n" for n in range(30))
    sys.stderr.write(f"{said}\n{frames}terminate called\n  what():  {said}\n{frames}")
    os.abort()


def meet():
    dist.all_reduce(torch.zeros(1))


def test_cannot_register_memory(world):
    meet()
    if world.rank == 2:
        raise dist.DistBackendError(
            "NCCL error in: ProcessGroupNCCL.cpp:400, unhandled system error, NCCL version 2.27.5\n"
            "ncclSystemError: System call (e.g. socket, malloc) or external library call failed.\n"
            "Last error:\nCall to ibv_reg_mr_iova2 failed with error Cannot allocate memory"
        )
    meet()


def test_ecc_in_the_watchdog(world):
    meet()
    if world.rank == 1:
        watchdog_aborts("CUDA error: uncorrectable ECC error encountered")
    meet()


def test_retries_exceeded(world):
    meet()
    if world.rank == 1:
        print(f"gpu-b:71:99 [0] transport/net_ib.cc:2000 NCCL WARN {RETRIES}", flush=True)
        watchdog_aborts("NCCL error: remote process exited or there was a network error")
    meet()


def test_nvlink_domain(world):
    meet()
    if world.rank < 2:
        raise torch.AcceleratorError(
            "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"
        )
    meet()
