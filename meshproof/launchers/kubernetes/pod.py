"""The one pod template. Unless it is asked for more, it passes `restricted` Pod Security."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from meshproof.core.errors import UsageError
from meshproof.core.redaction import FROM_SECRET
from meshproof.core.rendezvous import USUAL_PORT, host_port
from meshproof.launchers import checks_archive
from meshproof.launchers.checks_archive import ChecksArchive
from meshproof.launchers.command import container_arguments
from meshproof.launchers.container import ENTRY_POINT, SHARED_MOUNT, labels
from meshproof.launchers.kubernetes import accelerators, patch, placement
from meshproof.launchers.kubernetes.accelerators import Share
from meshproof.launchers.kubernetes.flavors import ResourceGroup
from meshproof.launchers.kubernetes.gpu_modes import RENAMED, SLICE, WHOLE
from meshproof.launchers.kubernetes.nodes import HOSTNAME, REQUIRED, Node
from meshproof.launchers.kubernetes.options import ClusterSettings, KubernetesOptions
from meshproof.launchers.kubernetes.resources import Manifest, dig

CONTAINER = "pytorch"  # Kubeflow insists, and one patch should serve both kinds
CHECKS_VOLUME = "meshproof-checks"
GRACE_SECONDS = 10

_NO_SIDECARS = {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"}
# An autoscaler would otherwise evict the pods in mid-run, to do away with their nodes.
_NO_DISRUPTION = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_CONFIG_MAP_BYTES = 1 << 20


@dataclass(frozen=True)
class Request:
    """All that the manifests are made from."""

    settings: ClusterSettings
    run: str
    patch: Manifest
    share: Share | None
    checks: ChecksArchive | None = None
    by_hostname: bool = False  # each node that is named has its name as its hostname label
    by_claim: bool = False  # the accelerators come by a claim in the patch, and `share` is None
    steering: tuple[placement.Requirement, ...] = ()  # away from nodes and flavors of no use
    flavors: tuple[ResourceGroup, ...] | None = None  # those of the queue, where they are known

    @classmethod
    def of(cls, settings: ClusterSettings, run: str) -> "Request":
        """With no knowledge of the nodes. Raises UsageError."""
        if not settings.launcher.image:
            raise UsageError(
                "a cluster run needs --image. Make one that the nodes can pull with: "
                "meshproof build --tag REGISTRY/meshproof:TAG --push"
            )
        given = patch.read(settings.launcher.pod_patch) if settings.launcher.pod_patch else {}
        paths, out = settings.cases.checks, settings.output.out
        checks = checks_archive.pack(paths, out, _CONFIG_MAP_BYTES, "a ConfigMap of Kubernetes")
        return cls(settings, run, given, None, checks).sized(None, ())

    def sized(self, chosen: Sequence[Node] | None, usable: Sequence[Node]) -> "Request":
        """With the accelerators that the `usable` ones of the `chosen` nodes call for."""
        by_claim = accelerators.come_by_claim(self.settings, self.patch, chosen)
        share = None if by_claim else accelerators.share(self.settings, usable)
        return replace(self, share=share, by_claim=by_claim)

    @property
    def caveat(self) -> str:
        return self.share.caveat if self.share else accelerators.CLAIMED * self.by_claim

    @property
    def options(self) -> KubernetesOptions:
        return self.settings.launcher

    @property
    def host_network(self) -> bool:
        return self.options.host_network or bool(dig(self.patch, "spec", "hostNetwork"))

    @property
    def port(self) -> int:
        """Runs on the nodes' own network share its ports."""
        return host_port(zlib.crc32(self.run.encode())) if self.host_network else USUAL_PORT


def field_variable(name: str, path: str) -> Manifest:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def container_of(spec: Manifest) -> Manifest:
    return next((each for each in spec.get("containers", []) if each["name"] == CONTAINER), {})


def template(request: Request, address: str, variables: Sequence[Manifest]) -> Manifest:
    """`address` names node 0. `variables` give the pod its node rank and the run's token."""
    settings, options = request.settings, request.options
    volumes: list[Manifest] = [
        {"name": "tmp", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},  # the usual 64 MiB fail NCCL
    ]
    if settings.cases.shared_dir:
        claim = {"claimName": settings.cases.shared_dir}
        volumes.append({"name": "shared", "persistentVolumeClaim": claim})
    if request.checks:
        volumes.append({"name": CHECKS_VOLUME, "configMap": {"name": request.run}})
    apart = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": labels(request.run)}}
    wanted = {
        "serviceAccountName": options.service_account,
        "priorityClassName": options.priority_class,
        "runtimeClassName": options.runtime_class,
        "imagePullSecrets": [{"name": name} for name in dict.fromkeys(options.pull_secret)],
        "hostNetwork": request.host_network,
        "dnsPolicy": request.host_network and "ClusterFirstWithHostNet",  # or node 0 has no name
        "affinity": {"podAntiAffinity": {REQUIRED: [apart]}},
        "tolerations": _tolerations(request),
    }
    spec = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        **{key: value for key, value in wanted.items() if value},
        "containers": [_container(request, address, variables)],
        "volumes": volumes,
    }
    annotations = _NO_SIDECARS | _NO_DISRUPTION | options.annotations
    metadata = {"labels": labels(request.run), "annotations": annotations}
    patched = _patched({"metadata": metadata, "spec": spec}, request)
    # These come last, since a patch replaces their lists whole.
    _confine(patched["spec"], request)
    if options.lock_memory:
        _allow_locking(patched["spec"], request)
    if options.env_from_secret:
        container = container_of(patched["spec"])
        container["envFrom"] = [*container.get("envFrom", []), *_from_secrets(options)]
    return patched


