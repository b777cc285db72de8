"""What a node can tell of its machine without torch."""

import platform


def inspect(device: str, nodes: int) -> tuple[dict[str, str], tuple[str, ...]]:
    """Facts for the results, and warnings that each name their fix."""
    return {"kernel": platform.release()}, ()
