"""Which of a node's conditions speak against it, and what `preflight` says of them."""

import pytest

from benchmarks.fleet import fake_node
from meshproof.launchers.interface import State
from meshproof.launchers.kubernetes import findings, node_listing
from meshproof.launchers.kubernetes.nodes import Node
from meshproof.launchers.kubernetes.pod import Request
from tests.settings import load

SICK = """AcceleratedHardwareReady=False GPUHealthy=False example.com/RdmaReady=False
    XidCriticalError=True NebiusGPUError=True GPUMissing=True NVLinkStatusInactive=True
    XIDErrors=True XIDError79=True IBLinkFlapping=True RoCELinkIssue=True GPUECCRemapPending=True
    GpuMemWatch=True GpuNvlinkWatch=True SysLogsXIDError=True SysLogsSXIDError=True
    SysLogsGPUFallenOff=True NVSwitchDown=True InfiniBandStateCheck=True GPUNotReady=True"""
ADVERSE = """KernelReady=False StorageReady=False NetworkingReady=False KernelDeadlock=True
    ReadonlyFilesystem=True ReadOnlyRootFileSystem=True FrequentKubeletRestart=True XfsShutdown=True
    CperHardwareErrorFatal=True KubeletUnhealthy=True NetworkUnavailable=True DiskPressure=True
    GPUClockThrottling=True UnhealthyNvidiaDevicePlugin=True GpuDcgmConnectivityFailure=True
    NVSwitchNonFatalError=True DCGMError=True ProcessLimitError=True MaxIdleProblem=True
    AcceleratedNetworkingReady=False"""
SILENT = """EtcdIsVoter VMEventScheduled RebootScheduled CSPMaintenance SysctlChanged Swap Ready
    DeprecatedUsingV1Alpha2Cri GPUHealthCheck GPUErrorCheckPassed NoGPUErrors GPUPresent
    GPUDriverUpgradeReady MarkedForScaleDown"""


def node(*conditions, number=0, gpus=8):
    manifest = fake_node("n", number, gpus)
    manifest["status"]["conditions"] += conditions
    return Node.of(manifest)


def judged(kind, status, **more):
    return [each.sick for each in node({"type": kind, "status": status, **more}).complaints]


@pytest.mark.parametrize("condition", [*SICK.split(), *ADVERSE.split()])
def test_a_condition_counts_only_with_its_bad_status(condition):
    kind, status = condition.split("=")
    assert judged(kind, status) == [condition in SICK.split()]
    assert judged(kind, {"True": "False", "False": "True"}[status]) == []
    assert judged(kind, "Unknown") == []


@pytest.mark.parametrize("kind", SILENT.split())
def test_a_condition_that_names_no_fault_raises_no_alarm(kind):
    assert judged(kind, "True") == judged(kind, "False") == []


def test_a_monitor_that_has_lost_its_daemon_does_not_condemn_the_hardware():
    assert judged("AcceleratedHardwareReady", "False", reason="DCGMError") == [False]
    assert judged("AcceleratedHardwareReady", "False", reason="DCGMDiagnosticFailure") == [True]


def preflight(nodes, **options):
    request = Request.of(load({"on": "k8s", "image": "i", **options}), "r")
    return findings.of_conditions(node_listing.fitted(request, nodes))


def test_preflight_warns_of_the_nodes_that_the_run_may_use():
    lost = {"type": "GPUMissing", "status": "True", "reason": "Count", "message": "0 of 8"}
    stuck = {"type": "KernelDeadlock", "status": "True"}
    nodes = [node(), node(lost, number=1, gpus=0), node(stuck, number=2, gpus=0)]
    (finding,) = preflight(nodes)
    assert finding.state is State.WARNING
    assert "GPUMissing=True on n-1 (Count: 0 of 8)" in finding.text
    assert "KernelDeadlock=True on n-2" in preflight(nodes, device="cpu")[1].text
    assert [each.state for each in preflight(nodes, node=["n-0"])] == [State.OK]
    assert [each.state for each in preflight(None)] == [State.UNKNOWN]


def test_what_thousands_of_nodes_report_stays_short_and_stays_text():
    noise = {"status": "True", "message": "\x1b[2J\nline\u202e " * 3000}
    nodes = [
        node({"type": "DiskPressure", "reason": str(n % 500), **noise}, number=n)
        for n in range(2000)
    ]
    many = [{"type": f"XIDError{n}", "reason": "r" * 5000, **noise} for n in range(50)]
    nodes.append(node(many[0], number=2000))
    texts = [each.text for each in preflight(nodes)]
    assert "XIDError0=True on n-2000" in texts[0]
    assert "n-0, n-500, n-1000 and 1 more (n-0 says 0: \\x1b[2J line" in texts[1]
    assert "497 more conditions" in texts[-1]
    assert len("".join(texts)) < 1500
    assert len(node(*many).sickness) < 600
    assert "".join([*texts, node(*many).sickness]).isprintable()
