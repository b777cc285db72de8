"""Starts a module of the suite: `python boot.py MODULE [ARGUMENT...]`.

`python -m` would let a user's own folder called `suite` take the place of this package.
"""

import gc
import importlib
import importlib.util
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, __file__, module, *arguments]


def _start() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    sys.path.append(str(_PACKAGE.parent))
    spec = importlib.util.spec_from_file_location("suite", _PACKAGE / "__init__.py")
    assert spec is not None
    sys.modules["suite"] = importlib.util.module_from_spec(spec)
    gc.disable()  # importing torch makes a million objects and no garbage
    module = importlib.import_module(sys.argv.pop(1))
    gc.freeze()
    gc.enable()
    module.main()


if __name__ == "__main__":
    _start()
