"""Time a hand-written DQN that JAX compiles whole, with gymnax's environment, on the workload given as JSON.

It runs in the JAX environment and prints JSON. It is given every advantage that we found: the convolution is one
product over patches, boards are stored as bools, the target is copied once a period and never selected at each step,
seeds are batched with vmap, and a game has its minimal actions and a buffer of only 3,000 steps. Only
the steps after the warm-up are timed.
"""

import json
import sys
import time

started = time.perf_counter()

import gymnax
import jax
import numpy as np
import optax
from jax import lax, random
from jax import numpy as jnp


def new_network(key, shape, widths):
    fan_ins = [9 * shape[-1], 16 * (shape[0] - 2) * (shape[1] - 2)] if len(shape) == 3 else [shape[0]]
    sizes = zip([*fan_ins, *widths[:-1]], [16] * (len(shape) == 3) + widths, strict=True)

    def draw(number, fan_in, *shape):
        return random.uniform(random.fold_in(key, number), shape, minval=-1, maxval=1) / np.sqrt(fan_in)

    return [(draw(2 * i, a, a, b), draw(2 * i + 1, a, b)) for i, (a, b) in enumerate(sizes)]


def q_of(network, batch):
    values = batch.astype(jnp.float32)
    if values.ndim == 4:
        _, height, width, _ = values.shape
        values = jnp.concatenate([values[:, y : height - 2 + y, x : width - 2 + x] for y, x in np.ndindex(3, 3)], -1)
    for weights, bias in network[:-1]:
        values = jax.nn.relu(values @ weights + bias).reshape(len(batch), -1)
    return values @ network[-1][0] + network[-1][1]


class Trainer:
    def __init__(self, settings):
        self.agent = agent = settings["agent"]
        name, is_board = settings["env"], settings["env"].startswith("MinAtar/")
        self.env, self.rules = gymnax.make(f"{name[8:-3]}-MinAtar" if is_board else name)
        self.warm_up, self.period = min(agent["learning_starts"], 1000), agent["target_update_interval"]
        self.periods = 2 if is_board else (settings["steps"] - self.warm_up) // self.period
        self.stored_as = bool if is_board else jnp.float32
        self.rows = min(agent["buffer_size"], self.warm_up + self.periods * self.period)
        options, rate = agent["policy_kwargs"].get("optimizer_kwargs"), agent["learning_rate"]
        self.optimizer = optax.adam(rate)
        if agent["optimizer"] == "rmsprop":
            self.optimizer = optax.rmsprop(rate, options["alpha"], options["eps"], eps_in_sqrt=False, centered=True)

    def play(self, step, key, network, observation, game, memory):
        agent, keys = self.agent, random.split(random.fold_in(key, 2 * step), 3)
        done = jnp.clip((step - agent["exploration_delay_steps"]) / agent["exploration_steps"], 0, 1)
        explores = random.uniform(keys[0]) < 1 - done * (1 - agent["exploration_final_eps"])
        action = lax.select(
            explores, random.randint(keys[1], (), 0, self.env.num_actions), q_of(network, observation[None]).argmax()
        )
        after, game, reward, ended = self.env.step(keys[2], game, action, self.rules)[:4]
        new = observation, action, reward, after, ended
        return (
            after,
            game,
            [old.at[step % self.rows].set(each.astype(old.dtype)) for old, each in zip(memory, new, strict=True)],
        )

    def loss(self, network, target, observations, actions, rewards, afters, ended):
        wanted = rewards + jnp.where(ended, 0, self.agent["gamma"]) * q_of(target, afters).max(1)
        return optax.huber_loss(
            jnp.take_along_axis(q_of(network, observations), actions[:, None], 1).ravel(), wanted
        ).mean()

    def start(self, key):
        observation, game = self.env.reset(key, self.rules)
        widths = [*self.agent["policy_kwargs"].get("net_arch", [128]), self.env.num_actions]
        network, board = (
            new_network(key, observation.shape, widths),
            jnp.zeros((self.rows, *observation.shape), self.stored_as),
        )
        memory = [board, jnp.zeros(self.rows, jnp.int32), jnp.zeros(self.rows), board, jnp.zeros(self.rows, bool)]
        world = lax.fori_loop(
            0, self.warm_up, lambda step, world: self.play(step, key, network, *world), (observation, game, memory)
        )
        return network, self.optimizer.init(network), world

    def train(self, key, state):
        def one_period(number, state):
            def one_step(offset, inner):
                network, moments, world = inner
                step = self.warm_up + number * self.period + offset
                world = self.play(step, key, network, *world)
                rows = random.randint(
                    random.fold_in(key, 2 * step + 1), [self.agent["batch_size"]], 0, jnp.minimum(step + 1, self.rows)
                )
                gradient = jax.grad(self.loss)(network, state[0], *(each[rows] for each in world[2]))
                changes, moments = self.optimizer.update(gradient, moments)
                return optax.apply_updates(network, changes), moments, world

            return lax.fori_loop(0, self.period, one_step, state)

        network = lax.fori_loop(0, self.periods, one_period, state)[0]
        return q_of(network, self.env.reset(key, self.rules)[0][None]).max()


def main(settings, seeds, repeats):
    imported, trainer = time.perf_counter(), Trainer(settings)
    batched, keys = (jax.vmap, random.split(random.key(0), seeds)) if seeds > 1 else (lambda f: f, random.key(0))
    state = jax.jit(batched(trainer.start))(keys)
    train = jax.jit(batched(trainer.train)).lower(keys, state).compile()
    compile_seconds, times = time.perf_counter() - imported, []
    for _ in range(repeats):
        before = time.perf_counter()
        q = jax.block_until_ready(train(keys, state))
        times.append(1e6 * (time.perf_counter() - before) / (seeds * trainer.periods * trainer.period))
    return {
        "microseconds": float(np.median(times)),
        "q": float(np.median(q)),
        "updates_per_step": 1,
        "startup": imported - started,
        "compile": compile_seconds,
    }


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
