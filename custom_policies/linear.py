from typing import Any

from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn


class LinearPolicy(DQNPolicy):
    """Q is linear in the observation.

    :param bias: whether each action has an intercept.
    :param initial_weight: the value of every weight at the start; None is torch's random initialisation.
    """

    def __init__(self, *args: Any, bias: bool = True, initial_weight: float | None = None, **kwargs: Any) -> None:
        if kwargs.get("net_arch"):
            raise ValueError(f"{type(self).__name__} has no hidden layers: remove net_arch from policy_kwargs")
        self.bias = bias
        self.initial_weight = initial_weight
        super().__init__(*args, **{**kwargs, "net_arch": []})

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        layer = nn.Linear(network.features_dim, int(network.action_space.n), bias=self.bias)
        if self.initial_weight is not None:
            nn.init.constant_(layer.weight, self.initial_weight)
        network.q_net = nn.Sequential(layer)
        return network.to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "bias": self.bias, "initial_weight": self.initial_weight}
