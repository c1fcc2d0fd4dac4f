"""The base of every model of settings, and the kinds of value that they hold."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError

from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.plain_data import as_data, as_json


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not on or off")
    return value


def off_as_none(value: Any) -> Any:
    is_off = value is False or value == math.inf or (isinstance(value, str) and value.lower() in ("none", "off"))
    return None if is_off else value


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | range) else [value]


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_boolean)]
Integer = Annotated[int, Field(le=10**15), BeforeValidator(_refuse_boolean)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[Integer, Field(ge=1)]
CountOrZero = Annotated[Integer, Field(ge=0)]
Seed = Annotated[CountOrZero, Field(lt=2**32)]
Data = Annotated[Any, BeforeValidator(as_data), PlainSerializer(as_json, when_used="json")]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, or raise an InputError of one line about the first fault."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(cls._explain(error.errors()[0])) from None

    @classmethod
    def _explain(cls, fault: Mapping[str, Any]) -> str:
        model: type[BaseModel] | None = cls
        annotation, path = None, []
        for key in fault["loc"]:
            if model is None:
                break
            path.append(str(key))
            if key not in model.model_fields:
                return f"{'.'.join(path)}: unknown key.{suggestion(key, model.model_fields)}"
            annotation = model.model_fields[key].annotation
            model = annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
        message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if model is not None and fault["type"] == "value_error":
            return message
        if path[-1:] == ["over"] and fault["type"] == "value_error":
            return f"{'.'.join(path)}.{message}"
        if fault["type"] == "missing":
            return f"{'.'.join(path)}: this key is required."
        if fault["type"] in ("model_type", "dict_type"):
            message = "should be a mapping of keys to values"
        hint = suggestion(fault["input"], re.findall("'(.*?)'", message)) if fault["type"] == "literal_error" else ""
        if isinstance(fault["input"], str) and re.fullmatch(r"-?\d+,\d+", fault["input"]):
            hint = " Write a number with a decimal point, and with no comma."
        return f"{'.'.join(path)}: {message} (got {repr(fault['input'])[:60]}).{hint}"
