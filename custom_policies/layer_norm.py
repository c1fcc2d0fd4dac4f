from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn


class LayerNormPolicy(DQNPolicy):
    """An MLP that normalises each hidden layer before its activation."""

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        # The linear layers are kept, so that one seed starts this policy and MlpPolicy from the same weights.
        layers: list[nn.Module] = []
        *hidden, head = network.q_net
        for layer in hidden:
            layers.append(layer)
            if isinstance(layer, nn.Linear):
                layers.append(nn.LayerNorm(layer.out_features))
        network.q_net = nn.Sequential(*layers, head)
        return network.to(self.device)
