"""Checking that stored JSON has the types and shapes that its reader expects.

A form is a `Kind`, a list of one form for lists of it, or a dict of forms. A key that ends in ? may be absent or null.
"""

import math
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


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


# The environment spec in settings.json. Its key there is "interface".
_PATH = [Kind("a key or a position", lambda value: type(value) in (str, int))]
_POSITIVE = Kind("a number above 0", lambda value: NUMBER.holds(value) and value > 0)
_DTYPE = Kind("a NumPy type of numbers", lambda value: value in [np.dtype(code).name for code in "?bBhHiIqQefdg"])
_OBSERVATION = {
    "name": TEXT,
    "path": _PATH,
    "shape": [whole(0)],
    "picture?": LIST,
    "logged_range?": [NUMBER],
    "categories": [[INTEGER]],
    "cloud?": LIST,
    "codes?": FLAG,
    "words?": whole(0),
    "bilinear?": FLAG,
}
_ACTIONS = {
    "parts": [
        {"path": _PATH, "shape": [whole(0)], "dtype": _DTYPE, "low": [NUMBER], "high": [NUMBER], "is_choice": FLAG}
    ],
    "max_change?": [NUMBER],
    "names?": [TEXT],
    "switches?": [whole(0)],
    "is_relative?": FLAG,
    "has_logged_bounds?": FLAG,
}
_ENV_SPEC = {
    "from_pixels": FLAG,
    "observations": [_OBSERVATION],
    "actions": OBJECT,
    "image_size": whole(1),
    "action_repeat": whole(1),
    "dt": or_null(_POSITIVE),
    "episode_steps": or_null(whole(1)),
    "disturbances": [TEXT],
    "has_rewards": FLAG,
    "angles": OBJECT,
    "tasks": whole(0),
    "masks_moves": FLAG,
    "players": whole(1),
    "counts_repeats?": FLAG,
    "knows_repeat?": FLAG,
    "packs_vectors?": FLAG,
    "actions_lead?": FLAG,
}


def check_env_spec(stored: Any) -> None:
    check_form(stored, _ENV_SPEC, "interface")
    names = [each["name"] for each in stored["observations"]]
    _require(len(names) == len(set(names)) > 0, "interface.observations", "hold at least one, each with its own name")
    for index, observation in enumerate(stored["observations"]):
        _check_observation(observation, f"interface.observations[{index}]")
    for key in ("disturbances", "angles"):
        _require(set(stored[key]) <= set(names), f"interface.{key}", "name observations")
    for name, periods in stored["angles"].items():
        check_form(periods, [NUMBER], f"interface.angles.{name}")
        _require(len(periods) > 0, f"interface.angles.{name}", "hold a period")
    _check_actions(stored["actions"], "interface.actions")


def _check_observation(stored: dict[str, Any], place: str) -> None:
    shape, categories = stored["shape"], stored["categories"]
    picture, cloud = stored.get("picture"), stored.get("cloud")
    if picture is not None:
        check_form(picture[:3], [NUMBER], f"{place}.picture")
        check_form(picture[3:], [FLAG], f"{place}.picture")
        has_axes = len(picture) in (2, 3, 4) and whole(0).holds(picture[0]) and picture[0] + 2 <= len(shape)
        _require(has_axes, f"{place}.picture", "hold the axis of the height within the shape, and the value of white")
    if (levels := stored.get("logged_range")) is not None:
        _require(len(levels) == 2 and levels[0] < levels[1], f"{place}.logged_range", "hold black and then white")
    if categories:
        are_pairs = len(categories) == math.prod(shape) and all(len(each) == 2 and each[1] > 0 for each in categories)
        _require(are_pairs, f"{place}.categories", "hold a first value and a count for each element")
    if cloud is not None:
        _require(len(cloud) == 4, f"{place}.cloud", "hold two lists of bounds and two counts")
        check_form(cloud[:2], [[NUMBER]], f"{place}.cloud")
        check_form(cloud[2:], [whole(0)], f"{place}.cloud")


def _check_actions(stored: Any, place: str) -> None:
    check_form(stored, _ACTIONS, place)
    _require(len(stored["parts"]) > 0, f"{place}.parts", "hold at least one")
    for index, part in enumerate(stored["parts"]):
        has_bounds = len(part["low"]) == len(part["high"]) == math.prod(part["shape"])
        are_ordered = has_bounds and all(low <= high for low, high in zip(part["low"], part["high"], strict=True))
        _require(are_ordered, f"{place}.parts[{index}]", "have a low and a high, in that order, for each element")
    if stored.get("max_change") is not None:
        count = sum(len(part["low"]) for part in stored["parts"] if not part["is_choice"])
        _require(len(stored["max_change"]) == count, f"{place}.max_change", "hold a number for each continuous value")
    size = sum(len(part["low"]) for part in stored["parts"])
    _require(len(stored.get("names") or ()) in (0, size), f"{place}.names", "hold a name for each value, or none")
    _require(all(each < size for each in stored.get("switches") or ()), f"{place}.switches", "hold places of values")
    if "receiver" in stored:
        _check_actions(stored["receiver"], f"{place}.receiver")


def _require(holds: bool, place: str, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{place} should {wanted}")
