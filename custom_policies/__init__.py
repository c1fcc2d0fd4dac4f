"""Q-networks for DQN. They work with stock Stable-Baselines3 as well as with AblationDQN."""

from custom_policies.dueling import DuelingPolicy
from custom_policies.layer_norm import LayerNormPolicy
from custom_policies.linear import LinearPolicy
from custom_policies.study import StudyPolicy
from custom_policies.tabular import TabularPolicy

__all__ = ["DuelingPolicy", "LayerNormPolicy", "LinearPolicy", "StudyPolicy", "TabularPolicy"]
