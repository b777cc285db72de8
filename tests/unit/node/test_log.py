import io
from types import SimpleNamespace

from meshproof.core.redaction import Redactor
from meshproof.node.supervisor import log


def test_the_heartbeats_of_the_longest_run_fit_beside_its_other_lines(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(log, "time", clock)
    stream = io.BytesIO()
    node = log.NodeLog("mp-20270101-abcdef", 0, stream, Redactor({}))
    while clock.now < 1e7:
        clock.now += 10
        node.show_life(10)
    assert stream.tell() + 48 * stream.getvalue().count(b"\n") < 4 << 20
