"""One node, as one container on this machine's Docker engine."""

import contextlib
import hashlib
import threading
from typing import Any

from docker.errors import DockerException, ImageNotFound
from docker.models.containers import Container
from docker.types import Mount
from docker.utils import parse_repository_tag

from meshproof.config.settings import Settings
from meshproof.core.errors import LaunchError
from meshproof.core.records import NodePlaced
from meshproof.launchers import checks_archive, docker_engine
from meshproof.launchers.checks_archive import ChecksArchive
from meshproof.launchers.command import container_arguments
from meshproof.launchers.container import ENTRY_POINT, labels
from meshproof.launchers.docker import containers
from meshproof.launchers.docker.host import EngineHost, Options, require_known
from meshproof.launchers.docker.options import DockerOptions
from meshproof.launchers.event_queue import EventQueue, ThreadedLaunch
from meshproof.launchers.events import Line, Progress, exited
from meshproof.launchers.image import build, context
from meshproof.launchers.local_suite import require_shared_folder

_STOP_SECONDS = 6
_CONFINED = {
    "network_mode": "none",
    "read_only": True,
    "cap_drop": ["ALL"],
    "security_opt": ["no-new-privileges"],
}


def container_request(
    settings: Settings,
    run: str,
    node_name: str,
    from_host: Options,
    checks: ChecksArchive | None = None,
) -> dict[str, Any]:
    """The arguments of `containers.create`. `from_host` has its devices and its folder."""
    # A volume of no name goes with its container, and takes files although the root is read-only.
    mounts = [Mount(checks_archive.MOUNT, None, labels=labels(run))] if checks else []
    allow_cpu = ["--allow-cpu"] if settings.world.device == "auto" else []
    return {
        "image": settings.launcher.image,
        "name": run,
        "labels": labels(run),
        "entrypoint": [ENTRY_POINT],
        "command": [
            *container_arguments(settings, run, checks),
            f"--name={node_name}",
            "--lifeline",
            *allow_cpu,
        ],
        "environment": settings.world.environment,
        # Its input closes however the runner dies. The node then stops, and Docker removes it.
        "stdin_open": True,
        "auto_remove": True,
        "tmpfs": {"/tmp": "exec,mode=1777"},
        "shm_size": "8g",  # NCCL needs more than the usual 64 MiB; only what is used is taken
        **_CONFINED,
        **from_host,
        "mounts": [*mounts, *from_host.get("mounts", ())],
    }


class DockerLaunch(ThreadedLaunch):
    def __init__(self, settings: Settings[DockerOptions], run: str) -> None:
        self._settings, self._run = settings, run
        require_shared_folder(settings.cases)
        self._checks = checks_archive.pack(settings.cases.checks, settings.output.out)
        self._client = docker_engine.connect()
        with docker_engine.attempting("ask the Docker engine about itself"):
            info = self._client.info()
        self._node_name = info.get("Name") or "node0"
        self._host = EngineHost(info, self._try)
        require_known(settings.world.device)
        self._event_queue = EventQueue()
        self._creating = threading.Lock()
        self._stopped = False
        self._container_id = ""

    def _work(self) -> None:
        settings = self._settings = self._settings.updated(image=self._find_image())
        with docker_engine.attempting(f"run {settings.launcher.image}"):
            devices = self._host.devices(settings.world.device)
            from_host = devices | self._host.shared_folder(settings.cases.shared_dir)
        request = container_request(settings, self._run, self._node_name, from_host, self._checks)
        api = self._client.api
        with docker_engine.attempting(
            f"run {settings.launcher.image}" + " with accelerators" * bool(devices)
        ):
            container = self._create(request)
            if self._checks:
                archive = context.as_tar({checks_archive.ARCHIVE: self._checks.archive})
                api.put_archive(self._container_id, checks_archive.MOUNT, archive)
            image = api.inspect_image(container.attrs["Image"])
            digest = (image.get("RepoDigests") or [image["Id"]])[0].rpartition("@")[2]
            self._event_queue.put(NodePlaced(0, self._node_name, digest))
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            connection = api.attach_socket(self._container_id, streams)
            # Asked for beforehand, since Docker removes the container as soon as it exits.
            only_this = {"container": self._container_id, "event": ["oom", "die"]}
            events = api.events(filters=only_this, decode=True)
            try:
                api.start(self._container_id)
                for line in docker_engine.standard_streams(connection):
                    self._event_queue.put(Line(0, line))
                self._report_exit(events)
            finally:
                with contextlib.suppress(DockerException, OSError):  # over ssh, it cannot close
                    events.close()

    def _create(self, request: Options) -> Container:
        with self._creating:
            if self._stopped:
                raise LaunchError("the run was stopped")
            container = self._client.containers.create(**request)
            self._container_id = str(container.id)
        return container

    def _try(self, script: str, options: Options) -> tuple[int, str]:
        """A shell script in a container like the node's. Raises APIError if that cannot start."""
        own = {"image": self._settings.launcher.image, "labels": labels(self._run)}
        # The engine's own choice of a log driver may be one that cannot be read back.
        shell = {"entrypoint": ["sh", "-c", script], "log_config": {"type": "json-file"}}
        container = self._create(own | shell | _CONFINED | options)
        try:
            container.start()
            return container.wait()["StatusCode"], container.logs().decode(errors="replace")
        finally:
            containers.remove(self._client.api, self._container_id)

    def _report_exit(self, events: Any) -> None:
        out_of_memory = False
        for event in events:
            out_of_memory |= event["Action"] == "oom"
            if event["Action"] == "die":
                code = int(event["Actor"]["Attributes"]["exitCode"])
                self._event_queue.put(exited(0, code, out_of_memory and code == 137))
                return
        raise LaunchError("the Docker engine went away")

    def _find_image(self) -> str:
        def say(text: str) -> None:
            self._event_queue.put(Progress(text))

        if not (name := self._settings.launcher.image):
            files = context.files(self._settings.launcher.base)
            name = f"meshproof:{hashlib.sha256(context.as_tar(files)).hexdigest()[:12]}"
            build.build(self._client, files, name, None, say)
            return name
        with docker_engine.attempting(f"pull {name}"):
            try:
                self._client.api.inspect_image(name)
            except ImageNotFound:
                say(f"pulling {name}")
                repository, tag = parse_repository_tag(name)
                stream = self._client.api.pull(repository, tag, stream=True, decode=True)
                for _ in docker_engine.checked(f"pull {name}", stream):
                    pass
        return name

    def stop(self) -> None:
        self._stopped = True
        if not self._creating.acquire(timeout=_STOP_SECONDS / 2):
            raise LaunchError("the engine is still creating the container")
        if self._container_id:
            self._client.api.timeout = _STOP_SECONDS
            containers.remove(self._client.api, self._container_id, _STOP_SECONDS)
