"""One test's use of the Slurm cluster: as an ordinary user on its login node, or as its admin."""

import contextlib
import fcntl
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support import Running, eventually

NODES = ("node1", "node2", "node3", "node4")
USER = pwd.getpwnam("nobody")


class Slurm:
    def __init__(self, lab, root):
        self.lab, self.root = lab, root  # the lab's script, and the installation
        self.python = root / ".venv/bin/python"
        self.staged = root / "tests/staged"
        self.folder = self._users(Path(tempfile.mkdtemp(dir=root / "work")))
        self._started = []
        self._held = contextlib.ExitStack()

    def take(self, count):
        """Waits until so many nodes are this test's alone. Name them in every job."""
        nodes = eventually(lambda: self._try_to_take(count), f"{count} free nodes", 1200)
        # One that the last test has just resumed is `idle*` until it answers.
        eventually(lambda: all(self.state_of(node) == "idle" for node in nodes), "idle nodes")
        return nodes

    def state_of(self, node):
        return self.admin("sinfo", "-hN", "-n", node, "-o", "%T").strip()

    def _try_to_take(self, count):
        with (self.root / "locks/all").open("w") as turn, contextlib.ExitStack() as held:
            fcntl.flock(turn, fcntl.LOCK_EX)
            free = []
            for node in NODES:
                with contextlib.suppress(BlockingIOError):
                    lock = held.enter_context((self.root / "locks" / node).open("w"))
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    free.append(node)
                if len(free) == count:
                    self._held.enter_context(held.pop_all())
                    self.afterwards(self.admin, "scancel", f"--nodelist={','.join(free)}")
                    return free
        return None

    def start(self, *command, folder=None, env=None, as_admin=False):
        """As the user, by default in `self.folder`, with the installation's commands on PATH."""
        folder = folder or self.folder
        folder.mkdir(exist_ok=True)
        variables = {"PATH": f"{self.python.parent}:/usr/bin:/bin", "HOME": self.folder}
        user = pwd.getpwuid(0) if as_admin else USER
        variables |= {"USER": user.pw_name, "LANG": "C.UTF-8", **(env or {})}
        login = [
            *(self.lab, "enter", "control", "setpriv", "--clear-groups"),
            *(f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "env", "-i"),
            *(f"{name}={value}" for name, value in variables.items()),
        ]
        self._started.append(Running(command, self._users(folder), command=login))
        return self._started[-1]

    def run(self, *command, **how):
        return self.start(*command, **how).finish()

    def admin(self, *command):
        """What it prints, as root on the login node."""
        return self.control("enter", "control", *command)

    def control(self, *arguments):
        """A command of the lab itself, such as `node-stop 2`."""
        done = subprocess.run(
            [self.lab, *map(str, arguments)], capture_output=True, text=True, cwd="/", timeout=180
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def queue(self):
        """The jobs that were submitted from this test's folder and have not ended."""
        rows = self.admin("squeue", "--noheader", "--format=%i %T %r %Z").splitlines()
        return [row for row in rows if str(self.folder) in row]

    def afterwards(self, undo, *arguments):
        """Before the nodes go to the next test."""
        self._held.callback(undo, *arguments)

    def close(self):
        for each in self._started:
            each.process.kill()
            each.process.wait()
        with self._held:
            for row in self.queue():
                self.admin("scancel", row.split()[0])

    def _users(self, folder):
        shutil.chown(folder, USER.pw_uid, USER.pw_gid)
        return folder
