"""Time rejax's jitted DQN on gymnax, on the workload given as JSON. It runs in the JAX environment. Prints JSON.

It is given its fastest form: sampling with replacement, as SB3 does, and seeds batched with vmap. With one
environment it cannot make four updates every four steps, so it makes one at every step, which is as many.
"""

import json
import sys
import time

started = time.perf_counter()

import gymnax
import jax
import numpy as np
from flax import linen
from gymnax.wrappers import LegacyStepAPIWrapper
from rejax import DQN
from rejax.buffers import ReplayBuffer
from rejax.evaluate import evaluate
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy


def sample_with_replacement(buffer, count, key):
    chosen = jax.random.randint(key, [count], 0, buffer.num_entries)
    return jax.tree.map(lambda stored: stored[chosen], buffer.data)


ReplayBuffer.sample = sample_with_replacement
LegacyStepAPIWrapper.__deepcopy__ = lambda self, _: self  # rejax copies the wrapper, whose own copy never ends


def build(settings):
    agent, steps = settings["agent"], settings["steps"]
    env, parameters = gymnax.make(settings["env"])
    widths, actions = tuple(agent["policy_kwargs"]["net_arch"]), env.action_space(parameters).n
    renamed = {
        "fill_buffer": "learning_starts",
        "target_update_freq": "target_update_interval",
        "eps_end": "exploration_final_eps",
        **{name: name for name in ("buffer_size", "batch_size", "learning_rate", "gamma")},
    }
    return DQN(
        agent=EpsilonGreedyPolicy(DiscreteQNetwork)(
            hidden_layer_sizes=widths, activation=linen.relu, action_dim=actions
        ),
        env=LegacyStepAPIWrapper(env),
        env_params=parameters,
        **{theirs: agent[ours] for theirs, ours in renamed.items()},
        **dict.fromkeys(("total_timesteps", "eval_freq"), steps),
        **dict.fromkeys(("num_envs", "num_epochs"), 1),
        exploration_fraction=agent["exploration_steps"] / steps,
        ddqn=False,
        polyak=0.0,
        skip_initial_evaluation=True,
        eval_callback=lambda *_: (),
    )


def main(settings, seeds, repeats):
    imported, algorithm = time.perf_counter(), build(settings)

    def learn(key):
        return algorithm.train(key)[0].q_ts

    keys = jax.random.split(jax.random.PRNGKey(0), (repeats, seeds))
    batched = jax.vmap(learn) if seeds > 1 else lambda key: jax.tree.map(lambda part: part[None], learn(key[0]))
    compiled = jax.jit(batched).lower(keys[0]).compile()
    compile_seconds = time.perf_counter() - imported

    @jax.jit
    @jax.vmap
    def measure(weights):
        def q(observation):
            return algorithm.agent.apply(weights, observation[None])[0]

        env, parameters, key = algorithm.env, algorithm.env_params, keys[0, 0]
        returns = evaluate(lambda observation, _: q(observation).argmax(), key, env, parameters, 3, 500)[1]
        return q(env.reset(key, parameters)[0]).max(), returns.mean()

    times, scores = [], []
    for batch in keys:
        before = time.perf_counter()
        state = jax.block_until_ready(compiled(batch))
        times.append(1e6 * (time.perf_counter() - before) / (seeds * settings["steps"]))
        scores.append(measure(state.params))
    q, greedy_return = np.median(scores, axis=(0, 2)).tolist()
    return {
        "microseconds": float(np.median(times)),
        "q": q,
        "return": greedy_return,
        "updates_per_step": int(state.step.min()) / settings["steps"],
        "startup": imported - started,
        "compile": compile_seconds,
    }


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
