"""The command line itself, and that the manual and the examples keep up with it."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import typer.main

from meshproof.cli import app
from meshproof.cli.examples import EXAMPLES
from meshproof.reports import registry
from meshproof.store import results_file
from meshproof.store.folder import Folder
from tests.settings import load, read_config
from tests.support import REPORTS, ROOT, meshproof
from tests.synthetic import faulty, healthy

COMMANDS = typer.main.get_command(app).commands
PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
JOBS = sorted(set((ROOT / "examples/ci").iterdir()) - {ROOT / "examples/ci/meshproof.yaml"})


def test_help_imports_no_client():
    code = (
        "import sys; from meshproof.cli import app; app(['run', '--help'], standalone_mode=False);"
        "assert not {'kubernetes', 'docker', 'torch'} & set(sys.modules)"
    )
    ran = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "Examples" in ran.stdout


def test_the_shell_completes_an_option(tmp_path):
    asked = {"_MESHPROOF_COMPLETE": "complete_bash", "COMP_CWORD": "2"}
    ran = meshproof(folder=tmp_path, env=asked | {"COMP_WORDS": "meshproof run --ranks"})
    assert ran.output.split() == ["--ranks-per-node"]


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color_is_respected(tmp_path, monkeypatch, variables, coloured):
    monkeypatch.delenv("NO_COLOR", raising=False)
    (tmp_path / "r.json").write_text(results_file.render(faulty(healthy())))
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    ran = meshproof("report", "r.json", folder=tmp_path, env=terminal | variables)
    assert bool(re.search(r"\x1b\[(\d+;)*3\dm", ran.output)) is coloured


def test_a_terminal_without_unicode_still_gets_the_verdict(tmp_path):
    (tmp_path / "r.json").write_text(results_file.render(replace(healthy(1), reason="café")))
    ran = meshproof("report", "r.json", folder=tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert (ran.code, ran.output.splitlines()[-1]) == (0, "PASS caf\\xe9")


def test_with_json_standard_output_is_the_results_alone(tmp_path):
    text = results_file.render(faulty(healthy()))
    command = [sys.executable, ROOT / "runner.py", "report", "-", "--json"]
    ran = subprocess.run(command, input=text, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, json.loads(ran.stdout)) == (1, json.loads(text))
    assert "FAIL" in ran.stderr


@pytest.mark.parametrize("on", ["docker", "k8s"])
def test_list_does_not_guess_how_many_accelerators_are_elsewhere(on, tmp_path):
    ran = meshproof("list", f"--on={on}", "--device=cuda", folder=tmp_path)
    assert (ran.code, "add --ranks-per-node" in ran.output) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "removed"),
    [
        ("run --nodes=0", True),
        ("selftest --on=nowhere", True),
        ("qualify --group-size=1", True),
        ("run --nodes=0 --out=other", False),
        ("run --nodes=0 --config=elsewhere.yaml", False),
        ("run --nodes=0 --baseline=results/results.json", False),
        ("qualify --nodes=0 --previous=results/results.json", False),
        ("qualify --nodes=0 --plan", False),
        ("qualify --on=docker", True),
        ("qualify --on=local --previous=", False),
        ("qualify --on=local --previous=reslts/results.json", False),
        ("run --baseline=", False),
        ("run --out=", False),
        ("render --nodes=0", False),
        ("run --basline=results/results.json", False),
    ],
)
def test_a_run_that_is_refused_leaves_no_old_pass(arguments, removed, tmp_path):
    Folder(tmp_path / "results", registry.REPORTS).write(healthy(1))
    (tmp_path / "elsewhere.yaml").write_text("out: other")
    ran = meshproof(*arguments.split(), folder=tmp_path)
    assert ran.code == 2
    assert {file.name for file in ran.out.iterdir()} == set(() if removed else REPORTS)
    assert not (tmp_path / "other").exists()


def test_the_reference_names_every_command_and_option():
    page = (ROOT / "docs/reference/options.md").read_text()
    names = {
        *COMMANDS,
        *(o for c in COMMANDS.values() for p in c.params for o in p.opts if "-" in o),
    }
    assert [name for name in names if not re.search(rf"`{name}[ `]", page)] == []


def test_every_command_line_that_is_shown_has_only_options_that_exist():
    lines = [line for examples in EXAMPLES.values() for line in examples.values()]
    for file in (*PAGES, *JOBS, *(ROOT / ".github/workflows").iterdir()):
        text = file.read_text().replace("\\\n", " ")
        lines += re.findall(rf"meshproof ((?:{'|'.join(COMMANDS)}) [^`'\"#|;&\n]*)", text)
    for name, *words in map(str.split, lines):
        if name == "gate":  # it has a parser of its own, with which test_manual.py reads them
            continue
        known = {"--help", *(option for each in COMMANDS[name].params for option in each.opts)}
        assert {word.partition("=")[0] for word in words if word[:2] == "--"} <= known, words


@pytest.mark.parametrize("example", [ROOT / "examples/own-checks/test_mine.py"])
def test_the_manual_shows_an_example_as_it_is_shipped(example):
    assert any(example.read_text() in page.read_text() for page in PAGES)


def test_the_config_of_the_ci_jobs_is_valid():
    assert load(read_config(ROOT / "examples/ci/meshproof.yaml")).cases.waivers
