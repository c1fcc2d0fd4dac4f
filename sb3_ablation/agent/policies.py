"""The package `custom_policies`, also where a user's module has taken that name; and policies by name."""

import importlib
import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import ModuleType

from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy

from sb3_ablation.envs.names import POLICIES_FOLDER, import_name
from sb3_ablation.errors import InputError, suggestion


def _import_ours() -> ModuleType:
    found, ours = find_spec(POLICIES_FOLDER.name), POLICIES_FOLDER / "__init__.py"
    if found is not None and found.origin is not None and ours.samefile(found.origin):
        return importlib.import_module(found.name)
    spec = spec_from_file_location("sb3_ablation.custom_policies", ours)
    assert spec is not None and spec.loader is not None
    package = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


_package = _import_ours()
DuelingSum, Expectation, NoisyLinear, Rescale = (
    _package.DuelingSum,
    _package.Expectation,
    _package.NoisyLinear,
    _package.Rescale,
)
POLICIES = {**DQN.policy_aliases, **{name: getattr(_package, name) for name in _package.__all__}}


def find_policy(name: str) -> type[BasePolicy]:
    if name in POLICIES:
        return POLICIES[name]
    if ":" in name or "." in name:
        return import_name(name)
    raise InputError(f"policy: {name} is unknown.{suggestion(name, POLICIES) or ' Write your own as module:Class.'}")
