"""`analyse` gives the report's numbers and figures, for any selection, in the user's style."""

import csv
import io
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from folders import TINY, cli, grid_file, made_up, write
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from sb3_ablation import InputError, analyse, load_results, run_grid
from sb3_ablation.report.interface import inches

pytestmark = pytest.mark.usefixtures("here")
SWEEP = {"replay": [True, False], "target_update_interval": [1, 50, 100]}


def swept(settings, seed):
    top = (300 if settings.agent.replay else 10) * (1 + settings.agent.target_update_interval / 200)
    return {"returns": np.linspace(9, top, 11) * (1 + seed / 50), "max_q": np.arange(11.0), "steps_each": 20}


@pytest.fixture
def results(here):
    return made_up("results", grid_file(sweep=SWEEP), swept, 5, **{"validation.every": 20})


def test_scores_have_a_row_for_each_run_and_a_column_for_each_setting(results):
    scores = analyse(results).scores
    assert len(scores) == 30 and list(scores.columns[:4]) == ["env", "variant", "seed", "final_return"]
    run = scores.query("replay and target_update_interval == 100 and seed == 0").iloc[0]
    assert (run.greedy_return, run.best_snapshot_return, run.peak_q, run.steps_taken) == (451, 452, 10, 200)
    assert run.final_return == pytest.approx(np.linspace(9, 450, 11)[-5:].mean()) and run.arm == "replay=on, C=100"
    assert (run.gamma, run["policy_kwargs.net_arch"], scores.replay.dtype) == (0.99, "[8]", bool)
    last = analyse(results).curves().query("variant == 'replay=on, C=100'").iloc[-1]
    assert (last.step, last.iqm) == (200, pytest.approx(450 * 1.04))


def test_a_selection_a_reference_and_a_score_of_ones_own(results):
    def best(run):
        return run.validations["return"].max()

    analysis = analyse(results, variants="replay=on", reference="C=100", score=best, margin=1000)
    assert list(analysis.effects.contrast) == ["C=1 vs 100", "C=50 vs 100"] and len(analysis.scores) == 15
    assert list(analysis.effects.estimate) == pytest.approx([-148.5 * 1.04, -75 * 1.04])
    assert "lowers the best by" in analysis.findings[0] and "within the margin of 1,000" in analysis.findings[0]
    assert analysis.scores.best.max() == 450 * 1.08 and "Best" in analysis.tables["cartpole-v1-scores"]
    pair = analyse(results).compare("replay=on, C=1", "replay=off, C=50")
    assert pair.contrast[0] == "replay=on, C=1 vs replay=off, C=50" and pair.verdict[0] == "higher"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"variants": ["C=5"]}, "variants: C=5 is not one of the names that it can take here. Did you mean C=50"),
        ({"variants": []}, "at least one"),
        ({"envs": "Cartpole"}, "Did you mean CartPole-v1"),
        ({"reference": "double"}, "reference: double is not one of"),
        ({"score": "final_retrun"}, "Did you mean final_return"),
        ({"score": lambda run: run.validations["return"]}, "should return one number"),
        ({"score": "greedy_return", "steps": 100}, "no run on CartPole-v1 has greedy_return at this budget"),
        ({"steps": 201}, "has only 200"),
        ({"steps": 19}, "was not validated by 19"),
        ({"style": {"labels": {"C=1": False}}}, "Put it in quotes"),
        ({"steps": 0.5}, "whole number"),
        ({"steps": 9, "episodes": 9}, "one budget"),
        ({"margin": -1}, "margin: should be greater than 0"),
        ({"style": {"labels": {"C=5": "x"}}}, "style: labels: C=5 is not one of"),
        ({"style": {"labels": {"C=1": "x", "C=50": "x"}}}, "two things would be called replay=on, x"),
        ({"style": {"colours": {"C=1": "bleu"}}}, "should be a colour"),
        ({"style": {"colours": {"C=1": None}}}, "put it in quotes"),
        ({"style": {"label": {}}}, "Did you mean labels"),
        ({"style": "none.yaml"}, "cannot be read"),
    ],
)
def test_a_bad_choice_is_refused_by_name(results, given, message):
    with pytest.raises(InputError, match=message):
        analyse(results, **given)


def test_a_smaller_budget_scores_as_a_shorter_run_does(in_this_process):
    grid = {**TINY, "agent": {**TINY["agent"], "exploration_steps": 50}, "validation": {"every": 20}}
    for steps in (120, 200):
        run_grid({**grid, "name": f"to {steps}", "steps": steps})
    cut, short = analyse("results/to 200", steps=120), analyse("results/to 120")
    columns = ["final_return", "area_under_curve", "training_return", "peak_q", "episodes_taken", "updates_taken"]
    pd.testing.assert_frame_equal(cut.scores[columns], short.scores[columns])
    assert ("shapes of the weights", "8 x 4, 2 x 8", "all") in set(cut.tables["settings"].itertuples(False, None))
    assert cut.scores.greedy_return.isna().all() and "the first 120 steps" in cut.findings[0]


