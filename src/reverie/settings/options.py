"""Settings as a flat table of options: listing, checking and replacing them by name."""

import difflib
import json
import math
import numbers
import operator
import re
import reprlib
from collections.abc import Mapping
from dataclasses import Field, dataclass, fields, is_dataclass, replace
from typing import Any, Literal, get_args, get_origin

from reverie.errors import ReverieError
from reverie.settings.groups import Keywords, Part, Settings

_LIMITS = {
    "least": (operator.ge, "at least"),
    "above": (operator.gt, "above"),
    "most": (operator.le, "at most"),
    "below": (operator.lt, "below"),
}


@dataclass(frozen=True)
class Option:
    group: str
    field: Field[Any]

    @property
    def meaning(self) -> str:
        return str(self.field.metadata["meaning"])

    @property
    def fixed(self) -> bool:
        return bool(self.field.metadata["fixed"])

    def checked(self, value: Any) -> Any:
        name, kind = self.field.name, self.field.type
        if get_origin(kind) is Literal:
            return checked_choice(name, value, get_args(kind))
        if kind is bool or (kind == bool | None and value is not None):
            return checked_choice(name, value, (True, False))
        if kind is str:
            return _checked_word(name, value)
        if kind == tuple[str, ...]:
            return tuple(sorted({_checked_word(name, each) for each in _words(value)}))
        if kind is Keywords:
            return _checked_keywords(name, value)
        if kind == tuple[Part, ...]:
            return tuple(sorted({checked_choice(name, each, get_args(Part)) for each in _words(value)}))
        if value is None and self.field.default is None:
            return None
        limits = {limit: self.field.metadata[limit] for limit in _LIMITS}
        if kind == tuple[float, ...] | None:
            several = value.tolist() if hasattr(value, "tolist") else value
            several = several if isinstance(several, list | tuple) and several else [several]
            return tuple(checked_number(name, each, whole=False, **limits) for each in several)
        return checked_number(name, value, whole=kind is not float, **limits)


OPTIONS = {
    each.name: Option(group.name, each)
    for group in fields(Settings)
    if is_dataclass(group.default)
    for each in fields(group.default)
}


def checked_choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ReverieError(f"{name} cannot be {value!r}. Choose from {', '.join(map(repr, choices))}.")
    return value


def checked_number(name: str, value: Any, *, whole: bool, **limits: float | None) -> Any:
    """The value as a plain int or float, if it is one and keeps to `least`, `above`, `most` and `below`."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or (whole and value != int(value)):
        raise ReverieError(f"{name} cannot be {value!r}. Give a {'whole' if whole else 'finite'} number.")
    for limit, bound in limits.items():
        holds, words = _LIMITS[limit]
        if bound is not None and not holds(value, bound):
            raise ReverieError(f"{name} cannot be {value}. Give a number that is {words} {bound}.")
    return int(value) if whole else float(value)


def _checked_word(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ReverieError(f"{name} cannot be {value!r}. Give a name.")
    return value


def _words(value: Any) -> list[Any]:
    """From one word, several with commas between them, or a collection."""
    several = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return [
        word
        for each in several
        for word in (re.findall(r"[^,\s](?:[^,]*[^,\s])?", each) if isinstance(each, str) else [each])
    ]


def _checked_keywords(name: str, value: Any) -> Keywords:
    try:
        return Keywords(json.dumps({**(json.loads(value) if isinstance(value, str) else value)}, sort_keys=True))
    except (TypeError, ValueError, RecursionError):
        raise ReverieError(
            f"""{name} cannot be {reprlib.repr(value)}. Give plain values by name, as in '{{"b1": 0.9}}'."""
        ) from None


def values_of(settings: Settings) -> dict[str, Any]:
    values = {name: getattr(getattr(settings, option.group), name) for name, option in OPTIONS.items()}
    return {name: json.loads(value.text) if isinstance(value, Keywords) else value for name, value in values.items()}


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    for name, value in values.items():
        if name not in OPTIONS:
            near = difflib.get_close_matches(name, OPTIONS, n=1)
            remedy = f"Did you mean {near[0]}?" if near else "See `reverie train --help`."
            raise ReverieError(f"There is no setting {name!r}. {remedy}")
        option = OPTIONS[name]
        group = replace(getattr(settings, option.group), **{name: option.checked(value)})
        settings = replace(settings, **{option.group: group})
    return settings
