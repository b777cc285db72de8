"""What the code around this file offers its users, seen from outside.

Tests hold it against `1/interface`, which `python -m tests.stored.observe` wrote in an export of
the release. Of the product it knows only `meshproof.cli.app` and the scripts of `pyproject.toml`.
"""

import argparse
import base64
import contextlib
import importlib
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import docker
import typer.main
import yaml
from typer.testing import CliRunner

from meshproof.cli import app
from tests.support import MESHPROOF, ROOT

STORED = ROOT / "tests" / "stored"
RELEASE = STORED / "1"
INTERFACE = RELEASE / "interface"

_NODE_SCRIPT = re.search(r'meshproof-node = "(.+):(.+)"', (ROOT / "pyproject.toml").read_text())
_NODE_MODULE, _NODE_MAIN = _NODE_SCRIPT.groups()

_FILES = {
    "mine/test_mine.py": "def test_mine(world):\n    assert world.size\n",
    "pod.yaml": "spec:\n  securityContext:\n    supplementalGroups: [44, 110]\n",
    "waivers.yaml": "waivers:\n- {case: 'fabric::*', reason: a known fault, expires: 2999-01-01}\n",
    "nodes.txt": "a\nb\n",
}


def released(name):
    return json.loads((INTERFACE / f"{name}.json").read_text())


def missing(now, before, where=""):
    """What `before` has and `now` lacks or has changed. Only a mapping may gain entries."""
    if isinstance(before, dict) and isinstance(now, dict):
        for key, value in before.items():
            if key in now:
                yield from missing(now[key], value, f"{where}/{key}")
            else:
                yield f"{where}/{key} is gone"
    elif isinstance(before, list) and isinstance(now, list) and len(now) == len(before):
        for index, pair in enumerate(zip(now, before, strict=True)):
            yield from missing(*pair, f"{where}/{index}")
    elif now != before:
        yield f"{where} was {before!r}, and is {now!r}"


@contextlib.contextmanager
def users_folder():
    """A working folder with the files that the command lines name, and with no cluster."""
    home = Path.cwd()
    clean = {name: value for name, value in os.environ.items() if "MESHPROOF_" not in name}
    clean["KUBECONFIG"] = os.devnull
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, clean, clear=True):
        os.chdir(folder)
        try:
            for name, text in _FILES.items():
                Path(name).parent.mkdir(exist_ok=True)
                Path(name).write_text(text)
            Path("old.json").write_bytes((RELEASE / "fleet-failed/results.json").read_bytes())
            yield Path.cwd()
        finally:
            os.chdir(home)


_COMMAND = typer.main.get_command(app)


def invoke(*arguments, env=None):
    """In this process, and without building the commands anew for each call."""
    with mock.patch("typer.testing._get_command", return_value=_COMMAND):
        return CliRunner().invoke(app, list(map(str, arguments)), env=env)


def commands():
    def describe(parameter):
        stated = re.search(r"Default: (\S+)\.", getattr(parameter, "help", None) or "")
        default = stated[1] if stated else parameter.default
        several = parameter.multiple or parameter.nargs == -1
        takes = "nothing" if getattr(parameter, "is_flag", False) else "a value"
        return {
            "takes": "values" if several else takes,
            **({"default": str(default)} if default else {}),
            **({"variable": parameter.envvar} if parameter.envvar else {}),
            "required": parameter.required,
        }

    def parameters(command):
        options = [each for each in command.params if each.opts[0].startswith("-")]
        places = [each for each in command.params if each not in options]
        return {
            **{f"argument {n}": describe(each) for n, each in enumerate(places, 1)},
            **{flag: describe(each) for each in options for flag in each.opts},
        }

    every = {"meshproof": _COMMAND, **_COMMAND.commands}
    return {name: parameters(command) for name, command in every.items()}


class _Seen(BaseException):
    """Ends a command as soon as it has shown what was asked."""


def node_options(*arguments, env=None):
    """By flag, the values that `meshproof-node` reads, and the arguments that it does not know."""
    real = argparse.ArgumentParser.parse_known_args

    def parse(parser, *given, **options):
        values, unknown = real(parser, *given, **options)
        flags = {flag: each.dest for each in parser._actions for flag in each.option_strings}
        raise _Seen({flag: getattr(values, name, None) for flag, name in flags.items()}, unknown)

    main = getattr(importlib.import_module(_NODE_MODULE), _NODE_MAIN)
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", parse),
        mock.patch.object(sys, "argv", ["meshproof-node", *arguments]),
        mock.patch.dict(os.environ, env or {}, clear=True),
        mock.patch("socket.gethostname", return_value="HOST"),
    ):
        try:
            main()
        except _Seen as seen:
            values, unknown = seen.args
    # How "not given" is spelt inside the node is no promise.
    plain = json.loads(json.dumps(values, default=str))
    return {flag: None if v in ("", []) else v for flag, v in plain.items()}, unknown


