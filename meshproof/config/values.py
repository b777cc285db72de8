"""The kinds of value that options take, each with the words for a wrong one."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from meshproof.config import placement
from meshproof.config.document import at_home
from meshproof.core import expectations

OBJECT_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_QUANTITY = r"(\d{1,18}(\.\d{1,9})?|\.\d{1,9})([KMGTPE]i|[mkMGTPE])?"


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII | re.DOTALL):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(check)


def one_of(names: Collection[str]) -> AfterValidator:
    return matching("|".join(map(re.escape, names)), f"one of {', '.join(names)}")


def _readable_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(value: str) -> str:
        parse(value)
        return value.strip()

    return AfterValidator(check)


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_empty(value: Any) -> Any:
    """An unset variable of the shell would otherwise name the current folder."""
    if isinstance(value, str) and not value.strip():
        raise ValueError("it is empty. Give a path, or leave it out")
    return value


def _python_source(path: Path) -> Path:
    if not path.exists():
        raise ValueError("there is no such file or folder")
    if path.is_file() and path.suffix != ".py":
        raise ValueError("expected a Python file or a folder")
    return path.resolve()


def _in_seconds(value: Any) -> Any:
    pattern = r"(\d+\.?\d*|\.\d+) ?([smh])"
    found = isinstance(value, str) and re.fullmatch(pattern, value.strip().lower())
    return float(found[1]) * {"s": 1, "m": 60, "h": 3600}[found[2]] if found else value


def _in_bytes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"(\d{1,18}\.?\d*) ?(?:([kmgt])i?)?b?", value.strip().lower())
    if not found:
        raise ValueError("expected a size, as in 65536, 64MiB or 1G")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def each_name_once(lists: Any) -> Any:
    """`a,b` is two names, and so is the output of `kubectl get nodes -o name`."""
    if not isinstance(lists, list | tuple):
        return lists
    names = [name for text in lists for name in str(text).replace(",", " ").split() or [""]]
    return tuple(dict.fromkeys(name.lower().removeprefix("node/") for name in names))


AnyCase = BeforeValidator(_lowered)
Count = Annotated[int, Field(ge=1, le=100_000)]
Seconds = Annotated[float, Field(gt=0, le=1e7, allow_inf_nan=False), BeforeValidator(_in_seconds)]
Bytes = Annotated[int, Field(ge=1024, le=1 << 40), BeforeValidator(_in_bytes)]
Expectation = Annotated[str, AfterValidator(lambda text: str(expectations.parse(text)))]
LabelKey = Annotated[str, matching(placement.KEY, "a label's name, without a value")]
File = Annotated[Path, AfterValidator(at_home), BeforeValidator(_not_empty)]
PythonSource = Annotated[File, AfterValidator(_python_source)]
Variable = Annotated[str, matching(r"[A-Za-z_]\w*=[^\0]*", "NAME=VALUE")]
ImageName = Annotated[str, matching(r"\w[\w./:@\[\]-]*", "an image, as in registry/name:tag")]
Namespace = Annotated[
    str, matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "small letters, digits and hyphens")
]
# A Service's name, with room for the suffixes that pods get.
RunName = Annotated[
    str, matching(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", "up to 40 small letters, digits and hyphens")
]
ObjectName = Annotated[str, matching(OBJECT_NAME, "small letters, digits, dots and hyphens")]
NodeNames = Annotated[tuple[ObjectName, ...], BeforeValidator(each_name_once)]
Selector = Annotated[str, _readable_by(placement.requirements)]
Taint = Annotated[str, _readable_by(placement.toleration)]
Annotation = Annotated[str, matching(rf"{placement.KEY}=.*", "NAME=VALUE")]
ResourceName = Annotated[str, matching(rf"(?=.*/){placement.KEY}", "a name such as amd.com/gpu")]
Amount = Annotated[
    str, matching(rf"{placement.KEY}={_QUANTITY}", "NAME=N, as in rdma/ib=1 or memory=64Gi")
]
