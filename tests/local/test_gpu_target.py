"""`make test-gpu`: its refusals, verdicts and table. `make rehearse-gpu` runs its real stages."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from dataclasses import replace

import pytest

from tests.gpu import device, driver, pack, packages, running, stages, verdicts
from tests.gpu.errors import CannotRun
from tests.support import ROOT

GPU = device.Device("cuda", "2.11.0", "Some GPU")
STAGES = {stage.name: stage for stage in stages.plan(GPU)}
FACTS = {"device_name": GPU.name, "torch": GPU.torch, "backend": "nccl", "backend_version": "2.28"}

# Stands in for runner.py: leaves the results that the test laid beside its folder.
RUNNER = """
import json, pathlib, signal, sys, time
out = pathlib.Path(sys.argv[-1].removeprefix("--out="))
staged = json.loads(out.with_suffix(".json").read_text())
def end(*_):
    (out / "results.json").write_text(json.dumps(staged["results"]))
    sys.exit(staged["code"])
signal.signal(signal.SIGTERM, end)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
time.sleep(staged["sleep"])
end()
"""


def case(name, status="passed", **fields):
    blank = {"seconds": 1, "message": "", "detail": "", "culprits": [], "error": None}
    return {"id": name, "status": status, **blank, **fields}


def results(*cases, ranks=4, on="cuda:0"):
    every = [{"device": on, "facts": FACTS}] * ranks
    return {"reason": "the reason", "problems": [], "ranks": every, "cases": list(cases)}


def crash(after="passed", **changes):
    triggered = {"status": "error", "culprits": [3], "message": "device-side assert", **changes}
    return results(
        case("gpu_troubles::test_crash[strike]", **triggered),
        case("gpu_troubles::test_crash[healthy]", after),
    )


def hang(**changes):
    triggered = {"status": "error", "culprits": [3], "seconds": stages.HANG_SECONDS + 2}
    return results(
        case("gpu_troubles::test_hang[synchronize-strike]", **triggered),
        case("gpu_troubles::test_hang[synchronize-healthy]"),
        case("gpu_troubles::test_hang[all_reduce-strike]", **triggered | changes),
        case("gpu_troubles::test_hang[all_reduce-healthy]"),
    )


def burn_in(status="passed", **where):
    return results(
        case("compile::test_a", status, error=2e-6, bound=1e-5),
        case("recipes::test_large_transformer[fp32]", error=4e-5, bound=5e-5),
        case("recipes::test_large_transformer[bf16]", error=1e-2, bound=1e-1),
        case("recipes::test_of_a_torch_fault", "known", error=1.0, bound=5e-5),
        **{"ranks": 1, **where},
    )


def stage_runner(out, name, found, code, sleep=0):
    (out / f"{name}.json").write_text(json.dumps({"results": found, "code": code, "sleep": sleep}))


def drive(out, *names, on=GPU, seconds=600):
    plan, runner = [STAGES[name] for name in names], (sys.executable, "-c", RUNNER)
    code = driver.drive(plan, on, out, os.environ, time.monotonic() + seconds, runner)
    return code, (out / driver.TABLE).read_text()


def row(table, start):
    (found,) = (line.split() for line in table.splitlines() if line.startswith(f"{start}  "))
    return found


def target(tmp_path, *arguments, **variables):
    return subprocess.run(
        [sys.executable, "-m", "tests.gpu", f"--out={tmp_path}", *arguments],
        cwd=ROOT,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", **variables},
        capture_output=True,
        text=True,
    )


def test_with_no_gpu_it_says_so_with_torchs_warning_and_leaves_no_old_table(tmp_path):
    (tmp_path / driver.TABLE).write_text("PASS")
    (tmp_path / "sitecustomize.py").write_text(
        "import warnings; warnings.warn('CUDA initialization: the driver is too old')"
    )
    ran = target(tmp_path, PYTHONPATH=str(tmp_path))
    assert ran.returncode == 3
    refusal = ran.stderr.partition("Found no GPU, so nothing was tested")[2]
    assert "the driver is too old" in refusal
    assert "Traceback" not in ran.stderr
    assert not (tmp_path / driver.TABLE).exists()


def test_a_gpu_that_cannot_be_used_is_refused_in_its_drivers_words(tmp_path, standin):
    ran = target(tmp_path, **standin, STANDIN_BROKEN="0")
    assert ran.returncode == 3
    assert "no GPU that torch can use" in ran.stderr
    assert "device 0 is busy or unavailable" in ran.stderr
    assert "Traceback" not in ran.stderr


def test_stages_are_chosen_by_name(tmp_path):
    chosen = stages.plan(GPU, ["crash", "alone"])
    assert [stage.name for stage in chosen] == ["alone", "alone-burn-in", "crash"]
    ran = target(tmp_path, "hnag")
    assert ran.returncode == 2
    assert "no stage called hnag" in ran.stderr


@pytest.mark.parametrize(
    ("given", "narrowed"),
    [
        ({}, {"CUDA_VISIBLE_DEVICES": "0"}),
        ({"CUDA_VISIBLE_DEVICES": "GPU-b,2"}, {"CUDA_VISIBLE_DEVICES": "GPU-b"}),
        ({"HIP_VISIBLE_DEVICES": "5,6"}, {"HIP_VISIBLE_DEVICES": "5"}),
    ],
)
def test_only_the_first_visible_gpu_is_used(given, narrowed):
    assert device.only_the_first(GPU, given) == narrowed


def test_right_results_pass_and_each_family_shows_the_error_nearest_its_tolerance(tmp_path):
    stage_runner(tmp_path, "alone-burn-in", burn_in(), 0)
    stage_runner(tmp_path, "hang", hang(), 1)
    stage_runner(tmp_path, "crash", crash(), 1)
    code, table = drive(tmp_path, "alone-burn-in", "hang", "crash")
    assert code == 0, table
    assert (
        " ".join(row(table, "alone-burn-in")[1:-1]) == "right Some GPU 2.11.0 nccl 2.28 1 3 0 1 0"
    )
    assert row(table, "  recipes")[-3:] == ["4.0e-05", "5.0e-05", "80.0%"]
    assert table.splitlines()[-1].startswith("PASS on Some GPU")


@pytest.mark.parametrize(
    ("name", "found", "code", "why"),
    [
        ("alone-burn-in", burn_in("failed"), 1, "compile::test_a failed"),
        ("alone-burn-in", burn_in("skipped"), 0, "nothing passed in compile::"),
        ("alone-burn-in", burn_in(on="cpu"), 0, "its ranks were on ['cpu']"),
        ("alone-burn-in", burn_in(), 3, "exited with 3"),
        ("alone-burn-in", None, 2, "left no results"),
        ("selftest", results(case("faults::average-sums")), 0, "nothing passed in faults::"),
        ("hang", hang(culprits=[2]), 1, "the culprits are [2], not [3]"),
        ("hang", hang(culprits=[]), 1, "the culprits are [], not [3]"),
        ("hang", hang(culprits=[2, 3]), 1, "the culprits are [2, 3], not [3]"),
        ("hang", hang(seconds=0.1), 1, "not the staged one"),
        ("hang", results(), 1, "not in the plan"),
        ("hang", hang() | {"problems": ["node0 was lost"]}, 1, "node0 was lost"),
    ],
)
def test_a_wrong_result_fails_the_whole_and_the_next_stage_still_runs(
    tmp_path, name, found, code, why
):
    stage_runner(tmp_path, name, found, code)
    stage_runner(tmp_path, "crash", crash(), 1)
    code, table = drive(tmp_path, name, "crash")
    assert code == 1
    assert why in table
    assert [row(table, each)[1] for each in (name, "crash")] == ["WRONG", "right"]
    assert table.splitlines()[-1] == f"FAIL on Some GPU: a wrong result in {name}"


@pytest.mark.parametrize(
    ("found", "why"),
    [
        (crash(culprits=[0, 1, 2]), "the culprits are"),
        (crash(message="NameError"), "not the staged one"),
        (crash(status="passed"), "not the staged one"),
        (crash(after="not_run"), "did not recover"),
    ],
)
def test_a_crash_must_be_the_staged_one_and_be_pinned_and_outlived(found, why):
    (flaw,) = verdicts.crash_is_pinned(found)
    assert why in flaw


def test_the_table_says_when_the_device_is_the_standin(tmp_path):
    stage_runner(tmp_path, "alone-burn-in", burn_in(on="standin:0"), 0)
    code, table = drive(tmp_path, "alone-burn-in", on=replace(GPU, kind="standin"))
    assert code == 0, table
    assert "STAND-IN, no GPU" in " ".join(row(table, "alone-burn-in"))
    assert "the stand-in, which is no evidence about any GPU" in table.splitlines()[-1]


def test_a_stage_past_its_deadline_is_told_to_stop_and_its_reports_are_read(tmp_path):
    stage_runner(tmp_path, "crash", crash(), 1, sleep=3600)
    # The runner inherits this, so that the signal waits for it however slowly it starts.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        code, table = drive(tmp_path, "crash", seconds=running.GRACE_SECONDS + 1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert code == 1
    assert "stopped at its deadline" in table
    assert "nccl" in row(table, "crash")


def test_a_stage_with_no_time_left_is_a_wrong_result(tmp_path):
    code, table = drive(tmp_path, "crash", seconds=0)
    assert code == 1
    assert "no time was left" in table


def test_a_stage_that_hangs_leaves_the_later_ones_their_time():
    plan = stages.plan(GPU)
    assert 560 - stages.seconds_for(plan, 560) == sum(stage.reserved for stage in plan[1:])
    assert 0 < stages.seconds_for(plan, 60) < 60
    assert stages.seconds_for(plan[-1:], 60) == 60


def wheel(folder, name, text):
    path = folder / f"{name}-1-{text}.whl"
    with zipfile.ZipFile(path, "w") as made:
        made.writestr(f"{name}.py", text)
        made.writestr(f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
    return path


def test_the_pack_leaves_out_what_is_there_and_what_only_clusters_need():
    names = " ".join(packages.requirements())
    assert all(name in names for name in ("pydantic", "typer", "nvidia-ml-py"))
    assert not any(name in names for name in ("torch", "pytest", "docker", "kubernetes"))


def test_a_missing_package_is_named_until_a_pack_for_this_python_brings_it(tmp_path, monkeypatch):
    monkeypatch.setattr(packages, "requirements", lambda: ["pytest>=8", "absent>=1"])
    packed, site = tmp_path / "pack", tmp_path / "site"
    with pytest.raises(CannotRun, match=r"lacks absent, and there is no pack.*make pack-gpu"):
        packages.provide(site, packed)

    others = {"python3.0-vax": [wheel(tmp_path, "absent", "theirs")]}
    pack.store(others, packed)
    with pytest.raises(CannotRun, match="lacks absent, and the pack has none for python3"):
        packages.provide(site, packed)

    pack.store({packages.own_target(): [wheel(tmp_path, "absent", "ours")], **others}, packed)
    assert packages.provide(site, packed).startswith(str(site))
    assert (site / "absent.py").read_text() == "ours"


def test_a_pack_of_50_mb_is_refused(tmp_path):
    with (large := tmp_path / "large.whl").open("wb") as file:
        file.truncate(50_000_000)
    with pytest.raises(CannotRun, match="must stay under 50 MB"):
        pack.store({"any": [large]}, tmp_path / "pack")
    assert not (tmp_path / "pack").exists()
