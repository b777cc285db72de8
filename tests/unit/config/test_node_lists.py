import contextlib
import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulation import Fault, Fleet, members
from meshproof.config import node_names, nodes_file
from meshproof.config.runner_parsers import OBJECT_NAME
from meshproof.config.settings import LauncherOptions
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
        "rack12:\n- gpu-01\n- gpu-02\n- gpu-03",
        "hostname,serial,,hostname,serial\ngpu-01,A1,,gpu-03,A3\ngpu-02,A2,,,",
        "Host;Host2\ngpu-01;gpu-02\ngpu-03;",
        "Server,Rack\ngpu-01,r12\ngpu-02,r12\ngpu-03,r12",
        "FQDN\ngpu-01\ngpu-02\ngpu-03",
        "fqdn,hostname\ngpu-01.example.com,gpu-01\n,gpu-02\n,gpu-03",
        "#,hostname,rack\n1,gpu-01,r1\n#2,gpu-02,r1\n# gone\n3,gpu-03,r2",
        "Rack #,Node,Note\n#1 is gone\nrack #2,gpu-01,\nrack #2,gpu-02,see #7\nr3,gpu-03,",
        "# node,rack\ngpu-01,r1\ngpu-02,r1\ngpu-03,r2",
        "# nodes, new\ngpu-01, gpu-02\ngpu-03",
        "#  Node    Rack\n1  gpu-01  r1\n2  gpu-02  r1\n3  gpu-03  r1",
        "Place,,Node,\nRack,Unit,Name,Serial\nr1,1,gpu-01,A\nr1,2,gpu-02,B\nr1,3,gpu-03,C",
        "node,gpus\ngpu-01,8\ngpu-02,8\ngpu-03,8\nTotal,24",
        "rack,node\nr1,gpu-01\nr1,gpu-02\nRACK,NODE\nr2,gpu-03\nGrand total,3",
        "Rack 12 delivery\n\nHostname\ngpu-01\ngpu-02\ngpu-03\nTotal: 3 nodes",
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\n"
        "a*           up   infinite      2   idle gpu-[01-02]\nb up infinite 1 down* gpu-03",
        "NODELIST   NODES PARTITION STATE\ngpu-01         1  a* idle\ngpu-0[2-3]     2  a* idle",
        "NAME  RESTARTS    NODE    NOMINATED NODE\np1    0           gpu-01  <none>\n"
        "p2    1 (5m ago)  gpu-02  <none>\np3    0           gpu-03  <none>",
    ],
)
def test_a_list_reads_as_people_and_tools_write_it(text):
    assert sorted(nodes_file.parse(text)) == list(THREE)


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
        ("Rechner\ngpu-01\ngpu-02", "line 1: 'Rechner' is unlike the other names"),
        ("rack 12\ngpu-01\ngpu-02", "line 1: 'rack' is unlike"),
        ("gpu-01\ngpu-02 has a broken fan", "line 2: 'has'"),
        ("gpu-01,r12\ngpu-02,r12", "line 1: 'r12' seems to be in a table's other column"),
        ("gpu-01,r12", "line 1: 'r12' seems to be in a table's other column"),
        ("rack-12;gpu-01", "line 1: 'rack-12' seems"),
        ("gpu-01\ngpu-02,H100\ngpu-03", "line 2: 'H100' seems"),
        ("rechner\ngpu-01\ngpu-02", "line 1: 'rechner' may be a heading"),
        ("# new\nworkers\ngpu-[01-04]", "line 2: 'workers' may be a heading"),
        ("asset,rack\ngpu-01,r12\ngpu-02,r13", "other column"),
        ("node,rack\nText,Text\ngpu-01,r1", "line 2: 'Text' is unlike"),
        ("rack,node\nr1,gpu-01\nAll,1", "line 3: '1' is unlike"),
        ("cpu-01\nname\ngpu-01", "line 1: 'cpu-01' stands above the heading"),
        ("gpu-00\nnode,rack\ngpu-01,r1", "line 1: 'gpu-00' stands above the heading"),
        ("hostname,gpu-01,gpu-02\nrack,r1,r1", "'gpu-01' stands among the headings"),
        ("node,host\ngpu-01,gpu-02", "both 'node' and 'host'"),
        ("hosts,new\ngpu-01,gpu-02", "line 2: 'gpu-02' looks like a name, and is in another"),
        ("node,rack\ngpu-01\tspare,r1\ngpu-02,r1", "line 2: 'spare' is unlike"),
        ("asset\ngpu-01", "line 1: 'asset' is unlike"),
        ("partition,nodes\na,4", "counts nodes"),
        ("note,node\nnew, spare,gpu-01", "line 2 has more cells"),
        ("NOTE NODE\nnew spare gpu-01", "line 2 does not fit the headings"),
        ("node\ngpu-01\n#REF!", "line 3: '#REF!' is no node's name"),
        ("hosts:\n  node1:\n  node2:", "line 2: 'node1:' is no node's name"),
        ("a[1-999]b[1-999]", "more than 100000"),
    ],
)
def test_nothing_is_passed_over_in_silence(tmp_path, text, said):
    (tmp_path / "nodes.txt").write_text(text)
    with pytest.raises(UsageError, match=f"--nodes-file .*{re.escape(said)}"):
        nodes_file.read(tmp_path / "nodes.txt")


