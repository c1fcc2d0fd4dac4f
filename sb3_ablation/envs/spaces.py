"""The spaces that SB3's DQN takes, and how others are turned into them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from sb3_ablation.errors import InputError

_COUNTED = spaces.Discrete | spaces.MultiDiscrete


def _parts(space: spaces.Space, name: str = "") -> dict[str, spaces.Space]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name: space}
    inner = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return {path: part for key, each in inner for path, part in _parts(each, f"{name}[{key!r}]").items()}


def _is_shifted(space: spaces.Space) -> bool:
    return any(isinstance(part, _COUNTED) and np.any(part.start) for part in _parts(space).values())


def _refuse_other_kinds(observations: spaces.Space, actions: spaces.Space) -> None:
    if not isinstance(actions, spaces.Discrete):
        raise InputError(
            f"env: DQN needs Discrete actions, and these are {actions}. For continuous ones use SAC or TD3."
        )
    for name, part in _parts(observations, "observation").items():
        if not isinstance(part, spaces.Box | spaces.MultiBinary | _COUNTED):
            raise InputError(
                f"env: {name} is a {type(part).__name__}, and a network needs numbers. Add a wrapper that drops or "
                "encodes it, such as gymnasium.wrappers:FilterObservation or minigrid.wrappers:ImgObsWrapper."
            )


def check_spaces(observations: spaces.Space, actions: spaces.Space) -> None:
    _refuse_other_kinds(observations, actions)
    if _is_shifted(observations) or _is_shifted(actions):
        raise InputError(
            "env: SB3 needs Discrete and MultiDiscrete spaces that start at 0. Wrap the environment to shift them."
        )


def _from_zero(space: spaces.Space) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _from_zero(part)) for key, part in space.items()])
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec)
    return spaces.Discrete(space.n) if isinstance(space, spaces.Discrete) else space


class CountFromZero(gym.ObservationWrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = _from_zero(env.observation_space)

    def observation(self, observation: Any, space: spaces.Space | None = None) -> Any:
        space = self.env.observation_space if space is None else space
        if isinstance(space, spaces.Dict):
            return {key: self.observation(observation[key], part) for key, part in space.items()}
        return observation - space.start if isinstance(space, _COUNTED) else observation


def in_spaces_that_sb3_takes(env: gym.Env) -> gym.Env:
    observations, actions = env.observation_space, env.action_space
    _refuse_other_kinds(observations, actions)
    if isinstance(actions, spaces.Discrete) and actions.start != 0:
        env = wrappers.TransformAction(env, lambda action: action + actions.start, spaces.Discrete(actions.n))
    for part in observations.values() if isinstance(observations, spaces.Dict) else [observations]:
        if isinstance(part, spaces.Dict | spaces.Tuple) or (
            isinstance(part, spaces.MultiDiscrete) and part.nvec.ndim > 1
        ):
            return wrappers.FlattenObservation(env)
    return CountFromZero(env) if _is_shifted(observations) else env


def form_of(space: spaces.Space) -> Any:
    """What a network depends on. Bounds do not count, and neither does the side that an image has its channels on."""
    if isinstance(space, spaces.Dict):
        return {key: form_of(part) for key, part in space.items()}
    if isinstance(space, _COUNTED):
        return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist(), np.any(space.start)
    is_image = space.dtype == np.uint8 and len(space.shape or ()) == 3
    return ("image", sorted(space.shape or ())) if is_image else space.shape


def as_observation(env: gym.Env, name: str, state: Any) -> Any:
    """A state that the user wrote down, as the environment would give it."""

    def convert(space: spaces.Space, value: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: convert(part, value[key]) for key, part in space.items()}
        array = np.asarray(value, space.dtype).reshape(space.shape or ())
        if isinstance(space, _COUNTED) and not (
            space.contains(array) and np.array_equal(array.ravel(), np.ravel(value))
        ):
            raise ValueError
        return array

    shifter = next((each for each in (env, getattr(env, "env", None)) if isinstance(each, CountFromZero)), None)
    space = env.observation_space if shifter is None else shifter.env.observation_space
    try:
        return convert(space, state) if shifter is None else shifter.observation(convert(space, state))
    except (ValueError, TypeError, KeyError):
        raise InputError(f"validation.states.{name}: is not an observation of {space}.") from None
