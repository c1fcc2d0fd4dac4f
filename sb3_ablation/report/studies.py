"""The registry of published studies. Each says what it can about results that have its settings."""

from importlib import import_module
from typing import Any

from sb3_ablation.analysis.tasks import Task
from sb3_ablation.analysis.view import View
from sb3_ablation.grids.catalogue import STUDIES
from sb3_ablation.report.document import Section
from sb3_ablation.report.looks import Looks


def _reports() -> list[Any]:
    return [import_module(f"sb3_ablation.studies.{folder.name}.report") for folder in STUDIES]


def study_sections(view: View, looks: Looks) -> list[Section]:
    """A study's claims are about whole runs."""
    return [each.section_of(view, looks) for each in _reports() if view.budget is None]


def findings_on_divergence(task: Task) -> list[str]:
    """A study need not have any."""
    return [
        line
        for each in _reports()
        if hasattr(each, "findings_on_divergence")
        for line in each.findings_on_divergence(task)
    ]
