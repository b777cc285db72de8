"""Unpacks the user's checks that a launcher has put into this container."""

import shutil
import tarfile
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path, PurePosixPath

from meshproof.core.errors import UsageError
from meshproof.node.supervisor.options import Options


def located(options: Options) -> Options:
    """With `--checks` as the paths that `unpack` will make."""
    if not options.shipped:
        return options
    return replace(options, checks=tuple(str(_folder() / path) for path in options.checks))


def unpack(archive: str) -> None:
    """Raises UsageError."""
    shutil.rmtree(_folder(), ignore_errors=True)
    try:
        with tarfile.open(archive) as opened:
            for member in opened:
                name = PurePosixPath(member.name)
                content = opened.extractfile(member) if member.isfile() else None
                if not content or name.is_absolute() or ".." in name.parts:
                    raise tarfile.TarError(f"{name} is no plain file within it")
                (_folder() / name).parent.mkdir(parents=True, exist_ok=True)
                (_folder() / name).write_bytes(content.read())
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise UsageError(f"could not unpack the checks in {archive}: {error}") from None


def _folder() -> Path:
    """The same on every node: it is part of the modules' names, which pickles carry."""
    return Path(tempfile.gettempdir()) / "meshproof-shipped"
