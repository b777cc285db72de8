"""The batch script. In an allocation, bash runs the same script, and srun makes a step. Pure."""

import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from meshproof.core.rendezvous import HOST_PORTS, TOKEN_VARIABLE
from meshproof.launchers.command import node_arguments
from meshproof.launchers.container import ENTRY_POINT
from meshproof.launchers.local_suite import SUPERVISOR
from meshproof.launchers.slurm import containers, job_folder, stored_settings
from meshproof.launchers.slurm.containers import Runtime
from meshproof.launchers.slurm.job_folder import JobFolder
from meshproof.launchers.slurm.request import Request

_FOR_PYXIS = ("--container-", "--no-container-")  # sbatch would put the script in the container
_LAST_IN_LINE = 1_000_000_000
# What a job exports for its own tasks, and srun would take as options for ours.
_OF_OTHER_TASKS = (
    "SLURM_{LABELIO,UNBUFFEREDIO,DISTRIBUTION,HINT,THREADS_PER_CORE,EXACT,EXCLUSIVE}",
    "SLURM_{CPUS,GPUS,TRES}_PER_TASK SLURM_NTASKS_PER_{GPU,CORE,SOCKET}",
    "SLURM_{GPUS,GPU_BIND,TRES_BIND} SRUN_CPUS_PER_TASK ${!SLURM_CPU_BIND@} ${!PET_@}",
)


def sbatch_command(request: Request, *how: str) -> list[str]:
    """SBATCH_* variables beat the script's options, and the command line beats those."""
    # There is no variable for the nodes, whose names may be too long for an argument.
    options = (each for each in _sbatch_options(request) if not each.startswith("--nodelist="))
    return ["sbatch", *how, *options]


def _sbatch_options(request: Request) -> list[str]:
    settings, options = request.settings, request.settings.launcher
    passed = options.passed.keys()
    default = [request.known.default_partition]
    chosen = request.partitions if request.asked_partitions or request.partitions != default else []
    wanted = {
        "job-name": job_folder.job_name(request.run),
        "nodes": settings.world.nodes,
        "ntasks-per-node": 1,
        "nodelist": ",".join(request.named),
        "partition": ",".join(chosen),
        "account": options.account,
        "reservation": options.reservation,
        "gpus-per-node": request.gpus,
        "time": "time" not in passed and request.minutes,
        "mem": not passed & {"mem", "mem-per-cpu", "mem-per-gpu"} and "0",
        "nice": settings.fleet.idle and "nice" not in passed and _LAST_IN_LINE,
        "chdir": request.workdir,
        "output": "/dev/null",
        "error": "/dev/null",
        "export": "ALL",
        "propagate": "propagate" not in passed and "NONE",  # a login node's limits are low
    }
    return [
        *(f"--{name}={value}" for name, value in wanted.items() if value),
        *["--exclusive"] * (not passed & {"exclusive", "oversubscribe"}),
        *(each for each in options.slurm_option if not each.startswith(_FOR_PYXIS)),
        "--no-requeue",
    ]


def render(request: Request) -> str:
    """Raises UsageError."""
    directives = () if request.held else map(_directive, _sbatch_options(request))
    parts = (["#!/bin/bash", *directives], _folder(request), _meeting(request), _step(request))
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"


def _directive(option: str) -> str:
    """sbatch splits these lines by rules of its own."""
    name, _, value = option.partition("=")
    if re.fullmatch(r"[\w%+,./:=@-]*", option):
        return f"#SBATCH {option}"
    quoted = re.sub(r'[\\"]', r"\\\g<0>", value or name).replace("\n", " ")
    return f'#SBATCH {name}="{quoted}"' if value else f'#SBATCH "{quoted}"'


def _folder(request: Request) -> Iterator[str]:
    name = JobFolder(request.workdir, request.run, "$SLURM_JOB_ID").path.name
    yield f"cd {shlex.quote(str(request.workdir))} || exit {job_folder.NO_FOLDER_EXIT}"
    yield f'folder="$PWD/{name}"'
    yield f'mkdir -p -m 700 "$folder" || exit {job_folder.NO_FOLDER_EXIT}'
    yield f'exec >>"$folder/{job_folder.SLURM_LOG}" 2>&1'
    yield f"""trap ': >"$folder/{job_folder.ENDED}"' EXIT"""
    if not request.held:
        yield "# A site can override --no-requeue, and a second attempt must not pass."
        yield f'((!SLURM_RESTART_COUNT)) || {{ : >"$folder/{job_folder.REQUEUED}"; exit 3; }}'
    body = "\n".join(_node(request))
    end = next(
        f"END{'_' * n}" for n in itertools.count() if f"END{'_' * n}" not in body.split("\n")
    )
    yield f"""cat >"$folder/{job_folder.NODE_SCRIPT}" <<'{end}'\n{body}\n{end}"""


