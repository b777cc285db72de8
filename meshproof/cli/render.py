import re

import yaml

from meshproof.cli.options import require_cluster, takes_settings
from meshproof.config.settings import Settings
from meshproof.launchers.kubernetes import kinds
from meshproof.launchers.kubernetes.pod import Request
from meshproof.run.execution import new_run_name

_NOT_TEXT_TO_KUBECTL = re.compile(r"[yYnN]|[-+]?[\d.][\w.+-]*")  # such as y, 1e3 and 0o17


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        if tag.endswith(":str") and _NOT_TEXT_TO_KUBECTL.fullmatch(value):
            style = "'"
        return super().represent_scalar(tag, value, style)


@takes_settings(on="k8s")
def command(settings: Settings) -> None:
    """Print the manifests that `run --on k8s` would create. Needs no cluster."""
    require_cluster(settings, "only --on k8s has manifests to render.")
    manifests = kinds.manifests(Request.of(settings, settings.name or new_run_name()))
    print(yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, width=1000), end="")
