"""How the supervisors agree, outside the collectives and the store that are under test.

They move in rounds. Each sends node 0 a set of words and gets back the union, so all come to the
same decision. A round is also a heartbeat: a node that misses one is lost.
"""

import abc
import asyncio
import contextlib
import hmac
import math
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from meshproof.analysis.record_set import RecordSet
from meshproof.core.records import ConnectionProbe, NodeLost, NodesAbsent
from meshproof.core.rendezvous import TOKEN_VARIABLE
from meshproof.core.text import some_of
from meshproof.node.supervisor import network
from meshproof.node.supervisor.channel import GREETING_BYTES, Channel, Conclusion, Greeting, Turn
from meshproof.node.supervisor.log import NodeLog
from meshproof.node.supervisor.options import Options

_RETRY_SECONDS = 0.25
_CONNECT_SECONDS = 5
_SECONDS_TO_JUDGE_A_NODE = 0.2  # some seven times what it takes
_TIME_UP = "time is up"


class Stop(Exception):
    """The run cannot go on. The text says why."""


class TimeUp(Stop):
    """Some node's overall timeout has run out. All hear of it in one round, and only once."""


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
        self._silent: set[int] = set()  # nodes that will say no more
        self._deadline = time.monotonic() + (options.timeout or math.inf)
        self.address = network.LOOPBACK  # this node's own
        self.record_set = RecordSet()  # on node 0, every node's records
        self.lines: dict[int, list[str]] = defaultdict(list)  # the same, as each node wrote them

    @abc.abstractmethod
    async def meet(self) -> None:
        """Wait until every node has arrived."""

    @abc.abstractmethod
    async def conclude(self, problem: str, judge: Callable[[], Conclusion]) -> Conclusion | None:
        """Node 0 gets the last records of all that can still talk, and calls `judge` for them.

        None on a node that has lost touch with node 0. `problem` is this node's, if it has one.
        """

    @abc.abstractmethod
    async def _round(self, words: tuple[str, ...]) -> frozenset[str]: ...

    async def agree(self, *words: str) -> frozenset[str]:
        """One round."""
        said = await self._round(words + (_TIME_UP,) * (time.monotonic() > self._deadline))
        if _TIME_UP in said:
            self._deadline = math.inf
            raise TimeUp(f"the --timeout of {self._options.timeout or 0:g} s ran out")
        return said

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
        self.take(self._options.node_rank, lines)
        return lines

    def take(self, node: int, lines: tuple[str, ...]) -> None:
        self.lines[node] += lines
        for line in lines:
            self.record_set.read(line)

    def _end_of_meeting(self) -> float:
        return min(self._deadline, time.monotonic() + self._options.start_timeout)

    def _tell_all(self, turn: Turn) -> None:
        for channel in self._channels.values():
            channel.send(turn)

    def _know(self, peers: Iterable[Greeting]) -> None:
        me = self._options.node_rank
        # Each node starts with the one after it, so that not all try the same one at once.
        in_turn = sorted(peers, key=lambda peer: (peer.node - me) % self._options.nodes)
        self._peers = {peer.node: (peer.address, peer.port) for peer in in_turn if peer.node != me}

    async def _hear(self, node: int, seconds: float) -> Turn:
        try:
            turn = await self._channels[node].receive(Turn, seconds)
            self.take(node, turn.records)
            if turn.last:
                raise ConnectionError("it ended before the others")
        except ConnectionError as error:
            where = network.show(self._peers[node])
            turn = Turn(lost=(NodeLost(node, self._options.node_rank, f"{where}: {error}"),))
        self._silent.update(lost.node for lost in turn.lost)
        return turn


