"""Translate the RL Zoo's hyperparameters into a trial's settings."""

import ast
from collections.abc import Mapping
from typing import Any

from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.parsing import as_list
from sb3_ablation.settings import AgentSettings
from sb3_ablation.switches import Switches

SB3_ARGUMENTS = AgentSettings.model_fields.keys() - Switches.model_fields.keys()


def read_expression(text: str) -> Any:
    """Read text such as `dict(net_arch=[256, 256])`, which the zoo would eval. A name such as nn.Tanh stays text."""

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords) if all(each.arg for each in keywords):
                return {each.arg: read(each.value) for each in keywords}
            case ast.Dict(keys=keys, values=values) if all(isinstance(key, ast.Constant) for key in keys):
                return {str(read(key)): read(value) for key, value in zip(keys, values, strict=True) if key}
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [read(item) for item in items]
            case ast.Name(id=name):
                return name
            case ast.Attribute(value=ast.Name() | ast.Attribute() as owner, attr=name):
                return f"{read(owner)}.{name}"
            case (
                ast.Constant(value=str() | int() | float() | None) | ast.UnaryOp(operand=ast.Constant(int() | float()))
            ):
                return ast.literal_eval(node)
        raise ValueError

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"policy_kwargs: {text[:60]!r} is code. Only dict(...), lists, numbers and names are read."
        ) from None


def translate(entry: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The trial settings that an entry gives, and those of its keys that a trial cannot honour."""
    entry = dict(entry)
    settings: dict[str, Any] = {"agent": {key: entry.pop(key) for key in list(entry) if key in SB3_ARGUMENTS}}
    if isinstance(text := settings["agent"].get("policy_kwargs"), str):
        try:
            settings["agent"]["policy_kwargs"] = read_expression(text)
        except InputError:
            entry["policy_kwargs"] = settings["agent"].pop("policy_kwargs")
    if "n_timesteps" in entry:
        settings["steps"] = entry.pop("n_timesteps")
    if isinstance(entry.get("env_kwargs"), Mapping):
        settings["env_kwargs"] = entry.pop("env_kwargs")
    harmless = {"n_envs": 1, "normalize": False, "optimize_memory_usage": False}
    return settings, {key: value for key, value in entry.items() if value is not None and value != harmless.get(key)}


def settings_for(env: str, is_atari: bool, entries: Mapping[str, Any], source: str) -> dict[str, Any]:
    entry = entries.get(env, entries.get("atari" if is_atari else "default"))
    if not isinstance(entry, Mapping):
        raise InputError(f"agent_from: {source} has no settings for {env}.{suggestion(env, entries)}")
    settings, others = translate(entry)
    wrappers = as_list(others.pop("env_wrapper", []))
    if "frame_stack" in others:
        wrappers.append({"sb3_ablation.envs.frames:StackFrames": {"count": others.pop("frame_stack")}})
    settings |= {"wrappers": wrappers} if wrappers else {}
    if isinstance(others.get("policy_kwargs"), str):
        read_expression(others["policy_kwargs"])
    if others:
        hint = suggestion(next(iter(others)), SB3_ARGUMENTS)
        raise InputError(
            f"agent_from: {source} gives {env} the key {', '.join(others)}, which cannot be honoured.{hint}"
        )
    return settings
