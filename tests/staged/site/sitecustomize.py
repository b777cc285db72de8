"""Gives each local node a machine of its own, in every process of the node. For PYTHONPATH.

STAGED_MACHINES names a folder with one in it for each node, which stands in for that node's root.
In that, `cuda_warning` holds what torch says when its driver does not start, and `memlock` a limit.
"""

import importlib.util
import os
import resource
import sys
import warnings
from pathlib import Path

for argument in sys.orig_argv:
    if argument.startswith("--name=node"):
        os.environ["STAGED_NODE"] = argument.removeprefix("--name=")

if "STAGED_NODE" in os.environ:
    _root = Path(os.environ["STAGED_MACHINES"]) / os.environ["STAGED_NODE"]
    if not importlib.util.find_spec("meshproof"):
        sys.path.append(str(Path(__file__).parents[3]))
    from meshproof import health

    health.ROOT = _root
    if (_root / "memlock").exists():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, [int((_root / "memlock").read_text())] * 2)
    if (_root / "cuda_warning").exists():
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # so that torch finds no device
        warnings.warn((_root / "cuda_warning").read_text().strip(), stacklevel=1)
