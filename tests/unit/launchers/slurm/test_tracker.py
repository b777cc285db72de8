import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshproof.core.errors import LaunchError
from meshproof.core.records import NodeExited, NodePlaced
from meshproof.launchers.events import Behind, Line, Progress, RunProblem
from meshproof.launchers.interface import NodesTaken, Outage
from meshproof.launchers.slurm.job_folder import JobFolder, NodeLogs
from meshproof.launchers.slurm.jobs import Queue
from meshproof.launchers.slurm.tracker import Tracker
from tests.settings import load

STOPPED = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-12-29T03:47:36 DUE TO {} ***\n"


class Followed:
    """Job 7, on n1 and n2."""

    def __init__(self, slurm, workdir, **options):
        self.slurm, self.folder, self.events = slurm, JobFolder(workdir, "r", "7"), []
        settings = load({"on": "slurm", "nodes": 2, **options})
        self.tracker = Tracker(settings, self.folder, Queue(), self.events.append)

    def write(self, name, text=""):
        self.folder.path.mkdir(exist_ok=True)
        with (self.folder.path / name).open("a") as file:
            file.write(text)

    def begin(self, *nodes):
        self.slurm.job("RUNNING")
        self.write("nodes", "n1\nn2\n")
        for node in nodes:
            self.write(f"node-{node}.log", "hello\n")
        self.look()

    def exit(self, node, code):
        self.write(f"node-{node}.log", f"\nmeshproof-node exited with {code}\n")

    def look(self, seconds=1):
        for _ in range(seconds):
            if not self.tracker.is_done:
                self.slurm.wait(1)
                self.tracker.look()

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def blamed(self):
        return [event.node for event in self.of(NodeExited) if event.crashed]

    def problem(self):
        assert self.tracker.is_done
        return self.of(RunProblem)[0].why


@pytest.fixture
def job(slurm, tmp_path):
    return Followed(slurm, tmp_path)


@given(
    lines=st.lists(st.binary(min_size=1).map(lambda each: each.replace(b"\n", b" ") * 500)),
    size=st.integers(500, 3000),
)
def test_lines_arrive_whole_however_they_were_written(tmp_path, lines, size):
    folder = JobFolder(tmp_path, "r", "7")
    folder.path.mkdir(exist_ok=True)
    logs, read = NodeLogs(folder), []
    data = b"\n".join([*lines, b"", b"meshproof-node exited with 3\n"])
    with (folder.path / "node-0.log").open("wb", buffering=0) as file:
        for start in range(0, len(data), size):
            file.write(data[start : start + size])
            read += logs.new_lines(0)
    assert (read, logs.exit_codes) == (lines, {0: 3})


def test_the_logs_end_a_run_whatever_the_jobs_state(job, slurm):
    job.begin(0, 1)
    slurm.job("FAILED", "NonZeroExitCode")
    job.exit(0, 0)
    job.exit(1, 0)
    job.look()
    placed = [NodePlaced(0, "n1"), Line(0, b"hello"), NodePlaced(1, "n2"), Line(1, b"hello")]
    assert job.events == [*placed, *(NodeExited(node, "exited with code 0") for node in (0, 1))]


def test_a_completed_job_whose_logs_do_not_end_is_a_problem(job, slurm):
    job.begin(0, 1)
    slurm.job("COMPLETED")
    job.look(30)
    assert "job 7 as COMPLETED" in job.problem()


@pytest.mark.parametrize(
    ("state", "more", "due_to", "said"),
    [
        ("TIMEOUT", {"reason": "TimeLimit"}, "TIME LIMIT", "TIMEOUT (TimeLimit): STEP 7.0 ON n1"),
        ("PREEMPTED", {}, "PREEMPTION", "DUE TO PREEMPTION. Run it again"),
        ("RUNNING", {"preempted": "2026-12-29T03:47:36"}, "", "as PREEMPTED"),
        ("COMPLETING", {}, "", "as CANCELLED by 0"),
        ("SUSPENDED", {}, "", "as SUSPENDED"),
        ("PENDING", {"restarts": 1, "reason": "BeginTime"}, "JOB REQUEUE", "as REQUEUED"),
    ],
)
def test_what_slurm_did_is_named_and_no_node_is_blamed(job, slurm, state, more, due_to, said):
    job.begin(0, 1)
    slurm.job(state, **more)
    slurm.answers["sacct"] = "CANCELLED by 0" if state == "COMPLETING" else state
    job.write("slurm.log", "srun: a site's banner\n" + STOPPED.format(due_to) * bool(due_to))
    job.exit(0, 143)
    job.exit(1, 137)
    job.look(30)
    assert said in job.problem()
    assert [event.removed for event in job.of(NodeExited)] == [True, True]


def test_a_node_that_is_killed_in_a_running_job_has_crashed(job):
    job.begin(0, 1)
    job.exit(1, 137)
    job.look()
    assert job.of(NodeExited) == [NodeExited(1, "was killed by SIGKILL", crashed=True)]


