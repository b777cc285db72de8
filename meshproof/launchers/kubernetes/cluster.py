"""The API server, in plain data. Every call has a timeout, and is repeated through an outage."""

import contextlib
import copy
import json
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import urllib3

from meshproof import __version__
from meshproof.core.errors import LaunchError
from meshproof.launchers.interface import Outage, QuotaFull
from meshproof.launchers.kubernetes.credentials import Access, Login
from meshproof.launchers.kubernetes.resources import EVENTS, Manifest, Resource
from meshproof.launchers.kubernetes.waiting import FULL_QUOTA

PATIENCE = 90.0
_FIRST_PATIENCE = 10.0  # a server that has never answered is more likely wrong than restarting
_CONNECT_SECONDS, _READ_SECONDS = 5.0, 30.0
_LONGEST_PAUSE = 5.0
_PAGE = 500
_HEADERS = {
    "Accept": "application/json, */*",
    "User-Agent": f"meshproof/{__version__}",
}


class ApiError(LaunchError):
    def __init__(self, what: str, why: str, status: int = 0, pause: float = 0) -> None:
        super().__init__(f"could not {what}: {why}")
        self.why, self.status, self.pause = why, status, pause


class Unavailable(ApiError, Outage):
    """No answer, 401, 429, 5xx or contention: the same call may work later."""


class QuotaRefusal(ApiError, QuotaFull):
    pass


@contextlib.contextmanager
def if_allowed() -> Iterator[None]:
    """Goes on after the block if this user lacks a right that it needs."""
    try:
        yield
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise


@contextlib.contextmanager
def unless_refused() -> Iterator[None]:
    """Goes on after the block on any refusal. An outage is none."""
    try:
        yield
    except ApiError as error:
        if isinstance(error, Outage):
            raise


