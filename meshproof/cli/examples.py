"""The examples at the foot of each command's help."""

_CLUSTER = "--image REF -n ml"

EXAMPLES = {
    "run": {
        "on this machine": "run --profile smoke",
        "on four nodes of a cluster": f"run --on k8s {_CLUSTER} --nodes 4",
        "as a gate for an upgrade": "run --config meshproof.yaml --baseline old/results.json",
        "your own checks alone": "run --checks test_mine.py -m test_mine",
    },
    "qualify": {
        "a new rack": f"qualify {_CLUSTER} --selector rack=r12",
        "after a repair, with the same options": (
            f"qualify {_CLUSTER} --config meshproof.yaml --previous old/results.json "
            "--include-cordoned"
        ),
    },
    "gate": {"on each node of a job": "gate -- torchrun train.py"},
    "selftest": {
        "every fault": "selftest",
        "your own check": "selftest --checks test_mine.py -k test_my_model",
    },
    "list": {"the 2D set on 16 ranks": "list -m core --device cpu --nodes 2 --ranks-per-node 8"},
    "build": {"on your own torch": "build --base REF --tag registry.example.com/mp:1 --push"},
    "render": {"for kubectl or GitOps": f"render {_CLUSTER} --nodes 4 --ranks-per-node 8"},
    "preflight": {"before a run": f"preflight {_CLUSTER} --nodes 4"},
    "attach": {"after `run --detach`": "attach mp-20261225-7f3a1c -n ml"},
    "cleanup": {"every run that has ended": "cleanup -n ml"},
    "report": {
        "from saved logs": "report results/logs --out again",
        "one node's evidence, for its vendor": "report results --node gpu-17 --out gpu-17",
    },
    "compare": {
        "before and after an upgrade": "compare old/results.json results/results.json",
        "with a closer band": "compare old results --band bus_bandwidth=5%",
    },
    "history": {
        "every node": "history --history fleet.db",
        "one node's runs and figures": "history gpu-17 --history fleet.db",
        "take in stored results": "history --history fleet.db --add old/*/results.json",
    },
    "schema": {"for a validator": "schema > results.schema.json"},
}


def epilog(command: str) -> str:
    """Each line is a paragraph, since typer joins those of one."""
    lines = (f"{what}:  meshproof {line}" for what, line in EXAMPLES[command].items())
    return "\n\n".join(["Examples", *lines])
