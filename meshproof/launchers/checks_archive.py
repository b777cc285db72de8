"""`--checks` as one archive, which a container unpacks, so that the image need not hold them."""

import ast
import gzip
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from meshproof.core.coverage import CheckFile
from meshproof.core.errors import UsageError
from meshproof.launchers.image.context import as_tar

MOUNT, ARCHIVE = "/checks", "checks.tar.gz"

_MOST_BYTES = 64 << 20
_CACHES = ("__pycache__", "node_modules")
_MARKS_OF_NO_SOURCE = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_TEST_FILES = ("test_*.py", "*_test.py")
_READ_BY_PYTEST = ("conftest.py", "__init__.py")


@dataclass(frozen=True)
class ChecksArchive:
    archive: bytes
    paths: tuple[Path, ...]  # what --checks named, within the archive

    @property
    def arguments(self) -> list[str]:
        """For `meshproof-node`."""
        return [f"--shipped={MOUNT}/{ARCHIVE}", *(f"--checks={p.as_posix()}" for p in self.paths)]


def pack(
    checks: Sequence[str], out: Path, limit: int = _MOST_BYTES, of: str = "meshproof"
) -> ChecksArchive | None:
    """Without the reports in `out`. Raises UsageError, also beyond the `limit` that `of` sets."""
    if not (paths := [Path(each) for each in checks]):
        return None
    # The folders keep their names, which can be part of a case's id.
    root = Path(os.path.commonpath([_folder_of(path).parent for path in paths]))
    sizes: dict[Path, int] = {}
    total = 0
    try:
        for path in paths:
            for file in _files(path, out.resolve()):
                total += 0 if file in sizes else sizes.setdefault(file, file.stat().st_size)
                if total > _MOST_BYTES:
                    raise _too_large(f"over {_MOST_BYTES >> 20} MiB", sizes)
        contents = {file.relative_to(root).as_posix(): file.read_bytes() for file in sorted(sizes)}
    except OSError as error:
        raise UsageError(f"--checks: cannot read {error.filename}: {error.strerror}.") from None
    for path in paths:
        if not any(file.suffix == ".py" and file.is_relative_to(path) for file in sizes):
            raise UsageError(f"--checks {path} holds no check: name the files test_*.py.")
    archive = gzip.compress(as_tar(contents), mtime=0)
    if len(archive) > limit:
        size = f"{len(archive) >> 10} KiB when compressed, and {of} allows {limit >> 10} KiB"
        raise _too_large(size, sizes)
    return ChecksArchive(archive, tuple(path.relative_to(root) for path in paths))


def digests(checks: Sequence[str], out: Path) -> tuple[CheckFile, ...]:
    """One for each file of checks, and one for each folder, which may hold their data."""
    found = []
    for path in map(Path, checks):
        tests = [path]
        try:
            if path.is_dir():
                files = list(_files(path, out.resolve()))
                found.append(CheckFile(f"{path.name}/", _digest(files)))
                tests = [file for file in files if any(map(file.match, _TEST_FILES))]
            found += [CheckFile(file.name, _digest(_files(file, out.resolve()))) for file in tests]
        except OSError:
            found.append(CheckFile(path.name, ""))
    return tuple(found)


def _digest(files: Iterable[Path]) -> str:
    """Data that is too large to ship counts by its size and its time."""
    digest = hashlib.sha256()
    for file in sorted(files):
        stat = file.stat()
        large = stat.st_size > _MOST_BYTES
        digest.update(os.fsencode(f"{file.name} {stat.st_size} {stat.st_mtime_ns * large} "))
        digest.update(b"" if large else file.read_bytes())
    return digest.hexdigest()[:16]


def _too_large(size: str, sizes: dict[Path, int]) -> UsageError:
    largest = sorted(sizes, key=lambda file: -sizes[file])[:3]
    named = ", ".join(f"{file} ({sizes[file] >> 10} KiB)" for file in largest)
    return UsageError(
        f"--checks comes to {size}. The largest files are {named}. "
        "Name a smaller folder or single files, and put data in the image or in --shared-dir."
    )


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _files(path: Path, out: Path) -> Iterator[Path]:
    """A folder goes whole. A file takes only what it needs, since anything may lie beside it."""
    if path.is_dir():
        yield from _walk(path, (out,))
        return
    folder = path.parent
    found = [path, *(folder / name for name in _READ_BY_PYTEST if (folder / name).is_file())]
    for file in found:  # which grows
        for name in _imported_by(file) if file.suffix == ".py" else ():
            module, package = folder / f"{name}.py", folder / name
            needed = [module] if module.is_file() else []
            if package.is_dir() and any(package.glob("*.py")):
                needed += _walk(package, (out,))
            found += [each for each in needed if each not in found]
    yield from found


def _walk(folder: Path, avoided: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, as pytest follows them, but never back up."""
    avoided = (*avoided, folder.resolve())
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name in _CACHES or entry.suffix == ".pyc":
            continue
        if entry.is_file():
            yield entry
        elif entry.is_dir() and entry.resolve() not in avoided and _is_source(entry):
            yield from _walk(entry, avoided)


def _is_source(folder: Path) -> bool:
    return not any((folder / mark).exists() for mark in _MARKS_OF_NO_SOURCE)


def _imported_by(file: Path) -> set[str]:
    """Every word of every import, since the file may reach its neighbour through their package."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return set()  # the image's Python may be newer, and reports it otherwise
    names: list[object] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names += [getattr(node, "module", None), *(alias.name for alias in node.names)]
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "pytest_plugins":
            names += [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
    words = {word for name in names if isinstance(name, str) for word in name.split(".")}
    return set(filter(str.isidentifier, words))
