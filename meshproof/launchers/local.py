"""`--on local`: nodes as processes on this machine, on loopback only."""

import contextlib
import functools
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Sequence

from meshproof.analysis.fleet import previous
from meshproof.config.settings import LauncherOptions, Settings
from meshproof.core.errors import UsageError
from meshproof.core.options import flag_of
from meshproof.core.records import FleetNode, NodesDiscovered
from meshproof.core.rendezvous import TOKEN_VARIABLE
from meshproof.core.results import Results
from meshproof.launchers.event_queue import EventQueue, whole_lines
from meshproof.launchers.events import Event, Line, exited
from meshproof.launchers.interface import Capacity, Launch, Launcher, NodePool
from meshproof.launchers.local_suite import (
    node_command,
    node_environment,
    require_shared_folder,
    with_devices,
)

_LOOPBACK = "127.0.0.1"
_STOP_SECONDS = 4


class Local(Launcher[LauncherOptions]):
    name, options, runs_here = "local", LauncherOptions, True

    def launch(self, settings: Settings, run: str) -> Launch:
        return LocalLaunch(settings, run)

    def node_pool(self, settings: Settings, run: str) -> NodePool[LauncherOptions]:
        return LocalPool(settings)


def _node_name(slot: int) -> str:
    return f"node{slot}"


class LocalLaunch:
    def __init__(self, settings: Settings, run: str, slots: Sequence[int] = ()) -> None:
        """With `slots` it runs those of a larger set of nodes, whose devices are settled."""
        require_shared_folder(settings.cases)
        self._slots = slots or range(settings.world.nodes)
        self._command = node_command(settings if slots else with_devices(settings), run)
        self._environment = {
            **node_environment(settings.world),
            TOKEN_VARIABLE: secrets.token_hex(),
        }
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
                        *(f"--node-rank={node}", f"--name={_node_name(slot)}", f"--slot={slot}"),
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


class LocalPool(NodePool[LauncherOptions]):
    """Each node keeps its name and its share of this machine's devices in every group."""

    def __init__(self, settings: Settings) -> None:
        for option in ("nodes_file", "topology_key", "include_cordoned", "label"):
            if getattr(settings.fleet, option):
                raise UsageError(f"{flag_of(option)} has no use with --on local. Leave it out.")
        require_shared_folder(settings.cases)
        self.settings = settings
        self._slots: dict[str, int] = {}

    def discover(
        self, named: Sequence[str], earlier: Results | None
    ) -> tuple[NodesDiscovered, Capacity]:
        settings = self.settings
        if earlier and "nodes" not in settings.world.given and not settings.output.history:
            settings = settings.updated(nodes=len(earlier.nodes))
        self.settings = with_devices(settings)
        self._slots = {_node_name(slot): slot for slot in range(settings.world.nodes)}
        proven = previous.proven(earlier)
        members = tuple(FleetNode(name, proven=name in proven) for name in self._slots)
        return NodesDiscovered(members, departed=previous.absent(earlier, self._slots)), Capacity()

    def launch(self, settings: Settings, run: str, nodes: Sequence[str]) -> Launch:
        return LocalLaunch(settings, run, [self._slots[name] for name in nodes])
