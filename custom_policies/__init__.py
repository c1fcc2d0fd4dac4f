"""Q-networks for DQN. They work with stock Stable-Baselines3 as well as with AblationDQN."""

from .dueling import DuelingPolicy
from .dueling import DuelingSum as DuelingSum
from .layer_norm import LayerNormPolicy
from .linear import LinearPolicy
from .minatar import MinAtarPolicy
from .study import StudyPolicy
from .tabular import TabularPolicy

__all__ = ["DuelingPolicy", "LayerNormPolicy", "LinearPolicy", "MinAtarPolicy", "StudyPolicy", "TabularPolicy"]