@pytest.mark.parametrize(
    "text",
    [
        "master\ngpu-01\ngpu-02",
        "login gpu-01 gpu-02",
        "kind-control-plane kind-worker\nkind-worker2",
        "alpha, beta\ngamma, delta",
        "gpu-01, cpu-01\ncpu-02, gpu-02",
        "total-01\nsum1",
        "101\n102",
        "a1, b1",
        "c1, c2, gpu-01",
        "gpu-01\nr12",
        "gpu-01\natlas",
    ],
)
def test_names_need_not_be_of_one_series(text):
    assert list(nodes_file.parse(text)) == text.replace(",", "").split()


@given(
    NAMES,
    st.permutations(["#", "Rack", "Note", "Hostname", "GPUs"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["cp1252", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "M\u00fcnchen", 'a "spare", see #7', "two\r\nlines; gpu-99", "node"]),
    st.booleans(),
)
def test_a_spreadsheet_gives_its_names_and_no_others(
    tmp_path_factory, listed, heads, delimiter, encoding, note, titled
):
    path = tmp_path_factory.getbasetemp() / "nodes.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        sheet = csv.DictWriter(file, heads, delimiter=delimiter)
        sheet.writerows([{heads[0]: "Delivery of 12 March"}, {}] * titled)
        sheet.writeheader()
        for number, name in enumerate(listed, 1):
            sheet.writerow({"#": number, "Rack": "r12", "Note": note, "Hostname": name, "GPUs": 8})
        sheet.writerow({heads[0]: "Total"})
    assert nodes_file.read(path) == tuple(listed)


def test_a_heading_settles_that_a_plain_word_is_a_name():
    assert nodes_file.parse("name\natlas\ngpu-01") == ("atlas", "gpu-01")


def test_a_name_that_is_not_unicode_is_refused_with_the_cause(tmp_path):
    (tmp_path / "nodes.txt").write_text("k\u00f6ln-01", encoding="cp1252")
    with pytest.raises(UsageError, match=r"line 1: .*in UTF-8"):
        nodes_file.read(tmp_path / "nodes.txt")


def test_each_launcher_has_its_own_rule_for_names():
    typed = "GPU_A[1-2],Login1.x"
    names = ["GPU_A1", "GPU_A2", "Login1.x"]
    assert list(nodes_file.parse(typed, LauncherOptions.node_name)) == names
    assert node_names.parser(node_names.as_typed)(typed) == names
    assert node_names.parser(node_names.as_object)("node/GPU-[1-2]") == ["gpu-1", "gpu-2"]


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


def test_two_columns_of_unlike_addresses_are_not_taken_for_the_same_hosts():
    with pytest.raises(ValueError, match="could hold the names"):
        nodes_file.parse("node,host\n10.0.0.1,10.0.1.1\n10.0.0.2,10.0.1.2")
    assert nodes_file.parse("node,host\ngpu-1,gpu-1.lab.example") == ("gpu-1",)
