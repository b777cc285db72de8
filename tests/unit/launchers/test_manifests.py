"""What `render` prints and `run` submits, and what is shipped in k8s/."""

import shlex

import pytest
import yaml

from meshproof.core.errors import UsageError
from meshproof.core.redaction import Redactor
from meshproof.launchers.interface import State
from meshproof.launchers.kubernetes import findings, kinds, node_listing, preflight
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.nodes import HOSTNAME, REQUIRED, Node
from meshproof.launchers.kubernetes.pod import Request, container_of
from meshproof.launchers.kubernetes.quotas import of_quotas, pods_within
from meshproof.node.supervisor.options import parse
from tests.settings import load
from tests.support import ROOT, meshproof

NVIDIA, AMD = "nvidia.com/gpu", "amd.com/gpu"
AFFINITY = f"spec: {{affinity: {{nodeAffinity: {{{REQUIRED}: %s}}}}}}"


def request(run="r", **options):
    return Request.of(load({"on": "k8s", "image": "i", **options}), run)


def node(name, offers, **more):
    return Node(name, more.pop("labels", {}), {k: str(v) for k, v in offers.items()}, **more)


def asked(nodes, **options):
    """The pod's limits, its ranks, and its caveat."""
    container = container_of(node_listing.fitted(request(**options), nodes).spec)
    (ranks,) = (int(a.split("=")[1]) for a in container["args"] if "--ranks-per-node" in a)
    caveats = [each["value"] for each in container["env"] if each["name"] == "MESHPROOF_CAVEAT"]
    return container["resources"]["limits"], ranks, "".join(caveats)


@pytest.mark.parametrize("name", ["job.yaml", "pytorchjob.yaml"])
def test_a_shipped_manifest_is_what_its_own_command_renders(name, tmp_path):
    lines = (ROOT / "k8s" / name).read_text().splitlines(keepends=True)
    (command,) = (line for line in lines if line.startswith("#   meshproof render"))
    nowhere = {"KUBECONFIG": str(tmp_path / "none")}
    rendered = meshproof(*shlex.split(command[1:])[1:], folder=tmp_path, env=nowhere)
    assert rendered.output == "".join(line for line in lines if not line.startswith("#"))


