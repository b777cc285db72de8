"""Takes every other node out of a text: its name, its address and its devices' serials."""

import functools
import ipaddress
import itertools
import re
from collections.abc import Iterable, Iterator

from meshproof.analysis.device_identity import identity_of
from meshproof.core import host_lists
from meshproof.core.device_marks import if_real
from meshproof.core.results import Results

OTHER_NODE, OTHER_NODES = "[another node]", "[other nodes]"
_OTHER_DEVICE, _OTHER_ADDRESS = "[another device]", "[an address]"

# A spelled-out escape, such as a colour's, would otherwise run into the name after it.
_WORD = re.compile(r"\\x1b\[[\d;]*[A-Za-z]|\\x[0-9a-f]{2}|\\[nrt]|([A-Za-z0-9][A-Za-z0-9._-]*)")
_PLAIN_NAME = re.compile(r"[a-z0-9]([a-z0-9._-]*[a-z0-9])?")
_JOINT = re.compile(r"([._-])")
_HOST_LIST = re.compile(rf"(?<![\w.-])[\w.-]+(?:{host_lists.RANGES.pattern}[\w.-]*)+")
_ADDRESS = re.compile(
    r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)"
    r"|(?<!\w)(?:[0-9a-f]{1,4}|:)(?:::?[0-9a-f]{1,4}){1,7}(?!\w|\.\d)",
    re.IGNORECASE,
)
# A failure that was carried over names partners that the results may have long forgotten.
_PARTNERS = re.compile(r"(in round \d+ with) [^\s,:;]+(?:, (?!so )[^\s,:;]+)*")
_MOST_IN_A_LIST = 10_000


class Hider:
    def __init__(self, results: Results, node: str, also: Iterable[str] = ()) -> None:
        own_facts = [each.facts for each in results.ranks if each.node == node]
        own_facts += (each.facts for each in results.nodes if each.name == node)
        self._own_values = {value for facts in own_facts for value in facts.values()}
        names = {name.lower() for name in (*_names_in(results), *also) if name}
        marks = {
            mark.lower()
            for rank in results.ranks
            for mark in identity_of(rank).names
            if rank.node != node
        }
        own = {if_real(value).lower() for value in self._own_values}
        self._instead: dict[str, str | None] = {
            **dict.fromkeys(map(host_lists.without_domain, names), OTHER_NODE),
            **dict.fromkeys(marks - own, _OTHER_DEVICE),
            host_lists.without_domain(node.lower()): None,
            **dict.fromkeys(names, OTHER_NODE),
            node.lower(): None,
        }
        self._most_pieces = max(len(_JOINT.split(known)) for known in self._instead)
        odd = (name for name in names - {node.lower()} if not _PLAIN_NAME.fullmatch(name))
        self._odd = "|".join(map(re.escape, sorted(odd, key=len, reverse=True)))
        self._word = functools.lru_cache(1 << 16)(self._hidden_word)

    def text(self, text: str) -> str:
        text = _PARTNERS.sub(rf"\1 {OTHER_NODES}", text)
        if self._odd:
            text = re.sub(self._odd, OTHER_NODE, text, flags=re.IGNORECASE)
        text = _HOST_LIST.sub(self._host_list, text)
        text = _WORD.sub(lambda found: self._word(found[0]) if found[1] else found[0], text)
        is_own = text in self._own_values  # a version may look like an address
        return text if is_own else _ADDRESS.sub(self._address, text)

    def _hidden_word(self, word: str) -> str:
        """The longest known name wins, so `gpu-1` is found neither in `gpu-10` nor in `gpu-1-b`."""
        pieces, kept, start = _JOINT.split(word), [], 0
        while start < len(pieces):
            ends = range(min(len(pieces), start + self._most_pieces), start, -1)
            spans = ((end, "".join(pieces[start:end])) for end in ends)
            end, span = next(
                (each for each in spans if each[1].lower() in self._instead),
                (start + 1, pieces[start]),
            )
            kept.append(self._instead.get(span.lower()) or span)
            start = end
        return "".join(kept)

    def _host_list(self, found: re.Match[str]) -> str:
        hosts = itertools.islice(host_lists.expanded(found[0]), _MOST_IN_A_LIST)
        return OTHER_NODES if any(self._word(host) != host for host in hosts) else found[0]

    def _address(self, found: re.Match[str]) -> str:
        """Any address may be a peer's, since pods get new ones in each round."""
        try:
            address = ipaddress.ip_address(found[0])
        except ValueError:
            return found[0]
        harmless = address.is_loopback or address.is_unspecified or found[0] in self._own_values
        return found[0] if harmless else _OTHER_ADDRESS


def _names_in(results: Results) -> Iterator[str]:
    for node in (*results.nodes, *results.departed):
        yield from [node.name] * (not node.unnamed)
        yield from (failure.peer for failure in node.open_failures)
    yield from results.left
    named = {node.name for node in results.nodes if node.unnamed}
    yield from (name for each in results.suspects for name in each.nodes if name not in named)
