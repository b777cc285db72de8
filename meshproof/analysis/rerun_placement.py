"""Where a case runs again. On Kubernetes, its bad node may have been cordoned meanwhile."""

from meshproof.core.results import Results

CORDON = "node.kubernetes.io/unschedulable:NoSchedule"
_MOST_CHARACTERS = 1200  # of node names, so that the command stays one that can be copied


def placement(results: Results) -> list[str]:
    """The flags that `results.command` lacks to reach the same nodes, cordoned or not."""
    command = results.command
    if "--on=k8s" not in command or results.of_fleet:
        return []
    nodes = [f"--node={node.name}" for node in results.nodes if not node.unnamed]
    chosen = any(part.startswith("--node=") for part in command)
    if chosen or len(nodes) < len(results.nodes) or sum(map(len, nodes)) > _MOST_CHARACTERS:
        nodes = []
    return [flag for flag in (*nodes, f"--tolerate={CORDON}") if flag not in command]
