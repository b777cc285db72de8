"""Nodes' names as they are typed. Each launcher has its own rule for what a name is."""

from collections.abc import Callable, Iterable

from meshproof.config.runner_parsers import object_name
from meshproof.core import host_lists
from meshproof.core.parsers import matching

MOST_NAMES = 100_000

Rule = Callable[[str], str]  # gives a name as its cluster spells it, or raises ValueError

as_typed = matching(r"\w[!-Z^-~]*", "a node's name, such as gpu-01 or gpu-[01-04]")


def as_object(name: str) -> str:
    """As Kubernetes has it. `kubectl get nodes -o name` prints the prefix."""
    return object_name(name.lower().removeprefix("node/"))


def parser(rule: Rule) -> Callable[[str], list[str]]:
    """For an option such as `--node`, where `a,b` and `gpu-[01-02]` are two names each."""
    return lambda text: distinct(map(rule, host_lists.names(text))) or [rule("")]


def distinct(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for number, name in enumerate(names):
        if number == MOST_NAMES:
            raise ValueError(f"it names more than {MOST_NAMES} nodes")
        found[name] = None
    return list(found)
