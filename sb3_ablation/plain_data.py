"""The arguments that a grid passes on to users' code. They keep their types, also where JSON has no form for one."""

import math
from collections.abc import Mapping
from typing import Any

_ITEMS, _FLOAT = "__items__", "__float__"


class Key(str):
    """A key as it was typed. It is a name in a grid, and in data it is `value`, which may be a number."""

    value: Any

    def __new__(cls, text: str, value: Any = ...) -> "Key":
        key = super().__new__(cls, text)
        key.value = str(text) if value is ... else value
        return key


def as_data(value: Any) -> Any:
    """From a grid, or from `as_json`."""
    if isinstance(value, Mapping):
        if value.keys() == {_FLOAT}:
            return float(value[_FLOAT])
        items = value[_ITEMS] if value.keys() == {_ITEMS} else value.items()
        return {key.value if isinstance(key, Key) else as_data(key): as_data(part) for key, part in items}
    if isinstance(value, list):
        return list(map(as_data, value))
    if not isinstance(value, bool | int | float | str | None):
        raise ValueError("should hold only numbers, text, lists and mappings")
    return value


def as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: as_json(part) for key, part in value.items()}
        return {_ITEMS: as_json(list(value.items()))}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return {_FLOAT: str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def show(value: Any) -> str:
    """A setting's value in a label."""
    value = as_data(as_json(value))
    if isinstance(value, bool) or value is None:
        return "on" if value else "off"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {show(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(show, value)) + "]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def importable(key: str, function: Any) -> str:
    """A trial runs in another process, which finds a function or a class by its name."""
    module, name = getattr(function, "__module__", "__main__"), getattr(function, "__qualname__", "<")
    if module == "__main__" or "<" in name:
        raise ValueError(f"{key}: a grid needs it at the top level of a module, and not of the script or notebook.")
    return f"{module}:{name}"
