"""`meshproof gate`: the process, which becomes the user's command on a pass."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from meshproof.core.errors import USAGE_EXIT, UsageError
from meshproof.core.text import one_line
from meshproof.gate import console, options
from meshproof.gate.node import GateNode

# The image's entry points put pytest on PYTHONPATH, and save here what that was before.
_CALLERS_PATH = "MESHPROOF_CALLERS_PYTHONPATH"


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        gate = options.parse(sys.argv[1:] if arguments is None else arguments, os.environ)
    except UsageError as error:
        _refuse(str(error))
    node = GateNode(gate)
    code = asyncio.run(node.run())
    if node.signal:
        sys.exit(128 + node.signal)
    if code or not gate.command:
        sys.exit(code)
    _become(gate.command)


def _become(command: Sequence[str]) -> NoReturn:
    environment = dict(os.environ)
    if (path := environment.pop(_CALLERS_PATH, None)) is not None:
        environment.pop("PYTHONPATH", None)
        environment |= {"PYTHONPATH": path} if path else {}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        _refuse(f"the command '{command[0]}' cannot be run: {error.strerror}")


def _refuse(why: str) -> NoReturn:
    line = one_line(f"meshproof gate: {why}")
    print(line, file=sys.stderr)
    console.leave_termination_message(line)
    sys.exit(USAGE_EXIT)
