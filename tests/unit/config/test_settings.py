"""Options, from flags and from a file, and the command lines that are made from them."""

import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshproof.config import text_file
from meshproof.core.errors import UsageError
from meshproof.core.options import NODE_OPTIONS, declared, flag_of
from meshproof.launchers.command import node_arguments, run_again
from meshproof.launchers.kubernetes import placement
from meshproof.launchers.registry import LAUNCHERS
from meshproof.node.supervisor.options import parse
from tests.settings import TABLE, load, read_config
from tests.support import ROOT, meshproof

CLEAN = """\
on: k8s
image: registry.example.com/m:1
ranks-per-node: 8
profile: burn-in
fail-fast: true
duration: 2h
node: [a, b]
env:
  NCCL_IB_DISABLE: 0
  GREETING: grüß dich
"""


@pytest.fixture
def read(tmp_path):
    def read_text(content):
        path = tmp_path / "meshproof.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(path)

    return read_text


def test_a_file_means_what_the_flags_mean(read):
    settings = load(read(CLEAN))
    assert (settings.world.on, settings.world.nodes, settings.world.ranks_per_node) == ("k8s", 2, 8)
    assert (settings.cases.duration, settings.limits.fail_fast) == (7200, True)
    assert settings.world.environment == {"NCCL_IB_DISABLE": "0", "GREETING": "grüß dich"}


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("\n", "\r\n"),
        f"---\n# a comment\n\n{CLEAN}\n---\n",
        CLEAN.replace("ranks-per-node: 8", 'Ranks_Per_Node: "8"'),
        CLEAN.replace("burn-in", "BURN-IN").replace("true", "Yes").replace("on: k8s", '"on": K8s'),
        CLEAN.replace("[a, b]", "a,b") + "selector:\n",
        CLEAN.replace("NCCL_IB_DISABLE: ", "- NCCL_IB_DISABLE=").replace(
            "GREETING: ", "- GREETING="
        ),
    ],
    ids=range(10),
)
def test_it_reads_the_same_however_it_was_saved(read, saved):
    assert load(read(saved)) == load(read(CLEAN))


def test_values_stay_as_they_were_typed(read):
    typed = {"A": "010", "B": "1.10", "C": "no", "D": "12:30", "E": "2026-12-25"}
    text = "env:\n" + "".join(f"  {name}: {value}\n" for name, value in typed.items())
    assert load(read(text)).world.environment == typed


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 28))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("rank-per-node: 2", "'rank-per-node' is no option. Did you mean 'ranks-per-node'?"),
        ("selftest: true", "'selftest' is no option"),
        ("config: other.yaml", "'config' is no option"),
        ("nodes: 1\nnodes: 2", "line 2: 'nodes' is given twice"),
        ("fail-fast: 1\nfail_fast: 0", "'fail_fast' is given twice"),
        ("nodes: [1, 2]", "takes one plain value"),
        ("env: {A: {b: c}}", "Put quotes"),
        ("env: {X: }", "gives X no value"),
        ("env: {X: null}", "gives X no value"),
        ("env: {TOKEN=hunter2}", "gives TOKEN no value"),
        ("node: []", "names no node"),
        ("checks: ''", "is empty"),
        ("waiver: []", "Did you mean 'waivers'?"),
        ("# nothing", "it is empty"),
        ("on: k8s\nnodes:\xa02", "line 2 has a no-break space"),
        ("- nodes", "name: value"),
        ("nodes: 1\n---\nnodes: 2", "several YAML documents"),
        ("env:\n\tA: b", "spaces, not tabs"),
        ("selector: !spot", "needs quotes"),
        ("image: !!python/name:os.system ''", "needs quotes"),
        ('env:\n  TOKEN: "hunter2', "not valid YAML: line 2"),
        ("name: é".encode("latin-1"), "Save it as UTF-8"),
        ("name: a\x07", "characters that YAML does not allow"),
        ("#" * (text_file.MOST_BYTES + 1), "larger than 1 MiB"),
        ("env: " + "[" * 5000, "nested more than 32 deep"),
        ("env: &self [*self]", "nested more than 32 deep"),
        (BOMB, "aliases"),
    ],
    ids=range(27),
)
def test_a_bad_file_is_refused_with_its_cause(read, content, words):
    with pytest.raises(UsageError) as refusal:
        read(content)
    assert words in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@given(st.lists(st.sampled_from([*":-[]{},&*!?|>'\"#<\n ", "<<", "a", "env", "on", "!!int", "~"])))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text("".join(pieces))
    try:
        text_file.read(path, "--pod-patch", typed=True)
        assert set(read_config(path)) <= set(TABLE.keys)
    except UsageError:
        pass


def test_flags_beat_the_file_and_add_to_its_variables(tmp_path):
    (tmp_path / "c.yaml").write_text(CLEAN + "nodes: 2")
    flags = ("--config=c.yaml", "--node=c", "--ranks-per-node=4", "--env=NCCL_IB_DISABLE=1")
    shown = meshproof("render", *flags, folder=tmp_path).output
    assert "- --ranks-per-node=4\n" in shown
    assert "completions: 1\n" in shown
    assert "name: NCCL_IB_DISABLE\n          value: '1'" in shown
    assert "name: GREETING" in shown


