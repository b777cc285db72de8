"""`--on k8s`."""

from meshproof.launchers.interface import Detached, Finding, Launch, Launcher, Leftover, NodePool
from meshproof.launchers.kubernetes import kinds, render
from meshproof.launchers.kubernetes.options import LAUNCHER_NAME, ClusterSettings, KubernetesOptions
from meshproof.launchers.kubernetes.pod import Request


class Kubernetes(Launcher[KubernetesOptions]):
    name, options = LAUNCHER_NAME, kinds.Options
    unchecked = ("whether the image can be pulled",)

    def launch(self, settings: ClusterSettings, run: str) -> Launch:
        from meshproof.launchers.kubernetes.launch import KubernetesLaunch

        return KubernetesLaunch(settings, run)

    def render(self, settings: ClusterSettings, run: str) -> str:
        return render.as_yaml(kinds.manifests(Request.of(settings, run)))

    def preflight(self, settings: ClusterSettings, run: str) -> list[Finding]:
        from meshproof.launchers.kubernetes import node_listing, preflight
        from meshproof.launchers.kubernetes.cluster import Cluster

        image = settings.launcher.image or preflight.NO_IMAGE
        request = Request.of(settings.updated(image=image, skip_preflight=False), run)
        kinds.manifests(request)  # a patch that does not fit is wrong usage
        cluster = Cluster(settings.launcher.context, settings.launcher.namespace)
        return list(preflight.examine(cluster, node_listing.read(cluster, request)))

    def attach(self, settings: ClusterSettings, run: str) -> Detached:
        from meshproof.launchers.kubernetes import runs
        from meshproof.launchers.kubernetes.cluster import Cluster
        from meshproof.launchers.kubernetes.launch import KubernetesLaunch

        found = runs.find(Cluster(settings.launcher.context, settings.launcher.namespace), run)
        its_own = found.settings(settings)
        return Detached(its_own, found.created, lambda: KubernetesLaunch(its_own, run, found))

    def leftovers(self, options: KubernetesOptions, run: str | None) -> list[Leftover]:
        from meshproof.launchers.kubernetes import runs

        return runs.leftovers(options, run)

    def node_pool(self, settings: ClusterSettings, run: str) -> NodePool[KubernetesOptions]:
        from meshproof.launchers.kubernetes.cluster_pool import ClusterPool

        return ClusterPool(settings, run)
