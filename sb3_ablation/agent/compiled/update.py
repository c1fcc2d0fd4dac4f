"""The sequence of an update, for both networks; and its parts for the compiled one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.network import backward, forward
from sb3_ablation.agent.compiled.observations import set_input
from sb3_ablation.agent.compiled.optimizers import step_optimizer
from sb3_ablation.agent.compiled.records import integers
from sb3_ablation.agent.compiled.replay import draw_batch
from sb3_ablation.agent.compiled.target_memo import covers_buffer, recall_target_values
from sb3_ablation.agent.compiled.td import apply_td_rule

# The passes that a TD target can ask for, by the name of its argument. `q` is always made.
PASSES = {"next_q": 1, "next_target_q": 2, "target_q": 4}
NEXT_Q, NEXT_TARGET_Q, TARGET_Q = PASSES.values()
Part = Callable[..., Any]


def updating(draw: Part, evaluate: Part, td_rule: Part, learn: Part) -> Callable[[Record, int], None]:
    """`evaluate(agent, out, of_next_states, of_target, for_learning)` makes one pass over the batch."""

    def train(agent: Record, updates: int) -> None:
        rule, batch, loss = agent["rule"], agent["batch"], 0.0
        for _ in range(updates):
            draw(agent)
            has_target = not (
                rule["freeze_target_once"] and agent["clock"]["updates"] >= rule["target_update_interval"]
            )
            if rule["passes"] & NEXT_Q:
                evaluate(agent, batch["next_q"], True, False, False)
            if rule["passes"] & NEXT_TARGET_Q:
                evaluate(agent, batch["next_target_q"], True, has_target, False)
            if rule["passes"] & TARGET_Q:
                evaluate(agent, batch["target_q"], False, has_target, False)
            evaluate(agent, batch["q"], False, False, True)  # last, since learning needs its activations
            loss += td_rule(agent)
            learn(agent)
        agent["clock"]["loss"] = loss / updates

    return train


@inlined
def _evaluate(agent: Record, out: Record, of_next_states: bool, of_target: bool, _for_learning: bool) -> None:
    network, memory, batch = agent.network, agent.memory, agent.batch
    if of_next_states and of_target and covers_buffer(agent):
        recall_target_values(agent)
        return
    if of_next_states:
        set_input(network, memory.next_observations, integers(batch.last_rows), batch.size)
    else:
        set_input(network, memory.observations, integers(batch.rows), batch.size)
    forward(agent, np.bool_(of_target), batch.size, out, np.bool_(True))


@inlined
def _learn(agent: Record) -> None:
    backward(agent, agent.batch.size)
    agent.clock.gradient_norm = step_optimizer(agent)


train = kernel(updating(draw_batch, _evaluate, apply_td_rule, _learn))
