class CannotRun(Exception):
    """Shown as it is, with no traceback."""
