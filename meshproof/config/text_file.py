"""A text or YAML file that a user wrote, however their editor saved it."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from meshproof.core.errors import UsageError
from meshproof.core.paths import at_home

MOST_BYTES = 1 << 20
MOST_DEPTH = 32
MOST_VALUES = 50_000  # with every alias spelled out

_TAG = "tag:yaml.org,2002:"
_NO_BREAK_SPACE = re.compile(r"^[ -]*([\w./-]+:)?\xa0", re.MULTILINE)
_CURLY_QUOTED = re.compile("[\u2018\u201c\u201e]\\S*[\u2019\u201c\u201d]")
_QUOTED = re.compile(r" '[^<'][^']{2,}'")  # as PyYAML shows an alias or a tag
_FIXES = {  # by what PyYAML says
    "'\\t'": "YAML takes spaces, not tabs",
    "alias": "A value that begins with * needs quotes",
    "block scalar": "A value that begins with > or | needs quotes",
    "'`'": "Remove Markdown's ``` lines",
    "escape": "Put single quotes around a value that has a backslash",
}


class _Refused(ValueError):
    pass


def read(path: Path, flag: str, typed: bool) -> dict[str, Any]:
    """Keys are always text, so `on` is not true. Unless `typed`, so is every value but null."""
    text = read_text(path, flag)
    try:
        return _parse(text, typed)
    except yaml.MarkedYAMLError as error:
        # Not the parser's whole message, which quotes a line that may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = _QUOTED.sub("", str(error.problem))
        said = f"{error.context} {problem}"
        fix = next((f". {fix}" for cause, fix in _FIXES.items() if cause in said), "")
        why = f"it is not valid YAML: line {line}: {problem}{fix}"
    except yaml.YAMLError:
        why = "it holds characters that YAML does not allow"
    except _Refused as error:
        why = str(error)
    raise UsageError(f"{flag} {path}: {why}.")


def read_text(path: Path, flag: str, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Raises UsageError."""
    try:
        with at_home(path).open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) <= MOST_BYTES:
            return data.decode(json.detect_encoding(data), errors)
        why = f"it is larger than {MOST_BYTES >> 20} MiB"
    except OSError as error:
        why = error.strerror or str(error)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        why = f"line {line} is neither UTF-8 nor UTF-16. Save it as UTF-8"
    except ValueError:
        why = "that is no file's name"
    raise UsageError(f"{flag} {path}: {why}.")


def _parse(text: str, typed: bool) -> dict[str, Any]:
    if pasted := _NO_BREAK_SPACE.search(text):
        line = text.count("\n", 0, pasted.end()) + 1
        raise _Refused(f"line {line} has a no-break space where YAML needs an ordinary one")
    _check_size(text)
    roots = [root for root in yaml.compose_all(text, yaml.SafeLoader) if root.tag != _TAG + "null"]
    if len(roots) > 1:
        raise _Refused("it holds several YAML documents, and one is expected")
    if not roots:  # as a failed export leaves it, and a cluster run must not become a local one
        raise _Refused("it is empty")
    if not isinstance(roots[0], yaml.MappingNode):
        raise _Refused("expected lines of the form `name: value`")
    return _Builder(typed).mapping(roots[0], 1)


def _check_size(text: str) -> None:
    """Before composing, which recurses."""
    depth = 0
    for number, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        _require_within_limits(depth, number)


def _require_within_limits(depth: int, values: int) -> None:
    if depth > MOST_DEPTH:
        raise _Refused(f"it is nested more than {MOST_DEPTH} deep")
    if values > MOST_VALUES:
        raise _Refused(f"with its aliases spelled out it has more than {MOST_VALUES} values")


class _Builder:
    def __init__(self, typed: bool) -> None:
        self._typed, self._values = typed, 0

    def value(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        _require_within_limits(depth, self._values)
        if not node.tag.startswith(_TAG) or "python" in node.tag:
            raise _Refused(f"{_line(node)}: a value that begins with ! needs quotes")
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        if not getattr(node, "style", None) and _CURLY_QUOTED.fullmatch(node.value):
            raise _Refused(f"{_line(node)} has curly quotes where YAML needs straight ones")
        kind = node.tag.removeprefix(_TAG)
        if kind == "null" or (self._typed and kind in ("bool", "int", "float")):
            try:
                return yaml.constructor.SafeConstructor().construct_object(node)
            except (ValueError, KeyError):
                raise _Refused(f"{_line(node)}: the value is no {kind}") from None
        return node.value

    def mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, entry in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _Refused(f"{_line(key)}: expected a name before the colon")
            value = self.value(entry, depth + 1)
            if key.tag == _TAG + "merge":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _Refused(f"{_line(key)}: << takes a mapping")
                    inherited = source | inherited
            elif key.value in own:
                raise _Refused(f"{_line(key)}: '{key.value}' is given twice")
            else:
                own[key.value] = value
        return inherited | own


def _line(node: yaml.Node) -> str:
    return f"line {node.start_mark.line + 1}"
