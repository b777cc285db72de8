"""Checks that plain pytest would pass though they have not earned it, and some that leak."""

import json
import os
import threading

import pytest
import torch

RELEASED = threading.Event()
LATE = threading.Thread(target=lambda: RELEASED.wait() / 0)


@pytest.mark.xfail(reason="wrong from the second seed on")
def test_marked(seed):
    assert seed == 0


def test_gives_up_later(seed, world):
    if seed and world.rank:
        pytest.xfail("not this seed")


def test_skips_later(seed):
    if seed:
        pytest.skip("not this seed")


@pytest.mark.parametrize("value", [False, torch.tensor([True, False])], ids=["bool", "tensor"])
def test_returns_wrong(value):
    return value


@pytest.mark.parametrize("value", [True, [], torch.zeros(2)], ids=["bool", "list", "tensor"])
def test_returns_harmless(value):
    return value


def test_thread():
    thread = threading.Thread(target=pytest.fail, args=["the sum is wrong"])
    thread.start()
    thread.join()


def test_leaves_a_thread(seed):
    if not seed:
        LATE.start()


def test_is_running_when_that_fails():
    RELEASED.set()
    LATE.join()


def test_swapped(evidence):
    evidence.require("the sum is wrong", False)


class TestWithConstructor:
    def __init__(self):
        pass

    def test_never(self):
        raise AssertionError


class TestSettings:
    def __init__(self):
        self.size = 1


def test_shortened():
    assert os.environ["MY_TOKEN"] == "another"


def test_escaped(evidence):
    print(json.dumps(os.environ["MY_PASSWORD"]))
    evidence.caveat(f"tried {os.environ['MY_TOKEN']}")
    raise KeyError(os.environ["MY_PASSWORD"])


@pytest.mark.parametrize("value", [os.environ["MY_TOKEN"], os.environ["MY_PASSWORD"], "plain"])
def test_in_an_id(value):
    pass
