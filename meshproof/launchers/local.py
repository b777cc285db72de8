"""Nodes as processes on this machine, on loopback only."""

import contextlib
import functools
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Sequence

from meshproof.config.settings import Settings
from meshproof.launchers import Event, Line, exited
from meshproof.launchers.event_queue import EventQueue, whole_lines
from meshproof.launchers.installed import (
    node_command,
    node_environment,
    require_shared_folder,
    with_devices,
)

_LOOPBACK = "127.0.0.1"
_STOP_SECONDS = 4


def node_name(slot: int) -> str:
    return f"node{slot}"


class LocalLauncher:
    def __init__(self, settings: Settings, run: str, slots: Sequence[int] = ()) -> None:
        """With `slots` it runs those of a larger set of nodes, whose devices are settled."""
        require_shared_folder(settings)
        self._slots = slots or range(settings.nodes)
        self._command = node_command(settings if slots else with_devices(settings), run)
        self._environment = {**node_environment(settings), "MESHPROOF_TOKEN": secrets.token_hex()}
        self._event_queue = EventQueue()
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self) -> None:
        with socket.create_server((_LOOPBACK, 0)) as listener:
            meeting = [f"--address={_LOOPBACK}", f"--port={listener.getsockname()[1]}"]
            for node, slot in enumerate(self._slots):
                handed = [listener.fileno()] if node == 0 else []
                process = subprocess.Popen(
                    [
                        *self._command,
                        *meeting,
                        *(f"--node-rank={node}", f"--name={node_name(slot)}", f"--slot={slot}"),
                        "--lifeline",
                        *(f"--listen-fd={descriptor}" for descriptor in handed),
                    ],
                    env=self._environment,
                    stdin=subprocess.PIPE,  # closes however the runner dies, which stops the node
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=handed,
                    start_new_session=True,  # Ctrl-C is for the runner alone
                )
                self._processes.append(process)
                self._event_queue.fill_from(functools.partial(self._read, node, process))

    def _read(self, node: int, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process.stdout:
            for line in whole_lines(process.stdout):
                self._event_queue.put(Line(node, line))
        self._event_queue.put(exited(node, process.wait()))

    def poll(self, seconds: float) -> list[Event]:
        return self._event_queue.take(seconds)

    def stop(self) -> None:
        for process in self._processes:
            assert process.stdin
            process.stdin.close()
        deadline = time.monotonic() + _STOP_SECONDS
        for process in self._processes:
            try:
                process.wait(max(0.1, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
