"""`reverie train`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, make_dataclass
from typing import Annotated, Any, Literal

import tyro

import reverie
from reverie.cli.parsing import json_object, parse
from reverie.presets import PRESETS
from reverie.settings.options import OPTIONS, values_of

_NO_HINT = tyro.conf.arg(help_behavior_hint="")


@dataclass(frozen=True)
class _Main:
    env: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="ENV")]
    """A Gymnasium id, such as Pendulum-v1, module:Id or dm_control/cartpole-swingup-v0."""
    observe: Literal["state", "pixels"] = "state"
    """What the environment returns, or its rendered frames alone."""
    preset: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(PRESETS) + "}")] = "fast"
    """The named settings that other flags change."""
    steps: Annotated[int | None, _NO_HINT] = None
    """Environment steps in all, over resumes."""
    minutes: Annotated[float | None, _NO_HINT] = None
    """Wall time for this call, compilation and report included."""
    seed: int = 0
    """Fixes the weights, the environments and every sample."""
    out: Annotated[str | None, tyro.conf.arg(metavar="FOLDER", help_behavior_hint="")] = None
    """The run's folder. The same one resumes. Without it, a new one is made under runs/."""
    env_kwargs: Annotated[str | None, tyro.conf.arg(metavar="JSON", help_behavior_hint="")] = None
    """Keywords for making the environment, as a JSON object."""


def run(arguments: Sequence[str]) -> None:
    parsed = asdict(parse(_arguments_class(), "train", arguments))
    groups = [parsed.pop(group) for group in _groups()]
    settings = {name: value for group in groups for name, value in group.items() if value is not None}
    parsed["env_kwargs"] = json_object("--env-kwargs", parsed["env_kwargs"])
    reverie.train(**parsed, **settings)


def _groups() -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, option in OPTIONS.items():
        groups.setdefault(f"{option.group}_settings", []).append(name)
    return groups


def _arguments_class() -> type[Any]:
    """Every setting becomes a flag that is None unless given, so that presets and stored runs supply the rest."""
    groups = [
        make_dataclass(group, map(_flag, names), frozen=True, namespace={"__doc__": " "})
        for group, names in _groups().items()
    ]
    return make_dataclass(
        "Train",
        [(group.__name__, group, field(default_factory=group)) for group in groups],
        bases=(_Main,),
        namespace={"__doc__": "Collect episodes and learn from them. With no limit, it runs until Ctrl-C."},
        frozen=True,
    )


def _flag(name: str) -> tuple[str, Any, Any]:
    option = OPTIONS[name]
    values = {preset: values_of(each.settings)[name] for preset, each in PRESETS.items()}
    if len(set(values.values())) > 1:
        hint = ", ".join(f"{preset}: {value}" for preset, value in values.items())
    else:
        hint = "follows the environment" if values["fast"] is None else f"default: {values['fast']}"
    kind: Any = option.field.type
    text = tyro.conf.arg(help=option.meaning, help_behavior_hint=f"({hint})")
    return name, Annotated[kind | None, text], field(default=None)
