"""Whole grids, on real worker processes."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from folders import cli, exported, grid_file
from PIL import Image

from sb3_ablation import InputError, load_grid, load_model, load_results, run_grid
from sb3_ablation.agent.playing import Player
from sb3_ablation.envs.making import make_env
from sb3_ablation.play import play_trial

pytestmark = pytest.mark.usefixtures("here")
SWEEP = {"replay": [True, False]}


@pytest.mark.slow
def test_results_do_not_depend_on_workers_order_shards_or_history():
    grid = grid_file(sweep=SWEEP)
    assert run_grid(grid, "one", jobs=1).trained == 6
    assert run_grid(load_grid(grid, seeds=[2]), "two", jobs=1).trained == 2
    assert run_grid(load_grid(grid, seeds=[1, 2, 0]), "two", jobs=2).trained == 4
    assert run_grid(grid, "two").trained == 0
    assert [run_grid(grid, f"shards/{index}", jobs=1, shard=(index, 2)).trained for index in (1, 2)] == [3, 3]
    assert exported("one") == exported("two") == exported("shards") == exported("shards/1", "one", "shards/2")
    assert len(exported("one").splitlines()) == 1 + 6 * 3
    assert load_results("shards/1").left_out() == [
        "Missing: replay=on on CartPole-v1, seeds 1",
        "Missing: replay=off on CartPole-v1, seeds 0, 2",
    ]


def test_the_commands_from_run_to_play():
    grid = grid_file("größe 1", env="MountainCar-v0", sweep=SWEEP, max_episode_steps=20)
    plan = cli("run", "--grid", grid, "--dry-run", "--seeds", 2, "--set", "gamma=5e-1")
    for expected in ("gamma: 0.5", "target lag in updates: 10000", "compiled driver", "4 of 4 trials are left"):
        assert expected in plan.stdout
    assert not Path("results").exists()

    ran = cli("run", "--grid", grid, "--seeds", 2)
    assert ran.returncode == 0 and "Next: sb3-ablation report 'results/größe 1'" in ran.stdout, ran.stderr
    rows = list(csv.DictReader(io.StringIO(cli("export", "results/größe 1").stdout)))
    assert list(rows[0])[:9] == ["env", "variant", "seed", "episode", "step", "updates", "return", "max_q", "replay"]
    assert len(rows) == 12
    assert cli("report").returncode == 0 and "replay=off" in Path("reports/größe 1/report.md").read_text("utf-8")

    gif, maps = play_trial(Path("results"), "replay=off", 1, None, "final", None)
    assert Image.open(gif).n_frames == 20 and Image.open(maps).width > 500
    assert "Did you mean replay=off?" in cli("play", "results", "--variant", "replay=of").stderr


def test_a_snapshot_rebuilds_the_agent_that_was_measured():
    grid = load_grid(grid_file(seeds=[7]), {"policy": "DuelingPolicy", "snapshots": False})
    run_grid(grid, "out", jobs=1)
    with pytest.raises(InputError, match="snapshots off"):
        load_model("out")
    grid.snapshots = True
    assert run_grid(grid, "out", jobs=1).trained == 1
    trial, env = load_results("out").variants[0].trials[0], make_env(grid.variants[0].settings)
    for snapshot, row in (
        ("final", trial.validations[-1]),
        ("best", trial.validations[trial.validations["return"].argmax()]),
    ):
        measured = Player(load_model("out", snapshot=snapshot), env).measure(1, 0.05, [7, 2, row["step"]])
        assert (measured["return"], measured["max_q"]) == (row["return"], row["max_q"])


OWN_ENV = """
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Own(CartPoleEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, REWARD, *rest

gym.register("Own-v0", "own_env:Own", max_episode_steps=5)
REWARD = {reward}
"""


@pytest.mark.slow
def test_changed_settings_and_edited_files_never_reuse_or_overwrite_results():
    grid = grid_file(env="own_env:Own-v0", seeds=1)
    Path("own_env.py").write_text(OWN_ENV.format(reward=1))
    # -P keeps the current folder off the path, as the installed command does.
    command = [sys.executable, "-P", "-m", "sb3_ablation", "run", "--grid", grid]
    subprocess.run(command, check=True)
    first = exported("results")
    Path("own_env.py").write_text(OWN_ENV.format(reward=2))
    subprocess.run(command, check=True)
    results = load_results("results")
    assert np.unique(results.to_frame()["return"]) == [10]
    assert results.left_out() == ["Superseded by a later grid: DQN on own_env:Own-v0, seeds 0"]
    Path("own_env.py").write_text(OWN_ENV.format(reward=1))
    assert "0 trained, 1 already stored" in cli("run", "--grid", grid).stdout
    assert exported("results") == first


def limit_memory():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "gama=1"], "Did you mean gamma?"),
        (["--set", "gamma"], "KEY=VALUE"),
        (["--shard", "3/2"], "shard"),
        (["--set", "seeds=1e14"], "limit"),
        (["--set", "buffer_size=1e12"], "buffer_size: a worker would need"),
        (["--set", "env_kwargs.wind=3"], "wind"),
    ],
)
def test_bad_input_leaves_nothing_behind(words, message):
    ran = cli(
        "run", "--grid", "quick", "--jobs", 1, *words, preexec_fn=limit_memory if sys.platform == "linux" else None
    )
    assert ran.returncode == 2 and message in ran.stderr and len(ran.stderr.splitlines()) == 1, ran.stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "words", [["--help"], ["grids"], ["grids", "default"], ["run", "--grid", "quick", "--set", "x=1"]]
)
def test_quick_commands_import_nothing_slow(words):
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sb3_ablation", *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "numba", "pandas", "gymnasium", "matplotlib"}
