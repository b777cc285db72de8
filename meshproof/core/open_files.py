"""The limit on open files and sockets. Nodes use it too, so it needs only the standard library."""

import contextlib


def raise_limit(wanted: int) -> None:
    """As far as the system allows, and never lower than it is. Children inherit it."""
    with contextlib.suppress(ImportError, OSError, ValueError):
        import resource  # Windows has none

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        allowed = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
        if 0 <= soft < allowed:
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