def test_the_role_grants_what_a_run_needs_and_beyond_that_only_reads():
    _, role, _ = yaml.safe_load_all((ROOT / "k8s/rbac.yaml").read_text())
    granted = {
        (verb, group, resource)
        for rule in role["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }
    rights = (right for kind in kinds.KINDS for right in preflight.needed_rights(kind, checks=True))
    needed = {(verb, resource.group, resource.plural) for verb, resource in rights}
    optional = {("list", "kueue.x-k8s.io", each) for each in ("localqueues", "workloads")}
    optional.add(("list", "", "resourcequotas"))
    assert granted == needed | optional | {("get", "", "namespaces"), ("list", "", "events")}


@pytest.mark.parametrize("command", ["run --on=k8s --image=i", "preflight", "attach r", "cleanup"])
def test_a_missing_kubeconfig_is_wrong_usage(command, tmp_path):
    ran = meshproof(*command.split(), folder=tmp_path, env={"KUBECONFIG": str(tmp_path / "none")})
    assert ran.code == 2
    assert "there is no kubeconfig" in ran.output
    assert not (ran.out / "junit.xml").exists()


@pytest.mark.parametrize("name", ["", "a,b", "a b"])
def test_cleanup_takes_nothing_but_a_name(name, tmp_path):
    ran = meshproof("cleanup", name, folder=tmp_path, env={"KUBECONFIG": str(tmp_path / "none")})
    assert (ran.code, "not the name of a run" in ran.output) == (2, True)


def test_text_stays_text_for_kubectl_and_for_the_kubelet(tmp_path):
    values = ("--env=A=y", "--env=B=1e3", "--env=C=$(HOME)", "--env=API_KEY=hunter2")
    shown = meshproof("render", "--image=i", *values, folder=tmp_path).output
    for spelled in ("'y'", "'1e3'", "$$(HOME)"):
        assert f"value: {spelled}\n" in shown
    assert shown.count("hunter2") == 1  # as the variable itself, and in no annotation


def test_a_pytorchjob_has_workers_alone_and_never_restarts():
    (job,) = kinds.manifests(request(kind="pytorchjob", nodes=61, queue="team"))
    ((role, workers),) = job["spec"]["pytorchReplicaSpecs"].items()
    assert (role, workers["replicas"], workers["restartPolicy"]) == ("Worker", 61, "Never")
    policy = job["spec"]["runPolicy"]
    assert (policy["cleanPodPolicy"], policy["suspend"]) == ("None", True)
    assert "backoffLimit" not in policy  # with one, the operator deletes the pods and their logs
    assert workers["template"]["spec"]["activeDeadlineSeconds"] < policy["activeDeadlineSeconds"]
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_node_takes_the_arguments_of_its_pod(nodes):
    arguments = container_of(kinds.pod_template(request(nodes=nodes))["spec"])["args"]
    taken = parse(arguments, {"JOB_COMPLETION_INDEX": "0"})
    assert (taken.nodes, taken.unknown) == (nodes, [])


def test_runs_on_the_hosts_network_have_ports_of_their_own():
    assert request("one", host_network=True).port != request("two", host_network=True).port


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ("nodeSelector: {a: b}", "under `metadata:` or `spec:`"),
        ("spec: {containers: [{name: main, env: []}]}", "ours is 'pytorch'"),
        ("spec: {containers: [{image: i}]}", "needs a name"),
        ("spec: {containers: {name: pytorch}}", "must be a list"),
        ("spec: {containers: null}", "must stay"),
        ("spec: {restartPolicy: OnFailure}", "must stay Never"),
        ("spec: {containers: [{name: pytorch, restartPolicy: Always}]}", "must stay Never"),
        ("spec: {containers: [{name: pytorch, restartPolicyRules: [{}]}]}", "must stay Never"),
        ("metadata: {labels: {app.kubernetes.io/instance: other}}", "must stay"),
        ("spec: {$retainKeys: [a]}", "not supported"),
        ("spec: {nodeSelector: [a]}", "'nodeSelector' must be a mapping"),
        ("spec: {tolerations: {key: a}}", "'tolerations' must be a list"),
        ("spec: {tolerations: [gpu]}", "'tolerations' must be a mapping"),
        (AFFINITY % "[{nodeSelectorTerms: []}]", "Execution' must be a mapping"),
        (AFFINITY % "{nodeSelectorTerms: [{matchExpressions: {key: a}}]}", "must be a list"),
        (AFFINITY % "{nodeSelectorTerms: [{matchFields: [a]}]}", "must be a mapping"),
        (AFFINITY % "{nodeSelectorTerms: [{matchFields: [{values: 1}]}]}", "must be a list"),
    ],
)
def test_a_patch_that_would_break_the_run_is_refused(patch, words, tmp_path):
    (tmp_path / "p.yaml").write_text(patch)
    with pytest.raises(UsageError) as refusal:
        kinds.manifests(request(pod_patch=tmp_path / "p.yaml", device="cpu"))
    assert words in str(refusal.value)


POOLS = ", ".join(
    f"{{matchExpressions: [{{key: pool, operator: In, values: [{p}]}}]}}" for p in "xy"
)
IN_POOLS = AFFINITY % f"{{nodeSelectorTerms: [{POOLS}]}}"


@pytest.mark.parametrize(
    ("patch", "options", "chosen"),
    [
        (IN_POOLS, {}, "x1 x2 y1 y2"),
        (IN_POOLS, {"selector": "rack!=1"}, "x2 y2"),
        (IN_POOLS, {"node": ["x1", "y2", "z1"]}, "x1 y2"),
        (IN_POOLS, {"node": ["x1", "y2"], "selector": "rack in (2,3)"}, "y2"),
        ("spec: {affinity: null}", {"node": ["z1"]}, "z1"),
        ("spec: {nodeSelector: {pool: x}}", {"selector": "rack=1"}, "x1"),
        ("spec: {nodeSelector: {rack: '2'}}", {"selector": "rack=1"}, ""),
    ],
    ids=range(7),
)
def test_a_patch_can_only_narrow_the_choice_of_nodes(patch, options, chosen, tmp_path):
    (tmp_path / "p.yaml").write_text(patch)
    nodes = [node(p + r, {}, labels={"pool": p, "rack": r}) for p in "xyz" for r in "12"]
    patched = request(pod_patch=tmp_path / "p.yaml", device="cpu", **options)
    assert [each.name for each in node_listing.fitted(patched, nodes).nodes] == chosen.split()


