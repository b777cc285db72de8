import os
import sys
from typing import Annotated

import typer

from meshproof.core.installation import BOOT


def command(program: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """On each node of a job: check the nodes, and only on a pass run a command."""
    # `__main__` starts the gate with its flags before typer loads. This entry is for the overview.
    rest = ["--", *program] if program else []
    os.execv(sys.executable, [sys.executable, str(BOOT), "meshproof.gate.main", *rest])
