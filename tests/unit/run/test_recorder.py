import pytest

from meshproof.core.records import RUNNER, NodeExited, NodeStarted, encode
from meshproof.launchers.events import Line, exited
from meshproof.reports.registry import REPORTS
from meshproof.reports.terminal import Terminal
from meshproof.run.recorder import Recorder
from meshproof.store.folder import Folder
from tests.settings import load


@pytest.fixture
def recorder(tmp_path):
    return Recorder("r", load({"env": ["MY_TOKEN=made-up"]}), Folder(tmp_path, REPORTS), Terminal())


@pytest.mark.parametrize("host", ["mirror", "mpi-mirror"])
def test_a_wrappers_last_words_are_kept_and_its_secrets_are_not(recorder, tmp_path, host):
    recorder.take(Line(0, f"cannot fetch https://me:made-up@{host}/a".encode()))
    recorder.take(exited(0, 1))
    shown = f"cannot fetch https://me:[hidden]@{host}/a"
    assert (tmp_path / "logs/node-0.log").read_text().splitlines()[1:] == [shown]
    assert recorder.record_set.first(NodeExited, RUNNER).why.endswith(shown)


def test_a_record_is_saved_as_it_came_however_often(recorder, tmp_path):
    line = encode("r", 0, 0, NodeStarted("0.1.0", "made-up", 1, 1.7e9))
    for _ in range(2):
        recorder.take(Line(0, line.encode()))
    assert (tmp_path / "logs/node-0.log").read_text().splitlines()[1:] == [line, line]
