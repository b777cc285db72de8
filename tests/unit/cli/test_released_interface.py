"""All that the release offered is still there, and means the same. There may be more."""

import shlex
from pathlib import Path

import pytest
import yaml

from tests.stored import observe
from tests.stored.observe import invoke, missing, released, users_folder

COMMANDS = released("commands")
OPTIONS = {
    flag: about
    for flag, about in (COMMANDS["run"] | COMMANDS["qualify"]).items()
    if flag.startswith("--") and flag not in ("--config", "--json")
}
SHORT = {"-k": "--keyword", "-m": "--marks", "-n": "--namespace"}

PLAN = "qualify --on=local --device=cpu --nodes=6 --plan"
# The options that leave no trace in a manifest, each with a command whose outcome it changes.
UNRENDERED = {
    "--on=local": "render --image=x --name=x",
    "--context=lab": PLAN,
    "--base=torch": "render --image=x --name=x",
    "--detach": "render --on=local",
    "--baseline=nodes.txt": PLAN,
    "--out=nodes.txt": "run --on=k8s",
    "--nodes-file=nodes.txt": PLAN.replace("--nodes=6", "--nodes=2"),
    "--group-size=3": PLAN,
    "--topology-key=rack": PLAN,
    "--max-world-nodes=3": PLAN,
    "--max-parallel=0": PLAN,
    "--include-cordoned": PLAN,
    "--previous=old.json": PLAN,
    "--label": PLAN,
    "--plan": "qualify --on=local --device=cpu --label --json",
}


def each_of(snapshot):
    answers = released(snapshot).items()
    cases = [pytest.param(*pair, id=f"{n}-{pair[0][:24]}") for n, pair in enumerate(answers)]
    return pytest.mark.parametrize(("line", "before"), cases)


def options_of(words):
    """By long flag, the values that a command line gives."""
    found, words = {}, iter(words)
    for word in words:
        flag, _, value = (f"{SHORT[word]}={next(words)}" if word in SHORT else word).partition("=")
        found.setdefault(flag, []).append(value or "true")
    return found


def as_config(options):
    keys = {
        flag[2:]: values if OPTIONS[flag]["takes"] == "values" else values[0]
        for flag, values in options.items()
    }
    return yaml.safe_dump(keys)


def as_variables(options):
    return {
        "MESHPROOF_" + flag[2:].upper().replace("-", "_"): "\n".join(values)
        for flag, values in options.items()
    }


def test_every_command_has_its_flags_and_their_defaults():
    assert list(missing(observe.commands(), COMMANDS)) == []


def test_the_stated_defaults_are_the_real_ones():
    """A manifest spells out only the settings that differ from their defaults."""
    stated = [f"{f}={it['default']}" for f, it in COMMANDS["render"].items() if "default" in it]
    plain = "render --name=x --image=x --device=auto --ranks-per-node=8"
    assert "--case-timeout=300" in stated
    assert observe.manifests(shlex.join([*plain.split(), *stated])) == observe.manifests(plain)


@each_of("manifests")
def test_render_gives_the_same_manifests(line, before):
    assert list(missing(observe.manifests(line), before)) == []


@each_of("manifests")
def test_config_keys_give_the_same_manifests(line, before):
    options = options_of(shlex.split(line)[1:])
    with users_folder():
        waivers = "".join(Path(name).read_text() for name in options.pop("--config", ()))
    now = observe.manifests("render", config=as_config(options) + waivers)
    assert list(missing(now, before)) == []


@each_of("manifests")
def test_variables_give_the_same_manifests(line, before):
    variables = as_variables(options_of(shlex.split(line)[1:]))
    assert list(missing(observe.manifests("render", env=variables), before)) == []


@pytest.mark.parametrize("option", UNRENDERED)
def test_any_other_option_does_the_same_as_a_key_and_as_a_variable(option):
    def outcome(*more, env=None):
        ran = invoke(*UNRENDERED[option].split(), *more, env=env)
        # A refusal's later lines say where the option came from.
        return ran.exit_code, ran.stdout, str(ran.exception).partition("\n")[0]

    options = options_of([option])
    with users_folder():
        Path("one.yaml").write_text(as_config(options))
        with_flag = outcome(option)
        assert with_flag != outcome()
        assert with_flag == outcome("--config=one.yaml") == outcome(env=as_variables(options))


def test_every_option_of_the_release_is_tried_above():
    words = [word for line in released("manifests") for word in shlex.split(line)[1:]]
    assert options_of([*words, *UNRENDERED]).keys() >= OPTIONS.keys()


@each_of("make")
def test_make_passes_on_its_variables(line, before):
    assert observe.make(line) == before


def test_the_node_has_its_flags_and_their_defaults():
    assert list(missing(observe.node_options()[0], released("node-defaults"))) == []


@each_of("node-readings")
def test_the_node_reads_its_flags_and_variables_alike(line, before):
    assert list(missing(observe.node_reading(line), before)) == []


@each_of("node-arguments")
def test_the_releases_node_can_take_what_the_runner_gives_it(line, before):
    """Values count too, since that node refuses `10m` and `64MiB`. Order does not."""
    now = observe.node_arguments(line)
    assert {each.partition("=")[0] for each in now} - released("node-defaults").keys() == set()
    assert sorted(now) == sorted(before)


@each_of("node-arguments")
def test_the_node_takes_what_the_releases_runner_gives_it(line, before):
    values, unknown = observe.node_options(*before, "--node-rank=0")
    assert unknown == []
    assert values["--run"].startswith("pinned")
