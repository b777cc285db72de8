"""Checks that must not cost a fresh world. Tests pass this file to `--checks`."""

import os
import sys
from datetime import timedelta

import psutil
import pytest
import torch
import torch.distributed as dist

from meshproof.core.records import End, encode


def test_mismatch_on_one_rank(world, evidence):
    evidence.require(world.rank != 2, "noted on one rank")
    dist.barrier()


def test_assertion_after_the_last_collective(world):
    dist.barrier()
    assert world.rank != 3, "<b>&]]> \x1b[31m\x00\ud800 " + os.environ["STAGED_TOKEN"]


def test_everyone_raises():
    raise KeyError("alike on every rank")


def test_skipped():
    pytest.skip("not today")


@pytest.mark.xfail(reason="a waiver")
def test_expected_failure():
    raise AssertionError


@pytest.fixture
def failing_teardown():
    yield
    raise AssertionError("wrong at the end")


def test_skip_before_a_failure(failing_teardown):
    pytest.skip("no excuse")


def test_note_that_is_no_text(evidence):
    evidence.note(1.5)


def test_parity_that_compares_nothing(parity):
    assert parity


def test_noise(world):
    forged = encode("noisy", 0, 999, End())
    os.write(1, f"{forged}\n\r{forged}\n{os.environ['STAGED_TOKEN']}\n".encode())
    os.write(2, bytes(range(256)) * 4096)
    print("x" * 3_000_000)
    for number in range(40_000):
        sys.stdout.write(f"line {number} {'.' * 100}\n")
    dist.barrier()
    print("the last line")


def test_groups_outlast_the_case_timeout(mesh):
    for group in (dist.group.WORLD, mesh.dp.get_group(), mesh.tp.get_group()):
        assert group._get_backend(torch.device("cpu")).options._timeout > timedelta(seconds=4000)


def test_everything_listens_on_loopback(mesh):
    wrapper = psutil.Process().parent()
    torchrun = wrapper.parent()
    sockets = [
        connection
        for process in (psutil.Process(), torchrun, torchrun.parent())
        for connection in process.net_connections("inet")
    ]
    assert any(connection.status == psutil.CONN_LISTEN for connection in sockets)
    assert {c.laddr.ip.removeprefix("::ffff:") for c in sockets} == {"127.0.0.1"}


def test_environment(world):
    assert os.environ["STAGED_PLAIN"] == "a b=c"
    assert (world.nodes, world.node) == (2, world.rank // 2)
