"""Time AblationDQN or stock SB3 on the workload given as JSON, in a process of its own. Prints JSON."""

import json
import sys
import time

started = time.perf_counter()

import numpy as np
import torch
from sb3_contrib import QRDQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_ablation import AblationDQN
from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.playing import Player
from sb3_ablation.envs.making import make_env
from sb3_ablation.settings import TrialSettings
from sb3_ablation.training.models import build_model


class CountEpisodes(BaseCallback):
    episodes = 0

    def _on_step(self) -> bool:
        self.episodes += self.locals["dones"][0]
        return True


def as_quantile_dqn(model):
    """sb3-contrib's QR-DQN, with the settings of a stock DQN that was given RainbowPolicy's quantiles."""
    names = "learning_rate buffer_size learning_starts batch_size gamma train_freq target_update_interval seed device"
    keywords = {"net_arch": model.policy_kwargs["net_arch"], "n_quantiles": model.policy_kwargs["atoms"]}
    arguments = {
        name: getattr(model, name) for name in [*names.split(), "exploration_fraction", "exploration_final_eps"]
    }
    theirs = QRDQN("MlpPolicy", model.env, policy_kwargs=keywords, **arguments)
    theirs.set_logger(model.logger)
    return theirs


def main(settings: dict, callback: bool, n_envs: int, repeats: int, untimed_steps: int) -> dict:
    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports half of torch
    imported = time.perf_counter()
    load_kernels()
    compile_seconds, trial = time.perf_counter() - imported, TrialSettings.parse(settings)
    assert trial.steps is not None
    if trial.agent.exploration_steps and trial.agent.engine == "sb3":
        fraction = {"exploration_fraction": trial.agent.exploration_steps / trial.steps}
        trial = trial.model_copy(update={"agent": trial.agent.model_copy(update=fraction)})
    rows = []
    for seed in range(repeats):
        env = make_vec_env(lambda: make_env(trial), n_envs) if n_envs > 1 else make_env(trial)
        model = build_model(trial, env, seed)
        is_theirs = trial.agent.engine == "sb3" and trial.agent.policy_kwargs.get("distribution") == "quantile"
        model = as_quantile_dqn(model) if is_theirs else model
        if untimed_steps:
            model.learn(untimed_steps)
        before, (first_step, first_update) = time.perf_counter(), (model.num_timesteps, model._n_updates)
        model.learn(trial.steps - first_step, CountEpisodes() if callback else None, reset_num_timesteps=not first_step)
        microseconds = 1e6 * (time.perf_counter() - before) / (model.num_timesteps - first_step)
        short = make_env(trial.model_copy(update={"max_episode_steps": 500}))
        measured = {} if is_theirs else Player(model, short).measure(3, 0.0, [seed])
        rows.append((microseconds, measured.get("start_q", np.nan), measured.get("return", np.nan)))
    ours = isinstance(model, AblationDQN)
    return {
        **dict(zip(("microseconds", "q", "return"), np.median(rows, axis=0).tolist(), strict=True)),
        "updates_per_step": (model._n_updates - first_update) / (model.num_timesteps - first_step),
        "startup": imported - started,
        "compile": compile_seconds if ours else 0,
        "path": "{}, {}".format(*model.training_path[:2]) if ours else "",  # type: ignore[attr-defined]
    }


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
