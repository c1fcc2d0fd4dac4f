"""Q-networks for DQN. They work with stock Stable-Baselines3 as well as with AblationDQN."""

from .dueling import DuelingPolicy
from .layer_norm import LayerNormPolicy
from .layers import DuelingSum as DuelingSum
from .layers import Expectation as Expectation
from .layers import NoisyLinear as NoisyLinear
from .layers import Rescale as Rescale
from .linear import LinearPolicy
from .minatar import MinAtarPolicy
from .rainbow import RainbowPolicy
from .study import StudyPolicy
from .tabular import TabularPolicy

__all__ = [
    "DuelingPolicy",
    "LayerNormPolicy",
    "LinearPolicy",
    "MinAtarPolicy",
    "RainbowPolicy",
    "StudyPolicy",
    "TabularPolicy",
]