def test_runs_that_validate_at_other_steps_are_cut_over_one_window():
    def run(settings, seed):
        each = round(1000 * settings.agent.tau)
        max_q = np.where(np.arange(21) * each > 2000, np.inf, 5)
        return {"returns": np.arange(21) * each / 10, "steps_each": each, "max_q": max_q}  # a tenth of their steps

    results = made_up("results", grid_file(sweep={"tau": [0.1, 0.7]}), run, 1, episodes=100)
    analysis = analyse(results, steps=2000)
    assert list(analysis.scores.final_return) == pytest.approx([180, 180]) and list(analysis.scores.peak_q) == [5, 5]
    assert "the first 2,000 steps of each run, and interpolate" in analysis.methods


def lines_of(figure):
    [legend] = figure.legends
    pairs = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {text.get_text(): (line.get_color().upper(), line.get_linestyle()) for text, line in pairs}


def test_colour_follows_a_level_and_panels_of_another_scale_have_their_own_axis(results):
    figure = analyse(results).figure("cartpole-v1-return")
    lines = lines_of(figure)
    assert lines["replay=on, C=50"][0] == lines["replay=off, C=50"][0] != lines["replay=on, C=1"][0]
    assert lines["replay=on, C=50"][1] == lines["replay=on, C=1"][1] != lines["replay=off, C=1"][1]
    assert [(each.get_title(), each.get_ylim()[1] < 20) for each in figure.axes] == [
        ("CartPole-v1, replay=on", False),
        ("CartPole-v1, replay=off", True),
    ]
    assert lines_of(analyse(results, variants="C=50").figure("cartpole-v1-return")).items() <= lines.items()


@pytest.mark.parametrize(("apart", "panels"), [(0, 2), (5000, 1)])
def test_bands_that_would_hide_each_other_are_split(apart, panels):
    def run(settings, seed):
        return {"returns": np.full(5, 100 + 10 * seed + apart * settings.agent.tau)}

    results = made_up("results", grid_file(sweep={"tau": [0.1, 0.2, 0.3, 0.4]}), run, 5)
    assert len({each.get_title() for each in analyse(results).figure("cartpole-v1-return").axes}) == panels


def test_a_style_holds_in_every_sentence_table_and_figure(results):
    write(
        "results/style.yaml",
        """
        labels: {C=1: No target, replay=off: Online, C: Period, CartPole-v1: Pole}
        order: [replay=off, C=100, C=1]
        colors: {C=1: "#123456"}
        """,
    )
    analysis, plain = analyse(results), analyse(made_up("plain", grid_file(sweep=SWEEP), swept, 5))
    assert list(analysis.scores.variant.unique()[:4]) == [
        *("Online, Period=100", "Online, No target", "Online, Period=50"),
        "replay=on, Period=100",
    ]
    assert sorted(analysis.effects.estimate) == pytest.approx(sorted(plain.effects.estimate))
    assert analysis.figure_names == plain.figure_names
    figures = {name: analysis.figure(name) for name in analysis.figure_names}
    texts = [text.get_text() for figure in figures.values() for text in figure.findobj(Text)]
    tables = [each.to_string() for name, each in analysis.tables.items() if name != "settings"]
    for text in (*texts, *tables, *analysis.findings, analysis.methods):
        assert not re.search(r"C=|replay=off|CartPole", text)
    assert lines_of(figures["cartpole-v1-max-q"])["Online, No target"][0] == "#123456"
    assert len(analyse(results, variants="No target", envs="Pole", style={"labels": {"C": "Lag"}}).scores) == 10


@pytest.mark.parametrize("width", ["3.25in", "14cm"])
def test_figures_fit_their_width_with_whole_legible_texts(width):
    arms = {
        f"a long name that differs from the others only at its very end, $x_{each}$": {"tau": each / 10}
        for each in (1, 2)
    }
    results = made_up("results", grid_file(variants=arms, env=["CartPole-v1", "Acrobot-v1"]), swept, 5)
    analysis = analyse(results)
    for name in ("findings", "cartpole-v1-return", "cartpole-v1-scores", "all-epsilon-0-05-aggregates"):
        figure = analysis.figure(name, width)
        renderer = FigureCanvasAgg(figure).get_renderer()
        inked = figure.get_tightbbox(renderer)
        assert (
            figure.get_figwidth() == inches(width)
            and inked.min.min() >= 0
            and (inked.max <= figure.get_size_inches()).all()
        )
        boxes = [each.get_tightbbox(renderer) for each in (*figure.axes, *figure.legends)]
        assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
        texts = [each for each in figure.findobj(Text) if each.get_text()]
        assert min(each.get_fontsize() for each in texts) >= 7
        assert all(any(arm in " ".join(each.get_text().split()) for each in texts) for arm in arms)
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in pdf.getvalue() and b"/Type3" not in pdf.getvalue()


