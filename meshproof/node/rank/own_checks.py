"""Collects the user's checks after the built-in ones, and keeps their pytest hooks off those.

A conftest.py is read only once the built-in cases, their ids and their fixtures are settled.
pytest has no public way to bound where it looks for one, so this file sets two private names.
"""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pytest


class OwnChecks:
    def __init__(self, session: pytest.Session, paths: Sequence[Path]) -> None:
        self._session, self._paths = session, paths
        self._folders = [path if path.is_dir() else path.parent for path in paths]
        self._manager = session.config.pluginmanager
        self._ours = {self, *self._manager.get_plugins()}

    def collect(self) -> None:
        """Adds them to the session's items."""
        session, manager, built_in = self._session, self._manager, list(self._session.items)
        sys.path += map(str, self._folders)
        manager._is_in_confcutdir = self._is_theirs  # type: ignore[method-assign]
        manager._using_pyargs = True  # which lets a conftest.py that is read late name plugins
        manager.register(self)
        try:
            session.perform_collect([str(path) for path in self._paths])
        finally:
            session.items = [*built_in, *session.items]
        self._shield({item.path for item in built_in})

    def _shield(self, files: set[Path]) -> None:
        usual, without_theirs = self._session.gethookproxy, _Hooks(self._manager, self._ours)

        def hooks_for(path: Any) -> Any:
            return without_theirs if path in files else usual(path)

        self._session.gethookproxy = hooks_for  # type: ignore[method-assign, assignment]

    def _is_theirs(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self._folders)

    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> Any:
        return _Module.from_parent(parent, path=module_path)

    def pytest_plugin_registered(self, plugin: object) -> None:
        """The session has started before them."""
        if plugin not in self._ours and hasattr(plugin, "pytest_sessionstart"):
            others = self._manager.get_plugins() - {plugin}
            self._manager.subset_hook_caller("pytest_sessionstart", others)(session=self._session)


class _Module(pytest.Module):
    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        """pytest takes a module that is already loaded under the same name for this file."""
        loaded = Path(getattr(self.obj, "__file__", None) or "")
        if loaded.resolve() != self.path.resolve():
            raise self.CollectError(
                f"{self.path} and {loaded} are both the module {self.obj.__name__}: rename one"
            )
        return super().collect()


class _Hooks:
    """pytest's hooks, as only these plugins implement them."""

    def __init__(self, manager: pytest.PytestPluginManager, plugins: set[object]) -> None:
        self._manager, self._plugins = manager, plugins

    def __getattr__(self, name: str) -> Any:
        return self._manager.subset_hook_caller(name, self._manager.get_plugins() - self._plugins)
