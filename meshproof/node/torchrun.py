"""torchrun itself, with its store on a socket that the supervisor has already bound.

Left alone, torchrun's store listens on every interface, on a port that must be guessed to be free.
"""

import os
import socket
import sys
import threading
from pathlib import Path

from torch.distributed import TCPStore, run

from meshproof.core.rank_config import RankConfig
from meshproof.core.scratch import Scratch
from meshproof.node.rank import prefork
from meshproof.node.rank.main import split


def _exit_with_supervisor() -> None:
    os.read(0, 1)
    os._exit(1)


def _serve_store(listener: int) -> TCPStore:
    """torchrun finds this server by its port, and shares it for as long as it lives."""
    with socket.socket(fileno=os.dup(listener)) as bound:
        host, port = bound.getsockname()[:2]
    return TCPStore(
        host,
        port,
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=listener,
    )


def main() -> None:
    folder, first_rank, listener, *arguments = sys.argv[1:]
    scratch, first = Scratch(Path(folder)), int(first_rank)
    ranks = range(first, first + RankConfig.from_environment().ranks_per_node)
    listeners = [] if listener == "-" else [int(listener)]
    prefork.prepare(map(scratch.preforked, ranks), lambda: split(scratch), unshared=listeners)
    threading.Thread(target=_exit_with_supervisor, daemon=True).start()
    _stores = list(map(_serve_store, listeners))
    run.main(arguments)
