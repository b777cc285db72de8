"""The workload as an Indexed Job, and the headless Service that names its pods."""

from meshproof.core.rendezvous import TOKEN_VARIABLE
from meshproof.launchers.container import labels
from meshproof.launchers.kubernetes import pod, workload
from meshproof.launchers.kubernetes.resources import JOBS, SERVICES, Manifest, dig

_INDEX = "batch.kubernetes.io/job-completion-index"
_GANG_SIZE = "scheduling.volcano.sh/group-min-member"
# The Job's uid is known to its pods alone, and appears in no manifest.
_UID = "metadata.labels['batch.kubernetes.io/controller-uid']"


class Job(workload.Kind):
    name, summary = "Job", "an Indexed Job"
    resource, companions = JOBS, (SERVICES,)

    def manifests(self, request: pod.Request) -> list[Manifest]:
        settings, run = request.settings, request.run
        token = pod.field_variable(TOKEN_VARIABLE, _UID)
        template = pod.template(request, f"{run}-0.{run}", [token])
        template["spec"]["subdomain"] = run
        metadata = workload.workload_metadata(request)
        if workload.is_for_a_gang_scheduler(template):  # Volcano reads it from the pods' owner
            metadata["annotations"][_GANG_SIZE] = str(settings.world.nodes)
        job = {
            "apiVersion": JOBS.version,
            "kind": self.name,
            "metadata": metadata,
            "spec": {
                **workload.suspension(settings.launcher),
                "completionMode": "Indexed",
                "completions": settings.world.nodes,
                "parallelism": settings.world.nodes,
                # No retries. `backoffLimit: 0` would also delete the other pods, and their logs.
                "backoffLimitPerIndex": 0,
                "activeDeadlineSeconds": workload.deadline(settings),
                "ttlSecondsAfterFinished": workload.TIME_TO_LIVE,
                "template": template,
            },
        }
        service = {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": workload.metadata(request),
            "spec": {
                "clusterIP": "None",
                "publishNotReadyAddresses": True,
                "selector": labels(run),
            },
        }
        return [job, service]

    def template(self, workload: Manifest) -> Manifest:
        template: Manifest = workload["spec"]["template"]
        return template

    def nodes(self, workload: Manifest) -> int:
        return int(workload["spec"].get("completions", 1))

    def is_suspended(self, workload: Manifest) -> bool:
        return bool(workload["spec"].get("suspend"))

    def node_rank(self, pod: Manifest) -> str | None:
        rank: str | None = dig(pod, "metadata", "annotations", _INDEX)
        return rank

    def flaw(self, created: Manifest) -> str:
        if "backoffLimitPerIndex" not in created["spec"]:
            return "this cluster would retry failed pods: Kubernetes 1.29 is needed"
        return ""
