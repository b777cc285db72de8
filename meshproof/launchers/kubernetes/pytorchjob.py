"""The workload as Kubeflow's PyTorchJob, of Workers alone.

With a Master, the operator gives each Worker an Alpine init container, which `restricted` Pod
Security refuses and an air gap cannot pull, and calls the job done when the Master is.
"""

from meshproof.core.rendezvous import TOKEN_VARIABLE
from meshproof.launchers.kubernetes import pod, workload
from meshproof.launchers.kubernetes.resources import Manifest, Resource, dig

_INDEX = "training.kubeflow.org/replica-index"
_PORT_NAME = "pytorchjob-port"


def _scheduling(template: Manifest) -> Manifest:
    """The operator makes the PodGroup from this, and not from the pods."""
    wanted = {
        "queue": dig(template, "metadata", "annotations", workload.VOLCANO_QUEUE),
        "priorityClass": template["spec"].get("priorityClassName"),
    }
    policy = {key: value for key, value in wanted.items() if value}
    ganged = policy and workload.is_for_a_gang_scheduler(template)
    return {"schedulingPolicy": policy} if ganged else {}


class PyTorchJob(workload.Kind):
    name, summary = "PyTorchJob", "Kubeflow's PyTorchJob"
    resource = Resource("kubeflow.org/v1", "pytorchjobs")
    operator = workload.OperatorAdvice(
        if_missing="Install Kubeflow's training operator v1, or use --kind job.",
        if_stopped="Start Kubeflow's training operator, or use --kind job.",
    )

    def manifests(self, request: pod.Request) -> list[Manifest]:
        settings = request.settings
        variables = [
            pod.field_variable("PET_NODE_RANK", f"metadata.labels['{_INDEX}']"),
            pod.field_variable(TOKEN_VARIABLE, f"metadata.annotations['{workload.SUBMISSION}']"),
        ]
        template = pod.template(request, f"{request.run}-worker-0", variables)
        # The operator would add port 23456, and on the host's network reserve it.
        container = pod.container_of(template["spec"])
        port = {"name": _PORT_NAME, "containerPort": request.port}
        container["ports"] = [*container.get("ports", []), port]
        # At its own deadline the operator leaves pods running, or deletes them with their logs.
        template["spec"].setdefault("activeDeadlineSeconds", workload.deadline(settings))
        del template["spec"]["restartPolicy"]  # the operator warns of one, and takes the replica's
        ranks = request.share.ranks if request.share else settings.world.ranks_per_node
        workers = {"replicas": settings.world.nodes, "restartPolicy": "Never", "template": template}
        spec = {
            **({"nprocPerNode": str(ranks)} if ranks else {}),
            "runPolicy": {
                **workload.suspension(settings.launcher),
                **_scheduling(template),
                "cleanPodPolicy": "None",
                "activeDeadlineSeconds": workload.deadline(settings) + workload.TIME_TO_LIVE,
                "ttlSecondsAfterFinished": workload.TIME_TO_LIVE,
            },
            "pytorchReplicaSpecs": {"Worker": workers},
        }
        head = {"apiVersion": self.resource.version, "kind": self.name}
        return [{**head, "metadata": workload.workload_metadata(request), "spec": spec}]

    def template(self, workload: Manifest) -> Manifest:
        template: Manifest = workload["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
        return template

    def nodes(self, workload: Manifest) -> int:
        return int(workload["spec"]["pytorchReplicaSpecs"]["Worker"].get("replicas", 1))

    def is_suspended(self, workload: Manifest) -> bool:
        return bool(dig(workload, "spec", "runPolicy", "suspend"))

    def node_rank(self, pod: Manifest) -> str | None:
        rank: str | None = dig(pod, "metadata", "labels", _INDEX)
        return rank

    def is_unattended(self, workload: Manifest) -> bool:
        return not workload.get("status")

    def awaits_gang(self, workload: Manifest) -> bool:
        # The operator writes this only while it holds the pods back for their PodGroup.
        return bool(dig(workload, "status", "lastReconcileTime"))
