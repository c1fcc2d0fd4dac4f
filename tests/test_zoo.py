import contextlib
import io
import pickle
import shutil
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from folders import cli, exported
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN

from sb3_ablation import InputError, import_zoo, load_results, run_grid, write_report
from sb3_ablation.analysis.scores import peak_q
from sb3_ablation.zoo_logs.reading import read_run
from sb3_ablation.zoo_settings.translation import read_expression

pytestmark = pytest.mark.usefixtures("here")
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def zoo_run(name, seed=0, episodes=((10, 20, 30),), evaluations=2, env="CartPole-v1", algo="dqn", steps=-1, **config):
    """A run in the zoo's layout. `episodes` holds the lengths of each environment copy's episodes."""
    folder = Path("logs", name)
    (folder / "CartPole-v1").mkdir(parents=True, exist_ok=True)
    arguments = {"algo": algo, "env": env, "seed": seed, "n_timesteps": steps, "env_kwargs": None}
    for file, content in (
        ("args.yml", arguments),
        ("config.yml", {"policy": "MlpPolicy", "n_timesteps": 60.0, **config}),
    ):
        (folder / "CartPole-v1" / file).write_text(yaml.dump(OrderedDict(content)))
    for index, lengths in enumerate(episodes):
        lines = "".join(f"{length}.0,{length},{time}.5\r\n" for time, length in enumerate(lengths))
        (folder / f"{index}.monitor.csv").write_bytes(f'#{{"t_start": 1.0}}\nr,l,t\r\n{lines}'.encode())
    if evaluations:
        results = np.arange(2.0 * evaluations).reshape(-1, 2) + seed
        np.savez(
            folder / "evaluations.npz",
            timesteps=30 * np.arange(1, evaluations + 1),
            results=results,
            ep_lengths=results,
        )
    return folder


def test_runs_are_grouped_by_their_real_settings_and_the_rest_is_explained():
    zoo_run("a/CartPole-v1_1", 1, policy_kwargs="dict(net_arch=[8])")
    zoo_run("b/renamed", 2, evaluations=1, policy_kwargs={"net_arch": (8,)}, gamma=0.99)
    zoo_run("b/same-seed", 2, episodes=[[60]], policy_kwargs="dict(net_arch=[8])")
    shutil.copytree("logs/a/CartPole-v1_1", "logs/copy")
    zoo_run(
        "longer", 1, steps=90, episodes=[[10, 30], [25]], evaluations=0, n_envs=2, policy_kwargs="dict(net_arch=[8])"
    )
    zoo_run("ppo", algo="ppo")
    Path("logs/stray").mkdir()
    Path("logs/stray/0.monitor.csv").touch()
    notes = "\n".join(import_zoo("logs", "results").notes)
    for expected in (
        "copy is left out: it has the settings, seed and results of a/CartPole-v1_1",
        "ppo is left out: its algorithm is ppo",
        "stray is left out",
        "longer: has no evaluations.npz",
        "b/same-seed: repeats the seed of b/renamed",
    ):
        assert expected in notes
    short, longer = load_results("results").variants
    assert (short.label, [trial.seed for trial in short.trials]) == (
        "imported DQN, steps=60, n_envs=default",
        [1, 2, 2],
    )
    assert longer.trials[0].training.tolist() == [(20, 10, 10), (50, 25, 25), (80, 30, 30)]
    assert exported("results").splitlines()[1].endswith(",1,2,30,,1.5,,1.5,0.0")
    assert "ppo is left out" in write_report("results", "report").read_text("utf-8")


def test_saved_agents_give_their_max_q():
    folder = zoo_run("run", policy_kwargs="dict(net_arch=[8], activation_fn=nn.Tanh)", gamma=0.9)
    model = DQN("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [8], "activation_fn": torch.nn.Tanh})
    for parameter, value in zip(model.q_net.parameters(), (0, 100, 1, 4), strict=True):
        parameter.data.fill_(value)
    model.save(folder / "CartPole-v1.zip")
    import_zoo("logs", "results")
    assert peak_q(load_results("results").variants[0].trials[0]) == 8 + 4


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_nothing_in_the_folder_is_executed():
    Path("trap.py").write_text("open('ran', 'w')")
    saved = io.BytesIO()
    DQN("MlpPolicy", "CartPole-v1").save(saved)
    for seed, changes in enumerate(
        [
            {"env": "trap:CartPole-v1"},
            {"env_wrapper": "trap.Wrapper"},
            {"policy": "trap:Policy"},
            {"policy_kwargs": "open('ran', 'w')"},
            {"policy_kwargs": "dict(activation_fn=trap.Act)"},
        ]
    ):
        (zoo_run(f"named{seed}", seed, **changes) / "best_model.zip").write_bytes(saved.getvalue())
    folder = zoo_run("pickled")
    np.savez(folder / "evaluations.npz", timesteps=np.array([Payload()]), results=[[1]], ep_lengths=[[1]])
    with zipfile.ZipFile(folder / "best_model.zip", "w") as archive:
        archive.writestr("policy.pth", pickle.dumps(Payload(), protocol=2))
    with (folder / "CartPole-v1/config.yml").open("a") as file:
        file.write("  - - trick\n    - !!python/object/apply:builtins.open [ran, w]\n")
    ran = cli("import-zoo", "logs", "--out", "results")
    assert ran.returncode == 0 and ran.stdout.count("Q-values were not measured") == 6, ran.stderr
    assert len(load_results("results").variants) == 6
    assert cli("play", "results").returncode == 2 and not Path("ran").exists()


def test_a_folder_with_no_run_is_refused():
    zoo_run("ppo", algo="ppo")
    with pytest.raises(InputError, match=r"no usable DQN run.*ppo"):
        import_zoo("logs", "results")
    assert not Path("results").exists()


def test_an_import_never_hides_other_results():
    first, second = zoo_run("first"), zoo_run("second", 1)
    assert import_zoo(first, "results") == import_zoo(first, "results")
    with pytest.raises(InputError, match="holds other results"):
        import_zoo(second, "results")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\r\n", "\n") + "\n,,\n",
        lambda text: text.replace(",", ", "),
        lambda text: text.replace(",", ";"),
        lambda text: text + "44.0,4",
    ],
)
def test_monitor_files_as_they_are_really_saved(change):
    path = zoo_run("run") / "0.monitor.csv"
    path.write_bytes(change(path.read_bytes().decode()).encode())
    assert read_run(path.parent).training.tolist() == [(10, 10, 10), (30, 20, 20), (60, 30, 30)]


