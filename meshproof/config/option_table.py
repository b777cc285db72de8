"""Every option by the flat name that users see, and the way from those names to `Settings`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from meshproof.config.settings import (
    CaseSettings,
    FleetSettings,
    InvalidOptions,
    LauncherOptions,
    LimitSettings,
    OutputSettings,
    Settings,
    WorldSettings,
)
from meshproof.core import parsers
from meshproof.core.options import Option, Trait, declared, flag_of

OUTPUT = "Output"
_COMMON = {
    WorldSettings: "World",
    CaseSettings: "Cases",
    LimitSettings: "Limits",
    FleetSettings: "Fleet",
    OutputSettings: OUTPUT,
}


class OptionTable:
    def __init__(self, launchers: Mapping[str, type[LauncherOptions]]) -> None:
        self._launchers = launchers
        # Where launchers share a name, the first gives its help and its traits.
        self.options: dict[str, Option] = {}
        for section in (
            WorldSettings,
            CaseSettings,
            LimitSettings,
            *launchers.values(),
            FleetSettings,
            OutputSettings,
        ):
            self.options |= {n: o for n, o in declared(section).items() if n not in self.options}
        self.options["on"] = replace(
            self.options["on"], parse=parsers.one_of(launchers), metavar="|".join(launchers)
        )
        self.flags = {name: each for name, each in self.options.items() if each.is_flag}
        self.keys = [n for n, each in self.options.items() if Trait.INTERNAL not in each.traits]

    def heading(self, name: str) -> str:
        """Under which the help and the reference show an option."""
        common = (heading for section, heading in _COMMON.items() if name in declared(section))
        return next(common, f"With {self._launchers_taking(name)}")

    def _launchers_taking(self, name: str) -> str:
        return " or ".join(f"--on {on}" for on, s in self._launchers.items() if name in declared(s))

    def load_under(self, own: Settings[Any], stored: Mapping[str, Any]) -> Settings[Any]:
        """The settings that a run has stored, under those that `attach` was given."""
        known = dict(stored)
        # These files were on the machine that submitted the run, and need not be on this one.
        checks = tuple(known.pop("checks", ()))
        if "baseline" in known and not os.access(known["baseline"], os.R_OK):
            del known["baseline"]
        given = {name: getattr(each, name) for each in own.sections.values() for name in each.given}
        return self.load(known | given | {"on": own.world.on}).updated(checks=checks)

    def load(self, given: Mapping[str, Any]) -> Settings[Any]:
        """From text, or from values that spell as it. Raises InvalidOptions."""
        on = parsers.lowered(given.get("on", WorldSettings().on))
        own = self._launchers.get(on, LauncherOptions)
        parsed = _parse(given, self.options | declared(own))
        usable = declared(*_COMMON, own)
        for name in (name for name in parsed if parsed[name] and name not in usable):
            # To pass it over would hide that the user expects another kind of run.
            fix = f"Add {self._launchers_taking(name)}, or leave it out."
            raise InvalidOptions(f"{flag_of(name)} has no use with --on {on}. {fix}", name, "on")

        def section(kind: Any) -> Any:
            values = {name: parsed[name] for name in declared(kind) if name in parsed}
            return kind(**values, given=frozenset(values))

        settings = Settings(
            *map(
                section,
                (WorldSettings, CaseSettings, LimitSettings, own, FleetSettings, OutputSettings),
            )
        )
        if named := tuple(dict.fromkeys(settings.launcher.node)):
            nodes = parsed.get("nodes", len(named))
            if nodes > len(named):
                why = f"--nodes {nodes} needs as many names, and --node gave fewer."
                raise InvalidOptions(why, "nodes", "node")
            settings = settings.updated(node=named, nodes=nodes)
        elif "nodes" not in parsed:
            settings = settings.updated(nodes=settings.launcher.default_nodes())
        settings.launcher.check(settings.world, settings.cases)
        return settings


def _parse(given: Mapping[str, Any], options: Mapping[str, Option]) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    wrong: list[tuple[str, str]] = []
    for name, value in given.items():
        option = options[name]
        items: list[Any] = []
        for item in value if option.repeats else [value]:
            try:
                read = option.parse(item if Trait.FILE_ONLY in option.traits else str(item))
                items += read if isinstance(read, list) else [read]  # as `a,b` is two names
            except ValueError as error:
                shown = "" if Trait.SECRET in option.traits else f" {item}".rstrip()
                wrong.append((name, f"{flag_of(name)}{shown}: {error}"))
        parsed[name] = tuple(items) if option.repeats else next(iter(items), None)
    if wrong:
        raise InvalidOptions("\n".join(why for _, why in wrong), *(name for name, _ in wrong))
    return parsed
