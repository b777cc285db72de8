"""Failures that raise nothing in the check, and that pytest only warns of."""

import functools
import inspect
import threading
import traceback
from collections.abc import Generator

import pytest

from meshproof.testing.evidence import Evidence


class Unraised:
    """A pytest plugin that notices a check that returns False, or that fails in a thread."""

    def __init__(self) -> None:
        self._older: set[threading.Thread] = set()
        self._failures: list[threading.ExceptHookArgs] = []
        self._returned_false = False

    def pytest_sessionstart(self) -> None:
        threading.excepthook = self._thread_failed

    def _thread_failed(self, failure: threading.ExceptHookArgs) -> None:
        if failure.exc_type is not SystemExit:
            self._failures.append(failure)
            threading.__excepthook__(failure)

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        check = pyfuncitem.obj

        @functools.wraps(check)
        def watched(**arguments: object) -> object:
            self._returned_false = _is_false(returned := check(**arguments))
            return returned

        # Another plugin may be there to run a coroutine, and must recognize it.
        pyfuncitem.obj = check if inspect.iscoroutinefunction(check) else watched
        try:
            return (yield)
        finally:
            pyfuncitem.obj = check

    def begin_case(self) -> None:
        self._older, self._returned_false = set(threading.enumerate()), False
        self._older.update(each.thread for each in self._failures if each.thread)

    def end_case(self, evidence: Evidence) -> list[BaseException]:
        """The case's own errors. It is not blamed for a thread that it did not start."""
        errors: list[BaseException] = []
        while self._failures:
            failure = self._failures.pop(0)
            text = traceback.format_exception_only(failure.exc_value)[0].strip()
            if failure.thread in self._older:
                evidence.caveat(f"a thread failed after the check that started it: {text}")
            else:
                errors.append(RuntimeError(f"a thread of the check failed: {text}"))
                errors[-1].__cause__ = failure.exc_value
                errors[-1].__traceback__ = failure.exc_traceback
        if self._returned_false and not evidence.mismatches:
            errors.append(RuntimeError("the check returned False. Use assert, or evidence.require"))
        return errors


def _is_false(value: object) -> bool:
    """Comparing tensors or arrays gives one of booleans."""
    of_booleans = str(getattr(value, "dtype", "")).removeprefix("torch.") == "bool"
    return value is False or (of_booleans and not value.all())  # type: ignore[attr-defined]
