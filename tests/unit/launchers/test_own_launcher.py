"""A launcher is one object and one registration. This one exists only here, and replays records."""

import json
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from meshproof.cli.application import make_app
from meshproof.config.settings import InvalidOptions, LauncherOptions
from meshproof.core import parsers
from meshproof.core.options import Trait, option
from meshproof.core.records import FleetNode, NodesDiscovered, encode
from meshproof.launchers.command import node_arguments
from meshproof.launchers.events import Line, exited
from meshproof.launchers.interface import Capacity, Launcher, Leftover, NodePool
from meshproof.launchers.registry import LAUNCHERS
from tests.streams import whole_run


@dataclass(frozen=True, kw_only=True)
class ReplayOptions(LauncherOptions):
    rack: str = option(parsers.lowered, "NAME", "Of the nodes.", "main", traits=Trait.FINDS_RUN)
    # Kubernetes has this one too, and would refuse capitals and underscores.
    node: tuple[str, ...] = option(str, "NAME", "Run on this node.", ())

    def check(self, world, cases):
        if self.rack == "closed":
            raise InvalidOptions("that rack is closed.", "rack")


def nodes_of(options, count):
    return options.node or [f"{options.rack}-{n}" for n in range(count)]


class ReplayLaunch:
    def __init__(self, run, names):
        self.run, self.names, self.events = run, names, []

    def start(self):
        for node, name in enumerate(self.names):
            records = whole_run({"a::test_b": []}, len(self.names), name=name)[node]
            lines = (encode(self.run, node, n, record) for n, record in enumerate(records))
            self.events += [*(Line(node, line.encode()) for line in lines), exited(node, 0)]

    def poll(self, seconds):
        events, self.events = self.events, []
        return events

    def stop(self):
        self.events = []


class ReplayPool(NodePool):
    def __init__(self, settings):
        self.settings = settings

    def discover(self, named, earlier):
        names = nodes_of(self.settings.launcher, 4)
        return NodesDiscovered(tuple(map(FleetNode, names))), Capacity()

    def launch(self, settings, run, nodes):
        return ReplayLaunch(run, nodes)


class Replay(Launcher):
    name, options = "replay", ReplayOptions

    def launch(self, settings, run):
        return ReplayLaunch(run, nodes_of(settings.launcher, settings.world.nodes))

    def render(self, settings, run):
        return " ".join(["replay", settings.launcher.rack, *node_arguments(settings, run)])

    def leftovers(self, options, run):
        return [Leftover(f"old-in-{options.rack}", False, lambda: None)]

    def node_pool(self, settings, run):
        return ReplayPool(settings)


@pytest.fixture
def meshproof(monkeypatch, tmp_path):
    monkeypatch.setitem(LAUNCHERS, Replay.name, Replay())
    monkeypatch.chdir(tmp_path)
    return lambda line, **env: CliRunner().invoke(make_app(), line, env=env)


def verdicts(ran):
    assert ran.exit_code == 0, ran.exception or ran.output
    return {node["name"]: node["verdict"] for node in json.loads(ran.stdout)["nodes"]}


def test_it_serves_run(meshproof):
    ran = meshproof("run --on replay --rack GPU --nodes 2 --json")
    assert verdicts(ran) == {"gpu-0": "qualified", "gpu-1": "qualified"}
    again = ["meshproof", "run", "--on=replay", "--nodes=2", "--rack=gpu"]
    assert json.loads(ran.stdout)["command"] == again


def test_it_serves_render_with_its_option_from_any_source(meshproof, tmp_path):
    (tmp_path / "c.yaml").write_text("on: replay\nrack: filed")
    line = "render --config c.yaml --name r --duration 8h"
    assert meshproof(line).stdout == "replay filed --run=r --nodes=1 --duration=28800"
    assert meshproof(line, MESHPROOF_RACK="exported").stdout.startswith("replay exported ")


def test_it_serves_qualify(meshproof):
    ran = meshproof("qualify --on replay --rack new --json")
    assert verdicts(ran) == {f"new-{n}": "qualified" for n in range(4)}


def test_it_serves_cleanup(meshproof):
    assert meshproof("cleanup --on replay --rack gpu").stdout == "removed old-in-gpu\n"


def test_it_reads_a_shared_flag_in_its_own_way(meshproof):
    ran = meshproof("run --on replay --node GPU_1 --node GPU_2 --json")
    assert list(verdicts(ran)) == ["GPU_1", "GPU_2"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("run --rack gpu", "--rack has no use with --on local. Add --on replay,"),
        ("run --on replay --queue team", "--queue has no use with --on replay. Add --on k8s,"),
        ("run --on replay --rack closed", "that rack is closed"),
        ("preflight --on replay", "there is no preflight. Use --on k8s"),
        ("render --on local", " or --on replay."),
    ],
)
def test_what_does_not_fit_is_refused_with_the_launchers_that_it_fits(meshproof, line, said):
    assert said in str(meshproof(line).exception)
