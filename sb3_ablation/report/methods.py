"""What was really run, as a paragraph for a paper."""

from collections.abc import Iterator, Mapping

from sb3_ablation.analysis.bootstrap import RESAMPLES
from sb3_ablation.analysis.numbers import MIN_RUNS
from sb3_ablation.analysis.shortening import uneven_envs
from sb3_ablation.analysis.view import View
from sb3_ablation.grids.variants import COMPONENT, Labels, level_name, switch_name
from sb3_ablation.plain_data import show
from sb3_ablation.report.conditions import budget_of, scales_of, span, whole_budget_of
from sb3_ablation.report.document import listed
from sb3_ablation.report.settings_table import effective_settings
from sb3_ablation.results.runs import SearchRuns, VariantRuns

_OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop", "sgd": "SGD"}
_IN_WORDS = {
    "policy": "the policy {}",
    "policy_kwargs.net_arch": "hidden layers of {} units",
    "optimizer": "the optimiser {}",
    "learning_rate": "a learning rate of {}",
    "gamma": "a discount of {}",
    "batch_size": "batches of {}",
    "buffer_size": "a buffer of {} transitions",
    "target_update_interval": "a target interval of C = {}",
}


def _trained(view: View) -> list[VariantRuns]:
    return [each for task in view.tasks for each in task.variants]


def _design(view: View, variants: list[VariantRuns]) -> str:
    levels: dict[str, dict[str, None]] = {}
    for cell in (cell for each in variants for cells in each.cells.values() for cell in cells):
        for switch, value in cell.items():
            name = level_name(switch, value, view.naming.labels)
            levels.setdefault(COMPONENT if switch.startswith(COMPONENT) else switch, {})[name] = None
    labels = dict.fromkeys(each.label for each in variants)
    if len(view.results.folders) > 1 or len(labels) < 3 or (len(levels) < 2 and COMPONENT not in levels):
        return f"the variant{'s' * (len(labels) > 1)} {listed(labels)}" if list(labels) != ["DQN"] else "one agent"
    parts = [f"{'sets of the components ' * (switch == COMPONENT)}{listed(names)}" for switch, names in levels.items()]
    return f"{len(labels):,} variants ({', crossed with '.join(parts)})"


def _axis(key: str, search: SearchRuns, labels: Labels) -> str:
    if not isinstance(axis := search.over[key], Mapping):
        return f"{switch_name(key, labels)} in {show(axis)}"
    tried = [each.entry.tuned[key] for each in search.candidates]
    return f"{switch_name(key, labels)} from {show(min(tried))} to {show(max(tried))}{' on a log scale' * axis['log']}"


def _tuning(view: View, variants: list[VariantRuns]) -> str:
    searches = {each: each.search for each in variants if each.search}
    if not searches:
        return "No setting was tuned in these runs."
    labels, owners = {each.label for each in variants}, dict[str, dict[str, None]]()
    for variant, search in searches.items():
        for key in search.over:
            owners.setdefault(_axis(key, search, view.naming.labels), {})[variant.label] = None
    axes = listed(text + f" (for {listed(names)} only)" * (names.keys() != labels) for text, names in owners.items())
    tune = view.results.manifests[next(iter(searches)).source].tune
    candidates = span((len({one.entry.key for one in each.candidates}) for each in searches.values()), "candidate")
    seeds = span((len(each.candidates[0].entry.trials) for each in searches.values()), "search seed")
    envs = (
        " on each environment" * (len(view.tasks) > 1) if tune["per_env"] else ", once for all the grid's environments,"
    )
    return (
        f"We tuned {axes}, choosing for each variant{envs} the best of {candidates} by the mean "
        f"{tune['score'].replace('_', ' ')} on {seeds}. All results are from other seeds, at the chosen settings."
    )


