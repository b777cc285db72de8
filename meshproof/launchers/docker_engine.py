"""The Docker engine, as the image builder and the Docker launcher both reach it."""

import contextlib
import io
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import docker
import urllib3
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException

from meshproof.core.errors import LaunchError, UsageError, first_cause
from meshproof.core.redaction import Redactor
from meshproof.core.text import one_line

Say = Callable[[str], None]


def connect() -> docker.DockerClient:
    try:
        client = docker.from_env()
        client.ping()
    except Exception as error:  # over ssh, the SDK lets all of paramiko's through
        where = os.environ.get("DOCKER_HOST") or "the current Docker context's address"
        text = f"cannot reach a Docker engine at {where}: {_why_unreachable(error)}"
        raise UsageError(Redactor({"text": text}).text(text)) from None
    return client


def _why_unreachable(error: BaseException) -> str:
    error = first_cause(error)
    if isinstance(error, ImportError | NameError):
        return "ssh:// needs paramiko. Install it with: pip install 'docker[ssh]'"
    other = "set DOCKER_HOST to an engine that you may use (`docker context ls` shows them)."
    if isinstance(error, PermissionError):
        return f"permission denied. Get the right to use it, or {other}"
    said = one_line(str(error), 300).rstrip(".")
    if isinstance(error, FileNotFoundError | ConnectionRefusedError):
        return f"nothing answers there ({said}). Start Docker, or {other}"
    return f"{said or type(error).__name__}. See that `docker version` works, or {other}"


@contextlib.contextmanager
def attempting(what: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise LaunchError(f"could not {what}: {error.explanation or error}") from error
    except StoreError as error:
        fix = "Mend or remove `credsStore` in ~/.docker/config.json."
        raise LaunchError(f"could not {what}: {error}. {fix}") from error
    except (DockerException, OSError, urllib3.exceptions.HTTPError) as error:
        raise LaunchError(f"could not {what}: {error}") from error


def checked(what: str, stream: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A build, push or pull that fails still answers 200, and says so inside its stream."""
    for message in stream:
        if why := message.get("errorDetail", {}).get("message") or message.get("error"):
            raise LaunchError(f"could not {what}: {why}")
        yield message


def standard_streams(connection: Any) -> Iterator[bytes]:
    """The lines of an attached container. The SDK's reader lags over TLS, and mixes streams."""
    is_file = isinstance(connection, io.RawIOBase)
    (connection._sock if is_file else connection).settimeout(None)
    reader = io.BufferedReader(connection) if is_file else connection.makefile("rb")
    partial: dict[int, bytes] = {}
    while len(header := reader.read(8)) == 8:
        stream, size = struct.unpack(">BxxxL", header)
        *lines, partial[stream] = (partial.get(stream, b"") + reader.read(size)).split(b"\n")
        yield from lines
