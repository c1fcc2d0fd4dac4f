"""The RL Baselines3 Zoo's tuned settings, from `hyperparams/dqn.yml` at commit 22e3ff2."""

from typing import Any

# fmt: off
_COLUMNS = ("n_timesteps", "learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma",
            "target_update_interval", "train_freq", "gradient_steps", "exploration_fraction", "exploration_final_eps")
_ROWS = {
    "CartPole-v1":    ( 50_000, 2.3e-3,  64, 100_000, 1000, 0.99,  10, 256, 128, 0.16, 0.04),
    "Acrobot-v1":     (100_000, 6.3e-4, 128,  50_000,    0, 0.99, 250,   4,  -1, 0.12, 0.1),
    "MountainCar-v0": (120_000, 4e-3,   128,  10_000, 1000, 0.98, 600,  16,   8, 0.2,  0.07),
    "LunarLander-v3": (100_000, 6.3e-4, 128,  50_000,    0, 0.99, 250,   4,  -1, 0.12, 0.1),
}
# fmt: on
HYPERPARAMETERS: dict[str, dict[str, Any]] = {
    env: {**dict(zip(_COLUMNS, row, strict=True)), "policy": "MlpPolicy", "policy_kwargs": {"net_arch": [256, 256]}}
    for env, row in _ROWS.items()
}
