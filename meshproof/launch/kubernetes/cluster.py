"""The API server, in plain data, with a timeout on every call and errors in the user's terms."""

import contextlib
import json
import os
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

import urllib3
import yaml
from kubernetes import client, config
from kubernetes.client.exceptions import ApiException

from meshproof.errors import LaunchError, UsageError
from meshproof.launch import labels
from meshproof.launch.kubernetes.pod import CONTAINER, Manifest

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT = (5, 30)  # to connect, and to read
_QUICK_TIMEOUT = (2, 3)


class ApiError(LaunchError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        return not self.status or self.status == HTTPStatus.TOO_MANY_REQUESTS or self.status >= 500


class Cluster:
    def __init__(self, context: str | None, namespace: str | None) -> None:
        configuration = client.Configuration()
        usual_namespace = _load(configuration, context)
        self.namespace = namespace or usual_namespace
        configuration.retries = False
        api = client.ApiClient(configuration)
        self._core, self._batch = client.CoreV1Api(api), client.BatchV1Api(api)
        self._host = configuration.host

    def create(self, manifest: Manifest) -> Manifest:
        kind = manifest["kind"]
        make: Any = self._batch.create_namespaced_job
        if kind == "Service":
            make = self._core.create_namespaced_service
        return self._json(f"create the {kind}", make, self.namespace, manifest)

    def pods(self, run: str, timeout: tuple[int, int] = _TIMEOUT) -> list[Manifest]:
        selector = ",".join(f"{key}={value}" for key, value in labels(run).items())
        call = self._core.list_namespaced_pod
        found = self._json(
            "list pods", call, self.namespace, timeout=timeout, label_selector=selector
        )
        return list(found["items"])

    def warnings(self, name: str) -> list[str]:
        selector = f"involvedObject.name={name},type=Warning"
        call = self._core.list_namespaced_event
        found = self._json("list events", call, self.namespace, field_selector=selector)
        return [event.get("message", "") for event in found["items"]]

    def follow_log(self, pod: str, silence: float) -> Iterator[bytes]:
        """As bytes: the client would otherwise decode and rewrite them."""
        with self._attempting(f"read the log of {pod}"):
            response = _succeeded(
                self._core.read_namespaced_pod_log(
                    pod,
                    self.namespace,
                    container=CONTAINER,
                    follow=True,
                    _preload_content=False,
                    _request_timeout=(_TIMEOUT[0], silence),
                )
            )
            with contextlib.closing(response):
                yield from response.stream(1 << 16)

    def delete(self, kind: str, name: str) -> None:
        call = self._batch.delete_namespaced_job
        if kind == "Service":
            call = self._core.delete_namespaced_service
        try:
            self._json(
                f"delete the {kind} {name}",
                call,
                name,
                self.namespace,
                timeout=_QUICK_TIMEOUT,
                propagation_policy="Background",
            )
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    def _json(
        self,
        what: str,
        call: Any,
        *arguments: Any,
        timeout: tuple[int, int] = _TIMEOUT,
        **options: Any,
    ) -> Manifest:
        with self._attempting(what):
            response = call(*arguments, **options, _preload_content=False, _request_timeout=timeout)
            answer: Manifest = json.loads(_succeeded(response).data)
            return answer

    @contextlib.contextmanager
    def _attempting(self, what: str) -> Iterator[None]:
        try:
            yield
        except ApiException as error:
            why = _server_words(error)
            raise ApiError(f"could not {what} in {self.namespace}: {why}", error.status) from error
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ApiError(f"could not {what}: no answer from {self._host}: {error}") from error


def _succeeded(response: Any) -> Any:
    if response.status >= HTTPStatus.BAD_REQUEST:
        error = ApiException(response.status, response.reason)
        error.body = response.data
        raise error
    return response


def _server_words(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        return f"{error.status} {error.reason}"


def _load(configuration: Any, context: str | None) -> str:
    """Fill in the server and the credentials. Returns the namespace that they come with."""
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
        if context or os.environ.get("KUBECONFIG") or not _OWN_NAMESPACE.exists():
            raise UsageError(
                f"there is no kubeconfig at {paths}. Set KUBECONFIG to your cluster's."
            )
        config.load_incluster_config(configuration)
        return _OWN_NAMESPACE.read_text().strip()
    try:
        config.load_kube_config(paths, context, configuration, persist_config=False)
        every, current = config.list_kube_config_contexts(paths)
    except yaml.YAMLError:
        # The parser's own message quotes the file, which holds credentials.
        raise UsageError(f"the kubeconfig {paths} is not valid YAML.") from None
    except (config.ConfigException, OSError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot use the kubeconfig {paths}: {error}") from None
    chosen = next(each for each in every if each["name"] == context) if context else current
    return str(chosen["context"].get("namespace") or "default")
