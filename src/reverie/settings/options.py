"""Settings as a flat table of options: listing, checking and replacing them by name."""

import difflib
import json
import math
import numbers
import operator
import os
import re
import reprlib
from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, fields, is_dataclass, replace
from typing import Any, Literal, get_args, get_origin

from reverie.errors import ReverieError
from reverie.settings.agents import ABILITIES
from reverie.settings.code import Code, OwnLoss, checked_loss_pair, is_code
from reverie.settings.declaring import Condition, Keywords, Problem, ProblemCondition
from reverie.settings.groups import Settings
from reverie.settings.learning import Part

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

    @property
    def needs(self) -> tuple[Condition | ProblemCondition, ...]:
        return (*self.field.metadata["needs"], *getattr(Settings, self.group).needs)

    @property
    def takes_code(self) -> bool:
        return Code in get_args(self.field.type)

    @property
    def built_in(self) -> tuple[str, ...]:
        """The names that it takes besides code."""
        return get_args(get_args(self.field.type)[0])

    def unmet(self, settings: Settings, problem: Problem | None = None) -> Condition | ProblemCondition | None:
        """The first reason why it would have no effect, if there is one."""
        agents = self.field.metadata["agents"] or getattr(Settings, self.group).agents
        if settings.agent not in agents:
            return Condition(bool, f"in {settings.abilities.in_words}", f'preset="{ABILITIES[agents[0]].preset}"')
        for need in self.needs:
            if isinstance(need, Condition) and not need.holds(settings):
                return need
            if isinstance(need, ProblemCondition) and problem and not need.is_met(problem, settings):
                return need
        return None

    def checked(self, value: Any) -> Any:
        name, kind = self.field.name, self.field.type
        if self.takes_code:
            return _checked_component(name, value, self.built_in)
        if kind == tuple[OwnLoss, ...]:
            return _checked_losses(value)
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
COMPONENTS = [name for name, option in OPTIONS.items() if option.takes_code]
USUAL_NAMES = {usual: name for name, option in OPTIONS.items() for usual in option.field.metadata["usual"]}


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


def _checked_component(name: str, value: Any, built_in: tuple[str, ...]) -> str | Code:
    if isinstance(value, Code) or (isinstance(value, str) and value in built_in):
        return value
    if not is_code(value):
        raise ReverieError(
            f"{name} cannot be {reprlib.repr(value)}. Choose from {', '.join(map(repr, built_in))}, "
            "or give a class, a function or module:name."
        )
    return Code.of(value)


def _checked_losses(value: Any) -> tuple[OwnLoss, ...]:
    if not isinstance(value, Mapping):
        raise ReverieError(f"losses cannot be {reprlib.repr(value)}. Give a dict, as in {{'smooth': (my_loss, 0.1)}}.")
    pairs = {name: checked_loss_pair(name, pair) for name, pair in value.items()}
    return tuple(
        OwnLoss(name, code, checked_number(f"The weight of {name}", weight, whole=False, least=0))
        for name, (code, weight) in sorted(pairs.items())
    )


def _checked_word(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ReverieError(f"{name} cannot be {value!r}. Give a name.")
    return str(value)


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
    """As JSON holds them."""
    values = {name: getattr(getattr(settings, option.group), name) for name, option in OPTIONS.items()}
    values["optimiser_kwargs"] = json.loads(settings.learning.optimiser_kwargs.text)
    values["losses"] = {own.name: [own.code.name, own.weight] for own in settings.loss.losses}
    return {name: value.name if isinstance(value, Code) else value for name, value in values.items()}


def codes_in(settings: Settings) -> dict[str, Code]:
    values = {name: getattr(getattr(settings, OPTIONS[name].group), name) for name in COMPONENTS}
    values |= {f"loss {own.name}": own.code for own in settings.loss.losses}
    return {place: value for place, value in values.items() if isinstance(value, Code)}


def options_in_use(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in values_of(settings).items() if not OPTIONS[name].unmet(settings)}


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    for name, value in values.items():
        if name not in OPTIONS:
            raise ReverieError(f"There is no setting {name!r}. {remedy_for_unknown(name)}")
        option = OPTIONS[name]
        group = replace(getattr(settings, option.group), **{name: option.checked(value)})
        settings = replace(settings, **{option.group: group})
    return settings


def remedy_for_unknown(name: str) -> str:
    if ours := USUAL_NAMES.get(name):
        return f"Use {ours}. {OPTIONS[ours].meaning}"
    near = difflib.get_close_matches(name, OPTIONS, n=1)
    return f"Did you mean {near[0]}?" if near else "See `reverie train --help-all`."


def check_consistent(settings: Settings, chosen: Collection[str] = (), problem: Problem | None = None) -> None:
    """Refuse values that contradict each other, and any option that the user has `chosen` but nothing would read."""
    for group in dict.fromkeys(getattr(settings, option.group) for option in OPTIONS.values()):
        if settings.agent in group.agents and (contradiction := next(group.contradictions(settings), None)):
            raise ReverieError(contradiction)
    for name in chosen:
        if need := OPTIONS[name].unmet(settings, problem):
            way_out = need if isinstance(need, Condition) else need.unless
            remedy = f"Leave it out, or add {way_out.add}." if way_out and way_out.add else "Leave it out."
            raise ReverieError(f"{name} has no effect {need.reason}. {remedy}")
    if settings.learning.batch_unit == "steps" and "batch_unit" in chosen and "batch_size" not in chosen:
        raise ReverieError("The preset's batch_size counts windows. With batch_unit, give batch_size too.")
