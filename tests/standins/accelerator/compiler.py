"""Compiles the stand-in accelerator, once for each source and build of torch."""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import subprocess
from pathlib import Path

_SOURCE = Path(__file__).resolve().with_name("device.cpp")
_CACHE = _SOURCE.parents[3] / "build" / "standin"
_FLAGS = ("-std=c++20", "-O0", "-fPIC", "-shared")


class CannotCompile(Exception):
    pass


def library(cache=_CACHE):
    """torch's own extension builder would import torch here, and needs ninja and setuptools."""
    if not (found := importlib.util.find_spec("torch")):
        raise CannotCompile("the stand-in accelerator needs torch, and this Python has none")
    torch = Path(found.origin).parent
    inputs = _SOURCE.read_bytes() + (torch / "version.py").read_bytes() + repr(_FLAGS).encode()
    target = cache / f"device-{hashlib.sha256(inputs).hexdigest()[:16]}.so"
    if not target.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # another worker may be at it
            if not target.exists():
                _compile(torch, target)
    return target


def _compile(torch, target):
    compiler, partial = os.environ.get("CXX") or "g++", target.with_suffix(".partial")
    command = [
        *(*shlex.split(compiler), *_FLAGS, "-isystem", torch / "include", _SOURCE),
        *("-o", partial, "-L", torch / "lib", "-lc10", "-ltorch_cpu"),
    ]
    try:
        ran = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise CannotCompile(
            f"the stand-in accelerator needs a C++20 compiler, and {compiler} cannot be run "
            f"({error.strerror}). Install g++, or name another in CXX."
        ) from None
    if ran.returncode:
        raise CannotCompile(f"{compiler} could not compile the stand-in accelerator:\n{ran.stderr}")
    partial.replace(target)
