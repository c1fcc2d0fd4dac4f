import torch
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn


class DuelingSum(nn.Module):
    """Q = V + A - mean(A), from the advantages followed by the state's value."""

    def forward(self, outputs: torch.Tensor) -> torch.Tensor:
        advantages, value = outputs[:, :-1], outputs[:, -1:]
        return value + advantages - advantages.mean(dim=1, keepdim=True)


class DuelingPolicy(DQNPolicy):
    """A dueling MLP (Wang et al., 2016) whose value and advantage heads share every hidden layer."""

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        *trunk, head = network.q_net
        assert isinstance(head, nn.Linear)
        network.q_net = nn.Sequential(*trunk, nn.Linear(head.in_features, head.out_features + 1), DuelingSum())
        return network.to(self.device)
