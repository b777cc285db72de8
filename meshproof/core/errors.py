"""Errors whose message is for the user: the cause, then the fix."""


class UsageError(Exception):
    """Wrong usage or settings. Nothing was started."""


class LaunchError(Exception):
    """The engine, the registry or the cluster would not do what was asked."""
