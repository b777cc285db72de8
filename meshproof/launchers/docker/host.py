"""The engine's machine, which need not be this one, as seen from a container on it."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from docker.errors import APIError
from docker.types import DeviceRequest, Mount

from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.text import one_line
from meshproof.launchers.container import SHARED_MOUNT

Options = dict[str, Any]  # of `containers.create`
Trial = Callable[[str, Options], tuple[int, str]]  # runs a script, for its exit code and output

_NVIDIA = ("/dev/nvidiactl",)
_AMD = ("/dev/kfd", "/dev/dri")
_INTEL = ("/dev/dri",)
_WRITE = f'file=$(mktemp -p {SHARED_MOUNT}) && rm "$file"'


def require_known(device: str) -> None:
    if device not in ("auto", "cpu", "cuda", "xpu"):
        raise UsageError(
            f"--on docker cannot pass in '{device}' devices. Use --on local or --on k8s."
        )


class EngineHost:
    def __init__(self, info: Mapping[str, Any], trial: Trial) -> None:
        """`info` is what the engine says of itself."""
        self._info, self._try = info, trial

    def devices(self, device: str) -> Options:
        """What passes the accelerators in."""
        if device == "cpu":
            return {}
        if device == "xpu":
            return self._files(_INTEL) or {"devices": list(_INTEL)}  # for the engine to refuse
        nvidia = {"device_requests": [DeviceRequest(count=-1, capabilities=[["gpu"]])]}
        if "nvidia" in (self._info.get("Runtimes") or {}) or self._files(_NVIDIA):
            return nvidia
        return self._files(_AMD) or (nvidia if device == "cuda" else {})

    def _files(self, paths: tuple[str, ...]) -> Options:
        """With the groups that may use them, or nothing if the machine lacks one."""
        script = f"find {' '.join(paths)} -type c -exec stat -c %g {{}} +"
        try:
            _, groups = self._try(script, {"devices": list(paths)})
        except APIError as error:
            if any(path in str(error) for path in paths) and "no such file" in str(error):
                return {}
            raise
        numbers = sorted(set(filter(str.isdecimal, groups.splitlines())))
        return {"devices": list(paths), "group_add": numbers}

    def shared_folder(self, folder: str | None) -> Options:
        """One that cannot be written would fail cases, and with them the node."""
        if not folder:
            return {}
        # Under a rootless engine, the container's root is the user who runs the engine.
        rootless = "name=rootless" in (self._info.get("SecurityOptions") or ())
        mount = Mount(SHARED_MOUNT, str(Path(folder).resolve()), type="bind")
        options = {"mounts": [mount], "user": "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"}
        try:
            code, said = self._try(_WRITE, options)
        except APIError as error:
            code, said = 1, str(error.explanation or error)
        if code:
            raise LaunchError(
                f"a container on {self._info.get('Name')} cannot write to --shared-dir {folder}: "
                f"{one_line(said, 300)}. The folder must be on the engine's machine, and open to "
                f"the container's user {options['user']}."
            )
        return options