def _container(request: Request, address: str, variables: Sequence[Manifest]) -> Manifest:
    settings, share = request.settings, request.share
    mounts = {"tmp": "/tmp", "shm": "/dev/shm"}
    if settings.cases.shared_dir:
        mounts["shared"] = SHARED_MOUNT
    if request.checks:
        mounts[CHECKS_VOLUME] = checks_archive.MOUNT
    if share:
        settings = settings.updated(ranks_per_node=share.ranks)
    arguments = container_arguments(settings, request.run, request.checks)
    arguments += [f"--address={address}", f"--port={request.port}"]
    caveat = {"MESHPROOF_CAVEAT": request.caveat} if request.caveat else {}
    plain = (settings.world.environment | caveat).items()
    container = {
        "name": CONTAINER,
        "image": settings.launcher.image,
        "command": [ENTRY_POINT],
        "args": [_literal(each) for each in arguments],
        "env": [
            *({"name": name, "value": _literal(value)} for name, value in plain),
            field_variable("MESHPROOF_NODE_NAME", "spec.nodeName"),
            *variables,
        ],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts.items()],
    }
    if limits := _limits(request):
        container["resources"] = {"limits": limits}  # which the server takes as the requests too
    return container


def _allow_locking(spec: Manifest, request: Request) -> None:
    """IPC_LOCK lifts the locked-memory limit, but only for root. A sidecar gets neither."""
    container = container_of(spec)
    own = container.get("securityContext", {})
    user = own.get("runAsUser", dig(spec, "securityContext", "runAsUser"))
    capabilities = own.get("capabilities", {})
    added = capabilities.get("add", [])
    # The kernel does not count a capability that is held in a user namespace.
    if user or own.get("runAsNonRoot") or spec.get("hostUsers") is False:
        raise UsageError(
            f"--lock-memory needs the node's own root, and --pod-patch {request.options.pod_patch}"
            " asks for another user. Drop its runAsUser, runAsNonRoot or hostUsers."
        )
    capabilities = capabilities | {"add": added if "IPC_LOCK" in added else [*added, "IPC_LOCK"]}
    root = {"runAsNonRoot": False, "runAsUser": 0, "capabilities": capabilities}
    container["securityContext"] = own | root


def _from_secrets(options: KubernetesOptions) -> list[Manifest]:
    return [
        {**prefix, "secretRef": {"name": name}}
        for number, name in enumerate(options.env_from_secret)
        for prefix in ({}, {"prefix": f"{FROM_SECRET}{number}_"})
    ]


def _limits(request: Request) -> dict[str, str | int]:
    share = request.share
    return {**request.options.resources, **({share.resource: share.count} if share else {})}


def _tolerations(request: Request) -> list[Manifest]:
    # By custom, the nodes that have a scarce resource are tainted with its name.
    names = [*_limits(request)]
    if request.by_claim:
        names += accelerators.candidates(request.settings)
    if any(name == RENAMED or name.startswith(SLICE) for name in names):
        names.append(WHOLE)
    taints = [
        *(f"{name}:NoSchedule" for name in names if "/" in name),
        *request.options.tolerate,
    ]
    return [placement.toleration(taint) for taint in dict.fromkeys(taints)]


def _confine(spec: Manifest, request: Request) -> None:
    """To `--selector` and `--node`, within what the patch has chosen.

    By affinity: `nodeName` would bypass the scheduler, and any queue with it."""
    options = request.options
    expressions: list[Manifest] = []
    selected = placement.requirements(options.selector) if options.selector else []
    for key, operator, values in (*selected, *request.steering):
        if operator == "In" and len(values) == 1 and key not in spec.get("nodeSelector", {}):
            spec.setdefault("nodeSelector", {})[key] = values[0]
        else:
            listed = {"values": list(values)} if values else {}
            expressions.append({"key": key, "operator": operator, **listed})
    if request.by_hostname:
        expressions.append({"key": HOSTNAME, "operator": "In", "values": list(options.node)})
    # The hostname label need not be the node's name, and a field takes one value in each term.
    fields = [
        [{"key": "metadata.name", "operator": "In", "values": [name]}]
        for name in (() if request.by_hostname else options.node)
    ]
    if expressions or fields:
        of_nodes = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        terms = [
            _narrowed(term, matchExpressions=expressions, matchFields=field)
            for term in dig(of_nodes, REQUIRED, "nodeSelectorTerms") or [{}]
            for field in fields or [[]]
        ]
        of_nodes[REQUIRED] = {"nodeSelectorTerms": terms}


def _narrowed(term: Manifest, **more: list[Manifest]) -> Manifest:
    return term | {key: [*term.get(key, []), *each] for key, each in more.items() if each}


def _patched(plain: Manifest, request: Request) -> Manifest:
    try:
        result = patch.merged(plain, request.patch)
        spec = result.get("spec", {})
        for each in spec.get("containers", []):
            if not each.get("image"):
                raise ValueError(f"there is no container '{each['name']}': ours is '{CONTAINER}'")
        if not (own := container_of(spec)):
            raise ValueError(f"the container '{CONTAINER}' must stay")
        # A container's own policy and rules beat the pod's.
        policies = (spec.get("restartPolicy"), own.get("restartPolicy", "Never"))
        if policies != ("Never", "Never") or own.get("restartPolicyRules"):
            raise ValueError("restartPolicy must stay Never, or a bad node could pass on a retry")
        if not labels(request.run).items() <= (dig(result, "metadata", "labels") or {}).items():
            raise ValueError(f"the labels {' and '.join(labels(request.run))} must stay")
    except ValueError as error:
        raise UsageError(f"--pod-patch {request.options.pod_patch}: {error}.") from None
    return result


def _literal(text: str) -> str:
    """The kubelet expands `$(NAME)` in arguments and variables, and reads `$$` as `$`."""
    return text.replace("$", "$$")
