"""What pods ask for. Pure."""

from collections.abc import Mapping
from decimal import Decimal

from meshproof.launchers.kubernetes.resources import Manifest, dig

Amounts = Mapping[str, Decimal]


def amount(quantity: object) -> Decimal:
    """A count of a thousand comes back from the server as `1k`."""
    if str(quantity).isdecimal():
        return Decimal(str(quantity))
    from kubernetes.utils.quantity import parse_quantity  # or every command would load the client

    try:
        return Decimal(parse_quantity(str(quantity)))
    except (ValueError, ArithmeticError):
        return Decimal(0)  # the server will refuse it, in better words


def requested(spec: Manifest, of: str = "requests") -> Amounts:
    """What a pod's containers ask for together. A limit is a request too, unless one is given."""
    total: dict[str, Decimal] = {}
    for container in spec.get("containers") or []:
        given = {**(dig(container, "resources", "limits") or {})}
        given |= dig(container, "resources", of) or {}
        for name, quantity in given.items():
            total[name] = total.get(name, Decimal(0)) + amount(quantity)
    return total
