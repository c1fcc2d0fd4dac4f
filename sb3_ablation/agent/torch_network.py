"""Any policy and optimiser, through torch's autograd. The batch and the TD rule are the compiled network's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.utils import polyak_update, update_learning_rate

from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.compiled.update import updating
from sb3_ablation.agent.rainbow_parts import atoms_of, noisy_layers
from sb3_ablation.agent.switched import SwitchedDQN


def as_the_model_sees_it(model: DQN, observation: Any) -> Any:
    normaliser = model.get_vec_normalize_env()
    return observation if normaliser is None else normaliser.normalize_obs(observation)


def torch_q_values(model: DQN, observation: Any) -> np.ndarray:
    """The Q-values of one observation as the environment gives it, for any SB3 DQN."""
    if model.policy.training:
        model.policy.set_training_mode(False)
    with torch.no_grad():
        return (
            model.q_net(model.policy.obs_to_tensor(as_the_model_sees_it(model, observation))[0])[0]
            .float()
            .cpu()
            .numpy()
        )


def norm_of_gradients(model: DQN) -> float:
    gradients = [each.grad for each in model.q_net.parameters() if each.grad is not None]
    return float(torch.nn.utils.get_total_norm(gradients)) if gradients else np.nan


class TorchNetwork:
    """It copies nothing from the policy, and calls what SB3's DQN calls, as often."""

    def __init__(self, model: SwitchedDQN, records: np.ndarray, batch: dict[str, np.ndarray]) -> None:
        self._kernels, self._model, self._batch = load_kernels(), model, batch
        self._address, self._record = records.ctypes.data, records[0]
        self._n_actions = int(self._record["rule"]["n_actions"])
        self._matrices = {array.ctypes.data: array for array in batch.values()}
        self._train = updating(
            self._draw_batch, self._evaluate, lambda _: self._kernels.apply_td_rule(self._address), self._learn
        )

    def q_values(self, observation: Any) -> np.ndarray:
        return torch_q_values(self._model, observation)

    def greedy_actions(self, observations: Any) -> np.ndarray:
        with self.noise_in(self._model.q_net):
            return self._model.policy.predict(observations, None, None, False)[0]

    @contextmanager
    def noise_in(self, network: torch.nn.Module) -> Iterator[None]:
        layers = noisy_layers(network) if self._record["noise_levels"]["rows"] else []
        for layer in layers:
            drawn = [np.empty(size, np.float32) for size in (layer.in_features, layer.out_features)]
            for each in drawn:
                self._kernels.draw_noise(self._address, each)
            layer.noise = tuple(torch.from_numpy(each).to(layer.weight) for each in drawn)
        try:
            yield
        finally:
            for layer in layers:
                layer.noise = None

    def _outputs_in(self, matrix: np.ndarray, rows: int) -> np.ndarray:
        """The part of a matrix that has the shape of the network's Q-values, or of its atoms."""
        count, first, span = self._record["atoms"].item()[:3]
        if not count:
            return matrix[:rows, : self._n_actions]
        return matrix[:rows, first : first + self._n_actions * span].reshape(rows, -1, span)[..., :count]

    def refresh_target(self) -> None:
        model = self._model
        polyak_update(model.q_net.parameters(), model.q_net_target.parameters(), model.tau)
        polyak_update(model.batch_norm_stats, model.batch_norm_stats_target, 1.0)

    def train(self, updates: int) -> None:
        model, clock = self._model, self._record["clock"]
        model.policy.set_training_mode(True)
        update_learning_rate(model.policy.optimizer, float(clock["learning_rate"]))
        if (normaliser := model.get_vec_normalize_env()) is not None and normaliser.norm_reward:
            self._record["memory"]["reward_scale"] = 1 / np.sqrt(normaliser.ret_rms.var + normaliser.epsilon)
            self._record["memory"]["reward_limit"] = normaliser.clip_reward
        elif normaliser is not None:
            self._record["memory"]["reward_scale"], self._record["memory"]["reward_limit"] = 1, np.inf
        self._train(self._record, updates)

    def _draw_batch(self, _: Any) -> None:
        self._observations = self._draw() if self._record["memory"]["capacity"] else self._draw_from_own_buffer()

    def _evaluate(self, _: Any, out: Any, of_next_states: bool, of_target: bool, for_learning: bool) -> None:
        model, is_online_guess = self._model, not (of_target or for_learning)
        if is_online_guess:
            model.policy.set_training_mode(False)  # as the target network is, so that BatchNorm sees each batch once
        network, observations = model.q_net_target if of_target else model.q_net, self._observations[of_next_states]
        has_atoms = self._record["atoms"]["count"]
        with torch.set_grad_enabled(for_learning), self.noise_in(network):
            self._q = q = atoms_of(network, observations) if has_atoms else network(observations)
        if is_online_guess:
            model.policy.set_training_mode(True)
        values = self._outputs_in(self._matrices[out["address"]], int(self._record["batch"]["size"]))
        if q.shape != values.shape:
            raise ValueError(f"The Q-network gave values of shape {tuple(q.shape)}, and not {values.shape}.")
        values[...] = q.detach().float().cpu().numpy()
        if has_atoms:
            self._kernels.summarise(self._address, out)

    def _learn(self, _: Any) -> None:
        model, policy, q, norm = self._model, self._model.policy, self._q, -1.0
        policy.optimizer.zero_grad()
        q.backward(torch.from_numpy(self._outputs_in(self._batch["q_gradient"], len(q)).copy()).to(q))
        if model.max_grad_norm != np.inf:
            norm = float(torch.nn.utils.clip_grad_norm_(policy.parameters(), model.max_grad_norm))
        self._record["clock"]["gradient_norm"] = norm
        policy.optimizer.step()
        del self._q  # its graph holds views of the weights

    def unclipped_gradient_norm(self) -> float:
        return norm_of_gradients(self._model)

    def _draw(self) -> tuple[Any, Any]:
        buffer = self._model.replay_buffer
        assert buffer is not None
        self._kernels.draw_batch(self._address)
        size = self._record["batch"]["size"]
        return (
            self._gather(buffer.observations, self._batch["rows"][:size]),
            self._gather(buffer.next_observations, self._batch["last_rows"][:size]),
        )

    def _gather(self, stored: Any, rows: np.ndarray) -> Any:
        model, where = self._model, np.divmod(rows, self._model.n_envs)
        chosen = {key: part[where] for key, part in stored.items()} if isinstance(stored, dict) else stored[where]
        chosen = as_the_model_sees_it(model, chosen)
        if isinstance(chosen, dict):
            return {key: torch.as_tensor(part, device=model.device) for key, part in chosen.items()}
        return torch.as_tensor(chosen, device=model.device)

    def _draw_from_own_buffer(self) -> tuple[Any, Any]:
        model, size = self._model, int(self._record["rule"]["batch_size"])
        assert model.replay_buffer is not None
        sample = model.replay_buffer.sample(size, env=model.get_vec_normalize_env())
        discounts = (1 - sample.dones) * (model.gamma if sample.discounts is None else sample.discounts)
        if not 1 <= len(sample.actions) <= size:
            raise ValueError(f"The replay buffer was asked for {size} transitions, and gave {len(sample.actions)}.")
        self._record["batch"]["size"] = size = len(sample.actions)
        for name, values in {"actions": sample.actions, "returns": sample.rewards, "discounts": discounts}.items():
            self._batch[name][:size] = values.cpu().numpy().reshape(size)
        return sample.observations, sample.next_observations
