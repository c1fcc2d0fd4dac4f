"""A results folder holds what repeats it, and only `repeat` runs that."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from folders import TINY, cli, exported, grid_file, write, write_task
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sb3_ablation import InputError, analyse, load_grid, load_results, repeat, run_grid
from sb3_ablation.grids.catalogue import BUILT_IN
from sb3_ablation.inputs.own_code import apart_from_loaded_modules
from sb3_ablation.results.format import encode_trial
from sb3_ablation.results.store import Store
from sb3_ablation.running.recipes import store_recipe
from sb3_ablation.yaml_files import as_yaml_file, parse_yaml

pytestmark = pytest.mark.usefixtures("here")


def planned(grid):
    parts = [part for each in grid.variants for part in (each, *each.candidates)]
    return (
        [(each.key, each.label, each.task, each.analysis) for each in parts],
        list(grid.seeds),
        grid.search_seeds,
        grid.analysis,
    )


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *((name, {}) for name in BUILT_IN if name != "rainbow-factorial"),
        ("appendix", {"steps": 500, "seeds": [3, 1]}),
        ("fair", {"gamma": 0.5, "analysis.margin": 3, "learning_rate": 0.1}),
        ("targets", {"bootstrap_kwargs": {}, "n_steps": [1, 2], "policy_kwargs.activation_fn": "Tanh"}),
        ("zoo", {"agent_from": "tuned.yml"}),
    ],
)
def test_the_stored_grid_plans_the_same_trials(name, overrides):
    write("tuned.yml", "CartPole-v1: {n_timesteps: 300, policy: MlpPolicy, gamma: 0.5}")
    grid, store = load_grid(name, overrides), Store(Path("results"))
    Path("results/.partial").mkdir(parents=True)
    Path("tuned.yml").unlink()
    store_recipe(store, grid, {})
    assert planned(load_grid("results/recipe/grid.yaml")) == planned(grid)


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text(max_size=5) | st.sampled_from(["on", "null", "1e3"]), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(_VALUES)
def test_any_data_survives_the_stored_file(value):
    assert parse_yaml(as_yaml_file({"key": value}), "") == {"key": value}


def test_a_grid_can_be_a_dict_with_pythons_own_values():
    given = {**TINY, "sweep": {"gamma": np.array([0.5, 0.9]), "n_steps": range(1, 3)}, "env_kwargs": {}}
    given["agent"] = {"policy_kwargs": {"net_arch": (8,), "activation_fn": nn.Tanh}}
    typed = {"policy_kwargs": {"net_arch": [8], "activation_fn": "torch.nn.modules.activation:Tanh"}}
    assert planned(load_grid(given)) == planned(
        load_grid(grid_file(agent=typed, sweep={"gamma": [0.5, 0.9], "n_steps": [1, 2]}))
    )
    for changes, message in (
        ({"agent": {"bootstrap": lambda reward: reward}}, "bootstrap: a grid needs it at the top level of a module"),
        ({"env_kwargs": {"maze": object()}}, "maze: should be a number"),
        ({"name": "../up"}, "name: names the results folder"),
        ({"gama": 1}, "Did you mean gamma"),
    ):
        with pytest.raises(InputError, match=message):
            load_grid(given | changes)
    with pytest.raises(InputError, match=r"analysis\.score: best is unknown"):
        run_grid(given | {"analysis": {"score": "best"}})
    assert not Path("results").exists()


def authors_results(here, monkeypatch):
    """Run a task of several modules in the author's folder, and leave a co-author with the results alone."""
    write("elsewhere/far/__init__.py", "")
    write("elsewhere/far/pay.py", "PAY = 2")
    write("author/src/near.py", "PAY = 1")
    write("author/secret.txt", "4")
    top = "import near, far.pay; Path(__file__).with_name('ran').touch()"
    write_task(
        "author/mine.py", "near.PAY + far.pay.PAY + int(Path('secret.txt').read_text()) + self.np_random.random()", top
    )
    monkeypatch.chdir("author")
    with apart_from_loaded_modules():
        sys.path += [str(here / "elsewhere"), str(here / "author/src")]
        run_grid(
            {**TINY, "name": "mine", "env": "mine:Task-v0", "steps": 4, "tune": {"over": {"tau": [0.5, 1]}, "seeds": 1}}
        )
    monkeypatch.chdir(here)
    shutil.move("author/results/mine", "sent")
    shutil.rmtree("author"), shutil.rmtree("elsewhere")


def test_a_coauthor_repeats_the_run_with_one_command(here, monkeypatch, in_this_process):
    authors_results(here, monkeypatch)
    stored = ["far/__init__.py", "far/pay.py", "grid.yaml", "mine.py", "src/near.py"]
    assert analyse("sent").figure_names and exported("sent")
    assert (
        sorted(each.relative_to("sent/recipe").as_posix() for each in Path("sent/recipe").rglob("*") if each.is_file())
        == stored
    )
    with pytest.raises(InputError, match=r"secret\.txt: the run read these files"):
        repeat("sent")
    assert not Path("sent-repeat").exists()
    write("secret.txt", "4")
    write("mine.py", "raise SystemExit('the co-author has a module of that name too')")
    ran = cli("repeat", "sent", "--jobs", "1")
    assert ran.returncode == 0 and "The numbers match: all" in ran.stdout, ran.stderr
    assert exported("sent-repeat") == exported("sent")
    write("sent/recipe/src/near.py", "PAY = 0")
    with pytest.raises(InputError, match=r"near\.py: is missing, or is not the module that was run"):
        repeat("sent")


def test_a_listed_folder_is_taken_from_the_current_one(in_this_process):
    write("maps/one.txt", "")
    write_task("mine.py", "len(list(Path('maps').iterdir()))")
    with apart_from_loaded_modules():
        run_grid(grid_file(env="mine:Task-v0", steps=4, seeds=1), "results")
    assert repeat("results").matches
    write("maps/two.txt", "")
    with pytest.raises(InputError, match="maps/"):
        repeat("results")


def test_a_changed_number_is_told_and_a_copy_cannot_pass_for_a_repeat(in_this_process):
    store = Store(run_grid(grid_file(), "results").folder)
    for out in ("results", shutil.copytree("results", "copy")):
        with pytest.raises(InputError, match="holds results already"):
            repeat("results", out)
    trial = load_results("results").variants[0].trials[2]
    trial.validations = trial.validations.copy()
    trial.validations["return"][-1] += 6
    store.save(trial.id, encode_trial(trial, {}))
    assert repeat("results", seeds=2).matches
    found = repeat("results")
    assert (found.matches, found.identical, found.different) == (False, 2, 1)
    assert "the mean final return changes by -1.00" in str(found)
    assert found.folder.name == "results-repeat-2"  # so every trial was trained again
    shutil.rmtree("results/recipe")
    with pytest.raises(InputError, match="has no recipe"):
        repeat("results")
