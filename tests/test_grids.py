import contextlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
import yaml
from agents import Noise, weights
from folders import TINY
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import create_model
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_ablation import InputError, load_grid
from sb3_ablation import settings as settings_module
from sb3_ablation.envs.making import make_env
from sb3_ablation.envs.wrapping import time_limit_of
from sb3_ablation.grids.catalogue import BUILT_IN
from sb3_ablation.grids.equivalence import canonical
from sb3_ablation.grids.schema import GRID_KEYS
from sb3_ablation.settings import AgentSettings, TrialSettings, calls_in
from sb3_ablation.training.models import build_model

pytestmark = pytest.mark.usefixtures("here")
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
CLEAN = (
    "env: CartPole-v1\nsteps: 50000\nagent:\n  learning_rate: 0.001\n  buffer_size: 10000\nsweep:\n  replay: [true, "
    "false]\n  gamma: [0.9]\n"
)


def load(text, encoding="utf-8", **options):
    Path("grid.yaml").write_bytes(text.encode(encoding))
    return load_grid("grid.yaml", **options)


def keys(grid):
    return [(variant.label, variant.key) for variant in grid.variants]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_printed_built_in_grid_is_the_same_grid(name):
    grid = load_grid(name)
    assert grid.description and keys(load(BUILT_IN[name].read_text("utf-8"))) == keys(grid)


def test_the_default_grid_is_the_studys_protocol():
    grid = load_grid("default")
    shape = [
        (each.settings.agent.buffer_size, each.settings.agent.batch_size, each.settings.agent.target_update_interval)
        for each in grid.variants
    ]
    assert shape == [(*replay, interval) for replay in ((10_000, 64), (1, 1)) for interval in (1, 50, 100, 200, 500)]
    assert list(grid.seeds) == list(range(10))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.001", "1e-3"),
        ("0.001", "'0.001'"),
        ("50000", "5e4"),
        ("50000", "050000"),
        ("10000", "10_000"),
        ("[true, false]", "[on, OFF]"),
        ("[true, false]", "[Yes, no]"),
        ("[0.9]", ".9"),
        ("\n", "\r\n"),
        ("env:", "\ufeffenv:"),
        ("env: CartPole-v1", "env: [CartPole]  # größe"),
        ("agent:", "description:\nvariants:\nagent:\n  tau: 1\n  train_freq: [4, step]"),
    ],
)
def test_grids_as_people_type_them(old, new):
    assert keys(load(CLEAN.replace(old, new))) == keys(load(CLEAN))


def test_utf_16():
    assert keys(load(CLEAN, "utf-16")) == keys(load(CLEAN))


def test_names_stay_text():
    grid = load("env: CartPole-v1\nsteps: 9\nvariants: {on: {}, 1e3: {tau: 0.1}, null: {tau: 0.2}, größe: {tau: 0.3}}")
    assert [variant.label for variant in grid.variants] == ["on", "1e3", "null", "größe"]


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 20)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "seed: 3", "seed: unknown key. Did you mean seeds?"),
        (CLEAN + "gamma: 0.5", "gamma: belongs under `agent:`"),
        (CLEAN.replace("buffer_size", "bufer_size"), "agent.bufer_size: unknown key. Did you mean buffer_size?"),
        (CLEAN + "  C: [1, 2]", "Did you mean target_update_interval?"),
        (CLEAN + "steps: 5", "line 9: steps: this key is repeated"),
        (CLEAN + "  target_update_interval: [0, 5]", "target_update_interval: should be greater than or equal to 1"),
        (CLEAN + "  target_update_interval: [1,000]", "Write thousands as"),
        (CLEAN.replace("0.9", "1.1"), "gamma: should be less than or equal to 1"),
        (CLEAN.replace("0.9", "yes"), "gamma: should be a number"),
        (CLEAN.replace("0.9", "0.9, 0.90"), "listed twice"),
        (CLEAN.replace("[0.9]", "[]"), "sweep.gamma: the list is empty"),
        (CLEAN.replace("10000", "8"), "buffer_size: 8 is smaller than batch_size 32"),
        (CLEAN.replace("50000", "2.5"), "steps: should be a valid integer"),
        (CLEAN.replace("CartPole", "Cartpole"), "Did you mean CartPole-v1?"),
        (CLEAN.replace("CartPole", "nowhere:Pole"), "nowhere: cannot be imported"),
        (CLEAN.replace("  learning", "\tlearning"), "not tabs"),
        (CLEAN + "episodes: 4", "exactly one budget"),
        (CLEAN + "seeds: [1, 1]", "listed twice"),
        (CLEAN + "extends: grid.yaml", "cycle"),
        (CLEAN + "extends: defualt", "Did you mean default?"),
        (CLEAN + "variants: {a: {gamma: 0.5}}", "which the sweep overrides"),
        (CLEAN + "variants: {a: {agent: {gamma: 0.5}}}", "which the sweep overrides"),
        (CLEAN + "  engine: sb3\n  loss: mse", "loss: stock SB3 has no such switch"),
        (CLEAN + "description: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        (CLEAN + "seeds: 1e9", "limit is 200,000"),
        (
            CLEAN + "".join(f"  {key}: {list(range(1, 200))}\n" for key in ("batch_size", "n_steps", "train_freq")),
            "limit of 10,000 variants",
        ),
        ("#" * 300_000, "larger than the limit"),
        ("a: " + "[" * 5000, "nested more than"),
        (BOMB, "aliases expand"),
        ("a: &a [*a]", "refers to itself"),
        (CLEAN.replace("env: ", "env:\xa0"), "no-break spaces"),
        ("- 1", "key: value"),
        ("", "key: value"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_input_gets_one_line_with_the_cause(text, message):
    with pytest.raises(InputError) as caught:
        load(text)
    assert message in str(caught.value) and "\n" not in str(caught.value)


names = st.sampled_from(
    [*GRID_KEYS, *TrialSettings.model_fields, *AgentSettings.model_fields, "net_arch", "every", "agent.tau.x", ""]
)
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-2, 300)
    | st.floats()
    | st.sampled_from(["zoo", "default", "mse", "CartPole-v1", "", "é", "lin_x"])
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3), max_leaves=5
)


