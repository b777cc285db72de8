"""What a run was made with, apart from what only identifies a machine."""

from collections import defaultdict

from meshproof.core.results import Results
from meshproof.core.text import some_of

# Serial numbers, addresses and counters differ between any two machines, so they are left out.
RANK_FACTS = (
    *("device_name", "torch", "backend", "backend_version", "nccl", "transport", "driver"),
    *("runtime", "python", "matmul_precision", "pcie_width"),
    *("peer_transport", "gpudirect", "provider", "nvls"),
)
_NODE_FACTS = ("kernel", "rdma_devices", "locked_memory")


def spread(results: Results) -> dict[str, dict[str, list[str]]]:
    """For each fact, the nodes that have each of its values, the commonest value first."""
    found: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for rank in results.ranks:
        for name in RANK_FACTS:
            found[name][rank.facts.get(name, "")][rank.node] = None
        found["image_digest"][rank.image_digest][rank.node] = None
    for node in results.nodes:
        for name in _NODE_FACTS:
            found[name][node.facts.get(name, "")][node.name] = None
    ordered = {
        name: {v: list(values[v]) for v in sorted(values, key=lambda v: -len(values[v])) if v}
        for name, values in found.items()
    }
    return {name: values for name, values in ordered.items() if values}


def settings(results: Results) -> dict[str, str]:
    variables = [part.removeprefix("--env=") for part in results.command if part[:6] == "--env="]
    every = {
        "launcher": results.launcher,
        "image": results.image,
        "profile": results.profile,
        "seed": "" if results.seed is None else str(results.seed),
        "variables": " ".join(sorted(variables)),
        **{f"meshproof {part}": version for part, version in results.versions.items()},
    }
    return {name: value for name, value in every.items() if value}


def summary(results: Results) -> dict[str, str]:
    facts = {name: some_of(sorted(values)) for name, values in spread(results).items()}
    return facts | settings(results)


def device_kinds(results: Results) -> str:
    return ", ".join(sorted({rank.device_kind for rank in results.ranks}))
