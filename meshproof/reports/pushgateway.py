"""`--push-metrics`: one group on a Pushgateway for each node, and one for each command's last run.

A push replaces a whole group. So a node's old verdict and swapped parts go, and other nodes stay.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import prometheus_client
import requests

from meshproof.config.pushgateway import Pushgateway
from meshproof.core.errors import first_cause
from meshproof.core.results import NodeVerdict, Results
from meshproof.core.text import counted, one_line
from meshproof.reports import metrics
from meshproof.reports.metrics import Group

_TIMEOUT = (10, 60)  # seconds to connect, and to answer
_BAD = [verdict.value for verdict in NodeVerdict if verdict.is_bad]

_Key = frozenset[tuple[str, str]]


class PushFailed(Exception):
    """Its text holds no credentials."""


class _Refused(PushFailed):
    pass


@dataclass(frozen=True)
class _Held:
    verdict: str
    time: float


def push(results: Results, gateway: Pushgateway) -> None:
    """Raises PushFailed."""
    run, nodes = metrics.run_group(results), metrics.node_groups(results)
    with contextlib.closing(_Client(gateway)) as client:
        held = client.held()
        due = [each for each in nodes if _is_news(each, held, run.time)]
        if not results.of_fleet:
            due = [each for each in due if not _softens(each, held or {})]
        due.sort(key=lambda group: group.verdict not in _BAD)  # these must not wait
        for done, group in enumerate(due):
            try:
                client.replace(group)
            except PushFailed as error:
                so_far = f" (after {done} of {counted(len(due), 'node')})" * bool(done)
                raise PushFailed(f"{error}{so_far}") from None
        for key in ({"node": metrics.label(name)} for name in results.left):
            if held is None or (_key(key) in held and held[_key(key)].time <= run.time):
                client.delete(key)
        if _is_news(run, held, run.time):
            client.replace(run)


def _is_news(group: Group, held: Mapping[_Key, _Held] | None, started: float) -> bool:
    """Neither an older test nor the lack of one replaces a verdict. A failure that stands does."""
    untested = group.verdict == NodeVerdict.UNTESTED.value
    if held is None:
        return not untested
    if not (old := held.get(_key(group.key))):
        return True
    if untested:
        return group.time > old.time
    if group.verdict in _BAD:
        return started >= old.time
    # Each push makes the gateway check all that it holds, so what it has is not sent again.
    carried = group.time < started and (group.verdict, group.time) == (old.verdict, old.time)
    return group.time >= old.time and not carried


def _softens(group: Group, held: Mapping[_Key, _Held]) -> bool:
    """A single run suspects all its nodes of what it cannot place, and that clears none."""
    old = held.get(_key(group.key))
    was_failed = old is not None and old.verdict == NodeVerdict.FAILED.value
    return was_failed and group.verdict == NodeVerdict.SUSPECT.value


def _key(labels: Mapping[str, str]) -> _Key:
    return frozenset(labels.items())


class _Client:
    def __init__(self, gateway: Pushgateway) -> None:
        self._gateway, self._session = gateway, requests.Session()
        if gateway.credentials:
            user, password = (part.encode() for part in gateway.credentials)
            self._session.auth = requests.auth.HTTPBasicAuth(user, password)

    def close(self) -> None:
        self._session.close()

    def held(self) -> dict[_Key, _Held] | None:
        """None if it does not tell, as behind a proxy that lets only pushes through."""
        try:
            groups = self._request("GET", f"{self._gateway.address}/api/v1/metrics").json()["data"]
            return dict(self._ours(groups))
        except (_Refused, ValueError, LookupError, TypeError, AttributeError):
            return None

    def _ours(self, groups: Iterable[dict[str, Any]]) -> Iterable[tuple[_Key, _Held]]:
        common = _key(self._gateway.labels)
        for group in groups:
            verdicts = group.get(metrics.NODE_VERDICT) or group.get(metrics.RUN_VERDICT)
            times = group.get(metrics.NODE_TESTED) or group.get(metrics.RUN_STARTED)
            if verdicts and times and common <= (key := _key(group["labels"])):
                holds = max(verdicts["metrics"], key=lambda each: float(each["value"]))
                time = float(times["metrics"][0]["value"])
                yield key - common, _Held(holds["labels"]["verdict"], time)

    def replace(self, group: Group) -> None:
        collector: Any = metrics.Collector([group])
        prometheus_client.push_to_gateway(registry=collector, **self._place(group.key))

    def delete(self, key: Mapping[str, str]) -> None:
        prometheus_client.delete_from_gateway(**self._place(key))

    def _place(self, key: Mapping[str, str]) -> dict[str, Any]:
        labels = {**self._gateway.labels, **key}
        return {
            "gateway": self._gateway.address,
            "job": labels.pop("job"),
            "grouping_key": labels,
            "handler": self._handler,
        }

    def _handler(
        self, url: str, method: str, timeout: float, headers: Sequence[tuple[str, str]], data: bytes
    ) -> Callable[[], object]:
        return lambda: self._request(method, url, headers=dict(headers), data=data)

    def _request(self, method: str, url: str, **content: Any) -> requests.Response:
        try:
            # A redirect would turn the push into a GET, perhaps of a login page that says 200.
            answer = self._session.request(
                method, url, timeout=_TIMEOUT, allow_redirects=False, **content
            )
        except OSError as error:
            cause = first_cause(error)
            why = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
            raise PushFailed(one_line(why, 300)) from None
        if not 200 <= answer.status_code < 300:
            # Only a Pushgateway's own complaint is shown: a proxy's page may repeat the request.
            own = answer.text.startswith(("pushed metrics are invalid", "text format parsing"))
            said = f": {one_line(answer.text, 300)}" * own
            raise _Refused(f"it answered {answer.status_code} {one_line(answer.reason, 60)}{said}")
        return answer
