"""Describe a model's settings and replay buffer in the record that the kernels read."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_ablation.agent.compiled.layers.atoms import row_width
from sb3_ablation.agent.compiled.layout import BATCH_MATRICES, BATCH_VECTORS, Lender, scratch_matrix
from sb3_ablation.agent.compiled.observations import stored_as
from sb3_ablation.agent.compiled.records import RULE
from sb3_ablation.agent.compiled.replay import Sampling
from sb3_ablation.agent.rainbow_parts import bind_parts
from sb3_ablation.agent.routes import as_line
from sb3_ablation.agent.switched import SwitchedDQN
from sb3_ablation.settings import updates_per_target
from sb3_ablation.switches import Algorithm

# Settings that the kernels hold as a number.
_CHOICES = {"sampling": Sampling}
_MOST_REMEMBERED = 2**25  # values


def bind_rule(lend: Lender, agent: Any, model: SwitchedDQN, batch_size: int) -> None:
    rule, buffer = agent["rule"], model.replay_buffer
    assert isinstance(model.train_freq, TrainFreq) and isinstance(model.action_space, spaces.Discrete)
    for name in Algorithm.model_fields.keys() & set(RULE.names or ()) - {
        "bootstrap",
        "loss",
    }:  # `own_rules` binds those
        value = getattr(model, name)
        rule[name] = _CHOICES[name][value.upper()] if name in _CHOICES else value
    # As in SB3, the buffer sums the returns, whatever the model's own n_steps says.
    n_steps, gamma = (buffer.n_steps, buffer.gamma) if isinstance(buffer, NStepReplayBuffer) else (1, model.gamma)
    lend(
        rule,
        n_steps=Algorithm.parse({"n_steps": n_steps}).n_steps,
        gamma=gamma,
        n_envs=model.n_envs,
        n_actions=model.action_space.n,
        batch_size=batch_size,
        total_steps=model._total_timesteps,
        total_episodes=model._total_episodes or 0,
        train_every=model.train_freq.frequency,
        train_by_episode=model.train_freq.unit == TrainFrequencyUnit.EPISODE,
    )
    for name, schedule in {"epsilon": model.exploration_schedule, "learning_rate": model.lr_schedule}.items():
        start, end, span = as_line(schedule) or (0, 0, 0)
        lend(rule[name], start=start, end=end, span=span, in_steps=False)
    rule["epsilon"]["exponential"] = model.exploration_decay == "exponential"
    if model.exploration_steps is not None:
        lend(rule["epsilon"], in_steps=True, span=model.exploration_steps, delay_steps=model.exploration_delay_steps)
    lend(
        agent,
        exploration_stream=model._streams[:1],
        sampling_stream=model._streams[1:2],
        noise_stream=model._streams[2:],
    )
    bind_parts(lend, agent, model)
    n_actions, atoms = int(rule["n_actions"]), int(agent["atoms"]["count"])
    rule["n_outputs"] = row_width(n_actions, atoms) if atoms else n_actions


def bind_batch(lend: Lender, agent: Any) -> dict[str, np.ndarray]:
    size, n_outputs = int(agent["rule"]["batch_size"]), int(agent["rule"]["n_outputs"])
    batch: dict[str, np.ndarray] = {name: np.zeros(size, np.int64) for name in ("rows", "last_rows", "actions")}
    batch |= {name: np.ones(size, np.float32) for name in BATCH_VECTORS}
    # One spare column, for a dueling network's value.
    batch |= {name: scratch_matrix(size, n_outputs + 1) for name in BATCH_MATRICES}
    lend(agent["batch"], masses=np.zeros(size), **batch)
    return batch


def bind_memory(lend: Lender, memory: Any, model: SwitchedDQN, with_observations: bool) -> None:
    buffer: Any = model.replay_buffer
    kinds: dict[str, Any] = {"actions": np.int64, **dict.fromkeys(("rewards", "dones", "timeouts"), np.float32)}
    if with_observations:
        is_counted = isinstance(model.observation_space, spaces.Discrete)
        kind = np.float32 if is_counted else stored_as(buffer.observations.dtype)
        kinds |= dict.fromkeys(("observations", "next_observations"), kind)
    for name, kind in kinds.items():
        stored = getattr(buffer, name)
        if stored.dtype != kind or not stored.flags.c_contiguous:
            setattr(buffer, name, np.zeros(stored.shape, kind))
            getattr(buffer, name)[: buffer.size()] = stored[: buffer.size()]  # the rest takes no memory yet
        used = getattr(buffer, name)[: buffer.buffer_size]
        lend(memory, **{name: used.reshape(len(used) * buffer.n_envs, -1)})
    lend(memory, capacity=buffer.buffer_size, keeps_timeouts=buffer.handle_timeout_termination)
    lend(memory, reward_scale=1.0, reward_limit=np.inf)
    if model.sampling == "prioritized":
        lend(memory, priorities=_priority_tree(buffer))


def _priority_tree(buffer: Any) -> np.ndarray:
    """The buffer's sum tree. It lives on the buffer, so that `save_replay_buffer` keeps it."""
    leaves = 1 << (buffer.buffer_size * buffer.n_envs - 1).bit_length()
    tree = before = vars(buffer).get("priority_tree", np.zeros(2))
    if len(before) != 2 * leaves:
        tree, kept = np.zeros(2 * leaves), before[len(before) // 2 :][:leaves]
        tree[0], tree[leaves : leaves + len(kept)] = before[0], kept
    buffer.priority_tree, tree[0] = tree, tree[0] or 1.0
    # Transitions may have been added or dropped behind the kernels' back.
    stored, priorities = buffer.size() * buffer.n_envs, tree[leaves:]
    priorities[:stored][priorities[:stored] == 0], priorities[stored:] = tree[0], 0
    while leaves := leaves // 2:
        tree[leaves : 2 * leaves] = tree[2 * leaves : 4 * leaves : 2] + tree[2 * leaves + 1 : 4 * leaves : 2]
    return tree


def bind_memo(lend: Lender, agent: Any, buffer: Any, may_be_edited: bool) -> bool:
    """Turn on `target_memo`, if it would help."""
    rule = {name: int(agent["rule"][name]) for name in ("batch_size", "n_outputs", "target_update_interval")}
    pace = int(agent["rule"]["train_every"]), int(agent["rule"]["gradient_steps"])
    updates, size = int(updates_per_target(rule["target_update_interval"], *pace)), rule["batch_size"]
    if helps := updates > 1 and size > 1 and not agent["noise_levels"]["rows"]:
        # In a buffer much larger than what one target network gets to see, rows are seldom drawn twice.
        rows = min(int(agent["memory"]["capacity"]), 8 * updates * size, _MOST_REMEMBERED // rule["n_outputs"])
        arrays = {"stamps": np.zeros(rows, np.int64), "values": np.zeros((rows, rule["n_outputs"]), np.float32)}
        if may_be_edited:
            arrays["target"] = np.zeros((1, agent["network"]["target"]["columns"]), np.float32)
            arrays["observations"] = np.zeros(
                (rows, agent["memory"]["next_observations"]["columns"]), buffer.next_observations.dtype
            )
        lend(agent["memo"], version=1, unseen_rows=np.zeros(size, np.int64), **arrays)
    return helps
