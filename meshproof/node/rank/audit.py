"""A pytest plugin that runs a check under audit, when the supervisor asks for that."""

import traceback
import zlib
from collections.abc import Generator
from dataclasses import replace

import pytest

from meshproof.core.installation import SUITE
from meshproof.core.records import Audit
from meshproof.testing.fixtures import EVIDENCE, SEED, WORLD
from meshproof.testing.sdc.audit import Auditor

WANTED = pytest.StashKey[bool]()
FOUND = pytest.StashKey[Audit | None]()


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if not item.stash.get(WANTED, False):
        return (yield)
    evidence = item.stash[EVIDENCE]
    name = f"audit-{zlib.crc32(item.nodeid.encode()):x}-{item.stash[SEED]}"
    try:
        with Auditor(item.config.stash[WORLD], evidence, name) as auditor:
            yield
        found = auditor.conclude()
    except Exception:  # no record holds it, since the case's result is that of its first run
        print(f"the audit of {item.name} did not finish: {traceback.format_exc(limit=-4)}")
        raise
    failed, own = bool(evidence.mismatches), item.path.parent != SUITE
    item.stash[FOUND] = replace(found, failed_again=failed, of_own_check=own)
