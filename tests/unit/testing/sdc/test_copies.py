import torch

from meshproof.testing.sdc.copies import Copies
from meshproof.testing.sdc.digest import readable


def test_outputs_are_kept_as_they_were_until_the_room_is_used_up():
    copies, values = Copies(torch.device("cpu"), 60), torch.arange(6.0).view(2, 3)
    wanted = [readable(values), readable(values.t())]
    kept = [copies.add(values), copies.add(values.t())]
    values.zero_()
    assert copies.add(values) is None
    assert copies.add(values[0]) == bytes(12)
    assert kept == wanted