def test_a_name_of_the_users_own_is_not_taken_for_a_field(tmp_path):
    names = {"env": "prod", "ports": "1", "resources": "x"}
    spread = {"topologyKey": "zone", "labelSelector": {"matchLabels": names}}
    volume = {"name": "data", "csi": {"driver": "d", "volumeAttributes": names}}
    patch = {"spec": {"topologySpreadConstraints": [spread], "volumes": [volume]}}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(patch))
    spec = kinds.pod_template(request(pod_patch=tmp_path / "p.yaml"))["spec"]
    assert (spec["topologySpreadConstraints"], spec["volumes"][-1]) == ([spread], volume)


def test_a_pod_knows_a_secrets_variables_whatever_they_are_called(tmp_path):
    theirs = {"configMapRef": {"name": "plain"}}
    patch = {"spec": {"containers": [{"name": "pytorch", "envFrom": [theirs]}]}}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(patch))
    template = kinds.pod_template(
        request(env_from_secret=["a", "b"], pod_patch=tmp_path / "p.yaml")
    )
    first, *sources = container_of(template["spec"])["envFrom"]
    seen = {s.get("prefix", "") + "COLOUR": f"value of {s['secretRef']['name']}" for s in sources}
    assert (first, seen["COLOUR"]) == (theirs, "value of b")
    assert Redactor(seen).text("value of a, value of b") == "[hidden], [hidden]"


def test_thousands_of_named_nodes_fit_in_a_workload():
    names = [f"{'n' * 58}-{number}" for number in range(4096)]
    nodes = [node(name, {}, labels={HOSTNAME: name}) for name in names]
    listing = node_listing.fitted(request(node=names, device="cpu"), [*nodes, node("other", {})])
    assert listing.nodes == nodes
    assert len(listing.spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]) == 1
    assert len(str(kinds.manifests(listing.request)[0]["metadata"])) < 256 << 10
    misnamed = [node(name, {}, labels={HOSTNAME: "other"}) for name in names[:9]]
    assert node_listing.fitted(request(node=names[:9], device="cpu"), misnamed).nodes == misnamed


def test_a_patch_for_a_job_serves_both_kinds(tmp_path):
    (tmp_path / "p.yaml").write_text("spec: {template: {spec: {schedulerName: volcano}}}")
    for kind in kinds.KINDS:
        patched = kinds.pod_template(request(kind=kind, pod_patch=tmp_path / "p.yaml"))
        assert patched["spec"]["schedulerName"] == "volcano"


@pytest.mark.parametrize("resource", [NVIDIA, AMD, "gpu.intel.com/i915", "gpu.intel.com/xe"])
def test_each_vendors_accelerators_are_read_from_the_nodes(resource):
    taint = {"key": resource, "effect": "NoSchedule"}
    nodes = [node("cpu", {}), node("a", {resource: 16}, taints=(taint,)), node("b", {resource: 15})]
    assert asked(nodes) == ({resource: 16}, 16, "")


def test_only_nodes_that_the_pods_could_go_to_are_counted():
    nodes = [
        node("small", {NVIDIA: 4}, labels={"pool": "a"}),
        node("cordoned", {NVIDIA: 8}, labels={"pool": "a"}, cordoned=True),
        node("other", {NVIDIA: 16}),
    ]
    assert asked(nodes, selector="pool=a") == ({NVIDIA: 4}, 4, "")
    assert asked(nodes, selector="!pool") == asked(nodes, node=["other"]) == ({NVIDIA: 16}, 16, "")


