"""The server and the credentials, from a kubeconfig or from the pod that the runner is in."""

import logging
import os
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import urllib3
import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from meshproof.errors import UsageError

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_KEPT_CONNECTIONS = 16


@dataclass(frozen=True)
class Access:
    host: str
    namespace: str  # the one that comes with the credentials
    pool: urllib3.PoolManager
    headers: dict[str, str] = field(repr=False)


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


class _Complaints(logging.Handler):
    """The client only logs a credential plugin's failure, and goes on as an anonymous user."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.first = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.first = self.first or record.getMessage()


def _from_kubeconfig(configuration: Any, paths: str, context: str | None) -> str:
    complaints = _Complaints()
    logging.root.addHandler(complaints)
    try:
        # Not `list_kube_config_contexts`, which needs a current context even beside --context.
        merged = config.kube_config.KubeConfigMerger(paths).config
        loader = config.kube_config.KubeConfigLoader(merged, context, config_base_path=None)
        loader.load_and_set(configuration)
    except yaml.YAMLError:
        # The parser's own message quotes the file, which holds credentials.
        raise UsageError(f"the kubeconfig {paths} is not valid YAML.") from None
    except (config.ConfigException, OSError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot use the kubeconfig {paths}: {error}") from None
    finally:
        logging.root.removeHandler(complaints)
    if complaints.first:
        raise UsageError(
            f"the credential plugin of the kubeconfig {paths} failed: {complaints.first}. "
            "Log in again, and see that kubectl works."
        )
    if not configuration.host:
        raise UsageError(f"the kubeconfig {paths} names no server.")
    return str(loader.current_context["context"].get("namespace") or "default")
