"""Which cases there are, and what each is called."""

import contextlib
import importlib
import io
import os
import re
import sys
import types
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from meshproof.core.installation import SUITE
from meshproof.core.rank_config import RankConfig
from meshproof.core.records import Scope
from meshproof.core.redaction import Redactor
from meshproof.core.text import some_of
from meshproof.node.messages import Collected
from meshproof.node.rank.left_out import LeftOut, unmatched
from meshproof.node.rank.own_checks import OwnChecks
from meshproof.testing.fixtures import RANK_CONFIG

CASE_ID = pytest.StashKey[str]()
SCOPE = pytest.StashKey[Scope]()

_PACKAGE = "meshproof_suite"  # as which the suite is loaded, so that no name of a user's is taken
_FAMILIES = sorted(file for file in SUITE.glob("*.py") if not file.name.startswith("_"))
_FIXTURES = (
    "meshproof.testing.fixtures",
    "meshproof.testing.training.fixtures",
    "meshproof.testing.hardware.fixtures",
    "meshproof.testing.sdc.fixtures",
    "meshproof.testing.throughput.fixtures",
)
_DERIVED_FAMILIES = ("baseline", "expect", "nodes")  # families that no file may pass for
# Added after the first release, so a user's file of that name keeps the ids that its cases had.
_SHARED_FAMILIES = ("health", "sdc", "moe", "context", "throughput")
_SELFTEST = "meshproof.node.faults.plugin"
_PYTESTS_FRAMES = re.compile(r'  File ".*/_pytest/.*\n(    .*\n)*')


class _Family(pytest.Module):
    def _getobj(self) -> types.ModuleType:
        return importlib.import_module(f"{_PACKAGE}.{self.path.stem}")


