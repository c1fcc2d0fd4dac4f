"""The work that is timed. A workload is a trial's settings, and what a grid cannot say."""

from dataclasses import dataclass, replace
from typing import Any

from sb3_ablation import load_grid
from sb3_ablation.grids.schema import as_layer, override
from sb3_ablation.settings import TrialSettings


@dataclass(frozen=True)
class Workload:
    settings: dict[str, Any]
    step_reward: float | None = None  # where it is constant, the Q that a learner must reach is known
    callback: bool = False
    n_envs: int = 1
    jax_seeds: tuple[int, ...] = ()  # rejax's
    whole_jax_seeds: tuple[int, ...] = ()
    untimed_steps: int = 0

    def changed(self, **changes: Any) -> "Workload":
        settings = TrialSettings.parse(override(self.settings, as_layer(changes)))
        resolved = settings.model_copy(update={"agent": settings.agent.resolved()})
        return replace(self, settings=resolved.model_dump(mode="json"))

    @property
    def expected_q(self) -> float | None:
        """Each refresh of the target lets the values see one step further."""
        agent = self.settings["agent"]
        horizon = self.settings["steps"] / agent["target_update_interval"]
        return self.step_reward and self.step_reward * (1 - agent["gamma"] ** horizon) / (1 - agent["gamma"])


def _from_grid(name: str, **changes: Any) -> dict[str, Any]:
    return load_grid(name, changes).variants[0].settings.model_dump(mode="json")


S = Workload(_from_grid("default", target_update_interval=200, steps=10_000), 1).changed(
    policy="MlpPolicy", **{"policy_kwargs.net_arch": [128]}
)
Z = Workload(_from_grid("zoo", env="Acrobot-v1", steps=3000), -1).changed(exploration_steps=1000)
SB3_DEFAULTS = Workload({"env": "CartPole-v1", "steps": 30_000}, 1).changed()
_SHORT = replace(S, step_reward=None).changed(steps=1500)
_ATARI = {
    "env": "ale_py:ALE/Pong-v5",
    "env_kwargs": {"frameskip": 1},
    "wrappers": [
        "gymnasium.wrappers:AtariPreprocessing",
        {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 4}},
    ],
    "steps": 600,
    "agent": {"policy": "CnnPolicy", "buffer_size": 1000},
}

M = Workload(
    _from_grid("minatar", env="MinAtar/Breakout-v0", steps=9000), whole_jax_seeds=(1, 2, 4), untimed_steps=5000
)
M1 = M.changed(replay=False, steps=15_000)


def _dense(shape: list[int], filters: list[int], steps: int) -> Workload:
    keywords = {
        "features_extractor_class": "benchmarks.networks:Convolutions",
        "features_extractor_kwargs": {"filters": filters},
    }
    agent = {"policy_kwargs": keywords | {"net_arch": [128]}, "train_freq": 1, "buffer_size": 1000}
    settings = {
        "env": "benchmarks.networks:Static-v0",
        "env_kwargs": {"shape": shape},
        "steps": 100 + steps,
        "agent": agent,
    }
    return Workload(settings, untimed_steps=100).changed()


CONVOLUTIONS = {
    "M": M,
    "M1": M1,
    **{
        f"M on {game}": replace(M.changed(env=f"MinAtar/{game}-v0"), whole_jax_seeds=(1, 2))
        for game in ("Asterix", "Freeway", "Seaquest", "SpaceInvaders")
    },
    "Two convolutions on dense input": _dense([4, 10, 10], [16, 32], 500),
    "The largest that is compiled": _dense([3, 16, 16], [64, 96], 50),
    "CnnPolicy on Pong": Workload(_ATARI).changed(),
}
LATE = {"M": M.changed(steps=1_000_000), "M1": M1.changed(steps=1_000_000)}

_RAINBOW = load_grid("rainbow", {"env": "Acrobot-v1", "steps": 6000}).variants
RAINBOW_DQN, RAINBOW = (Workload(_RAINBOW[at].settings.model_dump(mode="json"), untimed_steps=500) for at in (0, -1))
QUANTILES = replace(S, step_reward=None).changed(
    policy="RainbowPolicy",
    batch_size=32,
    steps=3000,
    policy_kwargs={"net_arch": [64, 64], "distribution": "quantile", "atoms": 32},
)

