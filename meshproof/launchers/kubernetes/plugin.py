"""Runs a kubeconfig's credential plugin, as kubectl does.

The client's own way has no time limit, and after a failure goes on as an anonymous user.
"""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

from meshproof.core.text import describe_exit
from meshproof.launchers.kubernetes.resources import Manifest, dig

_SECONDS, _SECONDS_FOR_A_PERSON = 60, 300
_TOLD_OF_THE_CLUSTER = (
    *("server", "tls-server-name", "insecure-skip-tls-verify"),
    *("certificate-authority-data", "proxy-url"),
)
_EXTENSION = "client.authentication.k8s.io/exec"


class PluginError(Exception):
    pass


def credentials(plugin: Manifest, cluster: Manifest, kubeconfig: Path) -> Manifest:
    """As the keys of a kubeconfig's user."""
    printed = _run(plugin, cluster, kubeconfig)
    try:
        status = json.loads(printed)["status"]
        if status.get("token"):
            return {"token": status["token"]}
        pair = {"certificate": status["clientCertificateData"], "key": status["clientKeyData"]}
        return {f"client-{k}-data": base64.b64encode(v.encode()).decode() for k, v in pair.items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PluginError("printed neither a token nor a certificate with its key") from None


def _run(plugin: Manifest, cluster: Manifest, kubeconfig: Path) -> bytes:
    command = str(plugin["command"])
    terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    interactive = terminal and plugin.get("interactiveMode") != "Never"
    spec: Manifest = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    variables = {each["name"]: str(each["value"]) for each in plugin.get("env") or []}
    seconds = _SECONDS_FOR_A_PERSON if terminal else _SECONDS
    try:
        done = subprocess.run(
            [
                str(kubeconfig.absolute().parent / command) if os.sep in command else command,
                *map(str, plugin.get("args") or []),
            ],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if terminal else subprocess.PIPE,  # it may ask the user to log in
            timeout=seconds,
        )
    except OSError as error:
        why = f"could not be started: {error.strerror}"
        raise PluginError(_joined(why, plugin.get("installHint"))) from None
    except subprocess.TimeoutExpired as late:
        raise PluginError(_joined(f"gave no answer in {seconds} s", late.stderr)) from None
    if done.returncode:
        raise PluginError(_joined(describe_exit(done.returncode), done.stderr))
    return done.stdout


def _cluster_info(cluster: Manifest) -> Manifest:
    told = {key: cluster[key] for key in _TOLD_OF_THE_CLUSTER if key in cluster}
    extensions = [each for each in cluster.get("extensions") or [] if each["name"] == _EXTENSION]
    return told | ({"config": dig(extensions[0], "extension")} if extensions else {})


def _joined(what: str, said: bytes | str | None) -> str:
    text = said.decode(errors="replace") if isinstance(said, bytes) else said or ""
    return f"{what}: {text.strip()}" if text.strip() else what
