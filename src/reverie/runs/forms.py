"""Checking that stored JSON has the types and shapes that its reader expects.

A form is a `Kind`, a list of one form for lists of it, or a dict of forms. A key that ends in ? may be absent or null.
"""

import math
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple


class Kind(NamedTuple):
    name: str
    holds: Callable[[Any], bool]


def whole(least: int) -> Kind:
    return Kind(f"a whole number of at least {least}", lambda value: type(value) is int and value >= least)


def or_null(kind: Kind) -> Kind:
    return Kind(f"{kind.name}, or null", lambda value: value is None or kind.holds(value))


TEXT = Kind("text", lambda value: isinstance(value, str))
FLAG = Kind("true or false", lambda value: isinstance(value, bool))
LIST = Kind("a list", lambda value: isinstance(value, list))
OBJECT = Kind("an object", lambda value: isinstance(value, dict))
INTEGER = Kind("a whole number", lambda value: type(value) is int)
NUMBER = Kind("a finite number", lambda value: type(value) in (int, float) and math.isfinite(value))


def check_form(value: Any, form: Any, place: str = "") -> None:
    if isinstance(form, list):
        check_form(value, LIST, place)
        for index, each in enumerate(value):
            check_form(each, form[0], f"{place}[{index}]")
    elif isinstance(form, dict):
        check_form(value, OBJECT, place)
        for name, part in form.items():
            key = name.removesuffix("?")
            inner = f"{place}.{key}" if place else key
            if name.endswith("?") and value.get(key) is None:
                continue
            if key not in value:
                raise ValueError(f"{inner} is missing")
            check_form(value[key], part, inner)
    elif not form.holds(value):
        raise ValueError(f"{place or 'the file'} is {reprlib.repr(value)}, and should be {form.name}")