class Leader(Coordinator):
    async def meet(self) -> None:
        options = self._options
        if options.nodes == 1:
            return
        arrived: dict[int, Greeting] = {}
        complete = asyncio.Event()
        deadline = self._end_of_meeting()

        async def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            nonlocal deadline
            channel = Channel(reader, writer)
            if greeting := await self._check_greeting(channel):
                self._channels[greeting.node] = channel
                arrived[greeting.node] = replace(greeting, token="")
                self.address = network.own_address(writer)
                if greeting.patience is not None:  # it must hear who is absent before it leaves
                    deadline = min(deadline, time.monotonic() + greeting.patience)
                if len(arrived) == options.nodes - 1:
                    complete.set()
            else:
                channel.close()

        listener = self._listen()
        self._servers = [await asyncio.start_server(admit, sock=listener, backlog=network.BACKLOG)]
        while not complete.is_set() and time.monotonic() < deadline:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(complete.wait(), _RETRY_SECONDS)
        if absent := tuple(node for node in range(1, options.nodes) if node not in arrived):
            self._log.record(NodesAbsent(absent))
            raise Stop(
                f"node rank {some_of(map(str, absent))} had not reached node 0 "
                f"after {options.start_timeout:g} s"
            )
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

    async def _round(self, words: tuple[str, ...]) -> frozenset[str]:
        seconds = self._options.silence_timeout
        turns = await asyncio.gather(*(self._hear(node, seconds) for node in self._channels))
        self.own_records()
        if losses := tuple(lost for turn in turns for lost in turn.lost):
            self._tell_all(Turn(lost=losses))
            raise NodesLost(losses)
        union = frozenset(words).union(*(turn.words for turn in turns))
        self._tell_all(Turn(tuple(union)))
        return union

    async def conclude(self, problem: str, judge: Callable[[], Conclusion]) -> Conclusion:
        for server in self._servers:  # a node that hears of a pass may use the port at once
            server.close()
        if problem:
            self._tell_all(Turn(refusal=problem))
        awaited = self._channels.keys() - self._silent
        await asyncio.gather(*map(self._take_last_records, awaited))
        self.own_records()
        conclusion = judge()
        self._tell_all(Turn(conclusion=conclusion))
        await asyncio.gather(*map(self._see_off, self._channels.keys() - self._silent))
        return conclusion

    async def _take_last_records(self, node: int) -> None:
        turn = Turn()
        try:
            while not turn.last:
                turn = await self._channels[node].receive(Turn, self._options.silence_timeout)
                self.take(node, turn.records)
        except ConnectionError:
            self._silent.add(node)

    async def _see_off(self, node: int) -> None:
        """The end that closes first holds its port in TIME_WAIT, so node 0 closes last."""
        with contextlib.suppress(ConnectionError):
            await self._channels[node].receive(Turn, _CONNECT_SECONDS)


class Follower(Coordinator):
    async def meet(self) -> None:
        options = self._options
        self._peers[0] = leader = (options.address, options.port)
        deadline, why = self._end_of_meeting(), "timed out"
        while time.monotonic() < deadline:
            try:
                answer = await self._greet(leader)
            except (OSError, asyncio.TimeoutError) as error:
                why = network.explain(error)
                self.close()
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            self._know(_unless_stopped(answer).peers)
            return
        self._silent.add(0)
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
        left = self._end_of_meeting() - time.monotonic()
        place = (options.node_rank, options.nodes, self.address, port)
        channel.send(Greeting(self._token, *place, left if options.timeout else None))
        try:
            return await channel.receive(Turn, left + options.silence_timeout)
        except ConnectionError as error:
            raise ConnectionError(f"{error}; do --run and {TOKEN_VARIABLE} match?") from None

    async def _round(self, words: tuple[str, ...]) -> frozenset[str]:
        self._tell_all(Turn(words, self.own_records()))
        # Node 0 may itself be waiting out another node's silence.
        answer = await self._hear(0, 2 * self._options.silence_timeout)
        return frozenset(_unless_stopped(answer).words)

    async def conclude(self, problem: str, judge: Callable[[], Conclusion]) -> Conclusion | None:
        options, turn = self._options, Turn()
        self._tell_all(Turn(records=self.own_records(), last=True))
        seconds = 2 * options.silence_timeout + options.nodes * _SECONDS_TO_JUDGE_A_NODE
        with contextlib.suppress(ConnectionError):
            while not turn.conclusion and self._channels.keys() - self._silent:
                turn = await self._channels[0].receive(Turn, seconds)
        return turn.conclusion


def _unless_stopped(answer: Turn) -> Turn:
    if answer.lost:
        raise NodesLost(answer.lost)
    if answer.refusal:
        raise Stop(answer.refusal)
    return answer
