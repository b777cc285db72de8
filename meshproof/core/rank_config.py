"""What a supervisor tells its ranks through their environment."""

import json
import os
from dataclasses import dataclass

from meshproof.core.options import CaseOptions
from meshproof.core.serialization import from_data, to_data

CONFIG_VARIABLE = "MESHPROOF_JOB"


@dataclass(frozen=True, kw_only=True)
class RankConfig(CaseOptions):
    """All that a rank must know before it collects the checks."""

    node_name: str
    nodes: int
    ranks_per_node: int
    device: str
    backend: str  # empty for torch's own choice
    first_device: int
    shares_device: bool  # all ranks of the world take turns on the machine's only device
    case_timeout: float
    group_timeout: float

    @property
    def sustained(self) -> bool:
        return bool(self.duration)

    @property
    def size(self) -> int:
        return self.nodes * self.ranks_per_node

    def as_environment(self) -> dict[str, str]:
        return {CONFIG_VARIABLE: json.dumps(to_data(self))}

    @staticmethod
    def from_environment() -> "RankConfig":
        return from_data(RankConfig, json.loads(os.environ[CONFIG_VARIABLE]))
