"""`--pod-patch`: a strategic merge, as `kubectl patch` makes it, but with no server."""

import json
from pathlib import Path
from typing import Any

from meshproof import document
from meshproof.errors import UsageError
from meshproof.launch.kubernetes.resources import Manifest

_DIRECTIVE = "$patch"
# The lists of a pod that are merged, each by one key of its items. Any other is replaced.
_MERGED_BY = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), "name"),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates", "resourceClaims"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
# What the runner itself reads. The shape of the rest is the server's to judge.
_LISTS = (*_MERGED_BY, "tolerations", "nodeSelectorTerms", "matchExpressions", "matchFields")
_NAMED_BY_USERS = ("labels", "annotations", "nodeSelector", "limits", "requests")
_MAPPINGS = (*_NAMED_BY_USERS, "resources", "affinity", "nodeAffinity")


def read(path: Path) -> Manifest:
    """Takes a pod's `metadata` and `spec`, also where they lie inside a Job's template."""
    patch = document.read(path, "--pod-patch", typed=True)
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


def merged(base: Manifest, patch: Manifest) -> Manifest:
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
            result[key] = _merged_value(key, result.get(key), value)
    return result


def _merged_value(key: str, old: Any, new: Any) -> Any:
    if (key in _MAPPINGS or isinstance(old, dict)) and not isinstance(new, dict):
        raise ValueError(f"'{key}' must be a mapping")
    if key in _LISTS and not isinstance(new, list):
        raise ValueError(f"'{key}' must be a list")
    if key in _LISTS and not all(isinstance(item, dict) for item in new):
        raise ValueError(f"each item of '{key}' must be a mapping")
    if key in _NAMED_BY_USERS:
        return {name: value for name, value in _plainly(old, new).items() if value is not None}
    if isinstance(new, dict):
        return merged(old if isinstance(old, dict) else {}, new)
    if key in _MERGED_BY:
        return _merged_list(key, old or [], new)
    return new


def _plainly(old: Manifest | None, new: Manifest) -> Manifest:
    """A label may be called `env`, and is still no list of variables."""
    kept = {} if new.get(_DIRECTIVE) in ("replace", "delete") else old or {}
    return {**kept, **new, _DIRECTIVE: None}


def _merged_list(key: str, old: list[Manifest], new: list[Any]) -> list[Manifest]:
    """New items come last, so that a variable can refer to ours."""
    by, replace_all = _MERGED_BY[key], {_DIRECTIVE: "replace"}
    items = {} if replace_all in new else {item[by]: item for item in old}
    for item in new:
        if item == replace_all:
            continue
        if not isinstance(item.get(by), str | int):
            raise ValueError(f"each item of '{key}' needs a {by}")
        items[item[by]] = merged(items.get(item[by], {}), item)
    return [item for item in items.values() if item]
