"""That the stand-in accelerator is worth running on: it refuses what a GPU would."""

import os
import subprocess
import sys

import pytest

from tests.standins.accelerator import compiler
from tests.support import ROOT, STAGED, meshproof

SLIPS = ("--ranks-per-node=1", f"--checks={STAGED / 'standin_slips.py'}", "-mstandin_slips")
SYMPTOMS = {
    "test_cpu_call": "Expected all tensors to be on the same device",
    "test_synchronize_before_reading": "the host holds [nan",
    "test_synchronize_before_timing": "timed without a synchronize",
}


def test_its_own_tests_pass(standin):
    own = "tests/standins/accelerator/own_tests.py"
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", own],
        cwd=ROOT,
        env={**os.environ, **standin, "STANDIN_DEVICES": "3", "STANDIN_BROKEN": "2"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_a_missing_cpu_call_or_synchronize_fails_on_it(standin, tmp_path):
    ran = meshproof("run", *SLIPS, folder=tmp_path, env=standin)
    assert ran.code == 1, ran.output
    for check, symptom in SYMPTOMS.items():
        assert ran.case(f"{check}[slip]")["status"] in ("failed", "error")
        assert symptom in ran.case(f"{check}[slip]")["message"]
        assert ran.case(f"{check}[mended]")["status"] == "passed"


def test_the_same_slips_pass_on_the_cpu(standin, tmp_path):
    ran = meshproof("run", "--device=cpu", *SLIPS, folder=tmp_path, env=standin)
    assert ran.code == 0, ran.output
    for check in SYMPTOMS:
        assert ran.case(f"{check}[slip]")["status"] == "passed"


def test_a_missing_compiler_is_an_error_that_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(tmp_path / "absent"))
    with pytest.raises(compiler.CannotCompile, match=r"Install g\+\+"):
        compiler.library(tmp_path)
