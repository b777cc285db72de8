"""Where options come from: flags beat `MESHPROOF_*` variables, which beat `--config FILE`."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from meshproof.config import variables
from meshproof.config.file import read
from meshproof.config.settings import ASSIGNMENTS, Settings, flag_of, load
from meshproof.core.errors import UsageError

__all__ = ["Refused", "read", "settle"]

_NAMING_NODES = {"node", "nodes_file"}


class Refused(UsageError):
    """Every option could be read, and some are wrong."""

    def __init__(self, why: str, given: dict[str, Any]) -> None:
        super().__init__(why)
        self.given = given


def settle(
    flags: dict[str, Any],
    environment: Mapping[str, str],
    file: Path | None,
    fields: Collection[str],
    defaults: dict[str, Any],
) -> Settings:
    """One file serves every command, and each takes the `fields` that it has."""
    file = file or variables.config_file(environment)
    configured = {n: v for n, v in read(file).items() if n in fields} if file else {}
    exported = variables.read(environment, fields)
    given = defaults | _over(flags, _over(exported, configured))
    try:
        return load(given)
    except UsageError as error:
        origins = dict.fromkeys(configured, str(file)) | {n: variables.name(n) for n in exported}
        notes = [
            f"({flag_of(field)} comes from {origin})"
            for field, origin in origins.items()
            if field not in flags and re.search(rf"{flag_of(field)}(?![\w-])", str(error))
        ]
        raise Refused("\n".join([str(error), *notes]), given) from None


def _over(upper: dict[str, Any], lower: dict[str, Any]) -> dict[str, Any]:
    """An option replaces the lower one. One such as --env replaces only the name that it sets."""
    joined = {n: [*lower[n], *upper[n]] for n in ASSIGNMENTS if n in lower and n in upper}
    if _NAMING_NODES & upper.keys():  # or some of the nodes named would go untested
        lower = {n: value for n, value in lower.items() if n not in (*_NAMING_NODES, "nodes")}
    return lower | upper | joined