AGAINST_PEERS = {
    "S": replace(S, jax_seeds=(1, 10), whole_jax_seeds=(1, 10)),
    "S1": replace(S.changed(replay=False), jax_seeds=(1, 10, 100), whole_jax_seeds=(10, 100)),
    "S1 for 200,000 steps": replace(
        S.changed(replay=False, steps=200_000), step_reward=None, whole_jax_seeds=(10, 100)
    ),
    "Z": replace(Z, jax_seeds=(1, 10)),
    "Z until the buffer is full": replace(Z.changed(steps=50_000), step_reward=None, jax_seeds=(1,)),
    "SB3's defaults": SB3_DEFAULTS,
    "S with a per-step callback": replace(S, callback=True),
    **{
        f"S with {name}": S.changed(**{"policy_kwargs.activation_fn": name})
        for name in ("Tanh", "ELU", "LeakyReLU", "GELU", "SiLU")
    },
    "S with AdamW": S.changed(**{"policy_kwargs.optimizer_class": "torch.optim.AdamW"}),
    "S with centred RMSprop, momentum and weight decay": replace(S, step_reward=None).changed(
        **{
            "policy_kwargs.optimizer_class": "torch.optim.RMSprop",
            "policy_kwargs.optimizer_kwargs": {"centered": True, "momentum": 0.5, "weight_decay": 1e-4},
        }
    ),
    "A torch policy (Softsign)": _SHORT.changed(**{"policy_kwargs.activation_fn": "Softsign"}),
    "Four environments": replace(_SHORT.changed(steps=6000), n_envs=4),
}

_RULES = "sb3_ablation.agent.compiled.rules"  # named like this, they are called as a user's are
# Each is set beside S.
SWITCHES = {
    **{f"bootstrap: {name}": {"bootstrap": name} for name in ("online", "double", "inverse_double", "mean")},
    **{f"bootstrap: {name}": {"bootstrap": name} for name in ("mellowmax", "expected_sarsa")},
    **{f"own bootstrap: {name}": {"bootstrap": f"{_RULES}:{name}"} for name in ("target", "double")},
    "own loss: huber": {"loss": f"{_RULES}:huber"},
    **{f"sampling: {name}": {"sampling": name} for name in ("newest", "prioritized")},
    **{f"optimizer: {name}": {"optimizer": name} for name in ("rmsprop", "sgd")},
    **{name: {"policy": name} for name in ("LayerNormPolicy", "DuelingPolicy")},
    "LinearPolicy": {"policy": "LinearPolicy", "policy_kwargs.net_arch": []},
    "loss: mse": {"loss": "mse"},
    "clipping": {"max_grad_norm": 10},
    "Polyak": {"tau": 0.01, "target_update_interval": 1},
    "n_steps: 3": {"n_steps": 3},
    "freeze_target_once": {"freeze_target_once": True},
    "exponential epsilon": {"exploration_decay": "exponential"},
}

_OTHER = replace(S, step_reward=None).changed(steps=4000)
UNTUNED = {
    "Widths 100, 37": _OTHER.changed(**{"policy_kwargs.net_arch": [100, 37]}),
    "Three layers of 128": _OTHER.changed(**{"policy_kwargs.net_arch": [128] * 3}),
    "Widths 512, 512": _OTHER.changed(steps=1000, **{"policy_kwargs.net_arch": [512, 512]}),
    "Batch 7": _OTHER.changed(batch_size=7),
    "Batch 512": _OTHER.changed(batch_size=512),
    "18 actions, 128 inputs (Atari RAM)": _OTHER.changed(
        env="ale_py:ALE/Boxing-v5", env_kwargs={"obs_type": "ram", "frameskip": 1}
    ),
    "500 discrete states (Taxi)": _OTHER.changed(env="Taxi-v4"),
    "A table of 500 states": _OTHER.changed(
        env="Taxi-v4", policy="TabularPolicy", replay=False, optimizer="sgd", **{"policy_kwargs.net_arch": []}
    ),
    "A million-step buffer, filled": _OTHER.changed(steps=1_200_000, buffer_size=1_000_000),
}
