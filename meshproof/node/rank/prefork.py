"""Loads torch once for all of a node's ranks.

Before torchrun starts a thread, its process loads what every rank needs and forks a process for
each. torchrun's worker then only hands its environment to that process, and waits for its end.
"""

import gc
import importlib
import json
import os
import select
import socket
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

# Only what takes long, and reads no variable that torchrun sets for each rank.
_LIBRARIES = (
    "pytest",
    "meshproof.testing.torch_private",
    "meshproof.node.rank.session",
    "torch._dynamo",
    "torch.distributed.checkpoint",
    "torch.distributed.fsdp",
    "torch.distributed.pipelining",
    "torch.distributed.tensor.debug",
)
_NO_DRIVERS = ("/dev/null", "/dev/random", "/dev/urandom")


def prepare(sockets: Iterable[Path], work: Callable[[], None], unshared: Iterable[int]) -> None:
    """Fork a process behind each socket, or none at all. `unshared` descriptors stay here."""
    if sys.platform != "linux":
        return
    if why := _load() or _bar_to_forking():
        print(f"each rank loads torch by itself, since {why}", file=sys.stderr)
        return
    parent_is_gone, parent_end = os.pipe()
    for path in sockets:
        with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
            if not os.fork():
                _await_worker(listener, parent_is_gone, (parent_end, *unshared), work)
    os.close(parent_is_gone)


def _load() -> str:
    gc.disable()  # as in boot.py
    try:
        for name in _LIBRARIES:
            importlib.import_module(name)
    except Exception:
        return f"{name} cannot be loaded"  # the ranks will say why
    finally:
        gc.freeze()
        gc.enable()
    return ""


def _bar_to_forking() -> str:
    """torch starts no driver as it loads, but a vendor's build or a `sitecustomize` may."""
    from meshproof.testing import torch_private

    if len(list(Path("/proc/self/task").iterdir())) > 1:
        return "a library has started a thread"
    for descriptor in list(Path("/proc/self/fd").iterdir()):
        file = os.path.realpath(descriptor)
        if file.startswith("/dev/") and file not in _NO_DRIVERS:
            return f"a library has opened {file}"
    if not (child := os.fork()):
        try:
            os._exit(torch_private.has_lost_devices_to_a_fork())
        finally:
            os._exit(1)
    return "torch might refuse a forked process its devices" if os.waitpid(child, 0)[1] else ""


def _await_worker(
    listener: socket.socket, parent_is_gone: int, unshared: Iterable[int], work: Callable[[], None]
) -> NoReturn:
    try:
        os.setsid()  # as torchrun gives each worker
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in unshared:
            os.close(descriptor)
        if parent_is_gone not in select.select([listener.fileno(), parent_is_gone], [], [])[0]:
            worker = listener.accept()[0]
            os.environ.update(json.loads(worker.makefile("rb").readline()))
            work()
    except BaseException:
        traceback.print_exc()
    os._exit(1)
