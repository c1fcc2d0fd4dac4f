"""What a user's function reads from outside itself, and its compiled form."""

import inspect
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from sb3_ablation.inputs.places import own_file_of


def _names_in(function: Any) -> set[str]:
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    return {name for code in codes for name in code.co_names}


def _helpers(function: Any) -> dict[str, Any]:
    """The user's other functions that it calls by name, as plain Python."""
    found = {name: function.__globals__.get(name) for name in sorted(_names_in(function))}
    plain = {name: getattr(each, "py_func", each) for name, each in found.items() if callable(each)}
    return {
        name: each
        for name, each in plain.items()
        if inspect.isfunction(each)
        and (each.__globals__ is function.__globals__ or own_file_of(sys.modules.get(each.__module__)))
    }


def outside_values(function: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """What it and its helpers read, which numba takes for constant; and the namespaces that hold those."""
    functions, values, homes = [function] * inspect.isfunction(function), dict[str, Any](), dict[int, Any]()
    for each in functions:
        functions += [helper for helper in _helpers(each).values() if helper not in functions]
        values |= inspect.getclosurevars(each).nonlocals
        names, reached = _names_in(each), [each.__globals__]
        for home in reached:
            homes[id(home)] = home
            for name in sorted(names & home.keys()):
                value = values[f"{home.get('__name__')}.{name}"] = home[name]
                if isinstance(value, ModuleType) and all(vars(value) is not other for other in reached):
                    reached.append(vars(value))
    return values, list(homes.values())


def why_not_compiled(function: Any, outside: Mapping[str, Any]) -> str:
    if not inspect.isfunction(function):
        return f"it is a {type(function).__name__}, and not a plain function"
    for name, value in outside.items():
        if "random" in f"{getattr(value, '__name__', '')} {getattr(value, '__module__', '')}".replace(".", " ").split():
            return "it draws random numbers, and numba's would not follow the seed"
        if isinstance(value, np.ndarray | list | dict):
            return f"it reads {name.rpartition('.')[2]}, which can change. Pass that as an argument"
    return ""


def with_checked_indices(function: Any) -> Any:
    """Its helpers are compiled too, in a copy of its namespace."""
    namespace = function.__globals__ | {name: with_checked_indices(each) for name, each in _helpers(function).items()}
    copied = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, function.__closure__)
    copied.__kwdefaults__ = function.__kwdefaults__
    return numba.njit(copied, boundscheck=True, error_model="python", forceinline=True)