@settings(in_one_folder, max_examples=500)
@given(
    st.dictionaries(names, values, max_size=2),
    st.dictionaries(names, values, max_size=1),
    st.dictionaries(names, values, max_size=1),
)
def test_any_structure_loads_or_is_refused(changes, sweep, overrides):
    with contextlib.suppress(InputError):
        grid = load(yaml.safe_dump({**TINY, "sweep": sweep, **changes}), overrides=overrides)
        assert len({variant.key for variant in grid.variants}) == len(grid.variants) > 0


@settings(in_one_folder, max_examples=300)
@given(st.integers(0, len(CLEAN)), st.integers(0, 4), st.text(":-[]{},&*!#|>'\"\n\t\0 <e1.é", max_size=4))
def test_any_typing_slip_loads_or_is_refused(at, removed, typed):
    with contextlib.suppress(InputError):
        assert load(CLEAN[:at] + typed + CLEAN[at + removed :]).variants


def test_extends_merges_mappings_and_replaces_the_sweep():
    Path("sub folder").mkdir()
    Path("sub folder/base.yaml").write_text("extends: default\nagent: {gamma: 0.5}\nsweep: {loss: [mse, huber]}")
    Path("sub folder/top.yaml").write_text("extends: base.yaml\nsteps: 4000\nagent: {exploration_fraction: 0.5}")
    first, _ = load_grid("sub folder/top.yaml").variants
    agent = first.settings.agent
    assert (first.label, agent.gamma, agent.batch_size, first.settings.episodes) == ("loss=mse", 0.5, 64, None)
    assert agent.exploration_steps is None and first.settings.validation.every is None  # they would mislead now


def test_a_value_replaces_an_inherited_axis():
    grid = load("extends: default\nagent: {target_update_interval: 7}")
    assert [(each.label, each.settings.agent.target_update_interval) for each in grid.variants] == [
        ("replay=on", 7),
        ("replay=off", 7),
    ]


def test_overrides():
    changes = {"replay": False, "target_update_interval": [5, 6], "policy_kwargs.net_arch": [3], "env": "Acrobot-v1"}
    grid = load_grid("default", changes, seeds=[4, 2])
    assert [each.label for each in grid.variants] == ["C=5", "C=6"] and grid.seeds == [4, 2]
    assert grid.variants[0].settings.agent.policy_kwargs == {"net_arch": [3]} and grid.analysis.threshold is None
    assert {each.settings.steps for each in load_grid("tutorial", {"steps": 9}).variants} == {9}


def test_overrides_that_would_otherwise_mislead():
    assert load_grid("zoo", {"episodes": 150}).variants[0].settings.validation.every is None
    assert load_grid("quick", {"analysis.margin": 5, "env": "Acrobot-v1"}).analysis.margin == 5
    assert len(load_grid("quick", {"gamma": [0.8, 0.9]}, seeds=np.int64(2)).variants) == 8
    assert load("extends: default\nsweep: {gamma: [0.5]}").variants[0].settings.agent.target_update_interval == 100


