import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulation import Fault, Fleet, members
from meshproof.config import nodes_file
from meshproof.config.runner_parsers import OBJECT_NAME
from meshproof.core.errors import UsageError
from meshproof.reports.registry import REPORTS
from meshproof.store.folder import Folder

THREE = ("gpu-01", "gpu-02", "gpu-03")
STEMS = st.sampled_from(["gpu-", "node", "host", "a.b-", "10.0.0."])
NAMES = st.lists(st.builds("{}{}".format, STEMS, st.integers(0, 999)), min_size=1, unique=True)


@pytest.mark.parametrize(
    "text",
    [
        "gpu-01\ngpu-02\n\n  GPU-03  \ngpu-01",
        "# rack 12\ngpu-01, gpu-02;gpu-03 # the new one\n",
        "Node name\n---------\ngpu-01\ngpu-02\ngpu-03",
        'sep=;\n"Rack";"Hostname";"Note"\nr1;gpu-01;"new; spare"\n;;\nr1;gpu-02;\nr2;gpu-03;x',
        "Rack 12 delivery,,\n,,\nrack,node,note\nr1,gpu-01,\nr1,gpu-02,\nr2,gpu-03,",
        '```csv\nnode,note\ngpu-01,"two\nlines"\ngpu-02,\ngpu-03,\n```',
        "rack\tnode\nr1\tgpu-01\nr1\tgpu-02\nr2\tgpu-03",
        "| node | rack |\n|---|---|\n| gpu-01 | r1 |\n| gpu-02 | r1 |\n| gpu-03 | r2 |",
        "NAME     STATUS   ROLES    AGE   VERSION\ngpu-01   Ready    <none>   3d    v1.34.0\n"
        "gpu-02   NotReady <none>   3d    v1.34.0\ngpu-03   Ready,SchedulingDisabled  x 3d v1",
        "gpu-01 Ready <none> 3d v1.34\ngpu-02 NotReady <none> 3d v1.34\ngpu-03 Ready x 3d v1.34",
        "node/gpu-01\nnode/gpu-02\nnode/gpu-03",
        "gpu-01 slots=8\ngpu-02 slots=8\ngpu-03 slots=8",
        "gpu-[01-03]",
        "gpu-[01,02],gpu-0[3]",
        '["gpu-01", "gpu-02", "gpu-03"]',
        "nodes:\n  - gpu-01\n  - 'gpu-02'\n  - \u201cgpu-03\u201d\n",
    ],
)
def test_a_list_reads_as_people_and_tools_write_it(text):
    assert nodes_file.parse(text) == THREE


@given(
    NAMES,
    st.sampled_from(["\n", "\r\n", "\r", ",", ", ", ";", " ", "\t", "\n\n# a remark\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.sampled_from(["", "NAME\n", "hosts\r\n"]),
)
def test_any_saving_of_a_list_gives_its_names(tmp_path_factory, listed, between, encoding, heading):
    path = tmp_path_factory.getbasetemp() / "nodes.txt"
    path.write_bytes((heading + between.join(listed).upper()).encode(encoding))
    assert nodes_file.read(path) == tuple(listed)


@given(st.text() | st.text('ab1-[],;|"#\n\t name'))
def test_any_text_gives_names_or_a_clear_error(text):
    with contextlib.suppress(ValueError):
        assert all(re.fullmatch(OBJECT_NAME, name) for name in nodes_file.parse(text))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# nothing\n", "names no node"),
        ("gpu-01\ngpu_02", "line 2: 'gpu_02' is no node's name"),
        ("gpu-[04-01]", "is no node's name"),
        ("rack,node\nr1,gpu-01\nr2,", "line 3 has nothing under 'node'"),
        ("a[1-999]b[1-999]", "more than 100000"),
    ],
)
def test_nothing_is_passed_over_in_silence(tmp_path, text, said):
    (tmp_path / "nodes.txt").write_text(text)
    with pytest.raises(UsageError, match=f"--nodes-file .*{re.escape(said)}"):
        nodes_file.read(tmp_path / "nodes.txt")


def test_the_lists_are_written_read_back_and_cleared_by_any_run(tmp_path):
    faults = {"n1": Fault("wrong"), "n10": Fault("unstarted")}
    folder = Folder(tmp_path, REPORTS)
    folder.write(Fleet(members(11), faults).qualify())
    folder.of_group("r1-1").log(0, "a line")
    assert nodes_file.read(tmp_path / "good-nodes.txt") == ("n0", *(f"n{n}" for n in range(2, 10)))
    assert (tmp_path / "bad-nodes.txt").read_text() == "n1\n"
    assert (tmp_path / "untested-nodes.txt").read_text() == "n10\n"
    folder.clear()
    assert [path.name for path in tmp_path.rglob("*")] == ["logs"]


def test_a_users_own_list_is_never_removed(tmp_path):
    (tmp_path / "bad-nodes.txt").write_text("mine\n")
    Folder(tmp_path, REPORTS).clear()
    with pytest.raises(UsageError, match=r"bad-nodes\.txt is in the way"):
        Folder(tmp_path, REPORTS).clear(for_fleet=True)
    assert (tmp_path / "bad-nodes.txt").read_text() == "mine\n"