def _meeting(request: Request) -> Iterator[str]:
    listing = 'scontrol show hostnames "$SLURM_JOB_NODELIST"'
    if request.held:
        listing = shlex.join(["printf", "%s\\n", *request.named])
    yield f'{listing} >"$folder/{job_folder.NODES}"'
    yield f'read -r first <"$folder/{job_folder.NODES}"'
    yield 'read -r address < <(sinfo -ahN -n "$first" -o %o)'
    yield "# Nodes may be shared, so take a port that is free here and below the ephemeral ones."
    yield f"until port=$(({HOST_PORTS.start} + RANDOM % {len(HOST_PORTS)}))"
    yield """  ! grep -qs ":$(printf %04X $port) " /proc/net/tcp /proc/net/tcp6; do :; done"""
    yield f"export {TOKEN_VARIABLE}=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \\n')"


def _step(request: Request) -> Iterator[str]:
    count, image = request.settings.world.nodes, request.image
    passed = request.settings.launcher.slurm_option
    own = [
        f"--job-name={job_folder.job_name(request.run)} --nodes={count} --ntasks={count}",
        f'--ntasks-per-node=1 --nodelist="$folder/{job_folder.NODES}" --chdir="$PWD" --export=ALL',
        "--whole --overlap --cpu-bind=none --mpi=none --kill-on-bad-exit=0 --wait=0",
        "--propagate=NONE" * ("propagate" not in request.settings.launcher.passed),
    ]
    yield from (f"unset {names}" for names in _OF_OTHER_TASKS)
    if image and image.needs_pull:
        yield f'apptainer --silent pull "$folder/image.sif" {shlex.quote(image.source)} || exit'
    if image and image.runtime is Runtime.PYXIS:
        folders = containers.mounts(request.settings.cases, request.workdir)
        own += [
            shlex.quote(f"--container-image={image.source}"),
            shlex.quote(f"--container-mounts={','.join(f'{each}:{each}' for each in folders)}"),
            '--container-workdir="$PWD" --no-container-mount-home',
        ]
        if request.on_accelerators:
            yield "export NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility"
    own.append(shlex.join(each for each in passed if request.held or each.startswith(_FOR_PYXIS)))
    task = f'/bin/sh "$folder/{job_folder.NODE_SCRIPT}" "$folder" "${{address:-$first}}" "$port"'
    yield " \\\n  ".join(["srun", *filter(None, own), f"{task} </dev/null"])


def _node(request: Request) -> Iterator[str]:
    """What each node runs, within the container if pyxis makes it."""
    settings, image = request.settings, request.image
    yield stored_settings.line(settings)
    yield "folder=$1 address=$2 port=$3 name=$SLURMD_NODENAME"
    yield f'line=$(grep -nxF -- "$name" "$folder/{job_folder.NODES}") || exit'
    yield "node=$((${line%%:*} - 1))"
    yield f'log="$folder/{job_folder.node_log("$node")}"'
    yield 'exec >"$log" 2>&1'
    yield "# NFS keeps what is written to itself for half a minute, unless the file is closed."
    yield 'while sleep 2 && kill -0 $$; do : >>"$log"; done >/dev/null 2>&1 &'
    yield "trap : INT TERM"
    yield from _caveat(request)
    variables, program = settings.world.environment, _program(request)
    if image:
        yield "unset PYTHONPATH PYTHONHOME"
        variables = {"PYTHONNOUSERSITE": "1"} | variables
    prefix = "APPTAINERENV_" if image and image.runtime is Runtime.APPTAINER else ""
    if prefix and request.on_accelerators:
        yield "gpus=; [ ! -e /dev/kfd ] || gpus=--rocm; [ ! -e /dev/nvidiactl ] || gpus=--nv"
    if settings.cases.shared_dir:
        shared = str(request.workdir / settings.cases.shared_dir)
        settings = replace(settings, cases=replace(settings.cases, shared_dir=shared))
    where = '--node-rank="$node" --name="$name" --address="$address" --port="$port"'
    assignments = (f"{prefix}{name}={shlex.quote(value)}" for name, value in variables.items())
    arguments = map(shlex.quote, node_arguments(settings, request.run))
    yield " \\\n  ".join([*assignments, program, where, *arguments])
    yield "code=$?"
    yield f"printf '\\n{job_folder.EXIT_LINE} %s\\n' $code"
    yield "exit $code"


def _caveat(request: Request) -> Iterator[str]:
    """torch cannot tell of GPUs that the job was not given."""
    given = "Slurm gave the job ${SLURM_GPUS_ON_NODE:-0} GPUs per node"
    if request.on_accelerators and (most := request.most_gpus):
        enough = f'[ "${{SLURM_GPUS_ON_NODE:-0}}" -ge {most} ]'
        yield f'{enough} || export MESHPROOF_CAVEAT="{given}, of up to {most}"'
    elif request.on_accelerators and not request.known.nodes:
        yield f'export MESHPROOF_CAVEAT="{given}, and the nodes may have more"'


def _program(request: Request) -> str:
    if not (image := request.image):
        return shlex.join(SUPERVISOR)
    if image.runtime is Runtime.PYXIS:
        return ENTRY_POINT
    folders = shlex.quote(",".join(containers.mounts(request.settings.cases, request.workdir)))
    source = '"$folder/image.sif"' if image.needs_pull else shlex.quote(image.source)
    gpus = " $gpus" * request.on_accelerators
    return f"apptainer exec --no-eval{gpus} --bind {folders} {source} {ENTRY_POINT}"
