"""Importing it makes the node that `BAD_NODE` names miscompute, by 1% in one element."""

import os

import torch

real_matmul = torch.matmul


def faulty_matmul(*arguments, **options):
    result = real_matmul(*arguments, **options)
    result.data.view(-1)[0] *= 1.01
    return result


if os.environ.get("MESHPROOF_NODE_NAME") == os.environ["BAD_NODE"]:
    torch.matmul = faulty_matmul


def test_nothing():
    """pytest imports only a file that has a check."""
