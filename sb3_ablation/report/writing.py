"""Put a report together and write its files."""

from collections import Counter
from functools import partial
from os import PathLike
from pathlib import Path

from sb3_ablation.analysis.sensitivity import sensitivities
from sb3_ablation.analysis.summaries import Summary
from sb3_ablation.analysis.tasks import tasks_of
from sb3_ablation.errors import InputError
from sb3_ablation.report import formats
from sb3_ablation.report.budgets import budget_section
from sb3_ablation.report.canvas import colours_for, report_style
from sb3_ablation.report.comparisons import aggregate_section, reference_section, zoo_section
from sb3_ablation.report.credit import credit_sections
from sb3_ablation.report.divergence import divergence_section, non_finite_section
from sb3_ablation.report.document import Block, Bullets, Heading, Paragraph, Picture, Section, Table
from sb3_ablation.report.effects import effects_section
from sb3_ablation.report.folders import default_folder
from sb3_ablation.report.probes import probes_section
from sb3_ablation.report.provenance import command_of, gaps_section, method_section
from sb3_ablation.report.returns import returns_section
from sb3_ablation.report.studies import study_sections
from sb3_ablation.report.tuning import tuning_section
from sb3_ablation.results.loading import Results, load_results

# Lists the figures and tables that a report wrote, so that the next one can remove those, and only those.
_WRITTEN = ".written"


def _sections(results: Results) -> list[Section]:
    tasks, colours = tasks_of(results), colours_for(each.label for each in results.variants)
    sections, searches = [gaps_section(results)], sensitivities(results)
    sections += credit_sections(tasks)
    by_epsilon = [
        [task for task in tasks if task.epsilon == epsilon] for epsilon in dict.fromkeys(task.epsilon for task in tasks)
    ]
    sections += [aggregate_section(group, colours) for group in by_epsilon if len(group) > 1]
    for env in dict.fromkeys(task.env for task in tasks):
        for task in (task for task in tasks if task.env == env):
            summaries = [Summary(task, variant) for variant in task.variants]
            effects = effects_section(task, partial(command_of, results, task.variants[0].source))
            details = [
                effects,
                budget_section(task),
                divergence_section(task, summaries, colours),
                probes_section(task, colours),
            ]
            if len(tasks) > 1:  # or the findings would run far past the first screen
                details = [section.with_findings_inside() for section in details]
            sections += [returns_section(task, summaries, colours), tuning_section(task, searches, colours), *details]
            sections.append(non_finite_section(task, summaries))
        variants = [each for each in results.variants if each.env == env and each.trials]
        sections += [reference_section(env, variants), zoo_section(env, variants)]
    sections += [aggregate_section(group, colours) for group in by_epsilon if len(group) == 1]
    gaps, *others = *sections, *study_sections(results, colours), method_section(results)
    return [gaps, *sorted(others, key=lambda each: not each.leads)]


def compose(results: Results) -> list[Block]:
    with report_style():
        sections = _sections(results)
    trials = sum(len(each.trials) for each in results.variants)
    about = " ".join(dict.fromkeys(manifest.description for manifest in results.manifests))
    blocks: list[Block] = [
        Paragraph(
            f"Trials: {trials:,}. {about} Unless stated, a score is the interquartile mean (IQM) over runs, with its "
            "95% interval in brackets."
        ),
        Heading("Findings"),
        Bullets(
            [finding for section in sections for finding in section.findings] or ["No run has a validation to report."]
        ),
        *(block for section in sections for block in section.blocks),
    ]
    seen: Counter[tuple[type, str]] = Counter()
    for block in blocks:  # two environments can have names that differ only in what a file name drops
        if isinstance(block, Table | Picture):
            seen[key := (type(block), block.name)] += 1
            block.name += f"-{seen[key]}" if seen[key] > 1 else ""
    return blocks


def write_report(results: Results | str | PathLike[str] = "results", out: str | PathLike[str] | None = None) -> Path:
    """Write report.html, report.md, figures and tables to `out`, which is reports/<grid> by default.

    Returns the path of the HTML page.
    """
    results = results if isinstance(results, Results) else load_results(results)
    folder = default_folder(results) if out is None else Path(out)
    try:
        for part in ("figures", "tables"):
            (folder / part).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot hold a report ({error.strerror}). Choose another --out.") from None
    blocks = compose(results)
    files: dict[str, bytes] = {}
    for block in blocks:
        if isinstance(block, Picture):
            files |= {f"figures/{block.name}.png": block.png, f"figures/{block.name}.pdf": block.pdf}
        elif isinstance(block, Table):
            files |= {
                f"tables/{block.name}.csv": formats.as_csv(block).encode(),
                f"tables/{block.name}.tex": formats.as_latex(block).encode(),
            }
    earlier = (folder / _WRITTEN).read_text("utf-8").splitlines() if (folder / _WRITTEN).is_file() else []
    for path in [*folder.glob("figures/*"), *folder.glob("tables/*")]:
        if path.relative_to(folder).as_posix() in earlier:
            path.unlink()
    files[_WRITTEN] = "".join(f"{name}\n" for name in files).encode()
    files |= {
        page: formats.render(page, f"DQN ablation: {results.name}", blocks).encode()
        for page in ("report.md", "report.html")
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder / "report.html"
