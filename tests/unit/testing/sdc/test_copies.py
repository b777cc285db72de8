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


def test_a_block_is_used_again_only_when_no_copy_in_it_is_left():
    def kept(value):
        return Copies(torch.device("cpu"), 44).add(torch.full((4,), value, dtype=torch.uint8))

    def address(copy):
        return torch.frombuffer(copy, dtype=torch.uint8).data_ptr()

    first, second = kept(1), kept(2)
    assert (first, second) == (bytes([1] * 4), bytes([2] * 4))
    where = address(first)
    del first
    assert address(kept(3)) == where


def test_zeros_without_memory_overwrite_what_a_block_held():
    Copies(torch.device("cpu"), 48).add(torch.ones(4))
    assert Copies(torch.device("cpu"), 48).add(torch._efficientzerotensor(4)) == bytes(16)
