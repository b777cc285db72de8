"""The server and the credentials, from a kubeconfig or from the pod that the runner is in."""

import os
import re
import threading
import time
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import urllib3
import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from meshproof.core.errors import UsageError
from meshproof.core.redaction import Redactor
from meshproof.core.text import one_line
from meshproof.launchers.kubernetes import plugin
from meshproof.launchers.kubernetes.resources import Manifest, dig

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_KEPT_CONNECTIONS = 16


@dataclass(frozen=True)
class Access:
    host: str = field(repr=False)
    namespace: str  # the one that comes with the credentials
    pool: urllib3.PoolManager
    headers: dict[str, str] = field(repr=False)

    def hide(self, text: str) -> str:
        """An address may hold a password, and a proxy may quote the request that it refuses."""
        known = {"token": self.headers.get("authorization", "").rpartition(" ")[2]}
        return Redactor(known | {"text": text}).text(text)


class Login:
    """The credentials in use, which many threads share."""

    def __init__(self, context: str | None) -> None:
        self._context = context
        self._renewed_at = 0.0
        self._renewing = threading.Lock()
        self.access = load(context)

    def renew(self) -> str:
        """Once for all the threads that met the same 401. Returns what went wrong."""
        with self._renewing:
            if time.monotonic() - self._renewed_at < 1:
                return ""
            try:
                fresh = load(self._context)
            except UsageError as error:
                return str(error)
            finally:
                self._renewed_at = time.monotonic()
            if fresh.host != self.access.host:
                return "the kubeconfig now names another cluster: use --context"
            self.access = fresh
            return ""


def load(context: str | None) -> Access:
    """Reads the files and runs the credential plugin afresh. Raises UsageError."""
    configuration: Any = Configuration()
    configuration.host = ""
    configuration.connection_pool_maxsize = _KEPT_CONNECTIONS
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
        namespace = _from_kubeconfig(configuration, paths, context)
    elif context or os.environ.get("KUBECONFIG") or not _OWN_NAMESPACE.exists():
        raise UsageError(f"there is no kubeconfig at {paths}. Set KUBECONFIG to your cluster's.")
    else:
        namespace = _from_own_pod(configuration)
    configuration.refresh_api_key_hook = None  # it hides its failures; a 401 loads again instead
    headers = {
        each["key"]: each["value"].strip() for each in configuration.auth_settings().values()
    }
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise UsageError(f"the token in {paths} has a line break or another stray character.")
    if not configuration.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return Access(
        configuration.host, namespace, RESTClientObject(configuration).pool_manager, headers
    )


def _from_own_pod(configuration: Any) -> str:
    try:
        config.load_incluster_config(configuration)
        return _OWN_NAMESPACE.read_text().strip()
    except (config.ConfigException, OSError) as error:
        raise UsageError(f"cannot use this pod's service account: {error}") from None


def _from_kubeconfig(configuration: Any, paths: str, context: str | None) -> str:
    try:
        merger = config.kube_config.KubeConfigMerger(paths)
        # For kubectl the first file that names a current context wins, and for the client the last.
        currents = (each.get("current-context") for each in merger.config_files.values())
        context = context or next(filter(None, currents), None)
        loader = config.kube_config.KubeConfigLoader(merger.config, context, config_base_path=None)
        chosen = loader.current_context["context"]
        _run_plugin(merger.config, chosen)
        loader.load_and_set(configuration)
    except yaml.YAMLError:
        # The parser's own message quotes the file, which holds credentials.
        raise UsageError(f"the kubeconfig {paths} is not valid YAML.") from None
    except KeyError as error:
        raise UsageError(f"cannot use the kubeconfig {paths}: an entry has no {error}.") from None
    except (config.ConfigException, OSError, TypeError, AttributeError, ValueError) as error:
        why = re.sub(r"/\{.*\}", "", str(error), flags=re.DOTALL)  # it quotes a whole entry
        raise UsageError(f"cannot use the kubeconfig {paths}: {why}") from None
    if not configuration.host:
        raise UsageError(f"the kubeconfig {paths} names no server.")
    return str(chosen.get("namespace") or "default")


def _run_plugin(merged: Any, context: Manifest) -> None:
    """Puts what it gives in its place, so that the client does not run it."""
    entry = merged["users"].get_with_name(context.get("user"), safe=True)
    user = dig(entry.value, "user") if entry else None
    if not user or not (wanted := user.pop("exec", None)) or {"token", "tokenFile"} & set(user):
        return
    cluster = merged["clusters"].get_with_name(context["cluster"])["cluster"].value
    try:
        user.update(plugin.credentials(wanted, cluster, Path(entry.path)))
    except plugin.PluginError as error:
        why = one_line(Redactor(_given_to(wanted)).text(str(error))).rstrip(".")
        raise UsageError(
            f"the credential plugin {wanted['command']} of the kubeconfig {entry.path} {why}. "
            "Log in again, and see that kubectl works."
        ) from None


def _given_to(wanted: Manifest) -> dict[str, str]:
    """A plugin's variables and options by name, since it may quote them when it fails."""
    words = [part for each in wanted.get("args") or [] for part in _split(str(each))]
    variables = {each["name"]: str(each["value"]) for each in wanted.get("env") or []}
    return variables | {name: value for name, value in pairwise(words) if name.startswith("-")}


def _split(argument: str) -> list[str]:
    return argument.split("=", 1) if argument.startswith("-") else [argument]
