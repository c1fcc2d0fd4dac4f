"""Tell the libraries' own methods, whose work the kernels can do, from those that a user has replaced."""

import inspect
import sys
from collections.abc import Iterable
from typing import get_origin

_LIBRARIES = frozenset({"torch", "stable_baselines3", "gymnasium", "minatar", "sb3_ablation"})
_TRUSTED = _LIBRARIES | sys.stdlib_module_names | {"typing_extensions"}  # the last two lend decorators
# What Python itself puts in a class.
_BOOKKEEPING = frozenset(vars(type("Empty", (), {}))) | {
    "__abstractmethods__", "_abc_impl", "__annotations__", "__parameters__", "__orig_bases__", "__slotnames__",
    "__firstlineno__", "__static_attributes__", "__repr__", "__str__",
}  # fmt: skip


class NotCompilable(Exception):
    """The message says what the compiled code would not reproduce."""


def is_library_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__.partition(".")[0] in _LIBRARIES and getattr(module, kind.__name__, None) is kind


def _is_patch(kind: type, member: object) -> bool:
    member = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    if not inspect.isfunction(member):
        return callable(member) and not (
            isinstance(member, type) or get_origin(member) or inspect.ismethoddescriptor(member)
        )
    *owner, _ = member.__qualname__.split(".")
    # torch wraps an optimiser's methods in place, even those that are inherited.
    owners = kind.__mro__ if hasattr(member, "__wrapped__") else [kind]
    is_another_classes = len(owner) == 1 and all(owner[0] != each.__name__ for each in owners)
    homes = (getattr(each, "__globals__", {"__name__": "torch"}) for each in (member, inspect.unwrap(member)))
    return is_another_classes or any(each.get("__name__", "").partition(".")[0] not in _TRUSTED for each in homes)


class _Methods:
    """A class's methods, its bases' too, and those among them that were patched."""

    def __init__(self, base: type) -> None:
        self._library = [vars(kind) for kind in base.__mro__ if is_library_class(kind)]
        self._members = [members.copy() for members in self._library]
        found = [
            (kind, name, each) for kind in base.__mro__ for name, each in vars(kind).items() if name not in _BOOKKEEPING
        ]
        self.names = {name for _, name, each in found if hasattr(each, "__get__") or callable(each)}
        self.patched = {name for kind, name, each in found if is_library_class(kind) and _is_patch(kind, each)}

    @classmethod
    def of(cls, base: type) -> "_Methods":
        if (seen := _inspected.get(base)) is None or seen._library != seen._members:
            seen = _inspected[base] = cls(base)
        return seen


_inspected: dict[type, _Methods] = {}


def patched_methods(base: type) -> set[str]:
    return _Methods.of(base).patched


def replaced_methods(thing: object, base: type, harmless: Iterable[str] = ()) -> list[str]:
    """The methods of `base` that `thing` has another version of: in a subclass, on itself, or patched into `base`."""
    methods = _Methods.of(base)
    replaced = methods.patched | methods.names.intersection(vars(thing))
    for kind in type(thing).__mro__ if type(thing) is not base else ():
        if kind not in base.__mro__:
            replaced |= methods.names.intersection(vars(kind))
    return sorted(replaced.difference(harmless))


def require_known(thing: object, base: type, what: str, harmless: Iterable[str] = ()) -> None:
    if not isinstance(thing, base):
        raise NotCompilable(f"{what} is a {type(thing).__name__}")
    if replaced := replaced_methods(thing, base, harmless):
        raise NotCompilable(f"{what} has its own {replaced[0]}")
