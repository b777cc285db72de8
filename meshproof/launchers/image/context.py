"""The files that the image is built from, out of a checkout or an installed wheel."""

import io
import re
import tarfile
from pathlib import Path

from meshproof.core.errors import UsageError
from meshproof.core.installation import PACKAGE, SUITE

_PACKAGED_DOCKERFILE = Path(__file__).with_name("Dockerfile")
_SUFFIXES = (".py", ".sh", ".ini", ".jinja", ".css", ".js")  # the gate writes report.html


def files(base: str | None = None, python: str | None = None) -> dict[str, bytes]:
    """With the build's arguments written in, so that any builder makes the same image."""
    source = (
        _PACKAGED_DOCKERFILE if _PACKAGED_DOCKERFILE.exists() else PACKAGE.parent / "Dockerfile"
    )
    dockerfile = source.read_text(encoding="utf-8")
    for name, value in (("BASE", base), ("PYTHON", python)):
        if value is None:
            continue
        if not re.fullmatch(r"[\w./:@\[\]+-]+", value, re.ASCII):
            raise UsageError(f"--{name.lower()} '{value}' has a character that it cannot have.")
        dockerfile = re.sub(rf"(?m)^ARG {name}=.*$", f"ARG {name}={value}", dockerfile)
    sources = {
        path.relative_to(folder.parent).as_posix(): path.read_bytes()
        for folder in (PACKAGE, SUITE)
        for path in sorted(folder.rglob("*"))
        if path.suffix in _SUFFIXES and (path.parent == SUITE) == (folder == SUITE)
    }
    return {"Dockerfile": dockerfile.encode(), **sources}


def as_tar(context: dict[str, bytes]) -> bytes:
    """With no times or owners, so that the same files give the same bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in context.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def write(context: dict[str, bytes], folder: Path) -> None:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"--context-out {folder} is not empty. Choose a new folder.")
        for name, content in context.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise UsageError(f"cannot write to --context-out {folder}: {error.strerror}") from None
