"""Hand the kernels a TD target or a loss: a built-in one by its number, and a user's by an address."""

import ctypes
import inspect
import traceback
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numba
import numpy as np

from sb3_ablation.agent.compiled import rules
from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.compiled.jit import configured, inlined
from sb3_ablation.agent.compiled.layout import Lender
from sb3_ablation.agent.compiled.records import agent_at
from sb3_ablation.agent.compiled.rule_loops import LOSS_ARGUMENTS, TARGET_ARGUMENTS, Getter, inputs_of, loop_of, number
from sb3_ablation.agent.compiled.td import Bootstrap, Loss
from sb3_ablation.agent.compiled.update import PASSES
from sb3_ablation.agent.own_functions import outside_values, why_not_compiled, with_checked_indices
from sb3_ablation.agent.snapshots import Watched
from sb3_ablation.envs.names import import_name
from sb3_ablation.errors import InputError, suggestion

_LOOP = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_ssize_t)
_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}


class SlowRuleWarning(UserWarning):
    """A user's rule runs in Python."""


class RuleError(RuntimeError):
    """A user's rule has raised."""


def function_of(rule: str | Callable[..., Any]) -> Any:
    found = rule if callable(rule) else getattr(rules, rule) if rule.isidentifier() else import_name(rule)
    return getattr(found, "py_func", found)  # compiled by the user, it would check no index


def _arguments(switch: str, function: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Each argument's value, or its getter if the batch supplies it."""
    supplied, arguments = LOSS_ARGUMENTS if switch == "loss" else TARGET_ARGUMENTS, {}
    if not callable(function):
        raise InputError(f"{switch}: should name a function (got a {type(function).__name__}).")
    parameters = {
        name: each for name, each in inspect.signature(function).parameters.items() if each.kind != each.VAR_POSITIONAL
    }
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    for name in given:
        if name in supplied or not (name in parameters or takes_any):
            free = [each for each in parameters if each not in supplied]
            raise InputError(f"{switch}_kwargs: the rule has no setting {name}.{suggestion(name, free)}")
    for name, parameter in parameters.items():
        if parameter.kind != parameter.VAR_KEYWORD:
            arguments[name] = supplied.get(name, given.get(name, parameter.default))
            if arguments[name] is parameter.empty:
                raise InputError(
                    f"{switch}: the argument {name} is not one of {', '.join(supplied)}, and is not in "
                    f"{switch}_kwargs.{suggestion(name, supplied)}"
                )
    return arguments | dict(given)


def _constant(value: Any) -> Getter:
    value = np.array(value) if isinstance(value, list) else value
    return lambda _inputs, _i, _: value


@lru_cache(maxsize=64)
def _compile(rule: "OwnRule") -> Any:
    """A C function that returns 1 if the rule raised; or else why numba refuses it."""
    is_loss = rule.switch == "loss"
    try:
        with configured(), warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaWarning)
            checked = with_checked_indices(rule.function)
            loop = loop_of(checked, rule.getters, is_loss, inlined)

            def run(address: int) -> int:
                try:
                    loop(inputs_of(agent_at(address), is_loss))
                except Exception:
                    return 1
                return 0

            return numba.cfunc("intp(intp)", error_model="numpy")(run)
    except Exception as error:  # numba has many kinds
        lines = (line.strip() for line in str(error).splitlines())
        cause = next((line for line in lines if line and not line.startswith("Failed in")), type(error).__name__)
        return f"numba cannot compile it: {cause[:200]}"


