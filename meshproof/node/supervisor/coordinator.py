"""How the supervisors agree, outside the collectives and the store that are under test.

They move in rounds. Each sends node 0 a set of words and gets back the union, so all come to the
same decision. A round is also a heartbeat: a node that misses one is lost.
"""

import abc
import asyncio
import hmac
import socket
from collections.abc import Iterable
from dataclasses import replace

from meshproof.analysis.record_set import RecordSet
from meshproof.core.records import ConnectionProbe, NodeLost, NodesAbsent
from meshproof.core.text import some_of
from meshproof.node.supervisor import network
from meshproof.node.supervisor.channel import GREETING_BYTES, Channel, Greeting, Turn
from meshproof.node.supervisor.log import NodeLog
from meshproof.node.supervisor.options import Options

_RETRY_SECONDS = 0.25
_CONNECT_SECONDS = 5


class Stop(Exception):
    """The run cannot go on. The text says why."""


class NodesLost(Stop):
    def __init__(self, losses: Iterable[NodeLost]) -> None:
        self.losses = tuple(losses)
        super().__init__(f"lost node rank {some_of(str(lost.node) for lost in self.losses)}")


class Coordinator(abc.ABC):
    def __init__(self, options: Options, token: str, log: NodeLog) -> None:
        self._options, self._token, self._log = options, token, log
        self._channels: dict[int, Channel] = {}
        self._peers: dict[int, network.Endpoint] = {}
        self._servers: list[asyncio.AbstractServer] = []
        self.met = options.nodes == 1
        self.address = network.LOOPBACK  # this node's own
        self.record_set = RecordSet()  # on node 0, every node's records

    @abc.abstractmethod
    async def meet(self) -> None:
        """Wait until every node has arrived."""

    @abc.abstractmethod
    async def agree(self, *words: str) -> frozenset[str]:
        """One round."""

    async def probe(self, all_listening: bool) -> bool:
        """Try to connect to every other node, and record those that cannot be reached."""
        seconds = self._options.silence_timeout / 3
        failures = await network.unreachable(self._peers, seconds, refusal_counts=all_listening)
        if failures:
            self._log.record(ConnectionProbe(failures))
        return not failures

    def say_goodbye(self) -> None:
        """Tell the others that this node was told to stop, which is no fault of its own."""
        node = self._options.node_rank
        self._tell_all(Turn(lost=(NodeLost(node, node, "it was told to stop", told_to_stop=True),)))

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()
        for server in self._servers:
            server.close()

    def own_records(self) -> tuple[str, ...]:
        lines = tuple(self._log.unshared())
        for line in lines:
            self.record_set.read(line)
        return lines

    def _tell_all(self, turn: Turn) -> None:
        for channel in self._channels.values():
            channel.send(turn)

    def _know(self, peers: Iterable[Greeting]) -> None:
        me, self.met = self._options.node_rank, True
        # Each node starts with the one after it, so that not all try the same one at once.
        in_turn = sorted(peers, key=lambda peer: (peer.node - me) % self._options.nodes)
        self._peers = {peer.node: (peer.address, peer.port) for peer in in_turn if peer.node != me}

    async def _hear(self, node: int, seconds: float) -> Turn:
        try:
            return await self._channels[node].receive(Turn, seconds)
        except ConnectionError as error:
            where = network.show(self._peers[node])
            return Turn(lost=(NodeLost(node, self._options.node_rank, f"{where}: {error}"),))


