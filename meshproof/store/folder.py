"""The `--out` folder. Reports are written whole, and only meshproof's own files are removed."""

import contextlib
import copy
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from meshproof.core import job_names, standard_streams
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.paths import at_home
from meshproof.core.records import RUNNER
from meshproof.core.results import Results, Verdict
from meshproof.store import results_file
from meshproof.store.report_file import Report

_WITH_NODE_LISTS = re.compile(rb'"of_fleet": true|"launcher": "gate"')
_LOG_NAME = re.compile(r"(runner|node-\d+)\.log")
_GROUP_NAME = re.compile(job_names.PATTERN)
LOG_HEADING = "# meshproof log\n"
_HEAD_BYTES = 512


class Folder:
    def __init__(self, path: Path, reports: Sequence[Report]) -> None:
        """Raises UsageError if it cannot be written, or if a user's file is in the way."""
        self.path = at_home(path)
        self._reports = reports
        self._logs = self.path / "logs"
        self._begun: set[int] = set()
        self._green: list[Path] = []  # the reports of a pass that were written here
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if self._logs.exists():
                tempfile.TemporaryFile(dir=self._logs).close()
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            why = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(f"cannot write to --out {path}: {why}. Choose another.") from None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """For a command's whole work. Raises UsageError if another is writing here.

        A command whose output is lost does not exit with 0, so it leaves no report of a pass."""
        with contextlib.ExitStack() as stack:
            try:
                import fcntl  # Windows has none

                descriptor = os.open(self.path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(
                    f"another meshproof is writing to {self.path}. Wait for it, or choose another "
                    "--out."
                ) from None
            except (ImportError, OSError):
                pass  # a file system without locks
            yield
            if standard_streams.trouble():
                _remove(self._green)

    def of_group(self, name: str) -> "Folder":
        """A view of this folder that writes its logs where one of a fleet's groups has them."""
        view = copy.copy(self)
        view._logs, view._begun = self._logs / name, set()
        return view

    def clear(
        self,
        logs_too: bool = True,
        unless_it_holds: Iterable[Path | None] = (),
        for_fleet: bool = False,
    ) -> None:
        """Remove an earlier run, so that CI never picks up its pass.

        Raises UsageError if a user's file is in the way. A folder that holds one of the command's
        inputs is only searched for such files, so that the refusal does not cost the input."""
        ours, foreign = self._ours_and_foreign(logs_too, for_fleet)
        if not any(map(self._holds, filter(None, unless_it_holds))):
            for file in ours:
                try:
                    file.unlink(missing_ok=True)
                except OSError:
                    foreign.append(file)
            for group in self._groups() if logs_too else ():
                with contextlib.suppress(OSError):
                    group.rmdir()
        if foreign:
            raise _in_the_way(foreign[0])

    def clear_alone(self, inputs: Iterable[Path | None], logs_too: bool = True) -> None:
        """For a command that is refused, and so will write nothing here."""
        with self.held():
            self.clear(logs_too, unless_it_holds=inputs)

    def _holds(self, path: Path) -> bool:
        found = Path(os.path.realpath(at_home(path)))
        return found.exists() and found.is_relative_to(self.path.resolve())

    def _groups(self) -> list[Path]:
        return sorted(each for each in self._logs.glob("r*") if _GROUP_NAME.fullmatch(each.name))

    def _candidates(self, logs_too: bool) -> Iterator[tuple[Path, bytes]]:
        for report in self._reports:
            if report.signature:
                yield self.path / report.file_name, report.signature
        for folder in (self._logs, *self._groups()) if logs_too else ():
            for log in sorted(folder.glob("*.log")):
                if _LOG_NAME.fullmatch(log.name):
                    yield log, re.escape(LOG_HEADING).encode()

    def _ours_and_foreign(self, logs_too: bool, for_fleet: bool) -> tuple[list[Path], list[Path]]:
        unsigned = (self.path / each.file_name for each in self._reports if not each.signature)
        lists = [file for file in unsigned if file.exists()]
        ours = lists if lists and self._holds_a_fleet() else []
        foreign = lists if for_fleet and not ours else []
        for file, signature in self._candidates(logs_too):
            try:
                with file.open("rb") as opened:
                    head = opened.read(_HEAD_BYTES)
                # A full disk leaves a log with only a part of its heading, or none.
                stump = file.suffix == ".log" and LOG_HEADING.encode().startswith(head)
                signed = stump or bool(re.match(signature, head, re.DOTALL))
            except FileNotFoundError:
                continue
            except OSError:
                signed = False
            (ours if signed else foreign).append(file)
        return ours, foreign

    def _holds_a_fleet(self) -> bool:
        try:
            with (self.path / results_file.REPORT.file_name).open("rb") as stored:
                return bool(_WITH_NODE_LISTS.search(stored.read(results_file.MOST_BYTES)))
        except OSError:
            return False

    def log(self, writer: int, line: str) -> None:
        """Opened for each line: thousands of nodes would otherwise use up the descriptors."""
        name = "runner.log" if writer == RUNNER else f"node-{writer}.log"
        heading = "" if writer in self._begun else LOG_HEADING
        with self._writing():
            if heading:
                self._logs.mkdir(parents=True, exist_ok=True)
                self._begun.add(writer)
            with (self._logs / name).open("a", encoding="utf-8") as log:
                log.write(f"{heading}{line}\n")

    def write(self, results: Results) -> None:
        """All reports or none: one that fitted on the disk would pass for the whole."""
        reports = [report for report in self._reports if report.applies_to(results)]
        partial = [self.path / f".{report.file_name}.{os.getpid()}" for report in reports]
        with self._writing():
            try:
                for report, file in zip(reports, partial, strict=True):
                    file.write_text(report.render(results), encoding="utf-8")
                placed = [
                    file.replace(self.path / report.file_name)
                    for report, file in zip(reports, partial, strict=True)
                ]
            finally:
                _remove(partial)
        self._green = placed if results.verdict is Verdict.PASS else []

    def put(self, name: str, signature: bytes, text: str) -> Path:
        """One file that is no run's report. Raises UsageError if a user's file is in the way."""
        file, partial = self.path / name, self.path / f".{name}.{os.getpid()}"
        with self._writing():
            with contextlib.suppress(FileNotFoundError), file.open("rb") as old:
                if not re.match(signature, old.read(_HEAD_BYTES), re.DOTALL):
                    raise _in_the_way(file)
            try:
                partial.write_text(text, encoding="utf-8")
                return partial.replace(file)
            finally:
                _remove([partial])

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LaunchError(
                f"cannot write to {self.path}: {error.strerror}. Mend that, or change --out."
            ) from error


def _in_the_way(file: Path) -> UsageError:
    return UsageError(
        f"{file} is in the way, and meshproof did not write it or cannot remove it. Move it, or "
        "choose another --out."
    )


def _remove(files: Iterable[Path]) -> None:
    for file in files:
        with contextlib.suppress(OSError):
            file.unlink()