@pytest.mark.parametrize(("old", "new"), [(b".", b","), (b"20.0", b"#DIV/0!")])
def test_spreadsheet_damage_is_refused_and_not_misread(old, new):
    path = zoo_run("run") / "0.monitor.csv"
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match="comma-separated numbers"):
        read_run(path.parent)


@pytest.mark.parametrize("line", ["10,0;10;0,5", "10,0\t10\t0,5", '"10,0",10,"0,5"', "10,0,10,0,5"])
def test_a_decimal_comma_is_named(line):
    (zoo_run("run") / "0.monitor.csv").write_text(f'#{{"t_start": 1,"a": 2}}\nr,l,t\n{line}\n')
    with pytest.raises(InputError, match="decimal comma"):
        read_run(Path("logs/run"))


@pytest.mark.parametrize("name", ["Copy of 0.monitor.csv", "0.old.monitor.csv", "monitor.csv"])
def test_a_backup_of_a_monitor_file_is_left_out(name):
    shutil.copy(zoo_run("run") / "0.monitor.csv", Path("logs/run", name))
    run = read_run(Path("logs/run"))
    assert run.training["step"].tolist() == [10, 30, 60] and name in run.notes[0]


@pytest.mark.parametrize(("wrapper", "skip"), [("sb3.AtariWrapper", 4), ({"sb3.AtariWrapper": {"frame_skip": 2}}, 2)])
def test_atari_logs_count_frames_and_are_not_greedy(wrapper, skip):
    run = read_run(zoo_run("run", episodes=[[40, 80]], env_wrapper=[wrapper], exploration_final_eps=0.01))
    assert run.training.tolist() == [(40 / skip, 40, 40 / skip), (120 / skip, 80, 80 / skip)]
    assert run.settings["validation"]["epsilon"] == 0.01


def test_runs_behind_links_and_whatever_the_zoo_trained_are_found():
    Path(zoo_run("elsewhere", buffer_size=1, batch_size=32, gamma=np.float64(0.9), max_grad_norm=np.inf)).rename("real")
    Path("logs/linked").symlink_to(Path("real").absolute())
    Path("logs/loop").symlink_to(Path("logs").absolute())
    [variant] = import_zoo("logs", "results").variants
    assert [variant.settings["agent"][name] for name in ("buffer_size", "batch_size", "gamma")] == [1, 32, 0.9]
    with pytest.raises(InputError, match="would hide"):
        run_grid("quick", "results")


@in_one_folder
@given(st.lists(st.lists(st.integers(1, 500), max_size=6), min_size=1, max_size=3))
def test_every_episode_is_read_once_and_in_order(episodes):
    shutil.rmtree("logs", ignore_errors=True)
    training = read_run(zoo_run("run", episodes=episodes)).training
    assert sorted(training["length"]) == sorted(length for lengths in episodes for length in lengths)
    assert (np.diff(training["step"]) >= 0).all() and training["step"].max(initial=0) == len(episodes) * max(
        map(sum, episodes)
    )


@settings(in_one_folder, max_examples=300)
@given(
    st.sampled_from(["0.monitor.csv", "evaluations.npz", "CartPole-v1/args.yml", "CartPole-v1/config.yml"]),
    st.floats(0, 1),
    st.binary(max_size=3) | st.sampled_from([b"-", b"\n", b"[", b"9e999", b","]),
    st.integers(0, 9),
)
def test_any_damage_is_read_or_refused(name, where, inserted, removed):
    path = zoo_run("run") / name
    data = path.read_bytes()
    at = int(where * len(data))
    path.write_bytes(data[:at] + inserted + data[at + removed :])
    with contextlib.suppress(InputError):
        assert (read_run(Path("logs/run")).training["length"] > 0).all()


literals = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@given(literals)
def test_expressions_read_as_python_reads_them(value):
    assert read_expression(f"dict(key={value!r})") == {"key": value}


@pytest.mark.parametrize("name", ["1.monitor.csv", "20240101.monitor.csv"])
def test_a_backup_with_a_number_for_a_name_is_left_out(name):
    folder = zoo_run("run", episodes=[range(1, 20)])
    shutil.copy(folder / "0.monitor.csv", folder / name)
    assert len(read_run(folder).training) == 19
