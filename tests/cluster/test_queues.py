"""Time in a queue. The tests stand in for Kueue, by suspending and resuming the Job as it does."""

import json

from tests.cluster.runs import TINY, eventually

QUEUED = ("--queue=team", "--skip-preflight", "--name=queued")


def suspend(runs, suspended):
    patch = json.dumps({"spec": {"suspend": suspended}})
    runs.namespace.kubectl("patch", "job", "queued", "--patch", patch)


def test_the_queue_has_a_limit_of_its_own(runs):
    ran = runs.run(*QUEUED, "--start-timeout=0.1", "--queue-timeout=3")
    runs.assert_incomplete(ran, "still queued after 3 s", "in team", "--queue-timeout")


def test_another_scheduler_that_places_nothing_is_a_queue(runs):
    ran = runs.run(runs.patch(schedulerName="volcano"), "--start-timeout=0.1", "--queue-timeout=3")
    runs.assert_incomplete(ran, "still queued", "volcano")


def test_a_run_that_is_sent_back_before_it_starts_waits_again(runs):
    running = runs.start(*QUEUED, "--selector=no-such-label")

    def shown(text, times):
        running.wait_for(lambda: running.output.count(text) == times, text)

    for times in (1, 2):
        shown("queued: in team", times)
        suspend(runs, False)
        shown("left the queue after", times)
        shown("waiting: Unschedulable", times)
        suspend(runs, True)
    running.process.terminate()
    assert running.finish().code == 143


def test_a_run_that_the_queue_preempts_condemns_no_node(runs, on_two_nodes):
    running = runs.start(*QUEUED, "--nodes=3", on_two_nodes)
    running.wait_for(lambda: "queued: " in running.output, "the queue")
    assert runs.namespace.get("pods") == []
    suspend(runs, False)
    running.wait_for(lambda: list(running.out.glob("logs/node-*")), "a node's log")
    suspend(runs, True)
    runs.assert_incomplete(running.finish(), "was suspended")


def test_a_second_attempt_that_no_runner_saw_begin_is_no_pass(runs):
    assert runs.run(*QUEUED, *TINY, "--detach").code == 0
    suspend(runs, False)
    runs.pods(1)
    suspend(runs, True)
    eventually(lambda: not runs.namespace.get("pods"), "the first pod to go")
    suspend(runs, False)
    ran = runs.command("attach", "queued").finish()
    runs.assert_incomplete(ran, "second attempt")
    assert set(ran.statuses().values()) == {"passed"}
