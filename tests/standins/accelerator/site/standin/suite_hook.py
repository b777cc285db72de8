"""Fits the suite's hardware checks to the stand-in, as soon as a process loads them."""

import functools
import sys
import time
from dataclasses import fields, replace
from importlib.machinery import PathFinder

import torch

_PROFILES = "meshproof.testing.hardware.load"
_TIMING = ("meshproof.testing.clocks", "meshproof.testing.hardware")


class AfterProfilesLoad:
    """For `sys.meta_path`. The suite cannot be imported while torch itself is being imported."""

    def find_spec(self, name, path, target=None):
        if name != _PROFILES or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def load_and_fit(module):
            execute(module)
            _cut_down(module)
            _watch_the_stopwatch()

        spec.loader.exec_module = load_and_fit
        return spec


def _cut_down(module):
    """Around the function, since profiles set sizes of their own over `_ACCELERATOR`'s."""
    usual_load_for = module.load_for
    # The stand-in's devices share cores, so no speed of theirs says anything.
    unjudged = {
        each.name: 0 for each in fields(module.LoadProfile) if each.name.startswith("slow_")
    }
    small = replace(module._CPU, copy_bytes=4 * module.MIB, most_bytes=4 * module.MIB, **unjudged)
    small = replace(small, load_seconds=0.5)  # in which the sensors are read more than once

    @functools.wraps(usual_load_for)
    def load_for(world, *args, **kwargs):
        usual = usual_load_for(world, *args, **kwargs)
        if world.device.type != "standin":
            return usual
        return replace(small, memory_share=usual.memory_share)  # of the little that it claims

    module.load_for = load_for


def _watch_the_stopwatch():
    """On a GPU, a clock that is read while work is queued times only the launches."""
    perf_counter = time.perf_counter

    def stopwatch():
        if sys._getframe(1).f_globals.get("__name__", "").startswith(_TIMING):
            assert torch.accelerator.current_stream().query(), "timed without a synchronize"
        return perf_counter()

    time.perf_counter = stopwatch
