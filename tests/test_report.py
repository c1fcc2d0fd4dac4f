import csv
import io
import re
import shutil
from html import escape
from pathlib import Path

import numpy as np
import pytest
from folders import exported, grid_file, made_up, make_trial
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sb3_ablation import InputError, analyse, load_grid, load_model, load_results, write_report
from sb3_ablation.analysis.comparisons import compare
from sb3_ablation.analysis.numbers import Estimate
from sb3_ablation.analysis.scores import peak_q
from sb3_ablation.analysis.summaries import Summary
from sb3_ablation.analysis.tasks import tasks_of
from sb3_ablation.report import formats
from sb3_ablation.report.document import Table
from sb3_ablation.report.provenance import gaps_section

pytestmark = pytest.mark.usefixtures("here")
FIXTURE = Path(__file__).parent / "fixtures" / "format-1"
NAMES = ["<script>", "=1+1", "a|b", "$x_1$", "a,b", "../x", "$\\nope{$", "_größe_ [x](y)"]


def rising(settings, seed):
    return {"returns": np.arange(6) * (20 + seed + 10 * settings.agent.tau), "max_q": 90 + seed}


def rows(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text("utf-8"))))


def test_users_text_stays_text_and_tables_are_reproducible():
    variants = {name: {"tau": (index + 1) / 10} for index, name in enumerate(NAMES)}
    results = made_up("results", grid_file(variants=variants, description="<img src=x>"), rising, 5)
    page = write_report(results, "first").read_text("utf-8")
    markdown = MarkdownIt("commonmark").enable("table").render(Path("first/report.md").read_text("utf-8"))
    for rendered in (page, markdown):
        assert all(f">{escape(name)}</td>" in rendered for name in NAMES)
        assert "<script" not in rendered and "<img src=x" not in rendered
    assert not re.search(r'src="(?!data:)|<link|https?://', page)
    as_cells = ["'=1+1" if name == "=1+1" else name for name in NAMES]
    assert [row["Variant"] for row in rows("first/tables/cartpole-v1-scores.csv")] == as_cells
    assert list(dict.fromkeys(row["variant"] for row in csv.DictReader(io.StringIO(exported("results"))))) == as_cells
    latex = Path("first/tables/cartpole-v1-scores.tex").read_text("utf-8")
    assert r"\$x\_1\$ & 5" in latex and r"a\textbar{}b" in latex and r"\nope" not in latex
    assert sorted(path.name for path in Path().iterdir()) == ["first", "results", "tiny.yaml"]

    Path("second/figures").mkdir(parents=True)
    for name in ("old.png", "mine.png"):
        Path("second/figures", name).touch()
    Path("second/.written").write_text("figures/old.png\n")
    write_report("results", "second")
    for path in Path("first").rglob("*.*"):
        assert path.read_bytes() == Path("second", *path.parts[1:]).read_bytes()
        assert (
            path.suffix not in (".png", ".csv")
            or path.with_suffix({".png": ".pdf", ".csv": ".tex"}[path.suffix]).exists()
        )
    assert Path("second/figures/mine.png").exists() and not Path("second/figures/old.png").exists()


def test_latex_has_real_minus_signs_and_greek_letters():
    latex = formats.as_latex(Table("name", "caption", [{"Arm": "Q(λ)-1 Σ", "Score": Estimate(-1, -2e-4, 3)}]))
    assert r"Q($\lambda$)-1 $\Sigma$ & $-$1.00 {[}$-$2.00e-04, 3.00{]}" in latex


@given(st.text("ab1 _*`~[]()<>|\\&#$!:;-", min_size=1).filter(str.strip))
def test_any_text_survives_a_markdown_table(text):
    page = formats.render("report.md", "title", [Table("name", "caption", [{"column": text}])])
    assert f">{escape(' '.join(text.split()))}</td>" in MarkdownIt("commonmark").enable(
        ["table", "strikethrough"]
    ).render(page)


