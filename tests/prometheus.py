"""Prometheus's own programs, on loopback. A test that needs one is skipped where it is absent."""

import contextlib
import re
import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import ROOT, eventually

RULES = ROOT / "examples/prometheus"
_PACKAGES = "Debian's packages prometheus and prometheus-pushgateway"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH: install {_PACKAGES}")


def promtool(*arguments, text=None):
    """What it has to complain of."""
    command = [program("promtool"), *arguments]
    ran = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
    return f"exit code {ran.returncode}: {ran.stdout}{ran.stderr}" if ran.returncode else ""


@contextlib.contextmanager
def serving(name, folder, *flags):
    """Gives its URL."""
    log = folder / f"{name}.log"
    with log.open("wb") as output:
        command = [program(name), "--web.listen-address=127.0.0.1:0", *flags]
        process = subprocess.Popen(command, stdout=output, stderr=output)

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"address=(127\.0\.0\.1:[1-9]\d*)\s", log.read_text())

    try:
        yield f"http://{eventually(address, f'{name} to listen')[1]}"
    finally:
        process.kill()
        process.wait()


def samples(text, name, *labels):
    """The values of one metric, by these of its labels."""
    found = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {
        " ".join(each.labels.get(label, "") for label in labels): each.value
        for each in found
        if each.name == name
    }


def verdicts(text):
    held = samples(text, "meshproof_node_verdict", "node", "verdict")
    return sorted(name for name, value in held.items() if value)