class Cluster:
    """`patience` is for how many seconds a call is repeated. With None it is made once."""

    def __init__(self, context: str | None, namespace: str | None) -> None:
        self._login = Login(context)
        self._answered = threading.Event()
        self._on_retry: Callable[[ApiError], None] = lambda _: None
        self.namespace = namespace or self._login.access.identity.namespace

    def telling(self, on_retry: Callable[[ApiError], None]) -> "Cluster":
        """The same connections and credentials, for a user who wants to hear of its retries."""
        view = copy.copy(self)
        view._on_retry = on_retry
        return view

    def get(
        self, what: str, path: str, patience: float | None = PATIENCE, **query: Any
    ) -> Manifest:
        return self._call(what, "GET", path, query, None, patience)[0]

    def listing(
        self,
        resource: Resource,
        patience: float | None = PATIENCE,
        everywhere: bool = False,
        keep: Callable[[Manifest], Any] = lambda item: item,
        **query: Any,
    ) -> tuple[list[Any], str]:
        """What `keep` leaves of each item, and the version to watch from."""
        path = resource.path(None if everywhere else self.namespace)
        items: list[Any] = []
        paging: dict[str, Any] = {"limit": _PAGE}
        while True:
            try:
                page = self.get(f"list {resource.plural}", path, patience, **query, **paging)
            except ApiError as error:
                if error.status != HTTPStatus.GONE or not paging:
                    raise
                items, paging = [], {}  # the snapshot has expired, so take all in one piece
                continue
            items += map(keep, page.get("items") or [])
            paging["continue"] = page["metadata"].get("continue")
            if not paging["continue"]:
                return items, page["metadata"].get("resourceVersion", "")

    def items(
        self, resource: Resource, patience: float | None = PATIENCE, **query: Any
    ) -> list[Manifest]:
        return self.listing(resource, patience, **query)[0]

    def find(
        self, resource: Resource, name: str, patience: float | None = PATIENCE
    ) -> Manifest | None:
        """By a list, so that the right to list is the only one needed."""
        return next(
            iter(self.items(resource, patience, fieldSelector=f"metadata.name={name}")), None
        )

    def events(self, fields: str) -> list[Manifest]:
        """They only add detail, so there are none where they cannot be had."""
        try:
            return self.items(EVENTS, None, fieldSelector=fields)
        except ApiError:
            return []

    def create(
        self, resource: Resource, manifest: Manifest, dry_run: bool = False
    ) -> tuple[Manifest, list[str]]:
        """The object and the server's warnings. A field that it does not know is an error."""
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        what, path = f"create the {manifest['kind']}", resource.path(self.namespace)
        return self._call(what, "POST", path, query, manifest, PATIENCE)

    def patch(
        self, resource: Resource, name: str, changes: Manifest, patience: float = PATIENCE
    ) -> Manifest:
        """A JSON merge patch, in which None removes a key."""
        what, path = f"patch {resource.plural}/{name}", f"{resource.path(self.namespace)}/{name}"
        return self._call(what, "PATCH", path, {}, changes, patience)[0]

    def delete(self, resource: Resource, found: Manifest, patience: float) -> None:
        """This very object, and never a later one of its name."""
        name, uid = found["metadata"]["name"], found["metadata"]["uid"]
        options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
        path = f"{resource.path(self.namespace)}/{name}"
        try:
            self._call(f"delete {resource.plural}/{name}", "DELETE", path, {}, options, patience)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    def stream(self, what: str, path: str, silence: float, **query: Any) -> Iterator[bytes]:
        """One attempt, as the bytes arrive."""
        with self._response(what, "GET", path, query, None, silence) as response:
            yield from response.stream(1 << 16)

    def _call(
        self,
        what: str,
        method: str,
        path: str,
        query: dict[str, Any],
        body: Manifest | None,
        patience: float | None,
    ) -> tuple[Manifest, list[str]]:
        began, pause = time.monotonic(), 0.1
        while True:
            left = _READ_SECONDS if patience is None else began + patience - time.monotonic()
            seconds = min(_READ_SECONDS, max(left, 0.5))
            try:
                with self._response(what, method, path, query, body, seconds) as response:
                    return _parsed(what, response.data), _warnings(response)
            except Unavailable as error:
                limit = min(patience or 0, PATIENCE if self._answered.is_set() else _FIRST_PATIENCE)
                wait = max(error.pause, pause * random.uniform(0.5, 1))
                if time.monotonic() + wait > began + limit:
                    raise
                self._on_retry(error)
                time.sleep(wait)
                pause = min(2 * pause, _LONGEST_PAUSE)

    @contextlib.contextmanager
    def _response(
        self,
        what: str,
        method: str,
        path: str,
        query: dict[str, Any],
        body: Manifest | None,
        seconds: float,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        access = self._login.current()
        form = "merge-patch+json" if method == "PATCH" else "json"
        headers = urllib3.HTTPHeaderDict(access.identity.impersonation)
        headers.update(_HEADERS | {"Content-Type": f"application/{form}"} | access.headers)
        try:
            response = access.pool.request(
                method,
                f"{access.host}{path}?{urlencode(query)}",
                body=None if body is None else json.dumps(body),
                headers=headers,
                timeout=urllib3.Timeout(total=seconds, connect=_CONNECT_SECONDS),
                retries=False,
                preload_content=False,
            )
            with contextlib.closing(response):
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise self._refusal(what, method, response, access)
                self._answered.set()
                yield response
        except (urllib3.exceptions.HTTPError, OSError) as error:
            why = re.sub(r"^(<.*?>|\w+\(.*?\)): ", "", str(error))  # without the connection's repr
            if "CERTIFICATE_VERIFY_FAILED" in why:
                raise ApiError(what, access.hide(f"{access.host} is not trusted: {why}")) from error
            raise Unavailable(what, access.hide(f"no answer from {access.host}: {why}")) from error

    def _refusal(
        self, what: str, method: str, response: urllib3.BaseHTTPResponse, access: Access
    ) -> ApiError:
        status = response.status
        try:
            answer = json.loads(response.data)
            why, reason = access.hide(str(answer["message"])), answer.get("reason")
        except (TypeError, ValueError, KeyError):
            why, reason = f"{status} {response.reason}", None
        # Creates that come at once contend for the quota that they are charged to.
        if method == "POST" and (reason == "Conflict" or "status unknown for quota" in why):
            return Unavailable(what, why)
        if status == HTTPStatus.UNAUTHORIZED:
            why += f" ({self._login.renew() or 'the credentials are refused: have they expired?'})"
        elif "system:anonymous" in why:
            why += " (the kubeconfig gave no credentials)"
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500:
            asked = response.headers.get("Retry-After", "")
            return Unavailable(what, why, status, min(int(asked), 30) if asked.isdecimal() else 0)
        return (QuotaRefusal if FULL_QUOTA in why else ApiError)(what, why, status)


def _parsed(what: str, data: bytes) -> Manifest:
    with contextlib.suppress(ValueError):
        if isinstance(answer := json.loads(data), dict) and "kind" in answer:
            return answer
    raise Unavailable(what, "the answer is not that of a Kubernetes API server")


def _warnings(response: urllib3.BaseHTTPResponse) -> list[str]:
    texts = (each.partition('"')[2][:-1] for each in response.headers.getlist("Warning"))
    return [text.replace('\\"', '"') for text in texts]
