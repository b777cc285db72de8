"""Where meshproof's own files are. A wheel has the suite within the package."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
SUITE = PACKAGE / "suite" if (PACKAGE / "suite").is_dir() else PACKAGE.parent / "suite"
BOOT = PACKAGE / "node" / "boot.py"
