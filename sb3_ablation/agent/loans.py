"""Move torch's tensors into the kernels' memory, and give them back."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch


def _users(tensor: torch.Tensor) -> tuple[int, int]:
    """The tensor's storage, and how many hold it."""
    storage = tensor.untyped_storage()
    return storage._cdata, torch._C._storage_Use_Count(storage._cdata)


_OWN_USERS = _users(torch.zeros(1))[1] - 1


def viewed_elsewhere(tensors: Iterable[torch.Tensor]) -> set[int]:
    """The ids of those whose memory something else holds too. Moving one would leave that holder behind."""
    found = {id(tensor): (tensor.data_ptr(), *_users(tensor)) for tensor in tensors}
    at_address, in_storage = (Counter(each[part] for each in found.values()) for part in (0, 1))
    return {
        key
        for key, (address, storage, users) in found.items()
        if at_address[address] > 1 or users > in_storage[storage] + _OWN_USERS
    }


class Loan(NamedTuple):
    tensor: torch.Tensor
    home: torch.Tensor  # the memory that it had
    slot: np.ndarray

    @classmethod
    def make(cls, tensor: torch.Tensor, slot: np.ndarray) -> "Loan":
        loan = cls(tensor, tensor.data.contiguous(), slot)
        slot[...] = loan.home.numpy()
        tensor.data = torch.from_numpy(slot)
        return loan

    def is_in_place(self) -> bool:
        tensor, slot = self.tensor, self.slot
        strides = tuple(stride // slot.itemsize for stride in slot.strides)
        return (tensor.data_ptr(), tensor.shape, tensor.stride()) == (slot.ctypes.data, slot.shape, strides)

    def end(self) -> None:
        """A view from before the loan then shows the trained values, as it would in SB3."""
        if self.is_in_place():
            self.tensor.data = self.home.copy_(self.tensor.data)
