"""The server and the credentials, from a kubeconfig or from the pod that the runner is in."""

import math
import os
import re
import threading
import time
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote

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
class Identity:
    """What the client leaves out of its own configuration."""

    namespace: str  # the one that comes with the credentials
    impersonation: tuple[tuple[str, str], ...] = ()  # headers, of which some may repeat
    expires: float = math.inf


@dataclass(frozen=True)
class Access:
    host: str = field(repr=False)
    identity: Identity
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

    def current(self) -> Access:
        """A proxy may refuse an expired certificate in the handshake, and so never send a 401."""
        if time.time() >= self.access.identity.expires:
            self.renew()
        return self.access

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
        identity = _from_kubeconfig(configuration, paths, context)
    elif context or os.environ.get("KUBECONFIG") or not _OWN_NAMESPACE.exists():
        raise UsageError(f"there is no kubeconfig at {paths}. Set KUBECONFIG to your cluster's.")
    else:
        identity = Identity(_from_own_pod(configuration))
    configuration.refresh_api_key_hook = None  # it hides its failures; a 401 loads again instead
    headers = {
        each["key"]: each["value"].strip() for each in configuration.auth_settings().values()
    }
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise UsageError(f"the token in {paths} has a line break or another stray character.")
    if not configuration.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return Access(
        configuration.host, identity, RESTClientObject(configuration).pool_manager, headers
    )


def _from_own_pod(configuration: Any) -> str:
    try:
        config.load_incluster_config(configuration)
        return _OWN_NAMESPACE.read_text().strip()
    except (config.ConfigException, OSError) as error:
        raise UsageError(f"cannot use this pod's service account: {error}") from None


def _from_kubeconfig(configuration: Any, paths: str, context: str | None) -> Identity:
    try:
        merger = config.kube_config.KubeConfigMerger(paths)
        # For kubectl the first file that names a current context wins, and for the client the last.
        currents = (each.get("current-context") for each in merger.config_files.values())
        context = context or next(filter(None, currents), None)
        loader = config.kube_config.KubeConfigLoader(merger.config, context, config_base_path=None)
        chosen = loader.current_context["context"]
        entry = merger.config["users"].get_with_name(chosen.get("user"), safe=True)
        user = (dig(entry.value, "user") if entry else None) or {}
        impersonation = _impersonation(user)
        expires = _run_plugin(merger.config, chosen, user, entry.path) if user else math.inf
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
    return Identity(str(chosen.get("namespace") or "default"), impersonation, expires)


def _impersonation(user: Manifest) -> tuple[tuple[str, str], ...]:
    """kubectl heeds these keys. The client does not, and would act with the user's own rights."""
    lists = {
        "User": [user["as"]] if user.get("as") else [],
        "Uid": [user["as-uid"]] if user.get("as-uid") else [],
        "Group": user.get("as-groups") or [],
        **{f"Extra-{quote(k, safe='')}": v for k, v in (user.get("as-user-extra") or {}).items()},
    }
    if not all(isinstance(values, list) for values in lists.values()):
        raise ValueError("`as-groups` and the entries of `as-user-extra` must be lists.")
    pairs = [(name, str(value)) for name, values in lists.items() for value in values]
    if pairs and not lists["User"]:
        raise ValueError("it impersonates groups or the like, and names no user with `as`.")
    if not all(value.isprintable() for _, value in pairs):
        raise ValueError("a name to impersonate has a line break or another stray character.")
    # The server reads UTF-8, and Python sends a header's text as Latin-1.
    return tuple((f"Impersonate-{name}", value.encode().decode("latin-1")) for name, value in pairs)


def _run_plugin(merged: Any, context: Manifest, user: Manifest, path: str) -> float:
    """Puts what it gives in its place, so that the client does not run it. Returns the expiry."""
    if not (wanted := user.pop("exec", None)) or {"token", "tokenFile"} & set(user):
        return math.inf
    cluster = merged["clusters"].get_with_name(context["cluster"])["cluster"].value
    try:
        given, expires = plugin.credentials(wanted, cluster, Path(path))
    except plugin.PluginError as error:
        why = one_line(Redactor(_given_to(wanted)).text(str(error))).rstrip(".")
        raise UsageError(
            f"the credential plugin {wanted['command']} of the kubeconfig {path} {why}. "
            "Log in again, and see that kubectl works."
        ) from None
    user.update(given)
    return expires


def _given_to(wanted: Manifest) -> dict[str, str]:
    """A plugin's variables and options by name, since it may quote them when it fails."""
    words = [part for each in wanted.get("args") or [] for part in _split(str(each))]
    variables = {each["name"]: str(each["value"]) for each in wanted.get("env") or []}
    return variables | {name: value for name, value in pairwise(words) if name.startswith("-")}


def _split(argument: str) -> list[str]:
    return argument.split("=", 1) if argument.startswith("-") else [argument]
