"""Logs are put together from reads that break, and many pods share few connections."""

import threading
import time

from hypothesis import given
from hypothesis import strategies as st

from meshproof.core.records import End, Heartbeat, NodeExited, encode
from meshproof.launchers.event_queue import EventQueue, whole_lines
from meshproof.launchers.events import Line
from meshproof.launchers.kubernetes import logs
from meshproof.launchers.kubernetes.cluster import ApiError
from meshproof.launchers.kubernetes.pod_log import PodLog
from tests.support import eventually


def lines_of(node, count=6):
    records = [*(Heartbeat() for _ in range(count)), End()]
    lines = [encode("r", node, number, record) for number, record in enumerate(records)]
    return [text.encode() for line in lines for text in ("the same output", line)]


def as_kubelet(lines, since=""):
    """Three lines to the second."""
    stamps = [f"2026-12-25T05:00:{n // 3:02}.{n:09}+01:00" for n in range(len(lines))]
    pairs = zip(stamps, lines, strict=True)
    return b"".join(b"%s %s\n" % (s.encode(), line) for s, line in pairs if s[:19] >= since[:19])


@given(st.lists(st.tuples(st.integers(0, 600), st.sampled_from([b"", b"unexpected EOF\n"]))))
def test_reads_that_break_anywhere_give_each_record_once_and_whole(breaks):
    lines, log, kept = lines_of(0), PodLog(), []
    for length, complaint in [*breaks, (None, b"")]:
        chunk = as_kubelet(lines, log.resume_at)[:length] + complaint
        kept += filter(None, map(log.add, whole_lines([chunk])))
    assert [line for line in kept if line in lines] == lines
    assert log.is_whole


class StandInCluster:
    """Serves logs, and counts the connections that are open at once."""

    namespace = "n"

    def __init__(self, serve):
        self.serve, self.open, self.most_open = serve, 0, 0
        self.lock, self.containers_ended = threading.Lock(), threading.Event()

    def stream(self, what, path, silence, follow, **query):
        with self.lock:
            self.open += 1
            self.most_open = max(self.most_open, self.open)
        try:
            time.sleep(0.001)
            yield self.serve(int(path.split("/")[-2]), query.get("sinceTime", ""))
            if follow == "true":
                self.containers_ended.wait()
        finally:
            with self.lock:
                self.open -= 1


def follow(cluster, nodes, ready=lambda events: True, streams_end=True):
    """The events of so many pods, which end once `ready` holds."""
    event_queue, woken, events = EventQueue(), threading.Event(), []
    reader = logs.Logs(cluster, event_queue, 20, woken.set)

    def advance_until(holds):
        def advanced():
            for _ in range(20):
                reader.advance()
                woken.wait(0.002)
                woken.clear()
                events.extend(event_queue.take(0))
            return holds(events)

        eventually(advanced, "the logs")

    for node in range(nodes):
        reader.add(node, str(node))
    advance_until(ready)
    if streams_end:
        cluster.containers_ended.set()
    for node in range(nodes):
        reader.end(NodeExited(node, "exited"))
    advance_until(lambda events: sum(isinstance(each, NodeExited) for each in events) == nodes)
    cluster.containers_ended.set()
    return events


def test_512_pods_are_all_read_while_they_run_over_a_bounded_number_of_connections():
    def serve(node, since):
        return as_kubelet(lines_of(node)[: None if cluster.containers_ended.is_set() else 5], since)

    cluster = StandInCluster(serve)
    events = follow(cluster, 512, ready=lambda events: len(events) == 5 * 512)
    assert logs.MOST_STREAMS < cluster.most_open <= logs.MOST_STREAMS + logs.MOST_READS
    for node in (0, 300, 511):
        expected = [*(Line(node, line) for line in lines_of(node)), NodeExited(node, "exited")]
        assert [event for event in events if event.node == node] == expected


def test_a_whole_log_does_not_wait_for_its_stream_to_close(monkeypatch):
    monkeypatch.setattr(logs, "_STREAM_END_SECONDS", float("inf"))
    cluster = StandInCluster(lambda node, since: as_kubelet(lines_of(node), since))
    events = follow(cluster, 1, ready=bool, streams_end=False)
    assert events == [*(Line(0, line) for line in lines_of(0)), NodeExited(0, "exited")]


def test_records_that_a_stream_dropped_are_read_again():
    answers = [b"".join(as_kubelet(lines_of(0)).splitlines(keepends=True)[4:])]
    cluster = StandInCluster(lambda _, since: (answers or [as_kubelet(lines_of(0), since)]).pop())
    events = follow(cluster, 1, ready=bool)
    assert sorted(event.data for event in events[:-1]) == sorted(lines_of(0))


def test_a_log_that_cannot_be_read_is_given_up_with_the_reason(monkeypatch):
    def refuse(node, since):
        raise ApiError("read the log", "dial tcp: no route to host", 500)

    monkeypatch.setattr(logs, "_SECONDS_OF_FAILURE", 0)
    assert "no route to host" in follow(StandInCluster(refuse), 1)[-1].why


def test_a_kubelet_that_complains_with_a_200_has_not_given_the_log(monkeypatch):
    monkeypatch.setattr(logs, "_SECONDS_OF_FAILURE", 0)
    said = b"unable to retrieve container logs for containerd://1"
    assert said.decode() in follow(StandInCluster(lambda *_: said), 1)[-1].why


def test_a_kubelet_that_can_give_a_log_and_not_follow_it_raises_no_alarm(monkeypatch):
    def serve(node, since):
        if cluster.containers_ended.is_set():
            return as_kubelet(lines_of(node), since)
        return as_kubelet(lines_of(node)[:4], since) + b"failed to create fsnotify watcher"

    monkeypatch.setattr(logs, "_FAILURES_UNSAID", 0)
    cluster = StandInCluster(serve)
    cluster.stream = lambda what, path, silence, **query: [serve(0, query.get("sinceTime", ""))]
    events = follow(cluster, 1, ready=bool)
    assert events == [*(Line(0, line) for line in lines_of(0)), NodeExited(0, "exited")]
