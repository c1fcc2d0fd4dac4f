"""Grid files and made-up results folders that tests share."""

import io
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import yaml

from sb3_ablation import analyse, load_grid, load_results
from sb3_ablation.report.formats import render
from sb3_ablation.results.export import write_csv
from sb3_ablation.results.format import TRAINING_COLUMNS, Trial, as_records, encode_trial
from sb3_ablation.results.store import Store
from sb3_ablation.running.manifests import manifest_of

COMMAND = [sys.executable, "-m", "sb3_ablation"]
TINY = {
    "env": "CartPole-v1",
    "seeds": 3,
    "steps": 200,
    "agent": {"buffer_size": 200, "learning_starts": 20, "train_freq": 1, "policy_kwargs": {"net_arch": [8]}},
    "validation": {"every": 100, "final_episodes": 2},
}
ONE_STEP = """
import sys
from pathlib import Path
import gymnasium as gym, numpy as np
{top}
class Task(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,), np.float32), gym.spaces.Discrete(2)
    def __init__(self, **options):
        self.options = options
        {setup}
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {{}}
    def step(self, action):
        return np.ones(1, np.float32), float({pay}), True, False, {{}}
gym.register("Task-v0", __name__ + ":Task", max_episode_steps=5)
"""


def cli(*words, **options):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, encoding="utf-8", timeout=240, **options)


def grid_file(name="tiny", **changes):
    path = Path(f"{name}.yaml")
    path.write_text(yaml.safe_dump({**TINY, **changes}, sort_keys=False), "utf-8")
    return path


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text), "utf-8")


def write_task(path, pay, top="", setup="pass"):
    """A module with Task-v0, whose episodes are one step that pays the expression `pay`."""
    write(path, ONE_STEP.format(pay=pay, top=top, setup=setup))


def exported(*folders):
    text = io.StringIO()
    write_csv(load_results(*folders), text)
    return text.getvalue()


def page_of(results):
    """The report's Markdown, without the time that its figures take to draw."""
    return render("report.md", "", analyse(results)._blocks)


def make_trial(returns, max_q=5.0, steps_each=100, episodes_each=5, **fields):
    """A trial with the given validation returns and max-Q."""
    columns = np.broadcast_arrays(np.arange(len(returns)), returns, max_q)
    readings = [
        {"return": earned, "start_q": q, "discounted_return": 4.0, "max_q": q, "min_q": 0.0}
        for _, earned, q in zip(*columns, strict=True)
    ]
    rows = [
        {"episode": i * episodes_each, "step": i * steps_each, "updates": i * steps_each, **each}
        for i, each in enumerate(readings)
    ]
    last = rows[-1]
    defaults = {
        "id": "made-up",
        "seed": 0,
        "variant": "",
        "settings": {"validation": {"epsilon": 0.05}},
        "versions": {"torch": "1"},
        "path": "made up",
        "totals": {"episodes": last["episode"], "steps": last["step"], "updates": last["updates"]},
        "training": np.array([(row["step"], row["return"] - 1, steps_each) for row in rows[1:]], TRAINING_COLUMNS),
        "evaluations": as_records(
            [
                {"snapshot": which, **readings[-1], "return": last["return"] + more}
                for which, more in (("final", 1), ("best", 2))
            ]
        ),
    }
    return Trial(**{**defaults, **fields}, validations=as_records(rows))


def made_up(folder, grid, run, seeds=None, **overrides):
    """Store a grid's results without training. `run(settings, seed)` gives make_trial's arguments, or None."""
    grid, store = load_grid(grid, overrides, seeds), Store(Path(folder))
    store.begin(manifest_of(grid))
    for variant in grid.variants:
        for seed in grid.seeds:
            if (arguments := run(variant.settings, seed)) is not None:
                facts = {"id": variant.trial_id(seed), "seed": seed, "variant": variant.label}
                trial = make_trial(**arguments, **facts, settings=variant.settings.model_dump(mode="json"))
                store.save(trial.id, encode_trial(trial, {}))
    return load_results(folder)
