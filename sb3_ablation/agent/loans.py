"""Move torch's tensors into the kernels' memory, and give them back."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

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


# What to call when a guarded tensor is touched, by the tensor's id.
_guards: dict[int, Callable[[], None]] = {}


def _touch(things: Iterable[Any]) -> None:
    for thing in things:
        if isinstance(thing, list | tuple):
            _touch(thing)
        elif isinstance(thing, _Guarded):
            _guards[id(thing)]()


class _Guarded:
    """The class of a lent tensor until it is touched. It then is a plain one, before the operation is made."""

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _touch([args, *(kwargs or {}).values()])
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        _touch([self])
        return self.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        _touch([self])
        return self.__reduce_ex__(protocol)


_GUARDED = {kind: type(kind.__name__, (_Guarded, kind), {}) for kind in (torch.Tensor, torch.nn.Parameter)}


def _facts(tensor: torch.Tensor) -> tuple[Any, ...]:
    """What a tensor keeps outside Python's dictionaries."""
    hooks = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return tensor.requires_grad, *map(id, (tensor.grad, *hooks))


class Loans:
    """The kernels keep a matrix transposed and padded, where `view` fails and a write through `flatten` is lost.

    So while a user's code runs, a tensor that it touches goes home until `take_back`. `settle` is called before that.
    """

    def __init__(self, settle: Callable[[], None]) -> None:
        self.settle = settle
        self._all: list[Loan] = []
        self._are_guarded = False
        self.touched: list[tuple[Loan, tuple[Any, ...], int]] = []  # with its facts, and the holders of its home

    def add(self, tensor: torch.Tensor, slot: np.ndarray) -> None:
        self._all.append(Loan.make(tensor, slot))

    def _guard(self, loan: Loan) -> None:
        tensor, kind = loan.tensor, type(loan.tensor)

        def on_touch() -> None:
            del _guards[id(tensor)]
            tensor.__class__ = kind
            self.settle()
            if not loan.slot.flags.c_contiguous:
                loan.end()
            self.touched.append((loan, _facts(tensor), _users(loan.home)[1]))
            _touch([tensor.grad])  # autograd expects the two to be laid out alike

        if kind in _GUARDED:
            _guards[id(tensor)], tensor.__class__ = on_touch, _GUARDED[kind]

    def guard(self) -> None:
        self._are_guarded, at_large = True, {id(loan.tensor) for loan, *_ in self.touched}
        for loan in self._all:
            if id(loan.tensor) not in at_large:  # `take_back` guards those
                self._guard(loan)

    def unguard(self) -> None:
        self._are_guarded = False
        for tensor, *_ in self._all:
            if _guards.pop(id(tensor), None):
                tensor.__class__ = type(tensor).__bases__[1]

    @contextmanager
    def unguarded(self) -> Iterator[None]:
        """For our own inspection, which touches every tensor."""
        were_guarded = self._are_guarded
        self.unguard()
        try:
            yield
        finally:
            if were_guarded:
                self.guard()

    def take_back(self) -> bool:
        """Lend the touched tensors again. False if one was changed in more than its values, or is still viewed."""
        are_the_same = True
        while self.touched:
            loan, facts, holders = self.touched.pop()
            tensor, home, slot = loan
            if tensor.is_set_to(home) and tensor.dtype == home.dtype and _users(home)[1] <= holders:
                slot[...] = home.numpy()
                tensor.data = torch.from_numpy(slot)
            are_the_same &= loan.is_in_place() and _facts(tensor) == facts
            self._guard(loan)
        return are_the_same

    def are_in_place(self) -> bool:
        return all(loan.is_in_place() for loan in self._all)

    def end(self, but: set[int] | frozenset[int] = frozenset()) -> None:
        """Give torch plain tensors again, except those whose id is in `but`."""
        self.unguard()
        if self._all:
            self.settle()
        for loan in self._all:
            if id(loan.tensor) not in but:
                loan.end()
        self._all, self.touched = [], []  # or they would count as views of the weights
