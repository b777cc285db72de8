"""One hop round the ranks of a group, by a send and a receive."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

Wait = Callable[[dist.Work], object]


def pass_on(
    sent: Tensor,
    group: dist.ProcessGroup,
    places: int,
    into: Tensor | None = None,
    wait: Wait | None = None,
) -> Tensor:
    """Send to the rank so many places ahead, and receive from the one as far behind."""
    ahead, behind = ((group.rank() + way) % group.size() for way in (places, -places))
    sent = sent.contiguous()
    received = torch.empty_like(sent) if into is None else into
    operations = [
        dist.P2POp(dist.irecv, received, group=group, group_peer=behind),
        dist.P2POp(dist.isend, sent, group=group, group_peer=ahead),
    ]
    for work in dist.batch_isend_irecv(operations):
        wait(work) if wait else work.wait()
    return received
