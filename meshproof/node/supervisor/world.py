"""This node's part of one world: a torchrun process and its ranks."""

import asyncio
import contextlib
import functools
import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from meshproof.core.rank_config import RankConfig
from meshproof.core.scratch import Scratch
from meshproof.core.text import describe_exit
from meshproof.health import nccl_log
from meshproof.node import boot
from meshproof.node.messages import Finish, Joined, unpack
from meshproof.node.supervisor.environment import wants_nccl_info
from meshproof.node.supervisor.log import NodeLog
from meshproof.node.supervisor.network import Endpoint
from meshproof.node.supervisor.output import Output
from meshproof.node.supervisor.rank import Rank

_LONGEST_MESSAGE = 64 << 20
_LONGEST_SOCKET_FOLDER = 70  # a Unix socket's whole path must stay near 100 bytes


class LocalWorld:
    def __init__(
        self, rank_config: RankConfig, node: int, log: NodeLog, health: Mapping[int, bytes]
    ) -> None:
        self._rank_config, self._node, self._log = rank_config, node, log
        roomy = len(tempfile.gettempdir()) < _LONGEST_SOCKET_FOLDER
        self._scratch = Scratch(Path(tempfile.mkdtemp("", "meshproof-", None if roomy else "/tmp")))
        for rank, saved in health.items():
            self._scratch.health(rank).write_bytes(saved)
        self._wants_nccl_info = wants_nccl_info(os.environ)
        self._changed = asyncio.Event()
        self._wrappers: list[asyncio.StreamWriter] = []
        self._outputs: list[Output] = []
        self._server: asyncio.AbstractServer | None = None
        self._torchrun: asyncio.subprocess.Process | None = None
        self._watcher: asyncio.Task[None] | None = None
        first = node * rank_config.ranks_per_node
        self._ranks = {
            n: self._new_rank(n) for n in range(first, first + rank_config.ranks_per_node)
        }

    @property
    def ranks(self) -> list[Rank]:
        return list(self._ranks.values())

    @property
    def is_gone(self) -> bool:
        """A wrapper stays until its rank has exited, which gives the device's memory back."""
        return not self._wrappers

    def health(self) -> dict[int, bytes]:
        """What the ranks' monitors have saved, for those of the next world."""
        files = {rank: self._scratch.health(rank) for rank in self._ranks}
        return {rank: file.read_bytes() for rank, file in files.items() if file.exists()}

    def _new_rank(self, number: int) -> Rank:
        def show(line: str) -> None:
            self._ranks[number].printed(line)
            if line != nccl_log.REQUEST and (
                self._wants_nccl_info or not nccl_log.is_chatter(line)
            ):
                self._log.output(f"rank {number}", line)

        os.mkfifo(self._scratch.output(number))
        self._outputs.append(Output(os.open(self._scratch.output(number), os.O_RDWR), show))
        return Rank(number, self._outputs[-1], self._scratch)

    async def start(
        self,
        address: str,
        store: Endpoint,
        listener: socket.socket | None,
        environment: Mapping[str, str],
    ) -> None:
        rank_config = self._rank_config
        self._server = await asyncio.start_unix_server(
            self._serve, self._scratch.socket, limit=_LONGEST_MESSAGE
        )
        command = boot.command(
            "meshproof.node.torchrun",
            str(self._scratch.folder),
            str(min(self._ranks)),
            str(listener.fileno()) if listener else "-",
            f"--nnodes={rank_config.nodes}",
            f"--nproc-per-node={rank_config.ranks_per_node}",
            f"--node-rank={self._node}",
            f"--master-addr={f'[{store[0]}]' if ':' in store[0] else store[0]}",
            f"--master-port={store[1]}",
            f"--local-addr={address}",
            "--rdzv-backend=static",
            f"--rdzv-conf=timeout={rank_config.group_timeout:.0f}",
            "--max-restarts=0",
            f"--log-dir={self._scratch.folder}",
            "--no-python",
            *boot.command("meshproof.node.rank.worker", str(self._scratch.folder)),
        )
        reading, writing = os.pipe()
        output = Output(reading, functools.partial(self._log.output, "torchrun"))
        self._outputs.append(output)
        try:
            self._torchrun = await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.PIPE,
                stdout=writing,
                stderr=writing,
                env=environment,
                pass_fds=[listener.fileno()] if listener else [],
            )
        finally:
            os.close(writing)
        self._watcher = asyncio.create_task(self._watch_torchrun(self._torchrun, output))

    async def _watch_torchrun(self, torchrun: asyncio.subprocess.Process, output: Output) -> None:
        code = await torchrun.wait()
        output.drain()
        last = next((line for line in reversed(output.recent) if "Error" in line), "")
        for rank in self.ranks:
            why = f"torchrun {describe_exit(code)}{rank.lack_of_memory(code)}"
            rank.lose(f"{why}: {last}" if last else why, victim=True, last_words=output)
        self._changed.set()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, ValueError, asyncio.CancelledError):
            joined: Joined = unpack(await reader.readline())
            rank = self._ranks[joined.rank]
            if joined.wrapper:
                self._wrappers.append(writer)
            else:
                rank.pid, rank.writer = joined.pid, writer
            try:
                async for line in reader:
                    rank.hear(unpack(line))
                    self._changed.set()
            except ValueError as error:
                rank.lose(f"sent a report that cannot be read: {error}", True, rank.output)
                self._changed.set()
            finally:
                if joined.wrapper:
                    if not rank.death:
                        rank.kill()
                    self._wrappers.remove(writer)
                    rank.lose("was killed, with its wrapper process", False, rank.output)
                    self._changed.set()
        writer.close()

    async def until(self, holds: Callable[[], bool], seconds: float) -> None:
        """Wait until something holds of the ranks, or for so long."""

        async def wait() -> None:
            while not holds():
                self._changed.clear()
                await self._changed.wait()

        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(wait(), seconds)

    async def look(self, seconds: float) -> None:
        await asyncio.gather(*(rank.look(seconds) for rank in self.ranks))

    async def finish(self, seconds: float) -> None:
        """Let the ranks close their groups and exit."""
        for rank in self.ranks:
            rank.send(Finish())
        await self.until(lambda: all(rank.death for rank in self.ranks), seconds)

    async def close(self, seconds: float) -> None:
        """End whatever is left. Each wrapper kills its rank when its connection closes."""
        if self._watcher:
            self._watcher.cancel()
        if self._server:
            self._server.close()
        if self._torchrun and self._torchrun.returncode is None:
            self._torchrun.kill()
        for output in self._outputs:
            output.close()  # what ranks say as their peers are killed is noise
        self._outputs = []
        for wrapper in self._wrappers:
            with contextlib.suppress(OSError):
                wrapper.write_eof()
        await self.until(lambda: self.is_gone, seconds)
        if self._torchrun:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._torchrun.wait(), 1)
        shutil.rmtree(self._scratch.folder, ignore_errors=True)
