"""Runs a kubeconfig's credential plugin, as kubectl does.

The client's own way has no time limit, and after a failure goes on as an anonymous user.
"""

import base64
import json
import math
import os
import subprocess
import sys
from pathlib import Path

from kubernetes.config.dateutil import parse_rfc3339

from meshproof.core.text import describe_exit
from meshproof.launchers.kubernetes.resources import Manifest, dig

_SECONDS, _SECONDS_FOR_A_PERSON = 60, 300
_TOLD_OF_THE_CLUSTER = (
    *("server", "tls-server-name", "insecure-skip-tls-verify"),
    *("certificate-authority-data", "proxy-url"),
)
_PAIR = {"client-certificate-data": "clientCertificateData", "client-key-data": "clientKeyData"}
_EXTENSION = "client.authentication.k8s.io/exec"


class PluginError(Exception):
    pass


def credentials(
    plugin: Manifest, cluster: Manifest, kubeconfig: Path
) -> tuple[dict[str, str], float]:
    """As the keys of a kubeconfig's user, and the time at which they expire."""
    printed = _run(plugin, cluster, kubeconfig)
    try:
        status = json.loads(printed)["status"]
        user = {"token": status["token"]} if status.get("token") else {}
        if not user or any(map(status.get, _PAIR.values())):
            user |= {
                key: base64.b64encode(status[at].encode()).decode() for key, at in _PAIR.items()
            }
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PluginError("printed neither a token nor a certificate with its key") from None
    try:
        expiry = status.get("expirationTimestamp")
        return user, parse_rfc3339(expiry).timestamp() if expiry else math.inf
    except (ValueError, TypeError, AttributeError):
        raise PluginError("printed an expirationTimestamp that is no time") from None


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
