"""Errors whose message is for the user: the cause, then the fix."""

USAGE_EXIT = 2


class UsageError(Exception):
    """Wrong usage or settings. Nothing was started."""


class LaunchError(Exception):
    """The engine, the registry or the cluster would not do what was asked."""


def first_cause(error: BaseException) -> BaseException:
    """A client library wraps the system's own error in several of its own."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
