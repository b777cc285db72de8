"""Importing it puts a fault beneath one node's products for good, as a bad GPU has it."""

import os

import torch

from meshproof.node.faults.changes import flip
from meshproof.node.faults.injection import Injection
from meshproof.node.faults.kernels import KernelFault

if os.environ["MESHPROOF_NODE_NAME"] in os.environ.get("BAD_NODES", "").split():
    injection = Injection()
    KernelFault("aten.silu_backward", flip(0), torch.float32).inject(injection)


def test_nothing():
    """pytest imports only a file that has a check."""