class Collection:
    """A pytest plugin that names the cases, selects them and says what went wrong."""

    def __init__(self, rank_config: RankConfig) -> None:
        self._rank_config = rank_config
        self._errors: list[str] = []
        self._every: list[pytest.Item] = []  # of all profiles, chosen or not
        self._left_out = LeftOut()
        self._redactor = Redactor(os.environ)
        self._found = 0

    def run(self, *plugins: object) -> str:
        """Run pytest with these plugins too. Returns its complaint if it would not start."""
        for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
            os.environ.pop(name, None)
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        arguments = [
            *("-c", str(Path(__file__).with_name("pytest.ini")), "--rootdir", str(SUITE.parent)),
            f"--confcutdir={SUITE}",
            *(argument for plugin in _FIXTURES for argument in ("-p", plugin)),
            *(("-p", _SELFTEST) if self._rank_config.selftest else ()),
            *("-k", self._rank_config.keyword, "-m", self._rank_config.marks),
            *map(str, _FAMILIES),
        ]
        # The supervisor reports; pytest's own account would only repeat it once per rank.
        with (
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()) as complaint,
        ):
            pytest.main(arguments, plugins=[self, *plugins])
        return complaint.getvalue().strip().removeprefix("ERROR: ")

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[RANK_CONFIG] = self._rank_config
        sys.modules[_PACKAGE] = package = types.ModuleType(_PACKAGE)
        package.__path__ = [str(SUITE)]
        # Users' checks may carry marks of their own, which nothing here has registered.
        warnings.simplefilter("ignore", pytest.PytestUnknownMarkWarning)

    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> pytest.Module | None:
        return _Family.from_parent(parent, path=module_path) if module_path in _FAMILIES else None

    def pytest_collection(self, session: pytest.Session) -> bool:
        session.perform_collect()
        if own := [Path(path) for path in self._rank_config.checks]:
            session.config.pluginmanager.register(self._left_out)
            OwnChecks(session, own).collect()
        for path in own:
            if not any(item.path.is_relative_to(path) for item in self._every):
                self._errors.append(
                    f"--checks {path} holds no check: name the files test_*.py and the "
                    "functions test_*"
                )
        session.items.sort(key=_place_in_the_plan)
        return True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            why = _PYTESTS_FRAMES.sub("", report.longreprtext)
            self._errors.append(f"{report.nodeid or 'a check file'}: {why}")
        elif report.skipped and isinstance(report.longrepr, tuple):
            # Its cases would be in no plan, so the run could pass without a word of them.
            file, _, reason = report.longrepr
            self._errors.append(
                f"{file} is skipped as a whole ({reason.removeprefix('Skipped: ')}): install what "
                "it needs, or skip inside its checks, so that the reports show them"
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self._every += items
        families = _family_names({item.path for item in items})
        hidden = Counter[str]()
        for item in items:
            inner = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
            item.stash[CASE_ID] = "::".join([families[item.path], *inner, item.name])
            if item.path not in _FAMILIES:
                item.stash[CASE_ID] = self._without_secrets(item.stash[CASE_ID], hidden)
            item.stash[SCOPE] = _scope_of(item)
            item.extra_keyword_matches.add(item.stash[CASE_ID])
            if item.path in _FAMILIES:
                item.extra_keyword_matches.add("checks")  # so that -k can leave them all out
            if item.path.stem.isidentifier() and not item.path.stem.startswith("_"):
                item.add_marker(item.path.stem)
        items[:] = [item for item in items if self._in_profile(item)]
        self._found += len(items)

    def _without_secrets(self, case_id: str, seen: Counter[str]) -> str:
        """Cases that differ only in a secret are numbered."""
        check, bracket, parameters = case_id.partition("[")
        if (shown := self._redactor.text(parameters, "hidden")) == parameters:
            return case_id
        seen[check + shown] += 1
        if (number := seen[check + shown]) > 1:
            shown = self._redactor.text(parameters, f"hidden{number}")
        return check + bracket + shown

    def _in_profile(self, item: pytest.Item) -> bool:
        if item.get_closest_marker("burn_in"):
            return self._rank_config.profile == "burn-in"
        if self._rank_config.profile in ("gate", "smoke") and item.path in _FAMILIES:
            # With an argument, the mark takes only the cases whose parameters end so.
            mark = item.get_closest_marker(self._rank_config.profile)
            return mark is not None and all(
                f"-{end}]" in item.name.replace("[", "-") for end in mark.args
            )
        return True

    def result(self, items: Sequence[pytest.Item]) -> Collected:
        cases = tuple(item.stash[CASE_ID] for item in items)
        if self._errors:
            why = self._redactor.text(self._errors[0])
            return Collected((), f"the checks could not be loaded: {why}")
        if twice := [case for case, count in Counter(cases).items() if count > 1]:
            return Collected((), f"two cases are called {some_of(twice)}: rename one")
        if not cases:
            given = (("-k", self._rank_config.keyword), ("-m", self._rank_config.marks))
            selection = " ".join(f"{flag} '{value}'" for flag, value in given if value)
            return Collected(
                (),
                f"{selection} matches none of the {self._found} cases of the "
                f"{self._rank_config.profile} profile: `meshproof list` prints their ids",
            )
        return Collected(cases, scopes=tuple(item.stash[SCOPE] for item in items))

    def caveats(self, items: Sequence[pytest.Item]) -> Iterator[str]:
        """What was asked for, and is not among these."""
        yield from unmatched(self._rank_config.keyword, self._rank_config.marks, self._every, items)
        yield from self._left_out.caveats(items)


def _scope_of(item: pytest.Item) -> Scope:
    """A user's checks may have a mark of that name which means something else."""
    named = [argument for mark in item.iter_markers("scope") for argument in mark.args[:1]]
    return next((each for name in named for each in Scope if each.value == name), Scope.TRAINING)


def _place_in_the_plan(item: pytest.Item) -> tuple[bool, int]:
    """The hardware's own checks come first, so that a training mismatch can point at a part."""
    last = item.path in _FAMILIES and item.get_closest_marker("last") is not None
    return last, list(Scope).index(item.stash[SCOPE])


def _family_names(files: set[Path]) -> dict[Path, str]:
    """A file's name; for a user's file that shares it with another, its folder's too."""
    ours = [file.stem for file in _FAMILIES if file.stem not in _SHARED_FAMILIES]
    theirs = [file.stem for file in files if file not in _FAMILIES]
    stems = Counter([*ours, *theirs, *_DERIVED_FAMILIES])
    return {
        file: file.stem
        if stems[file.stem] == 1 or file in _FAMILIES
        else f"{file.parent.name}/{file.stem}"
        for file in files
    }
