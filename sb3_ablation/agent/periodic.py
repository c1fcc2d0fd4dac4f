"""The base of a callback that acts every N steps, and periodic resets as its example."""

import torch
from stable_baselines3 import DQN
from torch import nn

from sb3_ablation.agent.callbacks import NEVER, PausingCallback
from sb3_ablation.errors import InputError
from sb3_ablation.parsing import Count, Model, Share


class _Period(Model):
    every: Count


class _Reset(Model):
    layers: Count
    keep: Share


class PeriodicCallback(PausingCallback):
    """Calls `on_period` after every `every` steps have been trained on. Between those, training stays compiled."""

    model: DQN

    def __init__(self, every: int, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.every = _Period.parse({"every": every}).every

    def on_period(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs an on_period method.")

    def on_training_start(self, locals_: dict[str, object], globals_: dict[str, object]) -> None:
        self._latest = self.model.num_timesteps  # here, so that a subclass's own _on_training_start needs no super()
        super().on_training_start(locals_, globals_)

    def next_pause(self) -> tuple[int, int]:
        return (self._latest // self.every + 1) * self.every, NEVER

    def on_pause(self, step: int) -> None:
        if step >= self.next_pause()[0]:
            self._latest = self.num_timesteps = step
            self.on_period()

    def on_training_end(self) -> None:
        self.on_pause(self.model.num_timesteps)  # stock SB3 calls no hook after its last update
        super().on_training_end()


class ResetLayers(PeriodicCallback):
    """Draws the last `layers` linear layers afresh, in both networks, and keeps the buffer.

    The other parameters become `keep` times themselves and the rest of a fresh draw, which is shrink-and-perturb.
    The optimiser forgets what was redrawn. There is no reset when the budget is spent.
    """

    def __init__(self, every: int, layers: int = 1, keep: float = 1.0) -> None:
        super().__init__(every)
        self.layers, self.keep = dict(_Reset.parse({"layers": layers, "keep": keep})).values()
        self.resets = 0

    def _on_training_start(self) -> None:
        if (count := sum(isinstance(each, nn.Linear) for each in self.model.q_net.modules())) < self.layers:
            raise InputError(f"layers: the network has only {count} linear layers (got {self.layers}).")

    @torch.no_grad()
    def on_period(self) -> None:
        model = self.model
        if model.num_timesteps >= model._total_timesteps:
            return
        # A new network has the policy's own initialisation.
        fresh = model.policy.make_q_net()
        modules = list(model.q_net.modules())
        first = [index for index, each in enumerate(modules) if isinstance(each, nn.Linear)][-self.layers]
        redrawn = {id(each) for module in modules[first:] for each in module.parameters(recurse=False)}
        networks = model.q_net, model.q_net_target, fresh
        for online, target, new in zip(*(each.parameters() for each in networks), strict=True):
            for parameter in (online, target):
                if id(online) in redrawn:
                    parameter.copy_(new)
                elif self.keep < 1:
                    parameter.lerp_(new, 1 - self.keep)
            if id(online) in redrawn:
                model.policy.optimizer.state.pop(online, None)
        self.resets += 1
        self.logger.record("resets", self.resets)
