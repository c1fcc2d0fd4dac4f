"""Read YAML as people type it, within limits, into plain data. Nothing in a file is ever executed."""

import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from sb3_ablation.errors import InputError
from sb3_ablation.plain_data import Key, importable

MAX_BYTES = 256 * 1024
MAX_DEPTH = 30
MAX_VALUES = 250_000  # counted with aliases expanded

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 reads 1e-3 as text, 010 as eight, 1:30 as ninety and 2020-01-01 as a date. These patterns replace its own.
_SCALARS = {
    "bool": r"(?i:true|false|yes|no|on|off)",
    "null": r"(?i:null|none)|~|",
    "int": r"[-+]?\d[\d_]{0,40}",
    "float": r"[-+]?((\d[\d_]*\.?[\d_]*|\.\d+)([eE][-+]?\d+)?|\.(?i:inf|nan))",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + name, re.compile(rf"(?:{pattern})\Z", re.ASCII)) for name, pattern in _SCALARS.items()]
    }

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = self._values = 0
        self._extents: dict[int, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Measure each node's size and depth as it is read, so that an alias costs what it would expand to."""
        event, before = self.peek_event(), self._values
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _fault(f"is nested more than {MAX_DEPTH} deep", event)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1
            children = [] if isinstance(node, yaml.ScalarNode) else node.value
            children = [part for pair in children for part in pair] if isinstance(node, yaml.MappingNode) else children
            height = 1 + max((self._extents[id(child)][1] for child in children), default=0)
            self._extents[id(node)] = (self._values - before, height)
        elif id(node) in self._extents:
            self._values += self._extents[id(node)][0]
        else:
            raise _fault("an alias refers to itself", event)
        if self._values > MAX_VALUES or self._extents[id(node)][1] > MAX_DEPTH:
            raise _fault(f"aliases expand to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels", event)
        if isinstance(node, yaml.MappingNode) and not isinstance(event, yaml.AliasEvent):
            _keep_keys_as_text(node)
        if isinstance(node, yaml.SequenceNode) and node.flow_style:
            _refuse_thousands_commas(node)
        return node


def _fault(problem: str, where: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)


def _keep_keys_as_text(mapping: yaml.MappingNode) -> None:
    """A variant called `on` or `1e3` keeps that name. In data, a key that is a number, true or false is one."""
    seen = set()
    for position, (key, value) in enumerate(mapping.value):
        if not isinstance(key, yaml.ScalarNode):
            raise _fault("a key must be a name", key)
        if key.value in seen:
            raise _fault(f"{key.value}: this key is repeated. Keep one", key)
        seen.add(key.value)
        if key.tag != _TAG + "merge":
            is_typed = key.tag in (_TAG + "int", _TAG + "float") or (
                key.tag == _TAG + "bool" and key.value.lower() in ("true", "false")
            )
            mapping.value[position] = (
                yaml.ScalarNode("!key" if is_typed else _TAG + "str", key.value, key.start_mark),
                value,
            )


def _refuse_thousands_commas(sequence: yaml.SequenceNode) -> None:
    for item in sequence.value[1:]:
        if item.tag == _TAG + "int" and re.fullmatch(r"0\d\d", item.value):
            raise _fault(
                f"a comma before {item.value} starts a new list item. Write thousands as 10000 or 10_000", item
            )


_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))
_Loader.add_constructor("!key", lambda _, node: Key(node.value, parse_yaml(node.value, "a key")))


class _ZooLoader(_Loader):
    """The RL Zoo dumps Python objects. Its OrderedDict becomes a mapping, and any other tag stays inert."""


def _inert(loader: Any, tag: str, node: Any) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return node.value or tag.partition(":")[2]
    if isinstance(node, yaml.MappingNode):
        return {tag: loader.construct_mapping(node, deep=True)}
    items = loader.construct_sequence(node, deep=True)
    if tag.endswith("multiarray.scalar"):  # a numpy number, as its type and its bytes
        import numpy as np

        return np.frombuffer(items[1], items[0]["object/apply:numpy.dtype"]["args"][0])[0].item()
    if tag == "object/apply:collections.OrderedDict":
        return {str(key): value for key, value in items[0]} if items else {}
    return items if tag == "tuple" else {tag: items}


_ZooLoader.add_multi_constructor(_TAG + "python/", _inert)


def parse_yaml(text: str | bytes, where: str, zoo_tags: bool = False) -> Any:
    try:
        return yaml.load(text, _ZooLoader if zoo_tags else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if isinstance(text, bytes) and "\N{NO-BREAK SPACE}".encode() in text:
            hint += " The file has no-break spaces, as text from a web page does. Replace them with ordinary ones."
        raise InputError(f"{where}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{where}: is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:  # a value that does not fit its !!tag
        raise InputError(f"{where}: has a value that cannot be read ({error}).") from None


def read_mapping(path: Path, zoo_tags: bool = False) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_BYTES // 1024} kB.")
    content = parse_yaml(data, str(path), zoo_tags)
    if not isinstance(content, dict):
        raise InputError(f"{path}: should hold lines of the form `key: value`.")
    return content


def as_yaml(value: Any, key: str = "grid") -> str:
    """One line that `parse_yaml` reads back. A function or a class becomes its name. `key` is for errors."""
    value = value.tolist() if hasattr(value, "tolist") and not callable(value) else value  # numpy's
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_as_key(name)}: {as_yaml(part, str(name))}" for name, part in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ", ".join(as_yaml(each, key) for each in value) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", ".inf").replace("nan", ".nan")
    try:
        value = (
            importable(key, value) if callable(value) else os.fspath(value) if isinstance(value, os.PathLike) else value
        )
    except ValueError as error:
        raise InputError(str(error)) from None
    if not isinstance(value, bool | int | float | str | None):
        raise InputError(f"{key}: should be a number, text, a list or a mapping (got a {type(value).__name__}).")
    if isinstance(value, str):
        return yaml.safe_dump(str(value), default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")
    return json.dumps(value)


def _as_key(key: Any) -> str:
    is_bare = isinstance(key, Key) or (
        isinstance(key, str) and re.fullmatch(r"[a-z_][\w.]*", key) and key not in ("true", "false")
    )
    return str(key) if is_bare else as_yaml(key)


def as_yaml_file(content: Mapping[str, Any]) -> str:
    """With a line for each key of the top two levels."""

    def lines(value: Any) -> str:
        if not isinstance(value, Mapping) or not value:
            return f" {as_yaml(value)}"
        return "".join(f"\n  {_as_key(key)}: {as_yaml(part, str(key))}" for key, part in value.items())

    return "".join(f"{_as_key(key)}:{lines(value)}\n" for key, value in content.items())
