"""Addresses, interfaces, and trying connections."""

import asyncio
import contextlib
import errno
import fcntl
import ipaddress
import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path

LOOPBACK = "127.0.0.1"
BACKLOG = 4096  # every node may connect at once

_SIOCGIFADDR = 0x8915
_PROBES_AT_ONCE = 256

Endpoint = tuple[str, int]


def show(endpoint: Endpoint) -> str:
    host, port = endpoint
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def explain(error: BaseException) -> str:
    if isinstance(error, asyncio.TimeoutError | TimeoutError):
        return "timed out"
    if isinstance(error, socket.gaierror):
        return "the name does not resolve"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error) or type(error).__name__


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listen(host: str, port: int = 0) -> socket.socket:
    """An empty `host` is every interface, of both families where there are two."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=BACKLOG, dualstack_ipv6=both)


def own_address(writer: asyncio.StreamWriter) -> str:
    """The address by which the other end of a connection knows this node."""
    return str(writer.get_extra_info("sockname")[0]).removeprefix("::ffff:")


def interface_of(address: str) -> str | None:
    if is_loopback(address):
        return "lo0" if sys.platform == "darwin" else "lo"
    if ":" in address:
        wanted = ipaddress.ip_address(address.partition("%")[0]).packed.hex()
        with contextlib.suppress(OSError):
            rows = map(str.split, Path("/proc/net/if_inet6").read_text().splitlines())
            return next((row[-1] for row in rows if row[0] == wanted), None)
        return None
    with socket.socket() as any_socket:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                reply = fcntl.ioctl(any_socket, _SIOCGIFADDR, name.encode().ljust(256, b"\0"))
                if socket.inet_ntoa(reply[20:24]) == address:
                    return name
    return None


def _is_the_peers_fault(error: BaseException, refusal_counts: bool) -> bool:
    if isinstance(error, ConnectionRefusedError):
        return refusal_counts
    return getattr(error, "errno", None) not in (errno.EMFILE, errno.ENFILE)


async def unreachable(
    peers: Mapping[int, Endpoint], seconds: float, refusal_counts: bool
) -> dict[str, str]:
    """The peers that no attempt reached in time, each with its address and the last error."""
    failures: dict[str, str] = {}
    slots = asyncio.Semaphore(_PROBES_AT_ONCE)
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds

    async def reach(node: int, endpoint: Endpoint) -> None:
        async with slots:
            # A peer whose turn comes too late for a fair attempt is not held against it.
            while (left := deadline - clock()) > seconds / 4:
                try:
                    _, writer = await asyncio.wait_for(asyncio.open_connection(*endpoint), left)
                    writer.close()
                except (OSError, asyncio.TimeoutError) as error:
                    if _is_the_peers_fault(error, refusal_counts):
                        failures[str(node)] = f"{show(endpoint)}: {explain(error)}"
                        await asyncio.sleep(min(0.5, max(0, deadline - clock())))
                        continue
                failures.pop(str(node), None)
                return

    await asyncio.gather(*(reach(node, endpoint) for node, endpoint in peers.items()))
    return failures