def _validation(view: View, variants: list[VariantRuns]) -> str:
    if not (variants := [each for each in variants if not each.entry.imported]):
        return ""
    units = {each: "episode" if each.settings.get("episodes") else "step" for each in variants}
    intervals = [
        span((each.validation_interval for each in units if units[each] == unit), unit)
        for unit in dict.fromkeys(units.values())
    ]
    settings = [each.settings["validation"] for each in variants]
    return (
        f"Each run was validated every {listed(intervals, 'or')}, on "
        f"{span((each['episodes'] for each in settings), 'episode')} with "
        f"epsilon {listed(dict.fromkeys(show(each['epsilon']) for each in settings), 'or')}."
    )


def _cut(view: View, variants: list[VariantRuns]) -> str:
    if view.budget is None:
        return ""
    interpolated = ", and interpolate the final return over the last fifth of that" * bool(
        uneven_envs(variants, view.budget[0])
    )
    return f"We score only {budget_of(view, variants)} of each run{interpolated}."


def _statistics(view: View) -> Iterator[str]:
    task = view.tasks[0]
    yield f"A run's score is its {view.score_on(task).title}: {view.score_on(task).definition}."
    effects = [each for task in view.tasks for each in view.effects_on(task) if each.n]
    if max(len(each.trials) for each in _trained(view)) < MIN_RUNS:
        yield f"With under {MIN_RUNS} runs of each variant, we give no intervals and make no tests."
        return
    yield (
        f"We summarise runs by their interquartile mean, with 95% intervals from {RESAMPLES:,} bootstrap resamples "
        "(Agarwal et al., 2021)."
    )
    if effects:
        designs = {
            "paired by seed": any(each.paired for each in effects),
            "unpaired (Welch)": not all(each.paired for each in effects),
        }
        yield (
            f"An effect is a difference of means, {' or '.join(each for each in designs if designs[each])}, with a 95% "
            "t interval, and its test has Holm's correction within its environment."
        )
        if margins := [f"{margin:.4g} on {task.title}" for task in view.tasks if (margin := view.margin(task))]:
            yield f"We call an effect negligible only if its interval lies within a margin of {listed(margins)}."
    if any(map(view.pooled, view.groups)):
        scales = scales_of(view, view.tasks)
        yield f"To pool an effect, we divided each seed's differences by the score range ({scales}) and averaged them."


def methods_paragraph(view: View) -> str:
    if not (variants := _trained(view)):
        return "No run has finished."
    trials = [trial for each in variants for trial in each.trials]
    versions = [
        f"{title} {' and '.join(found)}"
        for name, title in (
            ("sb3-ablation", "sb3-ablation"),
            ("stable-baselines3", "Stable-Baselines3"),
            ("gymnasium", "Gymnasium"),
        )
        if (found := sorted({trial.versions[name] for trial in trials if name in trial.versions}))
    ]
    budgets = {task.title: whole_budget_of(task.variants) for task in view.tasks}
    where = (
        f"on {listed(budgets)} for {next(iter(budgets.values()))}"
        if len(set(budgets.values())) == 1
        else listed(f"on {title} for {budget}" for title, budget in budgets.items())
    )
    flats = list(map(effective_settings, variants))
    shared = [
        words.format(
            f"{value:,}" if isinstance(value := flats[0][key], int) else _OPTIMIZERS.get(show(value), show(value))
        )
        for key, words in _IN_WORDS.items()
        if key in flats[0] and all(each.get(key) == flats[0][key] for each in flats)
    ]
    imported = sum(len(each.trials) for each in variants if each.entry.imported)
    lacking = sum(len(each.missing) + len(each.failed) for each in view.results.variants)
    sentences = [
        f"We trained DQN{f' with {listed(versions)}' if versions else ''}.",
        f"We ran {_design(view, variants)} {where}, on {span((len(each.trials) for each in variants), 'seed')} each.",
        f"Of these runs, {imported:,} were imported from RL Zoo logs." * bool(imported),
        f"Another {span([lacking], 'planned run')} failed or did not finish." * bool(lacking),
        f"All runs used {listed(shared)}; the table of settings has the rest." if shared else "",
        _tuning(view, variants),
        _validation(view, variants),
        _cut(view, variants),
        *_statistics(view),
    ]
    return " ".join(filter(None, sentences))
