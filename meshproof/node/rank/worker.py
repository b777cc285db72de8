"""What torchrun starts for each rank. It loads little, since the rank is mostly forked already."""

import contextlib
import json
import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from meshproof.core.scratch import Scratch


def main() -> None:
    scratch = Scratch(Path(sys.argv[1]))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if (waiting := scratch.preforked(int(os.environ["RANK"]))).exists():
        _hand_over(waiting)

    from meshproof.node.rank.main import split

    split(scratch)


def _hand_over(path: Path) -> NoReturn:
    with socket.socket(socket.AF_UNIX) as preforked:
        preforked.connect(str(path))
        preforked.sendall(json.dumps(dict(os.environ)).encode() + b"\n")
        with contextlib.suppress(ConnectionError):
            preforked.recv(1)
    os._exit(1)