def test_slight_large_and_non_finite_overshoot_read_differently():
    peaks = {0.1: 5.2, 0.2: 20, 0.3: np.nan}

    def run(settings, seed):
        return None if seed == 5 else {"returns": [9, 9, 9], "max_q": [0, 4, peaks[settings.agent.tau]]}

    results = made_up("results", grid_file(sweep={"tau": list(peaks)}), run, 6, gamma=0.8)
    text = write_report(results, "report").with_suffix(".md").read_text("utf-8")
    found = rows("report/tables/cartpole-v1-divergence.csv")
    counts = [[row[name] for name in ("Overshoot", "Past the bound", "Past the margin", "Non-finite")] for row in found]
    assert counts == [["0.2", "5", "0", "0"], ["15", "5", "5", "0"], ["inf", "5", "5", "5"]]
    assert (
        "infinite or NaN in 5/5 [48%, 100%] runs of tau=0.3" in text
        and "Missing: tau=0.1 on CartPole-v1, seeds 5" in text
    )
    assert "500 (n = 1, greedy, after 50,000 steps on CartPole-v1)" in text
    assert ",9.0,nan," in exported("results")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"env": "MountainCar-v0"}, (-10, 0, 1)),
        ({"env": "Taxi-v4"}, (-100, 200, 30)),
        ({"env": "LunarLander-v3"}, None),
        ({"env": "LunarLander-v3", "analysis": {"reward_range": [-2, 3], "q_margin": 7}}, (-20, 30, 7)),
        ({"env_kwargs": {"sutton_barto_reward": True}}, None),
        ({"gamma": 1}, None),
    ],
)
def test_the_feasible_range(changes, expected):
    [task] = tasks_of(made_up("results", grid_file(), rising, **{"gamma": 0.9, **changes}))
    assert task.q_range(task.variants[0]) == expected
    assert (Summary(task, task.variants[0]).divergence is None) == (expected is None)


def test_several_environments_versions_and_an_unknown_range():
    def run(settings, seed):
        return {
            "returns": [{"CartPole-v1": 475, "LunarLander-v3": 0}[settings.env]] * 2,
            "versions": {"torch": str(seed % 2)},
        }

    results = made_up("results", grid_file(env=["CartPole-v1", "LunarLander-v3"]), run, 6)
    text = write_report(results, "report").with_suffix(".md").read_text("utf-8")
    [row] = rows("report/tables/all-epsilon-0-05-aggregates.csv")
    assert (row["IQM"], row["Optimality gap"]) == ("0.75", "0.25")
    assert "feasible range is unknown" in text and "different library versions: torch 0 and 1" in text
    assert not Path("report/figures/lunarlander-v3-max-q.png").exists()


def test_folders_are_compared_at_equal_steps_and_never_across_kinds_of_return():
    made_up("short", grid_file(), lambda *_: {"returns": [0, 50, 50]}, 5)
    made_up("long", grid_file(steps=900), lambda *_: {"returns": [0, 10, 10, *[300] * 5]}, 5)
    made_up("greedy", grid_file(), lambda *_: {"returns": [0, 70, 70]}, 5, **{"validation.epsilon": 0})
    results = load_results("short", "greedy", "long")
    found = {
        (row.variant.label, row.kind, row.step): (row.ours.value, row.reference.value, row.improvement.value)
        for row in compare(results.variants, results.variants[-1])
    }
    assert found["short: DQN", "validation, epsilon 0.05", 200] == (50, 10, 1)
    assert found["short: DQN", "validation, epsilon 0.05", None][1:] == (300, 0)
    assert {kind for label, kind, _ in found if label == "greedy: DQN"} == {"final agent, greedy", "training"}
    assert [len(task.variants) for task in tasks_of(results)] == [2, 1]


def test_each_folder_keeps_its_own_design():
    def run(settings, seed):
        return {"returns": [0, 100 * settings.agent.tau * settings.agent.n_steps]}

    made_up("results/first", grid_file(sweep={"tau": [0.1, 0.2]}), run, 5)
    made_up("results/second", grid_file(sweep={"tau": [0.1, 0.2], "n_steps": [1, 3]}), run, 5)
    made_up("results/third", grid_file(env="Acrobot-v1", sweep={"tau": [0.1, 0.2]}), run, 5, gamma=0.1)
    results = load_results("results")
    found = dict(
        analyse(results).effects.query("env == 'CartPole-v1' and kind == 'main'")[["contrast", "estimate"]].values
    )
    assert found == pytest.approx(
        {"tau=0.2 vs 0.1 in first": 10, "tau=0.2 vs 0.1 in second": 20, "n_steps=3 vs 1 in second": 30}
    )
    assert set(results.to_frame()["n_steps"]) == {1, 3} and results.name == "first+second+third"
    apart = analyse(load_results("results/first", "results/third"))  # the same labels, for other methods
    assert "pooled" not in set(apart.effects.env) and not [each for each in apart.tables if each.startswith("all-")]
    assert "The target network was never refreshed" in gaps_section(results).findings[-1]


@pytest.mark.parametrize("count", [12, 50])
def test_many_variants(count):
    results = made_up("results", grid_file(sweep={"tau": [(index + 1) / 100 for index in range(count)]}), rising, 1)
    analysis = analyse(results)
    titles = [axes.get_title() for axes in analysis.figure("cartpole-v1-return").axes]
    assert len(set(titles)) == (count if count < 50 else 1) and len(analysis.tables["cartpole-v1-scores"]) == count


def test_a_folder_in_which_nothing_finished():
    assert "3 are missing" in write_report(made_up("results", grid_file(), lambda *_: None), "report").read_text(
        "utf-8"
    )


