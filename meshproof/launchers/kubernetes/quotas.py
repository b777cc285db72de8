"""Whether a run fits under the namespace's quotas. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from meshproof.launchers.interface import Finding, State
from meshproof.launchers.kubernetes.demand import amount, requested
from meshproof.launchers.kubernetes.node_listing import NodeListing
from meshproof.launchers.kubernetes.resources import Manifest, dig


@dataclass(frozen=True)
class _Limit:
    """One line of a quota that counts these pods."""

    quota: str
    name: str
    hard: str
    used: str
    per_pod: Decimal

    def pods(self, when_free: bool = False) -> int:
        free = amount(self.hard) - (0 if when_free else amount(self.used))
        return max(0, int(free / self.per_pod))


def _has_scopes(quota: Manifest) -> bool:
    """Which pods a scope takes in is for the server to say."""
    return bool(quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"))


def _limits(listing: NodeListing, quotas: Sequence[Manifest]) -> Iterator[_Limit]:
    per_pod = {"pods": Decimal(1), "count/pods": Decimal(1), **listing.asked}
    for of in ("requests", "limits"):
        per_pod |= {f"{of}.{name}": each for name, each in requested(listing.spec, of).items()}
    for name in [name for name in per_pod if name.startswith("limits.") and "/" in name]:
        del per_pod[name]  # a quota counts only the requests of extended resources
    for quota in quotas:
        for name, hard in (quota["spec"].get("hard") or {}).items():
            if per_pod.get(name) and not _has_scopes(quota):
                used = dig(quota, "status", "used", name) or "0"
                yield _Limit(quota["metadata"]["name"], name, hard, used, per_pod[name])


def pods_within(listing: NodeListing, quotas: Sequence[Manifest]) -> int | None:
    """How many of these pods the quotas take, or None for any number. A queue waits its turn."""
    when_free = bool(listing.request.options.queue)
    return min((limit.pods(when_free) for limit in _limits(listing, quotas)), default=None)


def of_quotas(listing: NodeListing, quotas: Sequence[Manifest]) -> Finding:
    settings = listing.request.settings
    short = [limit for limit in _limits(listing, quotas) if limit.pods() < settings.world.nodes]
    if short:
        limit = min(short, key=lambda limit: limit.pods(when_free=True))
        needed = (limit.per_pod * settings.world.nodes).normalize()
        text = (
            f"the run would exceed the quota {limit.quota}: "
            f"it needs {needed:f} {limit.name}, and {limit.used} of {limit.hard} are used"
        )
        waits = settings.launcher.queue and limit.pods(when_free=True) >= settings.world.nodes
        state = State.WARNING if waits else State.BLOCKED
        return Finding("quota", state, text, "Free or raise the quota, or ask for less.")
    if any(map(_has_scopes, quotas)):
        return Finding("quota", State.UNKNOWN, "a quota with scopes may apply to these pods")
    return Finding("quota", State.OK, "the run fits" if quotas else "the namespace has none")