def test_ids_are_pinned():
    assert load_grid("default").variants[0].trial_id(0) == "46e8fa1deddbf0dab49e"


def test_a_new_switch_changes_no_id_and_new_semantics_change_all(monkeypatch):
    variant = load_grid("default").variants[0]
    later_agent = create_model("Later", __base__=AgentSettings, trick=(bool, False))
    later = create_model("LaterTrial", __base__=TrialSettings, agent=(later_agent, ...))
    assert later.parse(variant.settings.model_dump()).changes() == variant.settings.changes()
    before = variant.trial_id(0)
    monkeypatch.setattr(settings_module, "SEMANTICS_VERSION", 2)
    assert load_grid("default").variants[0].trial_id(0) != before


def test_identical_variants_run_once():
    grid = load_grid("zoo", {"sweep": {"target_update_interval": [1, 10, 256, 500]}})
    assert [variant.label for variant in grid.variants] == ["zoo DQN, C=1 (+2 identical)", "zoo DQN, C=500"]
    assert [variant.settings.agent.target_lag_updates for variant in grid.variants] == [128, 250]


@pytest.mark.parametrize(
    ("grid", "changes", "fix"),
    [
        ("zoo", {"sweep.target_update_interval": [1, 10, 256]}, "a smaller train_freq"),
        (
            "default",
            {"target_update_interval": 1, "sweep.bootstrap": ["target", "double"]},
            "Raise target_update_interval",
        ),
        ("default", {"replay": False, "sweep.batch_size": [8, 16]}, "Turn replay on"),
        ("default", {"bootstrap": "online"}, "has no target network"),
    ],
)
def test_an_axis_that_collapses_is_refused(grid, changes, fix):
    with pytest.raises(InputError, match=f"same algorithm.*{fix}"):
        load_grid(grid, changes)


def test_variants_are_called_identical_exactly_when_they_train_identically():
    choices = {
        "replay": [True, False],
        "bootstrap": ["target", "online", "double", "mean"],
        "target_update_interval": [1, 3, 5],
        "train_freq": [1, 3],
        "gradient_steps": [1, -1],
        "tau": [1, 1, 0.05],
        "sampling": ["uniform", "newest"],
        "batch_size": [1, 4],
    }
    rng, outcomes = np.random.default_rng(0), {}
    for _ in range(300):
        agent = {
            **TINY["agent"],
            "learning_rate": 0.02,
            **{key: each[rng.integers(len(each))] for key, each in choices.items()},
        }
        trial = TrialSettings.parse(
            {"env": "CartPole-v1", "steps": 300, "agent": AgentSettings.parse(agent).resolved()}
        )
        trained = weights(build_model(trial, Noise(), 0).learn(300).q_net).tobytes()
        outcomes.setdefault(str(sorted(canonical(trial)["agent"].items())), set()).add(trained)
    assert all(len(each) == 1 for each in outcomes.values())
    assert 50 < len(outcomes) == len(set.union(*outcomes.values())) < 200