def test_results_of_format_1_open_whole():
    """Never regenerate this fixture: it stands for the folders that users already have."""
    results = load_results(shutil.copytree(FIXTURE / "results", "results"))
    assert exported("results") == (FIXTURE / "export.csv").read_text("utf-8")
    trial = results.variants[0].trials[0]
    assert trial.training["length"].sum() == trial.totals["steps"] and trial.evaluations["snapshot"].tolist() == [
        "final",
        "best",
    ]
    assert len(results.left_out()) == 2
    assert load_model(results, "replay=off", 1).q_net.q_net[0].weight.shape == (4, 4)
    assert "replay=off" in write_report(results, "report").read_text("utf-8")


def test_results_of_format_2_open_whole():
    """Never regenerate this one either."""
    fixture = FIXTURE.with_name("format-2")
    results = load_results(shutil.copytree(fixture / "results", "results"))
    assert exported("results") == (fixture / "export.csv").read_text("utf-8") and not results.left_out()
    assert len(results.to_frame("tuning")) == 2 * 3 and "Tuning" in write_report(results, "report").read_text("utf-8")
    assert load_model(results, snapshot="final").env.envs[0].get_wrapper_attr("obs_rms").count > 100


def findings(results):
    return " ".join(analyse(results).findings)


def test_no_effect_is_not_claimed_from_an_average_that_a_dead_level_dilutes():
    def run(settings, seed):
        spread = 70 * (-1) ** seed * (settings.agent.bootstrap == "double")
        return {"returns": [9, 250 + spread if settings.agent.learning_rate == 1e-3 else 9]}

    sweep = {"bootstrap": ["target", "double"], "learning_rate": [1e-9, 1e-8, 1e-3]}
    effects = analyse(made_up("results", grid_file(sweep=sweep), run, 6)).tables["cartpole-v1-effects-on-final-return"]
    assert tuple(effects.iloc[0][["Contrast", "Verdict"]]) == ("bootstrap=double vs target", "inconclusive")
    assert effects.Note[0].startswith("the average is inside the margin, but at learning_rate=0.001")


@pytest.mark.parametrize(
    ("final", "words"), [(12, "at the floor"), (500, "at the ceiling"), (200, "within the margin")]
)
def test_a_floor_or_a_ceiling_is_named(final, words):
    results = made_up("results", grid_file(sweep={"tau": [0.1, 1]}), lambda *_: {"returns": [9, final]}, 5)
    assert words in findings(results)


def test_the_best_arm_leads_whatever_its_target():
    def run(settings, seed):
        return {"returns": [9, 300 if settings.agent.bootstrap == "mean" else 100]}

    results = made_up("results", grid_file(sweep={"bootstrap": ["target", "mean"]}), run, 1)
    assert "bootstrap=mean changes the final return by 200, on too few seeds" in findings(results)


def test_each_environment_has_its_own_scale():
    env = ["Acrobot-v1", {"id": "CartPole-v1", "analysis": {"score_range": [0, 200]}}, "CliffWalking-v1"]
    results = made_up(
        "results", grid_file(env=env, analysis={"score_range": [-500, -80]}), lambda *_: {"returns": [-9e5] * 2}
    )
    assert [task.scale for task in tasks_of(results)][:2] == [(-500, -100), (0, 200)]
    assert "shared analysis is not used for CliffWalking-v1" in write_report(results).read_text("utf-8")


@pytest.mark.parametrize("size", [1e308, -1.7e308, np.inf, np.nan, 5e-324])
def test_extreme_returns_give_a_report(size):
    def run(settings, seed):
        return {"returns": [0, size, size if seed or settings.agent.tau == 1 else -size]}

    results = made_up(
        "results",
        grid_file(env=["CliffWalking-v1", "CartPole-v1"][: 1 + (size == 1e308)], sweep={"tau": [0.1, 1]}),
        run,
        5,
    )
    page = write_report(results).read_text("utf-8")
    assert ("a final return of 1.00e+308" if size == 1e308 else "final return") in page


def test_two_folders_of_one_grid_keep_their_own_reports():
    for folder in "ab":
        made_up(folder, grid_file(), lambda *_: None)
    assert [write_report(folder).parent.name for folder in "abab"] == ["tiny", "tiny-b"] * 2


@pytest.mark.parametrize(
    ("max_q", "peak"), [([0, -0.1, -6, -9, -9], -6), ([0, 2, -6, -9, -9], 2), ([0, 1, 7, 5, 5], 7)]
)
def test_peak_q_leaves_out_what_is_still_the_untrained_networks(max_q, peak):
    assert peak_q(make_trial(np.zeros(5), max_q)) == peak


def test_a_shared_scale_of_the_wrong_sign_is_refused_under_any_time_limit():
    settings = {"env": ["CartPole-v1", "Acrobot-v1"], "max_episode_steps": 50, "analysis": {"threshold": 40}}
    with pytest.raises(InputError, match="does not fit Acrobot-v1"):
        load_grid(grid_file(**settings))