class Leader(Coordinator):
    async def meet(self) -> None:
        options = self._options
        if options.nodes == 1:
            return
        arrived: dict[int, Greeting] = {}
        complete = asyncio.Event()

        async def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            channel = Channel(reader, writer)
            if greeting := await self._check_greeting(channel):
                self._channels[greeting.node] = channel
                arrived[greeting.node] = replace(greeting, token="")
                self.address = network.own_address(writer)
                if len(arrived) == options.nodes - 1:
                    complete.set()
            else:
                channel.close()

        listener = self._listen()
        self._servers = [await asyncio.start_server(admit, sock=listener, backlog=network.BACKLOG)]
        try:
            await asyncio.wait_for(complete.wait(), options.start_timeout)
        except asyncio.TimeoutError:
            absent = tuple(node for node in range(1, options.nodes) if node not in arrived)
            self._log.record(NodesAbsent(absent))
            why = (
                f"node rank {some_of(map(str, absent))} had not reached node 0 "
                f"after {options.start_timeout:g} s"
            )
            self._tell_all(Turn(refusal=why))
            raise Stop(why) from None
        me = Greeting("", 0, options.nodes, self.address, listener.getsockname()[1])
        self._know(arrived.values())
        self._tell_all(Turn(peers=(me, *arrived.values())))

    def _listen(self) -> socket.socket:
        options = self._options
        if options.listen_fd is not None:
            return socket.socket(fileno=options.listen_fd)
        try:
            host = options.address if network.is_loopback(options.address) else ""
            return network.listen(host, options.port)
        except OSError as error:
            why = network.explain(error)
            raise Stop(
                f"cannot listen on port {options.port}: {why}. Use another --port."
            ) from None

    async def _check_greeting(self, channel: Channel) -> Greeting | None:
        options = self._options
        try:
            greeting = await channel.receive(Greeting, options.silence_timeout, GREETING_BYTES)
        except ConnectionError:
            return None
        if not hmac.compare_digest(ascii(greeting.token), ascii(self._token)):
            return None
        if greeting.nodes != options.nodes or not 0 < greeting.node < options.nodes:
            channel.send(Turn(refusal=f"node 0 was given --nodes {options.nodes}"))
        elif greeting.node in self._channels:
            channel.send(Turn(refusal=f"another node has node rank {greeting.node}"))
        else:
            return greeting
        return None

    async def agree(self, *words: str) -> frozenset[str]:
        seconds = self._options.silence_timeout
        turns = await asyncio.gather(*(self._hear(node, seconds) for node in self._channels))
        self.own_records()
        for turn in turns:
            for line in turn.records:
                self.record_set.read(line)
        if losses := tuple(lost for turn in turns for lost in turn.lost):
            self._tell_all(Turn(lost=losses))
            raise NodesLost(losses)
        union = frozenset(words).union(*(turn.words for turn in turns))
        self._tell_all(Turn(tuple(union)))
        return union


class Follower(Coordinator):
    async def meet(self) -> None:
        options = self._options
        self._peers[0] = leader = (options.address, options.port)
        clock = asyncio.get_running_loop().time
        deadline, why = clock() + options.start_timeout, "timed out"
        while clock() < deadline:
            try:
                answer = await self._greet(leader)
            except (OSError, asyncio.TimeoutError) as error:
                why = network.explain(error)
                self.close()
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if answer.lost:
                raise NodesLost(answer.lost)
            if answer.refusal:
                raise Stop(answer.refusal)
            self._know(answer.peers)
            return
        self._log.record(ConnectionProbe({"0": f"{network.show(leader)}: {why}"}))
        raise Stop(f"could not reach node 0 at {network.show(leader)}: {why}")

    async def _greet(self, leader: network.Endpoint) -> Turn:
        options = self._options
        streams = await asyncio.wait_for(asyncio.open_connection(*leader), _CONNECT_SECONDS)
        channel = self._channels[0] = Channel(*streams)
        self.address = network.own_address(channel.writer)
        listener = network.listen(self.address)  # only so that others can try their connections
        hang_up = asyncio.start_server(
            lambda _, w: w.close(), sock=listener, backlog=network.BACKLOG
        )
        self._servers = [await hang_up]
        port = listener.getsockname()[1]
        channel.send(Greeting(self._token, options.node_rank, options.nodes, self.address, port))
        try:
            return await channel.receive(Turn, options.start_timeout + options.silence_timeout)
        except ConnectionError as error:
            raise ConnectionError(f"{error}; do --run and MESHPROOF_TOKEN match?") from None

    async def agree(self, *words: str) -> frozenset[str]:
        self._tell_all(Turn(words, self.own_records()))
        # Node 0 may itself be waiting out another node's silence.
        answer = await self._hear(0, 2 * self._options.silence_timeout)
        if answer.lost:
            raise NodesLost(answer.lost)
        return frozenset(answer.words)
