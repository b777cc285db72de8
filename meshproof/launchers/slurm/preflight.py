"""What is in the way of a run. A run checks too, since Slurm would only keep it waiting."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from meshproof.core.errors import LaunchError
from meshproof.core.text import counted, some_of
from meshproof.launchers.fleet_choice import guess
from meshproof.launchers.interface import Finding, State
from meshproof.launchers.slurm import client, containers, script
from meshproof.launchers.slurm.containers import Runtime
from meshproof.launchers.slurm.explanations import SHARE_THE_FOLDER
from meshproof.launchers.slurm.request import Request


def require(request: Request) -> None:
    """Raises LaunchError."""
    _raise_if_blocked(*access(request), *_capacity(request))


def require_access(request: Request) -> None:
    _raise_if_blocked(*access(request))


def _raise_if_blocked(*findings: Finding) -> None:
    for finding in findings:
        if finding.state is State.BLOCKED:
            raise LaunchError(f"{finding.text}. {finding.fix}".strip())


def examine(request: Request) -> list[Finding]:
    script.render(request)  # a path that cannot be mounted is wrong usage
    try:
        version, request = client.call("sinfo", "--version").strip(), request.informed()
    except LaunchError as error:
        return [Finding("slurm", State.BLOCKED, str(error))]
    held = f", in the allocation of job {request.held.job}" if request.held else ""
    found = [Finding("slurm", State.OK, version + held), *access(request), *_capacity(request)]
    return found if request.held else [*found, _dry_run(request)]


def access(request: Request) -> Iterator[Finding]:
    yield _folder(request.workdir)
    if image := request.image:
        text = f"{image.source}, through {image.runtime.value}"
        if image.runtime is Runtime.PYXIS and not containers.has_pyxis():
            fix = "Give Apptainer a .sif file, or docker://NAME."
            yield Finding(
                "image", State.BLOCKED, f"{image.source} needs pyxis, which srun lacks", fix
            )
        elif image.runtime is Runtime.APPTAINER and not shutil.which("apptainer"):
            fix = "If the nodes lack it too, load its module first."
            yield Finding("image", State.WARNING, f"{text}, which is not on PATH here", fix)
        else:
            yield Finding("image", State.OK, text)
    if request.known.nodes and not request.held:
        yield from _partitions(request)


def _folder(workdir: Path) -> Finding:
    if not os.access(workdir, os.W_OK):
        return Finding("folder", State.BLOCKED, f"you may not write to {workdir}", SHARE_THE_FOLDER)
    if workdir.is_relative_to(tempfile.gettempdir()):
        text = f"the nodes write their logs to {workdir}, and may each have their own"
        return Finding("folder", State.WARNING, text, SHARE_THE_FOLDER)
    return Finding("folder", State.OK, f"the nodes write their logs to {workdir}")


def _partitions(request: Request) -> Iterator[Finding]:
    known, names = request.known.partitions, request.partitions
    if missing := [name for name in names if name not in known]:
        fix = f"It has {some_of(known)}."
        yield Finding("partition", State.BLOCKED, f"Slurm has no partition {missing[0]}", fix)
    elif names and all(known[name].state != "up" for name in names):
        text = f"the partition {names[0]} is {known[names[0]].state}"
        yield Finding("partition", State.BLOCKED, text, "Choose another --partition.")
    elif (most := request.most_minutes) and (request.settings.cases.duration or 0) >= 60 * most:
        text = f"the partition ends a job after {counted(most, 'minute')}"
        fix = "Lower --duration, or choose another --partition."
        yield Finding("partition", State.BLOCKED, text, fix)
    elif names:
        yield Finding("partition", State.OK, ", ".join(names))


def _capacity(request: Request) -> Iterator[Finding]:
    if not request.known.nodes:
        yield Finding("nodes", State.UNKNOWN, "Slurm does not show you its nodes")
    elif not request.held:
        yield (nodes := _nodes(request))
        if request.chooses_gpus and nodes.state is not State.BLOCKED:
            yield gpus(request)


def _nodes(request: Request) -> Finding:
    def blocked(text: str, fix: str) -> Finding:
        return Finding("nodes", State.BLOCKED, text, fix)

    known, count = request.known, request.settings.world.nodes
    if unknown := [name for name in request.named if name not in known.nodes]:
        return blocked(f"Slurm has no node {some_of(unknown)}{guess(unknown[0], known.nodes)}", "")
    if request.named and not known.partition_of(request.named, request.asked_partitions):
        among = "no partition" + " of --partition" * bool(request.asked_partitions)
        where = (f"{n.name} is in {', '.join(n.partitions)}" for n in request.candidates)
        return blocked(f"{among} has all the nodes: {some_of(where, 3)}", "Name those of one.")
    usable = request.usable
    if len(usable) < count:
        unfit = (f"{n.name} is {n.condition}" for n in request.candidates if n.is_out_of_service)
        text = f"the run needs {counted(count, 'node')}, and {len(usable)} can take a job"
        return blocked(
            ": ".join(filter(None, [text, some_of(unfit, 3)])), "Choose fewer nodes, or others."
        )
    free = [n for n in usable if not n.is_busy and (request.reserved or not n.is_reserved)]
    text = f"{len(free)} of {counted(len(request.candidates), 'node')} are free"
    if len(free) < count:
        return Finding("nodes", State.WARNING, f"{text}, so the job will wait")
    return Finding("nodes", State.OK, text)


def gpus(request: Request) -> Finding:
    world, everywhere = request.settings.world, request.known.nodes.values()
    if not (having := [node for node in everywhere if node.gpus]):
        text = "Slurm lists no GPU, so each node must find its own"
        return Finding("gpus", State.WARNING, text, "To test the CPUs, add --device cpu.")
    usable = request.usable
    if (count := sum(bool(node.gpus) for node in usable or request.candidates)) < world.nodes:
        partitions = some_of(dict.fromkeys(p for node in having for p in node.partitions))
        text = f"the run needs {counted(world.nodes, 'node')} with GPUs, and {count} can take it"
        fix = f"Choose among those of --partition {partitions}, or add --device cpu."
        return Finding("gpus", State.BLOCKED, text, fix)
    if (world.ranks_per_node or 0) > request.gpus and world.backend != "gloo":
        text = f"{world.ranks_per_node} ranks need as many GPUs, and the nodes have {request.gpus}"
        return Finding("gpus", State.BLOCKED, text, "Lower --ranks-per-node.")
    return Finding("gpus", State.OK, f"{request.gpus} on each node")


def _dry_run(request: Request) -> Finding:
    command = script.sbatch_command(request, "--test-only")
    try:
        said = client.call(*command, stdin=script.render(request), with_errors=True)
    except LaunchError as error:
        return Finding("submit", State.BLOCKED, str(error))
    return Finding("submit", State.OK, said)
