"""Standard output and error that never raise, so that a command can still clean up.

If output is lost, as on a full disk, `trouble` says so. A reader that has left is no trouble:
`meshproof run | head` still writes its reports and exits with its verdict.
"""

import errno
import os
import sys
from typing import Any, TextIO


class _Guarded:
    def __init__(self, stream: TextIO, name: str) -> None:
        self._stream, self._name, self._is_terminal = stream, name, stream.isatty()
        self.trouble = ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except OSError as error:
            self._give_up(error)
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        if error.errno != errno.EPIPE and not self._is_terminal:
            self.trouble = f"cannot write to {self._name}: {error.strerror}"
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self._stream.fileno())


_guarded: list[_Guarded] = []


def guard() -> None:
    for attribute, name in (("stdout", "standard output"), ("stderr", "standard error")):
        if stream := getattr(sys, attribute):
            _guarded.append(_Guarded(stream, name))
            setattr(sys, attribute, _guarded[-1])


def trouble() -> str:
    return next((each.trouble for each in _guarded if each.trouble), "")