def test_agent_from_zoo_keeps_the_lag_in_updates_without_replay():
    grid = load_grid("zoo-ablation", {"env": ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"], "bootstrap": "target"})
    found = [
        (each.settings.steps, each.settings.agent.target_update_interval, each.settings.agent.target_lag_updates)
        for each in grid.variants
    ]
    assert found[::2] == [(50_000, 10, 128), (100_000, 250, 250), (120_000, 600, 300)]
    assert found[1::2] == [(50_000, 128, 128), (100_000, 250, 250), (120_000, 300, 300)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("policy_kwargs: dict(net_arch=[3], activation_fn=nn.Tanh)", None),
        ("normalize: true", "normalize, which cannot be honoured"),
        ("n_envs: 4", "n_envs"),
        ("policy_kwargs: open('ran', 'w')", "is code"),
    ],
)
def test_agent_from_a_file(line, message):
    Path("tuned.yml").write_text(f"CartPole-v1:\n  n_timesteps: !!float 5e3\n  learning_rate: lin_1e-3\n  {line}\n")
    with pytest.raises(InputError, match=message) if message else contextlib.nullcontext():
        trial = load("extends: quick\nagent_from: tuned.yml").variants[0].settings
        model = build_model(trial, make_env(trial), 0)
        assert (trial.steps, model.gamma, model.lr_schedule(0.25), str(model.q_net.q_net[1])) == (
            5000,
            0.99,
            pytest.approx(2.5e-4),
            "Tanh()",
        )
    assert not Path("ran").exists()


def test_arguments_for_users_code_keep_their_types():
    typed = "{pay: {3: 7, 0.5: [.inf, -.inf], true: 1, '4': on, no: 2}}"
    expected = {"pay": {3: 7, 0.5: [math.inf, -math.inf], True: 1, "4": True, "no": 2}}
    grid = load(CLEAN + f"env_kwargs: {typed}\nwrappers: [{{'a:B': {typed}}}]")
    trial = grid.variants[0].settings
    assert trial.env_kwargs == calls_in(trial.wrappers)[0][1] == expected
    assert TrialSettings.parse(json.loads(json.dumps(trial.model_dump(mode="json"), allow_nan=False))) == trial
    assert len({load(CLEAN + f"env_kwargs: {{a: {{{key}: 1}}}}").variants[0].key for key in ("3", "'3'")}) == 2
    swept = load(CLEAN + "  env_kwargs.pay.3: [1, .inf]", overrides={"env_kwargs.cost": {5: math.inf}})
    assert swept.variants[1].settings.env_kwargs == {"cost": {5: math.inf}, "pay": {3: math.inf}}
    assert swept.variants[1].label.endswith("pay.3=inf") and "env_kwargs.cost={5: .inf}" in swept.command


def test_thirty_files_of_extends_are_the_most():
    Path("1.yaml").write_text(CLEAN)
    for number in range(2, 32):
        Path(f"{number}.yaml").write_text(f"extends: {number - 1}.yaml")
    assert load_grid("30.yaml").variants
    with pytest.raises(InputError, match="longer than 30"):
        load_grid("31.yaml")


def test_an_entry_of_env_has_settings_of_its_own():
    entries = "[CartPole-v1, {id: FrozenLake-v1, episodes: 7, tau: 0.5, analysis: {margin: 0.2, threshold: 0.5}}]"
    text = CLEAN.replace("CartPole-v1", entries) + "analysis: {margin: 30}"
    first, *_, last = load(text).variants
    assert (first.settings.steps, first.settings.agent.tau, first.analysis) == (50_000, 1, {})
    assert (last.settings.episodes, last.settings.agent.tau, last.analysis["margin"]) == (7, 0.5, 0.2)
    last = load(text, overrides={"tau": 0.1, "analysis.margin": 0.3}).variants[-1]
    assert (last.settings.agent.tau, last.analysis) == (0.1, {"threshold": 0.5})
    twice = "[FrozenLake-v1, {id: FrozenLake-v1, env_kwargs: {map_name: 8x8}}]"
    assert [each.task for each in load(CLEAN.replace("CartPole-v1", twice)).variants[1:3]] == [
        "FrozenLake-v1",
        "FrozenLake-v1 (map_name=8x8)",
    ]


@pytest.mark.parametrize(
    ("env", "more", "message"),
    [
        ("[CartPole-v1, Acrobot-v1]", "analysis: {score_range: [0, 500]}", "score_range: is shared.*Acrobot"),
        ("[CartPole-v1, FrozenLake-v1]", "analysis: {score_range: [0, 1]}", "score_range: is shared.*CartPole"),
        ("[CartPole-v1, Acrobot-v1]", "analysis: {threshold: 100}", "threshold: is shared"),
        ("[CartPole-v1, Acrobot-v1]", "analysis: {reward_range: [0, 1]}", "reward_range: is shared"),
        ("[CartPole-v1, FrozenLake-v1]", "analysis: {margin: 50}", "margin: is shared"),
        ("[{steps: 5}]", "", "needs an id"),
        ("[{id: CartPole-v1, step: 5}]", "", "Did you mean steps"),
        ("[{id: CartPole-v1, gamma: 0.5}]", "", "which the sweep overrides"),
    ],
)
def test_entries_and_scales_that_cannot_be_meant(env, more, message):
    with pytest.raises(InputError, match=message):
        load(CLEAN.replace("CartPole-v1", env) + more)


def test_agent_from_gives_an_atari_game_the_atari_entry():
    Path("tuned.yml").write_text(
        "atari: {env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper], frame_stack: 4, n_timesteps: 9,"
        " policy: stable_baselines3.dqn.CnnPolicy, buffer_size: 50}\ndefault: {n_timesteps: 5}"
    )
    trial = load("env: ale_py:PongNoFrameskip-v4\nagent_from: tuned.yml").variants[0].settings
    ours, theirs = (
        build_model(trial, make_env(trial), 0).env,
        VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=0), 4),
    )
    assert trial.steps == 9 and time_limit_of(make_env(trial)) == 108_000
    np.testing.assert_array_equal(ours.reset()[0].transpose(1, 2, 0), theirs.reset()[0])
    np.testing.assert_array_equal(ours.step([2])[0][0].transpose(1, 2, 0), theirs.step([2])[0][0])