def manifests(line, env=None, config=""):
    """What `render` prints, with what it packs into text unpacked."""
    with users_folder() as folder:
        Path("given.yaml").write_text(config)
        ran = invoke(*shlex.split(line), *["--config=given.yaml"] * bool(config), env=env)
    assert ran.exit_code == 0, ran.exception
    found = list(yaml.safe_load_all(ran.stdout.replace(f"{folder}/", "")))
    for manifest in found:
        annotations = manifest["metadata"].get("annotations", {})
        if "meshproof/settings" in annotations:
            annotations["meshproof/settings"] = json.loads(annotations["meshproof/settings"])
        for name, packed in manifest.get("binaryData", {}).items():
            with tarfile.open(fileobj=io.BytesIO(base64.b64decode(packed))) as archive:
                files = {m.name: archive.extractfile(m).read().decode() for m in archive if m.size}
            manifest["binaryData"][name] = files
    return found


def node_arguments(line):
    """What the runner gives node 0. No process or container is started."""
    if line.startswith("render"):
        spec = manifests(line)[0]["spec"]
        pods = spec["pytorchReplicaSpecs"]["Worker"] if "pytorchReplicaSpecs" in spec else spec
        return pods["template"]["spec"]["containers"][0]["args"]
    seen = []

    def start_process(process, command, **_):
        seen.extend(each for each in command if each.startswith("--"))
        raise _Seen

    def create_container(**request):
        if "command" not in request:  # a trial of the engine's devices or of the shared folder
            return mock.Mock(**{"wait.return_value": {"StatusCode": 0}, "logs.return_value": b""})
        seen.extend(request["command"])
        raise docker.errors.DockerException("this engine starts nothing")

    engine = mock.MagicMock()
    engine.info.return_value = {"Name": "HOST"}
    engine.containers.create = create_container
    with (
        users_folder() as folder,
        mock.patch("docker.from_env", return_value=engine),
        mock.patch.object(subprocess.Popen, "__init__", start_process),
        contextlib.suppress(_Seen),
    ):
        ran = invoke(*shlex.split(line))
        assert seen, ran.exception or ran.output
    return [
        re.sub(r"^(--port|--listen-fd)=\d+", r"\1=1024", each.replace(f"{folder}/", ""))
        for each in seen
    ]


def make(line):
    """The arguments that a target gives `meshproof`."""
    command = ["make", "--dry-run", "--no-print-directory", "VENV=fresh", *shlex.split(line)]
    plan = subprocess.check_output(command, cwd=ROOT, text=True, env={"PATH": os.environ["PATH"]})
    return shlex.split(plan.replace("\\\n", " ").splitlines()[-1])


def case_ids(line):
    with users_folder():
        return json.loads(subprocess.check_output([*MESHPROOF, *shlex.split(line), "--json"]))


def node_reading(line):
    """The values that differ from the defaults, for flags and NAME=VALUE variables."""
    words = shlex.split(line)
    env = dict(word.split("=", 1) for word in words if not word.startswith("-"))
    values, unknown = node_options(*(word for word in words if word.startswith("-")), env=env)
    assert not unknown
    defaults, _ = node_options()
    return {flag: value for flag, value in values.items() if value != defaults[flag]}


def _record():
    """Each file but the first two keeps its keys, which are the questions, and gets new answers."""
    snapshots = {"commands": commands(), "node-defaults": node_options()[0]}
    for name, ask in {
        "node-readings": node_reading,
        "node-arguments": node_arguments,
        "manifests": manifests,
        "make": make,
        "case-ids": case_ids,
    }.items():
        snapshots[name] = {line: ask(line) for line in released(name)}
    for name, snapshot in snapshots.items():
        text = json.dumps(snapshot, indent=1)
        if name == "commands":  # a line for each flag
            text = re.sub(r"\n {3}|\n {2}(?=})", " ", text)
        (INTERFACE / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    _record()
