"""A share of a device's memory, filled with patterns and read back."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from meshproof.testing import devices
from meshproof.testing.hardware.verification import difference

_ALTERNATING = 0x5555555555555555
# Each word is its own address times the first number, with the bits of the second flipped.
PATTERNS = {
    "zeros": (0, 0),
    "ones": (0, -1),
    "alternating bits": (0, _ALTERNATING),
    "alternating bits, inverted": (0, ~_ALTERNATING),
    "addresses": (0x1_0000_0001, 0),
    "addresses, inverted": (0x1_0000_0001, -1),
}


class Memory:
    def __init__(self, blocks: list[Tensor], counting: Tensor, spare: Tensor) -> None:
        self._blocks, self._counting, self._spare = blocks, counting, spare
        self.bytes = sum(block.nbytes for block in blocks)

    def flaw_in(self, pattern: str) -> str:
        """All is written before any is read, so that no cache answers and a stray write shows."""
        for number, block in enumerate(self._blocks):
            block.copy_(self._words(number, pattern))
        for number, block in enumerate(self._blocks):
            if found := difference(block, self._words(number, pattern)):
                return f"in block {number}, {found}"
        return ""

    def _words(self, block: int, pattern: str) -> Tensor:
        factor, mask = PATTERNS[pattern]
        torch.add(self._counting, block * len(self._counting), out=self._spare)
        return self._spare.mul_(factor).bitwise_xor_(mask)


@contextlib.contextmanager
def claim(device: torch.device, share: float, block_bytes: int) -> Iterator[Memory]:
    """With no share, two blocks."""
    counting = torch.arange(block_bytes // 8, device=device)
    spare, blocks = torch.empty_like(counting), []
    wanted = int(share * devices.free_bytes(device)) // block_bytes if share else 2
    try:
        for _ in range(max(1, wanted)):
            blocks.append(torch.empty_like(counting))
        yield Memory(blocks, counting, spare)
    finally:
        blocks.clear()
        devices.release(device)
