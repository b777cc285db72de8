"""Messages of whole numbers that differ by position, rank and repeat, and add up exactly."""

import torch
from torch import Tensor

_TILE = 65_521  # a prime, so that no chunk size of a library brings the pattern back into step
EXACT = 1 << 24  # float32 holds every whole number up to here


class Patterns:
    """A message is `row + key`. So many `terms` of them can be added in any order, exactly."""

    def __init__(self, seed: int, terms: int, device: torch.device) -> None:
        self.device, self.largest = device, EXACT // terms
        self._most = self.largest // 4  # each for a position, a tile, a sender and a piece
        generator = torch.Generator().manual_seed(seed % 2**62)
        self._tile = torch.randint(-self._most, self._most, (_TILE,), generator=generator)

    def row(self, length: int) -> Tensor:
        tiles = self.keys(torch.arange(-(-length // _TILE)))
        return (self._tile[:length].float().to(self.device) + tiles).flatten()[:length]

    def keys(self, numbers: Tensor) -> Tensor:
        """A column on the device. Up to a count of `largest / 4`, no two numbers share a key."""
        return (numbers % self._most).float().to(self.device)[:, None]
