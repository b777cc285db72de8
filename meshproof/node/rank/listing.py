"""Collects the cases of a world without starting it."""

import sys

import pytest

from meshproof.core.rank_config import RankConfig
from meshproof.node.messages import Collected
from meshproof.node.rank.collection import Collection


class _Lister:
    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self.collected: Collected | None = None

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.collected = self._collection.result(session.items)
        return True


def main() -> None:
    collection = Collection(RankConfig.from_environment())
    lister = _Lister(collection)
    complaint = collection.run(lister)
    collected = lister.collected or Collected((), complaint)
    if not collected.cases:
        print(collected.problem, file=sys.stderr)
        sys.exit(2)
    print("\n".join(collected.cases))
