"""The containers that runs left on a Docker engine, and their removal."""

import contextlib
import functools
from http import HTTPStatus

from docker import APIClient
from docker.errors import APIError, NotFound

from meshproof.launchers import docker_engine
from meshproof.launchers.container import ANY_RUN, RUN_LABEL
from meshproof.launchers.interface import Leftover

_REMOVAL_SECONDS = 30
_ENDED = ("created", "exited", "dead")


def leftovers(run: str | None) -> list[Leftover]:
    api = docker_engine.connect().api
    wanted = [*ANY_RUN, *([f"{RUN_LABEL}={run}"] if run else [])]
    with docker_engine.attempting("list containers"):
        found = api.containers(all=True, filters={"label": wanted})
    return [
        Leftover(
            each["Labels"][RUN_LABEL],
            each["State"] not in _ENDED,
            functools.partial(remove, api, each["Id"]),
        )
        for each in found
    ]


def remove(api: APIClient, container: str, seconds: int = _REMOVAL_SECONDS) -> None:
    with (
        docker_engine.attempting(f"remove the container {container[:12]}"),
        contextlib.suppress(NotFound),
    ):
        try:
            api.remove_container(container, v=True, force=True)
        except APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:  # Docker is already removing it
                raise
            api.wait(container, seconds, condition="removed")
