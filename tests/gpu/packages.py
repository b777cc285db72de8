"""What a local run needs beside torch and pytest, and the pack of wheels that brings it."""

import json
import os
import platform
import re
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from tests.gpu.errors import CannotRun

ROOT = Path(__file__).resolve().parents[2]
PACK = ROOT / "build" / "gpu-pack"
INDEX = "index.json"  # the wheels for each target

_THERE_ALREADY = ("torch", "numpy", "pytest")
_FOR_OTHER_LAUNCHERS = ("docker", "kubernetes", "requests", "urllib3")  # imported only by those


def requirements():
    try:
        import tomllib
    except ImportError:
        try:
            import tomli as tomllib  # which pytest brings on Python 3.10
        except ImportError:
            raise CannotRun("Python 3.10 needs tomli, or pytest, to read pyproject.toml.") from None
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    every = [*project["dependencies"], *project["optional-dependencies"]["suite"]]
    return [each for each in every if _name(each) not in (*_THERE_ALREADY, *_FOR_OTHER_LAUNCHERS)]


def _name(requirement):
    return re.match(r"[\w.-]+", requirement)[0]


def target(python, machine):
    return f"python{python}-{machine}"


def own_target():
    major, minor = sys.version_info[:2]
    return target(f"{major}.{minor}{sys.abiflags}", platform.machine())


def provide(folder, pack=PACK):
    """Unpack the wheels that fit this Python. Returns the PYTHONPATH that has them."""
    try:
        index = json.loads((pack / INDEX).read_text()) if (pack / INDEX).exists() else {}
        for wheel in index.get(own_target(), ()):
            with zipfile.ZipFile(pack / wheel) as opened:
                opened.extractall(folder)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise CannotRun(f"The pack in {pack} is damaged ({error}). {_step(pack)}") from None
    if missing := [name for name in map(_name, requirements()) if not _has(name, folder)]:
        where = f"the pack has none for {own_target()}" if index else "there is no pack"
        raise CannotRun(f"This Python lacks {', '.join(missing)}, and {where}. {_step(pack)}")
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def _has(name, folder):
    return any(metadata.distributions(name=name, path=[str(folder), *sys.path]))


def _step(pack):
    return f"Run `make pack-gpu` where there is a network, and bring its folder to {pack}."