@pytest.mark.parametrize(("width", "length"), [("3.25in", 3.25), (" 8.255 CM", 3.25), ("234.8775pt", 3.25), (5, 5)])
def test_widths(width, length):
    assert inches(width) == pytest.approx(length)


@pytest.mark.parametrize("width", ["3,25in", "240", "1in", "wide", "nan"])
def test_bad_widths(width):
    with pytest.raises(InputError, match="width: should be"):
        inches(width)


def test_a_figure_is_drawn_on_the_users_axes(results):
    analysis, axes = analyse(results, style={"labels": {"C=1": "$\\nope{$"}}), Figure().subplots(1, 2)
    with pytest.raises(InputError, match=r"has 2 panels.* 1 is CartPole-v1, replay=off"):
        analysis.draw("cartpole-v1-return", axes[0])
    analysis.draw("cartpole-v1-return", axes[0], panel=1)
    analysis.draw("effects", axes[1])
    axes[0].figure.savefig(io.BytesIO())
    ours = analysis.figure("cartpole-v1-return").axes[1]
    assert [each.get_ydata().tolist() for each in axes[0].lines] == [each.get_ydata().tolist() for each in ours.lines]
    assert len(axes[0].lines) == 3 and axes[1].get_yticklabels()[0].get_text() == "replay=off vs on"


def test_the_methods_and_the_settings_are_those_that_were_run():
    results = made_up(
        "results", grid_file(sweep=SWEEP), lambda *given: swept(*given) if given[1] else None, 7, gamma=0.5
    )
    analysis = analyse(results)
    for words in (
        "6 variants (replay=on and replay=off, crossed with C=1, C=50 and C=100)",
        "for 200 steps, on 6 seeds",
    ):
        assert words in analysis.methods
    assert "Another 6 planned runs" in analysis.methods and "a discount of 0.5" in analysis.methods
    assert "batches of" not in analysis.methods  # they differ
    rows = set(analysis.tables["settings"].itertuples(index=False, name=None))
    assert {("gamma", 0.5, "all"), ("batch_size", 1, "replay=off"), ("target_update_interval", 50, "C=50")} <= rows
    assert "priority_alpha" not in {each[0] for each in rows}


def test_the_command_writes_numbers_as_numbers_at_the_width_asked_for():
    made_up("results", "quick", swept, 5)
    two_cores = os.environ | {"LOKY_MAX_CPU_COUNT": "2"}
    ran = cli("report", "results", "--width", "3.25in", "--reference", "C=100", "--out", "report", env=two_cores)
    assert ran.returncode == 0 and "from C=100 to C=1" in ran.stdout, ran.stderr
    analyse("results", reference="C=100").write_report("alone", 3.25)
    for path in Path("report/figures").glob("*.pdf"):
        assert path.read_bytes() == Path("alone/figures", path.name).read_bytes()
        assert b"/MediaBox [ 0 0 234 " in path.read_bytes()
    for path in Path("report/tables").glob("*.csv"):
        for cell in itertools.chain.from_iterable(csv.reader(io.StringIO(path.read_text("utf-8")))):
            assert not re.match(r"'?[-<]?\d|n/a", cell) or np.isfinite(float(cell)), path
    page = Path("report/report.md").read_text("utf-8")
    assert re.match(r"# .*\n\n.*\n\n## Findings\n\n(- .*\n){1,5}\n!\[findings\]", page) and not re.search(
        r"\d more", page
    )
    assert (
        "report results --reference C=100" in page and "We trained DQN" in Path("report/tables/methods.tex").read_text()
    )
    assert re.fullmatch(r"sb3-ablation \d+\.\d+\S*\n", cli("--version").stdout)


def test_it_imports_no_torch_and_shows_briefly(results):
    script = (
        "import sys, sb3_ablation; found = sb3_ablation.analyse(); found.scores, found.effects, found._repr_html_();"
        "assert 'matplotlib' not in sys.modules; found.figure(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    analysis = analyse(load_results(), style={"labels": {"C=1": "<script>"}})
    assert "trials: 30" in repr(results) and len(repr([results, results.variants, results.variants[0].trials])) < 1000
    assert "&lt;script&gt;" in analysis._repr_html_() and "<script>" not in analysis._repr_html_()
    assert "<td>replay=on, C=50</td>" in results._repr_html_() and analysis.figure()._repr_png_().startswith(b"\x89PNG")
