"""`--slurm-option`: what the user passes on to sbatch or srun."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from meshproof.launchers.slurm.allocation import expanded

_OPTION = re.compile(r"(--[a-z][a-z0-9-]*|-[A-Za-z])(?:\s*=\s*|\s*)([^\x00-\x1f\x7f]*)")
_SECOND = re.compile(r"\s--?[A-Za-z]")
_LONG = {
    **{"-A": "account", "-a": "array", "-D": "chdir", "-e": "error", "-G": "gpus", "-i": "input"},
    **{"-J": "job-name", "-l": "label", "-M": "clusters", "-N": "nodes", "-n": "ntasks"},
    **{"-o": "output", "-p": "partition", "-s": "oversubscribe", "-t": "time", "-W": "wait"},
    **{"-w": "nodelist", "-F": "nodefile", "-x": "exclude", "-C": "constraint", "-q": "qos"},
}
_OWN_FLAGS = {
    **{name: name for name in ("account", "partition", "reservation", "nodes")},
    **{"nodelist": "node", "nodefile": "node", "container-image": "image", "export": "env"},
    **dict.fromkeys(("ntasks", "ntasks-per-node", "ntasks-per-gpu"), "ranks-per-node"),
}
_RESERVED = (
    *("array", "chdir", "clusters", "error", "input", "job-name", "label", "output"),
    *("requeue", "test-only", "unbuffered", "wait", "wrap"),
)


def parse(text: str) -> str:
    """`--qos high`, `qos=high` and `-q high` all become `--qos=high`."""
    text = text.strip()
    if not (found := _OPTION.fullmatch(text if text.startswith("-") else f"--{text}")):
        raise ValueError("expected one of sbatch's options, as in --slurm-option=--qos=high")
    flag, value = found.groups()
    if _SECOND.search(f" {value}"):
        raise ValueError("give each of Slurm's options a --slurm-option of its own")
    name = _LONG.get(flag) or flag.removeprefix("--")
    # Slurm also takes the beginning of an option's name.
    meant = next((each for each in sorted((*_OWN_FLAGS, *_RESERVED)) if each.startswith(name)), "")
    if meant in _OWN_FLAGS:
        raise ValueError(f"use meshproof's own --{_OWN_FLAGS[meant]}")
    if meant:
        raise ValueError(f"meshproof could not follow a job with --{meant}. Leave it out")
    if name.startswith("-"):
        return name + value
    return f"--{name}={value}" if value else f"--{name}"


def by_name(options: Iterable[str]) -> dict[str, str]:
    return {
        name.removeprefix("--"): value for name, _, value in (o.partition("=") for o in options)
    }


def choose_gpus(passed: Mapping[str, str]) -> bool:
    return "gpu" in passed.get("gres", "") or any(name.startswith("gpus") for name in passed)


def excluded(passed: Mapping[str, str]) -> tuple[str, ...]:
    """As in Slurm, a value with a slash is a file. sbatch will say if it cannot be read."""
    value = passed.get("exclude", "")
    with contextlib.suppress(OSError):
        return expanded(Path(value).read_text(errors="replace") if "/" in value else value)
    return ()
