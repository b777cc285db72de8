"""Starts a module of a node: `python boot.py MODULE [ARGUMENT...]`.

Unlike `python -m`, it needs no installation, and keeps the working folder off the import path.
"""

import gc
import importlib
import sys
from pathlib import Path


def command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, __file__, module, *arguments]


def _start() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    # This very meshproof is loaded, but nothing beside it may hide a module of the user's.
    sys.path.insert(0, str(here.parents[1]))
    importlib.import_module("meshproof")
    del sys.path[0]
    gc.disable()  # importing torch makes a million objects and no garbage
    module = importlib.import_module(sys.argv.pop(1))
    gc.freeze()
    gc.enable()
    module.main()


if __name__ == "__main__":
    _start()
