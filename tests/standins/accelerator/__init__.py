"""A stand-in accelerator. A process with `environment()` finds it when it imports torch."""

import os
from pathlib import Path

from tests.standins.accelerator.compiler import library

_SITE = Path(__file__).resolve().parent / "site"


def environment():
    """Keep it away from the tests' own process, which must find no accelerator."""
    paths = [str(_SITE), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return {"PYTHONPATH": os.pathsep.join(dict.fromkeys(paths)), "STANDIN_LIBRARY": str(library())}
