"""What the cluster says of a pod."""

import pytest

from meshproof.launchers.kubernetes import status, waiting


def pod(state=None, **more):
    container = {"name": "pytorch", "containerID": "containerd://1", "state": state or {}}
    sidecar = {"name": "sidecar", "state": {"running": {}}}
    whole = {"containerStatuses": [sidecar, container], **more}
    return {"metadata": {}, "spec": {"nodeName": "gpu-1"}, "status": whole}


def ended(code, reason="Error", **more):
    return pod({"terminated": {"exitCode": code, "reason": reason}}, **more)


def disrupted(reason):
    return {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}]}


@pytest.mark.parametrize(
    ("found", "deleted", "words", "crashed", "removed"),
    [
        (ended(1), None, "exited with code 1", False, False),
        (ended(139), None, "SIGSEGV", True, False),
        (ended(137), None, "SIGKILL", True, False),
        (ended(137, "OOMKilled"), None, "lack of memory", True, False),
        (ended(137, "OOMKilled"), "", "lack of memory", True, False),
        (ended(137), "", "deleted", False, True),
        (ended(137, **disrupted("PreemptionByScheduler")), "", "Preemption", False, True),
        (ended(137, **disrupted("TerminationByKubelet")), None, "ByKubelet", False, True),
        (pod(phase="Failed", reason="Evicted", message="low on disk"), None, "disk", False, True),
        (pod(phase="Failed", reason="UnexpectedAdmissionError"), None, "Admission", False, True),
        (ended(128, "StartError"), None, "could not start", False, False),
    ],
)
def test_a_removal_is_told_from_a_crash(found, deleted, words, crashed, removed):
    assert status.has_ended(found)
    ending = status.ending(0, found, deleted)
    assert words in ending.why
    assert (ending.crashed, ending.removed) == (crashed, removed)


@pytest.mark.parametrize(
    ("message", "count", "hopeless", "fix"),
    [
        ("no match for platform in manifest: not found", 1, True, "--platform"),
        ("pull access denied, repository does not exist", 1, False, "--pull-secret"),
        ("pull access denied, repository does not exist", 2, True, "--pull-secret"),
        ("dial tcp 10.0.0.1:443: i/o timeout", 9, False, "reach its registry"),
        ("dial tcp 10.0.0.1:443: connect: connection refused", 9, False, "reach its registry"),
        ("denied: toomanyrequests: Rate exceeded", 9, False, ""),
        ("failed to resolve reference: 503 Service Unavailable: backend not found", 9, False, ""),
        ("failed to extract layer: mkdir /var/lib/x: permission denied", 9, False, ""),
        ("manifest unknown", 1, True, "--image"),
        ("dial tcp: lookup registry: no such host", 1, False, "reach its registry"),
        ("dial tcp: lookup registry: no such host", 3, True, "reach its registry"),
        ("failed to resolve reference i: i: not found", 1, True, "pushed"),
        ("parent snapshot does not exist: not found", 1, False, ""),
        ("429 Too Many Requests", 9, False, ""),
        ("pull QPS exceeded", 9, False, ""),
    ],
)
def test_only_a_pull_that_cannot_heal_is_given_up(message, count, hopeless, fix):
    backing_off = pod({"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling"}})
    events = [{"message": f'Failed to pull image "i": {message}', "count": count}]
    cause = waiting.of_pod(backing_off, events)
    assert (message in cause.why, cause.hopeless, fix in cause.fix) == (True, hopeless, True)


def test_an_image_that_another_pod_runs_is_not_given_up():
    missing = pod({"waiting": {"reason": "ErrImagePull", "message": "manifest unknown"}})
    assert waiting.of_pod(missing, []).hopeless
    assert not waiting.of_pod(missing, [], pulled_elsewhere=True).hopeless


@pytest.mark.parametrize(
    ("said", "hopeless"),
    [
        ('CreateContainerConfigError: secret "tokens" not found', True),
        ("CreateContainerConfigError: container has runAsNonRoot and image will run as root", True),
        ("CreateContainerConfigError: failed to sync secret cache: timed out waiting", False),
        ("CreateContainerConfigError: failed to prepare subPath for volumeMount", False),
        ('FailedCreate: admission webhook "a" denied the request: no label team', True),
        ('FailedCreate: admission webhook "a" denied the request: deadline exceeded', False),
        ("FailedCreate: the pod is forbidden: not yet ready to handle request", False),
        ('FailedCreate: the pod is forbidden: serviceaccount "default" not found', False),
    ],
)
def test_only_a_refusal_that_cannot_heal_is_given_up(said, hopeless):
    assert waiting.cause(said).hopeless == hopeless


def test_the_one_pod_in_trouble_is_shown_among_many_that_only_take_their_time():
    slow = pod({"waiting": {"reason": "ContainerCreating"}})
    stuck = pod({"waiting": {"reason": "ErrImagePull", "message": "disk is full"}})
    assert waiting.most_telling([slow] * 60 + [stuck]) is stuck


@pytest.mark.parametrize(
    ("found", "preempted"),
    [
        (ended(137, **disrupted("PreemptionByScheduler")), True),
        (pod(phase="Failed", reason="OutOfnvidia.com/gpu"), True),
        (ended(137, **disrupted("DeletionByTaintManager")), False),
        (ended(137, **disrupted("DeletionByPodGC")), False),
        (pod(phase="Failed", reason="Evicted"), False),
        (pod(phase="Failed", reason="UnexpectedAdmissionError"), False),
    ],
)
def test_the_pod_of_a_node_in_trouble_was_not_preempted(found, preempted):
    assert status.ending(0, found, None).preempted == preempted
