"""`--lock-memory` on real pods, and under Pod Security."""

from tests.cluster.runs import LATE, row

CHECKS = """
import ctypes, re, resource, tempfile
from pathlib import Path

def test_locks_past_the_limit():
    # The runtime's own limit may be infinite, and would then show nothing.
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (1 << 16, 1 << 16))
    block = ctypes.create_string_buffer(32 << 20)
    refused = ctypes.CDLL(None).mlock(block, ctypes.c_size_t(len(block)))
    assert not refused, "mlock was refused"

def test_has_ipc_lock_alone():
    effective = re.search(r"CapEff:\\s*(\\w+)", Path("/proc/self/status").read_text())[1]
    assert int(effective, 16) == 1 << 14

def test_writes_its_own_folders():
    for folder in ("/tmp", "/dev/shm"):
        with tempfile.TemporaryFile(dir=folder) as file:
            assert file.write(b"x") == 1
"""


def enforce(runs, level):
    label = f"pod-security.kubernetes.io/enforce={level}"
    runs.namespace.kubectl("label", "--overwrite", "ns", runs.namespace.name, label)


def test_only_a_pod_with_the_option_locks_memory_past_its_limit(runs):
    enforce(runs, "privileged")
    checks = runs.staged(CHECKS)
    both = [runs.start(*checks, *option) for option in (["--lock-memory"], [])]
    locking, plain = (each.finish() for each in both)
    assert (locking.code, list(locking.statuses().values())) == (0, ["passed"] * 3), locking.output
    assert list(plain.statuses().values()) == ["failed", "failed", "passed"], plain.output
    assert "mlock was refused" in plain.case("test_locks_past_the_limit")["message"]


def test_pod_securitys_refusal_names_the_option_and_both_fixes(runs):
    enforce(runs, "baseline")
    words = ("--lock-memory", "enforce=privileged", "LimitMEMLOCK")
    preflight = runs.command("preflight", "--device=cpu", "--lock-memory").finish()
    assert preflight.code == 3
    for state, finding in (row(preflight, check) for check in ("security", "admission")):
        assert (state, all(word in finding for word in words)) == ("blocked", True)
    unchecked = runs.run("--lock-memory", "--skip-preflight", LATE)
    runs.assert_incomplete(unchecked, "violates PodSecurity", *words)
