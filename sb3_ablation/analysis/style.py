"""The user's labels, order and colours. They change how results read, and no number."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.grids.schema import merge
from sb3_ablation.grids.variants import level_name, levels_of, short_name
from sb3_ablation.parsing import Model, as_list
from sb3_ablation.plain_data import show
from sb3_ablation.results.loading import Results
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.yaml_files import read_mapping

STYLE_FILE = "style.yaml"
GivenStyle = Mapping[str, Any] | str | PathLike[str] | None


def _as_text(value: Any) -> Any:
    """A label such as 2019 is text, whatever YAML makes of it."""
    if isinstance(value, bool):
        raise ValueError("reads as on or off. Put it in quotes")
    if value is None or not str(value).strip():
        raise ValueError("is empty. In YAML a # starts a comment, so put it in quotes")
    return show(value) if isinstance(value, int | float) else value


def _check_colour(colour: Any) -> str:
    from matplotlib.colors import is_color_like, to_hex

    if not is_color_like(colour):
        raise ValueError("should be a colour, such as black, tab:blue or '#CC6677'")
    return to_hex(colour)


_Text = Annotated[str, BeforeValidator(_as_text)]


class Style(Model):
    labels: dict[_Text, _Text] = Field(default={})
    order: Annotated[list[_Text], BeforeValidator(as_list)] = Field(default=[])
    colours: dict[_Text, Annotated[Any, BeforeValidator(_as_text), AfterValidator(_check_colour)]] = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"colours" if key == "colors" else key: value for key, value in given.items() if value is not None}


def names_of(variant: VariantRuns) -> set[str]:
    """All that the user may call it: its label, and the name of its arm, of its levels and of its components."""
    cells = [cell for each in variant.cells.values() for cell in each]
    levels = (name for cell in cells for name in levels_of(cell).values())
    return {variant.label, *variant.entry.names, *levels}


def refuse_unknown(key: str, names: Iterable[str], known: Iterable[str]) -> None:
    known = sorted(known)
    for name in names:
        if name not in known:
            choice = f" They are: {'; '.join(known)}." if len(known) <= 40 else ""
            raise InputError(
                f"{key}: {name} is not one of the names that it can take here.{suggestion(name, known)}{choice}"
            )


def style_for(results: Results, given: GivenStyle) -> Style:
    """Each folder's own style.yaml, with `given` on top."""
    files = [path for folder in results.folders if (path := folder / STYLE_FILE).is_file()]
    layers = [(str(path), read_mapping(path)) for path in files]
    if given is not None:
        layers.append(("style", dict(given)) if isinstance(given, Mapping) else (str(given), read_mapping(Path(given))))
    cells = [pair for variant in results.variants for pair in variant.cell.items()]
    variants = {name for each in results.variants for name in names_of(each)} | {level_name(*each) for each in cells}
    envs, switches = {each.env for each in results.variants}, {short_name(key) for key, _ in cells if key != "variant"}
    switches |= {short_name(key) for each in results.variants if each.search for key in each.search.over}
    merged: dict[str, Any] = {}
    for where, content in layers:
        try:
            style = Style.parse(content)
            refuse_unknown("labels", style.labels, variants | envs | switches)
            refuse_unknown("order", style.order, variants | envs)
            refuse_unknown("colours", style.colours, variants)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        merged = merge(merged, style.model_dump(exclude_defaults=True))
    return Style.parse(merged)
