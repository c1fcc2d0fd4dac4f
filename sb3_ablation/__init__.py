"""Ablate DQN's tricks on Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_ablation.agent.dqn import AblationDQN as AblationDQN
    from sb3_ablation.agent.periodic import PeriodicCallback as PeriodicCallback
    from sb3_ablation.agent.periodic import ResetLayers as ResetLayers
    from sb3_ablation.agent.validation import ValidationCallback as ValidationCallback
    from sb3_ablation.errors import InputError as InputError
    from sb3_ablation.grids.loading import load_grid as load_grid
    from sb3_ablation.report.interface import Analysis as Analysis
    from sb3_ablation.report.interface import analyse as analyse
    from sb3_ablation.report.interface import write_report as write_report
    from sb3_ablation.results.loading import load_results as load_results
    from sb3_ablation.running.repeats import repeat as repeat
    from sb3_ablation.running.run import run_grid as run_grid
    from sb3_ablation.training.stored_agents import load_model as load_model
    from sb3_ablation.zoo_logs.importing import import_zoo as import_zoo

# Imported on first use, because torch takes seconds to load and most commands never need it.
_HOMES = {
    "AblationDQN": "agent.dqn",
    "Analysis": "report.interface",
    "InputError": "errors",
    "PeriodicCallback": "agent.periodic",
    "ResetLayers": "agent.periodic",
    "ValidationCallback": "agent.validation",
    "analyse": "report.interface",
    "import_zoo": "zoo_logs.importing",
    "load_grid": "grids.loading",
    "load_model": "training.stored_agents",
    "load_results": "results.loading",
    "repeat": "running.repeats",
    "run_grid": "running.run",
    "write_report": "report.interface",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("sb3-ablation")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
