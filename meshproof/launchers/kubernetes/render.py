"""Manifests as YAML that kubectl reads as they were meant."""

import re

import yaml

from meshproof.launchers.kubernetes.resources import Manifest

_NOT_TEXT_TO_KUBECTL = re.compile(r"[yYnN]|[-+]?[\d.][\w.+-]*")  # such as y, 1e3 and 0o17


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        if tag.endswith(":str") and _NOT_TEXT_TO_KUBECTL.fullmatch(value):
            style = "'"
        return super().represent_scalar(tag, value, style)


def as_yaml(manifests: list[Manifest]) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, width=1000)
