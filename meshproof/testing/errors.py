"""Errors of a rank's own device, and those that only tell of its peers."""

import torch.distributed as dist

from meshproof.health import library_errors


class BrokenDevice(RuntimeError):
    """The device failed work that was given to it, and stays so until its process ends."""


def lost_its_peers(error: BaseException) -> bool:
    text = str(error)
    lost = isinstance(error, dist.DistError) or (
        type(error) is RuntimeError and library_errors.LOST_PEER.search(text)
    )
    own = library_errors.OWN_MACHINE.search(text) or library_errors.WRONG_USE.search(text)
    return bool(lost) and not own