@pytest.mark.parametrize(
    ("nodes", "options", "expected"),
    [
        (None, {}, ({NVIDIA: 8}, 8, "may have more")),
        (None, {"resource": [f"{AMD}=2"]}, ({AMD: 2}, 2, "may have more")),
        (None, {"accelerator": "a.io/b", "ranks_per_node": 2}, ({"a.io/b": 2}, 2, "may have more")),
        ([node("a", {NVIDIA: 8})], {"ranks_per_node": 2}, ({NVIDIA: 2}, 2, "only 2")),
        ([node("a", {NVIDIA: 8, AMD: 1})], {}, ({NVIDIA: 8}, 8, f"{AMD} were not tested")),
    ],
)
def test_accelerators_that_may_go_untested_are_said(nodes, options, expected):
    limits, ranks, caveat = asked(nodes, **options)
    assert (limits, ranks) == expected[:2]
    assert expected[2] in caveat


def test_a_node_with_an_unhealthy_accelerator_never_passes_in_silence():
    nodes = [node("sick", {NVIDIA: 7}, capacity={NVIDIA: "8"})]
    finding = findings.of_nodes(node_listing.fitted(request(), nodes))
    assert finding.state is State.BLOCKED
    assert f"with an unhealthy {NVIDIA}: sick" in finding.text
    assert f"sick had an unhealthy {NVIDIA}" in asked(nodes, ranks_per_node=7)[2]


def test_gloo_ranks_may_share_the_accelerators():
    assert asked([node("a", {NVIDIA: 1})], backend="gloo", ranks_per_node=4) == ({NVIDIA: 1}, 4, "")


def test_each_node_that_is_out_of_reach_is_named_with_its_reason():
    taint = {"key": "maintenance", "value": "yes", "effect": "NoExecute"}
    nodes = [
        node("good", {NVIDIA: 8}),
        node("down", {NVIDIA: 8}, ready=False),
        node("held", {NVIDIA: 8}, taints=(taint,)),
    ]

    def finding(**options):
        return findings.of_nodes(node_listing.fitted(request(nodes=2, **options), nodes))

    assert finding().state is State.BLOCKED
    assert "not ready: down; tainted maintenance: held" in finding().text
    assert "--tolerate maintenance" in finding().fix
    assert finding(tolerate=["maintenance=no"]).state is State.BLOCKED
    assert finding(tolerate=["maintenance"]).state is State.OK
    assert finding(queue="team").state is State.OK  # a flavour may add the toleration


@pytest.mark.parametrize(
    ("name", "hard", "used", "more", "state"),
    [
        (f"requests.{NVIDIA}", "16", "0", {}, State.OK),
        (f"requests.{NVIDIA}", "16", "1", {}, State.BLOCKED),
        ("limits.memory", "3Gi", "1025Mi", {}, State.BLOCKED),
        ("memory", "3Gi", "1024Mi", {}, State.OK),
        ("pods", "1", "0", {"scopes": ["BestEffort"]}, State.UNKNOWN),
    ],
)
def test_a_quota_must_hold_the_whole_run(name, hard, used, more, state):
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {name: hard}, **more}}
    listing = node_listing.fitted(request(nodes=2, resource=["memory=1Gi"]), None)
    quotas = [quota | {"status": {"used": {name: used}}}]
    assert of_quotas(listing, quotas).state is state
    pods = {State.OK: 2, State.BLOCKED: 1, State.UNKNOWN: None}[state]
    assert pods_within(listing, quotas) == pods


class Forbidding(Cluster):
    def __init__(self, user):
        self.namespace, self.why = "n", f'User "{user}" may not'

    def get(self, *_, **__):
        raise ApiError("ask", self.why, 403)

    create = get


@pytest.mark.parametrize(
    ("user", "rights"), [("me", State.UNKNOWN), ("system:anonymous", State.BLOCKED)]
)
def test_preflight_goes_on_where_rights_cannot_be_asked_about(user, rights):
    found = preflight.examine(Forbidding(user), node_listing.fitted(request(), None))
    states = {finding.check: finding.state for finding in found}
    assert (states["rights"], states["admission"], states["pods"]) == (rights, *[State.UNKNOWN] * 2)
