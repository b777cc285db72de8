"""`make pack-gpu`: downloads what `make test-gpu` needs, for whichever Python it may meet."""

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.gpu import packages
from tests.gpu.errors import CannotRun

_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
_MACHINES = ("x86_64", "aarch64")
_MOST_BYTES = 50_000_000
# pip matches a platform's name exactly. torch's own wheels need glibc 2.28.
_PLATFORMS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29)))


def download(python, machine, folder):
    """Each target is resolved apart, since an old Python may need older releases."""
    ran = subprocess.run(
        [
            *(sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"),
            *(f"--dest={folder}", f"--python-version={python}", "--implementation=cp"),
            *(f"--platform={platform}_{machine}" for platform in _PLATFORMS),
            *packages.requirements(),
        ],
        capture_output=True,
        text=True,
    )
    if ran.returncode:
        raise CannotRun(f"pip found no wheels for Python {python} on {machine}:\n{ran.stderr}")
    return sorted(folder.glob("*.whl"))


def store(wheels_by_target, pack):
    """Replace the pack, with each wheel once. Returns its size."""
    wheels = {wheel.name: wheel for each in wheels_by_target.values() for wheel in each}
    size = sum(wheel.stat().st_size for wheel in wheels.values())
    if size >= _MOST_BYTES:
        raise CannotRun(
            f"The pack would take {size / 1e6:.1f} MB, and must stay under "
            f"{_MOST_BYTES / 1e6:.0f} MB. Drop a Python or a machine from tests/gpu/pack.py."
        )
    shutil.rmtree(pack, ignore_errors=True)
    pack.mkdir(parents=True)
    for wheel in wheels.values():
        shutil.copy(wheel, pack)
    index = {name: [wheel.name for wheel in each] for name, each in wheels_by_target.items()}
    (pack / packages.INDEX).write_text(json.dumps(index, indent=1) + "\n")
    return size


def main():
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(4) as pool:
        downloads = {}
        for python, machine in itertools.product(_PYTHONS, _MACHINES):
            name = packages.target(python, machine)
            downloads[name] = pool.submit(download, python, machine, Path(scratch, name))
        size = store({name: each.result() for name, each in downloads.items()}, packages.PACK)
    print(
        f"{packages.PACK} holds {size / 1e6:.1f} MB of wheels, for Python {_PYTHONS[0]} to "
        f"{_PYTHONS[-1]} on {' and '.join(_MACHINES)}."
    )


if __name__ == "__main__":
    try:
        main()
    except CannotRun as error:
        sys.exit(str(error))
