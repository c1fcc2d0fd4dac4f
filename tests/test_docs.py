"""The manual's examples run as they are written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from folders import COMMAND

from sb3_ablation import load_grid
from sb3_ablation.switches import Switches

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.usefixtures("here")


def apply_diff(text):
    header, *lines = text.splitlines(keepends=True)
    path = Path(header.removeprefix("--- ").strip())
    before, after = ("".join(line[1:] for line in lines if line[0] in marks) for marks in (" -", " +"))
    assert path.read_text("utf-8").count(before) == 1
    path.write_text(path.read_text("utf-8").replace(before, after), "utf-8")


def follow(page, **variables):
    """Save the blocks that name a file, and run the others. Returns what they printed."""
    printed = ""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL):
        commands = []
        if named := re.match(r"# (\w+\.\w+)\n", text):
            Path(named[1]).write_text(text, "utf-8")
        elif language == "yaml":
            Path("example.yaml").write_text(text, "utf-8")
            printed += f"{len(load_grid('example.yaml').variants)} variants\n"
        elif language == "diff":
            apply_diff(text)
        elif language == "python":
            commands = [[sys.executable, "-c", text]]
        else:
            commands = [[*COMMAND, *shlex.split(line)[1:]] for line in text.splitlines()]
        for command in commands:
            ran = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | variables)
            assert ran.returncode == 0, ran.stderr
            printed += ran.stdout + ran.stderr
    return printed


@pytest.mark.slow
def test_adding_a_switch(here):
    shutil.copytree(ROOT / "sb3_ablation", "sb3_ablation", ignore=shutil.ignore_patterns("__pycache__"))
    assert "Compiling" in follow("adding-a-switch.md", SB3_ABLATION_CACHE=str(here / "cache"))


@pytest.mark.slow
def test_the_tutorial():
    assert re.search(r"deadly triad +1 +0 +non-finite", follow("tutorial.md"))
    assert len(list(Path("reports/quick/play").glob("*.gif"))) == 1


@pytest.mark.slow
def test_your_own_environment_and_policy():
    assert "path: gymnasium driver, compiled network" in follow("your-own.md")
    assert "small_start:SmallStart" in Path("reports/corridor/report.md").read_text("utf-8")


@pytest.mark.slow
def test_your_own_idea():
    printed = follow("own-idea.md")
    assert "Slow" not in printed and "compiled driver, compiled network" in printed
    report = Path("reports/idea/report.md").read_text("utf-8")
    assert all(each in report for each in ("wary vs double", "caution=", "final spread", "Final head_size"))


@pytest.mark.slow
def test_fair_comparisons():
    assert "learning_rate" in follow("tuning.md") and "Tuning" in Path("reports/tuned/report.md").read_text("utf-8")


@pytest.mark.slow
def test_sharing_out_the_credit():
    follow("rainbow.md")
    assert "Shapley share" in Path("reports/tricks/report.md").read_text("utf-8")


@pytest.mark.slow
def test_from_results_to_a_paper():
    printed = follow("paper.md")
    assert "from Double DQN to Mellowmax" in printed and "The numbers match: all 12 trials" in printed
    assert all(Path(each).stat().st_size for each in ("findings.pdf", "curves.pdf", "reports/arms/tables/methods.tex"))


def test_the_reference_pages():
    assert "compiled driver, compiled network" in follow("agent.md")
    assert follow("grids.md") == "10 variants\n"
    assert all(f"`{name}`" in (ROOT / "docs/agent.md").read_text("utf-8") for name in Switches.model_fields)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