class OwnRule:
    """`address` is a loop over the batch, which is compiled unless `slow_reason` says why not.

    Two are equal if one compilation serves both.
    """

    def __init__(self, switch: str, function: Any, given: Mapping[str, Any]) -> None:
        self.switch, self.function, self._arguments = switch, function, _arguments(switch, function, given)
        self.getters: list[Getter] = []
        self.constants: list[float] = []
        supplied, form = LOSS_ARGUMENTS if switch == "loss" else TARGET_ARGUMENTS, list[object]()
        for name, value in self._arguments.items():
            kind = next((kind for plain, kind in _NUMBERS.items() if isinstance(value, plain)), None)
            self.getters.append(
                value if name in supplied else number(len(self.constants), kind) if kind else _constant(value)
            )
            self.constants += [value] if kind else []
            form.append(kind or (name if name in supplied else repr(value)))
        outside, homes = outside_values(function)
        self._key = switch, getattr(function, "__code__", None), *form, *map(repr, outside.values())
        self._outside = outside  # while they live, no other object has their addresses, which their reprs may hold
        used = {name.rpartition(".")[2] for name in outside}
        own = (home for home in homes if home.get("__name__", "").partition(".")[0] not in ("numpy", "math", "numba"))
        self.watched: list[Watched] = [(given, ()), *((home, home.keys() - used) for home in own)]
        self._error: BaseException | None = None
        self._loop = why_not_compiled(function, outside) or _compile(self)
        self.slow_reason = ""
        if isinstance(self._loop, str):
            self.slow_reason, self._loop = (
                f"{self._name} runs in Python, since {self._loop}",
                _LOOP(self._run_in_python),
            )
        self.address = ctypes.cast(getattr(self._loop, "ctypes", self._loop), ctypes.c_void_p).value

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnRule) and self._key == other._key

    @property
    def _name(self) -> str:
        return f"the {self.switch} {getattr(self.function, '__name__', 'function')}"

    def _run_in_python(self, address: int) -> int:
        def by_name(*values: Any) -> Any:
            return self.function(**dict(zip(self._arguments, values, strict=True)))

        try:
            with np.errstate(all="ignore" if self.slow_reason else "raise", over="ignore", under="ignore"):
                loop = loop_of(by_name, self.getters, self.switch == "loss", lambda each: each)
                loop(load_kernels().rule_inputs(address, self.switch == "loss"))
        except BaseException as error:  # it cannot pass through the kernels
            self._error = error
        return int(self._error is not None)

    def raise_its_error(self, address: int) -> None:
        """After the kernels have stopped. Python repeats the batch, since compiled code keeps no traceback."""
        if self._error is None and not self.slow_reason:
            self._run_in_python(address)
        if isinstance(self._error, Exception):
            frames = traceback.extract_tb(self._error.__traceback__)
            file = getattr(getattr(self.function, "__code__", None), "co_filename", frames[-1].filename)
            own = [frame for frame in frames if frame.filename == file]
            place = f"at {file}, line {own[-1].lineno}" if own else "to return a number"
            raise RuleError(
                f"{self._name.capitalize()} failed {place}: {type(self._error).__name__}: {self._error}"
            ) from self._error
        if self._error is not None:
            raise self._error


def own_rules_of(model: Any) -> list[OwnRule]:
    """It refuses arguments that do not fit."""
    found = []
    for switch, built_in in (("bootstrap", Bootstrap), ("loss", Loss)):
        rule, given = getattr(model, switch), getattr(model, f"{switch}_kwargs")
        if not isinstance(rule, str) or rule.upper() not in built_in.__members__:
            found.append(OwnRule(switch, function_of(rule), given))
    return found


def bind_rules(lend: Lender, records: np.ndarray, model: Any) -> list[OwnRule]:
    agent, own = records[0], {rule.switch: rule for rule in own_rules_of(model)}
    for switch, record, built_in in (("bootstrap", agent["own_target"], Bootstrap), ("loss", agent["own_loss"], Loss)):
        if (rule := own.get(switch)) is None:
            agent["rule"][switch], record["address"] = built_in[getattr(model, switch).upper()], 0
            continue
        lend(record, address=rule.address, constants=np.array([*rule.constants, 0], float))
        if rule.slow_reason:
            warnings.warn(f"Training is slow: {rule.slow_reason}.", SlowRuleWarning, stacklevel=1)
    agent["rule"]["passes"] = sum(
        PASSES.get(name, 0) for name in inspect.signature(function_of(model.bootstrap)).parameters
    )
    return list(own.values())
