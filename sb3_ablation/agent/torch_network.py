"""Any policy and optimiser, through torch's autograd. The batch and the TD rule are the compiled network's."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.utils import polyak_update, update_learning_rate

from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.compiled.records import Struct
from sb3_ablation.agent.path import has_plain_buffer

if TYPE_CHECKING:
    from sb3_ablation.agent.dqn import AblationDQN


def torch_q_values(model: DQN, observation: Any) -> np.ndarray:
    """The Q-values of one observation as the environment gives it, for any SB3 DQN."""
    if (normaliser := model.get_vec_normalize_env()) is not None:
        observation = normaliser.normalize_obs(observation)
    if model.policy.training:
        model.policy.set_training_mode(False)
    with torch.no_grad():
        return model.q_net(model.policy.obs_to_tensor(observation)[0])[0].cpu().numpy()


class TorchNetwork:
    def __init__(self, model: "AblationDQN", agent: Struct, batch: dict[str, np.ndarray]) -> None:
        self._kernels, self._model, self._batch = load_kernels(), model, batch
        self._address, self._record = agent.address, agent.records[0]
        self._n_actions = int(self._record["rule"]["n_actions"])
        self._parameters = list(model.q_net.parameters())
        agent.assign(self._record["batch"], q=batch["q"], q_gradient=batch["q_gradient"])

    def release(self) -> None:
        """Nothing was borrowed."""

    def outline(self) -> None:
        """Nothing is copied, so nothing can go stale."""

    def q_values(self, observation: Any) -> np.ndarray:
        return torch_q_values(self._model, observation)

    def greedy_actions(self, observations: Any) -> np.ndarray:
        policy = self._model.policy
        if policy.training:
            policy.set_training_mode(False)
        with torch.no_grad():
            return policy._predict(policy.obs_to_tensor(observations)[0], deterministic=False).cpu().numpy()

    def refresh_target(self) -> None:
        model = self._model
        polyak_update(self._parameters, model.q_net_target.parameters(), model.tau)
        polyak_update(model.batch_norm_stats, model.batch_norm_stats_target, 1.0)

    def train(self) -> None:
        model, clock = self._model, self._record["clock"]
        if not clock["updates_due"]:
            return
        update_learning_rate(model.policy.optimizer, float(clock["learning_rate"]))
        if (normaliser := model.get_vec_normalize_env()) is not None and normaliser.norm_reward:
            self._record["memory"]["reward_scale"] = 1 / np.sqrt(normaliser.ret_rms.var + normaliser.epsilon)
            self._record["memory"]["reward_limit"] = normaliser.clip_reward
        clock["loss"] = np.mean([self._update() for _ in range(clock["updates_due"])])
        clock["updates_due"] = 0

    def _update(self) -> float:
        model, policy = self._model, self._model.policy
        observations, next_observations = self._draw() if has_plain_buffer(model) else self._draw_from_own_buffer()
        needs_online, needs_target = self._kernels.networks_needed(self._address)
        with torch.no_grad():
            if needs_online:
                policy.set_training_mode(False)  # as the target network is, so that BatchNorm sees each batch once
                self._write("next_online_q", model.q_net(next_observations))
            if needs_target:
                self._write("next_target_q", model.q_net_target(next_observations))
        if not policy.training:
            policy.set_training_mode(True)
        q = model.q_net(observations)
        self._write("q", q.detach())
        loss = self._kernels.apply_td_rule(self._address)
        policy.optimizer.zero_grad()
        q.backward(torch.from_numpy(self._batch["q_gradient"][: len(q), : self._n_actions].copy()).to(q))
        if model.max_grad_norm != np.inf:
            torch.nn.utils.clip_grad_norm_(self._parameters, model.max_grad_norm)
        policy.optimizer.step()
        return loss

    def _write(self, name: str, q: torch.Tensor) -> None:
        self._batch[name][: len(q), : self._n_actions] = q.cpu().numpy()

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
        if (normaliser := model.get_vec_normalize_env()) is not None:
            chosen = normaliser.normalize_obs(chosen)
        if isinstance(chosen, dict):
            return {key: torch.as_tensor(part, device=model.device) for key, part in chosen.items()}
        return torch.as_tensor(chosen, device=model.device)

    def _draw_from_own_buffer(self) -> tuple[Any, Any]:
        model, size = self._model, int(self._record["rule"]["batch_size"])
        assert model.replay_buffer is not None
        sample = model.replay_buffer.sample(size, env=model.get_vec_normalize_env())
        discounts = (1 - sample.dones) * (model.gamma if sample.discounts is None else sample.discounts)
        self._record["batch"]["size"] = size
        for name, values in {"actions": sample.actions, "returns": sample.rewards, "discounts": discounts}.items():
            self._batch[name][:] = values.cpu().numpy().ravel()
        return sample.observations, sample.next_observations
