"""Fits the suite's hardware checks to the stand-in, as soon as a process loads them."""

import functools
import sys
import time
from dataclasses import fields, replace
from importlib.machinery import PathFinder

import torch

_EFFORT = "meshproof.testing.hardware.load"


class AfterEffortLoads:
    """For `sys.meta_path`. The suite cannot be imported while torch itself is being imported."""

    def find_spec(self, name, path, target=None):
        if name != _EFFORT or not (spec := PathFinder.find_spec(name, path)):
            return None
        load = spec.loader.exec_module

        def load_and_fit(effort):
            load(effort)
            _cut_down(effort)
            _watch_the_stopwatch()

        spec.loader.exec_module = load_and_fit
        return spec


def _cut_down(effort):
    """Around the function, since profiles set sizes of their own over `_ACCELERATOR`'s."""
    usual_effort_for = effort.effort_for
    # The stand-in's devices share cores, so no speed of theirs says anything.
    unjudged = {each.name: 0 for each in fields(effort.Effort) if each.name.startswith("slow_")}
    small = replace(effort._CPU, copy_bytes=4 * effort.MIB, most_bytes=4 * effort.MIB, **unjudged)

    @functools.wraps(usual_effort_for)
    def effort_for(world, *args, **kwargs):
        usual = usual_effort_for(world, *args, **kwargs)
        if world.device.type != "standin":
            return usual
        return replace(small, memory_share=usual.memory_share)  # of the little that it claims

    effort.effort_for = effort_for


def _watch_the_stopwatch():
    """On a GPU, a clock that is read while work is queued times only the launches."""
    perf_counter = time.perf_counter

    def stopwatch():
        if sys._getframe(1).f_globals.get("__name__", "").startswith("meshproof.testing.hardware"):
            assert torch.accelerator.current_stream().query(), "timed without a synchronize"
        return perf_counter()

    time.perf_counter = stopwatch
