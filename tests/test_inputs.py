"""A stored trial counts only while everything that it loaded and read is unchanged."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from folders import cli, exported, grid_file, write, write_task

from sb3_ablation import InputError, load_grid, load_model, load_results, run_grid, write_report
from sb3_ablation.envs.names import POLICIES_FOLDER
from sb3_ablation.inputs import policies
from sb3_ablation.inputs.own_code import apart_from_loaded_modules
from sb3_ablation.training import runner

pytestmark = pytest.mark.usefixtures("here", "in_this_process")
SHORT = {"seeds": 2, "steps": 4, "validation": {"every": 4, "final_episodes": 1}}


@pytest.fixture(autouse=True)
def forget_modules():
    with apart_from_loaded_modules():
        yield


def run(out="results", **changes):
    """The trials that were trained, and the returns that then count."""
    summary = run_grid(grid_file(**{"env": "mine:Task-v0", **SHORT, **changes}), out)
    assert not summary.failed, summary.failed[0][2]
    return summary.trained, sorted(set(load_results(out).to_frame()["return"]))


@pytest.mark.parametrize(
    ("pay", "file", "text"),
    [
        ("__import__('importlib').import_module('prices').PAY", "prices.py", "PAY = {}"),
        ("__import__('nn').PAY", "nn.py", "PAY = {}"),
        ("(sys.path.insert(0, 'lib'), __import__('helper').PAY)[1]", "lib/helper.py", "PAY = {}"),
        ("__import__('runpy').run_path('conf/pay.py')['PAY']", "conf/pay.py", "PAY = {}"),
        ("__import__('parts.deep.pay').deep.pay.PAY", "parts/deep/pay.py", "PAY = {}"),
        ("np.loadtxt(Path(__file__).with_name('pay.txt'))", "pay.txt", "{}"),
        ("cached('pay.txt')", "pay.txt", "{}"),
    ],
)
def test_an_edit_retrains_and_undoing_it_does_not(pay, file, text):
    write_task("mine.py", pay, "cached = __import__('functools').cache(lambda name: Path(name).read_text())")
    for value, trained in ((1, 2), (1, 0), (2, 2), (1, 0)):
        write(file, text.format(value))
        assert run() == (trained, [value])
    assert load_results("results").left_out() == ["Superseded by a later grid: DQN on mine:Task-v0, seeds 0-1"]


@pytest.mark.parametrize(
    ("pay", "top", "file"),
    [
        ("1 + Path('flag').exists()", "", "flag"),
        ("len([path.read_text() for path in Path().glob('*.txt')])", "", "second.txt"),
        ("PAY", "try:\n    from local import PAY\nexcept ImportError:\n    PAY = 1", "local.py"),
    ],
)
def test_a_new_file_that_the_trial_looked_for_retrains(pay, top, file):
    write("first.txt", "")
    write_task("mine.py", pay, top)
    assert [run(), run()] == [(2, [1]), (0, [1])]
    write(file, "PAY = 2")
    assert run() == (2, [2])


def test_comments_outputs_and_unread_files_retrain_nothing():
    write_task("mine.py", "open('log.txt', 'a').write('x') * float(Path(self.options['map']).read_text())")
    for name in "ab":
        write(name, "1")
    sweep = {"env_kwargs.map": ["a", "b"]}
    assert run(sweep=sweep) == (4, [1])
    write("mine.py", "# A comment.\r\n\r\n" + Path("mine.py").read_text())
    write("unrelated.py", "")
    assert run(sweep=sweep) == (0, [1]) and load_results("results").cautions() == []
    write("b", "3")
    assert run(sweep=sweep) == (2, [1, 3])


def test_a_module_on_another_path_and_one_that_takes_its_name(tmp_path):
    write_task("mine.py", "__import__('helper').PAY")
    for pay, folder in enumerate("ab", 1):
        write(tmp_path / folder / "helper.py", f"PAY = {pay}")
        sys.path.insert(0, str(tmp_path / folder))
        assert run() == (2, [pay])


def test_an_environment_built_on_another_with_a_registered_wrapper():
    def files(pay, factor):
        write_task("inner.py", pay)
        write(
            "scale.py",
            f"import gymnasium as gym\nclass Scale(gym.RewardWrapper):\n    reward = lambda _, r: {factor} * r",
        )

    write(
        "outer.py",
        """
        import gymnasium as gym
        scale = gym.envs.registration.WrapperSpec("Scale", "scale:Scale", {})
        gym.register("Outer-v0", lambda: gym.make("inner:Task-v0").unwrapped, additional_wrappers=(scale,))
        """,
    )
    for pay, factor in (("1", 1), ("2", 1), ("2", 5)):
        files(pay, factor)
        assert run(env="outer:Outer-v0") == (2, [int(pay) * factor])


def test_the_version_of_the_environments_package_counts(tmp_path):
    site = tmp_path / "site-packages"
    write_task(site / "games" / "__init__.py", "1")
    sys.path.append(str(site))
    try:
        for version, trained in (("1.0", 2), ("1.0", 0), ("1.1", 2)):
            write(site / "Fine_Games-0.dist-info/METADATA", f"Name: fine-games\nVersion: {version}")
            write(site / "Fine_Games-0.dist-info/RECORD", "games/__init__.py,,")
            assert run(env="games:Task-v0")[0] == trained
    finally:
        del sys.modules["games"]


def test_other_library_versions_are_stored_and_named_by_run_export_and_report(monkeypatch):
    write_task("mine.py", "1", "import scipy.special")
    with monkeypatch.context() as patch:
        patch.setattr(runner.worker, "library_versions", lambda: {"torch": "0.1"})
        run()
    assert "scipy" in load_results("results").variants[0].trials[0].versions
    assert "torch 0.1 (now " in run_grid("tiny.yaml", "results").cautions[0]
    assert "torch 0.1 and 2" in run_grid(load_grid("tiny.yaml", seeds=3), "results").cautions[0]
    assert "torch 0.1 and 2" in cli("export", "results").stderr


def test_changed_code_is_reported_and_its_agents_are_refused():
    write_task("mine.py", "1")
    run()
    assert load_model("results").get_env().reset().shape == (1, 1)
    write_task("mine.py", "2")
    assert "has changed since the run: mine.py" in write_report("results", "report").read_text("utf-8")
    with pytest.raises(InputError, match=r"mine\.py: has changed"):
        load_model("results")
    run()
    env = load_model("results").get_env()  # this process had loaded the older module
    env.reset()
    assert env.step([0])[1] == 2


def test_folders_with_other_code_are_never_merged():
    for pay in "12":
        write_task("mine.py", pay)
        run(out=pay)
    assert load_results("1", "2").to_frame().groupby("variant")["return"].mean().to_dict() == {"1: DQN": 1, "2: DQN": 2}


def test_a_file_that_changes_during_the_run_stops_it():
    write_task("mine.py", "Path('pay').read_text()")
    write("pay", "1")
    with pytest.raises(InputError, match="pay: changed during the run"):
        run_grid(
            grid_file(env="mine:Task-v0", **SHORT), "results", on_progress=lambda done, _: done and write("pay", "2")
        )
    assert set(load_results("results").to_frame()["return"]) == {1} and run() == (2, [2])


def test_two_modules_that_register_one_id():
    for name, pay in (("old", "1"), ("new", "2")):
        write_task(f"{name}.py", pay)
    run(env=["old:Task-v0", "new:Task"])
    assert load_results("results").to_frame().groupby("env")["return"].mean().to_dict() == {
        "old:Task-v0": 1,
        "new:Task-v0": 2,
    }
    env = load_model("results", env="old:Task-v0").get_env()
    env.reset()
    assert env.step([0])[1] == 1


@pytest.mark.parametrize("draw", ["np.random.random()", "self.np_random.random()", "AT_IMPORT"])
def test_a_drawn_task_is_the_same_in_training_and_validation_and_repeats(draw):
    write_task("mine.py", "self.pay", "AT_IMPORT = np.random.default_rng().random()", f"self.pay = {draw}")
    assert run("first") == run("second")
    for trial in load_results("first").variants[0].trials:
        assert trial.training["return"][0] == pytest.approx(trial.validations["return"][0], abs=1e-6)


@pytest.mark.parametrize("draw", ["__import__('secrets').randbelow(10**6)", "next(COUNTER)", "AT_IMPORT"])
def test_a_task_that_cannot_repeat_is_refused(draw):
    top = "import itertools, time\nCOUNTER, AT_IMPORT = itertools.count(), time.time_ns() % 10**9"
    write_task("mine.py", "self.pay", top, f"self.pay = {draw}")
    with pytest.raises(InputError, match=r"does not repeat.*np_random"):
        run()
    assert not Path("results").exists()


def test_a_stored_agent_has_its_wrappers_state():
    run(env="CartPole-v1", steps=200, wrappers=["gymnasium.wrappers:NormalizeObservation"], validation={"every": 200})
    [trial, _], env = load_results("results").variants[0].trials, load_model("results", snapshot="final").get_env()
    env.reset()
    assert round(env.get_attr("obs_rms")[0].count) == 1 + 200 + trial.totals["episodes"]


def test_a_module_that_another_hides_is_refused():
    write("custom_policies.py", "from stable_baselines3.dqn import MlpPolicy as DuelingPolicy")
    with pytest.raises(InputError, match="Rename yours"):
        run(env="CartPole-v1", agent={"policy": "custom_policies:DuelingPolicy"})
    script = "import custom_policies, sb3_ablation as s; "
    script += "print(s.AblationDQN('DuelingPolicy', 'CartPole-v1').learn(9).training_path)"
    assert "compiled network" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout


def test_the_record_of_the_released_policies_is_current():
    """After a change to them, see that stored trials still hold, and then run what `policies.RECORD` says."""
    assert json.loads(policies.RECORD.read_bytes())["source"] == policies.source_digest()


def test_an_edit_to_our_policies_retrains_and_a_reorganisation_does_not(tmp_path):
    site = tmp_path / "site"
    for folder in (POLICIES_FOLDER, POLICIES_FOLDER.with_name("sb3_ablation")):
        shutil.copytree(folder, site / folder.name)
    grid = load_grid(grid_file(**SHORT, agent={"buffer_size": 99}, sweep={"policy": ["StudyPolicy", "DuelingPolicy"]}))
    run_grid(grid, "results")
    ours = site / "custom_policies"
    (ours / "dueling.py").rename(ours / "heads.py")
    write(ours / "__init__.py", (ours / "__init__.py").read_text().replace(".dueling", ".heads"))
    write(ours / "study.py", (ours / "study.py").read_text().replace("[128]", "[64]"))
    script = "from sb3_ablation import load_results; from sb3_ablation.inputs.ledger import Ledger; ledger = Ledger(); "
    script += "print([ledger.accepts(each.inputs) for each in load_results('results').variants])"
    ran = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert ran.stdout.strip() == "[False, True]", ran.stderr


def test_trials_of_format_1_still_count():
    fixture = Path(__file__).parent / "fixtures" / "format-1"
    grid = load_grid(fixture / "grid.yaml")
    shutil.copytree(fixture / "results", "results")
    before = load_results("results")
    assert (
        run_grid(grid, "results").trained == sum(len(each.missing) + len(each.failed) for each in before.variants) < 4
    )
    assert run_grid(load_grid(fixture / "grid.yaml", seeds=4), "results").trained > 0
    assert ",\n" in exported("results") or ",," in exported("results")  # they lack a column that the new ones have


def test_what_a_module_patches_holds_for_its_own_trials_alone():
    patches = {
        "short": "gym.spec('CartPole-v1').max_episode_steps = 3",
        "other": "gym.register('CartPole-v1', 'other:Task')",
        "paying": "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "CartPoleEnv.step = lambda s, a: (s.state, 7, 1, 0, {})",
    }
    for name, patch in patches.items():
        write_task(f"{name}.py", 1, patch)
    run("alone", env="CartPole-v1")
    envs = [*(f"{name}:CartPole-v1" for name in patches), "CartPole-v1"]
    cli("run", "--grid", grid_file(env=envs, **SHORT), "--out", "mixed", check=True)
    alone, mixed = (load_results(each).to_frame().groupby("env")["return"].agg(list) for each in ("alone", "mixed"))
    assert mixed["CartPole-v1"] == alone["CartPole-v1"]
    assert [set(mixed[env]) for env in envs[:3]] == [{3}, {1}, {7}]


@pytest.mark.parametrize(
    "pay",
    [
        "__import__('os').path.getsize('data/a.txt')",
        "len(__import__('linecache').getline('data/a.txt', 1)) - 1",
        "len(__import__('subprocess').check_output(['cat', 'data/a.txt']))",
        "(Path('data').mkdir(exist_ok=True), sum(len(each.read_text()) for each in Path('data').iterdir()))[1]",
    ],
)
def test_other_ways_to_read_a_file_are_seen(pay):
    write_task("mine.py", pay)
    for text in ("x", "xx"):
        write("data/a.txt", text)
        assert run() == (2, [len(text)])
    write("data/b.csv", "x")
    assert run() == ((2, [3]) if "iterdir" in pay else (0, [2]))


def test_a_database_that_trials_write_is_their_output():
    script = "create table if not exists t(x); insert into t values(1)"
    setup = f"__import__('sqlite3').connect('log.db').executescript({script!r})"
    write_task("mine.py", 1, setup=setup)
    assert [run(), run()] == [(2, [1]), (0, [1])]