def test_a_path_in_a_file_is_relative_to_that_file():
    assert load(read_config(ROOT / "examples/rocm/meshproof.yaml")).launcher.pod_patch.is_file()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nodes": "0"}, "--nodes 0"),
        ({"duration": "1.2.3s"}, "--duration 1.2.3s"),
        ({"on": "pbs"}, "--on pbs: expected one of local, docker, k8s, slurm"),
        ({"image": "i"}, "--image has no use with --on local. Add --on docker or --on k8s or"),
        ({"on": "docker", "image": "old", "base": "new"}, "--base has no use with --image"),
        ({"checks": [""]}, "--checks: it is empty"),
        ({"baseline": " "}, "--baseline: it is empty"),
        ({"queue": "team"}, "--queue has no use with --on local"),
        ({"on": "docker", "keep": True}, "--keep has no use with --on docker"),
        ({"on": "k8s", "node": ["a"], "nodes": "2"}, "--node gave fewer"),
        ({"on": "k8s", "node": [""]}, "--node"),
        ({"on": "k8s", "selector": ""}, "--selector"),
        ({"on": "k8s", "selector": "a=b c"}, "expected labels"),
        ({"on": "k8s", "tolerate": ["a:Never"]}, "NoSchedule"),
        ({"on": "k8s", "resource": ["memory=64GB"]}, "memory=64Gi"),
        ({"on": "k8s", "shared_dir": "/mnt"}, "PersistentVolumeClaim"),
        ({"on": "k8s", "name": "n" * 41}, "up to 40"),
        ({"env": ["hunter2"]}, "--env: expected NAME=VALUE"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    with pytest.raises(UsageError) as refusal:
        load(options)
    assert words in str(refusal.value)


@pytest.mark.parametrize("on", LAUNCHERS)
def test_no_launcher_passes_over_anothers_option_in_silence(on):
    others = declared(*(each.options for each in LAUNCHERS.values()))
    valid = {"kind": "job", "accelerator": "a/b", "resource": "a=1", "annotation": "a=1"}
    valid |= {"slurm_option": "qos=a"}
    for name in others.keys() - declared(LAUNCHERS[on].options).keys():
        value = valid.get(name, "1")
        with pytest.raises(UsageError, match=f"{flag_of(name)} has no use with --on {on}"):
            load({"on": on, name: [value] if others[name].repeats else value})


def test_a_section_knows_what_was_given_even_at_its_default():
    assert load({}).fleet == load({"group_size": "2"}).fleet
    assert (load({}).fleet.given, load({"group_size": "2"}).fleet.given) == (set(), {"group_size"})


def test_the_node_and_the_runner_read_units_alike():
    typed = {"duration": "8h", "case_timeout": "10m", "max_bytes": "64MiB"}
    on_node = parse([f"{flag_of(name)}={text}" for name, text in typed.items()], {})
    assert (on_node.duration, on_node.case_timeout, on_node.max_bytes) == (28800, 600, 64 << 20)
    assert on_node == parse(node_arguments(load(typed), "meshproof"), {})


def test_the_node_and_the_runner_have_the_same_defaults():
    on_node = parse([], {})
    assert node_arguments(load({}), "r") == ["--run=r", "--nodes=1"]
    assert all(getattr(on_node, name) == each.default for name, each in NODE_OPTIONS.items())


def test_the_node_says_what_it_expected(capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(["--duration=soon"], {})
    assert "--duration: 'soon': expected a time, as in" in capsys.readouterr().err


def test_node_names_are_taken_as_people_and_kubectl_write_them():
    settings = load({"on": "k8s", "node": ["node/gpu-1\nnode/gpu-2", "GPU-3, gpu-1"]})
    assert (settings.launcher.node, settings.world.nodes) == (("gpu-1", "gpu-2", "gpu-3"), 3)


def test_selectors_and_taints_read_as_in_kubectl():
    assert placement.requirements("a=b, c!=d,e in (f, g),x.io/h,!i,j==,k>4,l notin (m)") == [
        *(("a", "In", ("b",)), ("c", "NotIn", ("d",)), ("e", "In", ("f", "g"))),
        *(("x.io/h", "Exists", ()), ("i", "DoesNotExist", ()), ("j", "In", ("",))),
        *(("k", "Gt", ("4",)), ("l", "NotIn", ("m",))),
    ]
    assert placement.toleration("maintenance") == {"key": "maintenance", "operator": "Exists"}
    whole = {"key": "a.io/b", "operator": "Equal", "value": "c", "effect": "NoSchedule"}
    assert placement.toleration("a.io/b=c:noschedule") == whole


words = st.from_regex(r"[a-z0-9]([a-z0-9._-]{0,5}[a-z0-9])?", fullmatch=True)


@given(st.lists(st.tuples(words, st.lists(words, min_size=1, max_size=3)), min_size=1, max_size=4))
def test_no_part_of_a_selector_is_lost(parts):
    text = " , ".join(f"{key} in ({','.join(values)})" for key, values in parts)
    assert placement.requirements(text) == [(key, "In", tuple(values)) for key, values in parts]


@given(st.text(min_size=1), st.integers(0, 2**62 - 1), st.floats(0.001, 1e7))
def test_a_node_reads_what_the_runner_meant(keyword, seed, seconds):
    settings = load({"keyword": keyword, "seed": seed, "case_timeout": seconds, "fail_fast": True})
    options = parse(node_arguments(settings, "r"), {})
    assert (options.keyword, options.seed, options.case_timeout) == (keyword, seed, seconds)
    assert (options.fail_fast, options.unknown) == (True, [])


def test_the_command_to_run_again_keeps_the_placement_and_hides_secrets():
    given = {"on": "k8s", "node": ["a", "b"], "nodes": 1, "keep": True, "out": Path("elsewhere")}
    settings = load(given | {"env": ["NCCL_TOKEN=hunter2", "HARMLESS=hunter2", "NCCL_ALGO=Ring"]})
    assert " ".join(run_again(settings)) == (
        "meshproof run --on=k8s --node=a --node=b --nodes=1 "
        "--env=NCCL_TOKEN=... --env=HARMLESS=... --env=NCCL_ALGO=Ring"
    )
