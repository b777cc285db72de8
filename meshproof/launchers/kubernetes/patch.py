"""`--pod-patch`: a strategic merge, as `kubectl patch` makes it, but with no server."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meshproof.config import text_file
from meshproof.core.errors import UsageError
from meshproof.launchers.kubernetes.nodes import REQUIRED
from meshproof.launchers.kubernetes.resources import Manifest

_DIRECTIVE = "$patch"


@dataclass(frozen=True)
class _List:
    of: "Shape | None" = None  # None for plain values
    by: str = ""  # the key that its items are merged by. With none, it is replaced whole.


Shape = dict[str, "Shape | _List"]

# The lists that are merged, and what the runner itself reads. The rest is the server's to judge.
_BY_NAME = _List({}, "name")
_REQUIREMENTS = _List({"values": _List()})
_CONTAINER: Shape = {
    "env": _BY_NAME,
    "envFrom": _List({}),
    "ports": _List({}, "containerPort"),
    "volumeMounts": _List({}, "mountPath"),
    "volumeDevices": _List({}, "devicePath"),
    "resources": {"limits": {}, "requests": {}},
    "securityContext": {"capabilities": {"add": _List()}},
}
_TERMS = _List({"matchExpressions": _REQUIREMENTS, "matchFields": _REQUIREMENTS})
_POD: Shape = {
    "metadata": {"labels": {}, "annotations": {}},
    "spec": {
        **dict.fromkeys(("containers", "initContainers"), _List(_CONTAINER, "name")),
        **dict.fromkeys(("volumes", "imagePullSecrets"), _BY_NAME),
        **dict.fromkeys(("schedulingGates", "resourceClaims"), _BY_NAME),
        "hostAliases": _List({}, "ip"),
        "topologySpreadConstraints": _List({}, "topologyKey"),
        "tolerations": _List({}),
        "nodeSelector": {},
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": _TERMS}}},
    },
}


def read(path: Path) -> Manifest:
    """Takes a pod's `metadata` and `spec`, also where they lie inside a Job's template."""
    patch = text_file.read(path, "--pod-patch", typed=True)
    if isinstance(spec := patch.get("spec"), dict) and list(spec) == ["template"]:
        patch = spec["template"] if isinstance(spec["template"], dict) else spec
    patch = {key: value for key, value in patch.items() if key not in ("apiVersion", "kind")}
    for key, value in patch.items():
        if key not in ("metadata", "spec") or not isinstance(value, dict):
            raise UsageError(
                f"--pod-patch {path}: '{key}' cannot stand there. "
                "A patch has a pod's own shape, with all else under `metadata:` or `spec:`."
            )
    try:
        json.dumps(patch, allow_nan=False)
    except ValueError:
        raise UsageError(f"--pod-patch {path}: .inf and .nan need quotes.") from None
    return patch


def merged(base: Manifest, patch: Manifest, shape: Shape = _POD) -> Manifest:
    """Raises ValueError, which names the field."""
    directive = patch.get(_DIRECTIVE, "merge")
    if directive not in ("merge", "replace", "delete"):
        raise ValueError(f"{_DIRECTIVE} takes merge, replace or delete")
    if directive == "delete":
        return {}
    result = dict(base) if directive == "merge" else {}
    for key, value in patch.items():
        if key == _DIRECTIVE:
            continue
        if key.startswith("$"):
            raise ValueError(f"{key} is not supported. Use null, or {_DIRECTIVE}: replace")
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _merged_value(key, result.get(key), value, shape.get(key))
    return result


def _merged_value(key: str, old: Any, new: Any, shape: Shape | _List | None) -> Any:
    if isinstance(shape, _List):
        return _merged_list(key, old or [], new, shape)
    if isinstance(new, dict):
        return merged(old if isinstance(old, dict) else {}, new, shape or {})
    if shape is not None or isinstance(old, dict):
        raise ValueError(f"'{key}' must be a mapping")
    return new


def _merged_list(key: str, old: list[Manifest], new: Any, shape: _List) -> list[Any]:
    """New items come last, so that a variable can refer to ours."""
    if not isinstance(new, list):
        raise ValueError(f"'{key}' must be a list")
    if shape.of is None:
        return new
    if not all(isinstance(item, dict) for item in new):
        raise ValueError(f"each item of '{key}' must be a mapping")
    by, replace_all = shape.by, {_DIRECTIVE: "replace"}
    given = [item for item in new if item != replace_all]
    if not by:
        return [merged({}, item, shape.of) for item in given]
    items = {} if replace_all in new else {item[by]: item for item in old}
    for item in given:
        if not isinstance(item.get(by), str | int):
            raise ValueError(f"each item of '{key}' needs a {by}")
        items[item[by]] = merged(items.get(item[by], {}), item, shape.of)
    return [item for item in items.values() if item]
