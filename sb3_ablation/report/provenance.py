"""What was run and what was not, by which method and versions, and how to repeat it."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from sb3_ablation.analysis.bootstrap import ENOUGH_RUNS, RESAMPLES
from sb3_ablation.analysis.curves import ALIGNMENT_RULE
from sb3_ablation.analysis.numbers import MIN_RUNS
from sb3_ablation.analysis.view import View
from sb3_ablation.report.document import Bullets, Cell, Code, Heading, Paragraph, Section, Table, listed
from sb3_ablation.report.methods import methods_paragraph
from sb3_ablation.report.settings_table import settings_table
from sb3_ablation.results.loading import Results
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.results.store import GRID_FILE, RECIPE

_DEFINITIONS = [
    "The final return is the mean of a run's last five validations, never the untrained one. Peak Q is the largest "
    "Q-value in any validation once updates had begun. The area under the curve is the mean validation return over the "
    "budget. The best snapshot is chosen by validation and then scored on fresh episodes.",
    "The IQM is the mean of the middle half of the runs. Its intervals, in brackets, are 95% percentile intervals "
    f"from {RESAMPLES:,} resamples of rliable's stratified bootstrap. Under {ENOUGH_RUNS} runs they are widened by "
    f"Student's t, and under {MIN_RUNS} none is given. Shares have Clopper-Pearson intervals.",
    "Effects are differences of means, paired by seed, with 95% t intervals. For each environment and score, the main "
    "effects and the pairs of arms share one Holm correction, and the levels and interactions another. No effect is "
    "claimed only if the interval lies inside the stated margin, at every level of the other switches.",
    "A non-finite Q ranks above every number. Q's feasible range is the reward range, widened to include 0, over 1 - "
    "gamma.",
    ALIGNMENT_RULE,
]
_MOST_TRACEBACKS = 5


def _never_updated(variant: VariantRuns) -> bool:
    return median(trial.totals["updates"] for trial in variant.trials) == 0


def _never_refreshed(variant: VariantRuns) -> bool:
    steps = median(trial.totals["steps"] for trial in variant.trials)
    return variant.agent["bootstrap"] != "online" and steps < variant.agent["target_update_interval"]


def gaps_section(results: Results, notes: Sequence[str] = ()) -> Section:
    section, variants = Section([*results.cautions(), *notes]), results.variants
    parts = [part for each in variants for part in each.parts()]
    ids = [(dict(each.entry.trials), each) for each in parts]  # two parts can share a trial
    missing, failed = (
        len({planned.get(seed, (each.entry.key, seed)) for planned, each in ids for seed in getattr(each, state)})
        for state in ("missing", "failed")
    )
    if waiting := [f"{each.label} on {each.env}" for each in variants if each.search and each.search.chosen is None]:
        section.findings.append(
            f"No setting has been chosen for {listed(waiting)}: a choice needs a complete search. Run the grid again "
            "on a folder that holds every shard's trials."
        )
    if missing or failed:
        section.findings.append(
            f"These results are incomplete: {failed:,} trials failed and {missing:,} are missing. They are named below."
        )
    fewest = min((len(each.trials) for each in variants if each.trials), default=MIN_RUNS)
    if fewest < MIN_RUNS:
        section.findings.append(
            f"A variant with under {MIN_RUNS} runs is shown without intervals or tests. The fewest here is {fewest}."
        )
    for problem, applies in {
        "No update was made in": _never_updated,
        "The target network was never refreshed in": _never_refreshed,
    }.items():
        if labels := [each.label for each in variants if each.trials and not each.entry.imported and applies(each)]:
            section.findings.append(f"{problem} most runs of: {listed(dict.fromkeys(labels))}. The budget ended first.")
    if lines := [
        *results.left_out(),
        *(f"Import: {note}" for manifest in results.manifests for note in manifest.notes),
    ]:
        section.blocks += [Paragraph("These are not in this report:"), Bullets(lines)]
    tracebacks: dict[str, list[str]] = {}
    for variant in parts:
        for seed, traceback in variant.failed.items():
            tracebacks.setdefault(traceback, []).append(f"{variant.label}, seed {seed}")
    for traceback, trials in list(tracebacks.items())[:_MOST_TRACEBACKS]:
        section.blocks += [Paragraph(f"The failure of {listed(trials)}:"), Code(traceback.strip()[-4000:])]
    if len(tracebacks) > _MOST_TRACEBACKS:
        section.blocks.append(Paragraph("The other tracebacks are in the results folder, under failures."))
    if section.findings or section.blocks:
        section.blocks.insert(0, Heading("Cautions"))
    return section


def command_of(results: Results, source: int, seeds: int | None = None) -> str:
    """The one that makes a folder's results, or makes them on this many seeds."""
    manifest, folder = results.manifests[source], results.folders[source]
    words = shlex.split(manifest.command) or ["sb3-ablation", "run", "--grid", (folder / RECIPE / GRID_FILE).as_posix()]
    if seeds is not None:
        given = (at for at, word in enumerate(words[:-1]) if word == "--seeds" or words[at + 1].startswith("seeds="))
        at = next(given, len(words))
        words[at : at + 2] = ["--seeds", str(seeds)]
    is_default = folder == Path("results", manifest.name) and "import-zoo" not in words
    return shlex.join(words + ["--out", folder.as_posix()] * (not is_default))


def method_section(view: View, options: Sequence[str]) -> Section:
    results, variants = view.stored, [each for each in view.results.variants if each.trials]
    rows: list[dict[str, Cell]] = [
        {
            "Environment": task.title,
            "Variant": variant.label,
            "Identical": "; ".join(variant.entry.names[1:]),
            "Trained by": "; ".join(sorted({trial.path for trial in variant.trials})),
        }
        for task in view.tasks
        for variant in task.variants
    ]
    versions = Counter(json.dumps(trial.versions) for each in variants for trial in each.trials)
    lines = [
        f"{count:,} trials: "
        + (", ".join(f"{name} {number}" for name, number in json.loads(each).items()) or "not recorded")
        for each, count in sorted(versions.items())
    ]
    commands = [command_of(results, source) for source in range(len(results.folders))]
    commands.append(
        shlex.join(["sb3-ablation", "report", *(folder.as_posix() for folder in results.folders), *options])
    )
    section = Section(blocks=[Heading("Methods"), Paragraph(methods_paragraph(view))])
    if variants:
        section.blocks += [
            settings_table(view),
            Table("variants", "How each variant was trained, and the others that are the same algorithm.", rows),
            Heading("Definitions", 3),
            Bullets(_DEFINITIONS),
            Heading("Versions", 3),
            Bullets(lines),
        ]
    section.blocks += [Heading("To reproduce", 3), Code("\n".join(commands))]
    if stored := [folder.as_posix() for folder in results.folders if (folder / RECIPE).is_dir()]:
        repeats = "\n".join(shlex.join(["sb3-ablation", "repeat", each]) for each in stored)
        section.blocks += [
            Paragraph("With the results folder alone, this trains it again and compares:"),
            Code(repeats),
        ]
    return section
