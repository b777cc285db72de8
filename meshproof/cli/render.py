import yaml

from meshproof.cli.options import takes_settings
from meshproof.errors import UsageError
from meshproof.launch.kubernetes import job, pod
from meshproof.run import new_run_name
from meshproof.settings import Settings


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


@takes_settings(on="k8s")
def command(settings: Settings) -> None:
    """Print the manifests that `run --on k8s` would create. Needs no cluster."""
    if settings.on != "k8s":
        raise UsageError("only --on k8s has manifests to render.")
    manifests = job.manifests(pod.for_cluster(settings), settings.name or new_run_name())
    print(yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False), end="")
