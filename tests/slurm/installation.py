"""A copy of this checkout and its packages that any user can read, wherever the originals lie."""

import compileall
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support import ROOT

PYTHON = Path("/usr/bin/python{}.{}".format(*sys.version_info))  # the system's, of this version

_FOLDERS = ("meshproof", "suite", "examples", "tests/staged")
_FILES = ("Makefile", "pyproject.toml")
_SCRIPTS = ("meshproof", "meshproof-node", "torchrun")


def make(root):
    """As `make conformance` leaves a checkout, with the packages as hard links where possible."""
    for folder in _FOLDERS:
        shutil.copytree(ROOT / folder, root / folder)
    for file in _FILES:
        shutil.copy2(ROOT / file, root)
    compileall.compile_dir(root / "meshproof", quiet=1)

    venv = root / ".venv"
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    ours, (theirs,) = Path(sysconfig.get_path("purelib")), venv.glob("lib/*/site-packages")
    link = ["--link"] if ours.stat().st_dev == theirs.stat().st_dev else []
    subprocess.run(["cp", "--archive", *link, *ours.iterdir(), theirs], check=True)
    for editable in theirs.glob("*meshproof*.pth"):
        editable.unlink()
    (theirs / "meshproof.pth").write_text(f"{root}\n")
    for name in _SCRIPTS:
        _, _, body = Path(sysconfig.get_path("scripts"), name).read_text().partition("\n")
        (venv / "bin" / name).write_text(f"#!{venv}/bin/python\n{body}")
        (venv / "bin" / name).chmod(0o755)
    for stamp in (".runner", ".suite"):
        (venv / stamp).touch()
