"""Why a job waits or has ended, in Slurm's own words and with what to do about it. Pure."""

import re
from collections.abc import Sequence

from meshproof.core.text import some_of
from meshproof.launchers.slurm.allocation import expanded
from meshproof.launchers.slurm.inventory import Node
from meshproof.launchers.slurm.job_folder import NO_FOLDER_EXIT
from meshproof.launchers.slurm.jobs import Job

SHARE_THE_FOLDER = "Start meshproof in a folder that you may write and that all nodes share."

_MORE_TIME = "Ask for another limit, as in --slurm-option=--time=4:00:00."
# The reasons for which a job would wait for ever.
_HOPELESS = {
    r"PartitionTimeLimit|\w*MaxWall\w*": _MORE_TIME,
    r"Partition(Config|NodeLimit)|BadConstraints|\w*PerJob\w*|\w*Max\w*PerNode\w*": (
        "Ask for less, or choose another --partition."
    ),
    r"(Account|QOS)NotAllowed|Invalid(Account|QOS)": "Check --account and the job's QOS.",
    r"DependencyNeverSatisfied|ReservationDeleted|JobHeldAdmin|.*requeued.held": "",
}
_MEANINGS = {
    "Resources": "other jobs hold the nodes",
    "Priority": "other jobs come first",
}
_TAKEN = re.compile(r"Resources|Priority|ReqNodeNotAvail.*|Nodes required for job .*")
_FIXES = {
    "TIMEOUT": _MORE_TIME,
    "PREEMPTED": "Run it again, under a reservation or a QOS that is not preempted.",
    "OUT_OF_MEMORY": "Ask for more, as in --slurm-option=--mem=0.",
}
_PREFIX = re.compile(r"^(\[[^]]*\] )?((srun|slurmstepd[\w.-]*): )?(error: )?")
_ANNOUNCEMENT = re.compile(r"\*\*\* |Node failure")
_ROUTINE = re.compile(
    r"Job step aborted|forcing job termination|launch/slurm|got SIGCONT|cpu binding|Terminated$"
)
_TASK_ENDED = re.compile(r"^srun: error: (\S+): tasks? [\d,-]+: (.*)", re.MULTILINE)
_MOST_LINES = 3


def waiting(job: Job) -> str:
    meaning = _MEANINGS.get(job.reason)
    return f"job {job.id} is {_state(job)}" + (f": {meaning}" if meaning else "")


def are_nodes_taken(job: Job) -> bool:
    return bool(_TAKEN.fullmatch(job.reason))


def fix_if_hopeless(job: Job) -> str | None:
    return next((fix for why, fix in _HOPELESS.items() if re.fullmatch(why, job.reason)), None)


def ending(job: Job, log: str, unfit: Sequence[Node], seen: bool) -> str:
    """`unfit` are its nodes that are now out of service. `seen` is whether its folder was."""
    said = (own_words(log), some_of((f"{n.name} is {n.condition}" for n in unfit), 3))
    told = f"Slurm reports job {job.id} as {_state(job)}"
    if job.state == "RUNNING":
        told = f"srun has ended in job {job.id}"
    fix = _FIXES.get(job.state, "")
    if job.exit_code == NO_FOLDER_EXIT and not seen:
        told = (
            f"job {job.id} could not make its folder in {job.workdir} on {some_of(job.nodes[:1])}"
        )
        fix = SHARE_THE_FOLDER
    elif job.state in ("COMPLETED", "FAILED") and not (seen or unfit):
        fix = f"Its folder has not appeared here. {SHARE_THE_FOLDER}"
    details = "; ".join(filter(None, said))
    return ". ".join(
        filter(None, [f"{told}: {details}" if details else told, fix.removesuffix(".")])
    )


def own_words(log: str) -> str:
    """Why Slurm stopped the job, or else the first things that it, pyxis or the shell said."""
    lines = [line for line in log.splitlines() if not _TASK_ENDED.match(line)]
    telling = list(filter(_ANNOUNCEMENT.search, lines)) or lines
    said = dict.fromkeys(_PREFIX.sub("", line).strip(" *.") for line in telling)
    return "; ".join([line for line in said if line and not _ROUTINE.search(line)][:_MOST_LINES])


def ended_tasks(log: str) -> dict[str, str]:
    """What srun said of each node's task, as in `Exited with exit code 2`."""
    return {name: how for names, how in _TASK_ENDED.findall(log) for name in expanded(names)}


def failed_nodes(log: str) -> set[str]:
    return {name for names in re.findall(r"Node failure on (\S+)", log) for name in expanded(names)}


def _state(job: Job) -> str:
    return f"{job.state} ({job.reason})" if job.reason else job.state
