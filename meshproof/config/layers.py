"""Flags beat `MESHPROOF_*` variables, which beat `--config FILE`."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from meshproof.config import file, variables
from meshproof.config.option_table import OptionTable
from meshproof.config.settings import InvalidOptions, Settings
from meshproof.core.errors import UsageError
from meshproof.core.options import Trait, flag_of

_NAMING_NODES = {"node", "nodes_file"}


class Refused(UsageError):
    """Every option could be read, and some are wrong."""

    def __init__(self, why: str, given: dict[str, Any]) -> None:
        super().__init__(why)
        self.given = given


def resolve(
    table: OptionTable,
    flags: dict[str, Any],
    environment: Mapping[str, str],
    path: Path | None,
    names: Collection[str],
    defaults: dict[str, Any],
) -> Settings:
    """One file serves every command, and each takes the `names` that it has."""
    path = path or variables.config_file(environment)
    configured = {n: v for n, v in file.read(path, table).items() if n in names} if path else {}
    exported = variables.read(environment, {n: o for n, o in table.flags.items() if n in names})
    given = defaults | _over(flags, _over(exported, configured, table), table)
    try:
        return table.load(given)
    except InvalidOptions as error:
        origins = dict.fromkeys(configured, str(path)) | {n: variables.name(n) for n in exported}
        notes = [
            f"({flag_of(name)} comes from {origin})"
            for name, origin in origins.items()
            if name in error.names and name not in flags
        ]
        raise Refused("\n".join([str(error), *notes]), given) from None


def _over(upper: dict[str, Any], lower: dict[str, Any], table: OptionTable) -> dict[str, Any]:
    """An option replaces the lower one. One such as --env replaces only the name that it sets."""
    both = (n for n in lower if n in upper and Trait.BY_NAME in table.options[n].traits)
    joined = {name: [*lower[name], *upper[name]] for name in both}
    if _NAMING_NODES & upper.keys():  # or some of the nodes named would go untested
        lower = {n: value for n, value in lower.items() if n not in (*_NAMING_NODES, "nodes")}
    return lower | upper | joined