def test_only_the_dead_node_is_blamed_when_slurm_is_the_quicker(job, slurm):
    job.begin(0, 1)
    slurm.job("NODE_FAIL", "NodeDown")
    slurm.node("n2", state="down*", why="Not responding")
    job.exit(0, 143)
    job.look(30)
    assert "NODE_FAIL (NodeDown): n2 is down* (Not responding)" in job.problem()
    assert job.blamed() == [1]


@pytest.mark.parametrize(("state", "blamed"), [("allocated*", [1]), ("allocated", [])])
def test_slurm_gets_some_time_to_notice_a_silent_node(job, slurm, state, blamed):
    job.begin(0, 1)
    slurm.node("n2", state=state)
    job.exit(0, 1)
    job.look(100)
    assert (job.of(Behind), job.blamed()) == ([Behind(True)], [])
    job.look(100)
    assert (job.of(Behind), job.blamed()) == ([Behind(True), Behind(False)], blamed)


def test_a_job_that_was_requeued_cannot_pass_on_its_first_logs(job):
    job.write("requeued")
    job.exit(0, 0)
    job.exit(1, 0)
    job.begin()
    assert "requeued" in job.problem()


def test_a_failed_prolog_is_named_though_the_job_has_lost_its_nodes(job, slurm):
    slurm.job("PENDING", "launch failed requeued held", restarts=1, nodes="")
    slurm.node("n1", state="drained", why="a new fan")
    slurm.node("n2", state="drained", why="Prolog error")
    job.look()
    assert job.problem().endswith("(launch failed requeued held): n2 is drained (Prolog error)")


def test_a_waiting_job_says_why_and_asks_slurm_seldom(job, slurm):
    slurm.job("PENDING", "Priority", nodes="")
    job.look(600)
    assert job.events == [Progress("job 7 is PENDING (Priority): other jobs come first")]
    assert len(slurm.called("squeue")) < 60


@pytest.mark.parametrize(
    ("reason", "options", "said"),
    [
        ("PartitionTimeLimit", {}, "would never start. Ask for another limit"),
        ("QOSMaxGRESPerJob", {}, "would never start. Ask for less"),
        ("Resources", {"queue_timeout": "5"}, r"after 5 s, job 7 is PENDING \(Resources\)"),
        ("Resources", {"start_timeout": "6"}, "after 6 s"),
    ],
)
def test_a_wait_has_an_end(slurm, tmp_path, reason, options, said):
    slurm.job("PENDING", reason, nodes="")
    with pytest.raises(LaunchError, match=said):
        Followed(slurm, tmp_path, **options).look(10)


@pytest.mark.parametrize(
    ("shown", "code"), [("0", 0), ("18688", 73), ("15", 0), ("0:0", 0), ("73:0", 73), ("0:15", 0)]
)
def test_a_job_is_known_in_each_versions_form_of_its_exit_code(slurm, shown, code):
    slurm.job("FAILED", status=shown)
    assert Queue().job("7", 0).exit_code == code


@pytest.mark.parametrize("status", [0, 73 << 8])
def test_a_folder_that_the_nodes_do_not_share_is_named(job, slurm, status):
    slurm.job("FAILED" if status else "COMPLETED", status=status)
    job.look(10)
    assert "a folder that you may write and that all nodes share" in job.problem()


def test_a_node_whose_task_cannot_start_is_not_waited_for(job):
    job.begin(0)
    job.write("slurm.log", "/bin/sh: 0: cannot open node.sh: No such file\n")
    job.write("slurm.log", "srun: error: n2: task 1: Exited with exit code 2\n")
    job.look(10)
    (ended,) = job.of(NodeExited)
    assert (ended.node, ended.crashed) == (1, False)
    assert "cannot open node.sh" in ended.why


def test_a_run_goes_on_while_the_controller_is_away(job, slurm):
    job.begin(0, 1)
    slurm.answers["squeue"] = Outage("squeue: Unable to contact slurm controller")
    job.look(10)
    job.exit(0, 0)
    job.exit(1, 0)
    job.look()
    assert job.tracker.is_done
    assert not job.of(RunProblem)


def test_one_question_serves_all_the_jobs_of_a_fleet(slurm):
    queue, ids = Queue(), [str(number) for number in range(50)]
    for each in ids:
        slurm.job("RUNNING", id=each)
        queue.job(each, slurm.now)
    slurm.calls.clear()
    slurm.job("TIMEOUT", id="49")
    slurm.wait(1)
    assert [queue.job(each, slurm.now).has_ended for each in ids] == [False] * 49 + [True]
    assert len(slurm.calls) == 1


@pytest.mark.parametrize("state", ["PREEMPTED", "SUSPENDED", "TIMEOUT", "NODE_FAIL", "CANCELLED"])
def test_only_a_job_that_made_room_was_preempted(job, slurm, state):
    job.begin(0, 1)
    slurm.job(state)
    job.look(30)
    assert {each.preempted for each in job.of(NodeExited)} == {state in ("PREEMPTED", "SUSPENDED")}


def test_an_idle_job_does_not_wait_for_nodes_that_were_taken(slurm, tmp_path):
    slurm.job("PENDING", "Resources")
    Followed(slurm, tmp_path).look(120)
    with pytest.raises(NodesTaken, match="other jobs hold the nodes"):
        Followed(slurm, tmp_path, idle=True).look(120)
