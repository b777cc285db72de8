"""Starts small runs in a test's namespace, and says how they must end."""

import json
import re
import time
from xml.etree import ElementTree

from tests import support
from tests.support import MESHPROOF, REPORTS, STAGED, Running

SMALL = ("--device=cpu", "--ranks-per-node=1", "--profile=smoke")
ONE_CASE = ("-k", "test_matmul[float32]")  # a built-in one, for where --checks cannot be given
ENDLESS = (f"--checks={STAGED / 'endless.py'}", "-m", "endless")
TINY = (f"--checks={STAGED / 'tiny.py'}", "-m", "tiny")
LATE = "--start-timeout=3000"  # a run that does not give up early outlasts the test


def eventually(holds, what, seconds=300):
    """At a slow pace, since each look starts kubectl on the cores that the cluster needs."""
    return support.eventually(lambda: holds() or time.sleep(0.4), what, seconds)


def row(preflight, check):
    return re.search(rf"(?m)^{check} +(\w+) +(.*(\n +fix: .*)?)", preflight.output).group(1, 2)


class Runs:
    def __init__(self, namespace, image, folder):
        self.namespace, self.image, self.folder = namespace, image, folder
        self.started = []

    def command(self, *arguments, env=None, command=MESHPROOF):
        """Any command, in a folder of its own and with only the shipped Role."""
        arguments = [*arguments, "--namespace", self.namespace.name]
        folder = self.folder / f"command-{len(self.started)}"
        self.started.append(Running(arguments, folder, self.namespace.env | (env or {}), command))
        return self.started[-1]

    def start(self, *options, small=SMALL, **how):
        return self.command("run", "--on=k8s", "--image", self.image, *small, *options, **how)

    def run(self, *options, **how):
        return self.start(*options, **how).finish()

    def patch(self, container=None, **spec):
        """The option that patches the pod."""
        containers = {"containers": [{"name": "pytorch", **container}]} if container else {}
        path = self.folder / f"patch-{len(self.started)}.yaml"
        path.write_text(json.dumps({"spec": spec | containers}))
        return f"--pod-patch={path}"

    def staged(self, source):
        """The options that run only the checks in `source`."""
        (self.folder / "staged.py").write_text(source)
        return f"--checks={self.folder / 'staged.py'}", "-m", "staged"

    def pods(self, count, phases=("Running",)):
        def found():
            pods = [pod for pod in self.namespace.get("pods") if pod["status"]["phase"] in phases]
            return len(pods) == count and sorted(pods, key=lambda pod: pod["metadata"]["name"])

        return eventually(found, f"{count} pods to be {' or '.join(phases)}")

    def assert_incomplete(self, ran, *words):
        """Exit 3, with the cause named, the reports written, no node blamed and nothing left."""
        assert ran.code == 3, ran.output
        assert all((ran.out / report).exists() for report in REPORTS)
        assert ran.results["verdict"] == "incomplete"
        for word in words:
            assert word in ran.results["reason"]
            assert word in ran.output.splitlines()[-1]
        assert ElementTree.parse(ran.out / "junit.xml").find(".//error") is not None
        assert ran.results["suspects"] == []
        assert {node["verdict"] for node in ran.results["nodes"]} == {"untested"}
        self.namespace.assert_nothing_left()

    def close(self):
        for each in self.started:
            each.process.kill()
            each.process.wait()
