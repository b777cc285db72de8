"""Label selectors and taints, from the way that kubectl spells them."""

import re

from meshproof.config.runner_parsers import LABEL_KEY, LABEL_NAME

_VALUE = rf"(?:{LABEL_NAME})?"
_REQUIREMENT = re.compile(
    rf"!\s*(?P<absent>{LABEL_KEY})"
    rf"|(?P<key>{LABEL_KEY})(?:"
    rf"\s*(?P<sign>==?|!=|[<>](?=\s*\d+$))\s*(?P<value>{_VALUE})"
    rf"|\s+(?P<word>(?i:in|notin))\s*\((?P<values>\s*{LABEL_NAME}(?:\s*,\s*{LABEL_NAME})*\s*)\)"
    r")?",
    re.ASCII,
)
_OPERATORS = {
    "=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt",
}  # fmt: skip
_TAINT = re.compile(
    rf"(?P<key>{LABEL_KEY})(?:=(?P<value>{_VALUE}))?(?::(?P<effect>\w*))?", re.ASCII
)
_EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}

Requirement = tuple[str, str, tuple[str, ...]]  # a key, an operator of node affinity, its values


def requirements(selector: str) -> list[Requirement]:
    """Raises ValueError."""
    found: list[Requirement] = []
    for text in re.split(r",(?![^()]*\))", selector):
        part = _REQUIREMENT.fullmatch(text.strip())
        if not part:
            raise ValueError("expected labels as in a=b,c!=d,e in (f,g),h,!i")
        if part["absent"]:
            found.append((part["absent"], "DoesNotExist", ()))
        elif part["sign"]:
            found.append((part["key"], _OPERATORS[part["sign"]], (part["value"],)))
        elif part["word"]:
            values = tuple(value.strip() for value in part["values"].split(","))
            found.append((part["key"], _OPERATORS[part["word"].lower()], values))
        else:
            found.append((part["key"], "Exists", ()))
    return found


def toleration(taint: str) -> dict[str, str]:
    """What is left out of the taint is tolerated in any form. Raises ValueError."""
    part = _TAINT.fullmatch(taint.strip())
    if not part or (part["effect"] and part["effect"].lower() not in _EFFECTS):
        raise ValueError("expected KEY, KEY=VALUE or either with :NoSchedule or :NoExecute")
    made = {"key": part["key"], "operator": "Equal" if part["value"] else "Exists"}
    if part["value"]:
        made["value"] = part["value"]
    if part["effect"]:
        made["effect"] = _EFFECTS[part["effect"].lower()]
    return made
